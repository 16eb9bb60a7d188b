#include "support/scripted_driver.hpp"

#include <array>
#include <utility>

namespace sluice::testing {
namespace {

using detail::memory_kind;
using detail::status;
using detail::stream_handle;

// Plain data, so that it still works in the destructors of thread-local runtimes.
thread_local std::array<const scripted_driver*, 64> bindings{};
thread_local std::size_t binding_depth = 0;

status counted(status result, std::atomic<long>& count, long change) {
  if (result == status::ok) count += change;
  return result;
}

}  // namespace

scripted_driver::scripted_driver(script before, std::shared_ptr<driver> inner)
    : reported(inner->traits()), inner_(std::move(inner)), before_(std::move(before)) {}

status scripted_driver::verdict(std::string_view call, bool works_when_poisoned) {
  if (binding_depth == 0 || bindings.at(binding_depth - 1) != this) ++unbound_calls;
  if (is_poisoned_ && !works_when_poisoned) return status::illegal_address;
  return before_ ? before_(call) : status::ok;
}

detail::thread_binding scripted_driver::bind() {
  bindings.at(binding_depth++) = this;
  return inner_->bind();
}

void scripted_driver::unbind(const detail::thread_binding& binding) {
  inner_->unbind(binding);
  --binding_depth;
}

status scripted_driver::free_memory(std::size_t& bytes) {
  if (const status said = verdict("free_memory"); said != status::ok) return said;
  return inner_->free_memory(bytes);
}

status scripted_driver::allocate(memory_kind kind, std::size_t bytes, void*& memory) {
  if (const status said = verdict("allocate"); said != status::ok) return said;
  return counted(inner_->allocate(kind, bytes, memory), live_allocations, 1);
}

status scripted_driver::release(memory_kind kind, void* memory, std::size_t bytes) {
  if (const status said = verdict("release", true); said != status::ok) return said;
  return counted(inner_->release(kind, memory, bytes), live_allocations, -1);
}

status scripted_driver::locate(const void* memory, detail::memory_region& region) {
  if (const status said = verdict("locate"); said != status::ok) return said;
  return inner_->locate(memory, region);
}

status scripted_driver::pin(void* memory, std::size_t bytes, detail::pin_access use) {
  if (const status said = verdict("pin"); said != status::ok) return said;
  return counted(inner_->pin(memory, bytes, use), live_pins, 1);
}

status scripted_driver::unpin(void* memory) {
  if (const status said = verdict("unpin", true); said != status::ok) return said;
  return counted(inner_->unpin(memory), live_pins, -1);
}

status scripted_driver::allocate_managed(std::size_t bytes, void*& memory) {
  if (const status said = verdict("allocate_managed"); said != status::ok) return said;
  return counted(inner_->allocate_managed(bytes, memory), live_allocations, 1);
}

status scripted_driver::release_managed(void* memory) {
  if (const status said = verdict("release_managed", true); said != status::ok) return said;
  return counted(inner_->release_managed(memory), live_allocations, -1);
}

status scripted_driver::advise(const void* memory, std::size_t bytes,
                               detail::managed_advice advice) {
  if (const status said = verdict("advise"); said != status::ok) return said;
  return inner_->advise(memory, bytes, advice);
}

status scripted_driver::prefetch(const void* memory, std::size_t bytes, bool to_device,
                                 stream_handle stream) {
  if (const status said = verdict("prefetch"); said != status::ok) return said;
  return inner_->prefetch(memory, bytes, to_device, stream);
}

status scripted_driver::create_stream(priority urgency, stream_handle& stream) {
  if (const status said = verdict("create_stream"); said != status::ok) return said;
  return counted(inner_->create_stream(urgency, stream), live_streams, 1);
}

status scripted_driver::destroy_stream(stream_handle stream) {
  if (const status said = verdict("destroy_stream", true); said != status::ok) return said;
  return counted(inner_->destroy_stream(stream), live_streams, -1);
}

status scripted_driver::query(stream_handle stream) {
  ++queries;
  if (const status said = verdict("query", true); said != status::ok) return said;
  const status result = inner_->query(stream);
  return is_poisoned_ && result != status::not_ready ? status::illegal_address : result;
}

status scripted_driver::record_blocking_event(stream_handle stream) {
  if (const status said = verdict("record_blocking_event"); said != status::ok) return said;
  return inner_->record_blocking_event(stream);
}

status scripted_driver::create_event(detail::event_handle& event) {
  if (const status said = verdict("create_event"); said != status::ok) return said;
  return counted(inner_->create_event(event), live_events, 1);
}

status scripted_driver::destroy_event(detail::event_handle event) {
  return counted(inner_->destroy_event(event), live_events, -1);
}

status scripted_driver::record_event(detail::event_handle event, stream_handle stream) {
  if (const status said = verdict("record_event"); said != status::ok) return said;
  return inner_->record_event(event, stream);
}

status scripted_driver::query_event(detail::event_handle event) {
  if (const status said = verdict("query_event"); said != status::ok) return said;
  return inner_->query_event(event);
}

status scripted_driver::copy(void* to, const void* from, std::size_t bytes, stream_handle stream) {
  if (const status said = verdict("copy"); said != status::ok) return said;
  return counted(inner_->copy(to, from, bytes, stream), copies, 1);
}

status scripted_driver::copy_boxes(std::span<const detail::box_copy> boxes, stream_handle stream) {
  if (const status said = verdict("copy"); said != status::ok) return said;
  return counted(inner_->copy_boxes(boxes, stream), copies, 1);
}

status scripted_driver::enqueue_on_host(stream_handle stream, std::function<void()> work) {
  if (const status said = verdict("enqueue_on_host"); said != status::ok) return said;
  return inner_->enqueue_on_host(stream, std::move(work));
}

status scripted_driver::begin_capture(stream_handle stream) {
  if (const status said = verdict("begin_capture"); said != status::ok) return said;
  return inner_->begin_capture(stream);
}

status scripted_driver::end_capture(stream_handle stream, detail::graph_handle* graph) {
  const status said = verdict("end_capture");
  const status result = inner_->end_capture(stream, said == status::ok ? graph : nullptr);
  return said != status::ok ? said : counted(result, live_graphs, graph != nullptr ? 1 : 0);
}

status scripted_driver::launch_graph(detail::graph_handle graph, stream_handle stream) {
  if (const status said = verdict("launch_graph"); said != status::ok) return said;
  return inner_->launch_graph(graph, stream);
}

status scripted_driver::destroy_graph(detail::graph_handle graph) {
  return counted(inner_->destroy_graph(graph), live_graphs, -1);
}

}  // namespace sluice::testing
