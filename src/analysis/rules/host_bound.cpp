#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <vector>

#include "analysis/account/study.hpp"
#include "analysis/rules/rules.hpp"
#include "analysis/rules/tally.hpp"
#include "analysis/wording.hpp"

namespace sluice::analysis::rules {
namespace {

using trace::capability;

// Time within gaps, counted once. While the user's thread is on a line, each idle thread of a pool
// has a gap too, and all of them are put down to that line.
class time_in_gaps {
 public:
  // Gaps come in the order of their ends. Where in its gap the time lies is not known.
  void add(trace::period gap, time_ns time) {
    time_ns counted = 0;
    for (; !gaps_.empty() && gaps_.back().when.begin >= gap.begin; gaps_.pop_back()) {
      counted = plus(counted, gaps_.back().time);
    }
    if (!gaps_.empty() && gaps_.back().when.end > gap.begin) {
      entry& last = gaps_.back();
      const auto shared = static_cast<time_ns>(static_cast<double>(last.time) *
                                               static_cast<double>(last.when.end - gap.begin) /
                                               static_cast<double>(last.when.duration()));
      counted = plus(counted, shared);
      last = {{last.when.begin, gap.begin}, last.time - shared};
    }
    gaps_.push_back({gap, std::max(time, counted)});
    total_ = plus(total_, gaps_.back().time - counted);
  }

  [[nodiscard]] time_ns total() const { return total_; }

 private:
  struct entry {
    trace::period when;
    time_ns time;
  };

  std::vector<entry> gaps_;  // Disjoint, and in order.
  time_ns total_ = 0;
};

// The time that the host spent on one line or, without samples, before one line's calls.
struct host_bound_sum {
  tally gaps;  // Costs in idle time.
  time_in_gaps on_line;
  time_ns spent = 0;               // The same, but once for each thread that had a gap then.
  double exposed = 0;              // Idle time in the same gaps that a wait answers for.
  double asleep = 0, running = 0;  // Of `spent`.
  std::map<trace::stack_id, double> stacks;
  event_index worst = no_event;
};

// The phase, whether it is set-up or clean-up, whether it was sampled, and the line.
using host_bound_key = std::tuple<phase, bool, bool, site_key>;

// A function that makes no CUDA call is one thing to fix, however many of its lines take time. So a
// sample counts for the outermost such function, or else for its line.
class culprit_finder {
 public:
  explicit culprit_finder(const timeline& events) : sites_{events.sites()} {
    std::set<trace::stack_id> stacks;
    for (const trace::call& call : events.run().calls) {
      if (!events.run().samples.empty()) stacks.insert(call.stack);
    }
    for (const trace::stack_id stack : stacks) {
      for (const site& place : sites_.path_of(stack, site_finder::any_depth)) {
        calling_.emplace(place.file, place.function);
      }
    }
  }

  site_key of(trace::stack_id sampled) {
    const auto [entry, is_new] = known_.try_emplace(sampled, sites_.id_of(sampled), 0);
    if (!is_new) return entry->second;
    const std::vector<site> path = sites_.path_of(sampled, site_finder::any_depth);
    const auto caller = std::ranges::find_if(
        path, [&](const site& place) { return calling_.contains({place.file, place.function}); });
    if (caller == path.begin() || caller == path.end()) return entry->second;
    const function outermost{std::prev(caller)->file, std::prev(caller)->function};
    return entry->second = {0, ids_.try_emplace(outermost, ids_.size() + 1).first->second};
  }

 private:
  using function = std::pair<std::string, std::string>;  // Its file and name.

