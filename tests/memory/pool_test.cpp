#include "memory/pool.hpp"

#include <algorithm>
#include <map>
#include <thread>

#include "support/property.hpp"
#include "support/scripted_driver.hpp"
#include "support/support.hpp"

namespace sluice::testing {
namespace {

using detail::block_bytes;
using detail::memory_kind;
using detail::pool;
using detail::status;

constexpr std::size_t mebibyte = std::size_t{1} << 20;

// Half of them recur, as a steady flow's do.
std::size_t pick_size() {
  return pick_flag() ? pick(1, 3) * 4096 : pick(1, std::size_t{1} << pick(0, 23));
}

void take_and_give_at_random() {
  const std::size_t one_in = pick(2, 50);
  std::size_t calls = 0;
  scripted_driver driver([&](std::string_view call) {
    return call == "allocate" && ++calls % one_in == 0 ? status::out_of_memory : status::ok;
  });
  driver.reported.granularity = pick_from<std::size_t>({4096, 2 * mebibyte});
  pool memory(driver, pick_flag() ? memory_kind::device : memory_kind::pinned,
              pick(1, 256) * mebibyte);
  std::map<std::byte*, std::size_t> live;
  std::size_t live_bytes = 0;
  for (std::size_t steps = pick(1, 200); steps > 0; --steps) {
    const std::size_t action = pick(0, 9);
    if (action == 9) {
      memory.trim();
    } else if (action >= 5 && !live.empty()) {
      const auto given = std::next(live.begin(), static_cast<long>(pick(0, live.size() - 1)));
      memory.give(given->first, given->second);
      live_bytes -= given->second;
      live.erase(given);
    } else {
      const std::size_t wanted = pick_size();
      const std::size_t bytes = block_bytes(wanted);
      must_hold(bytes >= wanted && (wanted < (64 << 10) || bytes - wanted <= wanted / 8), "waste");
      std::byte* block = nullptr;
      must_hold(memory.take(bytes, block) == status::ok, "one refusal is retried");
      must_hold(reinterpret_cast<std::uintptr_t>(block) % 256 == 0, "alignment");
      // Under AddressSanitizer this shows that the block lies in a segment.
      block[0] = block[bytes - 1] = std::byte{1};
      const auto above = live.lower_bound(block);
      must_hold(above == live.end() || block + bytes <= above->first, "no overlap above");
      must_hold(
          above == live.begin() || std::prev(above)->first + std::prev(above)->second <= block,
          "no overlap below");
      live.emplace(block, bytes);
      live_bytes += bytes;
    }
    must_hold(memory.statistics().live_bytes == live_bytes, "live bytes are counted");
  }
  for (const auto& [block, bytes] : live) memory.give(block, bytes);
  memory.trim();
  must_hold(memory.statistics().cached_bytes == 0 && driver.live_allocations == 0,
            "nothing is lost");
  must_hold(driver.unbound_calls == 0, "the thread is bound");
}

TEST(pools, never_overlap_lose_or_waste) { for_all(150, take_and_give_at_random); }

TEST(pools, never_join_segments_that_happen_to_be_neighbours) {
  std::vector<std::byte> memory(3072);
  detail::arena blocks;
  for (std::size_t at = 0; at < memory.size(); at += 1024) blocks.add({&memory[at], 1024}, 1024);
  for (const std::size_t at : {0, 2048, 1024}) blocks.give(&memory[at], 1024);
  EXPECT_EQ(blocks.take(1280), nullptr);
  std::vector<detail::segment> unused;
  blocks.list_unused(unused);
  EXPECT_EQ(unused.size(), 3U);
}

TEST(pools, reuse_memory_without_the_driver) {
  scripted_driver driver;
  pool memory(driver, memory_kind::device, 1024 * mebibyte);
  for (std::size_t i = 100; i > 0; --i) {
    std::byte* block = nullptr;
    ASSERT_EQ(memory.take(i * 4096, block), status::ok);
    memory.give(block, i * 4096);
  }
  EXPECT_EQ(memory.statistics().growths, 1U);
}

TEST(pools, join_the_blocks_that_came_back_last_before_they_grow) {
  scripted_driver driver;
  pool memory(driver, memory_kind::pinned, 1024 * mebibyte);
  std::vector<std::byte*> blocks(8);  // They fill a segment.
  for (std::byte*& each : blocks) ASSERT_EQ(memory.take(mebibyte, each), status::ok);
  for (std::byte* each : blocks) memory.give(each, mebibyte);
  std::byte* larger = nullptr;
  ASSERT_EQ(memory.take(4 * mebibyte, larger), status::ok);
  EXPECT_EQ(memory.statistics().growths, 1U);
  memory.give(larger, 4 * mebibyte);
  EXPECT_EQ(memory.unused_segments().size(), 1U);
}

TEST(pools, return_unused_segments_before_they_grow_past_the_budget) {
  scripted_driver driver;
  pool memory(driver, memory_kind::pinned, 16 * mebibyte);
  for (std::size_t bytes = 4096; bytes <= 16 * mebibyte; bytes += bytes / 2 / 256 * 256) {
    std::byte* block = nullptr;
    ASSERT_EQ(memory.take(bytes, block), status::ok);
    EXPECT_LE(memory.statistics().live_bytes + memory.statistics().cached_bytes, 16 * mebibyte);
    memory.give(block, bytes);
  }
}

TEST(pools, do_not_let_a_block_hold_on_to_a_far_larger_segment) {
  scripted_driver driver;
  pool memory(driver, memory_kind::device, 256 * mebibyte);
  std::byte* large = nullptr;
  std::byte* kept = nullptr;
  ASSERT_EQ(memory.take(200 * mebibyte, large), status::ok);
  memory.give(large, 200 * mebibyte);
  ASSERT_EQ(memory.take(17 * mebibyte, kept), status::ok);
  ASSERT_EQ(memory.take(200 * mebibyte, large), status::ok);
  EXPECT_EQ(memory.statistics().cached_bytes, 0U);
  memory.give(large, 200 * mebibyte);
  memory.give(kept, 17 * mebibyte);
}

// A driver whose next call of that name, once armed, waits at a gate.
struct slow_call {
  explicit slow_call(std::string_view name)
      : driver(std::make_shared<scripted_driver>([this, name](std::string_view call) {
          if (call == name && is_armed.exchange(false)) held.pass();
          return status::ok;
        })) {}

