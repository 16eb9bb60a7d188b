#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "support/gpu_support.cuh"
#include "transfer/item_checks.hpp"

namespace sluice::testing {
namespace {

using items_on_gpu = gpu_test;

TEST_F(items_on_gpu, may_be_of_any_number_and_size) {
  runtime gpu(on_gpu());
  check_items_of_any_number_and_size(gpu);
}

TEST_F(items_on_gpu, fit_a_small_budget_and_one_stream) {
  runtime gpu({.back_end = back_end::cuda, .pinned_budget_bytes = 4 << 20, .streams = 1});
  check_mixed_items(gpu, 4000, 1500, 700);
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(items_on_gpu, may_write_to_device_memory) {
  runtime gpu(on_gpu());
  check_items_that_write_to_device_memory(gpu);
}

TEST_F(items_on_gpu, a_kernel_that_fetches_its_items_returns_them_batch_after_batch) {
  runtime gpu(on_gpu());
  std::vector<words> items = sample_items(20000, 1024, 1024);
  const std::vector<words> expected = each_transformed(items);
  for_each_item(gpu, batched(transform_batch()), inout_each(items)).get();
  EXPECT_TRUE(items == expected);
}

TEST_F(items_on_gpu, share_a_table_on_the_gpu_only_while_their_sizes_repeat) {
  runtime gpu({.back_end = back_end::cuda, .transfer_threads = 2, .staging_bytes = 1 << 20});
  std::vector<words> items = sample_items(8000, 1023, 1023);
  // By so little that the batches keep their number of items.
  for (std::size_t i = 1000; i < items.size(); i += 1111) items[i].push_back(7);
  const std::vector<words> expected = each_transformed(items);
  for_each_item(gpu, batched(transform_batch()), inout_each(items)).get();
  EXPECT_TRUE(items == expected);
}

// Their launches share one window. Blocks of any size enter it, or pass it with nothing to fetch.
TEST_F(items_on_gpu, calls_with_one_kernel_run_at_once_on_two_runtimes) {
  std::array gpus{runtime(on_gpu()), runtime(on_gpu())};
  std::vector<std::vector<words>> lists;
  std::vector<std::vector<words>> expected;
  for (const std::size_t most : {1, 300, 1024, 8192}) {
    expected.push_back(each_transformed(lists.emplace_back(sample_items(10000, 0, most))));
  }
  std::vector<future<void>> calls;
  for (std::size_t i = 0; i < lists.size(); ++i) {
    calls.push_back(for_each_item(gpus[i % 2], batched(transform_batch(), {.lanes = 256U >> i}),
                                  inout_each(lists[i])));
  }
  for (future<void>& each : calls) each.get();
  EXPECT_TRUE(lists == expected);
}

/// Takes about 200 us for an item, and returns the blocks of its launch.
struct slow_item {
  SLUICE_KERNEL void operator()([[maybe_unused]] lanes threads,
                                [[maybe_unused]] span<unsigned> item) const {
#ifdef __CUDA_ARCH__
    for (const long long began = clock64(); clock64() - began < 400'000;) {
    }
    if (threads.is_first()) item[0] = gridDim.x;
#endif
  }
};

TEST_F(items_on_gpu, get_a_block_each_once_their_kernel_has_proved_slow) {
  runtime gpu({.back_end = back_end::cuda, .transfer_threads = 2});
  std::vector<unsigned> blocks(20000);
  for_each_item(gpu, batched(slow_item(), {.lanes = 1024}), inout_each(blocks)).get();
  EXPECT_GT(std::ranges::max(blocks), blocks.front());
  EXPECT_GT(std::ranges::min(blocks), 0U);
}

/// Takes all the registers that a block of 1024 lanes may have, with nvcc 13.0 for sm_90.
struct power_sums {
  static constexpr unsigned count = 48;

  SLUICE_KERNEL void operator()(lanes threads, span<const float> values, span<float> sums) const {
    float own[count] = {};
    for (const std::size_t at : threads.over(values.size())) {
      const float value = values[at];
      float power = 1;
      for (unsigned i = 0; i < count; ++i) {
        own[i] += power;
        power *= value;
      }
    }
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
    for (unsigned i = 0; i < count; ++i) {
      const float sum = threads.sum(own[i]);
      if (threads.is_first()) sums[i] = sum;
    }
  }
};

TEST_F(items_on_gpu, may_fill_a_blocks_registers) {
  runtime gpu(on_gpu());
  const std::vector<std::array<float, 2>> values(3000, {2, 2});
  std::vector<std::array<float, power_sums::count>> sums(values.size());
  for_each_item(gpu, batched(power_sums(), {.lanes = 1024}), in_each(values), out_each(sums)).get();
  for (const auto& each : sums) {
    for (int i = 0; i < std::ssize(each); ++i) ASSERT_EQ(each[i], std::ldexp(2.0F, i));
  }
}

}  // namespace
}  // namespace sluice::testing
