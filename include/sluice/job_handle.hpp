#pragma once

#include <exception>
#include <utility>

#include "sluice/detail/standard.hpp"
#include "sluice/macros.hpp"

namespace sluice {

namespace detail {
class job;
}

/// Refers to a job without its result. Copies are cheap, any thread may use one, and it may
/// outlive the runtime. Every call but valid() throws errc::invalid_argument on an empty handle.
class SLUICE_API job_handle {
 public:
  job_handle() = default;
  /// Takes over one reference to `job`.
  explicit job_handle(detail::job* job) noexcept : job_(job) {}
  job_handle(const job_handle& other) noexcept;
  job_handle(job_handle&& other) noexcept : job_(std::exchange(other.job_, nullptr)) {}
  job_handle& operator=(job_handle other) noexcept {
    std::swap(job_, other.job_);
    return *this;
  }
  ~job_handle() {
    if (job_ != nullptr) release();
  }

  bool valid() const noexcept { return job_ != nullptr; }
  /// Whether the job has ended, with a value or an error. Never blocks.
  bool is_done() const;
  /// Blocks until the job has ended. The calling thread may do the job's host work, its function
  /// included, but never calls another job's function.
  void wait() const;
  /// Blocks until the job has ended or the time is up, and returns is_done().
  bool wait_until(std::chrono::steady_clock::time_point limit) const;
  bool wait_for(std::chrono::duration<double> limit) const;
  /// The job's sluice::error once it has ended with one, else null.
  std::exception_ptr failure() const;
  /// Ends a job that has not started with errc::cancelled, and returns true. A job that has
  /// started runs on, and the answer is false; a copy that has started stops early if it can.
  bool cancel() const;

  /// For the library's templates.
  detail::job& record() const;

 private:
  void release() noexcept;

  detail::job* job_ = nullptr;
};

}  // namespace sluice
