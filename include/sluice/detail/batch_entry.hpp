#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "sluice/job_forms.hpp"
#include "sluice/lanes.hpp"

// A batch is one launch over a table, with an entry for each job, which one block runs.

namespace sluice::detail {

/// Ordinary kernels may count on cudaMalloc's alignment. Batch jobs can be tiny, so they are
/// packed.
inline constexpr std::size_t packed_alignment = 64;

/// A part of a dispatch's slab. Both numbers are multiples of 16.
struct slab_extent {
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

/// Where a job's staged arguments lie, by direction.
struct slab_placement {
  slab_extent in;
  slab_extent inout;
  slab_extent out;
  /// A kernel that returns `out` itself writes it this far before its place in the pinned slab.
  std::size_t outputs_moved_by = 0;
};

struct batch_launch {
  const void* table;
  /// The pinned slab if the kernel is to fetch and return the data itself, else null.
  std::byte* pinned;
  std::byte* device;
  unsigned jobs;
  batch_shape shape;
  CUstream_st* stream;
  /// Unless it is 0, blocks may take several jobs in turn, and the launch leaves a copy of its
  /// table at the start of `device`, for later ones to read. Only for a kind with striding_blocks.
  unsigned most_blocks = 0;
};

template <std::size_t Index, class T>
struct entry_field {
  T value;
};

template <class Kernel, class Indices, class... Views>
struct entry_call;

// std::tuple is neither trivially copyable nor usable on the GPU.
template <class Kernel, std::size_t... Index, class... Views>
struct entry_call<Kernel, std::index_sequence<Index...>, Views...> : entry_field<Index, Views>... {
  Kernel kernel;

  SLUICE_KERNEL void operator()(lanes threads) const {
    kernel(threads, static_cast<const entry_field<Index, Views>&>(*this).value...);
  }
};

template <class Kernel, class... Views>
struct alignas(16) batch_entry {
  using call_type = entry_call<Kernel, std::index_sequence_for<Views...>, Views...>;

  slab_placement placement;  // First, where the runtime writes it.
  call_type call;
};

template <class Entry>
void run_entry_on_host(const void* entry, void* shared, std::size_t shared_bytes) {
  static_cast<const Entry*>(entry)->call(lanes(shared, shared_bytes));
}

/// Lists a batch kernel for as long as its code is loaded, so that each new runtime can load it
/// onto the GPU before there are jobs for that to stall.
class SLUICE_API kernel_registration {
 public:
  explicit kernel_registration(void (*preload)()) noexcept;
  kernel_registration(const kernel_registration&) = delete;
  kernel_registration& operator=(const kernel_registration&) = delete;
  ~kernel_registration();

 private:
  void (*preload_)();
};

}  // namespace sluice::detail
