// The call watcher's half that reads what a call was given and what it made.
#include <cstring>
#include <string>
#include <utility>

#include "recorder/fingerprint.hpp"
#include "recorder/thread_state.hpp"

namespace sluice::recorder {
namespace {

using trace::call_kind;

bool is_allocation(call_kind kind) {
  return kind == call_kind::allocate_device || kind == call_kind::allocate_pinned ||
         kind == call_kind::allocate_managed || kind == call_kind::allocate_from_pool ||
         kind == call_kind::pin || kind == call_kind::map;
}

bool is_release(call_kind kind) {
  return kind == call_kind::free_device || kind == call_kind::free_pinned ||
         kind == call_kind::free_to_pool || kind == call_kind::unpin || kind == call_kind::unmap;
}

}  // namespace

[[gnu::hot]] void call_watcher::read_arguments(thread_state& thread, function& called,
                                               const CUpti_CallbackData& data) {
  format::call_record& call = *thread.call;
  arguments& found = thread.found;
  const call_kind kind = called.api.kind;
  if (call.direction == 0) call.direction = static_cast<std::uint8_t>(called.api.direction);
  if (called.decode == nullptr && !called.is_runtime &&
      (trace::enqueues_work(kind) || kind == call_kind::prefetch) &&
      !std::atomic_ref{called.told_of_no_decoder}.exchange(true)) {
    file_->add(format::gap_record{}, "this sluice cannot read the arguments of " +
                                         std::string{called.api.name} +
                                         ", so its stream and memory are not known");
  }
  if (called.decode == nullptr || data.functionParams == nullptr) return;
  called.decode(data.functionParams, call, found);
  if (data.context != nullptr) call.context = static_cast<trace::context_id>(data.contextUid);
  if (kind == call_kind::set_flags) {
    call.address = found.device ? *found.device : contexts_.device_of(call.context);
  }
  if (called.is_runtime) return;

  if (trace::enqueues_work(kind)) call.correlation = data.correlationId;
  if (found.kernel != nullptr)
    call.operand = kernels_.find(found.kernel, data.symbolName, thread.kernels).name;
  if (CUgraphExec launchable = std::exchange(found.launchable, nullptr)) {
    if (kind == call_kind::launch_graph) {
      const graph_size size = graphs_.size_of(launchable);
      call.operand = size.kernels;
      call.address = size.transfers;
    } else {
      graphs_.destroyed(launchable);
    }
  }
  if (is_release(kind)) kernels_.released(call.address);
  if (!found.stream) return;
  CUstream stream = stream_meant(called, found);
  thread.stream = {data.context, call.context, stream};
  call.stream = streams_.find(thread.stream, thread.streams);
  faults_.names_stream(stream, call);
  if (kind == call_kind::destroy_stream) streams_.remove(stream);
}

[[gnu::hot]] void call_watcher::read_results(thread_state& thread, const function& called,
                                             const CUpti_CallbackData& data) {
  format::call_record& call = *thread.call;
  const arguments& found = thread.found;
  const call_kind kind = called.api.kind;
  if (called.decode == nullptr) return;
  if (found.result != nullptr) std::memcpy(&call.address, found.result, sizeof call.address);
  if (found.graph != nullptr) {
    graphs_.instantiated(reinterpret_cast<CUgraphExec>(call.address),
                         std::exchange(thread.found.graph, nullptr));
  }
  if (found.batch != nullptr) read_batch(thread, data);
  if (kind == call_kind::allocate_managed)
    has_managed_memory_.store(true, std::memory_order_relaxed);
  if (is_allocation(kind)) kernels_.allocated(call.address, call.bytes);
  if (kind == call_kind::create_stream) {
    const bool blocks = (found.stream_flags & CU_STREAM_NON_BLOCKING) == 0;
    call.stream = streams_.add(
        {data.context, call.context, reinterpret_cast<CUstream>(std::exchange(call.address, 0))},
        blocks ? trace::stream_kind::blocking : trace::stream_kind::non_blocking);
  }
  if (found.kernel != nullptr &&
      kernels_.launched(found.kernel, found.kernel_parameters, call.begin, thread.kernels)) {
    faults_.first_launch(found.kernel, call);
  }
  if (!found.stream || kind == call_kind::destroy_stream) return;

  if (call.stream == trace::no_stream) {
    call.stream = streams_.add(thread.stream, trace::stream_kind::unknown);
  }
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (captures_.load(std::memory_order_relaxed) > 0 && thread.stream.stream != CU_STREAM_LEGACY &&
      driver_->stream_is_capturing != nullptr) {
    driver_->stream_is_capturing(thread.stream.stream, &capture);
  }
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) call.flags |= format::call_captured;
}

// The record has the ends of the first part, and the bytes of all of them if those are known.
void call_watcher::read_batch(thread_state& thread, const CUpti_CallbackData& data) {
  format::call_record& call = *thread.call;
  std::optional<std::uint64_t> total = 0;
  bool is_first = true;
  std::exchange(thread.found.batch, nullptr)(data.functionParams, [&](const batch_part& part) {
    if (std::exchange(is_first, false)) call.address = part.to, call.operand = part.from;
    total = total && part.bytes ? std::optional{*total + *part.bytes} : std::nullopt;
    kernels_.touched(part.to, call.begin);
    kernels_.touched(part.from, call.begin);
  });
  call.bytes = total.value_or(0);
}

void call_watcher::add_fingerprint(thread_state& thread, const format::call_record& call) {
  using enum trace::copy_direction;
  // Reading managed memory would move its pages.
  if (has_managed_memory_.load(std::memory_order_relaxed) || call.status != 0 ||
      (call.flags & format::call_captured) != 0) {
    return;
  }
  const auto direction = static_cast<trace::copy_direction>(call.direction);
  std::optional<std::uint64_t> hash;
  if (direction == to_device || direction == unknown) {
    hash = fingerprint_of_memory(call.operand, call.bytes);
  }
  if (direction == to_host || (direction == unknown && !hash)) {
    hash = fingerprint_of_memory(call.address, call.bytes);
  }
  if (hash) thread.log.add(format::fingerprint_record{*hash, call.correlation});
}

}  // namespace sluice::recorder
