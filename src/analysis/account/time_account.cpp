#include "analysis/account/time_account.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/wording.hpp"

namespace sluice::analysis {

const phase_account* time_account::find(std::uint32_t device, phase during) const {
  const auto found = std::ranges::find_if(phases, [&](const phase_account& entry) {
    return entry.device == device && entry.during == during;
  });
  return found == phases.end() ? nullptr : &*found;
}

std::string verdict_of(const time_account& account) {
  constexpr by_part<std::string_view> limits{
      {"Its kernels are the limit.", "Communication is the limit.", "Copies are the limit.",
       "CUDA calls are the limit.", "Launching is the limit.", "Waiting is the limit.",
       "The host is the limit."}};
  const phase_account* main = account.main();
  if (main == nullptr || main->seconds <= 0) return {};
  const bool has_others = account.phases.front().device != account.phases.back().device;
  const std::string length =
      account.loop ? fmt::format("a step takes {} ({})", time_text(account.loop->step_seconds),
                                 count_text(account.loop->steps, "step"))
                   : fmt::format("the run takes {} with no steady loop", time_text(main->seconds));
  std::string limit = "The limit is not known.";
  if (account.bound_by) {
    limit = main->parts[*account.bound_by] >= main->seconds / 2
                ? limits[*account.bound_by]
                : fmt::format("No one part is the limit; \"{}\" is the largest.",
                              name_of(*account.bound_by));
  }
  // The account sees that a kernel runs, and not that others could have run beside it.
  if (account.has_hold_ups && limit == limits[time_part::kernels]) {
    limit = "But calls hold up other threads, whose kernels might otherwise run meanwhile.";
  }
  const double computing = main->parts[time_part::kernels];
  return fmt::format(
      "{}, and {} {}. {}", length, has_others ? fmt::format("GPU {}", main->device) : "the GPU",
      computing > 0 ? fmt::format("computes for {} of it", share_text(computing / main->seconds))
                    : "runs no kernel in it",
      limit);
}

}  // namespace sluice::analysis
