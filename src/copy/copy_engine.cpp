#include "copy/copy_engine.hpp"

#include <utility>

#include "system/failure.hpp"

namespace sluice::detail {

copy_engine::copy_engine(device_context& device, const copy_settings& settings,
                         std::function<bool()> must_give_up)
    : copy_engine(device, settings, std::move(must_give_up),
                  choose_staging_threads(device.driver(), settings)) {}

copy_engine::copy_engine(device_context& device, const copy_settings& settings,
                         std::function<bool()> must_give_up, const staging_threads& threads)
    : must_give_up_(std::move(must_give_up)),
      channels_{{{device, settings, copy_direction::to_device, threads.most},
                 {device, settings, copy_direction::to_host, threads.most},
                 {device, settings, copy_direction::within_device, threads.most}}},
      pool_(&device.driver(), threads, [this](pump_result& result) { pump(result); }) {}

void copy_engine::start(const std::shared_ptr<copy_request>& request) noexcept {
  request->self = request;
  try {
    pool_.prepare();
  } catch (...) {
    request->failure = current_error(errc::no_thread);
    request->report_end();
    return;
  }
  under_way_.at(static_cast<std::size_t>(request->way)).fetch_add(1, std::memory_order_relaxed);
  {
    const std::lock_guard lock(mutex_);
    arrived_.push_back(*request);
  }
  pool_.nudge();
}

void copy_engine::notice_stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    has_stops_ = true;
  }
  pool_.nudge();
}

void copy_engine::pump(pump_result& result) noexcept {
  const bool gives_up = must_give_up_();
  std::unique_lock lock(mutex_);
  copy_request::list arrived = std::move(arrived_);
  const bool has_stops = std::exchange(has_stops_, false) || gives_up;
  lock.unlock();
  while (copy_request* const each = arrived.pop_front()) {
    channels_.at(static_cast<std::size_t>(each->way)).add(*each, result);
  }
  for (channel& each : channels_) {
    if (has_stops) each.drop_stopped(gives_up, result);
    each.advance(result);
  }
  for (const copy_request& each : result.ended) {
    under_way_.at(static_cast<std::size_t>(each.way)).fetch_sub(1, std::memory_order_relaxed);
  }
}

}  // namespace sluice::detail
