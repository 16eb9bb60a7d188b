#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>

#include "copy/channel.hpp"
#include "copy/copy_settings.hpp"
#include "copy/staging_pool.hpp"

namespace sluice::detail {

/// Makes copies in the background, on streams of its own: pinned memory directly and pageable
/// memory staged, in chunks that let other copies share the link. It has a channel for each
/// direction, and the threads that drive them. For a copy in the order of a caller's stream, see
/// stream_copier.
///
/// Any thread may call it. It must outlive those calls and every copy that it has started.
class copy_engine {
 public:
  /// Makes the streams, or throws. Threads start with the first copy. Once `must_give_up` returns
  /// true, copies stop early with errc::deadline_exceeded.
  copy_engine(device_context& device, const copy_settings& settings,
              std::function<bool()> must_give_up);

  /// Returns at once. If it cannot start, it calls the request's `done` itself.
  void start(const std::shared_ptr<copy_request>& request) noexcept;
  /// Call it after a request was asked to stop.
  void notice_stop() noexcept;
  /// A hint that no copy is going that way.
  bool is_idle(copy_direction way) const {
    return under_way_.at(static_cast<std::size_t>(way)).load(std::memory_order_relaxed) == 0;
  }

 private:
  copy_engine(device_context& device, const copy_settings& settings,
              std::function<bool()> must_give_up, const staging_threads& threads);
  void pump(pump_result& result) noexcept;

  const std::function<bool()> must_give_up_;
  std::array<channel, 3> channels_;  // By copy_direction. Only pump() uses them.
  std::array<std::atomic<std::size_t>, 3> under_way_{};  // Their requests.

  brief_mutex mutex_;  // Guards these two.
  copy_request::list arrived_;
  bool has_stops_ = false;

  staging_pool pool_;  // Last, so that its threads end first.
};

}  // namespace sluice::detail
