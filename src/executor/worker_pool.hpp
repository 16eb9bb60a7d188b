#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "executor/ready_queue.hpp"
#include "executor/task.hpp"
#include "sluice/runtime_options.hpp"
#include "system/futex.hpp"

namespace sluice::detail {

struct pool_settings {
  unsigned workers = 2;
  unsigned max_threads = 256;
  wait_mode wait = wait_mode::adaptive;
  /// The body of each thread. It sets the thread up, and calls `serve`.
  std::function<void(const std::function<void()>& serve)> thread_body = [](auto& serve) {
    serve();
  };
};

/// Threads that drive tasks. One of them at a time is the **poller**: it polls tasks when they are
/// due, and does brief work itself. Others are woken to help as ready_queue sees the need.
///
/// Any work may turn out to block. So while the poller works and tasks are parked, an idle worker
/// is the **standby**: it sleeps on a timer, and becomes the poller if that has not come back. At
/// most `workers` tasks run at once, but one that has run for long is taken to be blocked, and no
/// longer counts. Threads are added as that needs, and stay.
///
/// With nothing parked, every thread sleeps without a timer. Any thread may call any function.
class worker_pool {
 public:
  explicit worker_pool(pool_settings settings);
  worker_pool(const worker_pool&) = delete;
  worker_pool& operator=(const worker_pool&) = delete;
  ~worker_pool();

  /// Each thread holds `owner` until it ends. Throws errc::no_thread; stop() is needed even then.
  void start(const std::weak_ptr<void>& owner);
  /// Ends the threads, once they are out of their tasks, and forgets parked tasks. A worker cannot
  /// join itself, so if one calls this, it is detached.
  void stop() noexcept;

  /// Parks the task for that step, and drives it until it is gone or withdrawn.
  void schedule(task& which, next_step step) noexcept;
  void post(task& which) noexcept { schedule(which, next_step::work()); }
  /// For tasks that were just posted, and that should all start at once. Left to itself, the pool
  /// wakes each helper only when the one before has come.
  void wake_helpers(std::size_t count) noexcept;
  /// Makes the task's next poll due at once.
  void hurry(task& which) noexcept;

  /// Hands a parked task to the caller, with the step that it was parked for. `is_wanted` is asked
  /// under the lock.
  template <class Condition>
  std::optional<next_step> withdraw(task& which, const Condition& is_wanted) noexcept {
    const std::lock_guard lock(mutex_);
    if (!which.is_parked() || !is_wanted()) return std::nullopt;
    return unpark(which);
  }
  bool withdraw(task& which) noexcept {
    return withdraw(which, [] { return true; }).has_value();
  }

  bool owns_this_thread() const noexcept;
  static bool any_owns_this_thread() noexcept;
  /// Tells its pool that the calling worker's long task is getting on, and is not blocked.
  static void show_progress() noexcept;

  /// While one lives, the calling thread, if it is a worker, does not count against max_threads.
  /// It is for a task that waits for other tasks, which could otherwise find no thread.
  class waiting_scope {
   public:
    waiting_scope() noexcept;
    waiting_scope(const waiting_scope&) = delete;
    waiting_scope& operator=(const waiting_scope&) = delete;
    ~waiting_scope();
  };
  /// Whether any task waits for a thread.
  bool has_ready_tasks() const;
  /// Whether tasks are held up because the system refuses another thread.
  bool is_refused_threads() const;

  std::size_t thread_count() const;
  std::uint64_t wake_ups() const { return wake_ups_.load(std::memory_order_relaxed); }

 private:
  struct alignas(64) worker {
    worker_pool* of = nullptr;
    std::thread thread;
    std::atomic<std::uint32_t> wake_word{0};  // Changes when the worker should look again.
    std::atomic<instant> progress_at{never};  // `never` outside a task.
    instant wakes_at = at_once;               // When it will look again unasked.
    bool is_asleep = false;
    unsigned waiting_scopes = 0;  // Only its own thread uses this.
  };
  using lock_type = std::unique_lock<brief_mutex>;

  void serve(worker& self);
  void poll_due_tasks(lock_type& lock, instant now);
  void run_one(worker& self, task& which, lock_type& lock, instant now);
  void rest_as_poller(worker& self, lock_type& lock, instant now);
  void rest(worker& self, lock_type& lock, instant now);
  void sleep(worker& self, lock_type& lock, instant now, instant until);
  /// Every unlock after a change goes through here, and wakes whoever that change calls for.
  void unlock_and_wake(lock_type& lock, instant now);

  // These need the lock. Those that return a worker return one that must be woken, or null.
  void add_worker();
  bool ensure_idle_worker();
  bool has_parked() const { return !ready_.empty() || !timers_.empty(); }
  bool has_many_polls() const;
  bool is_poller_working() const;
  instant first_due() const { return timers_.empty() ? never : timers_.begin()->first; }
  instant next_sweep() const;
  /// When fewer than `workers` tasks will count as running.
  instant next_free_place(instant now) const;
  task* choose(worker& self, instant now);
  worker* summon_poller(instant now);
  worker* summon_helper(instant now);
  worker* summon_standby(instant now);
  bool has_standby(instant now) const;
  static worker* wake(worker& which);
  void park(task& which, next_step step, instant now);
  next_step unpark(task& which);

  static thread_local worker* current;

  const pool_settings settings_;
  std::weak_ptr<void> owner_;
  std::atomic<std::uint64_t> wake_ups_{0};
  std::atomic<unsigned> waiting_workers_{0};  // The poller looks again while tasks are ready.

  alignas(64) mutable brief_mutex mutex_;  // Guards all below, and each worker's plain fields.
  worker* poller_ = nullptr;               // While it is null, idle_ is not empty.
  instant poller_left_at_ = at_once;       // For the task that it is working on.
  unsigned busy_ = 0;
  worker* summoned_helper_ = nullptr;  // Woken, and not here yet.
  bool is_stopping_ = false;
  bool was_thread_refused_ = false;
  instant swept_at_ = at_once;
  instant last_post_ = at_once;
  instant expects_tasks_until_ = at_once;
  ready_queue ready_;
  task::timer_map timers_;
  std::vector<worker*> idle_;
  std::vector<std::unique_ptr<worker>> workers_;
};

}  // namespace sluice::detail
