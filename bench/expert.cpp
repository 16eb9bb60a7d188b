// The figures on jobs against the expert. Each side is first tried in several ways, and then
// measured in its best.

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "expert_baselines.hpp"
#include "suites.hpp"
#include "with_sluice.hpp"

namespace sluice::bench {
namespace {

struct variant {
  std::string name;
  std::function<outcome()> run;
};

/// One run can be off by more than two ways differ, so each trial drops only the slower half, and
/// the best two get two more.
variant fastest(session& run, const std::string& figure, const std::vector<variant>& all) {
  if (all.size() == 1) return all.front();
  struct tried_way {
    const variant* way;
    std::vector<double> rates;
  };
  std::vector<tried_way> field;
  field.reserve(all.size());
  for (const variant& each : all) field.push_back({&each, {}});
  for (int finals = 0; finals < 3;) {
    for (auto& [way, rates] : field) {
      rates.push_back(run.raw(figure + "_trial." + way->name, "jobs/s", way->run().jobs_per_s));
    }
    std::ranges::sort(field, std::greater(),
                      [](const tried_way& each) { return median(each.rates); });
    field.resize(std::max<std::size_t>(2, (field.size() + 1) / 2));
    if (field.size() == 2) ++finals;
  }
  return *field.front().way;
}

/// The figure is Sluice's rate over the expert's, or with `is_time` the inverse.
void race(session& run, const std::string& figure, int rounds, const std::vector<variant>& by_hand,
          const std::vector<variant>& with_sluice, bool is_time = false) {
  with_sluice.front().run();  // Grows the pools.
  const variant theirs = fastest(run, figure, by_hand);
  const variant ours = fastest(run, figure, with_sluice);
  for (int round = 0; round < rounds; ++round) {
    const auto rate_of = [&](const variant& side) {
      const outcome result = side.run();
      run.raw(figure + "." + side.name + "_cpu", "us/job", result.cpu_us_per_job);
      return run.raw(figure + "." + side.name, "jobs/s", result.jobs_per_s);
    };
    const double their_rate = rate_of(theirs);
    const double our_rate = rate_of(ours);
    run.figure(figure, is_time ? their_rate / our_rate : our_rate / their_rate);
  }
}

void race_tiny(session& run, runtime& gpu) {
  workload work = workload::named("tiny");
  const std::size_t jobs = work.jobs().size();
  std::vector<variant> by_hand;
  std::vector<variant> with_sluice;
  std::vector<variant> with_memcpy;
  for (const std::size_t batch : {128, 256, 512}) {
    for (const bool is_mapped : {false, true}) {
      const std::string name = (is_mapped ? "hand_mapped_" : "hand_") + std::to_string(batch);
      batch_style style{.jobs = batch, .is_mapped = is_mapped};
      with_memcpy.push_back({name, [=, &work] { return run_hand_batches(work, style); }});
      const auto try_as = [&](const std::string& way) {
        by_hand.push_back({name + way, [=, &work] { return run_hand_batches(work, style); }});
      };
      style.has_tuned_copies = true;
      try_as("_tuned");
      style.is_balanced = true;
      try_as("_tuned_balanced");
      style.depth = 2;
      style.most_blocks = 32;
      try_as(is_mapped ? "_tuned_striding" : "_tuned_shallow");
      style.has_own_cores = true;
      try_as("_tuned_own_cores");
      style.is_tapered = true;
      try_as("_tuned_tapered");
      if (!is_mapped) continue;
      style.most_blocks = 64;
      style.has_window = true;
      try_as("_tuned_tapered_window");
      style.is_tapered = false;
      try_as("_tuned_window");
    }
  }
  by_hand.push_back(fastest(run, "expert.tiny_memcpy", with_memcpy));
  for (const int in_flight : {8192, 4096}) {
    with_sluice.push_back({"sluice_" + std::to_string(in_flight), [=, &gpu, &work] {
                             return run_with_sluice(gpu, work, {jobs, in_flight, 8}, form::batch);
                           }});
  }
  race(run, "expert.tiny_memcpy", run.rounds(), {by_hand.back()}, with_sluice);
  const variant expert = fastest(run, "expert.tiny", by_hand);
  race(run, "expert.tiny_futures", run.rounds(), {expert}, with_sluice);
  with_sluice.push_back({"sluice_items", [&] { return run_as_items(gpu, work); }});
  with_sluice.back().run();  // Grows the pools.
  // A round is short, and scatters by several times as much as the two sides differ.
  race(run, "expert.tiny", 3 * run.many_rounds(), {expert}, with_sluice);
}

void race_varied(session& run, runtime& gpu, const std::string& name, int in_flight) {
  workload work = workload::named(name);
  const load how{work.jobs().size(), in_flight};
  runtime spinning({.back_end = back_end::cuda, .wait = wait_mode::spin});
  run_with_sluice(spinning, work, how, form::zero_copy);
  race(run, "expert." + name, run.rounds(),
       {{"hand_mapped", [&] { return run_expert_pool(work, how, pool_style::mapped); }},
        {"hand_late", [&] { return run_expert_pool(work, how, pool_style::late_download); }}},
       {{"sluice", [&] { return run_with_sluice(gpu, work, how, form::ordinary); }},
        {"sluice_zero_copy", [&] { return run_with_sluice(gpu, work, how, form::zero_copy); }},
        {"sluice_zero_copy_spinning",
         [&] { return run_with_sluice(spinning, work, how, form::zero_copy); }}});
}

void race_alone(session& run, runtime& gpu) {
  workload work = workload::uniform(8000, 4096);
  const load how{work.jobs().size(), 1, 1};
  race(run, "expert.alone", run.many_rounds(),
       {{"hand_mapped", [&] { return run_expert_pool(work, how, pool_style::mapped); }}},
       {{"sluice_submit", [&] { return run_with_sluice(gpu, work, how, form::ordinary); }},
        {"sluice_run", [&] { return run_one_by_one(gpu, work); }}},
       true);
}

}  // namespace

void measure_expert(session& run) {
  if (!run.wants("expert.")) return;
  runtime gpu({.back_end = back_end::cuda});
  if (run.wants("expert.alone")) race_alone(run, gpu);
  if (run.wants("expert.tiny")) race_tiny(run, gpu);
  if (run.wants("expert.mixed")) race_varied(run, gpu, "mixed", 32);
  if (run.wants("expert.crowded")) race_varied(run, gpu, "crowded", 96);
}

}  // namespace sluice::bench
