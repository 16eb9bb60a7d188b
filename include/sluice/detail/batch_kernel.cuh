#pragma once

#include "sluice/detail/batch_entry.hpp"

namespace sluice::detail {

__device__ inline void copy_by_block(void* to, const void* from, slab_extent extent) {
  auto* const target = static_cast<uint4*>(to) + extent.offset / sizeof(uint4);
  const auto* const source = static_cast<const uint4*>(from) + extent.offset / sizeof(uint4);
  const unsigned words = extent.bytes / sizeof(uint4);
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) target[i] = source[i];
}

/// Lets blocks fetch in the order in which they ask, and keeps few bytes on their way. With more
/// the link is no busier, and its queues hold up the results that go the other way (expert.tiny).
///
/// A block waits only for blocks that asked before it, which are running. The counts are too wide
/// to wrap, and publish no data.
class fetch_window {
 public:
  /// One thread of the block calls this before the block fetches, and leave() after it.
  __device__ void enter(std::size_t bytes) {
    const count before = atomicAdd(&asked_, count{bytes});
    for (;;) {
      const count open_until = *static_cast<volatile count*>(&arrived_) + width;
      if (before <= open_until) return;
#if __CUDA_ARCH__ >= 700
      __nanosleep(static_cast<unsigned>((before - open_until) / most_bytes_per_ns));
#endif
    }
  }
  __device__ void leave(std::size_t bytes) { atomicAdd(&arrived_, count{bytes}); }

 private:
  using count = unsigned long long;
  static constexpr count width = 256 << 10;
  static constexpr count most_bytes_per_ns = 128;  // No PCIe link is faster.

  // Apart, since waiting blocks keep reading the second.
  alignas(256) count asked_;
  alignas(256) count arrived_;
};

/// The entry is copied to `kept`. That and `window` may be null.
template <class Entry>
__device__ __forceinline__ void run_entry(const Entry* listed, Entry* kept, std::byte* pinned,
                                          std::byte* device, unsigned shared_bytes,
                                          fetch_window* window) {
  extern __shared__ uint4 sluice_shared_memory[];
  // Read once for the block, since the table may lie across the link.
  __shared__ uint4 entry_words[sizeof(Entry) / sizeof(uint4)];
  copy_by_block(entry_words, listed, {0, sizeof(Entry)});
  __syncthreads();
  if (kept != nullptr) copy_by_block(kept, entry_words, {0, sizeof(Entry)});
  const Entry& entry = *reinterpret_cast<const Entry*>(entry_words);
  if (pinned != nullptr) {
    // Each thread has one word on its way at a time.
    const std::size_t bytes =
        ::min(entry.placement.in.bytes + entry.placement.inout.bytes, blockDim.x * sizeof(uint4));
    const bool takes_turn = window != nullptr && bytes != 0;
    if (takes_turn) {
      if (threadIdx.x == 0) window->enter(bytes);
      __syncthreads();
    }
    copy_by_block(device, pinned, entry.placement.in);
    copy_by_block(device, pinned, entry.placement.inout);
    __syncthreads();
    if (takes_turn && threadIdx.x == 0) window->leave(bytes);
  }
  entry.call(lanes(sluice_shared_memory, shared_bytes));
  if (pinned != nullptr) {
    __syncthreads();
    copy_by_block(pinned, device, entry.placement.inout);
    copy_by_block(pinned - entry.placement.outputs_moved_by, device, entry.placement.out);
  }
}

template <class Entry>
__global__ void batch_kernel(const Entry* table, std::byte* pinned, std::byte* device,
                             unsigned shared_bytes) {
  run_entry<Entry>(table + blockIdx.x, nullptr, pinned, device, shared_bytes, nullptr);
}

// For the items of for_each_item(). Its blocks take several in turn, so that a launch need not
// fill the GPU with blocks that wait for the link.
template <class Entry>
__global__ void striding_kernel(const Entry* table, unsigned entries, std::byte* pinned,
                                std::byte* device, unsigned shared_bytes) {
  static fetch_window window;  // In the GPU's memory, for all launches of this kernel.
  auto* const kept = reinterpret_cast<Entry*>(device);
  for (unsigned i = blockIdx.x; i < entries; i += gridDim.x) {
    run_entry(table + i, table != kept ? kept + i : nullptr, pinned, device, shared_bytes, &window);
    __syncthreads();
  }
}

template <class Entry, bool Strides>
void preload_batch() {
  cudaFuncAttributes attributes;
  bool is_loaded = cudaFuncGetAttributes(&attributes, batch_kernel<Entry>) == cudaSuccess;
  if constexpr (Strides) {
    is_loaded &= cudaFuncGetAttributes(&attributes, striding_kernel<Entry>) == cudaSuccess;
  }
  if (!is_loaded) cudaGetLastError();
}

template <class Entry, bool Strides>
inline const kernel_registration batch_registration{&preload_batch<Entry, Strides>};

template <class Entry>
unsigned striding_blocks(batch_shape shape) {
  int device = 0;
  int multiprocessors = 0;
  int on_each = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&on_each, striding_kernel<Entry>, shape.lanes,
                                                shape.shared_bytes);
  // That fills the link, and on most GPUs leaves room for other work.
  const int most = static_cast<int>(1024 / shape.lanes);
  return static_cast<unsigned>(multiprocessors * (on_each < most ? on_each : most));
}

/// Null unless `Strides`, so that the striding kernel is compiled only where it is used.
template <class Entry, bool Strides>
constexpr auto striding_blocks_if() -> unsigned (*)(batch_shape) {
  if constexpr (Strides)
    return &striding_blocks<Entry>;
  else
    return nullptr;
}

template <class Entry, bool Strides>
void launch_batch(const batch_launch& batch) {
  static_cast<void>(&batch_registration<Entry, Strides>);
  const auto* const table = static_cast<const Entry*>(batch.table);
  const auto [threads, shared_bytes] = batch.shape;
  if constexpr (Strides) {
    if (batch.most_blocks != 0) {
      const unsigned blocks = batch.most_blocks < batch.jobs ? batch.most_blocks : batch.jobs;
      striding_kernel<Entry><<<blocks, threads, shared_bytes, batch.stream>>>(
          table, batch.jobs, batch.pinned, batch.device, shared_bytes);
      return;
    }
  }
  batch_kernel<Entry><<<batch.jobs, threads, shared_bytes, batch.stream>>>(
      table, batch.pinned, batch.device, shared_bytes);
}

}  // namespace sluice::detail
