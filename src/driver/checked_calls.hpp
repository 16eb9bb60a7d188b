#pragma once

#include <string>

#include "driver/driver.hpp"
#include "sluice/error.hpp"

// What every user of a driver does about a call that fails.

namespace sluice::detail {

/// A query that fails does not say that the stream is empty, so it is made again and again before
/// the memory that the stream uses is given to another.
class query_tally {
 public:
  static constexpr unsigned most_failures = 16;

  /// Whether the stream counts as empty, after a query with that result.
  bool shows_empty(status result) {
    const bool gives_up = poisons_context(result) || failures_ + 1 == most_failures;
    const bool repeats = is_failure(result) && !gives_up;
    failures_ = repeats ? failures_ + 1 : 0;
    return result != status::not_ready && !repeats;
  }
  /// In a row, while the stream does not count as empty.
  unsigned failures() const { return failures_; }

  static bool is_failure(status result) {
    return result != status::ok && result != status::not_ready;
  }

 private:
  unsigned failures_ = 0;
};

/// "`doing` failed: ...", with errc::device_lost in place of `code` if the context is poisoned.
error call_failure(const driver& driver, status result, const std::string& doing,
                   errc code = errc::driver_error);

/// Throws call_failure(). For this and the next, the thread must be bound.
stream_handle make_stream(driver& driver, priority urgency);
void drop_stream(driver& driver, stream_handle stream) noexcept;

}  // namespace sluice::detail
