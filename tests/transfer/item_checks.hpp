#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <vector>

#include "transfer/sample_items.hpp"

// The same kernels and checks of for_each_item() for the host back end and the GPU.

namespace sluice::testing {
namespace {

/// Uses every kind of argument. Its outputs are of other sizes than its inputs.
struct mix_items {
  SLUICE_KERNEL void operator()(lanes threads, span<const std::uint32_t> from, std::uint32_t salt,
                                span<std::uint32_t> to, span<const std::uint32_t> table,
                                span<std::uint32_t> changed, span<const std::uint8_t> small,
                                span<std::uint64_t> total) const {
    std::uint64_t sum = 0;
    for (const std::size_t i : threads.over(from.size())) sum += from[i];
    sum = threads.sum(sum);
    for (const std::size_t i : threads.over(to.size())) {
      to[i] = (i < from.size() ? from[i] : 0) + salt + table[i % table.size()] + small[0];
    }
    for (const std::size_t i : threads.over(changed.size())) changed[i] = transformed(changed[i]);
    if (threads.index() == 0) total[0] = sum + bias;
  }

  std::uint64_t bias;
};

void check_mixed_items(runtime& gpu, std::size_t count, std::size_t most_in, std::size_t most_out) {
  const std::vector<words> from = sample_items(count, 0, most_in);
  std::vector<words> to = sample_items(count + 1, 0, most_out);
  const std::vector<std::span<std::uint32_t>> targets(to.begin(), to.end() - 1);
  const words beyond = to.back();
  const std::vector<words> unchanged = sample_items(count, 0, 40);
  std::vector<words> changed = unchanged;
  std::vector<std::uint8_t> small(count);
  std::iota(small.begin(), small.end(), 0);
  std::vector<std::uint64_t> totals(count);
  const words table = sample_words(7);
  device_buffer<std::uint32_t> on_device(gpu, table.size());
  gpu.copy(on_device, table).get();

  future<void> job =
      for_each_item(gpu, batched(mix_items{9}, {.lanes = 64}), in_each(from), 5U, out_each(targets),
                    in(on_device), inout_each(changed), in_each(small), out_each(totals));
  ASSERT_EQ(code_of(job.handle()), std::nullopt);
  EXPECT_EQ(items_done(job.handle()), count);
  EXPECT_EQ(changed, each_transformed(unchanged));
  EXPECT_EQ(to.back(), beyond);
  for (std::size_t item = 0; item < count; ++item) {
    words expected = from[item];
    ASSERT_EQ(totals[item], std::accumulate(expected.begin(), expected.end(), std::uint64_t{9}));
    expected.resize(to[item].size());
    for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += 5 + table[i % 7] + small[item];
    ASSERT_EQ(to[item], expected) << "item " << item;
  }
}

void check_items_of_any_number_and_size(runtime& gpu) {
  check_mixed_items(gpu, 0, 10, 10);
  check_mixed_items(gpu, 1, 10, 10);
  check_mixed_items(gpu, 5000, 3, 3);
  check_mixed_items(gpu, 3000, 1500, 700);
  check_mixed_items(gpu, 1000, 700, 1500);
  // Too large for a kernel to fetch, and then larger than a slab.
  check_mixed_items(gpu, 60, 30000, 30000);
  check_mixed_items(gpu, 3, 900000, 10);
  EXPECT_TRUE(holds_nothing(gpu));
}

struct count_by_key {
  SLUICE_KERNEL void operator()(lanes threads, span<const std::uint32_t> key_and_value,
                                span<std::uint32_t> values) const {
    const span<std::uint32_t> shared = threads.shared<std::uint32_t>();
    if (threads.index() == 0) shared[0] = key_and_value[1];
    threads.barrier();
    if (threads.index() + 1 == threads.count()) values[key_and_value[0]] = shared[0];
  }
};

void check_items_that_write_to_device_memory(runtime& gpu) {
  constexpr std::uint32_t count = 3000;
  const words expected = sample_words(count);
  std::vector<std::array<std::uint32_t, 2>> pairs;
  for (std::uint32_t key = count; key-- > 0;) pairs.push_back({key, expected[key]});
  device_buffer<std::uint32_t> values(gpu, count);
  for_each_item(gpu, batched(count_by_key(), {.shared_bytes = 4}), in_each(pairs), out(values))
      .get();
  words found(count);
  gpu.copy(found, values).get();
  EXPECT_EQ(found, expected);
}

}  // namespace
}  // namespace sluice::testing
