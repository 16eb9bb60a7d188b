#pragma once

#include <optional>

#include "jobs/dispatch/custom_job.hpp"
#include "sluice/copy.hpp"

namespace sluice::detail {

/// A job that progress_of() can be asked about.
class progress_job : public custom_job {
 public:
  using custom_job::custom_job;

  virtual copy_progress progress() const noexcept = 0;

 protected:
  /// The same error, which also says which bytes are valid.
  error with_progress(const error& cause) const noexcept;
  void end_with_progress(const std::optional<error>& cause) noexcept {
    end(cause ? with_progress(*cause) : cause);
  }
};

}  // namespace sluice::detail
