#pragma once

#include <cstddef>
#include <vector>

#include "jobs/dispatch/dispatch.hpp"
#include "jobs/dispatch/open_batch.hpp"

namespace sluice::detail {

/// Puts jobs of the batch form, and jobs declared short, into shared dispatches.
///
/// A dispatch goes to the workers with its first job, so a lone job waits for no company. Others
/// join until a worker has a stream for it and seals it. Only when a shard has dispatches in flight
/// already does a new one linger, for some microseconds, to gather more.
class batcher {
 public:
  batcher(const job_services& services, dispatch_pool& dispatches, unsigned shards);

  /// Adds the job to a shared dispatch and copies its inputs, if it suits one and that needs no
  /// wait. With `has_place`, the dispatch takes over the job's place in the budget, and the caller
  /// holds a shutdown token. If it returns false or throws, nothing has been taken over.
  bool try_join(job& record, bool has_place);

 private:
  dispatch* open_dispatch(const job& first, const footprint& size, const batch_shard& home,
                          bool has_place);
  void hand_over(dispatch& shared, batch_shard& home);

  const job_services& services_;
  dispatch_pool& dispatches_;
  const std::size_t most_slab_bytes_;
  std::vector<batch_shard> shards_;
};

}  // namespace sluice::detail
