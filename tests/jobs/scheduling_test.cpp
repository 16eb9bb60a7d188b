#include <atomic>
#include <thread>

#include "jobs/batch_checks.hpp"
#include "support/scripted_driver.hpp"
#include "support/support.hpp"

namespace sluice::testing {
namespace {

using detail::status;

runtime_options with_one_stream() { return {.back_end = back_end::host, .streams = 1}; }

TEST(scheduling, short_jobs_pass_long_ones) {
  runtime gpu({.back_end = back_end::host, .streams = 40});
  gate kernels;
  job_set<words> held;
  for (int i = 0; i < 39; ++i) held.add(gpu.submit(transform_on_host{&kernels}, inout(words(9))));
  kernels.await_arrivals(39);
  for (int i = 0; i < 20; ++i) {
    EXPECT_EQ(gpu.submit(transform_on_host(), inout(words(9, 1))).get(), words(9, 4));
    EXPECT_EQ(gpu.submit(batched(transform_batch()), inout(words(9, 1))).get(), words(9, 4));
  }
  kernels.open();
  while (auto ended = held.next()) EXPECT_EQ(ended->job.get(), words(9, 1));
}

struct gated_batch {
  void operator()(lanes /*threads*/, span<std::uint32_t> /*data*/) const { held_by->pass(); }

