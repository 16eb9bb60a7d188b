#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <typeindex>

#include "driver/driver.hpp"
#include "executor/worker_pool.hpp"
#include "jobs/dispatch/job_group.hpp"
#include "system/intrusive_list.hpp"

namespace sluice::detail {

struct stream_slot {
  enum class use : unsigned char { normal, high, spare };

  stream_handle stream = nullptr;
  use reserved_for = use::normal;
  /// Set, with release, once the group's list of jobs is final.
  std::atomic<const job_group*> running{nullptr};
  /// The job that has it without a group. Guarded by the pool's lock.
  const job* held_by = nullptr;
  /// For job_context::per_stream(). Only the dispatch that holds the slot uses it.
  std::map<std::type_index, shared_owner<void>> locals;
  list_hook<stream_slot> hook;
};

/// A task's place in the queue for a stream, and then its stream.
class stream_claim {
 public:
  /// `holder` is the job to name after a fault, for a task that is no dispatch.
  explicit stream_claim(task& user, const job* holder = nullptr) : user_(user), holder_(holder) {}

  /// Null until it has one. Only for the thread that has the task.
  stream_slot* slot() const { return slot_; }

 private:
  friend class stream_pool;

  task& user_;
  const job* const holder_;
  stream_slot* slot_ = nullptr;
  // These are guarded by the pool's lock.
  list_hook<stream_claim> hook_;
  using queue = intrusive_list<stream_claim, &stream_claim::hook_>;
  queue* queued_in_ = nullptr;
  unsigned nesting_ = 0;
};

/// Streams made ahead, since making them in numbers waits for running kernels. A dispatch holds one
/// by itself, so nothing is ever queued behind another job's kernel. Any thread may use it.
///
/// A job function keeps its stream while it waits for another job, so such functions could hold
/// them all. Each therefore allows one **spare** stream, which is for nested jobs, the most
/// deeply nested first. Spares are made when first needed.
class stream_pool {
 public:
  /// Throws errc::driver_error.
  stream_pool(driver& gpu, worker_pool& workers, unsigned count);
  stream_pool(const stream_pool&) = delete;
  stream_pool& operator=(const stream_pool&) = delete;
  ~stream_pool() { destroy(); }

  /// True if the claim has a stream, or never will since the pool is closed. Otherwise its task is
  /// posted once that is so. `nesting` is that of job::nesting. A claim for one job `only` is not
  /// queued once that job has been stopped or is past its deadline, and then gets true.
  bool acquire(stream_claim& claim, unsigned nesting, const job* only = nullptr) noexcept;
  /// Does nothing if the claim has no stream.
  void release(stream_claim& claim) noexcept;
  /// Whether another job waits that could have the claim's stream.
  bool is_wanted_from(const stream_claim& claim) const;
  /// Takes a claim out of the queue, if it is there and `is_wanted`, which is asked under the lock.
  template <class Condition>
  bool withdraw(stream_claim& claim, const Condition& is_wanted) noexcept {
    const std::lock_guard lock(mutex_);
    if (claim.queued_in_ == nullptr || !is_wanted()) return false;
    dequeue(claim);
    return true;
  }

  void begin_function_wait() noexcept;
  void end_function_wait() noexcept;
  /// If the claim is in the queue, it is at least that deeply nested from now on.
  void promote(stream_claim& claim, unsigned nesting) noexcept;
  /// Gives a spare stream to the first nested claim, if one is allowed. False if it cannot be made.
  /// If `is_budget_wanted` by a nested job and only waiting functions have streams, any claim will
  /// do, since its share of the budget comes back once it has run.
  bool lend_spare(bool is_budget_wanted) noexcept;

  /// Posts every task in the queue, and gives no more streams.
  void close() noexcept;
  /// Destroys the streams, which must be unused, and what jobs kept for them.
  void destroy() noexcept;

  /// Names the jobs that are on a stream, and the last to have left one.
  std::string name_suspects() const;
  std::size_t waiting() const;
  unsigned in_use() const { return in_use_.load(std::memory_order_relaxed); }

 private:
  using use = stream_slot::use;
  using slot_list = intrusive_list<stream_slot, &stream_slot::hook>;

  /// The first job of a group that has left its stream.
  struct departure {
    std::array<char, 48> name{};
    source_site site{};
    std::size_t jobs = 0;
  };

  void add_stream(use reserved_for);
  // These need the lock.
  slot_list& free(use reserved_for) { return free_[static_cast<std::size_t>(reserved_for)]; }
  bool allows_spare() const { return spares_in_use_ < waiting_functions_; }
  void promote_budget_holder();
  bool take(stream_claim& claim, use reserved_for);
  void enqueue(stream_claim& claim, unsigned nesting);
  static void dequeue(stream_claim& claim);
  /// Gives a free stream of that use to whoever is next for it, and returns that task, or null.
  task* serve_next(use reserved_for);
  void note_departure(const job& first, std::size_t jobs);

  driver& driver_;
  worker_pool& workers_;

  mutable brief_mutex mutex_;  // Guards all below.
  std::array<slot_list, 3> free_;
  std::atomic<unsigned> in_use_{0};
  unsigned spares_in_use_ = 0;
  unsigned waiting_functions_ = 0;
  bool is_closed_ = false;
  // Bounded by the job budget.
  stream_claim::queue high_;
  stream_claim::queue nested_;
  stream_claim::queue normal_;
  std::size_t departures_ = 0;
  std::array<departure, 8> last_departures_;
  std::deque<stream_slot> slots_;
};

}  // namespace sluice::detail
