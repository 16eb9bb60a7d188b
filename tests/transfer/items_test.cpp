// for_each_item() on the host back end.

#include <atomic>
#include <memory>
#include <stdexcept>
#include <thread>

#include "runtime/runtime_state.hpp"
#include "support/scripted_driver.hpp"
#include "transfer/item_checks.hpp"

namespace sluice::testing {
namespace {

/// Transforms its item, and first passes the gate if the item begins with `mark`.
struct held_at_mark {
  static constexpr std::uint32_t mark = 0xFFFFFFFF;

  template <class... Ignored>
  void operator()(lanes threads, span<std::uint32_t> data, Ignored... /*others*/) const {
    if (data[0] == mark) held_by->pass();
    transform_batch()(threads, data);
  }

  gate* held_by;
};

/// Items that make some dozens of batches on a runtime with small_slabs().
class items : public ::testing::Test {
 protected:
  static runtime_options one_stream() {
    runtime_options options = small_slabs();
    options.streams = 1;
    return options;
  }

  void mark(std::size_t index) { before_[index][0] = items_[index][0] = held_at_mark::mark; }
  future<void> start(runtime& gpu, const job_options& options = job_options()) {
    return for_each_item(gpu, options, batched(held_at_mark{&held_}), inout_each(items_));
  }

  /// The first `done` are transformed. Each later one is untouched, or if `may_be_done`
  /// transformed.
  void expect_done(std::size_t done, bool may_be_done) const {
    for (std::size_t i = 0; i < items_.size(); ++i) {
      const bool is_done = items_[i] == all_transformed(before_[i]);
      ASSERT_TRUE(i < done ? is_done : items_[i] == before_[i] || (may_be_done && is_done)) << i;
    }
  }

