#pragma once

#include <cstddef>

#include "sluice/copy_policy.hpp"
#include "sluice/detail/standard.hpp"
#include "sluice/error.hpp"

namespace sluice {

enum class back_end {
  automatic,  ///< As SLUICE_BACK_END says; else the GPU; else the host, with a line on stderr.
  cuda,       ///< The GPU, or an error.
  host,       ///< Threads in place of streams. Runs the batch form and copies.
};

enum class wait_mode {
  adaptive,  ///< Sleeps through most of a job and spins when it is due.
  spin,      ///< Least latency; takes a core for each waiting thread and one for the runtime.
  sleep,     ///< Never spins.
};

/// Where a pool gets its memory in place of the driver. It is asked for large segments, from any
/// thread, and must outlive every buffer. `allocate` returns memory aligned to 256 bytes; it
/// returns null or throws if there is none.
struct upstream_allocator {
  std::function<void*(std::size_t bytes)> allocate{};
  std::function<void(void* memory, std::size_t bytes)> deallocate{};
};

struct runtime_options {
  sluice::back_end back_end = sluice::back_end::automatic;
  /// The GPU's CUDA ordinal.
  int device = 0;
  /// A context of the caller's to use in place of the primary one. It decides the device, and
  /// must outlive the runtime and its buffers.
  CUctx_st* context = nullptr;

  /// Most bytes of device memory in jobs and buffers. 0: nine tenths of what is free at the start.
  std::size_t device_budget_bytes = 0;
  /// Most bytes of pinned host memory in jobs and buffers. 0: a quarter of the memory that the
  /// process may use.
  std::size_t pinned_budget_bytes = 0;
  /// Most jobs in flight. As many again may wait for the jobs that they depend on, and as many
  /// callbacks for a worker. A job whose function waits for another job lends it its place.
  std::size_t max_jobs = 8192;
  /// How long a job waits for memory that only buffers hold, with no job running that could
  /// return some, or that only job functions hold which wait for it, before it fails with
  /// errc::out_of_memory.
  std::chrono::milliseconds memory_patience{5000};

  /// Streams made at the start: the most launches that run at once. An eighth as many again are
  /// kept for jobs of high priority, and each job function that waits for another job may add one.
  unsigned streams = 128;
  /// Threads that run job functions, copy results and call callbacks. 0: three quarters of the
  /// usable cores, from 2 to 12. One that blocks is replaced, up to `max_threads` in all, of which
  /// half at most are in callbacks. Those that wait for other jobs do not count.
  unsigned workers = 0;
  unsigned max_threads = 256;
  wait_mode wait = wait_mode::adaptive;
  /// Whether a long job that runs alone may be awaited on an event, which takes almost no CPU but
  /// holds one of the GPU's hardware queues. The process uses one such event a GPU at most.
  bool may_wait_on_event = true;
  /// A job with at most this much data, of a kind that has proved quick, works on mapped pinned
  /// memory and needs no upload or download. 0 gives every job device memory.
  std::size_t mapped_job_bytes = std::size_t{64} << 10;
  /// How long exit() lets jobs finish before it cancels them.
  std::chrono::milliseconds exit_grace{10000};

  /// For copies that name no policy, and for the large arguments of jobs.
  sluice::copy_policy copy_policy = sluice::copy_policy::automatic;
  /// Most threads that stage pageable memory. They start when first needed, on the GPU's NUMA
  /// node, and are never more than the cores that affinity and cgroup allow. 0: up to 8.
  /// Files have as many again, and with 0 up to 16. Each for_each_item() uses as many workers.
  unsigned transfer_threads = 0;
  /// Most pinned bytes that staging takes in each direction, and only while it copies. It makes do
  /// with less if the pinned budget is small or full. Files take as much again, and so does each
  /// for_each_item().
  std::size_t staging_bytes = std::size_t{64} << 20;
  /// Allows more managed memory than the GPU has free. That can hang a GPU, for all who share it.
  bool oversubscribe_managed = false;

  upstream_allocator device_upstream{};
  /// Must give pinned memory that is mapped to the device at the same address.
  upstream_allocator pinned_upstream{};

  /// Gets the errors that have no future to go to: what a callback or hook throws. If empty, they
  /// go to standard error.
  std::function<void(const error&)> on_error{};
  /// Called once, on a worker, when a GPU fault has poisoned the context.
  std::function<void(const error&)> on_device_lost{};

  /// Most bytes, beside the budgets, in cached handles, plans and graphs. A job gets a workspace
  /// only while those and the other jobs' workspaces leave room for it.
  /// 0: half of the device budget, and at most a sixteenth of the GPU's memory.
  std::size_t cache_bytes = 0;
  /// Most handles, plans and graphs that are kept.
  std::size_t cache_objects = 512;
};

}  // namespace sluice
