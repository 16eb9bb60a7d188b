// for_each_item() with a kernel that fetches and returns its items, on a stand-in for the GPU.

#include <algorithm>
#include <memory>

#include "runtime/runtime_state.hpp"
#include "support/scripted_driver.hpp"
#include "transfer/item_batch.hpp"
#include "transfer/sample_items.hpp"

namespace sluice::testing {
namespace {

/// Does on the host what the GPU's batch kernel does, and at once.
template <class Entry>
void launch_as_on_gpu(const detail::batch_launch& batch) {
  const auto copy = [](std::byte* to, const std::byte* from, detail::slab_extent part) {
    std::copy_n(from + part.offset, part.bytes, to + part.offset);
  };
  // Backwards, since blocks run in any order.
  for (unsigned block = batch.jobs; block-- > 0;) {
    const Entry entry = static_cast<const Entry*>(batch.table)[block];
    if (batch.pinned == nullptr) {
      entry.call(lanes(nullptr, 0));
      continue;
    }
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

template <class Kernel, class... Lists>
detail::item_order order_as_on_gpu(Kernel kernel, const Lists&... lists) {
  detail::item_order order =
      detail::typed_item_source<Kernel, Lists...>::order(batched(kernel), lists...);
  order.kind.launch_batch =
      &launch_as_on_gpu<detail::batch_entry<Kernel, detail::view_of<Lists>...>>;
  return order;
}

/// Returns how many copies the driver made.
template <class Kernel, class... Lists>
long run_as_on_gpu(const runtime_options& options, Kernel kernel, const Lists&... lists) {
  const auto driver = std::make_shared<scripted_driver>();
  driver->reported.device.back_end = back_end::cuda;
  runtime gpu(options, driver);
  const long copies = driver->copies;
  detail::job* const record =
      detail::new_item_job(job_options(), order_as_on_gpu(kernel, lists...));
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

/// Its copies are in order with the launches of launch_as_on_gpu().
class copying_at_once final : public scripted_driver {
 public:
  status copy(void* to, const void* from, std::size_t bytes,
              detail::stream_handle /*stream*/) override {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
    ++copies;
    return status::ok;
  }
};

/// Takes the items through one slab in two batches, and asks for the copy engines. Returns how many
/// copies the driver made for each batch.
template <class Kernel, class... Lists>
long run_by_copy_engines(Kernel kernel, const Lists&... lists) {
  const auto driver = std::make_shared<copying_at_once>();
  driver->reported.device.back_end = back_end::cuda;
  runtime gpu({}, driver);
  const detail::item_order order = order_as_on_gpu(kernel, lists...);
  std::vector<std::byte> pinned(8 << 20);
  std::vector<std::byte> device(pinned.size());
  detail::item_batch batch(gpu.state().shared->device(), order,
                           {pinned.data(), device.data(), pinned.size()});
  const std::size_t half = order.lists.front().items / 2;
  const long copies = driver->copies;
  for (const std::size_t first : {std::size_t{0}, half}) {
    first == 0 ? batch.fill(first, half) : batch.drain_and_fill(first, half);
    batch.launch(nullptr, 1, {}, detail::item_route::copy_engines);
    EXPECT_FALSE(batch.enqueue_downloads(nullptr));
    EXPECT_FALSE(batch.failure().has_value());
  }
  batch.drain();
  return (driver->copies - copies) / 2;
}

TEST(mapped_items, go_by_the_copy_engines_if_their_batch_is_large_and_its_results_lie_together) {
  struct shape {
    std::size_t items, low_words;
    long copies;
  };
  // Outputs that just cover their inputs, that do not fit over them, that would leave gaps, and
  // few.
  for (const shape each : {shape{600, 768, 3}, {600, 900, 2}, {600, 100, 0}, {20, 768, 0}}) {
    std::vector<words> changed = sample_items(each.items, 400, 600);
    const std::vector<words> expected = each_transformed(changed);
    const std::vector<words> from = sample_items(each.items, 1024, 1024);
    std::vector<words> low(each.items, words(each.low_words));
    std::vector<words> high(each.items, words(256));
    EXPECT_EQ(run_by_copy_engines(split_item(), out_each(low), in_each(from), inout_each(changed),
                                  out_each(high)),
              each.copies);
    EXPECT_TRUE(changed == expected);
    for (std::size_t i = 0; i < each.items; ++i) {
      ASSERT_EQ(low[i], words(each.low_words, from[i].front())) << i;
      ASSERT_EQ(high[i], words(256, from[i].back())) << i;
    }
  }
}

TEST(mapped_items, of_many_sizes_come_back_over_their_inputs_by_the_copy_engines) {
  std::vector<words> from = sample_items(800, 0, 3000);
  std::vector<words> to = from;
  EXPECT_EQ(run_by_copy_engines(reverse_item(), in_each(from), out_each(to)), 2);
  for (words& each : from) std::ranges::reverse(each);
  EXPECT_TRUE(to == from);
}

TEST(item_routes, change_to_the_copy_engines_once_most_batches_were_waited_for_and_while_quick) {
  using enum detail::item_route;
  constexpr std::chrono::microseconds quick(800);
  detail::item_route_policy policy;
  for (const bool waited : {true, true, false, false, false, true}) {
    policy.note_batch(waited, quick);
    EXPECT_EQ(policy.next(), kernel);
  }
  for (const bool waited : {true, false, false, false}) {
    policy.note_batch(waited, quick);
    EXPECT_EQ(policy.next(), copy_engines);
  }
  policy.note_batch(true, std::chrono::milliseconds(20));
  EXPECT_EQ(policy.next(), kernel);
}

}  // namespace
}  // namespace sluice::testing
