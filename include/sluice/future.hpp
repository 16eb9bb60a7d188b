#pragma once

#include <coroutine>
#include <exception>
#include <type_traits>
#include <utility>

#include "sluice/detail/job.hpp"
#include "sluice/detail/standard.hpp"
#include "sluice/job_handle.hpp"

namespace sluice {

namespace detail {
/// Waits for a job that borrows memory, and cannot fail.
SLUICE_API void wait_before_drop(job& record) noexcept;
}  // namespace detail

/// The result of a job or copy: a T, or a sluice::error. One thread uses it at a time, and it may
/// outlive the runtime. Dropping it waits if the job borrows memory; otherwise the job runs on.
template <class T>
class future {
 public:
  using value_type = T;

  future() = default;
  /// For the library's templates: `job` refers to a detail::job_of<T>.
  explicit future(job_handle job) noexcept : job_(std::move(job)) {}
  future(future&&) noexcept = default;
  future& operator=(future&& other) noexcept {
    const future dropped(std::exchange(job_, std::move(other.job_)));
    return *this;
  }
  ~future() {
    if (job_.valid()) detail::wait_before_drop(job_.record());
  }

  /// False once get(), then() or a move has taken the job.
  bool valid() const noexcept { return job_.valid(); }
  const job_handle& handle() const noexcept { return job_; }
  operator const job_handle&() const noexcept { return job_; }

  // As in job_handle.
  bool is_done() const { return job_.is_done(); }
  void wait() const { job_.wait(); }
  bool wait_for(std::chrono::duration<double> limit) const { return job_.wait_for(limit); }
  bool wait_until(std::chrono::steady_clock::time_point limit) const {
    return job_.wait_until(limit);
  }
  std::exception_ptr failure() const { return job_.failure(); }
  bool cancel() const { return job_.cancel(); }

  /// Waits, then returns the value or throws the job's error.
  T get() {
    job_.wait();
    const job_handle job = std::move(job_);
    auto& record = static_cast<detail::job_of<T>&>(job.record());
    if (record.failure) std::rethrow_exception(record.failure);
    if constexpr (!std::is_void_v<T>) return std::move(*record.value);
  }

  /// Calls `callback` with this future, on a worker, once the job has ended in any way. From here
  /// on the caller must keep borrowed memory alive until that call. The callback may block and
  /// submit; what it throws goes to runtime_options::on_error.
  template <class Callback>
  job_handle then(Callback callback) {
    static_assert(std::is_invocable_v<Callback, future>,
                  "a callback takes the finished sluice::future<T>, and calls get() on it");
    detail::job& record = job_.record();
    auto* const next = new continuation<Callback>(std::move(callback), job_);
    // The callback may destroy or reuse this future before listen() returns.
    job_handle job = std::move(job_);
    record.listen(*next);
    return job;
  }

  /// As above, but hands the call to `executor`, which takes a std::function<void()>.
  template <class Executor, class Callback>
  job_handle then(Executor executor, Callback callback) {
    return then([executor = std::move(executor),
                 callback = std::move(callback)](future finished) mutable {
      using bound = std::pair<Callback, future>;
      auto call =
          detail::shared_owner<bound>::adopt(new bound(std::move(callback), std::move(finished)));
      executor(std::function<void()>([call] { call->first(std::move(call->second)); }));
    });
  }

  /// `co_await` resumes on a worker, unless the job has ended already, and acts as get().
  bool await_ready() const { return is_done(); }
  void await_suspend(std::coroutine_handle<> coroutine) {
    // The coroutine may resume and destroy this future before listen() returns.
    const job_handle job = job_;
    auto resume = [coroutine](future /*finished*/) { coroutine.resume(); };
    job.record().listen(*new continuation<decltype(resume)>(resume, job));
  }
  T await_resume() { return get(); }

 private:
  template <class Callback>
  class continuation final : public detail::listener {
   public:
    continuation(Callback callback, job_handle job)
        : listener(true), job_(std::move(job)), callback_(std::move(callback)) {}

    void notify() noexcept override {
      try {
        std::move(callback_)(future(job_));
      } catch (...) {
        job_.record().report_callback_error();
      }
      delete this;
    }

   private:
    job_handle job_;
    Callback callback_;
  };

  job_handle job_;
};

}  // namespace sluice