  gate held;
  std::atomic<bool> is_armed{false};
  std::shared_ptr<scripted_driver> driver;
};

TEST(pools, serve_other_threads_while_one_waits_for_the_driver) {
  for (const std::string_view name : {"allocate", "release"}) {
    slow_call call{name};
    runtime gpu(on_host(), call.driver);
    const device_buffer<char> keeps_device_segment(gpu, 1);
    const host_buffer<char> keeps_pinned_segment(gpu, 1);
    call.is_armed = true;
    const std::jthread grower([&] {
      static_cast<void>(host_buffer<char>(gpu, 64 * mebibyte));
      gpu.trim();
    });
    call.held.await_arrivals(1);
    EXPECT_EQ(gpu.submit(transform_on_host(), inout(words(9, 1))).get(), words(9, 4));
    call.held.open();
  }
}

TEST(pools, keep_what_jobs_use_during_a_long_release) {
  slow_call release{"release"};
  runtime gpu(on_host(), release.driver);
  const auto run_job = [&] {
    const words data = sample_words(1 << 16);
    EXPECT_EQ(gpu.run(transform_on_host(), inout(words(data))), all_transformed(data));
  };
  run_job();
  const auto needed = gpu.statistics();
  ASSERT_GT(needed.device.cached_bytes, 0U);
  static_cast<void>(host_buffer<char>(gpu, 64 * mebibyte));

  release.is_armed = true;
  std::jthread trimmer([&] { gpu.trim(); });
  release.held.await_arrivals(1);
  run_job();
  release.held.open();
  trimmer.join();

  const auto after = gpu.statistics();
  EXPECT_EQ(after.device.growths, needed.device.growths);
  EXPECT_EQ(after.pinned.growths, needed.pinned.growths + 1);
  EXPECT_EQ(after.device.cached_bytes, needed.device.cached_bytes);
  EXPECT_EQ(after.pinned.cached_bytes, needed.pinned.cached_bytes);
  gpu.trim();
  EXPECT_EQ(release.driver->live_allocations, 0);
}

TEST(pools, whose_release_stalls_are_trimmed_only_when_no_job_runs) {
  const auto driver = std::make_shared<scripted_driver>();
  driver->reported.device_release_stalls = true;
  runtime gpu(on_host(), driver);
  static_cast<void>(device_buffer<char>(gpu, 1));
  static_cast<void>(host_buffer<char>(gpu, 1));
  gate kernel;
  auto running = gpu.submit(hold_on_host{&kernel});
  gpu.trim();
  EXPECT_GT(gpu.statistics().device.cached_bytes, 0U);
  EXPECT_EQ(gpu.statistics().pinned.cached_bytes, 0U);
  kernel.open();
  running.get();
  gpu.trim();
  EXPECT_EQ(gpu.statistics().device.cached_bytes, 0U);
}

TEST(pools, whose_release_stalls_are_spared_if_a_job_starts_during_the_trim) {
  slow_call release{"release"};
  release.driver->reported.device_release_stalls = true;
  runtime gpu(on_host(), release.driver);
  static_cast<void>(device_buffer<char>(gpu, 48 * mebibyte));
  static_cast<void>(host_buffer<char>(gpu, 64 * mebibyte));
  release.is_armed = true;
  std::jthread trimmer([&] { gpu.trim(); });
  release.held.await_arrivals(1);
  gate kernel;
  auto running = gpu.submit(hold_on_host{&kernel});
  release.held.open();
  trimmer.join();
  EXPECT_GE(gpu.statistics().device.cached_bytes, 48 * mebibyte);
  kernel.open();
  running.get();
}

}  // namespace
}  // namespace sluice::testing
