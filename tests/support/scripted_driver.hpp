#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string_view>

#include "driver/driver.hpp"
#include "driver/host/host_driver.hpp"

namespace sluice::testing {

/// Wraps a back end, to count what it holds and to inject errors and delays.
class scripted_driver : public detail::driver {
 public:
  using status = detail::status;
  /// Gets the name of each call that can fail, before it is made, and may block. Anything but ok
  /// is returned in place of making the call.
  using script = std::function<status(std::string_view call)>;

  explicit scripted_driver(script before = {},
                           std::shared_ptr<driver> inner = detail::open_host_driver());

  /// From now on every call fails as after a GPU fault. A query does so once its stream is empty,
  /// since a real fault stops all kernels.
  void poison() { is_poisoned_ = true; }

  /// Change these before a runtime uses the driver.
  detail::driver_traits reported;

  std::atomic<long> live_allocations{0};
  std::atomic<long> live_streams{0};
  std::atomic<long> live_events{0};
  std::atomic<long> live_graphs{0};
  std::atomic<long> live_pins{0};
  std::atomic<long> copies{0};
  std::atomic<long> queries{0};
  /// Calls by a thread that was not bound, which CUDA would have sent to device 0.
  std::atomic<long> unbound_calls{0};

  const detail::driver_traits& traits() const override { return reported; }
  std::string describe(status result) const override { return inner_->describe(result); }
  detail::thread_binding bind() override;
  void unbind(const detail::thread_binding& binding) override;
  status free_memory(std::size_t& bytes) override;
  status allocate(detail::memory_kind kind, std::size_t bytes, void*& memory) override;
  status release(detail::memory_kind kind, void* memory, std::size_t bytes) override;
  status locate(const void* memory, detail::memory_region& region) override;
  status pin(void* memory, std::size_t bytes, detail::pin_access use) override;
  status unpin(void* memory) override;
  status allocate_managed(std::size_t bytes, void*& memory) override;
  status release_managed(void* memory) override;
  status advise(const void* memory, std::size_t bytes, detail::managed_advice advice) override;
  status prefetch(const void* memory, std::size_t bytes, bool to_device,
                  detail::stream_handle stream) override;
  status create_stream(priority urgency, detail::stream_handle& stream) override;
  status destroy_stream(detail::stream_handle stream) override;
  status query(detail::stream_handle stream) override;
  status record_blocking_event(detail::stream_handle stream) override;
  void await_blocking_event() override { inner_->await_blocking_event(); }
  status create_event(detail::event_handle& event) override;
  status destroy_event(detail::event_handle event) override;
  status record_event(detail::event_handle event, detail::stream_handle stream) override;
  status query_event(detail::event_handle event) override;
  status copy(void* to, const void* from, std::size_t bytes, detail::stream_handle stream) override;
  /// The script sees this as "copy" too.
  status copy_boxes(std::span<const detail::box_copy> boxes, detail::stream_handle stream) override;
  status enqueue_on_host(detail::stream_handle stream, std::function<void()> work) override;
  status begin_capture(detail::stream_handle stream) override;
  /// The capture ends whatever the script says.
  status end_capture(detail::stream_handle stream, detail::graph_handle* graph) override;
  status launch_graph(detail::graph_handle graph, detail::stream_handle stream) override;
  status destroy_graph(detail::graph_handle graph) override;
  void push_range(const char* name) override { inner_->push_range(name); }
  void pop_range() override { inner_->pop_range(); }

 protected:
  /// What the script, or poison, says of the call.
  status verdict(std::string_view call, bool works_when_poisoned = false);

  const std::shared_ptr<driver> inner_;

 private:
  const script before_;
  std::atomic<bool> is_poisoned_{false};
};

}  // namespace sluice::testing
