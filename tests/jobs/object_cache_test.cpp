// job_context::cached() and workspaces.

#include <atomic>
#include <memory>

#include "support/support.hpp"

namespace sluice::testing {
namespace {

using tracked = std::shared_ptr<int>;

/// Takes the object with that key. Its kernel then waits at a gate, if it has one.
struct takes_object {
  void operator()(job_context job) const {
    const tracked& object = job.cached<tracked>(key, [this] { return *alive; }, how);
    EXPECT_EQ(&job.cached<tracked>(key, [] { return tracked(); }), &object);
    if (in_function != nullptr) in_function->pass();
    if (in_kernel != nullptr) job.enqueue_on_host([held_by = in_kernel] { held_by->pass(); });
  }

  const tracked* alive;
  int key = 0;
  cache_options how{};
  gate* in_kernel = nullptr;
  gate* in_function = nullptr;
};

class cached_objects : public ::testing::Test {
 protected:
  long live() const { return alive.use_count() - 1; }

  const tracked alive = std::make_shared<int>();
};

TEST_F(cached_objects, are_evicted_least_recently_used_first_and_counted) {
  runtime_options options = on_host();
  options.cache_bytes = 300;
  {
    runtime gpu(options);
    for (const int key : {1, 2, 3, 1, 4, 1, 3}) gpu.run(takes_object{&alive, key, {100}});
    const cache_statistics now = gpu.statistics().cache;
    EXPECT_EQ(now.made, 4U);
    EXPECT_EQ(now.reused, 3U);
    EXPECT_EQ(now.evicted, 1U);
    EXPECT_EQ(now.objects, 3U);
    EXPECT_EQ(now.bytes, 300U);
    EXPECT_EQ(live(), 3);
    gpu.trim();
    EXPECT_EQ(live(), 0);
    gpu.run(takes_object{&alive});
  }
  EXPECT_EQ(live(), 0);
}

TEST_F(cached_objects, that_are_free_once_enqueued_serve_many_running_jobs_and_outlive_them) {
  runtime_options options = on_host();
  options.cache_objects = 1;
  runtime gpu(options);
  gate kernels;
  job_set jobs;
  for (std::size_t i = 0; i < 3; ++i) {
    jobs.add(gpu.submit(takes_object{&alive, 0, {0, true}, &kernels}));
    kernels.await_arrivals(i + 1);
  }
  EXPECT_EQ(live(), 1);
  gpu.run(takes_object{&alive, 1});
  EXPECT_EQ(gpu.statistics().cache.evicted, 0U);
  kernels.open();
  while (auto ended = jobs.next()) ended->job.get();
}

TEST_F(cached_objects, are_never_lent_to_two_jobs_and_a_blocked_holder_stops_nobody) {
  // With room for a second object, and without.
  for (const std::size_t most_objects : {2, 1}) {
    runtime_options options = on_host();
    options.cache_objects = most_objects;
    runtime gpu(options);
    gate holders;
    future<void> first = gpu.submit(takes_object{&alive, 0, {}, &holders});
    future<void> second = gpu.submit(takes_object{&alive, 0, {}, nullptr, &holders});
    holders.await_arrivals(2);
    EXPECT_EQ(live(), 2);
    holders.open();
    first.get();
    second.get();
  }
}

TEST_F(cached_objects, are_not_shared_by_short_jobs_that_share_a_stream) {
  runtime_options options = on_host();
  options.streams = 1;
  runtime gpu(options);
  gate stream;
  const future<void> in_front = gpu.submit(hold_on_host{&stream});
  stream.await_arrivals(1);
  const auto pass_through = [](job_context job, span<int> result, int value) {
    int& cell = job.cached<int>(0, [] { return 0; }) = value;
    job.enqueue_on_host([result, &cell] { result[0] = cell; });
  };
  job_set<std::vector<int>> jobs;
  for (int i = 0; i < 20; ++i)
    jobs.add(gpu.submit(job_options().declare_short(), pass_through, out<int>(1), i));
  stream.open();
  while (auto ended = jobs.next()) EXPECT_EQ(ended->job.get().front(), ended->index);
}

TEST_F(cached_objects, that_jobs_wait_for_leave_their_holder_a_thread) {
  runtime_options options = on_host();
  options.streams = 16;
  options.workers = 2;
  options.max_threads = 4;
  options.cache_objects = 1;
  runtime gpu(options);
  job_set jobs;
  for (int i = 0; i < 16; ++i) jobs.add(gpu.submit(stages(takes_object{&alive}, do_nothing())));
  while (auto ended = jobs.next()) ended->job.get();
  // One more for each second that a starved machine keeps a holder from running.
  EXPECT_LT(live(), 4);
}

TEST_F(cached_objects, are_not_evicted_for_a_graph) {
  runtime_options options = on_host();
  options.cache_bytes = 1 << 20;
  runtime gpu(options);
  const auto takes_all = [alive = &alive](job_context job, span<int> /*data*/) {
    takes_object{alive, 0, {1 << 20, true}}(job);
  };
  for (std::size_t i = 0; i < 6; ++i) gpu.run(replayed(takes_all), out<int>(1 + i % 2));
  EXPECT_EQ(gpu.statistics().cache.made, 2U) << "the object, and the graph that came before it";
}

TEST_F(cached_objects, that_cannot_be_made_fail_only_that_job) {
  runtime gpu(on_host());
  const auto fails = [](job_context job) {
    job.cached<tracked>(0, []() -> tracked { throw std::runtime_error("no licence"); });
  };
  EXPECT_TRUE(is_error(error_of(gpu.submit(fails)), errc::job_threw, "no licence"));
  gpu.run(takes_object{&alive});
  EXPECT_EQ(gpu.statistics().cache.objects, 1U);
}

TEST(workspace, lies_beside_the_budget_within_the_caches_limit_and_goes_with_the_job) {
  runtime_options options = on_host();
  options.device_budget_bytes = 1 << 20;
  options.cache_bytes = 64 << 10;
  runtime gpu(options);
  gpu.run([](job_context job) {
    const span<std::byte> first = job.workspace(64 << 10);
    EXPECT_EQ(job.try_workspace(1 << 10).data(), first.data());
    EXPECT_TRUE(job.try_workspace(65 << 10).empty());
    EXPECT_EQ(job.workspace(512 << 10).size(), 512U << 10);
    EXPECT_EQ(job.scratch<char>(512 << 10).size(), 512U << 10);
    EXPECT_TRUE(is_error(error_from([&] { job.workspace(513 << 10); }), errc::out_of_memory));
  });
  EXPECT_EQ(gpu.statistics().cache.bytes, 0U);
  EXPECT_TRUE(holds_nothing(gpu));
}

}  // namespace
}  // namespace sluice::testing
