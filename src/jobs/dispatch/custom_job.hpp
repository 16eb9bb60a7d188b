#pragma once

#include <optional>

#include "jobs/completion/job_services.hpp"
#include "sluice/detail/job.hpp"

namespace sluice::detail {

/// A job that drives itself and needs no dispatch, such as a copy. Submitted with submit_job(), it
/// gets dependencies, a place in the job budget, cancellation, a deadline and a future like any
/// other. If describe() throws, the job fails with that error.
class custom_job : public job_of<void> {
 public:
  explicit custom_job(const job_options& options);

  /// Takes over the job's place in the budget, and calls begin(). The caller holds a shutdown
  /// token.
  void launch(const job_services& services) noexcept;
  /// Asks a job that has begun to end early, for errc::cancelled or deadline_exceeded. Any thread
  /// may call it, even during begin() or after end(). Returns whether it will.
  virtual bool interrupt(errc /*reason*/) noexcept { return false; }
  /// As dispatch::promote() and serve(), for a job function that waits for it. They too may be
  /// called at any time. serve() is for when no thread can be had.
  virtual void promote(unsigned /*nesting*/) noexcept {}
  virtual bool serve() noexcept { return false; }

 protected:
  /// Called once it is admitted, perhaps inside submit, so it must be brief. It must see to it
  /// that end() is called, and soon if the shutdown is abandoning jobs.
  virtual void begin() noexcept = 0;
  /// Calls conclude() and wakes the waiters. The job may be destroyed before it returns.
  void end(const std::optional<error>& cause) noexcept;

 private:
  // From launch() to end().
  const job_services* services_ = nullptr;
  job_handle self_;
  shutdown_token token_;
};

}  // namespace sluice::detail
