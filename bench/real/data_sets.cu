// real.sorts and real.ffts: 200 data sets of very different sizes.

#include <cmath>
#include <cub/device/device_radix_sort.cuh>
#include <map>
#include <numeric>
#include <vector>

#include "real/support.cuh"
#include "sluice/adapters/cub.hpp"
#include "sluice/adapters/cufft.hpp"
#include "sluice/sluice.hpp"
#include "suites.hpp"

namespace sluice::bench {
namespace {

constexpr std::size_t set_count = 200;
constexpr std::size_t largest_set_bytes = 32 << 20;

template <class T>
using data_sets = std::vector<std::vector<T>>;

cudaError_t sort_keys(void* storage, std::size_t& bytes, const std::uint32_t* keys,
                      std::uint32_t* sorted, std::size_t count, cudaStream_t stream) {
  return cub::DeviceRadixSort::SortKeys(storage, bytes, keys, sorted, static_cast<int>(count), 0,
                                        32, stream);
}

/// What each of the expert's threads keeps.
struct set_worker {
  ~set_worker() {
    for (const auto& each : plans) cufftDestroy(each.second);
  }

  void compute(const std::uint32_t* keys, std::uint32_t* sorted, std::size_t count) {
    std::size_t bytes = 2 * largest_set_bytes;
    check(sort_keys(storage.get(), bytes, keys, sorted, count, stream.get()));
  }

  void compute(cufftComplex* signal, cufftComplex* spectrum, std::size_t count) {
    const auto [plan, is_new] = plans.try_emplace(count);
    if (is_new) {
      auto size = static_cast<long long>(count);
      std::size_t work_bytes = 0;
      check_cufft(cufftCreate(&plan->second));
      check_cufft(cufftMakePlanMany64(plan->second, 1, &size, nullptr, 1, 0, nullptr, 1, 0,
                                      CUFFT_C2C, 1, &work_bytes));
      check_cufft(cufftSetStream(plan->second, stream.get()));
    }
    check_cufft(cufftExecC2C(plan->second, signal, spectrum, CUFFT_FORWARD));
  }

  template <class T>
  void process(const std::vector<T>& from, std::vector<T>& to) {
    stream.upload(input.get(), from.data(), from.size() * sizeof(T));
    compute(reinterpret_cast<T*>(input.get()), reinterpret_cast<T*>(output.get()), from.size());
    stream.download(to.data(), output.get(), to.size() * sizeof(T));
  }

  staged_stream stream;
  device_memory input = make_device_memory(largest_set_bytes);
  device_memory output = make_device_memory(largest_set_bytes);
  device_memory storage = make_device_memory(2 * largest_set_bytes);
  std::map<std::size_t, cufftHandle> plans;
};

template <class T, class Function>
void race_sets(session& run, const std::string& figure, const data_sets<T>& inputs,
               Function function) {
  const auto on_each = [](const std::function<void(std::size_t)>& body) {
    for_each_item(expert_threads, set_count, [&](int /*thread*/, std::size_t i) { body(i); });
  };
  data_sets<T> outputs(set_count);
  data_sets<T> expected(set_count);
  on_each([&](std::size_t i) { outputs[i] = expected[i] = inputs[i]; });
  // The expert starts with the largest, so that no thread is left with one at the end.
  std::vector<std::size_t> order(set_count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return inputs[i].size(); });
  std::vector<set_worker> workers(expert_threads);
  // Taking turns, each meets every size, and so has its plans before the clock runs.
  for (std::size_t turn = 0; turn < set_count; ++turn) {
    workers[turn % expert_threads].process(inputs[order[turn]], expected[order[turn]]);
  }

  runtime gpu({.back_end = back_end::cuda});
  const auto spoil = [&] {
    on_each(
        [&](std::size_t i) { std::memset(outputs[i].data(), 0, outputs[i].size() * sizeof(T)); });
  };
  const auto is_right = [&] {
    std::atomic<bool> is_same{true};
    on_each([&](std::size_t i) {
      const std::size_t bytes = outputs[i].size() * sizeof(T);
      if (std::memcmp(outputs[i].data(), expected[i].data(), bytes) != 0) is_same = false;
    });
    return is_same.load();
  };
  checked_race{run, figure, set_count, spoil, is_right}.compare(
      [&] {
        for_each_item(expert_threads, set_count, [&](int thread, std::size_t turn) {
          workers[thread].process(inputs[order[turn]], outputs[order[turn]]);
        });
      },
      [&] {
        job_set jobs;
        for (std::size_t i = 0; i < set_count; ++i) {
          jobs.add(gpu.submit(function, in(inputs[i]), out(outputs[i])));
        }
        while (auto ended = jobs.next()) ended->job.get();
      });
  run.raw(figure + ".sluice_cached_objects", "objects",
          static_cast<double>(gpu.statistics().cache.objects));
}

void race_sorts(session& run) {
  data_sets<std::uint32_t> keys(set_count);
  for_each_item(expert_threads, set_count, [&](int /*thread*/, std::size_t set) {
    // 1 Ki to 8 Mi keys, log-uniform.
    keys[set].resize(static_cast<std::size_t>(std::exp2(10 + 13 * (noise(0, set) / 0x1p32))));
    for (std::size_t i = 0; i < keys[set].size(); ++i) keys[set][i] = noise(set + 1, i);
  });
  race_sets(run, "real.sorts", keys,
            [](job_context job, span<const std::uint32_t> from, span<std::uint32_t> to) {
              call_cub(job, [&](void* storage, std::size_t& bytes) {
                return sort_keys(storage, bytes, from.data(), to.data(), from.size(), job);
              });
            });
}

void race_ffts(session& run) {
  data_sets<cufftComplex> signals(set_count);
  for_each_item(expert_threads, set_count, [&](int /*thread*/, std::size_t set) {
    // Powers of two from 1 Ki to 4 Mi points.
    signals[set].resize(std::size_t{1024} << noise(0, set) % 13);
    for (std::size_t i = 0; i < signals[set].size(); ++i) {
      signals[set][i] = {static_cast<float>(noise(set + 1, i)) / 0x1p32F, 0};
    }
  });
  race_sets(run, "real.ffts", signals,
            [](job_context job, span<const cufftComplex> from, span<cufftComplex> to) {
              return cufftExecC2C(cufft_plan(job, CUFFT_C2C, {from.size()}),
                                  const_cast<cufftComplex*>(from.data()), to.data(), CUFFT_FORWARD);
            });
}

}  // namespace

void measure_data_sets(session& run) {
  if (run.wants("real.sorts")) race_sorts(run);
  if (run.wants("real.ffts")) race_ffts(run);
}

}  // namespace sluice::bench