  gate held_;
  std::vector<words> before_ = sample_items(2000, 200, 300);
  std::vector<words> items_ = before_;
};

TEST_F(items, may_be_of_any_number_and_size) {
  runtime gpu(on_host());
  check_items_of_any_number_and_size(gpu);
}

TEST_F(items, may_write_to_device_memory) {
  runtime gpu(on_host());
  check_items_that_write_to_device_memory(gpu);
}

TEST_F(items, make_do_with_a_small_budget_one_stream_and_two_threads) {
  for (const wait_mode wait : {wait_mode::adaptive, wait_mode::spin, wait_mode::sleep}) {
    runtime gpu({.back_end = back_end::host,
                 .device_budget_bytes = 2 << 20,
                 .streams = 1,
                 .workers = 1,
                 .max_threads = 2,
                 .wait = wait});
    check_mixed_items(gpu, 500, 500, 500);
    EXPECT_TRUE(holds_nothing(gpu));
  }
}

TEST_F(items, are_one_job_of_several_launches) {
  runtime gpu(small_slabs());
  start(gpu).get();
  expect_done(items_.size(), false);
  EXPECT_EQ(gpu.statistics().jobs_succeeded, 1U);
  EXPECT_GT(gpu.statistics().dispatches, 10U);
  EXPECT_LT(gpu.statistics().dispatches, 100U);
}

TEST_F(items, run_from_several_threads_beside_other_jobs) {
  runtime gpu(small_slabs());
  std::vector<std::jthread> threads(3);
  for (std::jthread& each : threads) {
    each = std::jthread([&] {
      auto other = gpu.submit(batched(transform_batch()), inout(sample_words(50)));
      check_mixed_items(gpu, 700, 400, 400);
      EXPECT_EQ(other.get(), all_transformed(sample_words(50)));
    });
  }
  threads.clear();
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(items, are_read_only_after_the_jobs_that_they_depend_on) {
  runtime gpu(small_slabs());
  gate first;
  auto earlier = gpu.submit(transform_on_host{&first}, inout(items_[7]));
  auto job = start(gpu, job_options().after(earlier.handle()));
  first.await_arrivals(1);
  EXPECT_EQ(items_done(job.handle()), 0U);
  first.open();
  job.get();
  EXPECT_EQ(items_[7], all_transformed(all_transformed(before_[7])));
}

TEST_F(items, a_job_function_that_holds_the_only_stream_may_wait_for_them) {
  runtime gpu(one_stream());
  gpu.submit([&](job_context /*job*/) { start(gpu).get(); }).get();
  expect_done(items_.size(), false);
}

TEST_F(items, a_job_function_may_wait_for_them_once_they_wait_for_its_stream) {
  runtime gpu(one_stream());
  future<void> job;
  gate submitted;
  auto outer = gpu.submit([&](job_context /*job*/) {
    submitted.pass();
    job.get();
  });
  submitted.await_arrivals(1);
  job = start(gpu);
  EXPECT_TRUE(eventually([&] { return gpu.statistics().dispatches_waiting != 0; }));
  submitted.open();
  outer.get();
  expect_done(items_.size(), false);
}

TEST_F(items, let_other_jobs_have_the_only_stream_between_batches) {
  for (const bool is_nested : {false, true}) {
    runtime gpu(one_stream());
    items_ = before_;
    mark(0);
    gate first;
    const auto submit = [&] {
      return for_each_item(gpu, batched(held_at_mark{&first}), inout_each(items_));
    };
    future<void> job;
    is_nested ? gpu.run([&](job_context /*job*/) { job = submit(); }) : void(job = submit());
    first.await_arrivals(1);
    const std::size_t other_runners = std::min(job.handle().record().owner->cores(), 2U) - 1;
    EXPECT_TRUE(eventually([&] { return gpu.statistics().dispatches_waiting == other_runners; }));
    gate later;
    const auto other = gpu.submit(hold_on_host{&later});
    EXPECT_TRUE(eventually([&] { return gpu.statistics().dispatches_waiting > other_runners; }));
    first.open();
    later.await_arrivals(1);
    EXPECT_FALSE(job.is_done());
    later.open();
    job.get();
    expect_done(items_.size(), false);
    gpu.shutdown();
  }
}

TEST_F(items, keep_a_stream_that_only_their_own_runners_wait_for) {
  runtime gpu(one_stream());
  detail::stream_pool& streams = gpu.state().shared->dispatching().streams();
  const auto holder = gpu.submit(do_nothing());
  holder.wait();
  detail::function_task user([] {});
  detail::stream_claim first(user, &holder.handle().record());
  detail::stream_claim sibling(user, &holder.handle().record());
  detail::stream_claim other(user);
  ASSERT_TRUE(streams.acquire(first, 0));
  ASSERT_FALSE(streams.acquire(sibling, 0));
  EXPECT_FALSE(streams.is_wanted_from(first));
  ASSERT_FALSE(streams.acquire(other, 0));
  EXPECT_TRUE(streams.is_wanted_from(first));
  for (detail::stream_claim* const each : {&sibling, &other}) {
    EXPECT_TRUE(streams.withdraw(*each, [] { return true; }));
  }
  streams.release(first);
}

TEST_F(items, that_wait_for_a_stream_end_at_a_cancellation_or_deadline) {
  runtime gpu(one_stream());
  const auto holder = gpu.submit(hold_on_host{&held_});
  held_.await_arrivals(1);
  const auto cancelled = start(gpu);
  EXPECT_TRUE(eventually([&] { return gpu.statistics().dispatches_waiting != 0; }));
  EXPECT_TRUE(cancelled.cancel());
  EXPECT_EQ(code_of(cancelled), errc::cancelled);
  EXPECT_EQ(code_of(start(gpu, job_options().timeout(std::chrono::milliseconds(5)))),
            errc::deadline_exceeded);
  held_.open();
  holder.wait();
  items_.resize(3);
  EXPECT_EQ(code_of(start(gpu, job_options().timeout(std::chrono::seconds(-1)))),
            errc::deadline_exceeded);
  expect_done(0, false);
}

TEST_F(items, a_cancelling_shutdown_leaves_the_first_done_and_the_rest_untouched) {
  runtime gpu(small_slabs());
  for (std::size_t i = 600; i < items_.size(); ++i) mark(i);
  const auto job = start(gpu);
  held_.await_arrivals(1);
  const std::jthread closing([&] { gpu.shutdown(shutdown_mode::cancel); });
  EXPECT_TRUE(eventually([&] { return job.handle().record().owner->shutdown().is_cancelling(); }));
  held_.open();
  EXPECT_EQ(code_of(job), errc::cancelled);
  expect_done(items_done(job), false);
}

TEST_F(items, one_may_take_nearly_half_the_budget) {
  runtime gpu({.back_end = back_end::host, .device_budget_bytes = 8 << 20});
  std::vector<words> large{words(1'000'000, 1)};
  for_each_item(gpu, batched(transform_batch()), inout_each(large)).get();
  EXPECT_TRUE(large.front() == words(1'000'000, 4));
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(items, bad_input_fails_before_any_item_is_touched) {
  runtime gpu({.back_end = back_end::host, .device_budget_bytes = 8 << 20});
  const auto kernel = batched(held_at_mark{&held_});
  const auto error_with = [&](const auto& second) {
    return error_of(for_each_item(gpu, kernel, inout_each(items_), second).handle());
  };
  const words shorter(3);
  EXPECT_TRUE(is_error(error_with(in_each(shorter)), errc::invalid_argument,
                       "argument 1 has 2000 items, and argument 2 has 3"));
  EXPECT_TRUE(is_error(error_with(in(shorter)), errc::invalid_argument,
                       "argument 2 is common to all items"));
  std::vector<std::span<const char>> ranges(items_.size());
  const char* volatile nowhere = nullptr;
  ranges[1999] = {nowhere, 1};
  EXPECT_TRUE(is_error(error_with(in_each(ranges)), errc::invalid_argument,
                       "index 1999 of argument 2 is a null pointer"));
  const std::vector<char> large(5 << 20);
  ranges[1999] = large;
  EXPECT_TRUE(is_error(error_with(in_each(ranges)), errc::too_large, "index 1999, it needs"));
  const auto odd =
      for_each_item(gpu, batched(transform_batch(), {.lanes = 33}), inout_each(items_));
  EXPECT_TRUE(is_error(error_of(odd.handle()), errc::invalid_argument,
                       "items_test.cpp:" + std::to_string(odd.handle().record().site.line)));
  expect_done(0, false);
  EXPECT_TRUE(holds_nothing(gpu));
  EXPECT_TRUE(is_error(error_from([&] { items_done(gpu.submit(do_nothing()).handle()); }),
                       errc::invalid_argument, "only for_each_item"));
}

/// One thread takes the batches, so none goes on while another is held.
class items_in_turn : public items {
 protected:
  static runtime_options one_thread() {
    runtime_options options = small_slabs();
    options.transfer_threads = 1;
    return options;
  }
};

TEST_F(items_in_turn, a_cancellation_leaves_the_first_done_and_the_rest_untouched) {
  runtime gpu(one_thread());
  mark(600);
  auto job = start(gpu);
  held_.await_arrivals(1);
  EXPECT_LE(items_done(job.handle()), 600U);
  EXPECT_TRUE(job.cancel());
  held_.open();
  const std::optional<error> failure = error_of(job.handle());
  const std::size_t done = items_done(job.handle());
  EXPECT_TRUE(is_error(failure, errc::cancelled,
                       "the first " + std::to_string(done) + " of its 2000 items are done"));
  EXPECT_GT(done, 600U);
  EXPECT_LT(done, 1000U);
  expect_done(done, false);
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(items_in_turn, a_batch_that_fails_after_a_cancellation_gives_the_error) {
  runtime gpu(one_thread());
  mark(600);
  const auto kernel = [held = &held_](lanes /*threads*/, span<std::uint32_t> data) {
    if (data[0] != held_at_mark::mark) return;
    held->pass();
    throw std::runtime_error("a marked item");
  };
  const auto job = for_each_item(gpu, batched(kernel), inout_each(items_));
  held_.await_arrivals(1);
  EXPECT_TRUE(job.cancel());
  held_.open();
  EXPECT_TRUE(is_error(error_of(job), errc::job_threw, "a marked item"));
}

TEST_F(items_in_turn, cannot_be_cancelled_once_the_last_batch_has_begun) {
  runtime gpu(one_thread());
  mark(1999);
  auto job = start(gpu);
  held_.await_arrivals(1);
  EXPECT_FALSE(job.cancel());
  held_.open();
  job.get();
  expect_done(items_.size(), false);
}

TEST_F(items_in_turn, a_shutdown_that_runs_out_of_time_ends_the_job_and_keeps_its_memory) {
  runtime gpu(one_thread());
  mark(600);
  auto job = start(gpu);
  held_.await_arrivals(1);
  EXPECT_FALSE(gpu.shutdown(shutdown_mode::drain, std::chrono::seconds(0)));
  EXPECT_TRUE(is_error(error_of(job.handle()), errc::deadline_exceeded, "shutdown"));
  EXPECT_FALSE(holds_nothing(gpu));
  const std::size_t done = items_done(job.handle());
  held_.open();
  EXPECT_TRUE(eventually([&] { return bool(holds_nothing(gpu)); }));
  expect_done(done, false);
}

TEST_F(items_in_turn, such_a_shutdown_waits_for_a_kernel_that_writes_the_callers_device_memory) {
  const auto driver = std::make_shared<scripted_driver>();
  runtime gpu(one_thread(), driver);
  device_buffer<int> written(gpu, 1);
  mark(0);
  auto job = for_each_item(gpu, batched(held_at_mark{&held_}), inout_each(items_), out(written));
  held_.await_arrivals(1);
  EXPECT_FALSE(gpu.shutdown(shutdown_mode::drain, std::chrono::seconds(0)));
  const long seen = driver->queries;
  EXPECT_TRUE(eventually([&] { return driver->queries > seen + 100; }));
  EXPECT_FALSE(job.is_done());
  held_.open();
  EXPECT_EQ(code_of(job.handle()), errc::deadline_exceeded);
}

TEST_F(items_in_turn, a_fault_names_the_job) {
  const auto driver = std::make_shared<scripted_driver>();
  runtime gpu(one_thread(), driver);
  mark(600);
  auto job = start(gpu, job_options("tokens"));
  held_.await_arrivals(1);
  driver->poison();
  held_.open();
  EXPECT_TRUE(is_error(error_of(job.handle()), errc::device_lost, "items are done"));
  EXPECT_TRUE(is_error(gpu.health(), errc::device_lost, "running at the time: job \"tokens\""));
  EXPECT_LE(items_done(job.handle()), 600U);
  expect_done(items_done(job.handle()), false);
}

TEST_F(items, a_kernel_that_throws_fails_the_job_and_leaves_no_item_half_done) {
  runtime gpu(small_slabs());
  mark(900);
  const auto kernel = [](lanes threads, span<std::uint32_t> data) {
    if (data[0] == held_at_mark::mark) throw std::runtime_error("a marked item");
    transform_batch()(threads, data);
  };
  const auto job = for_each_item(gpu, batched(kernel), inout_each(items_));
  EXPECT_TRUE(is_error(error_of(job.handle()), errc::job_threw, "a marked item"));
  EXPECT_GT(items_done(job.handle()), 700U);
  EXPECT_LE(items_done(job.handle()), 900U);
  expect_done(items_done(job.handle()), true);
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(items, a_driver_call_that_fails_ends_the_job_and_no_other) {
  for (const std::string_view failing : {"copy", "enqueue_on_host", "query"}) {
    for (const int due : {1, 2, 9}) {
      std::atomic<int> calls{0};
      const auto driver = std::make_shared<scripted_driver>([&](std::string_view call) {
        return call == failing && ++calls == due ? detail::status::invalid_value
                                                 : detail::status::ok;
      });
      runtime gpu(small_slabs(), driver);
      calls = 0;
      items_ = before_;
      const auto job = start(gpu);
      EXPECT_TRUE(is_error(error_of(job.handle()), errc::driver_error, "items are done"));
      expect_done(items_done(job.handle()), true);
      EXPECT_TRUE(holds_nothing(gpu));
      check_mixed_items(gpu, 10, 10, 10);
      EXPECT_EQ(driver->unbound_calls, 0);
    }
  }
}

}  // namespace
}  // namespace sluice::testing
