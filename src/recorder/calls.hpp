// Records the program's CUDA calls from CUPTI's callbacks.
#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>
#include <vector>

#include "recorder/catalogue.hpp"
#include "recorder/contexts.hpp"
#include "recorder/faults/fault_watcher.hpp"
#include "recorder/functions.hpp"
#include "recorder/graphs.hpp"
#include "recorder/kernels.hpp"
#include "recorder/own_cost.hpp"
#include "recorder/streams.hpp"

namespace sluice::recorder {

/// One record for each outermost call. The driver calls that the runtime makes in turn supply its
/// arguments. Must live as long as the process, since callbacks come until its very end.
class call_watcher {
 public:
  /// Subscribes to CUPTI. Throws unavailable.
  call_watcher(const driver_api& driver, const cupti_api& cupti, live_file& file, catalogue& names);

  /// Before start(): has `action` run once, as the first call that had a context returns. The
  /// driver has started by then, and holds no lock on that thread.
  void once_in_a_context(std::function<void()> action);

  /// Turns the callbacks on.
  void start();

  /// Records a fork by the calling thread, as a call named "fork".
  void note_fork() noexcept;

  /// Around a fork: turns on the callbacks that only a child needs, for it to inherit. The child
  /// cannot do that itself, since another thread may have held CUPTI's locks.
  void watch_for_child(bool on) noexcept;

  [[nodiscard]] const cost_meter& cost() const { return cost_; }

  /// Whether the calling thread is inside a CUDA call, as a signal's handler may be.
  [[nodiscard]] bool is_in_call() const;

  /// Marks the recorder as at work on the calling thread, outside any callback.
  class busy_scope {
   public:
    busy_scope();
    busy_scope(const busy_scope&) = delete;
    busy_scope& operator=(const busy_scope&) = delete;
    ~busy_scope();

   private:
    bool was_busy_;
  };

  /// Leaves the calling thread's calls out of the recording, from now on.
  static void ignore_this_thread();

  /// Whether the recorder is at work on the calling thread, and so may hold its own locks.
  [[nodiscard]] static bool is_busy_on_this_thread();

 private:
  struct function {
    trace::api_function api;
    decoder decode = nullptr;
    trace::string_id name = 0;  // Accessed atomically; set at the first call.
    bool is_runtime = false;
    bool always_kept = false;
    bool told_of_no_decoder = false;  // Accessed atomically.
  };
  struct thread_state;

  static int status_of(const CUpti_CallbackData& data) {
    const auto* const status = static_cast<const int*>(data.functionReturnValue);
    return status != nullptr ? *status : 0;
  }
  static CUstream stream_meant(const function& called, const arguments& found) {
    if (found.stream.value_or(nullptr) != nullptr) return *found.stream;
    return called.api.per_thread_stream ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  }

  static void CUPTIAPI on_callback(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                   const void* data) noexcept;
  void on_any_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) noexcept;
  /// Returns whether it has dealt with the callback. If not, the rest of the call goes the long
  /// way.
  bool follow_launch(thread_state& thread, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                     const void* payload) noexcept;
  bool read_known_launch(thread_state& thread, CUpti_CallbackId id,
                         const CUpti_CallbackData& data) noexcept;
  void count_own_time(thread_state& thread, trace::time_ns arrived, trace::call_kind kind) noexcept;
  std::vector<function> list_functions(CUpti_CallbackDomain domain);
  thread_state* this_thread();
  void watch_error_checks();
  void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& data);
  void on_call(thread_state& thread, function& called, const CUpti_CallbackData& data);
  void on_call_inside_run(CUpti_CallbackId id, const CUpti_CallbackData& data);
  void enter(thread_state& thread, function& called, const CUpti_CallbackData& data);
  void leave(thread_state& thread, const function& called, const CUpti_CallbackData& data);
  void begin_call(thread_state& thread, function& called, const CUpti_CallbackData& data);
  void read_arguments(thread_state& thread, function& called, const CUpti_CallbackData& data);
  void read_results(thread_state& thread, const function& called, const CUpti_CallbackData& data);
  void read_batch(thread_state& thread, const CUpti_CallbackData& data);
  void end_call(thread_state& thread, const function& called, const CUpti_CallbackData& data);
  void add_fingerprint(thread_state& thread, const format::call_record& call);

  const driver_api* driver_;
  const cupti_api* cupti_;
  live_file* file_;
  catalogue* names_;
  stream_registry streams_;
  kernel_watcher kernels_;
  context_registry contexts_;
  graph_registry graphs_{*driver_};
  fault_watcher faults_{*file_, *names_};
  cost_meter cost_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::vector<function> driver_functions_, runtime_functions_;  // By callback id.
  std::vector<CUpti_CallbackId> first_in_a_child_;              // Of the runtime.
  pthread_key_t thread_key_{};
  std::function<void()> in_a_context_;
  std::atomic<bool> awaits_context_{false};  // Relaxed: it only picks the thread that runs that.
  // Graph captures under way. Relaxed: the program orders a capture's start and what joins it.
  std::atomic<int> captures_{0};
  // Relaxed: the program orders an allocation and its use.
  std::atomic<bool> has_managed_memory_{false};
};

}  // namespace sluice::recorder
