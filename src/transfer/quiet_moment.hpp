#pragma once

#include <algorithm>
#include <new>
#include <utility>

#include "jobs/scheduler.hpp"

namespace sluice::detail {

/// For memory that nobody waits for.
inline constexpr duration long_patience = std::chrono::seconds(10);

template <class Work>
class quiet_task final : public one_off_task<Work> {
 public:
  quiet_task(scheduler& owner, duration patience, Work&& work, shutdown_token token)
      : one_off_task<Work>(std::move(work), std::move(token)), owner_(owner), patience_(patience) {}

  next_step poll(instant now) noexcept override {
    using namespace std::chrono_literals;
    if (owner_.is_quiet() || now - began_ >= patience_) return next_step::work();
    return next_step::poll_at(now + std::clamp<duration>((now - began_) / 8, 100us, 5ms));
  }

  next_step work() noexcept override {
    // A job may have got a stream while this waited for a worker.
    const next_step step = poll(clock::now());
    return step.what == next_step::to_work ? one_off_task<Work>::work() : step;
  }

 private:
  scheduler& owner_;
  const instant began_ = clock::now();
  const duration patience_;
};

/// For calls that wait for the whole GPU and hold up other threads meanwhile. Has a worker call
/// `work` once none of the runtime's jobs has a stream, or else after `patience`. If the runtime is
/// closed, exit() no longer waits for its workers, or there is no memory, it calls `work` itself.
template <class Work>
void when_quiet(scheduler& owner, duration patience, Work work) noexcept {
  const bool has_workers = !owner.device().is_forked() && !driver_is_unloading();
  shutdown_token token = has_workers ? owner.shutdown().token() : shutdown_token();
  task* waiting = nullptr;
  try {
    if (token) waiting = new quiet_task<Work>(owner, patience, std::move(work), std::move(token));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
  // NOLINTNEXTLINE(bugprone-use-after-move): a task that could not be made has taken nothing.
  waiting != nullptr ? owner.workers().schedule(*waiting, next_step::poll_at(at_once)) : work();
}

}  // namespace sluice::detail
