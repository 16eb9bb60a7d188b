// The decisions of the transfer part that are pure functions.

#include <filesystem>
#include <fstream>
#include <set>

#include "copy/copy_engine.hpp"
#include "memory/host_copy.hpp"
#include "support/property.hpp"
#include "transfer/checks.hpp"
#include "transfer/pinning.hpp"
#include "transfer/rig.hpp"
#include "transfer/tile_plan.hpp"

namespace sluice::testing {
namespace {

using namespace detail;
using byte_pairs = std::vector<std::pair<std::byte*, std::byte*>>;

// Never read or written.
std::byte* const arena = reinterpret_cast<std::byte*>(std::uintptr_t{1} << 32);

box_copy pick_box() {
  box_copy box{.width = pick(1, 5), .rows = pick(1, 4), .slices = pick(1, 3)};
  for (box_side* side : {&box.to, &box.from}) {
    side->data = arena + pick(0, 200);
    side->row_pitch = box.width + pick_from<std::size_t>({0, 0, 1, 9});
    side->slice_pitch = side->row_pitch * box.rows + pick_from<std::size_t>({0, 0, 1, 30});
  }
  return box;
}

void append_bytes(byte_pairs& all, const box_copy& box) {
  for_each_row(box, [&](std::byte* to, std::byte* from, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) all.emplace_back(to + i, from + i);
  });
}

TEST(boxes, are_cut_and_simplified_without_changing_a_byte_or_the_order) {
  for_all(500, [] {
    const box_copy box = pick_box();
    byte_pairs expected;
    append_bytes(expected, box);
    const box_copy simple = simplified(box);
    byte_pairs found;
    while (found.size() < box.bytes()) {
      const std::size_t most = pick(1, box.bytes());
      const box_copy part = part_of(simple, found.size(), most);
      must_hold(part.bytes() != 0 && part.bytes() <= most, "a part keeps to its limit");
      append_bytes(found, part);
    }
    must_hold(found == expected, "the parts are the box");
    std::byte* const limit = arena + pick(0, 400);
    const auto below =
        std::ranges::count_if(expected, [&](auto each) { return each.first < limit; });
    must_hold(std::cmp_equal(bytes_below(simple, simple.to, number_of(limit)), below),
              "it counts right");
  });
}

TEST(boxes, overlap_exactly_if_a_written_byte_is_used_twice) {
  for_all(500, [] {
    std::vector<box_copy> boxes(pick(1, 2));
    byte_pairs all;
    for (box_copy& each : boxes) append_bytes(all, each = pick_box());
    std::set<std::byte*> written;
    for (const auto& each : all) written.insert(each.first);
    const bool expected = written.size() != all.size() || std::ranges::any_of(all, [&](auto each) {
                            return written.contains(each.second);
                          });
    must_hold(has_overlap({.boxes = boxes}) == expected, "it agrees with a set of bytes");
  });
}

TEST(host_copies, are_right_at_every_alignment_with_every_kind_of_store) {
  for_all(200, [] {
    const auto width =
        static_cast<vector_width>(pick(0, static_cast<std::size_t>(widest_vectors())));
    const std::size_t count = pick(0, pick_from<std::size_t>({200, 150'000}));
    const std::size_t from = pick(0, 64);
    const std::size_t to = pick(0, 64);
    const bytes source = sample_bytes(from + count, 1);
    bytes target = sample_bytes(to + count + 64, 2);
    bytes expected = target;
    std::copy_n(source.data() + from, count, expected.data() + to);
    pick(0, 3) == 0 ? copy_into_cache(target.data() + to, source.data() + from, count)
                    : copy_bypassing_cache(target.data() + to, source.data() + from, count, width);
    must_hold(target == expected, "it agrees with a plain copy");
  });
}

TEST(host_copies, of_many_ranges_are_right_whatever_their_sizes) {
  for_all(100, [] {
    constexpr std::size_t stride = 9000;
    const std::size_t count = pick(0, 7);
    const bytes source = sample_bytes(count * stride, 1);
    bytes target = sample_bytes(count * stride, 2);
    bytes expected = target;
    std::vector<host_copy> copies;
    for (std::size_t first = 0; first < source.size(); first += stride) {
      const std::size_t from = first + pick(0, 64);
      const std::size_t to = first + pick(0, 64);
      copies.push_back({reinterpret_cast<std::byte*>(&target[to]),
                        reinterpret_cast<const std::byte*>(&source[from]), pick(0, stride - 65)});
      std::copy_n(&source[from], copies.back().bytes, &expected[to]);
    }
    const auto width =
        static_cast<vector_width>(pick(0, static_cast<std::size_t>(widest_vectors())));
    pick_flag() ? copy_all_into_cache(copies) : copy_all_bypassing_cache(copies, width);
    must_hold(target == expected, "it agrees with plain copies");
  });
}

/// Ranges that lie apart in `buffer`, mostly in order, with their like in `outside`.
std::vector<host_copy> pick_ranges(bytes& buffer, bytes& outside) {
  std::vector<host_copy> copies;
  const std::size_t shift = pick(0, 64);
  for (std::size_t first = pick(0, 300); first + shift < buffer.size() && pick(0, 20) != 0;) {
    const std::size_t count =
        std::min(pick(0, pick_from<std::size_t>({100, 5000})), buffer.size() - first - shift);
    copies.push_back({reinterpret_cast<std::byte*>(&outside[first + shift]),
                      reinterpret_cast<const std::byte*>(&buffer[first]), count});
    first += count + pick_from<std::size_t>({0, 0, 70});
  }
  if (pick(0, 4) == 0) std::ranges::reverse(copies);
  return copies;
}

TEST(host_copies, that_refill_a_buffer_overwrite_nothing_before_it_has_left) {
  for_all(300, [] {
    constexpr std::size_t size = 40'000;
    const auto width =
        static_cast<vector_width>(pick(0, static_cast<std::size_t>(widest_vectors())));
    bytes buffer = sample_bytes(size, 1);
    bytes results = sample_bytes(size, 2);
    bytes inputs = sample_bytes(size, 3);
    std::vector<host_copy> leaving = pick_ranges(buffer, results);
    std::vector<host_copy> arriving = pick_ranges(buffer, inputs);
    for (host_copy& each : arriving)
      each = {const_cast<std::byte*>(each.from), each.to, each.bytes};

    const std::pair before(buffer, results);
    for (const auto* const all : {&leaving, &arriving}) {
      for (const host_copy& each : *all) std::copy_n(each.from, each.bytes, each.to);
    }
    const std::pair expected(buffer, results);
    std::ranges::copy(before.first, buffer.begin());
    std::ranges::copy(before.second, results.begin());
    exchange_all(leaving, arriving, width);
    must_hold(std::pair(buffer, results) == expected, "it agrees with plain copies in turn");
  });
}

TEST(turns, let_the_small_pass_and_starve_nobody) {
  std::string names = "HMsu";
  turn_order<char> order;
  order.add({priority::normal, 900, 0}, &names[0]);
  order.add({priority::normal, 50, 1}, &names[1]);
  order.add({priority::normal, 1, 2}, &names[2]);
  const auto next_four = [&] {
    std::string served;
    for (; served.size() < 4; order.end_turn()) served += order.next();
    return served;
  };
  EXPECT_EQ(next_four(), "HsHs");
  order.remove({priority::normal, 1, 2});
  EXPECT_EQ(next_four(), "HMHM");
  order.add({priority::high, 5000, 3}, &names[3]);
  EXPECT_EQ(next_four(), "uuuu");
}

TEST(staging, yields_ever_more_seldom_while_that_loses_time_slices) {
  using namespace std::chrono_literals;
  instant now = clock::now();
  yield_pace yields;
  const auto pause_after = [&](duration absence) {
    yields.note(now, now + absence);
    const instant came_back = now += absence;
    while (!yields.is_due(now)) now += 1ms;
    return now - came_back;
  };
  EXPECT_EQ(pause_after(100us), 0ms);
  for (const auto expected : {0ms, 6ms, 24ms, 96ms, 96ms}) EXPECT_EQ(pause_after(3ms), expected);
  for (int i = 0; i < 8; ++i) EXPECT_EQ(pause_after(100us), 0ms);
  EXPECT_EQ(pause_after(3ms), 0ms);
}

TEST(staging, takes_threads_by_size_and_policy) {
  const auto threads = [](std::size_t size, copy_policy policy) {
    return plan_staging(size, policy, 64 * mib, 8).threads;
  };
  EXPECT_EQ(threads(mib, copy_policy::automatic), 1U);
  EXPECT_EQ(threads(mib, copy_policy::fastest), 4U);
  EXPECT_EQ(threads(1024 * mib, copy_policy::automatic), 8U);
  EXPECT_EQ(threads(1024 * mib, copy_policy::least_cpu), 1U);
  EXPECT_EQ(transfer_thread_cap({}, 64, 32), 8U);
  EXPECT_EQ(transfer_thread_cap({20}, 64, 12), 12U);
  EXPECT_EQ(transfer_thread_cap({20}, 3, 12), 3U);
}

TEST(staging, settles_on_the_faster_stores_and_follows_a_change) {
  using namespace std::chrono_literals;
  store_choice stores(64 * mib);
  for (const bool is_cache_faster : {true, false, true}) {
    int right = 0;
    for (int chunk = 0; chunk < 20'000; ++chunk) {
      const bool is_right = stores.uses_cache() == is_cache_faster;
      stores.note(stores.uses_cache(), 8 * mib, is_right ? 800us : 1000us);
      right += chunk >= 10'000 && is_right ? 1 : 0;
    }
    EXPECT_GT(right, 9700);
  }
}

TEST(pacing, learns_the_rate_of_a_slower_or_faster_link) {
  using namespace std::chrono_literals;
  for (const duration truth : {40us, 1400us}) {
    link_pace pace(copy_direction::to_device);
    const auto guess = [&] { return pace.expected(16 * mib); };
    for (int i = 0; i < 200; ++i) pace.learn(16 * mib, guess() >= truth ? 1 : 2);
    EXPECT_NEAR(guess() / 1.0ns / (truth / 1.0ns), 1, 0.1);
  }
}

TEST(pinning_in_place, takes_only_whole_pages_of_large_dense_boxes) {
  const auto pinned_bytes = [](const box_copy& box) {
    copy_request request;
    request.add(box);
    std::size_t total = 0;
    for (const address_range each : worth_pinning(request)) total += each.bytes;
    return total;
  };
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  EXPECT_EQ(pinned_bytes(flat_box(arena, arena + 16, 500 * mib)), 500 * mib - page);
  EXPECT_EQ(pinned_bytes(flat_box(arena, arena, mib)), 0U);
  EXPECT_EQ(pinned_bytes({{arena, mib}, {arena, 2 * mib}, mib, 500}), 0U);
}

TEST(tile_plans, are_bands_unless_the_halo_makes_squares_cheaper) {
  const tile_plan bands = plan_tiles({{40'000, 40'000}, 1, 4, 4}, {}, 512 * mib);
  EXPECT_EQ(bands.tile.width, 40'000U);
  EXPECT_GE(bands.slots, 3U);
  const tile_plan squares = plan_tiles({{40'000, 40'000}, 200, 4, 4}, {}, 512 * mib);
  EXPECT_EQ(squares.tile.width, squares.tile.height);
  EXPECT_LE(squares.slots * squares.slot_bytes(), 512 * mib);
  EXPECT_EQ(plan_tiles({{9, 9}, SIZE_MAX, 4, 4}, {}, mib).count(), 1U);
}

TEST(placement, prefers_the_cores_of_the_gpus_node) {
  EXPECT_EQ(parse_core_list("0-2,8,10-11"), (core_set{0, 1, 2, 8, 10, 11}));
  for (const char* bad : {"", "3-1", "1,", "1-", "2,1", "0-99999999", "x"}) {
    EXPECT_EQ(parse_core_list(bad), core_set()) << bad;
  }
  const auto nodes =
      std::filesystem::temp_directory_path() / ("sluice-nodes-" + std::to_string(getpid()));
  std::filesystem::create_directories(nodes / "node1");
  std::ofstream(nodes / "node1/cpulist") << "4-7\n";
  EXPECT_EQ(cores_near(1, {0, 5, 6}, nodes), (core_set{5, 6}));
  EXPECT_EQ(cores_near(1, {0, 1}, nodes), (core_set{0, 1}));
  EXPECT_EQ(cores_near(-1, {0, 5}, nodes), (core_set{0, 5}));
  std::filesystem::remove_all(nodes);
}

}  // namespace
}  // namespace sluice::testing
