#include <cstddef>
#include <cstring>
#include <new>

#include "c_api/handles.hpp"
#include "sluice/fork.hpp"
#include "sluice/local_rank.hpp"

using namespace sluice;
using namespace sluice::c_api;

namespace {

constexpr std::size_t first_options_size = offsetof(sluice_runtime_options, wait) + sizeof(int32_t);
constexpr std::size_t first_info_size =
    offsetof(sluice_runtime_info, jobs_failed) + sizeof(uint64_t);

back_end back_end_from(int32_t value) { return enumerator(value, back_end::host, "back_end"); }

/// The host back end cannot tell an upstream allocator's memory from any other, so it takes all.
upstream_allocator heap_upstream() {
  static constexpr std::align_val_t alignment{256};
  return {[](std::size_t bytes) { return operator new(bytes, alignment, std::nothrow); },
          [](void* memory, std::size_t /*bytes*/) { operator delete(memory, alignment); }};
}

runtime_options read_runtime_options(const sluice_runtime_options* given) {
  const auto asked = read_sized(given, first_options_size, "sluice_runtime_options");
  runtime_options options{.back_end = back_end_from(asked.back_end),
                          .device = asked.device,
                          .context = static_cast<CUctx_st*>(asked.context),
                          .device_budget_bytes = asked.device_budget_bytes,
                          .pinned_budget_bytes = asked.pinned_budget_bytes,
                          .workers = asked.workers,
                          .wait = enumerator(asked.wait, wait_mode::sleep, "wait")};
  if (asked.max_jobs != 0) options.max_jobs = asked.max_jobs;
  if (asked.streams != 0) options.streams = asked.streams;
  if (asked.max_threads != 0) options.max_threads = asked.max_threads;
  if ((asked.flags & ~uint64_t{SLUICE_RUNTIME_HOST_AS_DEVICE}) != 0) {
    throw error(errc::unsupported, "sluice_runtime_options.flags has a bit of a later version");
  }
  if ((asked.flags & SLUICE_RUNTIME_HOST_AS_DEVICE) != 0) {
    if (options.back_end != back_end::host) {
      reject("SLUICE_RUNTIME_HOST_AS_DEVICE needs SLUICE_BACK_END_HOST");
    }
    options.device_upstream = heap_upstream();
  }
  return options;
}

}  // namespace

sluice_status sluice_device_count(int32_t back_end, int32_t* count) {
  return guarded([&] { required(count, "count") = device_count(back_end_from(back_end)); });
}

sluice_status sluice_device_for_local_rank(int32_t back_end, int32_t* device) {
  return guarded(
      [&] { required(device, "device") = device_for_local_rank(back_end_from(back_end)); });
}

sluice_status sluice_release_device_in_children() {
  return guarded([] { release_device_in_children(); });
}

sluice_status sluice_runtime_create(const sluice_runtime_options* options,
                                    sluice_runtime** runtime) {
  return create(runtime,
                [&] { return new sluice_runtime{sluice::runtime(read_runtime_options(options))}; });
}

void sluice_runtime_destroy(sluice_runtime* runtime) { delete runtime; }

sluice_status sluice_runtime_shutdown(sluice_runtime* runtime, int32_t mode, double seconds) {
  return guarded([&] {
    const shutdown_mode how = enumerator(mode, shutdown_mode::cancel, "mode");
    if (!required(runtime, "runtime").gpu.shutdown(how, time_limit(seconds))) {
      throw error(errc::deadline_exceeded, "jobs or callbacks were still running");
    }
  });
}

sluice_status sluice_runtime_health(sluice_runtime* runtime) {
  return guarded([&] {
    if (const auto problem = required(runtime, "runtime").gpu.health()) throw error(*problem);
  });
}

sluice_status sluice_runtime_describe(sluice_runtime* runtime, sluice_runtime_info* info) {
  return guarded([&] {
    const sluice::runtime& gpu = required(runtime, "runtime").gpu;
    const std::size_t size = required(info, "info").size;
    check_size(size, first_info_size, "sluice_runtime_info");
    const runtime_statistics now = gpu.statistics();
    const sluice_runtime_info known{.size = size,
                                    .back_end = static_cast<int32_t>(gpu.device().back_end),
                                    .device = gpu.device().device,
                                    .device_name = gpu.device().name.c_str(),
                                    .device_live_bytes = now.device.live_bytes,
                                    .device_cached_bytes = now.device.cached_bytes,
                                    .pinned_live_bytes = now.pinned.live_bytes,
                                    .pinned_cached_bytes = now.pinned.cached_bytes,
                                    .jobs_in_flight = now.jobs_in_flight,
                                    .jobs_waiting = now.jobs_waiting,
                                    .jobs_succeeded = now.jobs_succeeded,
                                    .jobs_failed = now.jobs_failed};
    std::memset(info, 0, size);
    std::memcpy(info, &known, std::min(size, sizeof(known)));
  });
}

sluice_status sluice_runtime_trim(sluice_runtime* runtime) {
  return guarded([&] { required(runtime, "runtime").gpu.trim(); });
}
