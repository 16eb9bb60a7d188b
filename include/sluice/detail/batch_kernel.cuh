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
__global__ void batch_kernel(const Entry* table, std::byte* pinned, std::byte* device,
                             unsigned shared_bytes) {
  extern __shared__ uint4 sluice_shared_memory[];
  // Read once for the block, since the table may lie across the link.
  __shared__ uint4 entry_words[sizeof(Entry) / sizeof(uint4)];
  copy_by_block(entry_words, table + blockIdx.x, {0, sizeof(Entry)});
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
void preload_batch() {
  cudaFuncAttributes attributes;
  if (cudaFuncGetAttributes(&attributes, batch_kernel<Entry>) != cudaSuccess) cudaGetLastError();
}

template <class Entry>
inline const kernel_registration batch_registration{&preload_batch<Entry>};

template <class Entry>
void launch_batch(const batch_launch& batch) {
  static_cast<void>(&batch_registration<Entry>);
  batch_kernel<Entry><<<batch.jobs, batch.shape.lanes, batch.shape.shared_bytes, batch.stream>>>(
      static_cast<const Entry*>(batch.table), batch.pinned, batch.device, batch.shape.shared_bytes);
}

}  // namespace sluice::detail
