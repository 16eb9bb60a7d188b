#pragma once

#include "workload.hpp"

// The best hand-written ways known to run a workload. All spin, and make everything ahead.

namespace sluice::bench {

/// Each thread packs `batch` jobs into one upload, one launch and one download, and keeps three
/// such batches in flight.
outcome run_hand_batches(workload& work, std::size_t jobs, int threads, std::size_t batch);

enum class pool_style {
  late_download,  ///< The download is enqueued once the kernel has ended.
  mapped,         ///< The kernel works on the pinned buffer, so a job is one launch.
};

/// A stream and buffers for each job in flight. Each thread polls its own streams.
outcome run_expert_pool(workload& work, const load& how, pool_style style);

}  // namespace sluice::bench
