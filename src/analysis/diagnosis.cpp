#include "analysis/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "analysis/account/overview.hpp"
#include "analysis/account/pricing.hpp"
#include "analysis/compare/merge.hpp"
#include "analysis/managed/figures.hpp"
#include "analysis/rule.hpp"
#include "analysis/timeline/timeline.hpp"
#include "analysis/timeline/unfinished.hpp"
#include "analysis/wording.hpp"

namespace sluice::analysis {
namespace {

using trace::capability;

// The subject and verb of a sentence about its absence.
std::string_view subject_of(capability missing) {
  switch (missing) {
    case capability::calls:
      return "CUDA calls are";
    case capability::gpu_work:
      return "the times of kernels and copies are";
    case capability::memory_kinds:
      return "the kinds of memory in copies are";
    case capability::stream_kinds:
      return "the kinds of streams are";
    case capability::arguments:
      return "the calls' arguments are";
    case capability::statuses:
      return "the calls' results are";
    case capability::cpu_time:
      return "CPU time is";
    case capability::stacks:
      return "call stacks are";
    case capability::code_loads:
      return "the loading of kernels is";
    case capability::callbacks:
      return "stream callbacks are";
    case capability::contexts:
      return "the making of contexts is";
    case capability::process_end:
      return "the way the process ended is";
    case capability::samples:
      return "samples of the host's threads are";
    case capability::kernel_arguments:
      return "the arguments of kernels are";
    case capability::details:
      return "kernels' stacks and forked children are";
    case capability::migrations:
    case capability::cpu_faults:
    case capability::gpu_faults:
    case capability::managed_totals:
      break;
  }
  return "the single migrations of Unified Memory are";
}

std::optional<capability> first_missing(const rule& wanted, trace::capability_set observed) {
  std::optional<capability> alternative;
  bool has_alternative = false;
  for (int bit = 0; bit <= static_cast<int>(trace::last_capability); ++bit) {
    const auto member = static_cast<capability>(bit);
    if (wanted.needs.has(member) && !observed.has(member)) return member;
    if (!wanted.needs_any.has(member)) continue;
    has_alternative = has_alternative || observed.has(member);
    if (!alternative) alternative = member;
  }
  return has_alternative ? std::nullopt : alternative;
}

bool can_check(const rule& wanted, const study& run) {
  return !first_missing(wanted, run.events.run().observed) &&
         (!wanted.judges_idle_time || run.can_explain());
}

void add_once(std::vector<std::string>& sentences, std::string sentence) {
  if (std::find(sentences.begin(), sentences.end(), sentence) != sentences.end()) return;
  sentences.push_back(std::move(sentence));
}

// The recorder counts migrations only on request, which matters only with managed memory.
void note_managed_memory(const trace::run& events, std::vector<std::string>& sentences) {
  const auto kind = trace::call_kind::allocate_managed;
  if (std::ranges::find(events.calls, kind, &trace::call::kind) == events.calls.end()) return;
  add_once(sentences,
           "the program has managed memory, but page-faults and ping-pong need the counters of "
           "`sluice doctor --unified-memory`");
}

void note_unchecked(const trace::run& events, std::vector<std::string>& sentences) {
  for (const std::string& gap : events.gaps) add_once(sentences, gap);
  // A gap then says why there is nothing at all.
  if (events.cut_short && !events.observed.has(capability::calls)) return;
  const bool has_events =
      events.observed.has(capability::calls) || events.observed.has(capability::gpu_work);
  std::map<std::string_view, std::vector<std::string>> unchecked;
  for (const rule* candidate : all_rules()) {
    const auto missing = first_missing(*candidate, events.observed);
    if (!missing) continue;
    if (missing == capability::migrations && events.observed.has(capability::arguments)) {
      note_managed_memory(events, sentences);
    } else {
      unchecked[has_events ? subject_of(*missing) : "single events are"].emplace_back(
          candidate->name);
    }
  }
  for (const auto& [subject, names] : unchecked) {
    add_once(sentences, fmt::format("{} not in this {}, so {} {} not checked", subject,
                                    events.format.empty() ? "input" : events.format,
                                    list_text(names), names.size() == 1 ? "was" : "were"));
  }
  if (events.observed.has(capability::calls) && !events.observed.has(capability::stacks)) {
    add_once(sentences, "call stacks were not recorded, so findings name no line");
  }
}

run_summary summarise(const timeline& linked) {
  const trace::run& events = linked.run();
  run_summary summary{.origin = events.origin, .format = events.format, .process = events.process};
  summary.script = linked.sites().script();
  for (const auto& [ordinal, device] : events.devices) summary.devices.push_back(device.name);
  if (events.observed.has(capability::calls)) {
    summary.calls = 0;
    for (const trace::call& call : events.calls) *summary.calls += call.repeats();
  }
  if (events.observed.has(capability::gpu_work)) {
    const trace::work_count count = trace::count_work(events);
    summary.gpu_operations = count.operations;
    summary.kernels = count.kernels;
    summary.gpu_span_seconds = to_seconds(linked.gpu_span());
    summary.gpu_busy_seconds = to_seconds(linked.gpu_busy());
  }
  if (events.observed.has(capability::memory_kinds)) {
    summary.pageable_copies = summary.pageable_bytes = 0;
    for (const trace::work& work : events.works) {
      if (!work.has_end_in(trace::memory_kind::pageable)) continue;
      ++*summary.pageable_copies;
      add_bytes(*summary.pageable_bytes, work.bytes);
    }
  }
  return summary;
}

std::vector<finding> apply_rules(study& run, std::size_t run_index) {
  std::vector<finding> findings;
  const auto keep = [&](const rule& applied, std::vector<finding> found) {
    for (finding& one : found) {
      one.rule = applied.name;
      one.kind = applied.kind;
      one.runs = {run_index};
      for (moment& when : one.moments) when.run = run_index;
      findings.push_back(std::move(one));
    }
  };
  for (const rule* next : time_rules()) {
    run.claims.speak_for(next->name);
    if (can_check(*next, run)) keep(*next, next->check_time(run));
  }
  for (const rule* next : all_rules()) {
    if (next->check != nullptr && can_check(*next, run)) keep(*next, next->check(run.events));
  }
  price(run, findings);
  return findings;
}

// What the account of time cannot say of this run.
void note_blind_spots(const study& run, std::vector<std::string>& sentences) {
  const trace::run& events = run.events.run();
  if (!events.observed.has(capability::gpu_work) || events.works.empty()) return;
  if (!run.can_explain()) {
    add_once(sentences,
             "too many calls or kernels are missing to tell why the GPU was idle, so the rules on "
             "idle time were not checked and no gain is predicted");
    return;
  }
  const phase main = run.cut.main();
  if (events.samples.empty() &&
      run.books.main_parts(main)[time_part::host] > run.cut.length_of(main) / 10) {
    add_once(
        sentences,
        "the host's threads were not sampled, so what they did between CUDA calls is not known");
  }
}

}  // namespace

std::size_t diagnosis::count(severity level) const {
  return static_cast<std::size_t>(
      std::count_if(findings.begin(), findings.end(),
                    [&](const finding& f) { return f.level == level && !f.accepted; }));
}

const run_summary* busiest_run(const diagnosis& result) {
  const run_summary* busiest = nullptr;
  for (const run_summary& run : result.runs) {
    if (run.time.main() == nullptr || !(run.time.main()->seconds > 0)) continue;
    if (busiest == nullptr || run.gpu_busy_seconds > busiest->gpu_busy_seconds) busiest = &run;
  }
  return busiest;
}

diagnosis diagnose(std::span<const trace::run> runs) {
  diagnosis result;
  for (const rule* candidate : all_rules()) result.unchecked_rules.emplace(candidate->name);
  for (const trace::run& events : runs) {
    const timeline linked{events};
    study run{linked};
    std::vector<finding> findings = apply_rules(run, result.runs.size());
    time_account& account = result.runs.emplace_back(summarise(linked)).time = overview_of(run);
    account.has_hold_ups = std::ranges::any_of(findings, [&](const finding& each) {
      return each.held_up_others && each.level == severity::warning &&
             each.during == run.cut.main();
    });
    std::ranges::move(findings, std::back_inserter(result.findings));
    for (const rule* candidate : all_rules()) {
      if (can_check(*candidate, run)) result.unchecked_rules.erase(std::string{candidate->name});
    }
    result.unified_memory.push_back(summarise_unified_memory(events));
    result.complete = result.complete && events.complete;
    note_unchecked(events, result.not_observed);
    note_blind_spots(run, result.not_observed);
    if (const std::size_t lost = count_lost_launches(linked); lost > 0) {
      result.complete = false;
      add_once(result.not_observed, lost_launches_text(linked, lost));
    }
  }
  result.findings = merge_runs(std::move(result.findings), result.runs);
  sort_worst_first(result.findings);
  return result;
}

void sort_worst_first(std::vector<finding>& findings) {
  const auto badness = [](const finding& f) {
    const bool is_main = f.during != phase::start && f.during != phase::end;
    return std::tuple{f.level,
                      f.kind == finding_kind::fault,
                      f.is_about_time(),
                      f.is_about_time() && is_main,
                      f.gain_seconds.value_or(f.seconds.value_or(0)),
                      f.seconds.value_or(0),
                      f.bytes.value_or(0)};
  };
  std::stable_sort(findings.begin(), findings.end(),
                   [&](const finding& a, const finding& b) { return badness(a) > badness(b); });
}

}  // namespace sluice::analysis
