#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <thread>

#include "support/support.hpp"

// The same kernels and checks for the host back end and the GPU.

namespace sluice::testing {
namespace {

struct summary {
  std::uint64_t sum;
  std::uint32_t least, most, first_lanes_index;
  std::uint32_t is_in_order;

  bool operator==(const summary&) const = default;
};

struct summarise {
  struct stretch {
    unsigned first, last, is_in_order;
  };

  SLUICE_KERNEL void operator()(lanes threads, span<const std::uint32_t> data,
                                span<summary> result) const {
    summary own{0, ~0U, 0, 0, 0};
    for (const std::size_t i : threads.over(data.size())) {
      own.sum += data[i] + bias;
      own.least = data[i] < own.least ? data[i] : own.least;
      own.most = data[i] > own.most ? data[i] : own.most;
    }
    const auto join = [](stretch a, stretch b) {
      return stretch{a.first, b.last, a.is_in_order && b.is_in_order && a.last + 1 == b.first};
    };
    const stretch all = threads.reduce(stretch{threads.index(), threads.index(), 1}, join);
    own = {threads.sum(own.sum), threads.min(own.least), threads.max(own.most),
           threads.broadcast(threads.index()), all.is_in_order && all.last + 1 == threads.count()};
    if (threads.index() + 1 == threads.count()) result[0] = own;
  }

  std::uint64_t bias;
};

struct reverse_through_shared_memory {
  SLUICE_KERNEL void operator()(lanes threads, span<std::uint32_t> data,
                                span<std::uint32_t> spare) const {
    const span<std::uint32_t> shared = threads.shared<std::uint32_t>();
    for (const std::size_t i : threads.over(data.size())) shared[i] = data[i];
    threads.barrier();
    for (const std::size_t i : threads.over(data.size())) spare[i] = shared[data.size() - 1 - i];
    threads.barrier();
    for (const std::size_t i : threads.over(data.size())) data[i] = spare[i];
  }
};

void check_reductions_over_jobs_of_different_sizes(runtime& gpu) {
  const auto submit_some = [&gpu](unsigned lane_count) {
    std::mt19937 random(lane_count);
    std::vector<std::pair<summary, future<std::vector<summary>>>> jobs;
    for (std::uint32_t i = 0; i < 300; ++i) {
      words data = sample_words(random() % (i % 50 == 49 ? 100'000 : 700), i);
      summary expected{std::uint64_t{i} * data.size(), ~0U, 0, 0, 1};
      for (const std::uint32_t word : data) {
        expected = {expected.sum + word, std::min(expected.least, word),
                    std::max(expected.most, word), 0, 1};
      }
      jobs.emplace_back(expected, gpu.submit(batched(summarise{i}, {.lanes = lane_count}),
                                             in(std::move(data)), out<summary>(1)));
    }
    for (auto& [expected, job] : jobs) EXPECT_EQ(job.get()[0], expected);
  };
  std::vector<std::jthread> threads;
  for (const unsigned lane_count : {32, 96, 256, 1024})
    threads.emplace_back(submit_some, lane_count);
}

void check_barriers_and_shared_memory(runtime& gpu) {
  std::vector<future<words>> jobs;
  for (std::size_t count = 0; count <= 8192; count += 128) {
    jobs.push_back(gpu.submit(batched(reverse_through_shared_memory(), {.shared_bytes = 32 << 10}),
                              inout(sample_words(count)), scratch<std::uint32_t>(count)));
  }
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    words expected = sample_words(i * 128);
    std::ranges::reverse(expected);
    EXPECT_EQ(jobs[i].get(), expected);
  }
}

struct spread {
  SLUICE_KERNEL void operator()(lanes threads, span<const std::uint32_t> from,
                                span<std::uint32_t> to, span<std::uint32_t> both) const {
    for (const std::size_t i : threads.over(to.size())) to[i] = transformed(from[i % from.size()]);
    for (const std::size_t i : threads.over(both.size())) both[i] = transformed(both[i]);
  }
};

/// Enough to fill batches, from so many threads that those launch and end their own. An output may
/// be shorter than its input, whose place in the slab it then takes, or longer.
void check_streams_of_jobs(runtime& gpu, unsigned thread_count, std::size_t jobs_each) {
  struct item {
    words from, to, both;
    future<void> job;
  };
  const auto submit_and_check = [&](unsigned seed) {
    std::mt19937 random(seed);
    std::vector<item> items(jobs_each);
    for (item& each : items) {
      each.from = sample_words(500 + random() % 600, random());
      each.to.resize(500 + random() % 600);
      each.both.assign(each.from.data(), each.from.data() + random() % 40);
    }
    for (item& each : items) {
      each.job = gpu.submit(batched(spread()), in(each.from), out(each.to), inout(each.both));
    }
    for (item& each : items) {
      each.job.get();
      const words expected = all_transformed(each.from);
      ASSERT_TRUE(std::equal(each.both.begin(), each.both.end(), expected.begin()));
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < each.to.size(); ++i) {
        wrong += each.to[i] != expected[i % expected.size()] ? 1 : 0;
      }
      ASSERT_EQ(wrong, 0U);
    }
  };
  std::vector<std::jthread> threads(thread_count);
  for (unsigned i = 0; i < thread_count; ++i) threads[i] = std::jthread(submit_and_check, i);
}

}  // namespace
}  // namespace sluice::testing
