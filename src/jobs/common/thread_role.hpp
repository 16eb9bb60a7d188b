#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

#include "executor/worker_pool.hpp"
#include "sluice/detail/demand.hpp"
#include "sluice/detail/job.hpp"

// What the calling thread is in the middle of, which decides what it may wait for.

namespace sluice::detail {

class function_scope;

struct thread_role {
  /// The pool whose work it does in a worker's place: it drives the dispatch of a job that it waits
  /// for, or ends a job that it has cancelled.
  const worker_pool* serving = nullptr;
  /// The innermost job function that it is in.
  const function_scope* function = nullptr;
  /// The job that it is submitting and will wait for. Cleared when the thread is left with that
  /// job's dispatch, which it must then give to dispatch::serve_own().
  const job* awaited = nullptr;

  /// Its last job that found the runtime idle. The pointer is only compared.
  const job* lone_job = nullptr;
  instant lone_job_posted_at = at_once;
  /// Whether it went on to wait for that job at once, as it will then likely do for the next.
  bool waits_at_once = false;
};

inline thread_local thread_role this_thread_role;

inline bool is_serving() { return this_thread_role.serving != nullptr; }
inline bool is_in_job_function() { return this_thread_role.function != nullptr; }
/// Such a thread may not sleep for room in a budget, which might never come without it.
inline bool does_runtime_work() { return worker_pool::any_owns_this_thread() || is_serving(); }

/// A small number for the calling thread, the same at every call.
inline std::size_t thread_number() {
  static std::atomic<std::size_t> threads{0};
  thread_local const std::size_t number = threads.fetch_add(1, std::memory_order_relaxed);
  return number;
}

class serving_scope {
 public:
  explicit serving_scope(const worker_pool& workers)
      : before_(std::exchange(this_thread_role.serving, &workers)) {}
  serving_scope(const serving_scope&) = delete;
  serving_scope& operator=(const serving_scope&) = delete;
  ~serving_scope() { this_thread_role.serving = before_; }

 private:
  const worker_pool* before_;
};

/// Lasts while a job's function is being called.
class function_scope {
 public:
  function_scope(job& called, const demand& held_by_it)
      : record(called), held(held_by_it), outer(std::exchange(this_thread_role.function, this)) {}
  function_scope(const function_scope&) = delete;
  function_scope& operator=(const function_scope&) = delete;
  ~function_scope() { this_thread_role.function = outer; }

  /// job::nesting for the jobs that this function submits or waits for.
  unsigned inner_nesting() const { return record.nesting.load(std::memory_order_relaxed) + 1; }

  job& record;
  const demand& held;  ///< Of the budget, by the job's dispatch.
  /// The function that waits for this job on this thread, if any.
  const function_scope* const outer;
};

}  // namespace sluice::detail
