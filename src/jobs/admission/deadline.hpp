#pragma once

#include <atomic>
#include <memory>

#include "jobs/dispatch/dispatcher.hpp"

namespace sluice::detail {

/// Stops a job at its deadline if it has not started by then; a dispatch looks after the jobs that
/// have. It is made before the job is placed, since that may fail, and started afterwards.
class deadline_timer final : private task, private listener {
 public:
  deadline_timer(const job_services& services, dispatcher& jobs, job& record)
      : listener(false), services_(services), dispatcher_(jobs), job_(share(record)) {}

  /// The timer then destroys itself. The caller holds a shutdown token.
  static void start(std::unique_ptr<deadline_timer> made) noexcept;

 private:
  next_step work() noexcept override;
  void notify() noexcept override;
  void drop(int shares);

  const job_services& services_;
  dispatcher& dispatcher_;
  const job_handle job_;
  shutdown_token token_;        // Until it has fired or been withdrawn.
  std::atomic<int> shares_{2};  // The worker pool and the job each own one.
};

}  // namespace sluice::detail
