#pragma once

#include <atomic>

#include "driver/checked_calls.hpp"
#include "executor/wake_policy.hpp"
#include "jobs/dispatch/job_group.hpp"
#include "jobs/dispatch/stream_pool.hpp"

namespace sluice::detail {

/// Finds out when a dispatch's stream has run empty. It queries the stream, since that takes no
/// hardware queue, at the times that the wake policy gives. For a long wait on the only busy stream
/// it has a worker sleep on a blocking event instead, which then hurries the next poll.
class stream_watch final : private task {
 public:
  enum class subject : unsigned char { kernels, download };

  stream_watch(const job_services& services, const stream_pool& streams, job_group& jobs,
               task& polled)
      : services_(services), streams_(streams), jobs_(jobs), polled_(polled) {}

  /// Begins a wait for what has just been enqueued, and returns when to poll first.
  instant begin(stream_handle stream, subject awaited);

  /// Asks the driver. If the stream's work has failed, so has the group.
  bool is_empty(instant now);
  /// When to ask again.
  instant next_poll(instant now);
  /// Once the kernels have ended well, adds their length to what is known of their kind.
  void learn(instant now, bool was_mapped);

  bool is_crowded() const { return pace_.is_crowded(); }
  /// Any thread may ask.
  bool is_on_event() const { return is_on_event_.load(std::memory_order_relaxed); }

 private:
  void try_blocking_event();
  next_step work() noexcept override;

  const job_services& services_;
  const stream_pool& streams_;
  job_group& jobs_;
  task& polled_;

  stream_handle stream_ = nullptr;
  subject subject_ = subject::kernels;
  pace pace_;
  instant began_;
  duration last_busy_{};
  query_tally queries_;
  bool has_tried_event_ = false;
  std::atomic<bool> is_on_event_{false};
  shutdown_token event_token_;
};

}  // namespace sluice::detail
