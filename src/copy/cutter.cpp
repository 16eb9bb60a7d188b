#include "copy/cutter.hpp"

#include <algorithm>
#include <utility>

namespace sluice::detail {
namespace {

// Each box costs the driver time, and each row costs the copy engine time, however small they are.
constexpr std::size_t most_boxes = 1024;
constexpr std::size_t most_rows = std::size_t{1} << 16;

// How many bytes from `offset` on lie in the region that holds the first, unless the GPU cannot
// reach that.
std::size_t bytes_in_region(locator& regions, const box_copy& box, const box_side& host,
                            std::size_t offset) {
  const memory_region& region = regions.find(number_of(box.at(host, offset)));
  return regions.is_reachable(region) ? bytes_below(box, host, region.end) - offset : 0;
}

}  // namespace

bool cutter::is_at_direct() const {
  locator regions(device_);
  return direct_bytes(regions) != 0;
}

std::size_t cutter::room_for_rest() const {
  if (!is_at_file()) return bytes_left();
  return bytes_left() + (2 * (whole_.boxes.size() - box_) + 2) * file_block_bytes;
}

std::vector<box_copy> cutter::cut(std::size_t most_bytes, bool is_direct) {
  locator regions(device_);
  tally taken;
  while (bytes_left() != 0 && taken.bytes < most_bytes && !is_at_file()) {
    std::size_t room = most_bytes - taken.bytes;
    if (is_direct) room = std::min(room, direct_bytes(regions));
    if (take(taken, room, is_direct) == 0) break;
  }
  return std::move(taken.parts);
}

std::vector<box_copy> cutter::cut_files(std::size_t room, std::size_t block,
                                        std::vector<file_run>& runs) {
  tally taken;
  for (std::size_t used = 0; const file_place* const place = whole_.file_of(box_);) {
    const std::uint64_t offset = place->offset + offset_;
    const bool joins = !runs.empty() && runs.back().file == place->file.get() &&
                       runs.back().offset + runs.back().bytes == offset;
    const std::size_t start = joins ? used : round_up(used, block) + offset % block;
    const std::size_t bytes = start < room ? take(taken, room - start, false) : 0;
    if (bytes == 0) break;
    if (!joins) runs.push_back({place->file.get(), offset, 0, start});
    runs.back().bytes += bytes;
    used = start + bytes;
  }
  return std::move(taken.parts);
}

std::size_t cutter::take(tally& taken, std::size_t room, bool is_direct) {
  const box_copy& box = whole_.boxes[box_];
  if (room == 0 || taken.parts.size() == most_boxes || taken.rows >= most_rows) return 0;
  // Ending with a whole row spares this chunk and the next a driver call each.
  if (room < box.width && offset_ != 0 && offset_ % box.width == 0 && taken.bytes > room) return 0;
  const box_side& on_device = whole_.way == copy_direction::to_host ? box.from : box.to;
  const bool has_rows = !box.is_flat() && (is_direct || has_gaps(box, on_device));
  if (has_rows) room = std::min(room, saturating_product(most_rows - taken.rows, box.width));

  const box_copy& part = taken.parts.emplace_back(part_of(box, offset_, room));
  if (has_rows) taken.rows += part.rows * part.slices;
  taken.bytes += part.bytes();
  bytes_cut_ += part.bytes();
  offset_ += part.bytes();
  if (offset_ == box.bytes()) {
    ++box_;
    offset_ = 0;
  }
  return part.bytes();
}

std::size_t cutter::direct_bytes(locator& regions) const {
  const box_copy& box = whole_.boxes[box_];
  if (whole_.way == copy_direction::within_device) return box.bytes() - offset_;
  if (is_at_file()) return 0;
  return bytes_in_region(regions, box, host_side(box, whole_.way), offset_);
}

std::vector<box_copy> split_at_regions(device_context& device, const std::vector<box_copy>& boxes,
                                       copy_direction way) {
  locator regions(device);
  std::vector<box_copy> parts;
  for (const box_copy& box : boxes) {
    for (std::size_t done = 0; done < box.bytes(); done += parts.back().bytes()) {
      const std::size_t pinned = bytes_in_region(regions, box, host_side(box, way), done);
      // One slice at a time, since the driver may be called for each by itself.
      parts.push_back(part_of(box, done, pinned != 0 ? pinned : box.width * box.rows));
    }
  }
  return parts;
}

}  // namespace sluice::detail
