#include "recorder/faults/fault_watcher.hpp"

#include <cstdlib>
#include <fstream>
#include <utility>

#include "processes/nvml.hpp"
#include "recorder/faults/framework_pools.hpp"
#include "recorder/faults/launch_details.hpp"
#include "recorder/loader_lock.hpp"
#include "trace/live.hpp"
#include "trace/status.hpp"

namespace sluice::recorder {
namespace {

using trace::call_kind;
using trace::detail_kind;

// A program may fail in a loop, and an allocator retries as a matter of course.
constexpr int most_explained = 10'000;
constexpr trace::time_ns holders_period = 250 * trace::millisecond;
constexpr std::size_t most_handles_kept = 16'384;

std::string process_name(std::uint32_t pid) {
  std::string name;
  std::getline(std::ifstream{"/proc/" + std::to_string(pid) + "/comm"}, name);
  return name;
}

std::optional<CUdevice> device_named(std::string_view function, const void* parameters) {
  if (parameters == nullptr) return std::nullopt;
  if (function == "cudaSetDevice") {
    return static_cast<const cudaSetDevice_v3020_params*>(parameters)->device;
  }
  if (function == "cuDeviceGet") return static_cast<const cuDeviceGet_params*>(parameters)->ordinal;
  if (function == "cuDevicePrimaryCtxRetain") {
    return static_cast<const cuDevicePrimaryCtxRetain_params*>(parameters)->dev;
  }
  return std::nullopt;
}

trace::capture_mode mode_of_capture(const CUpti_CallbackData& data) {
  const std::string_view name = data.functionName;
  std::optional<CUstreamCaptureMode> mode;
  if (name.starts_with("cuStreamBeginCapture_v2")) {
    mode = static_cast<const cuStreamBeginCapture_v2_params*>(data.functionParams)->mode;
  }
#if CUDA_VERSION >= 12030
  if (name.starts_with("cuStreamBeginCaptureToGraph")) {
    mode = static_cast<const cuStreamBeginCaptureToGraph_params*>(data.functionParams)->mode;
  }
#endif
  return mode ? static_cast<trace::capture_mode>(*mode + 1) : trace::capture_mode::unknown;
}

}  // namespace

fault_watcher::fault_watcher(live_file& file, catalogue& names) : file_{&file}, names_{&names} {
  const char* blocking = std::getenv("CUDA_LAUNCH_BLOCKING");
  launches_block_ = blocking != nullptr && std::string_view{blocking} == "1";
}

[[gnu::hot]] void fault_watcher::returned(const trace::api_function& api,
                                          const CUpti_CallbackData& data, int status,
                                          format::call_record& call, fault_cache& known) {
  if (status != 0) {
    if (status == trace::status_not_ready || api.name.ends_with("CreateChannelDesc") ||
        trace::is_error_check(api.name))
      return;
    // The innermost call that failed knows most.
    const bool is_part =
        static_cast<std::uint8_t>(api.kind) == call.kind || status == CUDA_ERROR_OUT_OF_MEMORY;
    if (is_part && known.explained_call != call.begin &&
        (api.kind != call_kind::other || status != CUDA_ERROR_INVALID_VALUE)) {
      known.explained_call = call.begin;
      explain_failure(api, data, status, call);
    }
  } else if (api.kind == call_kind::begin_capture && call.operand == 0) {
    call.operand = static_cast<std::uint64_t>(mode_of_capture(data));
  } else if (api.name == "cuCtxSetLimit" &&
             static_cast<const cuCtxSetLimit_params*>(data.functionParams)->limit ==
                 CU_LIMIT_STACK_SIZE) {
    describe_stack_limit(driver_, {*file_, call});
  }
}

void fault_watcher::first_launch(void* kernel, const format::call_record& call) {
  describe_large_stack(driver_, kernel, {*file_, call});
}

void fault_watcher::explain_failure(const trace::api_function& api, const CUpti_CallbackData& data,
                                    int status, format::call_record& call) {
  if (status == CUDA_ERROR_DEINITIALIZED) return;
  int none = 0;
  failure_state_.compare_exchange_strong(none, 1, std::memory_order_relaxed);
  if (explained_.load(std::memory_order_relaxed) >= most_explained) return;
  explained_.fetch_add(1, std::memory_order_relaxed);

  const detail_writer out{*file_, call};
  // A broken context answers nothing.
  if (trace::is_sticky(static_cast<std::uint16_t>(status))) {
    if (launches_block_.exchange(false)) out.add(detail_kind::launch_blocking, 1);
    return;
  }
  const std::optional<CUdevice> named = device_named(api.name, data.functionParams);
  if (std::optional<launch_shape> shape = shape_of(api.name, data.functionParams)) {
    // Only a handle that CUPTI could name is safe to ask about.
    if (data.symbolName == nullptr || status == CUDA_ERROR_INVALID_HANDLE) shape->kernel = nullptr;
    describe_failed_launch(driver_, *shape, out);
  }
  if (status == CUDA_ERROR_OUT_OF_MEMORY) describe_memory(named, out);
  if (status == CUDA_ERROR_NO_BINARY_FOR_GPU || status == cudaErrorInvalidDeviceFunction) {
    describe_compute_capability(driver_, out);
  }
  if (status == CUDA_ERROR_INVALID_DEVICE) {
    if (named) out.add(detail_kind::device_asked, static_cast<std::uint32_t>(*named));
    if (const auto count = driver_.device_count()) {
      out.add(detail_kind::device_count, static_cast<std::uint64_t>(*count));
    }
  }
}

void fault_watcher::describe_memory(std::optional<CUdevice> device, const detail_writer& out) {
  const std::optional<CUdevice> current = driver_.current_device();
  if (!device) device = current;
  if (!device && driver_.device_count() == 1) device = 0;
  if (!device) return;
  const auto ordinal = static_cast<std::uint32_t>(*device);
  // With no room even for a context, only NVML can tell.
  std::optional<driver_queries::memory> memory;
  if (device == current) memory = driver_.current_memory();
  const bool may_look_up = loader_is_free();  // Python's functions and NVML's are found by name.
  if (memory && may_look_up) ask_framework_pools(*device, out, *names_);

  const trace::time_ns now = trace::live::now();
  const bool is_due = now - holders_listed_at_.load(std::memory_order_relaxed) >= holders_period;
  if (may_look_up && (!memory || is_due)) {
    holders_listed_at_.store(now, std::memory_order_relaxed);
    // Never destroyed, as allocations may fail at exit.
    static const auto* const monitor = new nvml::library;
    const nvml::device listed = monitor->device_at(driver_.bus_id(*device).c_str());
    for (const nvml::client& client : listed.clients) {
      if (!client.bytes) continue;
      out.add(detail_kind::holder_bytes, *client.bytes, client.pid,
              names_->string(process_name(client.pid)));
    }
    if (!memory && listed.used_bytes && listed.total_bytes) {
      memory = {*listed.total_bytes - *listed.used_bytes, *listed.total_bytes};
    }
  }
  if (!memory) return;
  out.add(detail_kind::free_bytes, memory->free_bytes, ordinal);
  out.add(detail_kind::total_bytes, memory->total_bytes, ordinal);
}

[[gnu::hot]] void fault_watcher::names_stream(CUstream stream, const format::call_record& call) {
  const bool is_alive = call.stream != trace::no_stream;
  if (is_alive && static_cast<call_kind>(call.kind) != call_kind::destroy_stream) return;
  const std::lock_guard lock{mutex_};
  if (is_alive) {
    if (destroyed_streams_.size() > most_handles_kept) destroyed_streams_.clear();
    destroyed_streams_[stream] = call.begin;
  } else if (const auto known = destroyed_streams_.extract(stream)) {
    detail_writer{*file_, call}.add(detail_kind::stream_destroyed,
                                    static_cast<std::uint64_t>(known.mapped()));
  }
}

}  // namespace sluice::recorder
