#pragma once

#include <atomic>
#include <cstddef>

#include "executor/task.hpp"
#include "executor/tuning.hpp"
#include "executor/wake_policy.hpp"
#include "jobs/dispatch/job_group.hpp"
#include "system/futex.hpp"
#include "system/intrusive_list.hpp"

namespace sluice::detail {

struct batch_shard;

/// What lets further jobs join a shared dispatch, and tells when the last has copied its inputs.
///
/// A thread copies its job's inputs outside the shard's lock, under a **hold**. Being unsealed is a
/// hold too, and whoever drops the last one has the dispatch launched.
///
/// A batch may be **kept** for its submitter: it is then parked on a long timer, since that thread
/// is expected to launch it and to end it. The workers take over if the timer runs out.
class open_batch {
  list_hook<open_batch> hook_;

 public:
  using list = intrusive_list<open_batch, &open_batch::hook_>;

  open_batch(task& of, job_group& group) : dispatch(of), jobs(group) {}

  /// These three need the shard's lock.
  bool is_open() const { return is_open_; }
  void open_in(batch_shard& home);
  void close_locked();
  /// No more jobs join.
  void close();
  /// Closes it, and gives back what it will not need. Returns false if a thread is still copying:
  /// that one will post the dispatch.
  bool seal();
  /// When the dispatch ends.
  void retire();

  /// These two are for the thread that has the dispatch. keep() returns the step to park it for.
  next_step keep(instant now);
  void end_keeping(bool has_submitter_come);
  /// Certain while the dispatch is parked, under the worker pool's lock.
  const batch_shard* kept_for() const { return kept_for_.load(std::memory_order_relaxed); }
  bool is_kept() const { return kept_for() != nullptr; }

  void add_hold() { holds_.fetch_add(1, std::memory_order_relaxed); }
  /// Returns whether it was the last. It releases the copy to whoever launches the dispatch.
  bool drop_hold() { return holds_.fetch_sub(1, std::memory_order_acq_rel) == 1; }

  task& dispatch;
  job_group& jobs;
  /// A hint that the dispatch is parked on a timer, to gather more jobs.
  std::atomic<bool> is_lingering{false};

 private:
  batch_shard* shard_ = nullptr;
  bool is_open_ = false;  // Guarded by the shard's lock.
  std::atomic<unsigned> holds_{0};
  std::atomic<const batch_shard*> kept_for_{nullptr};
};

/// The open batches of some of the submitting threads, so that not all of those share a lock.
struct alignas(64) batch_shard {
  brief_mutex mutex;  // Guards the next three, and the job groups of the batches in `open`.
  open_batch::list open;
  /// The last batch that was filled, which may have ended and been reused since.
  task* last_batch = nullptr;
  attempt_backoff keeping{tuning::most_keeping_failures};
  // These are hints.
  std::atomic<instant> last_filled{at_once};
  std::atomic<int> in_flight{0};
  /// For the next batch. It doubles when a slab fills, and halves when one is mostly unused.
  std::atomic<std::size_t> slab_bytes{0};
};

}  // namespace sluice::detail
