// Who launches and ends the batches of a stream of jobs, and when their inputs are read.

#include <atomic>
#include <memory>

#include "jobs/dispatch/batcher.hpp"
#include "support/scripted_driver.hpp"
#include "support/support.hpp"
#include "system/placement.hpp"

namespace sluice::testing {
namespace {

using detail::share_for_submitters;
using detail::submitter_share;

TEST(batch_streams, leave_the_workers_as_much_as_there_are_cores_for) {
  EXPECT_EQ(share_for_submitters(1, 8), submitter_share::nothing);
  EXPECT_EQ(share_for_submitters(2, 8), submitter_share::launch);
  EXPECT_EQ(share_for_submitters(5, 8), submitter_share::launch);
  EXPECT_EQ(share_for_submitters(6, 8), submitter_share::launch_and_end);
  EXPECT_EQ(share_for_submitters(1, 1), submitter_share::launch_and_end);
}

/// A runtime that counts one core. One of its two threads is stuck in a job's function and the
/// other in a poll, so no timer runs out however slow the test is.
class batch_streams_without_workers : public ::testing::Test {
 protected:
  void SetUp() override {
    const auto driver = std::make_shared<scripted_driver>([this](std::string_view call) {
      if (call == "query" && are_polls_held_ && detail::worker_pool::any_owns_this_thread()) {
        workers_.pass();
      }
      return detail::status::ok;
    });
    const detail::core_set all_cores = detail::allowed_cores();
    detail::confine_this_thread({all_cores.back()});
    // Its slabs are of 64 KiB, and fill with about a hundred jobs.
    gpu_ = std::make_unique<runtime>(runtime_options{.back_end = back_end::host,
                                                     .pinned_budget_bytes = 2 << 20,
                                                     .streams = 64,
                                                     .workers = 1,
                                                     .max_threads = 2},
                                     driver);
    detail::confine_this_thread(all_cores);
    const future<void> polled = gpu_->submit(hold_on_host{&workers_});
    workers_.await_arrivals(1);
    const future<void> blocked = gpu_->submit([this](job_context /*job*/) { workers_.pass(); });
    workers_.await_arrivals(2);
    are_polls_held_ = true;
    workers_.await_arrivals(3);
  }
  void TearDown() override { workers_.open(); }

  future<words> submit() { return gpu_->submit(batched(transform_batch()), inout(words(input_))); }

  const words input_ = sample_words(64);
  gate workers_;
  std::atomic<bool> are_polls_held_{false};
  std::unique_ptr<runtime> gpu_;
};

TEST_F(batch_streams_without_workers, a_waiter_takes_its_whole_batch_through) {
  std::vector<future<words>> jobs(20);
  for (future<words>& each : jobs) each = submit();
  jobs.front().wait();
  for (future<words>& each : jobs) {
    ASSERT_TRUE(each.is_done());
    EXPECT_EQ(each.get(), all_transformed(input_));
  }
}

TEST_F(batch_streams_without_workers, a_submitter_launches_the_batches_that_it_fills) {
  const std::uint64_t before = gpu_->statistics().dispatches;
  std::vector<future<words>> jobs(1000);
  for (future<words>& each : jobs) each = submit();
  EXPECT_GT(gpu_->statistics().dispatches, before);
  for (future<words>& each : jobs) EXPECT_EQ(each.get(), all_transformed(input_));
}

TEST_F(batch_streams_without_workers, workers_end_the_batches_of_a_submitter_that_has_gone) {
  constexpr int count = 1000;
  std::atomic<int> right{0};
  for (int i = 0; i < count; ++i) {
    submit().then(
        [&](future<words> job) { right += job.get() == all_transformed(input_) ? 1 : 0; });
  }
  workers_.open();
  EXPECT_TRUE(eventually([&] { return right == count; }));
  gpu_->shutdown();
}

TEST(batch_streams, outputs_that_fit_come_back_over_their_inputs) {
  detail::slab_placement fits{.in = {4096, 128}, .out = {8192, 64}};
  detail::slab_placement too_long{.in = {4096, 64}, .out = {8192, 128}};
  for (auto* each : {&fits, &too_long}) detail::put_outputs_over_inputs(*each);
  EXPECT_EQ(fits.out.offset - fits.outputs_moved_by, fits.in.offset);
  EXPECT_EQ(too_long.outputs_moved_by, 0U);
}

// AddressSanitizer would see the read.
TEST_F(batch_streams_without_workers, the_input_of_a_cancelled_job_is_not_read) {
  auto data = std::make_unique<words>(input_);
  words spare = input_;
  const future<void> cancelled = gpu_->submit(batched(transform_batch()), inout(*data));
  const future<void> beside_it = gpu_->submit(batched(transform_batch()), inout(spare));
  ASSERT_TRUE(cancelled.cancel());
  data.reset();
  beside_it.wait();
  EXPECT_EQ(spare, all_transformed(input_));
}

}  // namespace
}  // namespace sluice::testing
