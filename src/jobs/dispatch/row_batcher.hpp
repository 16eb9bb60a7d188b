#pragma once

#include <cstddef>
#include <mutex>
#include <string>

#include "jobs/dispatch/dispatch.hpp"
#include "jobs/dispatch/row_batch.hpp"

namespace sluice::detail {

/// Puts the jobs of a dynamic_batch() into shared dispatches, a row each. Any thread may use it.
class row_batcher {
 public:
  row_batcher(const job_services& services, dispatch_pool& dispatches)
      : services_(services), dispatches_(dispatches) {}

  /// As batcher::try_join(). A job that does not join runs as a batch of one row.
  bool try_join(job& record, bool has_place);

 private:
  using lock_type = std::unique_lock<brief_mutex>;

  std::size_t capacity_for(std::size_t row_bytes, std::size_t largest_batch) const;
  dispatch* take_dispatch(job& first, std::size_t capacity, bool has_place);
  void give_back(dispatch& unused);
  /// Needs the lock.
  dispatch* with_room(const std::string& identity);
  /// Returns the dispatch that has a place for the job, under the lock, or null.
  dispatch* find_or_open(lock_type& lock, const std::string& identity, job& record,
                         std::size_t capacity, bool has_place);

  const job_services& services_;
  dispatch_pool& dispatches_;
  row_lines lines_;
};

}  // namespace sluice::detail
