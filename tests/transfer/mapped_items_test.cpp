// for_each_item() with a kernel that fetches and returns its items, on a stand-in for the GPU.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>

#include "runtime/runtime_state.hpp"
#include "support/scripted_driver.hpp"
#include "transfer/item_grid.hpp"
#include "transfer/sample_items.hpp"

namespace sluice::testing {
namespace {

std::atomic<int> launches{0};
std::atomic<int> tables_fetched{0};

/// Does on the host what the GPU's batch kernel does with mapped memory.
template <class Entry>
void launch_as_on_gpu(const detail::batch_launch& batch) {
  ASSERT_NE(batch.pinned, nullptr);
  const auto copy = [](std::byte* to, const std::byte* from, detail::slab_extent part) {
    std::copy_n(from + part.offset, part.bytes, to + part.offset);
  };
  ++launches;
  if (batch.table != batch.device) {
    ++tables_fetched;
    if (batch.most_blocks != 0) copy(batch.device, batch.pinned, {0, batch.jobs * sizeof(Entry)});
  }
  // Backwards, since blocks run in any order.
  for (unsigned block = batch.jobs; block-- > 0;) {
    const Entry entry = static_cast<const Entry*>(batch.table)[block];
    copy(batch.device, batch.pinned, entry.placement.in);
    copy(batch.device, batch.pinned, entry.placement.inout);
    entry.call(lanes(nullptr, 0));
    copy(batch.pinned, batch.device, entry.placement.inout);
    copy(batch.pinned - entry.placement.outputs_moved_by, batch.device, entry.placement.out);
  }
}

struct split_item {
  void operator()(lanes threads, span<std::uint32_t> low, span<const std::uint32_t> from,
                  span<std::uint32_t> changed, span<std::uint32_t> high) const {
    std::fill(low.begin(), low.end(), from[0]);
    std::fill(high.begin(), high.end(), from[from.size() - 1]);
    transform_batch()(threads, changed);
  }
};

/// Returns how many copies the driver made.
template <unsigned StridingBlocks = 64, class Kernel, class... Lists>
long run_as_on_gpu(const runtime_options& options, Kernel kernel, const Lists&... lists) {
  const auto driver = std::make_shared<scripted_driver>();
  driver->reported.device.back_end = back_end::cuda;
  runtime gpu(options, driver);
  detail::item_order order =
      detail::typed_item_source<Kernel, Lists...>::order(batched(kernel), lists...);
  order.kind.launch_batch =
      &launch_as_on_gpu<detail::batch_entry<Kernel, detail::view_of<Lists>...>>;
  order.kind.striding_blocks = [](batch_shape /*shape*/) { return StridingBlocks; };
  launches = tables_fetched = 0;
  const long copies = driver->copies;
  detail::job* const record = detail::new_item_job(job_options(), std::move(order));
  EXPECT_EQ(code_of(detail::submit_job(gpu, record)), std::nullopt);
  return driver->copies - copies;
}

TEST(mapped_items, need_no_copy_by_the_driver) {
  std::vector<words> changed = sample_items(2000, 200, 300);
  const std::vector<words> expected = each_transformed(changed);
  // Some items' outputs fit over their inputs, and others' do not.
  const std::vector<words> from = sample_items(changed.size(), 1, 1200);
  std::vector<words> low = sample_items(changed.size(), 0, 700);
  std::vector<words> high = sample_items(changed.size(), 1, 500);
  EXPECT_EQ(run_as_on_gpu(small_slabs(), split_item(), out_each(low), in_each(from),
                          inout_each(changed), out_each(high)),
            0);
  EXPECT_TRUE(changed == expected);
  for (std::size_t i = 0; i < from.size(); ++i) {
    ASSERT_EQ(low[i], words(low[i].size(), from[i].front()));
    ASSERT_EQ(high[i], words(high[i].size(), from[i].back()));
  }
}

struct reverse_item {
  void operator()(lanes /*threads*/, span<const std::uint32_t> from, span<std::uint32_t> to) const {
    std::reverse_copy(from.begin(), from.end(), to.begin());
  }
};

TEST(mapped_items, take_the_place_of_results_only_once_those_have_left) {
  // Batches whose items are all of one size share a table.
  for (const std::size_t least : {0, 2999, 3000}) {
    std::vector<words> from = sample_items(600, least, 3000);
    std::vector<words> to;
    to.reserve(from.size());
    for (const words& each : from) to.emplace_back(each.size());
    EXPECT_EQ(run_as_on_gpu(small_slabs(), reverse_item(), in_each(from), out_each(to)), 0);
    for (words& each : from) std::ranges::reverse(each);
    EXPECT_TRUE(to == from) << least;
  }
}

TEST(mapped_items, of_a_long_list_all_come_back) {
  runtime_options options;
  options.transfer_threads = 2;
  // 46 MiB for each of two runners, which makes the plan long.
  std::vector<words> from = sample_items(4000, 3000, 3000);
  std::vector<words> to(from.size(), words(3000));
  EXPECT_EQ(run_as_on_gpu(options, reverse_item(), in_each(from), out_each(to)), 0);
  for (words& each : from) std::ranges::reverse(each);
  EXPECT_TRUE(to == from);
}

TEST(mapped_items, of_one_size_have_their_table_fetched_once_for_each_slab) {
  runtime_options options = small_slabs();
  options.transfer_threads = 1;
  const std::vector<words> from = sample_items(2000, 3000, 3000);
  std::vector<words> to(from.size(), words(3000));
  run_as_on_gpu(options, reverse_item(), in_each(from), out_each(to));
  EXPECT_GT(launches, 10);
  // Two slabs, and a last batch that may be shorter.
  EXPECT_LE(tables_fetched, 3);

  // Only the striding kernel leaves its table on the device.
  run_as_on_gpu<0>(options, reverse_item(), in_each(from), out_each(to));
  EXPECT_EQ(tables_fetched, launches);
}

TEST(mapped_items, of_one_size_are_laid_out_anew_around_one_that_differs_in_any_list) {
  constexpr std::size_t count = 900;
  std::vector<words> changed = sample_items(count, 1000, 1000);
  std::vector<words> from = sample_items(count, 1000, 1000);
  std::vector<words> low(count, words(300));
  std::vector<words> high(count, words(300));
  // By so little that the batches keep their number of items.
  changed[250].pop_back();
  from[451].pop_back();
  low[652].pop_back();
  high[803].push_back(0);
  const std::vector<words> expected = each_transformed(changed);
  run_as_on_gpu(small_slabs(), split_item(), out_each(low), in_each(from), inout_each(changed),
                out_each(high));
  EXPECT_TRUE(changed == expected);
  for (std::size_t i = 0; i < count; ++i) {
    ASSERT_EQ(low[i], words(low[i].size(), from[i].front())) << i;
    ASSERT_EQ(high[i], words(high[i].size(), from[i].back())) << i;
  }
}

/// The blocks of one of 8 runners' launches, after its batches have run for those times.
unsigned blocks_after(const std::vector<int>& microseconds,
                      unsigned (*striding_blocks)(batch_shape)) {
  const detail::job_kind kind{.striding_blocks = striding_blocks};
  detail::item_grid grid(8, 4 << 20);
  for (const int each : microseconds) grid.note_running(std::chrono::microseconds(each));
  return grid.most_blocks(kind, {});
}

TEST(item_grids, take_a_share_of_the_gpu_until_the_kernel_is_slower_than_the_link) {
  const auto on_gpu = [](batch_shape /*shape*/) { return 525U; };
  EXPECT_EQ(blocks_after({}, on_gpu), 66U);
  EXPECT_EQ(blocks_after({400, 900}, on_gpu), 66U);
  EXPECT_EQ(blocks_after({1000, 400}, on_gpu), detail::item_grid::unlimited);
}

TEST(item_grids, never_choose_a_striding_kernel_that_cannot_run) {
  EXPECT_EQ(blocks_after({1000}, nullptr), 0U);
  EXPECT_EQ(blocks_after({1000}, [](batch_shape /*shape*/) { return 0U; }), 0U);
}

}  // namespace
}  // namespace sluice::testing
