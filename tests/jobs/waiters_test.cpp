// What a thread that waits does for its own jobs, and that no job depends on it.

#include <functional>
#include <memory>
#include <utility>

#include "support/scripted_driver.hpp"
#include "support/support.hpp"

namespace sluice::testing {
namespace {

/// A thread is bound when it sets out to drive a dispatch.
class binding_counter final : public scripted_driver {
 public:
  detail::thread_binding bind() override {
    ++bindings;
    return scripted_driver::bind();
  }

  static inline thread_local int bindings = 0;
};

/// A runtime with so many kernels running that its poller leaves the copying to others.
class in_a_crowd : public ::testing::Test {
 protected:
  in_a_crowd() {
    for (int i = 0; i < 8; ++i) held_.add(gpu_.submit(hold_on_host{&kernels_}));
    kernels_.await_arrivals(8);
  }
  void TearDown() override { kernels_.open(); }

  future<words> submit() { return gpu_.submit(transform_on_host(), inout(words(5000, 1))); }

  static bool drives_a_dispatch(const std::function<void()>& wait) {
    const int before = binding_counter::bindings;
    wait();
    return binding_counter::bindings != before;
  }

  gate kernels_;
  runtime gpu_{{.back_end = back_end::host, .streams = 16, .mapped_job_bytes = 0},
               std::make_shared<binding_counter>()};
  job_set<> held_;
  job_set<words> jobs_;
};

TEST_F(in_a_crowd, a_thread_that_waits_on_a_set_copies_its_results_out) {
  EXPECT_TRUE(eventually([&] {
    jobs_.add(submit());
    return drives_a_dispatch([&] { EXPECT_EQ(jobs_.next()->job.get(), words(5000, 4)); });
  }));
}

TEST_F(in_a_crowd, a_thread_with_a_time_limit_finishes_no_job) {
  for (int i = 0; i < 100; ++i) {
    jobs_.add(submit());
    jobs_.add(submit());
    jobs_.next()->job.get();
    EXPECT_FALSE(drives_a_dispatch([&] { jobs_.next_for(std::chrono::hours(1))->job.get(); }));
  }
}

TEST_F(in_a_crowd, a_destructor_that_blocks_keeps_no_other_job_from_its_set) {
  for (int round = 0; round < 20; ++round) {
    gate destructor;
    gate second_kernel;
    std::shared_ptr<void> capture(nullptr, [&](void*) {
      second_kernel.open();
      destructor.pass();
    });
    jobs_.add(gpu_.submit([kept = std::move(capture)](job_context, auto) {}, inout(words(5000))));
    const std::size_t second =
        jobs_.add(gpu_.submit(transform_on_host{&second_kernel}, inout(words(5000))));
    EXPECT_EQ(jobs_.next()->index, second);
    destructor.open();
    jobs_.next()->job.get();
  }
}

TEST_F(in_a_crowd, jobs_end_though_their_set_is_left_alone_or_destroyed) {
  for (int round = 0; round < 40; ++round) {
    job_set<words> jobs;
    std::vector<job_handle> handles;
    for (int i = 0; i < 6; ++i) {
      future<words> job = submit();
      handles.push_back(job.handle());
      jobs.add(std::move(job));
    }
    jobs.next()->job.get();
    if (round % 2 == 0) jobs = {};
    for (const job_handle& each : handles) EXPECT_TRUE(eventually([&] { return each.is_done(); }));
  }
}

TEST(lone_job, starts_though_its_submitter_breaks_its_habit_of_waiting) {
  runtime gpu(on_host());
  for (int round = 0; round < 20; ++round) {
    for (int i = 0; i < 5; ++i) gpu.submit(do_nothing()).get();
    const auto left = gpu.submit(do_nothing());
    EXPECT_TRUE(eventually([&] { return left.is_done(); }));
  }
}

/// Holds a thread up once, just after it has been left with a dispatch.
class slow_to_bind final : public scripted_driver {
 public:
  detail::thread_binding bind() override {
    if (const auto wait = std::exchange(next_time, nullptr)) wait();
    return scripted_driver::bind();
  }

  static inline thread_local std::function<void()> next_time;
};

TEST(a_job_that_ends_before_it_asks_for_a_stream, does_not_wait_for_one) {
  runtime_options options = on_host();
  options.streams = 1;
  runtime gpu(options, std::make_shared<slow_to_bind>());
  gate kernel;
  const auto holder = gpu.submit(hold_on_host{&kernel});
  kernel.await_arrivals(1);
  slow_to_bind::next_time = [&] {
    EXPECT_TRUE(eventually([&] { return gpu.statistics().jobs_failed == 1; }));
  };
  const auto late = [&] {
    gpu.run(job_options().timeout(std::chrono::milliseconds(50)), [](job_context) {});
  };
  EXPECT_TRUE(is_error(error_from(late), errc::deadline_exceeded));
  slow_to_bind::next_time = nullptr;
  EXPECT_TRUE(eventually([&] { return gpu.statistics().jobs_in_flight == 1; }));
  kernel.open();
}

}  // namespace
}  // namespace sluice::testing