  const site_finder& sites_;
  std::set<function> calling_;
  std::map<function, std::uint32_t> ids_;
  std::map<trace::stack_id, site_key> known_;
};

std::map<host_bound_key, host_bound_sum> find_host_time(const study& run) {
  const timeline& events = run.events;
  const auto& calls = events.run().calls;
  const auto& works = events.run().works;
  std::map<host_bound_key, host_bound_sum> sums;
  if (works.empty()) return sums;
  culprit_finder culprits{events};
  for (event_index c = 0; c < calls.size(); ++c) {
    if (run.host.is_dispatch(c) || !events.is_in_window(calls[c].begin)) continue;
    const trace::period gap = run.host.gap_before(c);
    if (gap.end > works.back().begin) break;
    const phase during = run.cut.of_call(c);
    const bool prepares = during != run.cut.main() || gap.end < works.front().begin;

    std::map<host_bound_key, activity> lines;
    for (const activity& seen : run.host.before(c)) {
      if (events.sites().id_of(seen.stack) == 0) continue;
      const host_bound_key key{during, prepares, true, culprits.of(seen.stack)};
      activity& sum = lines[key];
      sum = {seen.stack, sum.share + seen.share, sum.asleep + seen.asleep,
             sum.running + seen.running};
      sums[key].stacks[seen.stack] += seen.share * static_cast<double>(gap.duration());
    }
    if (lines.empty()) lines[{during, prepares, false, key_of(events, calls[c])}].share = 1;
    for (const auto& [key, seen] : lines) {
      host_bound_sum& sum = sums[key];
      const auto length = static_cast<double>(gap.duration());
      const auto spent = static_cast<time_ns>(length * seen.share);
      const auto idle = static_cast<time_ns>(run.books.charge_of(c).before * seen.share);
      const lane_span when{lane_span::lane_kind::thread, calls[c].thread, gap.begin, gap.end};
      if (sum.gaps.add(calls[c], idle, {when})) sum.worst = c;
      sum.gaps.would({.call = c, .host_time_saved = spent});
      sum.on_line.add(gap, spent);
      sum.spent = plus(sum.spent, spent);
      sum.exposed += run.books.charge_of(c).exposed * seen.share;
      sum.asleep += length * seen.asleep;
      sum.running += length * seen.running;
    }
  }
  return sums;
}

std::string_view host_bound_remedy(const site_finder& sites, trace::stack_id stack, bool slept) {
  const auto has = [&](std::string_view word) { return sites.has_frame(stack, word); };
  if (has("_next_data") || has("_try_get_data") || has("_MapDatasetFetcher")) {
    return has("_try_get_data")
               ? "raise the DataLoader's num_workers, or move the transforms to the GPU"
               : "give the DataLoader num_workers, so that batches are made while the GPU works";
  }
  if (has("backend_compile") || has("_cached_compilation") || has("_pjit_call_impl_python")) {
    return "JAX compiles here: keep shapes and static arguments the same, by padding for instance, "
           "and call jax.jit once, outside the loop";
  }
  if (has("compile_inner") || has("_compile_using_nvrtc") || has("compile_using_nvrtc") ||
      has("_compile_for_args")) {
    return "this compiles code: keep shapes and types the same, and compile once, outside the loop";
  }
  return slept ? "have the data ready sooner: fetch it ahead on another thread or process, or "
                 "sleep less"
               : "do this work less often, on the GPU, or on another thread while the GPU works";
}

void describe_sampled(const study& run, const host_bound_sum& sum, finding& found) {
  const site_finder& sites = run.events.sites();
  std::map<site_id, double> lines;
  for (const auto& [stack, time] : sum.stacks) lines[sites.id_of(stack)] += time;
  const trace::stack_id stack = std::ranges::max_element(sum.stacks, {}, [&](const auto& seen) {
                                  return std::pair{lines[sites.id_of(seen.first)], seen.second};
                                })->first;
  run.events.place(found, stack);
  found.via.clear();
  found.call.clear();
  const std::string callee = sites.callee_of(stack);
  double in_callee = 0;
  for (const auto& [other, time] : sum.stacks)
    in_callee += sites.callee_of(other) == callee ? time : 0;

  const auto spent = static_cast<double>(sum.spent);
  const bool slept = sum.asleep > sum.running;
  found.message += slept ? " while the host sleeps" : " while the host is in other code";
  found.why =
      fmt::format("the thread spent {} {}", run.cost_text(sum.on_line.total(), *found.during),
                  lines.size() == 1
                      ? "on this line"
                      : fmt::format("on {} lines of code that makes no CUDA call, most on this one",
                                    lines.size()));
  if (!callee.empty() && in_callee > spent / 3) {
    found.why +=
        fmt::format("; {} of it in {}", share_text(std::min(in_callee / spent, 1.0)), callee);
  }
  if (sum.asleep + sum.running > spent / 2) {
    found.why += fmt::format(". It {} {} of the time", slept ? "slept" : "ran",
                             share_text(std::min(std::max(sum.asleep, sum.running) / spent, 1.0)));
  }
  found.fix = host_bound_remedy(sites, stack, slept);
}

void describe_unsampled(const study& run, const host_bound_sum& sum, finding& found) {
  const timeline& events = run.events;
  const trace::call& next = events.run().calls[sum.worst];
  const trace::period gap = run.host.gap_before(sum.worst);
  found.via.clear();
  found.message += " until the host reaches this call";
  found.why = fmt::format("the host was outside CUDA between {} and {}",
                          events.describe(events.run().calls[events.edges().of(sum.worst).lead()]),
                          events.describe(next));
  // The innermost range that covers most of the gap.
  const trace::range* cover = nullptr;
  for (const trace::range& range : events.run().ranges) {
    if (range.begin > gap.end) break;
    const time_ns overlap = std::min(range.end, gap.end) - std::max(range.begin, gap.begin);
    if (range.thread == next.thread && overlap > gap.duration() / 2) cover = &range;
  }
  if (cover != nullptr)
    found.why += fmt::format(", the longest time in \"{}\"", events.text(cover->name));
  const trace::work* work = events.work_of(sum.worst);
  const bool is_upload = work != nullptr && work->direction == trace::copy_direction::to_device;
  found.fix = is_upload
                  ? by_dialect(events.sites().dialect_of(next.stack),
                               "prepare the next input on another thread while the GPU works",
                               "prepare the next input while the GPU works: if a DataLoader makes "
                               "it, raise num_workers")
                  : "do the work between these calls less often, on the GPU, or on another thread";
}

std::vector<finding> check_host_bound(study& run) {
  std::vector<finding> findings;
  for (const auto& [key, sum] : find_host_time(run)) {
    const auto [during, prepares, is_sampled, line] = key;
    // Time that a wait exposed is sync-in-loop's.
    if (sum.exposed > 2 * static_cast<double>(sum.gaps.cost())) continue;
    if (sum.gaps.cost() < std::max(run.cut.length_of(during) / 100, trace::millisecond)) continue;
    finding& found = findings.emplace_back(sum.gaps.to_finding(run.events));
    found.during = during;
    found.is_preparation = prepares;
    found.needs_gain = true;
    found.message = "the GPU is idle for " + run.cost_text(sum.gaps.cost(), during);
    (is_sampled ? describe_sampled : describe_unsampled)(run, sum, found);
  }
  return findings;
}

}  // namespace

const rule host_bound{.name = "host-bound",
                      .summary = "The GPU idle while the host runs, or sleeps in, other code",
                      .explanation = R"(
The GPU has nothing to do while the thread that feeds it loads data, computes on the CPU, writes a
file, compiles or sleeps. No change to the CUDA calls helps here.

- Make the next input ahead of time, on other threads or processes.
- Move the work to the GPU, or do it less often.
- For a compiler, keep shapes and types the same from step to step.

The site is the line on which the thread was sampled most. A function that makes no CUDA call
counts as a whole. Without samples it is the CUDA call that ended
the pause, and the finding names the call before it too. The time lost is the GPU's idle time, and
the gain is that of a line that takes no time. Set-up before the first GPU work or beside a loop is a
warning only from 10 s and half of the run.)",
                      .kind = finding_kind::time,
                      .needs = {capability::calls, capability::gpu_work},
                      .check_time = check_host_bound,
                      .judges_idle_time = true};

}  // namespace sluice::analysis::rules
