#include "driver/cuda/copies.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "driver/cuda/api.hpp"

namespace sluice::detail {
namespace {

// CU_DEVICE_ATTRIBUTE_MAX_PITCH of every GPU that CUDA 12 runs on.
constexpr std::size_t largest_pitch = INT32_MAX;

bool has_regular_rows(const box_side& side) { return side.row_pitch <= largest_pitch; }

// The driver counts a slice's pitch in rows.
bool has_regular_slices(const box_side& side) {
  return side.slice_pitch % side.row_pitch == 0 && side.slice_pitch <= largest_pitch;
}

status enqueue_regular(const box_copy& box, stream_handle stream) {
  CUDA_MEMCPY3D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = address_of(box.from.data);
  copy.srcPitch = box.from.row_pitch;
  copy.srcHeight = box.slices == 1 ? box.rows : box.from.slice_pitch / box.from.row_pitch;
  copy.dstDevice = address_of(box.to.data);
  copy.dstPitch = box.to.row_pitch;
  copy.dstHeight = box.slices == 1 ? box.rows : box.to.slice_pitch / box.to.row_pitch;
  copy.WidthInBytes = box.width;
  copy.Height = box.rows;
  copy.Depth = box.slices;
  return cuda().cuMemcpy3DAsync(&copy, stream);
}

/// Flat copies, which share one driver call where the driver has it.
class flat_copies {
 public:
  void operator()(const void* to, const void* from, std::size_t bytes) {
    targets_.push_back(address_of(to));
    sources_.push_back(address_of(from));
    sizes_.push_back(bytes);
  }

  status enqueue(stream_handle stream) {
#if CUDA_VERSION >= 13000
    constexpr std::size_t least_batch = 4;
    if (sizes_.size() >= least_batch && cuda().copy_batch.pointer != nullptr) {
      CUmemcpyAttributes attributes{};
      attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
      std::size_t first = 0;
      return cuda().copy_batch(targets_.data(), sources_.data(), sizes_.data(), sizes_.size(),
                               &attributes, &first, 1, stream);
    }
#endif
    status result = status::ok;
    for (std::size_t i = 0; i < sizes_.size() && result == status::ok; ++i) {
      result = cuda().cuMemcpyAsync(targets_[i], sources_[i], sizes_[i], stream);
    }
    return result;
  }

 private:
  std::vector<CUdeviceptr> targets_;
  std::vector<CUdeviceptr> sources_;
  std::vector<std::size_t> sizes_;
};

}  // namespace

[[gnu::hot]] status locate_in_cuda(const void* memory, memory_region& region) {
  unsigned type = 0;
  unsigned is_managed = 0;
  int device = 0;
  CUdeviceptr on_device = 0;
  CUdeviceptr start = 0;
  std::size_t bytes = 0;
  std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, asked.size()> answers{&type, &is_managed, &device, &on_device, &start, &bytes};
  const std::uintptr_t address = number_of(memory);
  region = memory_region::pageable_at(address);
  const status result =
      cuda().cuPointerGetAttributes(asked.size(), asked.data(), answers.data(), address);
  if (result != status::ok || type == 0) return result;
  // Registered memory may have another address on the device, and its range is then given in that.
  if (address - start >= bytes) start += address - on_device;
  if (address - start >= bytes) return result;
  region = {is_managed != 0              ? memory_type::managed
            : type == CU_MEMORYTYPE_HOST ? memory_type::pinned
                                         : memory_type::device,
            start, start + bytes, static_cast<device_id>(device)};
  return result;
}

status enqueue_boxes(std::span<const box_copy> boxes, stream_handle stream) {
  flat_copies flat;
  for (const box_copy& box : boxes) {
    if (box.is_flat() || !has_regular_rows(box.to) || !has_regular_rows(box.from)) {
      for_each_row(box, flat);
      continue;
    }
    const bool is_whole = has_regular_slices(box.to) && has_regular_slices(box.from);
    const std::size_t step = is_whole ? box.bytes() : box.width * box.rows;
    for (std::size_t done = 0; done < box.bytes(); done += step) {
      const status result = enqueue_regular(part_of(box, done, step), stream);
      if (result != status::ok) return result;
    }
  }
  return flat.enqueue(stream);
}

}  // namespace sluice::detail
