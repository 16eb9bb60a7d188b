#include "support/gpu_support.cuh"
#include "transfer/item_checks.hpp"

namespace sluice::testing {
namespace {

using items_on_gpu = gpu_test;

TEST_F(items_on_gpu, may_be_of_any_number_and_size) {
  runtime gpu(on_gpu());
  check_items_of_any_number_and_size(gpu);
}

TEST_F(items_on_gpu, fit_a_small_budget_and_one_stream) {
  runtime gpu({.back_end = back_end::cuda, .pinned_budget_bytes = 4 << 20, .streams = 1});
  check_mixed_items(gpu, 4000, 1500, 700);
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST_F(items_on_gpu, may_write_to_device_memory) {
  runtime gpu(on_gpu());
  check_items_that_write_to_device_memory(gpu);
}

TEST_F(items_on_gpu, a_kernel_that_fetches_its_items_returns_them_batch_after_batch) {
  runtime gpu(on_gpu());
  std::vector<words> items = sample_items(20000, 1024, 1024);
  const std::vector<words> expected = each_transformed(items);
  for_each_item(gpu, batched(transform_batch()), inout_each(items)).get();
  EXPECT_TRUE(items == expected);
}

}  // namespace
}  // namespace sluice::testing
