#pragma once

#include <cstddef>
#include <mutex>
#include <vector>

#include "jobs/dispatch/dispatch.hpp"
#include "jobs/dispatch/open_batch.hpp"

namespace sluice::detail {

/// What a thread that submits a stream of batch jobs does for each batch, in the workers' place.
enum class submitter_share : unsigned char { nothing, launch, launch_and_end };

/// Launching and ending are nearly all copying, so each takes about half of a batch's CPU time.
/// They are left to the workers as far as there are cores for those (expert.tiny_futures).
constexpr submitter_share share_for_submitters(std::size_t submitters, std::size_t cores) {
  if (8 * submitters <= cores) return submitter_share::nothing;
  return 4 * submitters < 3 * cores ? submitter_share::launch : submitter_share::launch_and_end;
}

/// Puts jobs of the batch form, and jobs declared short, into shared dispatches.
///
/// A dispatch goes to the workers with its first job, so a lone job waits for no company. Others
/// join until a worker has a stream for it and seals it. Only when a shard has dispatches in flight
/// already does a new one linger, for some microseconds, to gather more.
///
/// Where many threads each submit a stream of batch jobs, workers would only take their cores. The
/// next batch is then kept for its submitter, which launches it once it is full (see open_batch).
class batcher {
 public:
  batcher(const job_services& services, dispatch_pool& dispatches, unsigned shards);

  /// Adds the job to a shared dispatch, if it suits one and that needs no wait. With `has_place`,
  /// the dispatch takes over the job's place in the budget, and the caller holds a shutdown token.
  /// If it returns false or throws, nothing has been taken over.
  bool try_join(job& record, bool has_place);

 private:
  dispatch* open_dispatch(const job& first, const footprint& size, const batch_shard& home,
                          bool has_place);
  /// Closes a batch that has no room for `next`, and lets go of the lock. Returns whether to keep
  /// the next one.
  bool send_off(open_batch& full, batch_shard& home, const footprint& next,
                std::unique_lock<brief_mutex>& lock, bool may_work);
  /// For a shard that has just filled a batch.
  submitter_share note_stream(batch_shard& home);
  void hand_over(dispatch& shared, batch_shard& home, bool is_kept);

  const job_services& services_;
  dispatch_pool& dispatches_;
  const std::size_t most_slab_bytes_;
  std::vector<batch_shard> shards_;
};

}  // namespace sluice::detail
