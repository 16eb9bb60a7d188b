#pragma once

#include "workload.hpp"

// The best hand-written ways known to run a workload. All spin, and make everything ahead.

namespace sluice::bench {

struct batch_style {
  std::size_t jobs = 256;
  bool is_mapped = false;         ///< The kernel works on the pinned buffer, with no copies.
  bool has_tuned_copies = false;  ///< It packs and unpacks as Sluice does, and not with memcpy.
  bool is_balanced = false;    ///< A thread takes whichever batch is next, and has no fixed share.
  bool has_own_cores = false;  ///< Each thread is confined to a core.
  std::size_t depth = 3;       ///< Batches in flight for each thread.
  std::size_t most_blocks = 1024;  ///< Of a kernel on the pinned buffer. Each takes jobs in turn.
  bool has_window = false;         ///< That kernel limits the bytes on their way, as Sluice's does.
  bool is_tapered = false;         ///< The first and last batches are smaller, as Sluice's are.
};

/// Each of 8 threads packs a batch into one upload, one launch and one download, and keeps a few
/// such batches in flight. A job's bytes are a multiple of 16.
outcome run_hand_batches(workload& work, const batch_style& style);

enum class pool_style {
  late_download,  ///< The download is enqueued once the kernel has ended.
  mapped,         ///< The kernel works on the pinned buffer, so a job is one launch.
};

/// A stream and buffers for each job in flight. Each thread polls its own streams.
outcome run_expert_pool(workload& work, const load& how, pool_style style);

}  // namespace sluice::bench
