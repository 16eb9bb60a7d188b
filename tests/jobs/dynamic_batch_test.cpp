#include <atomic>
#include <mutex>
#include <thread>

#include "support/support.hpp"

namespace sluice::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t poisoned_word = 13;

struct batch_log {
  void add(std::size_t batch) {
    const std::lock_guard lock(mutex);
    rows.push_back(batch);
  }

  std::mutex mutex;
  std::vector<std::size_t> rows;
  gate* kernels = nullptr;
};

/// Each row's result is the sum of its words, and `added`.
struct sum_rows {
  void operator()(job_context job, span<const std::uint32_t> input, span<std::uint32_t> work,
                  span<std::uint32_t> sums, std::uint32_t added) const {
    EXPECT_EQ(sums.size(), job.rows());
    EXPECT_EQ(work.size(), job.rows());
    log->add(job.rows());
    job.enqueue_on_host([=, kernels = log->kernels] {
      if (kernels != nullptr) kernels->pass();
      std::ranges::fill(work, added);
      for (std::size_t i = 0; i < input.size(); ++i) {
        if (input[i] == poisoned_word) throw std::runtime_error("a bad row");
        work[i / (input.size() / sums.size())] += input[i];
      }
      std::ranges::copy(work, sums.begin());
    });
  }

  batch_log* log;
};

class dynamic_batches : public ::testing::Test {
 protected:
  future<words> ask(words row, dynamic_batch_options how, std::uint32_t added = 0,
                    const job_options& options = job_options()) {
    return gpu.submit(options, dynamic_batch(sum_rows{&log}, how), in(std::move(row)),
                      scratch<std::uint32_t>(1), out<std::uint32_t>(1), added);
  }

  /// Leaves a batch of one row running, until `kernels` opens.
  future<words> occupy(dynamic_batch_options how) {
    log.kernels = &kernels;
    future<words> running = ask({0, 0}, how);
    kernels.await_arrivals(1);
    return running;
  }

  using sizes = std::vector<std::size_t>;

  batch_log log;
  gate kernels;
  runtime gpu{on_host()};
};

