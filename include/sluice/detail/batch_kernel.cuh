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

template <class Entry>
__device__ __forceinline__ void run_entry(const Entry* listed, std::byte* pinned, std::byte* device,
                                          unsigned shared_bytes) {
  extern __shared__ uint4 sluice_shared_memory[];
  // Read once for the block, since the table may lie across the link.
  __shared__ uint4 entry_words[sizeof(Entry) / sizeof(uint4)];
  copy_by_block(entry_words, listed, {0, sizeof(Entry)});
  __syncthreads();
  const Entry& entry = *reinterpret_cast<const Entry*>(entry_words);
  if (pinned != nullptr) {
    copy_by_block(device, pinned, entry.placement.in);
    copy_by_block(device, pinned, entry.placement.inout);
    __syncthreads();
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
  run_entry(table + blockIdx.x, pinned, device, shared_bytes);
}

// If all blocks fetch at once and then all return, the link works in one direction at a time.
// Blocks that take several entries fall out of step (expert.tiny).
template <class Entry>
__global__ void striding_kernel(const Entry* table, unsigned entries, std::byte* pinned,
                                std::byte* device, unsigned shared_bytes) {
  for (unsigned i = blockIdx.x; i < entries; i += gridDim.x) {
    run_entry(table + i, pinned, device, shared_bytes);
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
  // More threads than this on each only lengthen the queues on the link (expert.tiny).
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
    if (batch.most_blocks != 0 && batch.most_blocks < batch.jobs) {
      striding_kernel<Entry><<<batch.most_blocks, threads, shared_bytes, batch.stream>>>(
          table, batch.jobs, batch.pinned, batch.device, shared_bytes);
      return;
    }
  }
  batch_kernel<Entry><<<batch.jobs, threads, shared_bytes, batch.stream>>>(
      table, batch.pinned, batch.device, shared_bytes);
}

}  // namespace sluice::detail
