// Looks up, while it can still be known, what the fault rules need to tell a failure's cause.
#pragma once

#include <cupti.h>

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "recorder/catalogue.hpp"
#include "recorder/faults/detail_writer.hpp"
#include "recorder/faults/driver_queries.hpp"
#include "trace/api.hpp"

namespace sluice::recorder {

/// What the watcher keeps for one thread.
struct fault_cache {
  trace::time_ns explained_call = -1;  ///< Its `begin`.
};

/// Thread-safe. The recorder must be ignoring the calling thread's calls meanwhile.
class fault_watcher {
 public:
  fault_watcher(live_file& file, catalogue& names);

  /// As any call returns, an inner one too. `call` is the outermost.
  void returned(const trace::api_function& api, const CUpti_CallbackData& data, int status,
                format::call_record& call, fault_cache& known);

  /// After the driver has accepted it.
  void first_launch(void* kernel, const format::call_record& call);

  /// As `call` begins, since one on a destroyed stream may crash.
  void names_stream(CUstream stream, const format::call_record& call);

  /// Whether a call has failed in a way that a later cudaGetLastError would report.
  /// True once only.
  [[nodiscard]] bool take_first_failure() {
    int expected = 1;
    return failure_state_.load(std::memory_order_relaxed) == 1 &&
           failure_state_.compare_exchange_strong(expected, 2, std::memory_order_relaxed);
  }

 private:
  void explain_failure(const trace::api_function& api, const CUpti_CallbackData& data, int status,
                       format::call_record& call);
  void describe_memory(std::optional<CUdevice> device, const detail_writer& out);

  live_file* file_;
  catalogue* names_;
  driver_queries driver_;
  // All relaxed: they only limit work.
  std::atomic<int> failure_state_{0};  // No failure; one not yet taken; taken.
  std::atomic<int> explained_{0};
  std::atomic<bool> launches_block_{false};  // Until that is written.
  std::atomic<trace::time_ns> holders_listed_at_{0};

  std::mutex mutex_;  // Guards the next. Taken before the file's locks.
  std::unordered_map<CUstream, trace::time_ns> destroyed_streams_;
};

}  // namespace sluice::recorder
