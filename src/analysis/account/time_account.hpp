// Where a run's time went: the part of the result that opens every report.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice::analysis {

/// A run is a start, a loop and an end, or one whole where nothing repeats steadily.
enum class phase : std::uint8_t { start, loop, end, whole };
inline constexpr std::array<std::string_view, 4> phase_names{"start", "loop", "end", "whole"};

/// Each instant of a GPU's time goes to the first of these that fits. From `calls` on it is idle.
enum class time_part : std::uint8_t {
  kernels,
  communication,  ///< NCCL's kernels and peer copies.
  copies,         ///< With memsets and migrations.
  calls,          ///< The thread that submits next was inside a CUDA call.
  launches,       ///< It issued work more slowly than the GPU ran it.
  waits,          ///< A wait kept it from running ahead, or it woke late.
  host,           ///< It did anything else.
};
inline constexpr std::array<std::string_view, 7> part_names{
    "kernels", "communication", "copies", "calls", "launches", "waits", "host"};

[[nodiscard]] constexpr std::string_view name_of(phase which) {
  return phase_names[static_cast<std::size_t>(which)];
}
[[nodiscard]] constexpr std::string_view name_of(time_part which) {
  return part_names[static_cast<std::size_t>(which)];
}

/// A value for each time_part.
template <class Value>
struct by_part : std::array<Value, part_names.size()> {
  using std::array<Value, part_names.size()>::operator[];
  Value& operator[](time_part part) { return (*this)[static_cast<std::size_t>(part)]; }
  const Value& operator[](time_part part) const { return (*this)[static_cast<std::size_t>(part)]; }
};

/// One GPU in one phase.
struct phase_account {
  std::uint32_t device = 0;
  phase during = phase::whole;
  double seconds = 0;
  by_part<double> parts{};  ///< In seconds. They sum to `seconds`.
};

struct loop_summary {
  std::uint64_t steps = 0;
  double step_seconds = 0;   ///< The mean.
  std::vector<double> each;  ///< Every step's seconds. Not in a saved report.
};

struct kernel_total {
  std::string name;
  std::uint64_t count = 0;
  double seconds = 0;
  double share = 0;  ///< Of all kernels' time.
};

/// Idle time of the GPU under one call stack of the host.
struct idle_stack {
  std::vector<std::string> frames;  ///< Outermost first.
  time_part part = time_part::host;
  double seconds = 0;
};

/// All but `phases` speaks of the main phase, which is the loop or the whole, and of the main GPU,
/// which is the one that worked longest.
struct time_account {
  std::vector<phase_account> phases;  ///< By device, then in time. Empty without GPU times.
  std::uint32_t main_device = 0;
  std::optional<loop_summary> loop;
  std::optional<time_part> bound_by;  ///< The largest part, if the data can tell.
  /// Whether a call that held up other threads earned a warning. Not in a saved report.
  bool has_hold_ups = false;
  std::vector<kernel_total> top_kernels;
  by_part<std::string> culprits;        ///< What most of each part went on, in a few words.
  std::vector<idle_stack> idle_stacks;  ///< The longest first.
  /// The share of the main phase that recording is estimated to have added.
  std::optional<double> recorder_share;
  std::string advice;  ///< Where to turn if the GPU's own work is the limit.

  /// Null if there is no such entry.
  [[nodiscard]] const phase_account* find(std::uint32_t device, phase during) const;
  [[nodiscard]] const phase_account* main() const {
    return find(main_device, loop ? phase::loop : phase::whole);
  }
};

/// The time of a step or, with no loop, of the run. The account must have a main().
[[nodiscard]] inline double unit_seconds(const time_account& account) {
  return account.loop ? account.loop->step_seconds : account.main()->seconds;
}

/// "a step takes 119 ms (12 steps), and the GPU computes for 14% of it. The host is the limit."
/// Empty if the account is.
[[nodiscard]] std::string verdict_of(const time_account& account);

}  // namespace sluice::analysis
