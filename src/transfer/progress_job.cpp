#include "transfer/progress_job.hpp"

#include <string>

#include "system/failure.hpp"

namespace sluice {

error detail::progress_job::with_progress(const error& cause) const noexcept {
  const copy_progress reached = progress();
  return error_or_out_of_memory([&] {
    return error(cause.code(),
                 std::string(cause.what()) + "; the first " + std::to_string(reached.valid_bytes) +
                     " of its " + std::to_string(reached.total_bytes) + " bytes are valid",
                 {.driver_status = cause.driver_status(), .cause = cause.cause()});
  });
}

copy_progress progress_of(const job_handle& job) {
  const auto* const known = dynamic_cast<const detail::progress_job*>(&job.record());
  if (known == nullptr) {
    throw error(errc::invalid_argument, "only a copy or a run over tiles has a progress");
  }
  return known->progress();
}

}  // namespace sluice
