#include "driver/cuda/cuda_driver.hpp"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "driver/cuda/api.hpp"
#include "driver/cuda/copies.hpp"
#include "driver/cuda/graphs.hpp"
#include "driver/cuda/memory_source.hpp"

namespace sluice::detail {
namespace {

void require(status result, const std::string& what) {
  if (result == status::ok) return;
  throw error(poisons_context(result) ? errc::device_lost : errc::no_device,
              what + ": " + cuda().describe(result), {.driver_status = static_cast<int>(result)});
}

int numa_node_of(CUdevice device) {
  std::array<char, 32> bus{};
  if (cuda().cuDeviceGetPCIBusId(bus.data(), bus.size() - 1, device) != status::ok) return -1;
  for (char& c : bus) c = static_cast<char>(std::tolower(c));
  int node = -1;
  std::ifstream file("/sys/bus/pci/devices/" + std::string(bus.data()) + "/numa_node");
  return file >> node ? node : -1;
}

bool has_queues_to_spare() {
  constexpr long by_default = 8;
  const char* const queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  return queues == nullptr || std::strtol(queues, nullptr, 10) >= by_default;
}

/// Keeps a device's primary context alive.
class primary_context {
 public:
  explicit primary_context(int ordinal) {
    const std::string what = "device " + std::to_string(ordinal) + " cannot be opened";
    require(cuda().cuDeviceGet(&device_, ordinal), what);
    require(cuda().cuDevicePrimaryCtxRetain(&context_, device_), what);
  }
  primary_context(const primary_context&) = delete;
  primary_context& operator=(const primary_context&) = delete;
  ~primary_context() {
    if (!cuda().loaded_in.is_forked()) cuda().cuDevicePrimaryCtxRelease(device_);
  }

  CUcontext get() const { return context_; }

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

class cuda_driver final : public driver {
 public:
  explicit cuda_driver(const cuda_choice& choice) : context_(choice.context) {
    if (context_ == nullptr) context_ = primary_.emplace(choice.device).get();
    require(api_.cuCtxPushCurrent(context_), "the context cannot be used");
    CUcontext popped = nullptr;
    api_.cuCtxPopCurrent(&popped);

    const bound_thread bound(*this);
    CUdevice device = 0;
    require(api_.cuCtxGetDevice(&device), "the context cannot be used");
    std::array<char, 256> name{};
    api_.cuDeviceGetName(name.data(), name.size() - 1, device);
    traits_.device = {.back_end = back_end::cuda,
                      .device = device,
                      .name = name.data(),
                      .numa_node = numa_node_of(device)};
    api_.cuDeviceTotalMem(&traits_.device.memory_bytes, device);
    api_.cuCtxGetStreamPriorityRange(&least_priority_, &greatest_priority_);
    api_.cuDeviceGetAttribute(&takes_managed_hints_, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
                              device);
    api_.cuDeviceGetAttribute(&pins_read_only_,
                              CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, device);
    const int node = traits_.device.numa_node;
    device_memory_.emplace(memory_kind::device, device, node, choice.use_virtual_memory);
    pinned_memory_.emplace(memory_kind::pinned, device, node, choice.use_virtual_memory);
    traits_.id = static_cast<device_id>(device);
    traits_.granularity = std::max(device_memory_->granularity(), pinned_memory_->granularity());
    traits_.device_release_stalls = device_memory_->release_stalls();
    traits_.pinned_release_stalls = pinned_memory_->release_stalls();
    if (has_queues_to_spare()) {
      api_.cuEventCreate(&blocking_event_, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
    }
  }

  ~cuda_driver() override {
    if (blocking_event_ != nullptr && !api_.loaded_in.is_forked())
      api_.cuEventDestroy(blocking_event_);
  }

  const driver_traits& traits() const override { return traits_; }
  std::string describe(status result) const override { return api_.describe(result); }

  [[gnu::hot]] thread_binding bind() override {
    CUcontext current = nullptr;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    // Both calls share a guard, which takes two atomic updates (expert.alone).
    if (const driver_call call; call.is_allowed()) {
      api_.cuCtxGetCurrent.pointer(&current);
      api_.cuThreadExchangeStreamCaptureMode.pointer(&mode);
    }
    return {current != context_ && api_.cuCtxPushCurrent(context_) == status::ok, mode};
  }

  [[gnu::hot]] void unbind(const thread_binding& binding) override {
    CUcontext popped = nullptr;
    if (binding.pushed) api_.cuCtxPopCurrent(&popped);
    auto mode = static_cast<CUstreamCaptureMode>(binding.capture_mode);
    api_.cuThreadExchangeStreamCaptureMode(&mode);
  }

  status free_memory(std::size_t& bytes) override {
    std::size_t total = 0;
    return api_.cuMemGetInfo(&bytes, &total);
  }

  status allocate(memory_kind kind, std::size_t bytes, void*& memory) override {
    return source(kind).allocate(bytes, memory);
  }

  status release(memory_kind kind, void* memory, std::size_t bytes) override {
    return source(kind).release(memory, bytes);
  }

  [[gnu::hot]] status locate(const void* memory, memory_region& region) override {
    const status result = locate_in_cuda(memory, region);
    if (region.type == memory_type::pinned) region.device = memory_source::mapped_for(memory);
    return result;
  }

  status pin(void* memory, std::size_t bytes, pin_access use) override {
    const bool is_read_only = use == pin_access::read && pins_read_only_ != 0;
    return api_.cuMemHostRegister(
        memory, bytes,
        CU_MEMHOSTREGISTER_PORTABLE | (is_read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0));
  }

  status unpin(void* memory) override { return api_.cuMemHostUnregister(memory); }

  status allocate_managed(std::size_t bytes, void*& memory) override {
    CUdeviceptr address = 0;
    const status result = api_.cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL);
    memory = reinterpret_cast<void*>(address);
    return result;
  }

