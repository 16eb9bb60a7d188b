// Copies and waits: what is done on return, in which order, and with which status.

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "dropin/scenarios/scenario.hpp"

namespace scenarios {
namespace {

SCENARIO(order, an_upload_consumes_its_source_and_a_download_is_complete) {
  for (const std::size_t size : {large, 5 * mib + 1, std::size_t{70001}, std::size_t{3}}) {
    CUstream stream = new_stream();
    const CUdeviceptr data = device_block(size + 1) + 1;
    bytes source = pattern(size, 1);
    keep_busy(5ms, stream);
    must(cu.cuMemsetD8Async(data, 7, size, stream));
    must(cu.cuMemcpyHtoDAsync(data, source.data(), size, stream));
    source = pattern(size, 2);
    keep_busy(5ms, stream);
    add(data, size, 3, stream);
    expect("same bytes", download(data, size, stream) == added(pattern(size, 1), 3));
    must(cu.cuMemFree(data - 1));
    must(cu.cuStreamDestroy(stream));
  }
}

SCENARIO(order, the_legacy_stream_joins_blocking_streams) {
  CUstream stream = new_stream(CU_STREAM_DEFAULT);
  const CUdeviceptr data = device_block(large);
  for (const std::size_t size : {large, std::size_t{999}}) {
    keep_busy(10ms, stream);
    must(cu.cuMemsetD8Async(data, 1, size, stream));
    expect("legacy after blocking", download(data, size, CU_STREAM_LEGACY) == bytes(size, 1));
    keep_busy(10ms, CU_STREAM_LEGACY);
    must(cu.cuMemsetD8Async(data, 2, size, CU_STREAM_LEGACY));
    expect("blocking after legacy", download(data, size, stream) == bytes(size, 2));
  }
  must(cu.cuMemFree(data));
  must(cu.cuStreamDestroy(stream));
}

SCENARIO(order, a_default_stream_is_the_callers) {
  std::atomic<int> right = 0;
  const auto work = [&](unsigned value, CUstream stream) {
    const CUdeviceptr data = device_block(large);
    bytes host = pattern(large, value);
    must(cu.cuMemcpyHtoD(data, host.data(), large));
    must(cu.cuStreamSynchronize(nullptr));
    keep_busy(10ms, stream);
    add(data, large, value, stream);
    right += download(data, large, stream) == added(host, value) ? 1 : 0;
    keep_busy(10ms, nullptr);
    must(cu.cuMemsetD8Async(data, value, large, nullptr));
    must(cu.cuMemcpyDtoH(host.data(), data, large));
    right += host == bytes(large, value) ? 1 : 0;
    must(cu.cuMemFree(data));
  };
  {
    const std::jthread first = beside([&] { work(1, CU_STREAM_PER_THREAD); });
    const std::jthread second = beside([&] { work(2, nullptr); });
  }
  expect("all four downloads are right", right == 4);
}

SCENARIO(order, pitched_copies_leave_the_gaps_alone) {
  constexpr std::size_t pitch = 4608, height = 1030, depth = 6, host_pitch = 4201;
  const CUdeviceptr data = device_block(pitch * height * depth);
  must(cu.cuMemsetD8Async(data, 9, pitch * height * depth, nullptr));
  bytes host = pattern(host_pitch * height * depth, 4);
  CUDA_MEMCPY3D up{.srcXInBytes = 5,
                   .srcY = 2,
                   .srcZ = 1,
                   .srcMemoryType = CU_MEMORYTYPE_HOST,
                   .srcHost = host.data(),
                   .srcPitch = host_pitch,
                   .srcHeight = height,
                   .dstXInBytes = 77,
                   .dstY = 3,
                   .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                   .dstDevice = data,
                   .dstPitch = pitch,
                   .dstHeight = height,
                   .WidthInBytes = 4099,
                   .Height = 1025,
                   .Depth = 5};
  show("3D up", cu.cuMemcpy3DAsync(&up, nullptr));
  show("device", hash_of(download(data, pitch * height * depth, nullptr)));
  CUDA_MEMCPY2D down{.srcXInBytes = 13,
                     .srcY = 180,
                     .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                     .srcDevice = data,
                     .srcPitch = pitch,
                     .dstXInBytes = 1,
                     .dstY = 7,
                     .dstMemoryType = CU_MEMORYTYPE_HOST,
                     .dstHost = host.data(),
                     .dstPitch = host_pitch,
                     .WidthInBytes = 4001,
                     .Height = 6000};
  show("2D down", cu.cuMemcpy2DAsync(&down, nullptr));
  show("host", hash_of(host));
  ++down.srcY;
  show("2D past the end", cu.cuMemcpy2DAsync(&down, nullptr));
  up.srcPitch = 4000;
  show("3D with too small a pitch", cu.cuMemcpy3DAsync(&up, nullptr));
  must(cu.cuMemFree(data));
}

SCENARIO(order, a_download_into_untouched_memory_touches_no_more_and_leaves_one_mapping) {
  const auto page = static_cast<std::size_t>(getpagesize());
  constexpr std::size_t margin = 8 * mib, mapped = 56 * mib;
  const CUdeviceptr data = device_block(large);
  const bytes source = pattern(large, 9);
  must(cu.cuMemcpyHtoD(data, source.data(), large));
  auto* const memory = static_cast<std::uint8_t*>(
      mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::uint8_t* const target = memory + margin + 77;
  target[-1] = target[large] = 5;
  must(cu.cuMemcpyDtoH(target, data, large));
  expect("same bytes", std::equal(source.begin(), source.end(), target));
  expect("the neighbours are as they were", target[-1] == 5 && target[large] == 5);
  bytes is_resident(margin / page);
  mincore(memory + mapped - margin, margin, is_resident.data());
  expect("later pages are untouched", is_resident == bytes(margin / page, 0));
  // Linux refuses this for a range that has been split by advice to a part of it.
  void* const grown = mremap(memory, mapped, 2 * mapped, MREMAP_MAYMOVE);
  expect("the mapping can grow", grown != MAP_FAILED);
  munmap(grown, 2 * mapped);
  must(cu.cuMemFree(data));
}

SCENARIO(order, a_wrong_copy_gets_the_drivers_status_and_changes_nothing) {
  const CUdeviceptr data = device_block(large);
  must(cu.cuMemsetD8Async(data, 5, large, nullptr));
  bytes host = pattern(2 * large, 5);
  show("up, too long", cu.cuMemcpyHtoD(data, host.data(), 2 * large));
  show("up, a byte too far", cu.cuMemcpyHtoDAsync(data + 1, host.data(), large, nullptr));
  show("down, a byte too long", cu.cuMemcpyDtoH(host.data(), data, large + 1));
  show("from null", cu.cuMemcpyHtoD(data, nullptr, large));
  show("to null", cu.cuMemcpyHtoD(0, host.data(), large));
  show("no bytes", cu.cuMemcpyDtoH(host.data(), data, 0));
  expect("the host's bytes are as they were", host == pattern(2 * large, 5));
  expect("the device's too", download(data, large, nullptr) == bytes(large, 5));
  must(cu.cuMemFree(data));
}

SCENARIO(order, a_blocked_stream_holds_up_no_other_threads_copy) {
  CUstream blocked = new_stream();
  CUstream other = new_stream();
  const CUdeviceptr first = device_block(large);
  const CUdeviceptr second = device_block(large);
  const bytes host = pattern(large, 6);
  {
    gate held;
    held.hold(blocked);
    must(cu.cuMemcpyHtoDAsync(first, host.data(), 4096, blocked));
    expect("a small upload does not wait", !held.has_timed_out());
    const std::jthread waiter = beside([&] { download(first, large, blocked); });
    std::this_thread::sleep_for(20ms);  // Only makes it likely that the waiter is first.
    must(cu.cuMemcpyHtoDAsync(second, host.data(), large, other));
    const bool is_same = download(second, large, other) == host;
    remark("the other copy got past", held.has_timed_out() ? 0 : 1);
    held.open();
    expect("same bytes", is_same);
  }
  for (const CUdeviceptr each : {first, second}) must(cu.cuMemFree(each));
  for (CUstream each : {blocked, other}) must(cu.cuStreamDestroy(each));
}

SCENARIO(order, a_wait_ends_although_another_thread_keeps_the_stream_busy) {
  CUstream stream = new_stream();
  CUevent events[2];
  for (CUevent& each : events) must(cu.cuEventCreate(&each, 0));
  std::atomic<bool> has_ended = false;
  keep_busy(30ms, stream);
  const std::jthread waiter = beside([&] {
    must(cu.cuStreamSynchronize(stream));
    must(cu.cuCtxSynchronize());
    has_ended = true;
  });
  const auto limit = std::chrono::steady_clock::now() + 20s;
  for (int i = 0; !has_ended && std::chrono::steady_clock::now() < limit; i ^= 1) {
    keep_busy(10ms, stream);
    must(cu.cuEventRecord(events[i], stream));
    must(cu.cuEventSynchronize(events[i ^ 1]));
  }
  expect("the wait ended", has_ended);
  must(cu.cuCtxSynchronize());
}

SCENARIO(order, helpers_take_no_signals_and_keep_to_the_allowed_cores) {
  const auto field = [](const std::filesystem::path& task, const std::string& name) {
    std::ifstream status(task / "status");
    std::string line;
    while (std::getline(status, line) && !line.starts_with(name)) {
    }
    return line.substr(std::min(line.size(), name.size() + 2));
  };
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof(allowed), &allowed);
  bool is_right = true;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (!field(task, "Name").starts_with("sluice")) continue;
    cpu_set_t own;
    if (sched_getaffinity(std::stoi(task.path().filename()), sizeof(own), &own) != 0) continue;
    cpu_set_t both;
    CPU_AND(&both, &own, &allowed);
    const std::string blocked = field(task, "SigBlk");  // Some sandboxes do not show it.
    is_right = is_right && CPU_EQUAL(&both, &own) &&
               (blocked.empty() || (std::stoull(blocked, nullptr, 16) >> (SIGINT - 1) & 1) != 0);
  }
  expect("all helpers", is_right);
}

SCENARIO(plain_copy, a_large_copy_arrives) {
  const CUdeviceptr data = device_block(large);
  must(cu.cuMemcpyHtoD(data, pattern(large, 1).data(), large));
  expect("same bytes", download(data, large, nullptr) == pattern(large, 1));
}

SCENARIO(small_downloads, those_of_many_threads_are_each_complete_and_in_order) {
  std::atomic<int> wrong = 0;
  CUstream shared = new_stream();
  const auto work = [&](unsigned number, CUstream stream) {
    constexpr std::size_t most = 70'000;
    const CUdeviceptr data = device_block(most + 1) + 1;
    for (unsigned round = 0; round < 300; ++round) {
      const std::size_t size = 1 + (round * 7919 + number) % (round % 8 == 0 ? most : 5000);
      const auto value = static_cast<std::uint8_t>(round + number);
      must(cu.cuMemsetD8Async(data, value, size, stream));
      bytes host(size + 2, 77);
      must(cu.cuMemcpyDtoHAsync(&host[1], data, size, stream));
      bytes expected(size + 2, value);
      expected.front() = expected.back() = 77;
      wrong += host == expected ? 0 : 1;
    }
    must(cu.cuMemFree(data - 1));
  };
  {
    std::vector<std::jthread> threads;
    for (CUstream stream : {shared, shared, new_stream(), new_stream(CU_STREAM_DEFAULT),
                            CU_STREAM_PER_THREAD, CU_STREAM_LEGACY}) {
      const auto number = static_cast<unsigned>(threads.size());
      threads.push_back(beside([&work, number, stream] { work(number, stream); }));
    }
  }
  expect("all bytes, and no others", wrong == 0);
}

SCENARIO(waits, each_kind_of_long_wait_is_over_when_it_returns) {
  CUstream stream = new_stream();
  CUevent event = nullptr;
  must(cu.cuEventCreate(&event, 0));
  std::uint8_t* seen = nullptr;
  must(cu.cuMemHostAlloc(reinterpret_cast<void**>(&seen), 1, CU_MEMHOSTALLOC_DEVICEMAP));
  *seen = 0;
  for (int kind = 0; kind < 3; ++kind) {
    keep_busy(300ms, stream);
    add(reinterpret_cast<CUdeviceptr>(seen), 1, 1, stream);
    must(cu.cuEventRecord(event, stream));
    must(kind == 0   ? cu.cuStreamSynchronize(stream)
         : kind == 1 ? cu.cuEventSynchronize(event)
                     : cu.cuCtxSynchronize());
    expect("the kernel has run", *seen == kind + 1);
  }
}

SCENARIO(spinning, a_program_that_chose_to_spin_does) {
  must(cu.cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_SPIN));
  keep_busy(50ms, nullptr);
  show("status", cu.cuStreamSynchronize(nullptr));
}

// Only on the stand-in driver.
SCENARIO(managed, managed_memory_is_left_to_the_driver) {
  for (int round = 0; round < 2; ++round) {
    CUdeviceptr data = 0;
    must(cu.cuMemAllocManaged(&data, large, CU_MEM_ATTACH_GLOBAL));
    must(cu.cuMemcpyHtoD(data, pattern(large, 7).data(), large));
    expect("same bytes", download(data, large, nullptr) == pattern(large, 7));
    must(cu.cuMemFree(data));
    expect("it is really freed", !is_really_allocated(data));
  }
}

}  // namespace
}  // namespace scenarios
