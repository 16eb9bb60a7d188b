// The figures on one job at a time: its round trip, and the cost of waiting for it.

#include "baselines.hpp"
#include "sluice/sluice.hpp"
#include "suites.hpp"
#include "with_sluice.hpp"
#include "work_kernel.cuh"

namespace sluice::bench {
namespace {

constexpr long long millisecond_ns = 1'000'000;

void measure_alone(session& run, runtime& gpu) {
  workload work = workload::uniform(8000, 4096);
  const load one_at_a_time{work.jobs().size(), 1, 1};
  for (int round = 0; round < run.rounds(); ++round) {
    const double theirs =
        run.raw("alone.by_hand", "us", 1e6 / run_hand_pool(work, one_at_a_time).jobs_per_s);
    const outcome ours = run_with_sluice(gpu, work, one_at_a_time, form::ordinary);
    run.figure("jobs.alone", run.raw("alone.sluice", "us", 1e6 / ours.jobs_per_s) / theirs);
  }
}

struct waiting {
  double added_us;
  double cores;
};

waiting measure_waits(int count, long long busy_ns, const std::function<void(long long)>& job) {
  const cost spent = measure([&] {
    for (int i = 0; i < count; ++i) job(busy_ns);
  });
  return {spent.wall_s / count * 1e6 - static_cast<double>(busy_ns) / 1e3,
          spent.cpu_s / spent.wall_s};
}

void launch_busy(cudaStream_t stream, long long busy_ns) {
  launch_work(stream, nullptr, nullptr, 0, 0, busy_ns);
}

void measure_short_waits(session& run, runtime& gpu) {
  constexpr int count = 200;
  const owned_stream stream = make_stream();
  const owned_event event = make_event(cudaEventBlockingSync);
  const auto by_event = [&](long long busy_ns) {
    launch_busy(stream.get(), busy_ns);
    check(cudaEventRecord(event.get(), stream.get()));
    check(cudaEventSynchronize(event.get()));
  };
  const auto launch = [](cudaStream_t s, long long busy_ns) { launch_busy(s, busy_ns); };
  const auto by_run = [&](long long busy_ns) { gpu.run(launch, busy_ns); };
  const auto by_future = [&](long long busy_ns) { gpu.submit(launch, busy_ns).get(); };
  for (int round = 0; round < run.rounds(); ++round) {
    const waiting theirs = measure_waits(count, millisecond_ns, by_event);
    const waiting ours = measure_waits(count, millisecond_ns, by_run);
    const waiting with_future = measure_waits(count, millisecond_ns, by_future);
    run.raw("wait.submit_and_get_added", "us", with_future.added_us);
    run.raw("wait.submit_and_get_cpu", "cores", with_future.cores);
    run.raw("wait.blocking_event_added", "us", theirs.added_us);
    run.raw("wait.blocking_event_cpu", "cores", theirs.cores);
    run.figure("wait.added", run.raw("wait.sluice_added", "us", ours.added_us) / theirs.added_us);
    run.figure("wait.cpu_short", ours.cores);
  }
}

void measure_long_waits(session& run, runtime& gpu) {
  const auto by_sluice = [&](long long busy_ns) {
    gpu.submit([](cudaStream_t s, long long ns) { launch_busy(s, ns); }, busy_ns).get();
  };
  for (int round = 0; round < run.rounds(); ++round) {
    // An instant job of the same kind comes first, so the runtime cannot know the length.
    by_sluice(0);
    const waiting ours = measure_waits(1, 200 * millisecond_ns, by_sluice);
    run.raw("wait.long_added", "us", ours.added_us);
    run.figure("wait.cpu_long", ours.cores);
  }
}

}  // namespace

void measure_latency(session& run) {
  if (!run.wants("jobs.alone") && !run.wants("wait.")) return;
  runtime gpu({.back_end = back_end::cuda});
  gpu.preload(work_kernel);
  if (run.wants("jobs.alone")) measure_alone(run, gpu);
  if (run.wants("wait.added") || run.wants("wait.cpu_short")) measure_short_waits(run, gpu);
  if (run.wants("wait.cpu_long")) measure_long_waits(run, gpu);
}

}  // namespace sluice::bench
