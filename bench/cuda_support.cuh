#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

// What the hand-written baselines share.

namespace sluice::bench {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("a CUDA call failed: ") + cudaGetErrorString(status));
  }
}

template <auto Release>
struct released_by {
  template <class T>
  void operator()(T* handle) const {
    Release(handle);
  }
};

using owned_stream = std::unique_ptr<CUstream_st, released_by<cudaStreamDestroy>>;
using owned_event = std::unique_ptr<CUevent_st, released_by<cudaEventDestroy>>;
using device_memory = std::unique_ptr<std::byte, released_by<cudaFree>>;
using pinned_memory = std::unique_ptr<std::byte, released_by<cudaFreeHost>>;

inline owned_stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return owned_stream(stream);
}

inline owned_event make_event(unsigned more_flags = 0) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | more_flags));
  return owned_event(event);
}

inline device_memory make_device_memory(std::size_t bytes) {
  std::byte* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return device_memory(memory);
}

inline pinned_memory make_pinned_memory(std::size_t bytes) {
  std::byte* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault));
  return pinned_memory(memory);
}

__device__ inline void stay_busy(long long ns) {
  const auto now = [] {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (const long long began = now(); now() - began < ns;) {
  }
}

}  // namespace sluice::bench
