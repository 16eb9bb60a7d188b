#pragma once

#include <optional>

#include "jobs/dispatch/custom_job.hpp"
#include "sluice/copy.hpp"

namespace sluice::detail {

/// The same error, which goes on: "the first `done` of its `total` `what`".
error with_how_far(const error& cause, std::size_t done, std::size_t total,
                   const char* what) noexcept;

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
