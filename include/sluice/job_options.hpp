#pragma once

#include <string>
#include <utility>
#include <vector>

#include "sluice/detail/standard.hpp"
#include "sluice/error.hpp"
#include "sluice/job_handle.hpp"

namespace sluice {

enum class priority : unsigned char { normal, high };

namespace detail {
class job;

/// `wait` from now, or the end of time if that overflows.
SLUICE_API std::chrono::steady_clock::time_point from_now(std::chrono::duration<double> wait);
}  // namespace detail

/// How one job is run:
///
///     gpu.submit(sluice::job_options("resize").high_priority().after(decode), function, ...);
class job_options {
 public:
  /// The name shows in errors and as an NVTX range.
  explicit job_options(std::string name = {}, source_site site = source_site::here())
      : name_(std::move(name)), site_(site) {}

  /// Goes ahead of normal jobs for memory, streams and workers, and on the GPU.
  job_options& high_priority(bool high = true) {
    priority_ = high ? priority::high : priority::normal;
    return *this;
  }
  /// Promises that the job takes microseconds and that its function does not block. Small jobs
  /// declared short share a stream, an upload and a download, and end together.
  job_options& declare_short(bool is_short = true) {
    is_short_ = is_short;
    return *this;
  }
  /// Has the kernels work on pinned memory across the link, with no upload or download, for host
  /// arguments of up to 2 MiB. It suits kernels that read or write each element once, in order.
  /// It does nothing for replayed(), dynamic_batch() or a job with an out_up_to().
  job_options& zero_copy(bool is_zero_copy = true) {
    is_zero_copy_ = is_zero_copy;
    return *this;
  }
  /// Starts, and reads its inputs, only once `job` has succeeded. Fails if that fails.
  SLUICE_API job_options& after(const job_handle& job);
  /// Ends with errc::deadline_exceeded if it is not done by then. A running kernel cannot be
  /// stopped, so the job's memory stays out of use until the GPU is done with it.
  job_options& deadline(std::chrono::steady_clock::time_point when) {
    deadline_ = when;
    return *this;
  }
  /// A deadline counted from this call.
  job_options& timeout(std::chrono::duration<double> wait) {
    return deadline(detail::from_now(wait));
  }

  priority urgency() const { return priority_; }
  bool has_dependencies() const { return !after_.empty(); }
  bool has_deadline() const { return deadline_ != std::chrono::steady_clock::time_point::max(); }

 private:
  friend class detail::job;

  std::string name_;
  source_site site_;
  std::vector<job_handle> after_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::time_point::max();
  priority priority_ = priority::normal;
  bool is_short_ = false;
  bool is_zero_copy_ = false;
};

}  // namespace sluice
