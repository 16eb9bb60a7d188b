#pragma once

#include <memory>

#include "jobs/common/job_state.hpp"
#include "jobs/dispatch/batcher.hpp"
#include "jobs/dispatch/dispatch.hpp"
#include "jobs/dispatch/row_batcher.hpp"
#include "jobs/dispatch/stream_pool.hpp"

namespace sluice::detail {

/// Takes admitted jobs and gives each a dispatch, of its own or shared. Any thread may use it.
class dispatcher {
 public:
  /// Makes the streams, or throws. `cores` is how many threads may submit at once.
  dispatcher(const job_services& services, unsigned cores);

  /// The path of most small jobs: as batcher::try_join(), for a job that has no place in the budget
  /// yet. It takes no lock but that of the thread's own shard.
  bool try_join_batch(job& record);
  /// Sends a checked job on its way, or fails it. Takes over `held`, the job's share of the budget,
  /// and the caller's claim if it has one. The caller holds a shutdown token.
  void place(job& record, demand held) noexcept;

  /// Ends a job that has not started; whatever queue it is in drops it when it next meets it. A
  /// custom job that has started is interrupted. Returns whether the job will end so.
  bool stop(job& record, stop_reason reason) noexcept;

  /// As dispatch::promote(), for any job.
  static void promote(job& record, unsigned nesting) noexcept;
  /// As dispatch::serve(), and false if the job has no dispatch. A custom job is served only with
  /// `may_serve_others`.
  static bool serve(job& record, bool may_serve_others = false);
  /// The dispatch that the job has, or had a moment ago, or null.
  static dispatch* dispatch_of(const job& record) {
    return record.current_dispatch.load(std::memory_order_acquire);
  }

  stream_pool& streams() { return streams_; }
  const stream_pool& streams() const { return streams_; }
  object_cache& cache() { return cache_; }
  const object_cache& cache() const { return cache_; }
  void count_launch() { dispatches_.count_launch(); }
  std::uint64_t launches() const { return dispatches_.launches(); }
  void set_mover(std::unique_ptr<mover> given) { dispatches_.large_arguments = std::move(given); }
  mover& large_argument_mover() const { return *dispatches_.large_arguments; }

 private:
  bool try_share(job& record, bool has_place);
  void place_alone(job& record, demand& held);
  void hand_over(dispatch& alone, const job* record);

  const job_services& services_;
  stream_pool streams_;
  object_cache cache_;
  dispatch_pool dispatches_;
  batcher batcher_;
  row_batcher row_batcher_;
};

}  // namespace sluice::detail
