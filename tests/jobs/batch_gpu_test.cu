#include "jobs/batch_checks.hpp"
#include "jobs/shaped_argument_checks.hpp"
#include "support/gpu_support.cuh"

namespace sluice::testing {
namespace {

using batch_on_gpu = gpu_test;

TEST_F(batch_on_gpu, reduces_over_jobs_of_different_sizes) {
  runtime gpu(on_gpu());
  check_reductions_over_jobs_of_different_sizes(gpu);
}

TEST_F(batch_on_gpu, has_barriers_and_shared_memory) {
  runtime gpu(on_gpu());
  check_barriers_and_shared_memory(gpu);
}

TEST_F(batch_on_gpu, streams_of_jobs_are_right_from_any_number_of_threads) {
  runtime gpu(on_gpu());
  for (const unsigned threads : {1, 4, 16}) check_streams_of_jobs(gpu, threads, 8000);
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(batch_on_gpu, jobs_that_wait_together_share_one_launch) {
  runtime gpu({.back_end = back_end::cuda, .streams = 1});
  gpu_gate gate(gpu);
  auto held = gpu.submit(gate.job());
  ASSERT_TRUE(gate.await_arrivals(1));
  std::vector<future<words>> jobs;
  for (std::size_t i = 0; i < 100; ++i) {
    jobs.push_back(gpu.submit(batched(transform_batch()), inout(sample_words(i))));
  }
  EXPECT_TRUE(jobs[50].cancel());
  gate.open();
  for (std::size_t i = 0; i < 100; ++i) {
    if (i != 50) EXPECT_EQ(jobs[i].get(), all_transformed(sample_words(i)));
  }
  EXPECT_EQ(gpu.statistics().dispatches, 2U);
}

using shaped_arguments = gpu_test;

TEST_F(shaped_arguments, counted_outputs_views_and_pointers_work_on_a_gpu) {
  runtime gpu(on_gpu());
  check_counted_outputs(gpu);
  check_view_arguments(gpu);
  check_pointer_arguments(gpu);
}

}  // namespace
}  // namespace sluice::testing
