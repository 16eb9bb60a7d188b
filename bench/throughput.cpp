// The figures on jobs a second: tiny, mixed and crowded.

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <string>

#include "baselines.hpp"
#include "suites.hpp"
#include "wide_process.hpp"
#include "with_sluice.hpp"

namespace sluice::bench {
namespace {

using contender = std::function<outcome(int in_flight)>;

/// A way to run a workload, at the number in flight that suits it best.
struct entry {
  contender run;
  int in_flight = 0;
  double jobs_per_s = 0;

  outcome operator()() const { return run(in_flight); }
};

// The trials also warm the pools up.
entry at_its_best(const contender& run, std::initializer_list<int> choices) {
  entry best{run};
  for (const int in_flight : choices) {
    const double rate = run(in_flight).jobs_per_s;
    if (rate > best.jobs_per_s) best = {run, in_flight, rate};
  }
  return best;
}

entry best_hand_pool(session& run, wide_process& wide, workload& work, const std::string& name,
                     std::size_t jobs, std::initializer_list<int> choices) {
  const entry with_8 =
      at_its_best([&work, jobs](int n) { return run_hand_pool(work, {jobs, n}); }, choices);
  const entry with_32 = at_its_best(
      [&wide, name, jobs](int n) { return wide.run_hand_pool(name, {jobs, n}); }, choices);
  run.raw(name + ".hand_pool_trial_8_queues", "jobs/s", with_8.jobs_per_s);
  run.raw(name + ".hand_pool_trial_32_queues", "jobs/s", with_32.jobs_per_s);
  return with_8.jobs_per_s > with_32.jobs_per_s ? with_8 : with_32;
}

outcome record(session& run, const std::string& name, const outcome& result) {
  run.raw(name, "jobs/s", result.jobs_per_s);
  run.raw(name + "_cpu", "us/job", result.cpu_us_per_job);
  if (result.short_p99_ms > 0) run.raw(name + "_p99", "ms", result.short_p99_ms);
  return result;
}

// These are only printed, and are slow, so they do a part of the workload, once.
void record_other_ways(session& run, workload& work, const std::string& name, std::size_t jobs,
                       int in_flight) {
  run.raw(name + ".driver_pools", "jobs/s",
          run_driver_pools(work, {jobs / 8, in_flight}).jobs_per_s);
  run.raw(name + ".naive", "jobs/s", run_naively(work, {256, std::min(in_flight, 96)}).jobs_per_s);
}

void measure_tiny(session& run, wide_process& wide) {
  workload work = workload::named("tiny");
  const std::size_t all = work.jobs().size();
  const std::size_t some = all / 8;
  const entry hand = best_hand_pool(run, wide, work, "tiny", some, {8, 16, 32, 128, 1024, 4096});
  runtime gpu({.back_end = back_end::cuda});
  const auto with_sluice = [&](std::size_t jobs, form as) {
    return at_its_best(
        [&gpu, &work, jobs, as](int n) { return run_with_sluice(gpu, work, {jobs, n}, as); },
        {4096, 512, 1024, 2048, 4096});
  };
  const entry batch = with_sluice(all, form::batch);
  const entry launched = with_sluice(all / 4, form::declared_short);
  run.raw("tiny.hand_pool_in_flight", "jobs", hand.in_flight);
  run.raw("tiny.batched_in_flight", "jobs", batch.in_flight);
  run.raw("tiny.launched_in_flight", "jobs", launched.in_flight);
  for (int round = 0; round < run.rounds(); ++round) {
    const double by_hand = record(run, "tiny.hand_pool", hand()).jobs_per_s;
    run.figure("jobs.tiny_batched", record(run, "tiny.batched", batch()).jobs_per_s / by_hand);
    run.figure("jobs.tiny_launched", record(run, "tiny.launched", launched()).jobs_per_s / by_hand);
  }
  record_other_ways(run, work, "tiny", some, hand.in_flight);
}

void measure_varied(session& run, wide_process& wide, const std::string& name, int in_flight) {
  workload work = workload::named(name);
  const load how{work.jobs().size(), in_flight};
  const entry hand = best_hand_pool(run, wide, work, name, how.jobs, {in_flight});
  runtime gpu({.back_end = back_end::cuda});
  run_with_sluice(gpu, work, how, form::ordinary);
  for (int round = 0; round < run.rounds(); ++round) {
    const outcome theirs = record(run, name + ".hand_pool", hand());
    const outcome ours =
        record(run, name + ".sluice", run_with_sluice(gpu, work, how, form::ordinary));
    run.figure("jobs." + name, ours.jobs_per_s / theirs.jobs_per_s);
    if (name == "crowded") {
      run.figure("jobs.crowded_p99", ours.short_p99_ms / theirs.short_p99_ms);
      run.figure("jobs.crowded_cpu", ours.cpu_us_per_job / theirs.cpu_us_per_job);
    }
  }
  record_other_ways(run, work, name, how.jobs, in_flight);
}

}  // namespace

void measure_throughput(session& run) {
  if (!run.wants("jobs.tiny") && !run.wants("jobs.mixed") && !run.wants("jobs.crowded")) return;
  wide_process wide;
  if (run.wants("jobs.tiny")) measure_tiny(run, wide);
  if (run.wants("jobs.mixed")) measure_varied(run, wide, "mixed", 32);
  if (run.wants("jobs.crowded")) measure_varied(run, wide, "crowded", 96);
}

}  // namespace sluice::bench