  status release_managed(void* memory) override { return api_.cuMemFree(address_of(memory)); }

  status advise(const void* memory, std::size_t bytes, managed_advice advice) override {
    if (takes_managed_hints_ == 0) return status::ok;
    return api_.advise(address_of(memory), bytes,
                       advice == managed_advice::read_mostly ? CU_MEM_ADVISE_SET_READ_MOSTLY
                                                             : CU_MEM_ADVISE_UNSET_READ_MOSTLY,
                       traits_.device.device);
  }

  status prefetch(const void* memory, std::size_t bytes, bool to_device,
                  stream_handle stream) override {
    if (takes_managed_hints_ == 0) return status::ok;
    return api_.prefetch(address_of(memory), bytes,
                         to_device ? traits_.device.device : CU_DEVICE_CPU, stream);
  }

  status create_stream(priority urgency, stream_handle& stream) override {
    return api_.cuStreamCreateWithPriority(
        &stream, CU_STREAM_NON_BLOCKING,
        urgency == priority::high ? greatest_priority_ : least_priority_);
  }

  status destroy_stream(stream_handle stream) override { return api_.cuStreamDestroy(stream); }
  [[gnu::hot]] status query(stream_handle stream) override { return api_.cuStreamQuery(stream); }

  status create_event(event_handle& event) override {
    return api_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  }

  status destroy_event(event_handle event) override { return api_.cuEventDestroy(event); }

  status record_event(event_handle event, stream_handle stream) override {
    return api_.cuEventRecord(event, stream);
  }

  status query_event(event_handle event) override { return api_.cuEventQuery(event); }

  status record_blocking_event(stream_handle stream) override {
    return blocking_event_ != nullptr ? api_.cuEventRecord(blocking_event_, stream)
                                      : status::not_supported;
  }

  void await_blocking_event() override { api_.cuEventSynchronize(blocking_event_); }

  [[gnu::hot]] status copy(void* to, const void* from, std::size_t bytes,
                           stream_handle stream) override {
    return api_.cuMemcpyAsync(address_of(to), address_of(from), bytes, stream);
  }

  status copy_boxes(std::span<const box_copy> boxes, stream_handle stream) override {
    return without_throwing([&] { return enqueue_boxes(boxes, stream); });
  }

  status enqueue_on_host(stream_handle /*stream*/, std::function<void()> /*work*/) override {
    return status::not_supported;
  }

  status begin_capture(stream_handle stream) override {
    return api_.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  }

  status end_capture(stream_handle stream, graph_handle* graph) override {
    return end_cuda_capture(stream, graph);
  }

  status launch_graph(graph_handle graph, stream_handle stream) override {
    return api_.cuGraphLaunch(graph, stream);
  }

  status destroy_graph(graph_handle graph) override { return api_.cuGraphExecDestroy(graph); }

  void push_range(const char* name) override { nvtxRangePushA(name); }
  void pop_range() override { nvtxRangePop(); }

 private:
  const memory_source& source(memory_kind kind) const {
    return kind == memory_kind::device ? *device_memory_ : *pinned_memory_;
  }

  const cuda_api& api_ = cuda();
  std::optional<primary_context> primary_;
  CUcontext context_;
  driver_traits traits_;
  std::optional<memory_source> device_memory_;
  std::optional<memory_source> pinned_memory_;
  int takes_managed_hints_ = 0;
  int pins_read_only_ = 0;
  CUevent blocking_event_ = nullptr;
  int least_priority_ = 0;
  int greatest_priority_ = 0;
};

}  // namespace

void find_cuda_functions_with(cuda_look_up look_up) { custom_look_up = look_up; }

gpu_census find_gpus() {
  const cuda_api& api = cuda();
  if (!api.problem.empty() && !api.is_inherited) return {.why_none = api.problem};
  if (api.is_inherited || api.loaded_in.is_forked()) {
    return {.why_none = "CUDA cannot be used in a child forked after its parent began to use it",
            .is_forked = true};
  }
  gpu_census census;
  const status result = api.cuDeviceGetCount(&census.count);
  if (result != status::ok) return {.why_none = "the driver says: " + api.describe(result)};
  if (census.count == 0) census.why_none = "the driver sees no GPU";
  return census;
}

std::shared_ptr<driver> open_cuda_driver(const cuda_choice& choice) {
  return std::make_shared<cuda_driver>(choice);
}

}  // namespace sluice::detail
