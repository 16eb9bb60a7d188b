#include "transfer/progress_job.hpp"

#include <string>

#include "system/failure.hpp"

namespace sluice {

error detail::with_how_far(const error& cause, std::size_t done, std::size_t total,
                           const char* what) noexcept {
  return error_or_out_of_memory([&] {
    return error(cause.code(),
                 std::string(cause.what()) + "; the first " + std::to_string(done) + " of its " +
                     std::to_string(total) + " " + what,
                 {.driver_status = cause.driver_status(), .cause = cause.cause()});
  });
}

error detail::progress_job::with_progress(const error& cause) const noexcept {
  const copy_progress reached = progress();
  return with_how_far(cause, reached.valid_bytes, reached.total_bytes, "bytes are valid");
}

copy_progress progress_of(const job_handle& job) {
  const auto* const known = dynamic_cast<const detail::progress_job*>(&job.record());
  if (known == nullptr) {
    throw error(errc::invalid_argument, "only a copy or a run over tiles has a progress");
  }
  return known->progress();
}

}  // namespace sluice
