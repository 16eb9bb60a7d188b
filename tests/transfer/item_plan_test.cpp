#include "transfer/item_plan.hpp"

#include "executor/worker_pool.hpp"
#include "jobs/dispatch/layout.hpp"
#include "memory/pool.hpp"
#include "support/property.hpp"
#include "support/support.hpp"

namespace sluice::testing {
namespace {

/// One list, whose items have sizes and no memory.
class sized_items final : public detail::item_source {
 public:
  explicit sized_items(std::vector<std::size_t> sizes) : sizes_(std::move(sizes)) {}
  std::size_t measure(std::size_t first, std::size_t end,
                      std::span<detail::item_run> runs) const override {
    std::size_t next = first;
    while (next < end && sizes_[next] == sizes_[first]) ++next;
    runs[0] = {detail::round_up(sizes_[first], 64), next - first};
    return 1;
  }
  void find(std::size_t first, std::size_t count, detail::item_range* found) const override {
    static std::byte somewhere;
    for (std::size_t i = 0; i < count; ++i) found[i] = {&somewhere, sizes_[first + i]};
  }
  void pack(std::size_t /*count*/, const detail::item_range* /*on_device*/,
            std::byte* /*table*/) const override {}

 private:
  std::vector<std::size_t> sizes_;
};

constexpr std::size_t table_entry_bytes = 80;

detail::item_plan plan_of(const std::vector<std::size_t>& sizes, detail::item_limits limits) {
  static detail::job_kind kind{.entry_bytes = table_entry_bytes};
  return detail::plan_items({.kind = kind,
                             .shape = {},
                             .lists = {{0, sizes.size(), detail::access::in}},
                             .source = std::make_shared<sized_items>(sizes)},
                            limits);
}

TEST(item_plans, put_every_item_in_one_batch_that_fits_its_slab) {
  for_all(200, [] {
    const auto largest = pick_from<std::size_t>({0, 100, 5000, 3 << 20});
    std::vector<std::size_t> sizes(pick(1, 40));
    for (std::size_t& each : sizes) each = pick(0, largest);
    sizes.resize(pick(sizes.size(), 3000), pick(0, largest));
    const detail::item_limits limits{static_cast<unsigned>(pick(1, 9)),
                                     pick_from<std::size_t>({0, 3000, 100000, 64 << 20})};
    const detail::item_plan plan = plan_of(sizes, limits);

    must_hold(plan.starts.front() == 0 && plan.starts.back() == sizes.size(), "all are covered");
    bool has_batch_of_one = false;
    for (std::size_t batch = 0; batch < plan.batches(); ++batch) {
      must_hold(plan.starts[batch] < plan.starts[batch + 1], "no batch is empty");
      const std::size_t count = plan.starts[batch + 1] - plan.starts[batch];
      std::size_t needed = detail::block_bytes(count * table_entry_bytes);
      for (std::size_t i = 0; i < count; ++i) {
        needed += detail::round_up(sizes[plan.starts[batch] + i], 64);
      }
      must_hold(count <= detail::most_batch_jobs && needed <= plan.slab_bytes, "it fits");
      has_batch_of_one = has_batch_of_one || count == 1;
    }
    must_hold(plan.slab_bytes % 256 == 0, "slabs are aligned");
    must_hold(plan.runners >= 1 && plan.runners <= limits.threads && plan.runners <= plan.batches(),
              "each runner has a thread and a batch");
    must_hold(plan.bytes() <= limits.bytes || (plan.runners == 1 && has_batch_of_one),
              "only a large item takes it over its memory");
  });
}

TEST(item_plans, use_every_thread_and_full_slabs_where_memory_allows) {
  const detail::item_plan plan =
      plan_of(std::vector<std::size_t>(10000, 8192), {8, 64 << 20, nullptr, 300 << 20});
  EXPECT_EQ(plan.runners, 8U);
  EXPECT_EQ(plan.starts[1], 506U);
}

TEST(item_plans, keep_slabs_to_a_third_of_the_shared_cache_but_no_smaller_than_2_mib) {
  const std::vector<std::size_t> sizes(10000, 8192);
  EXPECT_EQ(plan_of(sizes, {8, 64 << 20, nullptr, 144 << 20}).starts[1], 380U);
  EXPECT_EQ(plan_of(sizes, {8, 64 << 20, nullptr, 32 << 20}).starts[1], 253U);
  EXPECT_EQ(plan_of(sizes, {8, 64 << 20, nullptr, 0}).starts[1], 253U);
}

TEST(item_plans, are_long_with_many_bytes_for_each_of_several_runners) {
  const std::vector<std::size_t> many(40000, 8192);
  EXPECT_TRUE(plan_of(many, {8, 64 << 20}).is_long());
  EXPECT_FALSE(plan_of(many, {1, 64 << 20}).is_long());
  EXPECT_FALSE(plan_of(std::vector<std::size_t>(4000, 8192), {8, 64 << 20}).is_long());
}

TEST(item_plans, open_a_long_list_with_uneven_batches) {
  const detail::item_plan plan =
      plan_of(std::vector<std::size_t>(40000, 8192), {8, 64 << 20, nullptr, 300 << 20});
  std::vector<std::size_t> counts(9);
  for (std::size_t i = 0; i < counts.size(); ++i) counts[i] = plan.starts[i + 1] - plan.starts[i];
  EXPECT_EQ(counts, (std::vector<std::size_t>{63, 443, 126, 380, 189, 317, 253, 253, 506}));
}

TEST(item_plans, share_a_short_list_among_all_threads) {
  const detail::item_plan plan = plan_of(std::vector<std::size_t>(1100, 8192), {8, 64 << 20});
  EXPECT_EQ(plan.runners, 8U);
  EXPECT_EQ(plan.starts[1], 127U);
}

TEST(item_plans, are_the_same_when_workers_help_to_measure_and_name_the_first_bad_item) {
  detail::worker_pool workers({.workers = 3, .max_threads = 4});
  workers.start({});
  for_all(20, [&] {
    std::vector<std::size_t> sizes;
    for (std::size_t runs = pick(1, 8); runs > 0; --runs) {
      sizes.resize(sizes.size() + pick(1, 40'000), pick(0, 9000));
    }
    const detail::item_plan alone = plan_of(sizes, {4, 64 << 20});
    const detail::item_plan helped = plan_of(sizes, {4, 64 << 20, &workers});
    must_hold(helped.starts == alone.starts && helped.slab_bytes == alone.slab_bytes &&
                  helped.largest_item == alone.largest_item,
              "the plans are the same");
  });
  std::vector<std::size_t> sizes(100'000, 64);
  sizes[70'000] = sizes[99'999] = SIZE_MAX;
  EXPECT_TRUE(is_error(error_from([&] { plan_of(sizes, {4, 64 << 20, &workers}); }),
                       errc::invalid_argument, "index 70000"));
  workers.stop();
}

TEST(item_plans, refuse_a_size_that_overflows) {
  EXPECT_TRUE(is_error(error_from([] { plan_of({10, SIZE_MAX - 100, 10}, {8, 64 << 20}); }),
                       errc::invalid_argument, "index 1 has a size in bytes that overflows"));
}

}  // namespace
}  // namespace sluice::testing
