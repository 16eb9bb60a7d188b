// What the mover does when the link is busy, memory is short or the driver fails. The host back end
// lets a test hold each of these still.

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>

#include "copy/tuning.hpp"
#include "system/placement.hpp"
#include "transfer/rig.hpp"

namespace sluice::testing {
namespace {

using detail::status;

/// Notes each chunk, and holds those that are larger than a size behind a gate.
class watched_link final : public scripted_driver {
 public:
  status copy(void* to, const void* from, std::size_t size, detail::stream_handle stream) override {
    if (size > held_above) inner_->enqueue_on_host(stream, [this] { held.pass(); });
    return scripted_driver::copy(to, from, size, stream);
  }

  status copy_boxes(std::span<const detail::box_copy> boxes,
                    detail::stream_handle stream) override {
    std::size_t size = 0;
    for (const detail::box_copy& each : boxes) size += each.bytes();
    {
      const std::lock_guard lock(mutex_);
      sizes_.push_back(size);
    }
    if (inner_->query(stream) != status::ok) ++given_to_a_busy_stream;
    if (size > held_above) inner_->enqueue_on_host(stream, [this] { held.pass(); });
    return scripted_driver::copy_boxes(boxes, stream);
  }

  std::vector<std::size_t> sizes() {
    const std::lock_guard lock(mutex_);
    return sizes_;
  }

  gate held;
  std::size_t held_above = SIZE_MAX;
  std::atomic<int> given_to_a_busy_stream{0};

