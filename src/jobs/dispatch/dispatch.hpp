#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>

#include "executor/task.hpp"
#include "jobs/dispatch/job_group.hpp"
#include "jobs/dispatch/launcher.hpp"
#include "jobs/dispatch/mover.hpp"
#include "jobs/dispatch/open_batch.hpp"
#include "jobs/dispatch/row_batch.hpp"
#include "jobs/dispatch/stream_pool.hpp"
#include "jobs/dispatch/stream_watch.hpp"
#include "system/intrusive_list.hpp"

namespace sluice::detail {

class dispatch_pool;

/// What a dispatch waits for. docs/architecture.md has the diagram.
enum class dispatch_state : unsigned char {
  gathering,          ///< More rows, for a dynamic batch, and then a worker.
  admitted,           ///< A worker. A shared dispatch takes more jobs here and in awaiting_stream.
  uploading_large,    ///< The mover, with its arguments over 2 MiB.
  awaiting_stream,    ///< The stream pool.
  awaiting_inputs,    ///< The last submitter that is still copying into its slab.
  computing,          ///< The stream, with uploads and one stage's kernels.
  between_stages,     ///< A worker, to call the next stage.
  overdue,            ///< A worker, to end its futures while the kernels run on.
  quarantined,        ///< The stream, after that.
  downloading,        ///< The stream, with its downloads.
  drained,            ///< A worker, to give up the stream and end the jobs.
  downloading_large,  ///< The mover, and then a worker to end the jobs.
};

/// One job, or several that share their copies, on the way through a stream. It is the state
/// machine alone: job_group has the jobs, launcher enqueues, and stream_watch polls.
///
/// The download is held back until the kernels have ended, unless the jobs are declared short, so
/// that nothing waits in a hardware queue behind a kernel.
///
/// One thread has a dispatch at a time. It sets the next state before it hands the dispatch on, and
/// then touches it no more. Dispatches are reused and live as long as their pool, so a stale
/// pointer to one is safe to look at.
class dispatch final : public task {
 public:
  dispatch(const job_services& services, stream_pool& streams, object_cache& cache,
           dispatch_pool& home)
      : services_(services), streams_(streams), home_(home), launcher_(services, cache, jobs_) {}

  job_group& jobs() { return jobs_; }
  open_batch& batch() { return batch_; }
  row_batch& rows() { return rows_; }
  /// Once jobs() is open: makes it `admitted` or `gathering`. It keeps the token until it ends.
  void admit(priority wanted, unsigned nesting, shutdown_token token);
  /// As job_group::add(), and the job then knows its dispatch.
  slab_placement add(job& record, const footprint& size);

  next_step work() noexcept override;
  next_step poll(instant now) noexcept override;
  bool is_brief() const noexcept override;

  /// As serve(), for the thread that has just admitted it for `record` alone, and has kept it.
  void serve_own(job& record) noexcept;

  // Any thread may call these with a job whose current_dispatch this was. They do nothing if it no
  // longer is, or if another thread has the dispatch.

  /// Drives it on the calling thread, which waits for `record`, if it has no other job, if its jobs
  /// run no code of the user's on the host, or if `may_serve_others`. Returns whether it did.
  bool serve(job& record, bool may_serve_others);
  /// Ends it at once if its only job, `record`, has been stopped.
  void discard(const job& record) noexcept;
  /// For a job past its deadline that started with a large upload, and now waits for a stream.
  void expire(const job& record) noexcept;
  /// If it is a batch that is kept for that shard, launches it or ends it, as far as that needs
  /// no wait. With `keeps_it`, one that it launches stays kept. Returns whether it took the batch.
  bool advance_kept(const batch_shard& home, bool keeps_it) noexcept;
  /// Stops it from waiting for more jobs, or for its submitter.
  void hurry() noexcept;
  /// A job function waits for it: as stream_pool::promote(), and it gathers no more rows.
  void promote(unsigned nesting) noexcept;

 private:
  friend class dispatch_pool;
  using state = dispatch_state;
  using subject = stream_watch::subject;

  next_step upload_large();
  next_step request_stream();
  next_step launch();
  next_step enqueue_next_stage();
  next_step enqueue_stage();
  next_step on_stream_busy(instant now);
  next_step on_stream_empty(instant now);
  next_step offer_to_collector();
  next_step download_large();
  next_step end();

  /// Returns whether the mover has the dispatch now, in the state `meanwhile`.
  bool move_large(direction way, state meanwhile);
  bool is_overdue(instant now) const;
  void fail_if_overdue();
  bool has(const job& record, bool may_have_others) const;
  bool is_worth_serving(const job& record, bool may_serve_others) const;
  /// Takes steps while that is worth it, and leaves the rest to the workers. The thread is bound.
  void drive(job& record, bool may_serve_others, next_step step) noexcept;

  const job_services& services_;
  stream_pool& streams_;
  dispatch_pool& home_;

  state state_ = state::admitted;
  unsigned nesting_ = 0;
  shutdown_token token_;
  job_group jobs_{services_};
  open_batch batch_{*this, jobs_};
  row_batch rows_{services_, batch_};
  stream_claim stream_{*this};
  launcher launcher_;
  stream_watch watch_{services_, streams_, jobs_, *this};
  list_hook<dispatch> free_hook_;  // Guarded by its pool's lock.
};

/// Keeps dispatches for reuse, and what they share. Any thread may use it.
class dispatch_pool {
 public:
  dispatch_pool(const job_services& services, stream_pool& streams, object_cache& cache)
      : services_(services), streams_(streams), cache_(cache) {}

  dispatch& take();
  /// Takes one, and has `open` give memory to its job_group, for which the caller has `taken` that
  /// share of the budget. If either throws, it gives the share back and returns null: the job may
  /// still fit by itself, and will otherwise meet the error again.
  template <class Open>
  dispatch* try_open(const demand& taken, const Open& open) noexcept {
    dispatch* fresh = nullptr;
    try {
      fresh = &take();
      open(fresh->jobs());
      return fresh;
    } catch (const std::exception&) {
      if (fresh != nullptr) give(*fresh);
      services_.device.limits().give(taken);
      return nullptr;
    }
  }
  void give(dispatch& unused) noexcept;

  void count_launch() { launches_.fetch_add(1, std::memory_order_relaxed); }
  std::uint64_t launches() const { return launches_.load(std::memory_order_relaxed); }

  /// Set before the first job, and reset after the last.
  std::unique_ptr<mover> large_arguments;

 private:
  const job_services& services_;
  stream_pool& streams_;
  object_cache& cache_;

  alignas(64) brief_mutex mutex_;  // Guards the next two. They are bounded by the job budget.
  std::deque<dispatch> all_;
  intrusive_list<dispatch, &dispatch::free_hook_> free_;
  alignas(64) std::atomic<std::uint64_t> launches_{0};
};

}  // namespace sluice::detail