TEST_F(dynamic_batches, a_lone_row_waits_for_no_other) {
  EXPECT_EQ(ask({1, 2}, {}).get(), words{3});
  EXPECT_EQ(log.rows, sizes{1});
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(dynamic_batches, rows_gather_while_a_batch_runs_and_a_full_batch_goes_at_once) {
  const dynamic_batch_options how{.largest_batch = 6, .running_batches = 1, .pad_to = 4};
  const future<words> first = occupy(how);
  std::vector<future<words>> rows;
  rows.reserve(9);
  for (std::uint32_t i = 0; i < 9; ++i) rows.push_back(ask({i, 100}, how));
  kernels.await_arrivals(2);
  kernels.open();
  for (std::uint32_t i = 0; i < 9; ++i) EXPECT_EQ(rows[i].get(), words{i + 100});
  EXPECT_EQ(log.rows, (sizes{4, 6, 4}));
}

TEST_F(dynamic_batches, a_delay_holds_a_batch_until_it_is_full_or_over_or_the_runtime_drains) {
  const dynamic_batch_options patient{.largest_batch = 2, .longest_delay = 1h};
  future<words> first = ask({1}, patient);
  EXPECT_EQ(ask({2}, {.longest_delay = 1ms}).get(), words{2});
  EXPECT_FALSE(first.is_done());
  EXPECT_EQ(ask({3}, patient).get(), words{3});
  EXPECT_EQ(first.get(), words{1});
  future<words> last = ask({4}, patient);
  gpu.shutdown();
  EXPECT_EQ(last.get(), words{4});
  EXPECT_EQ(log.rows, (sizes{1, 2, 1}));
}

TEST_F(dynamic_batches, rows_of_another_size_or_plain_argument_go_apart) {
  const dynamic_batch_options pairs{.largest_batch = 2, .longest_delay = 1h};
  std::vector<future<words>> rows;
  for (int round = 0; round < 2; ++round) {
    rows.push_back(ask({1}, pairs));
    rows.push_back(ask({1, 1}, pairs));
    rows.push_back(ask({1}, pairs, 2));
  }
  for (std::uint32_t i = 0; i < 6; ++i) EXPECT_EQ(rows[i].get(), words{i % 3 + 1});
  EXPECT_EQ(log.rows, (sizes{2, 2, 2}));
}

TEST_F(dynamic_batches, a_failed_batch_fails_each_of_its_callers_once_and_nobody_else) {
  const dynamic_batch_options threes{.largest_batch = 3, .longest_delay = 1h};
  std::array<std::atomic<int>, 9> failures{};
  for (std::uint32_t i = 0; i < failures.size(); ++i) {
    ask({i + 9}, threes).then([&, i](future<words> row) { failures[i] += row.failure() ? 1 : 0; });
  }
  gpu.shutdown();
  for (std::size_t i = 0; i < failures.size(); ++i) EXPECT_EQ(failures[i], i / 3 == 1 ? 1 : 0) << i;
  EXPECT_EQ(gpu.statistics().jobs_failed, 3U);
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(dynamic_batches, a_row_that_is_cancelled_or_late_leaves_the_others_right) {
  const dynamic_batch_options how{.running_batches = 1};
  const future<words> first = occupy(how);
  future<words> cancelled = ask({1, 1}, how);
  future<words> late = ask({2, 2}, how, 0, job_options().timeout(1ms));
  future<words> kept = ask({3, 3}, how, 0, job_options().timeout(1h));
  std::jthread waiter([&] { EXPECT_EQ(code_of(cancelled), errc::cancelled); });
  EXPECT_EQ(code_of(late), errc::deadline_exceeded);
  EXPECT_TRUE(cancelled.cancel());
  waiter.join();
  kernels.open();
  EXPECT_EQ(kept.get(), words{6});
}

TEST_F(dynamic_batches, a_row_that_a_job_function_waits_for_is_not_held_back) {
  const dynamic_batch_options patient{.longest_delay = 1h};
  future<words> earlier = ask({5}, patient);
  gpu.run([&](job_context) {
    EXPECT_EQ(earlier.get(), words{5});
    EXPECT_EQ(ask({6}, patient).get(), words{6});
  });
}

TEST_F(dynamic_batches, a_batch_that_gathers_makes_way_for_a_job_that_needs_its_memory) {
  runtime_options options = on_host();
  options.device_budget_bytes = 1 << 20;
  options.memory_patience = 1h;
  runtime small(options);
  const auto patient = dynamic_batch(do_nothing(), {.longest_delay = 1h});
  const future<void> row = small.submit(patient, scratch<char>(4 << 10));
  small.run([&](job_context) { small.run(do_nothing(), scratch<char>(900 << 10)); });
  EXPECT_EQ(code_of(row), std::nullopt);
  const future<void> next = small.submit(patient, scratch<char>(4 << 10));
  small.run(do_nothing(), scratch<char>(900 << 10));
  EXPECT_EQ(code_of(next), std::nullopt);
}

TEST_F(dynamic_batches, still_form_while_submitters_queue_for_places) {
  runtime_options options = on_host();
  options.max_jobs = 3;
  runtime small(options);
  gate first;
  const future<void> holders[] = {small.submit(hold_on_host{&first}),
                                  small.submit(hold_on_host{&first}),
                                  small.submit(hold_on_host{&first})};
  const auto threes = dynamic_batch(sum_rows{&log}, {.largest_batch = 3, .longest_delay = 1h});
  std::vector<std::jthread> clients;
  clients.reserve(6);
  for (int i = 0; i < 6; ++i) {
    clients.emplace_back([&] {
      small.run(threes, in(words{1}), scratch<std::uint32_t>(1), out<std::uint32_t>(1), 0U);
    });
  }
  ASSERT_TRUE(eventually([&] { return small.statistics().jobs_waiting == 6; }));
  first.open();
  clients.clear();
  EXPECT_EQ(log.rows, (sizes{3, 3}));
}

TEST_F(dynamic_batches, device_memory_is_common_to_the_batch_and_a_large_row_runs_alone) {
  const auto scale = [](job_context job, span<const std::uint32_t> by, span<std::uint32_t> data) {
    EXPECT_EQ(by.size(), 1U);
    job.enqueue_on_host([=, rows = job.rows()] {
      for (std::uint32_t& each : data) each = each * by[0] + rows;
    });
  };
  const auto pairs = dynamic_batch(scale, {.largest_batch = 2, .longest_delay = 1h});
  device_buffer<std::uint32_t> factor(gpu, 1);
  gpu.copy(factor, words{10}).get();
  future<words> first = gpu.submit(pairs, in(factor), inout(words{1}));
  EXPECT_EQ(gpu.run(pairs, in(factor), inout(words{2})), words{22});
  EXPECT_EQ(first.get(), words{12});
  EXPECT_TRUE(gpu.run(pairs, in(factor), inout(words(1 << 20, 3))) == words(1 << 20, 31));
}

TEST_F(dynamic_batches, options_of_zero_are_refused) {
  EXPECT_TRUE(
      is_error(error_of(ask({1}, {.largest_batch = 0})), errc::invalid_argument, "largest_batch"));
  EXPECT_TRUE(is_error(error_of(ask({1}, {.pad_to = 0})), errc::invalid_argument, "pad_to"));
}

TEST_F(dynamic_batches, many_callers_get_their_own_results_under_any_budget_replayed_or_not) {
  for (const std::size_t max_jobs : {3, 8192}) {
    runtime_options options = on_host();
    options.max_jobs = max_jobs;
    options.device_budget_bytes = max_jobs == 3 ? 4096 : 0;
    runtime small(options);
    const auto call = [&](const auto& function, std::uint32_t client) {
      for (std::uint32_t i = 0; i < 200; ++i) {
        const words row{client * 1000 + 100, i + 100};
        words sum(1);
        small.run(function, in(row), scratch<std::uint32_t>(1), out(sum), 7U);
        ASSERT_EQ(sum.front(), row[0] + row[1] + 7);
      }
    };
    std::vector<std::jthread> clients;
    for (std::uint32_t client = 0; client < 6; ++client) {
      clients.emplace_back([&, client] { call(dynamic_batch(sum_rows{&log}), client); });
      clients.emplace_back(
          [&, client] { call(dynamic_batch(replayed(sum_rows{&log}), {.pad_to = 2}), client); });
    }
    clients.clear();
    small.trim();
    EXPECT_TRUE(holds_nothing(small));
  }
}

}  // namespace
}  // namespace sluice::testing
