#include "jobs/scheduler.hpp"

#include <algorithm>
#include <cstdio>

#include "jobs/common/thread_role.hpp"
#include "system/failure.hpp"

namespace sluice::detail {

scheduler::scheduler(runtime_options options, std::shared_ptr<driver> opened, unsigned cores)
    : options_(std::move(options)),
      cores_(cores),
      device_(std::move(opened), options_, this),
      workers_({options_.workers, options_.max_threads, options_.wait,
                [this](const std::function<void()>& serve) {
                  watch_for_exit_here();
                  const bound_thread bound(device_.driver());
                  serve();
                }}),
      shutdown_(device_),
      completer_(options_, device_, workers_, shutdown_),
      services_{options_, device_, workers_, shutdown_, completer_},
      dispatcher_(services_, cores),
      admission_(services_, dispatcher_) {}

void scheduler::start(std::unique_ptr<mover> large_arguments) {
  dispatcher_.set_mover(std::move(large_arguments));
  shut_down_at_exit(shared_from_this());
  // The hook has missed this runtime if exit() began while it was being made.
  if (is_exiting()) begin_drain();
  try {
    workers_.start(weak_from_this());
  } catch (...) {
    workers_.stop();
    forget_at_exit(*this);
    throw;
  }
  renew_exit_hook();
}

runtime_statistics scheduler::statistics() const {
  const budget::usage usage = device_.limits().current();
  return {.device = device_.memory().statistics(memory_kind::device),
          .pinned = device_.memory().statistics(memory_kind::pinned),
          .jobs_in_flight = usage.used.jobs,
          // A job that a callback queued is both in the room and in the budget's queue.
          .jobs_waiting = std::max(usage.pending.jobs, admission_.waiting().size()),
          .jobs_succeeded = completer_.succeeded(),
          .jobs_failed = completer_.failed(),
          .dispatches = dispatcher_.launches(),
          .dispatches_waiting = dispatcher_.streams().waiting(),
          .threads = workers_.thread_count(),
          .wake_ups = workers_.wake_ups(),
          .callbacks_waiting = completer_.callbacks().waiting(),
          .cache = dispatcher_.cache().statistics()};
}

void scheduler::report(const error& failure) const noexcept {
  try {
    if (options_.on_error) {
      options_.on_error(failure);
      return;
    }
  } catch (...) {
    std::fputs("sluice: on_error threw while it was handling this:\n", stderr);
  }
  std::fprintf(stderr, "sluice: %s\n", failure.what());
}

void scheduler::cancel_unstarted() noexcept {
  shutdown_.begin_cancelling();
  completer_.callbacks().lift_limit();
  device_.limits().close();
  admission_.waiting().cancel_all();
  dispatcher_.streams().close();
}

bool scheduler::shut_down(bool cancels, instant limit) {
  begin_drain();
  if (cancels) cancel_unstarted();
  const bool is_inside = is_calling_thread_inside();
  // Other jobs may need this one to end, so its function cannot wait for them. In exit() it never
  // returns, and the caller has cancelled them.
  if (is_inside && is_in_job_function() && !is_exiting()) return false;
  const worker_pool::waiting_scope extra_thread;
  if (shutdown_.wait_until_drained(is_inside ? 1 : 0, limit)) return true;
  shutdown_.begin_abandoning();
  cancel_unstarted();
  return false;
}

void scheduler::close() noexcept {
  begin_drain();
  // After a shutdown that ran out of time, a kernel or callback may never end.
  if (is_calling_thread_inside() ||
      (shutdown_.is_abandoning() && !shutdown_.wait_until_drained(0, at_once))) {
    shutdown_.close_later([this] { workers_.post(tearing_down_); });
    return;
  }
  shutdown_.close();
  tear_down();
}

// This thread may be the poller, which must run no user code.
void scheduler::on_device_lost() noexcept {
  begin_drain();
  shutdown_.begin_cancelling();
  const shutdown_token token = shutdown_.token();
  if (!token) return;
  workers_.post(cancelling_.holding(shutdown_.token()));
  if (options_.on_device_lost) workers_.post(telling_of_loss_.holding(shutdown_.token()));
}

void scheduler::tell_of_loss() noexcept try {
  options_.on_device_lost(device_.loss());
} catch (...) {
  report(current_error(errc::callback_threw, "on_device_lost threw: "));
}

bool scheduler::is_calling_thread_inside() const {
  return workers_.owns_this_thread() || this_thread_role.serving == &workers_;
}

void scheduler::tear_down() noexcept {
  const exit_delay delay(exit_grace());
  // The workers then keep everything reachable for leak checkers.
  if (!delay) return;
  workers_.stop();
  dispatcher_.set_mover(nullptr);
  // The grace may run out meanwhile.
  dispatcher_.cache().trim([] { return !driver_is_unloading(); });
  if (!driver_is_unloading()) dispatcher_.streams().destroy();
  if (!driver_is_unloading()) device_.memory().trim_all();
  forget_at_exit(*this);
}

}  // namespace sluice::detail