 private:
  std::mutex mutex_;
  std::vector<std::size_t> sizes_;
};

/// The transfer threads of this process, and how often each has slept.
std::map<pid_t, std::string> transfer_threads() {
  std::map<pid_t, std::string> found;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream file(task.path() / "status");
    std::string line;
    if (!std::getline(file, line) || !line.ends_with("sluice-copy")) continue;
    while (std::getline(file, line) && !line.starts_with("voluntary_ctxt")) {
    }
    found[std::stoi(task.path().filename())] = line;
  }
  return found;
}

/// Has every copy go through the engine, since its submitter may not spin.
runtime_options without_inline_copies() {
  runtime_options options = on_host();
  options.wait = wait_mode::sleep;
  return options;
}

TEST(sharing, a_small_copy_passes_a_huge_one_and_a_download_runs_beside_it) {
  const auto link = std::make_shared<watched_link>();
  link->held_above = mib;
  runtime gpu(without_inline_copies(), link);
  host_buffer<std::uint8_t> huge(gpu, 100 * mib);
  host_buffer<std::uint8_t> small(gpu, 100);
  device_buffer<std::uint8_t> huge_target(gpu, huge.size());
  device_buffer<std::uint8_t> small_target(gpu, small.size());
  auto bulk = gpu.copy(huge_target, huge);
  link->held.await_arrivals(2);

  gpu.copy(small, small_target).get();
  EXPECT_EQ(gpu.submit(transform_on_host(), inout(sample_words(9))).get(),
            all_transformed(sample_words(9)));
  auto passer = gpu.copy(small_target, small);
  link->held.open();
  passer.get();
  bulk.get();
  const std::vector<std::size_t> sizes = link->sizes();
  // Two chunks, the download, and then at most one more chunk before the small upload.
  EXPECT_TRUE(sizes.at(3) == 100 || sizes.at(4) == 100);
  EXPECT_LE(std::ranges::max(sizes), 32 * mib);
  EXPECT_EQ(link->given_to_a_busy_stream, 0);
}

TEST(sharing, a_copy_that_waits_its_turn_can_be_cancelled_or_run_out_of_time) {
  const auto link = std::make_shared<watched_link>();
  link->held_above = 0;
  runtime gpu(without_inline_copies(), link);
  host_buffer<std::uint8_t> source(gpu, 100);
  device_buffer<std::uint8_t> target(gpu, 400);
  const auto first = gpu.copy(target.subspan(0, 100), source);
  const auto second = gpu.copy(target.subspan(100, 100), source);
  link->held.await_arrivals(2);
  const auto third = gpu.copy(target.subspan(200, 100), source);
  EXPECT_FALSE(first.cancel()) << "all of it is on its way";
  EXPECT_TRUE(third.cancel());
  EXPECT_TRUE(is_error(error_of(third), errc::cancelled, "the first 0 of its 100 bytes"));
  const auto late = job_options().timeout(std::chrono::milliseconds(5));
  EXPECT_EQ(code_of(gpu.copy(late, target.subspan(300, 100), source)), errc::deadline_exceeded);
  link->held.open();
  EXPECT_EQ(code_of(first), std::nullopt);
}

TEST(sharing, staging_keeps_to_its_limit_and_to_a_budget_that_buffers_have_filled) {
  rig test({.pinned_budget_bytes = 16 * mib, .staging_bytes = mib});
  const bytes source = sample_bytes(6 * mib);
  device_buffer<std::uint8_t> device(test.gpu, source.size());
  test.gpu.copy(device, source).get();
  EXPECT_GT(test.gpu.statistics().pinned.peak_live_bytes, 0U);
  EXPECT_LE(test.gpu.statistics().pinned.peak_live_bytes, mib);

  const host_buffer<std::uint8_t> hoard(test.gpu, 16 * mib);
  EXPECT_TRUE(test.gpu.submit(do_nothing(), inout(bytes(source))).get() == source);
  EXPECT_EQ(test.gpu.statistics().pinned.peak_live_bytes, 16 * mib);
}

TEST(sharing, memory_that_cannot_be_pinned_or_made_is_staged_another_way) {
  for (const std::string_view refused : {"pin", "allocate"}) {
    std::atomic<bool> is_armed{false};
    rig test({}, [&](std::string_view call) {
      return is_armed && call == refused ? status::out_of_memory : status::ok;
    });
    const bytes source = sample_bytes(33 * mib);
    device_buffer<std::uint8_t> device(test.gpu, source.size());
    is_armed = true;
    const pinned_scope half(test.gpu, source.data(), 100'000);
    EXPECT_EQ(half.is_pinned(), refused != "pin");
    test.gpu
        .copy(device, source, {refused == "pin" ? copy_policy::least_cpu : copy_policy::fastest})
        .get();
    EXPECT_TRUE(test.contents(device) == source);
  }
}

TEST(sharing, a_failed_driver_call_ends_one_copy_and_says_what_is_valid) {
  for (const std::string_view failing : {"copy", "query", "locate"}) {
    for (const int fatal_call : {1, 4, 9}) {
      std::atomic<int> calls{0};
      rig test({.staging_bytes = 256 * kib}, [&](std::string_view call) {
        return call == failing && ++calls == fatal_call ? status::unknown : status::ok;
      });
      const bytes source = sample_bytes(mib);
      const auto device = test.on_device(source);
      bytes target(source.size());
      const auto copy = test.gpu.copy(target, device);
      EXPECT_TRUE(is_error(error_of(copy), errc::driver_error, "error 999"));
      const std::size_t valid = progress_of(copy).valid_bytes;
      EXPECT_LT(valid, source.size());
      EXPECT_EQ(std::memcmp(target.data(), source.data(), valid), 0);
      if (failing == "copy") {
        EXPECT_EQ(valid, (fatal_call - 1) * 64 * kib);
      }
      EXPECT_EQ(test.gpu.statistics().pinned.live_bytes, 0U);
      test.gpu.copy(target, device).get();
      EXPECT_TRUE(target == source);
    }
  }
}

TEST(small_copies, are_made_by_their_submitter_unless_it_gathers_them_or_must_not_wait) {
  const std::thread::id submitter = std::this_thread::get_id();
  std::atomic<int> made_here{0};
  rig test({.wait = wait_mode::spin}, [&](std::string_view call) {
    if (call == "copy" && std::this_thread::get_id() == submitter) ++made_here;
    return status::ok;
  });
  const bytes source = sample_bytes(100'000);
  device_buffer<std::uint8_t> device(test.gpu, source.size());
  // The host back end makes a copy this small within the call.
  const auto tiny = [&] { return test.gpu.copy(device.subspan(0, 9), std::span(source).first(9)); };
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(tiny().is_done());
  EXPECT_EQ(made_here.exchange(0), 10);
  EXPECT_TRUE(transfer_threads().empty());

  std::vector<future<void>> gathered(10);
  for (future<void>& each : gathered) (each = test.gpu.copy(device, source)).wait();
  EXPECT_EQ(made_here.exchange(0), 4);
  EXPECT_TRUE(tiny().is_done());
  EXPECT_EQ(made_here.exchange(0), 1);
  EXPECT_EQ(test.gpu.statistics().jobs_succeeded, 21U);
  const job_handle earlier = gathered.back();
  gathered.clear();
  test.gpu.copy(job_options().after(earlier), device, source).get();
  test.gpu.copy(device, source, {copy_policy::least_cpu}).get();
  test.gpu.copy(job_options().timeout(std::chrono::hours(1)), device, source).get();
  test.gpu.run([&](job_context) { tiny().get(); });
  test.gpu.shutdown();
  EXPECT_EQ(code_of(tiny()), errc::shut_down);
  EXPECT_EQ(made_here, 0);
}

TEST(small_copies, that_are_held_up_are_left_to_the_workers) {
  const auto link = std::make_shared<watched_link>();
  link->held_above = 0;
  runtime gpu({.back_end = back_end::host, .streams = 2, .wait = wait_mode::spin}, link);
  const bytes source = sample_bytes(mib);
  device_buffer<std::uint8_t> first(gpu, mib);
  device_buffer<std::uint8_t> second(gpu, mib);
  std::memcpy(second.data(), source.data(), mib);
  bytes result(mib);
  const auto up = gpu.copy(first, source);
  const auto down = gpu.copy(result, second);
  link->held.await_arrivals(2);
  EXPECT_FALSE(up.is_done() || down.is_done() || down.cancel());
  link->held.open();
  EXPECT_EQ(code_of(up), std::nullopt);
  EXPECT_EQ(code_of(down), std::nullopt);
  EXPECT_TRUE(result == source && std::ranges::equal(std::span(first.data(), mib), source));
  EXPECT_EQ(gpu.statistics().pinned.live_bytes, 0U);
  EXPECT_EQ(gpu.statistics().jobs_in_flight, 0U);
}

TEST(small_copies, that_are_held_up_keep_their_buffers_and_what_was_moved_in) {
  const auto link = std::make_shared<watched_link>();
  link->held_above = 0;
  runtime gpu({.back_end = back_end::host, .streams = 2, .wait = wait_mode::spin}, link);
  host_buffer<std::uint8_t> source(gpu, mib);
  device_buffer<std::uint8_t> first(gpu, mib);
  device_buffer<std::uint8_t> second(gpu, mib);
  const auto borrowing = gpu.copy(first, source);
  const auto owning = gpu.copy(second, host_buffer<std::uint8_t>(gpu, mib));
  link->held.await_arrivals(2);
  source = {};
  first = {};
  second = {};
  EXPECT_EQ(gpu.statistics().pinned.live_bytes, 2 * mib);
  EXPECT_EQ(gpu.statistics().device.live_bytes, 2 * mib);
  link->held.open();
  EXPECT_EQ(code_of(borrowing), std::nullopt);
  EXPECT_EQ(code_of(owning), std::nullopt);
  EXPECT_TRUE(holds_nothing(gpu));
}

TEST(small_copies, that_meet_a_failed_driver_call_end_alone) {
  for (const std::string_view failing : {"copy", "record_event", "query_event", "query"}) {
    std::atomic<bool> is_armed{true};
    rig test({.wait = wait_mode::spin}, [&](std::string_view call) {
      return call == failing && is_armed.exchange(false) ? status::unknown : status::ok;
    });
    const bytes source = sample_bytes(mib);
    const auto device = test.on_device(source);
    bytes target(source.size());
    const auto copy = test.gpu.copy(target, device);
    EXPECT_TRUE(is_error(error_of(copy), errc::driver_error, "bytes are valid")) << failing;
    EXPECT_LT(progress_of(copy).valid_bytes, source.size());
    EXPECT_EQ(std::memcmp(target.data(), source.data(), progress_of(copy).valid_bytes), 0);
    EXPECT_EQ(test.gpu.statistics().pinned.live_bytes, 0U);
    test.gpu.copy(target, device).get();
    EXPECT_TRUE(target == source);
  }
}

TEST(sharing, a_slow_file_holds_up_no_copy_of_memory) {
  gate file_thread;
  std::atomic<int> calls{0};
  rig test({.transfer_threads = 1}, [&](std::string_view call) {
    if (call == "copy" && ++calls == 1) file_thread.pass();
    return status::ok;
  });
  device_buffer<std::uint8_t> device(test.gpu, 3 * mib + 4);
  const auto load = test.gpu.copy(device.subspan(0, 4), file_range("/proc/self/exe"));
  file_thread.await_arrivals(1);
  test.gpu.copy(device.subspan(4, 3 * mib), bytes(3 * mib)).get();
  file_thread.open();
  EXPECT_EQ(code_of(load), std::nullopt);
}

TEST(sharing, a_first_copy_makes_little_pinned_memory) {
  rig test;
  device_buffer<std::uint8_t> device(test.gpu, 32 * mib);
  test.gpu.copy(device, bytes(device.size())).get();
  EXPECT_LE(test.gpu.statistics().pinned.peak_live_bytes, 8 * mib);
  EXPECT_EQ(detail::earned_ring_bytes(64 * mib, 512 * mib), 64 * mib);
}

TEST(sharing, a_gpu_fault_ends_every_copy) {
  const auto link = std::make_shared<watched_link>();
  link->held_above = 0;
  runtime gpu(on_host(), link);
  const bytes source(4 * mib);
  device_buffer<std::uint8_t> target(gpu, source.size());
  const auto first = gpu.copy(target, source);
  const auto second = gpu.submit(do_nothing(), in(source));
  link->held.await_arrivals(2);
  link->poison();
  link->held.open();
  EXPECT_EQ(code_of(first), errc::device_lost);
  EXPECT_EQ(code_of(second), errc::device_lost);
}

TEST(sharing, unpinning_is_put_off_until_no_job_is_on_the_gpu) {
  rig test;
  bytes borrowed(mib);
  pinned_scope scope(test.gpu, borrowed);
  std::optional<pinned<bytes>> owned(std::in_place, test.gpu, sample_bytes(mib));
  EXPECT_TRUE(owned->is_pinned());
  gate kernel;
  auto job = test.gpu.submit(hold_on_host{&kernel});
  kernel.await_arrivals(1);

  device_buffer<std::uint8_t> device(test.gpu, 33 * mib);
  test.gpu.copy(device.subspan(0, mib), *owned).get();
  owned.reset();
  const auto released = scope.release();
  test.gpu.copy(device, bytes(device.size()), {copy_policy::least_cpu}).get();
  EXPECT_EQ(test.driver->live_pins, 2)
      << "nothing is unpinned, or pinned in place, beside a kernel";
  EXPECT_FALSE(released.is_done());
  kernel.open();
  job.get();
  EXPECT_EQ(code_of(released), std::nullopt);
  EXPECT_TRUE(eventually([&] { return test.driver->live_pins == 0; }));
}

scripted_driver::script hold_each(std::string_view held_call, gate& at) {
  return [held_call, &at](std::string_view call) {
    if (call == held_call) at.pass();
    return status::ok;
  };
}

TEST(sharing, pinning_in_place_gives_way_to_a_job_that_starts_meanwhile) {
  gate pinning;
  rig test({}, hold_each("pin", pinning));
  const bytes source = sample_bytes(66 * mib);
  device_buffer<std::uint8_t> device(test.gpu, source.size());
  auto copy = test.gpu.copy(device, source, {copy_policy::least_cpu});
  pinning.await_arrivals(1);
  gate kernel;
  auto job = test.gpu.submit(hold_on_host{&kernel});
  kernel.await_arrivals(1);
  pinning.open();
  EXPECT_TRUE(eventually([&] { return progress_of(copy).valid_bytes == source.size(); }));
  EXPECT_EQ(pinning.arrivals(), 1U) << "the second piece is staged";
  kernel.open();
  job.get();
  copy.get();
  EXPECT_EQ(test.driver->live_pins, 0);
  EXPECT_TRUE(test.contents(device) == source);
}

TEST(sharing, transfers_that_wait_together_are_cut_as_one_large_one) {
  gate link;
  rig test({}, hold_each("copy", link));
  const bytes source = sample_bytes(4 * mib);
  device_buffer<std::uint8_t> device(test.gpu, 17 * source.size());
  job_set copies;
  for (std::size_t i = 0; i < 17; ++i) {
    copies.add(test.gpu.copy(device.subspan(i * source.size(), source.size()), source));
    link.await_arrivals(1);
  }
  link.open();
  while (auto ended = copies.next()) ended->job.get();
  EXPECT_LE(test.driver->copies, 8 + 3 * 16) << "a lone copy of this size has 8 chunks";
}

TEST(sharing, scopes_may_outlive_the_runtime) {
  const auto driver = std::make_shared<scripted_driver>();
  std::optional<runtime> gpu(std::in_place, on_host(), driver);
  bytes borrowed(mib);
  pinned_scope scope(*gpu, borrowed);
  std::optional<pinned<bytes>> owned(std::in_place, *gpu, bytes(mib));
  gpu.reset();
  EXPECT_EQ(driver->live_pins, 2);
  scope.release().get();
  owned.reset();
  EXPECT_EQ(driver->live_pins, 0);
  EXPECT_EQ(driver->live_streams, 0);
}

TEST(sharing, threads_keep_to_their_cap_and_cores_and_rest_when_idle) {
  const detail::core_set all_cores = detail::allowed_cores();
  detail::confine_this_thread({all_cores.back()});
  {
    rig test({.transfer_threads = 6});
    detail::confine_this_thread(all_cores);
    EXPECT_TRUE(transfer_threads().empty());
    device_buffer<std::uint8_t> device(test.gpu, 16 * mib);
    test.gpu.copy(device, bytes(device.size()), {copy_policy::fastest}).get();
    const auto threads = transfer_threads();
    ASSERT_EQ(threads.size(), 1U);
    cpu_set_t mask;
    ASSERT_EQ(sched_getaffinity(threads.begin()->first, sizeof(mask), &mask), 0);
    EXPECT_EQ(CPU_COUNT(&mask), 1);
    EXPECT_TRUE(eventually([] {
      const auto before = transfer_threads();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      return before == transfer_threads();
    }));
  }
  EXPECT_TRUE(eventually([] { return transfer_threads().empty(); }));
}

}  // namespace
}  // namespace sluice::testing
