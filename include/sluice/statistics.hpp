#pragma once

#include <cstddef>
#include <cstdint>

namespace sluice {

struct pool_statistics {
  std::size_t budget_bytes = 0;
  std::size_t live_bytes = 0;     ///< In jobs and buffers.
  std::size_t cached_bytes = 0;   ///< Held for reuse; runtime::trim() returns what it can.
  std::size_t pending_bytes = 0;  ///< Wanted by jobs that wait for admission.
  std::size_t peak_live_bytes = 0;
  std::uint64_t growths = 0;  ///< Segments taken from the driver.
};

/// The handles and plans of job_context::cached(), and the graphs of replayed().
struct cache_statistics {
  std::size_t limit_bytes = 0;
  /// What the objects are said to take, and the pools' memory in graphs and workspaces.
  std::size_t bytes = 0;
  std::size_t objects = 0;
  std::uint64_t made = 0;
  std::uint64_t reused = 0;
  std::uint64_t evicted = 0;
};

struct runtime_statistics {
  pool_statistics device;
  pool_statistics pinned;
  std::size_t jobs_in_flight = 0;
  std::size_t jobs_waiting = 0;  ///< For admission or for other jobs.
  std::uint64_t jobs_succeeded = 0;
  std::uint64_t jobs_failed = 0;  ///< Cancelled ones too.
  /// Times that a stream was given work. Jobs that share their copies count once.
  std::uint64_t dispatches = 0;
  /// Those that wait for a stream. If it is often above 0, raise runtime_options::streams.
  std::size_t dispatches_waiting = 0;
  std::size_t threads = 0;
  /// Times that one of the runtime's workers woke.
  std::uint64_t wake_ups = 0;
  /// Of jobs that have ended, and not called yet. At runtime_options::max_jobs, submit sleeps.
  std::size_t callbacks_waiting = 0;
  cache_statistics cache{};
};

}  // namespace sluice
