#include <atomic>

#include "sluice/sluice.hpp"
#include "with_sluice.hpp"
#include "work_kernel.cuh"

namespace sluice::bench {
namespace {

struct work_function {
  void operator()(cudaStream_t stream, span<const std::uint32_t> from, span<std::uint32_t> to,
                  std::uint32_t salt, long long busy_ns) const {
    launch_work(stream, from.data(), to.data(), from.size(), salt, busy_ns);
  }
};

struct work_batch {
  SLUICE_KERNEL void operator()(lanes threads, span<const std::uint32_t> from,
                                span<std::uint32_t> to, std::uint32_t salt) const {
    for (const std::size_t i : threads.over(from.size())) to[i] = from[i] * 3 + salt;
  }
};

future<void> submit(runtime& gpu, workload& work, std::size_t job, form as) {
  if (as == form::batch) {
    return gpu.submit(batched(work_batch()), in(work.input(job)), out(work.output(job)),
                      work.salt());
  }
  return gpu.submit(
      job_options().declare_short(as == form::declared_short).zero_copy(as == form::zero_copy),
      work_function(), in(work.input(job)), out(work.output(job)), work.salt(),
      work.jobs()[job].busy_ns);
}

void run_in_order(runtime& gpu, workload& work, const load& how, form as, int thread) {
  std::vector<future<void>> window(how.window());
  const std::size_t end = how.first_of(thread + 1);
  for (std::size_t job = how.first_of(thread); job < end + window.size(); ++job) {
    future<void>& place = window[job % window.size()];
    if (place.valid()) place.get();
    if (job < end) place = submit(gpu, work, job, as);
  }
}

void run_as_they_end(runtime& gpu, workload& work, const load& how, form as,
                     std::atomic<std::size_t>& next) {
  job_set running;
  std::vector<std::pair<std::size_t, double>> began;
  for (;;) {
    for (std::size_t job = 0; std::ssize(running) < how.window() && (job = next++) < how.jobs;) {
      began.emplace_back(job, seconds_now());
      running.add(submit(gpu, work, job, as));
    }
    auto ended = running.next();
    if (!ended) return;
    ended->job.get();
    work.note_latency(began[ended->index].first, seconds_now() - began[ended->index].second);
  }
}

}  // namespace

outcome run_with_sluice(runtime& gpu, workload& work, const load& how, form as) {
  gpu.preload(work_kernel);
  std::atomic<std::size_t> next{0};
  return work.run(how.jobs, [&] {
    on_threads(how.threads, [&](int thread) {
      if (work.jobs().front().busy_ns == 0) {
        run_in_order(gpu, work, how, as, thread);
      } else {
        run_as_they_end(gpu, work, how, as, next);
      }
    });
  });
}

outcome run_as_items(runtime& gpu, workload& work) {
  std::vector<std::span<const std::uint32_t>> inputs;
  std::vector<std::span<std::uint32_t>> outputs;
  for (std::size_t job = 0; job < work.jobs().size(); ++job) {
    inputs.push_back(work.input(job));
    outputs.push_back(work.output(job));
  }
  const auto run_from = [&](std::size_t first) {
    for_each_item(gpu, batched(work_batch()), in_each(std::span(inputs).subspan(first)),
                  out_each(std::span(outputs).subspan(first)), work.salt())
        .get();
  };
  run_from(work.first_warm_up_job());
  return work.run(inputs.size(), [&] { run_from(0); });
}

outcome run_one_by_one(runtime& gpu, workload& work) {
  gpu.preload(work_kernel);
  return work.run(work.jobs().size(), [&] {
    for (std::size_t job = 0; job < work.jobs().size(); ++job) {
      gpu.run(work_function(), in(work.input(job)), out(work.output(job)), work.salt(),
              work.jobs()[job].busy_ns);
    }
  });
}

}  // namespace sluice::bench
