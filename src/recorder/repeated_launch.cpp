// The call watcher's short cut for the runtime's launch of a known kernel on a known stream.
//
// Most calls of a framework are such launches, and the framework empties the processor's caches and
// branch predictors between two. Three of their four callbacks need only a few stores: no lock,
// allocation or cancellation point, and so no guest_scope (bench/doctor/python_overhead.py).
#include <utility>

#include "recorder/run_bridge.hpp"
#include "recorder/thread_state.hpp"
#include "trace/live.hpp"

namespace sluice::recorder {

[[gnu::hot]] bool call_watcher::follow_launch(thread_state& thread, CUpti_CallbackDomain domain,
                                              CUpti_CallbackId id, const void* payload) noexcept {
  using enum thread_state::launch_stage;
  const thread_state::launch_stage stage = std::exchange(thread.launch, none);
  const auto expected =
      stage == returned ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API;
  if (domain != expected || !file_->is_open()) [[unlikely]]
    return false;
  const auto& data = *static_cast<const CUpti_CallbackData*>(payload);
  const trace::time_ns arrived = cost_meter::times(thread.calls) ? trace::live::now() : 0;
  if (stage == begun) {
    if (data.callbackSite != CUPTI_API_ENTER || !read_known_launch(thread, id, data)) [[unlikely]] {
      return false;
    }
    ++thread.depth;
    thread.launch = in_driver;
  } else {
    if (data.callbackSite != CUPTI_API_EXIT || status_of(data) != 0) [[unlikely]]
      return false;
    if (--thread.depth != 0) {
      // A search that has become due only since the launch began is left to the next one.
      kernels_.count_launch(thread.found.kernel_parameters, thread.kernels);
      thread.launch = returned;
    } else {
      thread.kept_call = thread.log.end(trace::live::now());
      thread.watched->cross();
    }
  }
  if (arrived != 0) [[unlikely]]
    count_own_time(thread, arrived, trace::call_kind::launch);
  return true;
}

// Leaves in the record what read_arguments() and read_results() would, if they would do no more.
[[gnu::hot]] bool call_watcher::read_known_launch(thread_state& thread, CUpti_CallbackId id,
                                                  const CUpti_CallbackData& data) noexcept {
  if (id >= driver_functions_.size()) [[unlikely]]
    return false;
  const function& called = driver_functions_[id];
  if (called.api.kind != trace::call_kind::launch || called.decode == nullptr ||
      data.functionParams == nullptr || data.context == nullptr ||
      captures_.load(std::memory_order_relaxed) != 0 || is_inside_run()) [[unlikely]] {
    return false;
  }
  format::call_record& call = *thread.call;
  called.decode(data.functionParams, call, thread.found);
  call.context = static_cast<trace::context_id>(data.contextUid);
  call.correlation = data.correlationId;
  thread.stream = {data.context, call.context, stream_meant(called, thread.found)};
  call.stream = streams_.find_cached(thread.stream, thread.streams);
  if (call.stream == trace::no_stream) [[unlikely]]
    return false;
  call.operand = kernels_.name_if_routine(thread.found.kernel, thread.kernels);
  return call.operand != 0;
}

}  // namespace sluice::recorder
