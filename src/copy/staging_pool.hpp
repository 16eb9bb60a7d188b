#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "copy/copy_request.hpp"
#include "copy/copy_settings.hpp"
#include "copy/tuning.hpp"
#include "driver/driver.hpp"
#include "system/futex.hpp"
#include "system/intrusive_list.hpp"
#include "system/placement.hpp"

namespace sluice::detail {

/// Work for the CPU, in strips: parts that different threads may do at once.
class host_work {
  list_hook<host_work> hook_;

 public:
  using list = intrusive_list<host_work, &host_work::hook_>;

  virtual void do_strip(std::size_t index) noexcept = 0;

  /// Before it is handed to the pool. It is worth waking `threads` for.
  void divide(std::size_t strips, unsigned threads) {
    strips_ = strips;
    taken_ = 0;
    threads_ = threads;
    unfinished_.store(strips, std::memory_order_relaxed);
  }
  /// Once this is true, the strips' writes are visible and the pool has let go of it.
  bool is_done() const { return unfinished_.load(std::memory_order_acquire) == 0; }

 protected:
  ~host_work() = default;

 private:
  friend class staging_pool;

  std::size_t strips_ = 0;
  std::size_t taken_ = 0;  // Guarded by the pool's lock.
  unsigned threads_ = 1;
  std::atomic<std::size_t> unfinished_{0};
};

/// What one call of the pump asks of the pool.
struct pump_result {
  instant due = never;  ///< Of the next call. It is also called whenever a host_work is done.
  duration spin{};      ///< How long an idle thread may spin before it sleeps.
  /// Whether a thread should stay free for the pump, however long a strip takes.
  bool needs_free_thread = false;
  host_work::list urgent_work;
  host_work::list work;
  /// Their ends are reported when another thread may pump again.
  copy_request::list ended;
};

struct staging_threads {
  unsigned most;
  core_set cores;
};

/// The most threads that stage: those of the settings, within what may run at once.
unsigned transfer_thread_cap(const copy_settings& settings, unsigned usable_cores,
                             std::size_t near_cores);
/// That many, on those of the calling thread's cores that are near the GPU.
staging_threads choose_staging_threads(const driver& gpu, const copy_settings& settings);

/// The threads that copy between pageable and pinned memory. Between strips, one of them at a time
/// calls the pump: the owner's function that feeds the streams and hands out host work. So a busy
/// pool needs no thread that only polls. Threads start when first needed, and with nothing due they
/// sleep without a timer.
class staging_pool {
 public:
  /// The threads are bound to `bound_to`, unless that is null. `pump` must not throw.
  staging_pool(driver* bound_to, staging_threads threads, std::function<void(pump_result&)> pump);
  staging_pool(const staging_pool&) = delete;
  staging_pool& operator=(const staging_pool&) = delete;
  /// There must be no work left.
  ~staging_pool();

  /// Starts the first thread, if there is none. Throws errc::no_thread.
  void prepare();
  /// Has the pump called soon.
  void nudge() noexcept;

  /// Queues work from outside the pump. There may be no thread for it, so the caller must help()
  /// until it is done.
  void add(host_work& work) noexcept;
  /// Does one strip on the calling thread. False if none is waiting.
  bool help() noexcept;

 private:
  struct alignas(64) worker {
    std::thread thread;
    std::atomic<std::uint32_t> wake_word{awake};
  };
  using lock_type = std::unique_lock<brief_mutex>;

  static constexpr std::uint32_t awake = 0;
  static constexpr std::uint32_t spinning = 1;
  static constexpr std::uint32_t asleep = 2;

  void serve(worker& self);
  void pump(lock_type& lock);
  void queue_after(host_work* place, host_work& work);
  std::size_t threads_wanted() const;
  /// `yields` is null for a thread that is not the pool's own.
  void do_strip(lock_type& lock, yield_pace* yields);
  void rest(worker& self, lock_type& lock, instant now);
  /// Wakes or starts threads until so many are at work, and unlocks.
  void wake_until(lock_type& lock, std::size_t wanted) noexcept;
  void add_worker();

  driver* const bound_to_;
  const staging_threads threads_;
  const std::function<void(pump_result&)> pump_;

  brief_mutex mutex_;  // Guards all below.
  std::vector<std::unique_ptr<worker>> workers_;
  std::vector<worker*> idle_;
  worker* timekeeper_ = nullptr;  // The one of idle_ that will wake for the pump.
  instant timekeeper_wakes_at_ = never;
  host_work::list work_;  // Bounded by the staging memory.
  std::size_t strips_waiting_ = 0;
  std::size_t strips_running_ = 0;
  instant due_ = never;
  duration spin_{};
  bool is_pumping_ = false;
  bool is_stopping_ = false;
};

}  // namespace sluice::detail
