// The parts of `sluice run` that call no driver.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "dropin/block_cache.hpp"
#include "dropin/copy_request.hpp"
#include "dropin/page_filler.hpp"
#include "dropin/settings.hpp"
#include "dropin/wait_habit.hpp"

namespace sluice::dropin {
namespace {

using namespace std::chrono_literals;
using detail::duration;

TEST(run_settings, survive_the_environment) {
  settings given{.prints_statistics = true, .first_pid = 77, .json_path = "/a,b/stats,json=c"};
  given.set(remedy::waits, false);
  given.set(remedy::one_context, true);
  EXPECT_EQ(parse_settings(format_settings(given)), given);
  EXPECT_EQ(parse_settings(""), settings{});
  EXPECT_EQ(parse_settings(",-,turbo,-pool").unknown_item, "-");
  EXPECT_FALSE(parse_settings(",-,turbo,-pool").has(remedy::pool));
}

TEST(block_cache, reuses_the_newest_block_of_exactly_the_shape) {
  block_cache blocks;
  const block_shape shape{.bytes = 100};
  for (const CUdeviceptr address : {1000, 2000}) blocks.keep({address, shape});
  EXPECT_EQ(blocks.kept_bytes(nullptr, block_kind::device), 200U);
  EXPECT_FALSE(blocks.take_kept({.bytes = 99}));
  EXPECT_FALSE(blocks.take_kept({.kind = block_kind::pinned, .bytes = 100}));
  EXPECT_EQ(blocks.take_kept(shape)->address, 2000U);
  EXPECT_FALSE(blocks.take_kept_holding(1100));
  EXPECT_EQ(blocks.take_kept_holding(1099)->address, 1000U);
  EXPECT_EQ(blocks.kept_count(), 0U);
}

TEST(block_cache, offers_the_oldest_deferred_block_until_it_is_taken) {
  block_cache blocks;
  const block_shape shape{.bytes = 100};
  for (const CUdeviceptr address : {3000, 1000, 2000}) {
    blocks.keep({.address = address, .shape = shape, .mark = 1});
  }
  blocks.put_back(*blocks.take_kept(shape));
  EXPECT_EQ(blocks.take_kept(shape)->address, 3000U);
  EXPECT_EQ(blocks.take_kept(shape)->address, 1000U);
  blocks.forget(nullptr);
  EXPECT_FALSE(blocks.take_kept(shape));
}

TEST(copy_request, leaves_sizes_that_do_not_fit_to_the_driver) {
  const CUDA_MEMCPY2D good{.srcXInBytes = 4,
                           .srcY = 2,
                           .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = 4096,
                           .srcPitch = 100,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = 65536,
                           .dstPitch = 96,
                           .WidthInBytes = 96,
                           .Height = 3};
  const auto request = pitched_request(good);
  ASSERT_TRUE(request);
  EXPECT_TRUE(request->may_be_download && !request->may_be_upload);
  EXPECT_EQ(request->box.end_of(request->box.from), 4096U + 4 * 100 + 4 + 96);
  for (const auto field :
       {&CUDA_MEMCPY2D::srcXInBytes, &CUDA_MEMCPY2D::srcY, &CUDA_MEMCPY2D::Height,
        &CUDA_MEMCPY2D::dstPitch, &CUDA_MEMCPY2D::WidthInBytes}) {
    CUDA_MEMCPY2D wrong = good;
    wrong.*field = SIZE_MAX - 1;
    EXPECT_FALSE(pitched_request(wrong));
  }
  EXPECT_FALSE(flat_request(4096, 8192, SIZE_MAX, true, true));
}

TEST(page_filler, makes_the_pages_of_its_range_and_no_others) {
  const auto page = static_cast<std::size_t>(getpagesize());
  constexpr std::size_t mib = 1 << 20, mapped = 32 * mib;
  void* const memory =
      mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, mapped, MADV_NOHUGEPAGE);
  if (madvise(memory, 0, 23) != 0) GTEST_SKIP() << "needs MADV_POPULATE_WRITE";
  const auto resident_bytes = [&] {
    std::vector<unsigned char> is_resident(mapped / page);
    mincore(memory, mapped, is_resident.data());
    return page * std::ranges::count(is_resident, 1);
  };
  const std::uintptr_t begin = detail::number_of(memory) + mib + 5;
  page_filler pages(begin, begin + 24 * mib);
  pages.keep_ahead_of(begin);
  EXPECT_GE(resident_bytes(), 16 * mib);
  EXPECT_LE(resident_bytes(), 18 * mib);
  pages.keep_ahead_of(begin + 23 * mib);
  EXPECT_EQ(resident_bytes(), 24 * mib + page);
  munmap(memory, mapped);
}

TEST(wait_habit, stops_missing_a_long_wait_that_recurs) {
  wait_habit habit;
  int missed = 0;
  for (int i = 1; i <= 1000; ++i) {
    const bool is_long = i % 50 == 0;
    missed += is_long && habit.leaves_it_to_driver() ? 1 : 0;
    habit.note(is_long ? 20ms : 0ms, false);
  }
  EXPECT_EQ(missed, 1);
  for (int i = 0; i < 100; ++i) habit.note(20us, false);
  EXPECT_TRUE(habit.leaves_it_to_driver());
}

struct simulated_wait {
  duration added{};
  duration spun{};
};

simulated_wait wait_on_fake_clock(length_history& history, duration length) {
  constexpr duration latency = 20us;
  const poll_plan plan(history, latency);
  simulated_wait result;
  duration age{};
  duration last_busy{};
  while (age < length) {
    last_busy = age;
    const duration delay = plan.delay(age);
    if (delay == 0us) result.spun += 1us;
    age += delay == 0us ? 1us : delay + latency;
  }
  plan.learn(history, last_busy, age);
  result.added = age - length;
  return result;
}

TEST(poll_plan, adds_nothing_to_a_short_wait_and_a_small_share_to_any_other) {
  for (duration length = 10us; length < 1s; length = length * 5 / 4) {
    length_history history;
    for (int round = 0; round < 12; ++round) {
      const duration most = length < long_wait ? 1us : length / 32 + 20us;
      EXPECT_LE(wait_on_fake_clock(history, length).added, most) << length.count();
    }
  }
}

TEST(poll_plan, hardly_spins_in_a_long_wait_that_recurs) {
  length_history history;
  for (int round = 0; round < 2; ++round) wait_on_fake_clock(history, 20ms);
  for (int round = 0; round < 20; ++round) EXPECT_LE(wait_on_fake_clock(history, 20ms).spun, 60us);
}

}  // namespace
}  // namespace sluice::dropin
