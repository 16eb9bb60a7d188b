#include "transfer/item_plan.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <utility>

#include "executor/parallel_for.hpp"
#include "jobs/dispatch/layout.hpp"
#include "memory/pool.hpp"
#include "transfer/checks.hpp"

namespace sluice::detail {
namespace {

constexpr std::size_t runs_measured_at_once = 256;
// So many take about as long to measure as a worker takes to wake.
constexpr std::size_t least_stretch_items = 16'384;
// Towards the end batches shrink to this, so that all threads have some, and end together.
constexpr std::size_t least_closing_bytes = std::size_t{1} << 20;

// The link reads from a core's own cache at half its rate, so a batch outgrows that. But all slabs
// should stay in the shared cache while the items stream through it (expert.tiny).
std::size_t fullest_slab_bytes(const item_limits& limits) {
  return std::clamp(limits.cache_bytes / 3 / (slabs_for_each_runner * limits.threads),
                    std::size_t{2} << 20, std::size_t{4} << 20);
}

std::string argument_name(const list_shape& list) {
  return "argument " + std::to_string(list.argument + 1);
}

std::size_t common_length(const std::vector<list_shape>& lists) {
  const list_shape& first = lists.front();
  for (const list_shape& each : lists) {
    if (each.items == first.items) continue;
    throw error(errc::invalid_argument, "its lists differ in length: " + argument_name(first) +
                                            " has " + std::to_string(first.items) + " items, and " +
                                            argument_name(each) + " has " +
                                            std::to_string(each.items));
  }
  return first.items;
}

[[noreturn]] void refuse_item(const item_order& order, std::size_t index) {
  std::vector<item_range> ranges(order.lists.size());
  order.source->find(index, 1, ranges.data());
  const auto null = std::ranges::find_if(ranges, &item_range::is_null_with_size);
  const std::string item = "the item at index " + std::to_string(index);
  throw error(errc::invalid_argument, null == ranges.end()
                                          ? item + " has a size in bytes that overflows"
                                          : item + " of " +
                                                argument_name(order.lists[null - ranges.begin()]) +
                                                " is a null pointer with a size");
}

/// Neighbouring items, with the runs of the first of them.
struct item_stretch {
  std::size_t first = 0;
  std::size_t end = 0;
  std::array<item_run, runs_measured_at_once> runs{};
  std::size_t measured = 0;
};

/// No thread copies anything until all items have been measured, and one core takes 3% of the
/// job's time to read long lists (expert.tiny). Items of one size are one run, so are done here.
std::vector<item_stretch> measure_ahead(const item_order& order, std::size_t items,
                                        const item_limits& limits) {
  const std::size_t most = limits.helpers != nullptr ? 4 * std::size_t{limits.threads} : 1;
  std::vector<item_stretch> all(std::clamp<std::size_t>(items / least_stretch_items, 1, most));
  for (std::size_t i = 1; i < all.size(); ++i)
    all[i - 1].end = all[i].first = items / all.size() * i;
  all.back().end = items;
  if (limits.helpers == nullptr || all.size() == 1) return all;
  const std::size_t threads = std::min<std::size_t>(limits.threads, all.size());
  parallel_for(*limits.helpers, threads - 1, all.size(), [&](std::size_t i) {
    try {
      all[i].measured = order.source->measure(all[i].first, all[i].end, all[i].runs);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the caller measures it again.
    }
  });
  return all;
}

/// Cuts the items into batches of up to `full` bytes, with their entries. It takes whole runs where
/// it can.
item_plan cut_into_batches(const item_order& order, std::vector<item_stretch> stretches,
                           std::size_t full, std::size_t slabs) {
  const std::size_t items = stretches.back().end;
  item_plan plan;
  std::size_t start = 0;
  std::size_t fair_end = items / slabs;
  std::size_t used = 0;
  std::size_t most_used = 0;
  std::size_t largest = 0;
  auto stretch = stretches.begin();
  for (std::size_t index = 0; index < items;) {
    if (index == stretch->end) ++stretch;
    std::size_t count = std::exchange(stretch->measured, 0);
    if (count == 0) count = order.source->measure(index, stretch->end, stretch->runs);
    for (const item_run run : std::span(stretch->runs).first(count)) {
      if (run.bytes > largest) [[unlikely]] {
        if (run.bytes > address_space_bytes) refuse_item(order, index);
        largest = run.bytes;
        plan.largest_item = index;
      }
      const std::size_t bytes = run.bytes + order.kind.entry_bytes;
      for (const std::size_t run_end = index + run.items; index < run_end;) {
        const bool has_enough = used + bytes > full || index - start == most_batch_jobs ||
                                (index >= fair_end && used >= least_closing_bytes);
        if (has_enough && index != start) [[unlikely]] {
          start = plan.starts.emplace_back(std::size_t{index});
          fair_end = start + (items - start) / slabs;
          most_used = std::max(most_used, used);
          used = 0;
        }
        std::size_t taken = 1;
        if (index + 1 < std::min(run_end, fair_end) && used + bytes <= full) {
          const std::size_t end = std::min({run_end, fair_end, start + most_batch_jobs});
          taken = std::min(end - index, (full - used) / bytes);
        }
        used += taken * bytes;
        index += taken;
      }
    }
  }
  plan.starts.push_back(items);
  plan.slab_bytes = block_bytes(std::max(most_used, used)) + block_alignment;
  return plan;
}

/// Splits the first batches, most of them unevenly, so that each runner starts with a part of one.
/// The link then has work while other runners are still copying (expert.tiny).
void stagger_first_batches(item_plan& plan) {
  for (std::size_t batch = plan.runners / 2; batch > 0; --batch) {
    const auto end = plan.starts.begin() + static_cast<std::ptrdiff_t>(batch);
    const std::size_t first = end[-1];
    const std::size_t part = (*end - first) * batch / plan.runners;
    if (part != 0) plan.starts.insert(end, first + part);
  }
}

}  // namespace

item_plan plan_items(const item_order& order, const item_limits& limits) {
  const std::size_t items = common_length(order.lists);
  if (items == 0) return {};
  // The table is rounded up to a whole block, and so is the slab.
  constexpr std::size_t rounding = 2 * block_alignment;
  const std::size_t for_each_runner = limits.bytes / slabs_for_each_runner;
  const std::size_t share =
      std::max(for_each_runner / limits.threads, std::min(least_slab_bytes, for_each_runner));
  const std::size_t full =
      std::max(std::min(share, fullest_slab_bytes(limits)), rounding) - rounding;

  item_plan plan = cut_into_batches(order, measure_ahead(order, items, limits), full,
                                    slabs_for_each_runner * limits.threads);
  plan.runners = std::clamp<std::size_t>(for_each_runner / plan.slab_bytes, 1,
                                         std::min<std::size_t>(limits.threads, plan.batches()));
  if (plan.is_long()) stagger_first_batches(plan);
  return plan;
}

}  // namespace sluice::detail
