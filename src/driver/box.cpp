#include "driver/box.hpp"

#include <algorithm>
#include <utility>

namespace sluice::detail {

[[gnu::hot]] std::byte* box_copy::at(const box_side& side, std::size_t offset) const {
  const std::size_t row = offset / width;
  return side.data + row / rows * side.slice_pitch + row % rows * side.row_pitch + offset % width;
}

box_copy flat_box(void* to, const void* from, std::size_t bytes) {
  return {{static_cast<std::byte*>(to), bytes, bytes},
          {static_cast<std::byte*>(const_cast<void*>(from)), bytes, bytes},
          bytes};
}

box_copy simplified(box_copy box) {
  const auto on_both_sides = [&](const auto& holds) { return holds(box.to) && holds(box.from); };
  const auto slices_to_rows = [&] {
    box.rows = std::exchange(box.slices, 1);
    for (box_side* side : {&box.to, &box.from}) side->row_pitch = side->slice_pitch;
  };
  if (box.rows == 1) slices_to_rows();
  if (on_both_sides([&](const box_side& s) { return s.slice_pitch == s.row_pitch * box.rows; })) {
    box.rows *= std::exchange(box.slices, 1);
  }
  while (box.rows > 1 &&
         on_both_sides([&](const box_side& s) { return s.row_pitch == box.width; })) {
    box.width *= box.rows;
    slices_to_rows();
  }
  for (box_side* side : {&box.to, &box.from}) {
    if (box.rows == 1) side->row_pitch = box.width;
    if (box.slices == 1) side->slice_pitch = side->row_pitch * box.rows;
  }
  return box;
}

box_copy part_of(const box_copy& box, std::size_t offset, std::size_t most_bytes) {
  box_copy part = box;
  part.to.data = box.at(box.to, offset);
  part.from.data = box.at(box.from, offset);
  const std::size_t x = offset % box.width;
  const std::size_t y = offset / box.width % box.rows;
  const std::size_t slice_bytes = box.width * box.rows;
  most_bytes = std::min(most_bytes, box.bytes() - offset);
  if (x != 0 || most_bytes < box.width) {
    return flat_box(part.to.data, part.from.data, std::min(most_bytes, box.width - x));
  }
  if (y != 0 || most_bytes < slice_bytes) {
    part.rows = std::min(most_bytes / box.width, box.rows - y);
    part.slices = 1;
  } else {
    part.slices = most_bytes / slice_bytes;
  }
  return simplified(part);
}

std::size_t bytes_below(const box_copy& box, const box_side& side, std::uintptr_t address) {
  if (address <= number_of(side.data)) return 0;
  std::size_t distance = address - number_of(side.data);
  const std::size_t z = box.slices == 1 ? 0 : std::min(distance / side.slice_pitch, box.slices - 1);
  distance -= z * side.slice_pitch;
  const std::size_t y = box.rows == 1 ? 0 : std::min(distance / side.row_pitch, box.rows - 1);
  distance -= y * side.row_pitch;
  return (z * box.rows + y) * box.width + std::min(distance, box.width);
}

}  // namespace sluice::detail
