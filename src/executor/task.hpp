#pragma once

#include <atomic>
#include <map>

#include "sluice/job_options.hpp"
#include "system/clock.hpp"
#include "system/intrusive_list.hpp"

namespace sluice::detail {

/// A thread outside the pool that is about to withdraw a task and do its work, which spares waking
/// a worker and then that thread.
enum class expected_taker : unsigned char {
  nobody,
  submitter,  ///< It has just made the task, and will wait for it.
  collector,  ///< It waits for whichever of several tasks ends next.
};

/// What a task needs next.
struct next_step {
  enum action : unsigned char { to_work, to_poll, to_nothing };

  static next_step work(expected_taker by = expected_taker::nobody) {
    return {to_work, at_once, by};
  }
  static next_step poll_at(instant due) { return {to_poll, due}; }
  /// It is finished, or in other hands. The caller must not touch it again.
  static next_step gone() { return {to_nothing, never}; }

  action what;
  instant due;
  expected_taker taker = expected_taker::nobody;
};

/// Something that a worker_pool drives, step by step. Between steps it is parked in the pool. Only
/// the constructor allocates, so parking cannot fail.
class task {
 public:
  task();
  virtual ~task() = default;

  /// May block and run user code.
  virtual next_step work() noexcept = 0;
  /// Must be brief and run no user code, since all polls share a thread.
  virtual next_step poll(instant /*now*/) noexcept { return next_step::work(); }

  /// Whether the next work() is likely to take only microseconds. Asked under the pool's lock.
  virtual bool is_brief() const noexcept { return false; }
  /// Whether it is likely to take so long that its worker should count as blocked from the start.
  /// Asked under the pool's lock.
  virtual bool keeps_worker() const noexcept { return false; }

  /// A hint that worker_pool::withdraw() would succeed.
  bool is_parked() const { return parked_.load(std::memory_order_relaxed) != parking::none; }

  priority urgency = priority::normal;

 private:
  friend class ready_queue;
  friend class worker_pool;

  enum class parking : unsigned char { none, ready, timed };
  using timer_map = std::multimap<instant, task*>;

  // All are written under the pool's lock, or by the poller while it has the task.
  list_hook<task> hook_;
  using list = intrusive_list<task, &task::hook_>;
  std::atomic<parking> parked_{parking::none};
  bool is_hurried_ = false;
  list* ready_in_ = nullptr;
  instant ready_since_;
  timer_map::node_type timer_node_;  // Empty while it is in the pool's map, at timer_.
  timer_map::iterator timer_;
  next_step after_poll_ = next_step::gone();
};

}  // namespace sluice::detail
