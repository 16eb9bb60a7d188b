#include "jobs/completion/job_completer.hpp"

#include <new>
#include <utility>

#include "system/failure.hpp"

namespace sluice::detail {
namespace {

/// Fails a job, on a worker, once one whose future it holds has ended. It is no callback, since
/// every callback that can run may be waiting for that job.
class late_failure final : public listener, private task {
 public:
  late_failure(job_completer& completer, worker_pool& workers, shutdown_token token, job& record,
               error cause)
      : listener(false),
        completer_(completer),
        workers_(workers),
        job_(share(record)),
        token_(std::move(token)),
        cause_(std::move(cause)) {}

  void notify() noexcept override { workers_.post(*this); }

 private:
  next_step work() noexcept override {
    completer_.fail(job_.record(), cause_);
    delete this;
    return next_step::gone();
  }

  // These two, and the token's gate, live as long as the job.
  job_completer& completer_;
  worker_pool& workers_;
  const job_handle job_;
  const shutdown_token token_;
  const error cause_;
};

error stop_error(std::uint32_t state, const shutdown_state& shutdown) {
  const auto is = [state](stop_reason why) { return (state & static_cast<unsigned>(why)) != 0; };
  if (is(stop_reason::deadline)) {
    return make_error(errc::deadline_exceeded, "its deadline passed before it started");
  }
  if (is(stop_reason::no_thread)) {
    return make_error(errc::no_thread,
                      "a job function waits for it, and the system refuses a thread to run it");
  }
  if (is(stop_reason::no_stream)) {
    return make_error(errc::driver_error,
                      "waiting job functions hold every stream, and the driver refuses another");
  }
  if (is(stop_reason::after_its_waiter)) {
    return make_error(errc::invalid_argument,
                      "a cycle of waits: it comes after a job whose function waits for it");
  }
  return shutdown.cancellation().value_or(make_error(errc::cancelled, "it was cancelled"));
}

}  // namespace

void job_completer::fail(job& record, const error& cause) noexcept {
  record.state.fetch_or(job_state::ending, std::memory_order_acq_rel);
  record.after.clear();
  // Dropping such a future waits, which this thread does only if it has no memory to do otherwise.
  while (!record.inherited.empty() && !device_.is_forked()) {
    const job_handle earlier = std::move(record.inherited.back());
    record.inherited.pop_back();
    if (!earlier.record().is_done() && fail_after(earlier.record(), record, cause)) return;
  }
  record.conclude(false);
  count_ended(0, 1);
  announce(record, &cause);
}

bool job_completer::fail_after(job& earlier, job& record, const error& cause) noexcept try {
  shutdown_token token = shutdown_.token();
  if (!token) return false;
  earlier.listen(*new late_failure(*this, workers_, std::move(token), record, cause));
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void job_completer::fail_stopped(job& record) noexcept {
  fail(record, stop_error(record.state.load(std::memory_order_relaxed), shutdown_));
}

bool job_completer::release_claim(job& record) noexcept {
  if (try_release_claim(record)) return true;
  fail_stopped(record);
  return false;
}

void job_completer::announce(job& record, const error* cause) noexcept {
  callback_list callbacks;
  publish(record, cause, callbacks);
  callbacks_.post(callbacks);
}

[[gnu::hot]] void job_completer::count_ended(std::size_t succeeded, std::size_t failed) {
  if (succeeded != 0) succeeded_.fetch_add(succeeded, std::memory_order_relaxed);
  if (failed != 0) failed_.fetch_add(failed, std::memory_order_relaxed);
}

}  // namespace sluice::detail
