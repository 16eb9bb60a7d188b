// What a thread that waits does for its own jobs, and that no job depends on it.

#include <atomic>
#include <memory>
#include <thread>

#include "support/support.hpp"

namespace sluice::testing {
namespace {

/// A runtime with so many kernels running that its watcher leaves the copying to others.
class in_a_crowd : public ::testing::Test {
 protected:
  in_a_crowd() {
    for (int i = 0; i < 8; ++i) held_.add(gpu_.submit(hold_on_host{&kernels_}));
    kernels_.await_arrivals(8);
  }
  ~in_a_crowd() override { kernels_.open(); }

  /// A job that notes whether this thread destroys its function.
  future<words> submit() {
    const std::shared_ptr<void> capture(nullptr, [this, here = std::this_thread::get_id()](void*) {
      finished_here_ += std::this_thread::get_id() == here ? 1 : 0;
    });
    const auto function = [capture](job_context job, span<std::uint32_t> data) {
      transform_on_host()(job, data);
    };
    return gpu_.submit(function, inout(words(30'000, 1)));
  }

  /// submit() may drop the last copy of the capture itself, if the job is over by then.
  int finished_here_by(const std::function<void()>& wait) {
    const int before = finished_here_;
    wait();
    return finished_here_ - before;
  }

  gate kernels_;
  std::atomic<int> finished_here_{0};
  runtime gpu_{{.back_end = back_end::host, .streams = 16}};
  job_set<> held_;
  job_set<words> jobs_;
};

TEST_F(in_a_crowd, a_thread_that_waits_on_a_set_copies_its_results_out) {
  EXPECT_TRUE(eventually([&] {
    jobs_.add(submit());
    return finished_here_by([&] { EXPECT_EQ(jobs_.next()->job.get(), words(30'000, 4)); }) == 1;
  }));
}

TEST_F(in_a_crowd, a_thread_with_a_time_limit_finishes_no_job) {
  for (int i = 0; i < 100; ++i) {
    jobs_.add(submit());
    jobs_.add(submit());
    jobs_.next()->job.get();
    EXPECT_EQ(finished_here_by([&] { jobs_.next_for(std::chrono::hours(1))->job.get(); }), 0);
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

}  // namespace
}  // namespace sluice::testing
