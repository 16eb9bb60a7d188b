#pragma once

#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "executor/function_task.hpp"
#include "jobs/admission/admission.hpp"
#include "jobs/common/exit_watch.hpp"
#include "jobs/completion/job_services.hpp"
#include "jobs/dispatch/dispatcher.hpp"

namespace sluice::detail {

/// Owns the parts that run one runtime's jobs, starts them and shuts them down. Those parts do not
/// know it. Jobs and workers share it, so it outlives the runtime, as a shell without threads or
/// streams. Any thread may use it.
class scheduler final : public std::enable_shared_from_this<scheduler>,
                        public drained_at_exit,
                        private loss_observer {
 public:
  /// `options` has been checked, and its zeros filled in. Nothing runs until start().
  scheduler(runtime_options options, std::shared_ptr<driver> opened, unsigned cores);
  /// Throws errc::no_thread.
  void start(std::unique_ptr<mover> large_arguments);

  const runtime_options& options() const { return options_; }
  /// That its threads may use at once.
  unsigned cores() const { return cores_; }
  device_context& device() { return device_; }
  worker_pool& workers() { return workers_; }
  shutdown_state& shutdown() { return shutdown_; }
  job_completer& completion() { return completer_; }
  dispatcher& dispatching() { return dispatcher_; }
  admission& admitting() { return admission_; }

  runtime_statistics statistics() const;
  /// Whether none of the runtime's jobs has a stream.
  bool is_quiet() const { return dispatcher_.streams().in_use() == 0; }
  void refuse_if_forked() const {
    if (device_.is_forked()) throw *shutdown_.refusal();
  }
  /// For errors that have no future to go to.
  void report(const error& failure) const noexcept;

  /// Has a worker call `work`, under a shutdown token. False if the runtime is closed or there is
  /// no memory: `work` is then untouched.
  template <class Work>
  bool post(Work&& work) noexcept try {
    shutdown_token token = shutdown_.token();
    if (!token) return false;
    workers_.post(
        *new one_off_task<std::decay_t<Work>>(std::forward<Work>(work), std::move(token)));
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  void begin_drain() noexcept override { shutdown_.begin_drain(); }
  void cancel_unstarted() noexcept override;
  bool shut_down(bool cancels, instant limit) override;
  duration exit_grace() const override { return options_.exit_grace; }
  /// For the runtime's destructor: drains, then releases the threads, streams and cached memory.
  /// If it must not wait, that happens on a worker when the last shutdown token is gone.
  void close() noexcept;

 private:
  std::string name_suspects() const override { return dispatcher_.streams().name_suspects(); }
  void on_device_lost() noexcept override;
  void tell_of_loss() noexcept;
  bool is_calling_thread_inside() const;
  void tear_down() noexcept;

  // In the order of who uses whom.
  const runtime_options options_;
  const unsigned cores_;
  device_context device_;
  worker_pool workers_;
  shutdown_state shutdown_;
  job_completer completer_;
  const job_services services_;
  dispatcher dispatcher_;
  admission admission_;

  // Made ahead, since they must run even if there is no memory then.
  function_task cancelling_{[this] { cancel_unstarted(); }};
  function_task telling_of_loss_{[this] { tell_of_loss(); }};
  function_task tearing_down_{[this] { tear_down(); }};
};

}  // namespace sluice::detail
