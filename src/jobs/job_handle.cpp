// Waiting for a job, listening to it and cancelling it.

#include "sluice/job_handle.hpp"

#include <algorithm>

#include "executor/tuning.hpp"
#include "executor/wake_policy.hpp"
#include "jobs/function_wait.hpp"
#include "jobs/scheduler.hpp"
#include "sluice/future.hpp"
#include "system/failure.hpp"

namespace sluice {
namespace detail {
namespace {

void note_untimed_wait(const job& record) {
  thread_role& role = this_thread_role;
  if (role.lone_job != &record) return;
  role.waits_at_once = clock::now() < role.lone_job_posted_at + tuning::prompt_wait;
}

// Does the job's work on this thread if it can, and spins a little. A thread with a time limit must
// not, since the job's function may block.
bool serve_or_spin(job& record, bool may_serve, instant limit) {
  thread_local spin_habit habit;
  if (may_serve && dispatcher::serve(record) && record.is_done()) return true;
  if (dispatch* const found = dispatcher::dispatch_of(record)) found->hurry();
  scheduler& owner = *record.owner;
  // The callers of a batch are many, and would spin on the cores that it needs (real.batching).
  if (record.kind->takes_rows && owner.options().wait != wait_mode::spin) return false;
  // A worker may be launching a lone job just now, and this thread can take it over in a moment.
  const bool is_alone = owner.dispatching().streams().in_use() <= 1;
  const duration allowance = habit.allowance(owner.options().wait, is_alone);
  if (allowance == duration::zero()) return false;
  const instant until = std::min(limit, clock::now() + allowance);
  while (!record.is_done() && clock::now() < until) {
    if (!may_serve || !dispatcher::serve(record)) relax();
  }
  const bool is_done = record.is_done();
  if (until != limit) habit.note(is_done);
  return is_done;
}

bool wait_in_function(job& record, instant limit) {
  const bool is_untimed = limit == never;
  function_wait wait;
  if (is_untimed && dispatcher::serve(record) && record.is_done()) return true;
  do {
    wait.support(record, is_untimed ? function_wait::need::certain : function_wait::need::optional);
    const instant until = std::min(limit, wait.next_look());
    if (serve_or_spin(record, is_untimed, until) || sleep_until_done(record, until)) return true;
  } while (clock::now() < limit);
  return false;
}

[[gnu::hot]] bool wait_for_end(job& record, instant limit) {
  if (record.is_done()) return true;
  record.owner->refuse_if_forked();
  if (is_in_job_function()) return wait_in_function(record, limit);
  if (limit == never) note_untimed_wait(record);
  if (serve_or_spin(record, limit == never, limit)) return true;
  const worker_pool::waiting_scope extra_thread;
  return sleep_until_done(record, limit);
}

}  // namespace

void job::listen(listener& who) noexcept {
  const bool is_forked = owner->device().is_forked();
  if (!is_forked && add_listener(*this, who)) return;
  if (is_forked || !who.runs_user_code) return who.notify();
  callback_list only;
  only.push(who);
  owner->completion().callbacks().post(only);
}

void job::report_callback_error() const noexcept {
  const std::exception_ptr thrown = std::current_exception();
  const error what = current_error(errc::callback_threw);
  owner->report(error_or_out_of_memory([&] {
    return error(errc::callback_threw,
                 "the callback of " + job_label(*this) + " threw: " + what.what(),
                 {what.driver_status(), name, site, thrown});
  }));
}

instant from_now(std::chrono::duration<double> wait) {
  constexpr std::chrono::hours century(24 * 365 * 100);
  if (wait >= century) return never;
  // Also for NaN.
  if (!(wait.count() > 0)) return clock::now();
  return clock::now() + std::chrono::ceil<duration>(wait);
}

void wait_before_drop(job& record) noexcept {
  if (!record.borrows || record.is_done() || record.owner->device().is_forked()) return;
  // A job that has outlasted exit()'s grace may never end.
  if (!driver_is_unloading()) wait_for_end(record, never);
}

}  // namespace detail

job_options& job_options::after(const job_handle& job) {
  after_.push_back(job);
  return *this;
}

job_handle::job_handle(const job_handle& other) noexcept : job_(other.job_) {
  if (job_ != nullptr) job_->references.fetch_add(1, std::memory_order_relaxed);
}

[[gnu::hot]] void job_handle::release() noexcept {
  if (job_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete job_;
}

[[gnu::hot]] detail::job& job_handle::record() const {
  if (job_ == nullptr) {
    throw error(errc::invalid_argument,
                "the future or handle has no job: get(), then() or a move has taken it");
  }
  return *job_;
}

bool job_handle::is_done() const {
  if (record().is_done()) return true;
  job_->owner->refuse_if_forked();
  return false;
}

[[gnu::hot]] void job_handle::wait() const { wait_until(detail::never); }

[[gnu::hot]] bool job_handle::wait_until(std::chrono::steady_clock::time_point limit) const {
  if (!detail::wait_for_end(record(), limit)) return false;
  if (job_->failure) detail::let_exit_finish();
  return true;
}

bool job_handle::wait_for(std::chrono::duration<double> limit) const {
  return wait_until(detail::from_now(limit));
}

std::exception_ptr job_handle::failure() const { return is_done() ? job_->failure : nullptr; }

bool job_handle::cancel() const {
  if (is_done()) return false;
  // The job's function may own this very handle.
  const job_handle kept = *this;
  return kept.job_->owner->dispatching().stop(*kept.job_, detail::stop_reason::cancelled);
}

}  // namespace sluice
