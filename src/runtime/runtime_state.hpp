#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "jobs/common/exit_watch.hpp"
#include "jobs/scheduler.hpp"

namespace sluice::detail {

struct runtime_state {
  /// Before each job or copy. The first has exit() drain the runtime before it destroys the static
  /// objects that have been made since the runtime was.
  void note_work() noexcept {
    if (!has_had_job.load(std::memory_order_relaxed) && !has_had_job.exchange(true))
      renew_exit_hook();
  }

  std::shared_ptr<scheduler> shared;
  /// Further owners of the scheduler, each with a count of its own. Every job holds one, and with a
  /// single count all submitting threads would fight over its cache line.
  std::vector<std::shared_ptr<scheduler>> anchors;
  std::atomic<bool> has_had_job{false};
  runtime_state* next_left_behind = nullptr;
};

}  // namespace sluice::detail