  gate* held_by;
};

TEST(scheduling, nothing_is_queued_behind_a_running_kernel) {
  const auto driver = std::make_shared<scripted_driver>();
  runtime gpu(on_host(), driver);
  gate kernels;
  std::atomic<bool> has_second_stage_run{false};
  auto staged = gpu.submit(
      stages(hold_on_host{&kernels}, [&](job_context, auto) { has_second_stage_run = true; }),
      inout(words(50'000)));
  auto batch = gpu.submit(batched(gated_batch{&kernels}), inout(words(50'000)));
  kernels.await_arrivals(2);
  const long queries = driver->queries;
  ASSERT_TRUE(eventually([&] { return driver->queries > queries + 4; }));
  EXPECT_EQ(driver->copies, 2) << "only the uploads";
  EXPECT_FALSE(has_second_stage_run);
  kernels.open();
  staged.get();
  batch.get();
  EXPECT_EQ(driver->copies, 4);
  EXPECT_TRUE(has_second_stage_run);
}

TEST(scheduling, a_job_whose_queries_fail_now_and_then_keeps_its_memory_while_it_runs) {
  std::atomic<int> queries{0};
  const auto driver = std::make_shared<scripted_driver>([&](std::string_view call) {
    return call == "query" && ++queries % 2 == 0 ? status::unknown : status::ok;
  });
  runtime gpu({.back_end = back_end::host, .streams = 1, .may_wait_on_event = false}, driver);
  gate kernel;
  const auto job = gpu.submit(hold_on_host{&kernel}, inout(words(9)));
  EXPECT_TRUE(eventually([&] { return queries > 100 || job.is_done(); }));
  EXPECT_FALSE(job.is_done());
  kernel.open();
  EXPECT_EQ(code_of(job), errc::driver_error);
}

TEST(scheduling, only_one_long_job_ever_waits_on_an_event) {
  for (const bool is_allowed : {true, false}) {
    std::atomic<int> blocking_events{0};
    const auto driver = std::make_shared<scripted_driver>([&](std::string_view call) {
      blocking_events += call == "record_blocking_event" ? 1 : 0;
      return status::ok;
    });
    const runtime_options options{.back_end = back_end::host, .may_wait_on_event = is_allowed};
    runtime first(options, driver);
    runtime second(options, driver);
    gate kernels;
    job_set held;
    held.add(first.submit(hold_on_host{&kernels}));
    held.add(second.submit(hold_on_host{&kernels}));
    ASSERT_TRUE(
        eventually([&] { return is_allowed ? blocking_events > 0 : driver->queries > 300; }));
    held.add(first.submit(hold_on_host{&kernels}));
    const long queries = driver->queries;
    ASSERT_TRUE(eventually([&] { return driver->queries > queries + 200; }));
    EXPECT_EQ(blocking_events, is_allowed ? 1 : 0);
    kernels.open();
    while (auto ended = held.next()) ended->job.get();
  }
}

TEST(scheduling, waiting_jobs_of_one_kind_share_their_copies) {
  for (const bool is_batch : {true, false}) {
    const auto driver = std::make_shared<scripted_driver>();
    runtime gpu({.back_end = back_end::host, .streams = 1, .mapped_job_bytes = 0}, driver);
    gate kernel;
    auto held = gpu.submit(hold_on_host{&kernel});
    kernel.await_arrivals(1);
    std::vector<future<words>> jobs;
    for (std::size_t i = 0; i < 50; ++i) {
      auto data = inout(sample_words(i * 3));
      jobs.push_back(is_batch ? gpu.submit(batched(transform_batch()), std::move(data))
                              : gpu.submit(job_options().declare_short(), transform_on_host(),
                                           std::move(data)));
    }
    kernel.open();
    for (std::size_t i = 0; i < 50; ++i)
      EXPECT_EQ(jobs[i].get(), all_transformed(sample_words(i * 3)));
    EXPECT_EQ(gpu.statistics().dispatches, 2U);
    EXPECT_EQ(driver->copies, 2);
  }
}

TEST(scheduling, a_lone_job_runs_though_nobody_waits_or_joins) {
  runtime gpu(on_host());
  const auto batch = gpu.submit(batched(transform_batch()), inout(words(1)));
  const auto launched = gpu.submit(job_options().declare_short(), do_nothing());
  EXPECT_TRUE(eventually([&] { return batch.is_done() && launched.is_done(); }));
}

TEST(scheduling, the_batch_form_has_reductions_barriers_and_shared_memory) {
  runtime gpu(on_host());
  check_reductions_over_jobs_of_different_sizes(gpu);
  check_barriers_and_shared_memory(gpu);
}

TEST(scheduling, streams_of_batch_jobs_are_right_from_any_number_of_threads) {
  runtime gpu(on_host());
  for (const unsigned threads : {1, 3}) check_streams_of_jobs(gpu, threads, 1500);
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST(scheduling, a_stage_repeats_after_its_work_is_done) {
  runtime gpu(on_host());
  for (const bool is_short : {false, true}) {
    std::atomic<int> rounds{0};
    const auto until_three = [&](job_context job, span<std::uint32_t> data) {
      if (rounds == 3) return;
      job.enqueue_on_host([&rounds, data] { data[0] += 10, ++rounds; });
      job.repeat();
    };
    EXPECT_EQ(gpu.submit(job_options().declare_short(is_short),
                         stages(until_three, transform_on_host()), inout(words{0}))
                  .get(),
              words{91});
  }
}

TEST(scheduling, high_priority_has_streams_of_its_own_and_goes_first) {
  runtime gpu(with_one_stream());
  gate normal_kernel;
  gate urgent_kernel;
  auto normal_held = gpu.submit(hold_on_host{&normal_kernel});
  normal_kernel.await_arrivals(1);
  auto urgent_held = gpu.submit(job_options().high_priority(), hold_on_host{&urgent_kernel});
  urgent_kernel.await_arrivals(1);

  std::atomic<int> turn{0};
  const auto note_turn = [&](job_context, span<int> place) { place[0] = turn++; };
  auto normal = gpu.submit(note_turn, out<int>(1));
  auto urgent = gpu.submit(job_options().high_priority(), note_turn, out<int>(1));
  ASSERT_TRUE(eventually([&] { return gpu.statistics().dispatches_waiting == 2; }));
  normal_kernel.open();
  EXPECT_EQ(urgent.get()[0], 0);
  EXPECT_EQ(normal.get()[0], 1);
  urgent_kernel.open();
  urgent_held.get();
}

TEST(scheduling, a_job_reads_its_inputs_only_after_those_it_depends_on) {
  runtime gpu(on_host());
  gate kernel;
  words data(100, 0);
  auto first = gpu.submit(transform_on_host{&kernel}, inout(data));
  auto left = gpu.submit(job_options().after(first), batched(transform_batch()), inout(data));
  auto right = gpu.submit(job_options().after(first), do_nothing());
  auto last = gpu.submit(job_options().after(left).after(right), transform_on_host(), inout(data));
  EXPECT_EQ(gpu.statistics().jobs_waiting, 3U);
  kernel.open();
  last.get();
  EXPECT_EQ(data, words(100, 13));
}

TEST(scheduling, a_long_chain_needs_one_place_and_passes_on_the_first_failure) {
  runtime gpu(on_host());
  gate function;
  auto last = gpu.submit(job_options("origin"), [&](job_context) {
    function.pass();
    throw std::logic_error("broken");
  });
  for (int i = 0; i < 5000; ++i) last = gpu.submit(job_options().after(last), do_nothing());
  EXPECT_EQ(gpu.statistics().jobs_in_flight, 1U);
  function.open();
  const std::optional<error> failure = error_of(last);
  ASSERT_TRUE(is_error(failure, errc::dependency_failed, "job \"origin\""));
  EXPECT_LT(std::string(failure->what()).size(), 600U);
  EXPECT_TRUE(is_error(error_from([&] { std::rethrow_exception(failure->cause()); }),
                       errc::job_threw, "broken"));
}

TEST(scheduling, what_has_not_started_is_cancelled_at_once) {
  runtime gpu(with_one_stream());
  gate kernel;
  auto running = gpu.submit(hold_on_host{&kernel});
  kernel.await_arrivals(1);
  const auto must_not_run = [](job_context, auto...) { ADD_FAILURE(); };
  auto waits_for_stream = gpu.submit(must_not_run, in(words(1000)));
  auto in_a_group = gpu.submit(job_options().declare_short(), must_not_run, in(words(10)));
  auto dependent = gpu.submit(job_options().after(running), must_not_run);
  auto follower = gpu.submit(job_options().after(dependent), must_not_run);

  EXPECT_FALSE(running.cancel());
  for (const job_handle& each :
       {waits_for_stream.handle(), in_a_group.handle(), dependent.handle()}) {
    EXPECT_TRUE(each.cancel());
    EXPECT_EQ(code_of(each), errc::cancelled);
    EXPECT_FALSE(each.cancel());
  }
  EXPECT_EQ(code_of(follower), errc::dependency_failed);
  kernel.open();
  running.get();
  gpu.shutdown();
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST(scheduling, a_deadline_ends_a_large_job_that_waits_for_a_stream) {
  runtime gpu(with_one_stream());
  gate kernel;
  auto held = gpu.submit(hold_on_host{&kernel});
  kernel.await_arrivals(1);
  EXPECT_EQ(code_of(gpu.submit(job_options().timeout(std::chrono::milliseconds(100)), do_nothing(),
                               in(words(1'000'000)))),
            errc::deadline_exceeded);
  kernel.open();
  held.get();
}

TEST(scheduling, functions_that_block_hold_up_no_other_job) {
  runtime gpu({.back_end = back_end::host, .streams = 32, .workers = 2});
  gate functions;
  job_set blocked;
  for (int i = 0; i < 20; ++i) blocked.add(gpu.submit([&](job_context) { functions.pass(); }));
  functions.await_arrivals(20);
  const auto other = gpu.submit(transform_on_host(), inout(words(9)));
  EXPECT_TRUE(eventually([&] { return other.is_done(); }));
  functions.open();
  while (auto ended = blocked.next()) ended->job.get();
}

TEST(scheduling, an_idle_runtime_makes_no_wake_ups) {
  const auto driver = std::make_shared<scripted_driver>();
  runtime gpu(on_host(), driver);
  for (int i = 0; i < 100; ++i) {
    gpu.submit(job_options().timeout(std::chrono::hours(1)), transform_on_host(), inout(words(9)))
        .get();
  }
  // Only time can show that nothing happens. A timer that still ran would never let this hold.
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = gpu.statistics().wake_ups + driver->queries;
    std::this_thread::sleep_for(std::chrono::milliseconds(400));
    return gpu.statistics().wake_ups + driver->queries == before;
  }));
}

TEST(scheduling, run_does_a_lone_job_on_the_calling_thread_and_wakes_no_worker) {
  runtime gpu({.back_end = back_end::host, .streams = 4, .may_wait_on_event = false});
  std::thread::id caller;
  const auto note_thread = [&](job_context, span<std::uint32_t>) {
    caller = std::this_thread::get_id();
  };
  // A worker that has only just started may still come by.
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = gpu.statistics().wake_ups;
    bool were_all_here = true;
    for (int i = 0; i < 50; ++i) {
      EXPECT_EQ(gpu.run(stages(note_thread, transform_on_host()), inout(words(9, 1))), words(9, 4));
      were_all_here = were_all_here && caller == std::this_thread::get_id();
    }
    return were_all_here && gpu.statistics().wake_ups == before;
  }));
}

TEST(scheduling, run_takes_every_kind_of_job_and_throws_its_error) {
  runtime gpu(with_one_stream());
  EXPECT_EQ(gpu.run(batched(transform_batch()), inout(words(9, 1))), words(9, 4));
  EXPECT_EQ(gpu.run(transform_on_host(), inout(words(1 << 20, 1))), words(1 << 20, 4));
  auto first = gpu.submit(transform_on_host(), inout(words(9, 1)));
  EXPECT_EQ(gpu.run(transform_on_host(), inout(std::move(first))), words(9, 13));
  const auto fail = [](job_context) { throw std::runtime_error("planted"); };
  EXPECT_TRUE(is_error(error_from([&] { gpu.run(fail); }), errc::job_threw, "scheduling_test.cpp"));
  gpu.shutdown();
  EXPECT_TRUE(is_error(error_from([&] { gpu.run(do_nothing()); }), errc::shut_down));
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST(scheduling, works_in_every_wait_mode) {
  for (const wait_mode mode : {wait_mode::adaptive, wait_mode::spin, wait_mode::sleep}) {
    runtime gpu({.back_end = back_end::host, .streams = 4, .wait = mode});
    job_set<words> jobs;
    for (int i = 0; i < 10; ++i) jobs.add(gpu.submit(transform_on_host(), inout(words(9, 1))));
    EXPECT_EQ(gpu.submit(batched(transform_batch()), inout(words(9, 1))).get(), words(9, 4));
    while (auto ended = jobs.next()) EXPECT_EQ(ended->job.get(), words(9, 4));
  }
}

}  // namespace
}  // namespace sluice::testing
