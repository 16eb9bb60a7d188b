#pragma once

#include <atomic>
#include <memory>

#include "sluice/detail/job.hpp"
#include "system/clock.hpp"

// exit() unloads the CUDA driver while other threads still run, and even a query may crash from
// then on. So a hook that runs before that shuts every runtime down, and then seals the driver off.

namespace sluice::detail {

/// A runtime, as the exit hook sees it.
class drained_at_exit {
 public:
  virtual ~drained_at_exit() = default;

  /// Admits no more jobs.
  virtual void begin_drain() noexcept = 0;
  /// The drain must have begun.
  virtual void cancel_unstarted() noexcept = 0;
  /// As runtime::shutdown().
  virtual bool shut_down(bool cancels, instant limit) = 0;
  virtual duration exit_grace() const = 0;

  /// The deleter for a runtime, whose options hold objects of the user's. While another thread is
  /// in exit(), it keeps the runtime instead, where leak checkers can reach it.
  static void destroy(drained_at_exit* runtime) noexcept;

 private:
  drained_at_exit* next_kept_ = nullptr;
};

/// Holds exit() back after the drain, for work that is no part of any job but needs CUDA or
/// destroys the user's objects: making, trimming and tearing down a runtime. It is false if exit()
/// has begun, and the work must then be left undone. Delays that overlap share the longest `grace`.
class exit_delay {
 public:
  explicit exit_delay(duration grace) noexcept;
  exit_delay(const exit_delay&) = delete;
  exit_delay& operator=(const exit_delay&) = delete;
  ~exit_delay();

  explicit operator bool() const { return is_granted_; }

 private:
  bool is_granted_ = false;
};

void shut_down_at_exit(const std::shared_ptr<drained_at_exit>& runtime);
void forget_at_exit(const drained_at_exit& runtime) noexcept;
/// Shuts down every runtime of this process that has not been closed.
void shut_all_down(bool cancels, instant limit);

/// Hooks run in reverse order. Registering again puts this one before the destructor of a static
/// runtime, and before the hooks that CUDA's libraries have registered meanwhile.
void renew_exit_hook() noexcept;
/// A kind's first launch may have started the CUDA runtime or a library, with hooks of its own.
inline void note_launch_of(job_kind& kind) noexcept {
  std::atomic<bool>& has_run = kind.history.has_run;
  if (!has_run.load(std::memory_order_relaxed) && !has_run.exchange(true)) renew_exit_hook();
}
/// Makes the hook the very first if this thread calls exit(). That works for the main thread and
/// for workers: on any other, exit() cannot be told from the thread's own end.
void watch_for_exit_here() noexcept;

bool is_exiting() noexcept;
/// If another thread is in exit(), waits until it has shut the runtimes down. exit() then no longer
/// waits for the caller's exit_delays.
void await_exit_hook() noexcept;
/// The caller is about to shut everything down and then end the process by a signal.
void announce_death() noexcept;

/// For a thread that is about to see an error. If another thread is ending the process, which has
/// caused it, an uncaught exception would turn a clean end into an abort. So this sleeps, for long
/// enough that the process ends first unless exit() waits for this thread.
void let_exit_finish() noexcept;

}  // namespace sluice::detail
