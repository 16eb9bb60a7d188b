#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "driver/status.hpp"

namespace sluice::detail {

/// What a capture has recorded, in order.
using host_graph = std::vector<std::function<void()>>;

/// Runs work in order on a thread of its own, which starts with the first work.
class host_stream {
 public:
  host_stream() = default;
  host_stream(const host_stream&) = delete;
  host_stream& operator=(const host_stream&) = delete;
  /// Finishes what is queued.
  ~host_stream();

  status enqueue(std::function<void()> work);
  /// As driver::query().
  status query();
  bool is_idle();
  /// Between these two, work is recorded and not run, and the stream is not idle.
  void begin_capture();
  host_graph end_capture();

 private:
  void serve();

  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;  // Bounded by what one dispatch enqueues.
  std::optional<host_graph> captured_;
  bool is_running_ = false;
  bool has_failed_ = false;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace sluice::detail
