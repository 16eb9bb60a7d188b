// Measures what recording costs the program's threads, so that the analysis can take it out.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>

#include "trace/events.hpp"

namespace sluice::recorder {

/// Time in the recorder from this length is written as an overhead, and is no part of the average.
inline constexpr trace::time_ns least_overhead = 20 * trace::microsecond;

/// Thread-safe. Relaxed: the two sums may be a call apart.
class cost_meter {
 public:
  /// Whether a thread's call of that number is timed.
  static bool times(std::uint32_t call) {
    // Prime, so that it does not fall in step with a loop.
    constexpr std::uint32_t stride = 17;
    return call % stride == 0;
  }

  /// A call that was not kept in the recording still costs, so it adds to the others' average.
  ///
  /// CUPTI's own time cannot be seen from here. It grows with the callbacks' time, as both depend
  /// on the processor and on how cold its caches are: the factors are those that explain the whole
  /// slowdown of doctor.launch_bound and of bench/doctor/python_overhead.py.
  void add(trace::time_ns in_callbacks, bool kept, bool enqueues_work) {
    const trace::time_ns in_cupti =
        std::min(in_callbacks * (enqueues_work ? 42 : 7) / 10, 6 * trace::microsecond);
    time_.fetch_add(in_callbacks + in_cupti, std::memory_order_relaxed);
    kept_.fetch_add(kept ? 1 : 0, std::memory_order_relaxed);
  }

  /// Empty until enough calls were timed.
  [[nodiscard]] std::optional<trace::time_ns> per_call() const {
    constexpr std::int64_t enough = 8;
    const std::int64_t kept = kept_.load(std::memory_order_relaxed);
    if (kept < enough) return std::nullopt;
    return time_.load(std::memory_order_relaxed) / kept;
  }

 private:
  std::atomic<std::int64_t> time_{0}, kept_{0};
};

}  // namespace sluice::recorder
