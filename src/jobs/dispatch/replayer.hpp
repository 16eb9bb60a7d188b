#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "jobs/dispatch/capture_gate.hpp"
#include "jobs/dispatch/captured_graph.hpp"

namespace sluice::detail {

/// Finds a dispatch the graph for a replayed() function: from the cache, or by capturing it. Jobs
/// that run at the same time each need one of their own.
class replayer {
 public:
  /// Calls the job's function with those arguments, and returns its error.
  using function_call = std::function<std::optional<error>(const argument*)>;

  replayer(device_context& device, object_cache& cache) : device_(device), cache_(cache) {}

  /// Afterwards graph() is null only if the cache has no room, and the function must be called as
  /// any other. Throws the function's error, or errc::unsupported if it cannot be captured.
  void prepare(job& record, std::size_t rows, std::span<const argument> given, stream_handle stream,
               const function_call& call);
  captured_graph* graph() const { return graph_; }
  /// Once the stream is empty.
  void release() noexcept;

  /// The graph whose function is being called, or null.
  captured_graph* capturing() const { return pass_ ? own_.get() : nullptr; }
  /// For that function: does `action` outside the capture. What was captured is lost, so the
  /// function is called again.
  void outside_capture(const std::function<void()>& action);

 private:
  void capture(std::span<const argument> given, const function_call& call);
  error cannot_capture(status result) const;

  device_context& device_;
  object_cache& cache_;
  stream_handle stream_ = nullptr;
  std::string identity_;
  captured_graph* graph_ = nullptr;  // In one of the next two.
  object_cache::loan loan_;
  std::shared_ptr<captured_graph> own_;
  std::optional<capture_gate_pass> pass_;  // During a capture.
  bool was_interrupted_ = false;
};

}  // namespace sluice::detail
