#pragma once

#include <exception>
#include <stdexcept>
#include <string>

#include "sluice/detail/standard.hpp"
#include "sluice/macros.hpp"

namespace sluice {

/// A place in the caller's source.
struct source_site {
  const char* file = "";
  unsigned line = 0;

  static constexpr source_site here(const char* file = __builtin_FILE(),
                                    unsigned line = __builtin_LINE()) {
    return {file, line};
  }
};

/// Why something failed. The numbers never change.
enum class errc {
  invalid_argument = 1,    ///< A size that overflows, a wrong option, a buffer of another device.
  no_device = 2,           ///< No driver, or no such GPU.
  unsupported = 3,         ///< This back end cannot run that job.
  too_large = 4,           ///< More than the whole budget: it could never fit.
  out_of_memory = 5,       ///< It could fit, but the memory is taken and nothing will return it.
  launch_failed = 6,       ///< The job function's CUDA call failed. Other jobs are unharmed.
  job_threw = 7,           ///< The job function threw; error::cause() has the exception.
  callback_threw = 8,      ///< Only seen by runtime_options::on_error.
  cancelled = 9,           ///< By job_handle::cancel() or by a shutdown.
  dependency_failed = 10,  ///< error::cause() has the error of the job that failed first.
  deadline_exceeded = 11,
  shut_down = 12,     ///< The runtime takes no more work.
  device_lost = 13,   ///< A GPU fault has poisoned the context until the process restarts.
  driver_error = 14,  ///< Any other failed driver call.
  forked = 15,        ///< The runtime belongs to the parent process.
  no_thread = 16,     ///< The system refuses a thread that the work needs.
  file_error = 17,    ///< A file is missing or short, or cannot be read or written.
};

/// The enumerator's name, such as "too_large".
SLUICE_API const char* to_string(errc code) noexcept;

/// What an error knows beyond its code and message.
struct error_details {
  int driver_status = 0;
  std::string job_name{};
  source_site site{};
  std::exception_ptr cause{};
};

/// The one exception that the library throws. For a job, what() names the job, where it was
/// submitted and the cause.
class SLUICE_API error : public std::runtime_error {
 public:
  error(errc code, const std::string& message, error_details details = {});

  errc code() const noexcept { return code_; }
  /// The CUresult or cudaError_t behind it, or 0.
  int driver_status() const noexcept { return details_->driver_status; }
  const std::string& job_name() const noexcept { return details_->job_name; }
  /// Where the job was submitted.
  source_site site() const noexcept { return details_->site; }
  /// The exception behind it, or null.
  std::exception_ptr cause() const noexcept { return details_->cause; }

 private:
  errc code_;
  detail::shared_owner<error_details> details_;  // Shared, so that copying cannot throw.
};

}  // namespace sluice
