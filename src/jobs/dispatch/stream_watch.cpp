#include "jobs/dispatch/stream_watch.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "driver/checked_calls.hpp"
#include "executor/tuning.hpp"
#include "jobs/dispatch/mapping_policy.hpp"
#include "system/threads.hpp"

namespace sluice::detail {
namespace {

// One for each GPU, however many runtimes share it, since the event holds a hardware queue.
std::atomic<bool>& is_event_in_use(device_id device) {
  static std::array<std::atomic<bool>, 64> flags{};
  return flags[static_cast<std::size_t>(device) % flags.size()];
}

bool is_one_call(const job_group& jobs) { return jobs.members().size() == 1 || jobs.has_rows(); }

}  // namespace

instant stream_watch::begin(stream_handle stream, subject awaited) {
  stream_ = stream;
  subject_ = awaited;
  began_ = clock::now();
  last_busy_ = {};
  queries_ = {};
  has_tried_event_ = false;
  pace_ = {services_.options.wait, {}, wake_latency(), streams_.in_use()};
  if (awaited == subject::kernels && !pace_.is_crowded() && is_one_call(jobs_)) {
    pace_.expected = expected_length(jobs_.kind().history.lengths);
  }
  return began_ + poll_delay({}, pace_);
}

bool stream_watch::is_empty(instant now) {
  const status result = services_.device.driver().query(stream_);
  if (result == status::not_ready) last_busy_ = now - began_;
  if (query_tally::is_failure(result)) {
    jobs_.fail(services_.device.call_failed(result, "its work on the stream"));
  }
  return queries_.shows_empty(result);
}

instant stream_watch::next_poll(instant now) {
  if (queries_.failures() != 0) return now + tuning::least_poll_delay * queries_.failures();
  pace_.streams = streams_.in_use();
  if (subject_ == subject::kernels && !has_tried_event_ &&
      suits_blocking_event(last_busy_, pace_)) {
    try_blocking_event();
  }
  return now + (is_on_event() ? tuning::poll_delay_beside_event : poll_delay(last_busy_, pace_));
}

void stream_watch::learn(instant now, bool was_mapped) {
  if (!is_one_call(jobs_)) return;
  kind_history& history = jobs_.kind().history;
  if (!pace_.is_crowded()) {
    if (has_tried_event_) last_busy_ = std::max(last_busy_, now - began_ - tuning::event_latency);
    learn_length(history.lengths, pace_, last_busy_, now - began_);
  }
  if (jobs_.layout().data_bytes() <= services_.options.mapped_job_bytes) {
    learn_quickness(history, pace_, last_busy_, was_mapped);
  }
}

void stream_watch::try_blocking_event() {
  has_tried_event_ = true;
  const runtime_options& options = services_.options;
  std::atomic<bool>& in_use = is_event_in_use(services_.device.id());
  const bool has_thread_to_spare = options.max_threads > options.workers + 1;
  if (!options.may_wait_on_event || !has_thread_to_spare || in_use.exchange(true)) return;
  if (services_.device.driver().record_blocking_event(stream_) != status::ok) {
    in_use.store(false);
    return;
  }
  is_on_event_.store(true, std::memory_order_relaxed);
  event_token_ = services_.shutdown.token();
  services_.workers.post(*this);
}

// If the dispatch has ended or been reused by the time that this wakes, its poll is merely early.
next_step stream_watch::work() noexcept {
  const shutdown_token token = std::move(event_token_);
  services_.device.driver().await_blocking_event();
  is_on_event_.store(false, std::memory_order_relaxed);
  is_event_in_use(services_.device.id()).store(false);
  services_.workers.hurry(polled_);
  return next_step::gone();
}

}  // namespace sluice::detail
