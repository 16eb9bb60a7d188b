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
/// If another thread is in exit(), waits until it has shut the runtimes down.
void await_exit_hook() noexcept;
/// The caller is about to shut everything down and then end the process by a signal.
void announce_death() noexcept;

/// For a thread that is about to see an error. If another thread is ending the process, which has
/// caused it, an uncaught exception would turn a clean end into an abort. So this sleeps, for long
/// enough that the process ends first unless exit() waits for this thread.
void let_exit_finish() noexcept;

}  // namespace sluice::detail
