#include "transfer/checks.hpp"

#include <algorithm>
#include <queue>
#include <vector>

#include "device/locator.hpp"
#include "sluice/detail/view_argument.hpp"
#include "transfer/file_ends.hpp"

namespace sluice::detail {
namespace {

[[noreturn]] void refuse(const std::string& why) { throw error(errc::invalid_argument, why); }

[[noreturn]] void refuse(const char* role, const std::string& why) {
  refuse(std::string("its ") + role + " " + why);
}

std::size_t element_count(extent shape) {
  return saturating_product(saturating_product(shape.width, shape.height), shape.depth);
}

// Gives a flat end the shape of the other.
[[gnu::hot]] void match_shapes(copy_piece& piece) {
  const bool is_either_flat = piece.to.is_flat || piece.from.is_flat;
  if (is_either_flat ? element_count(piece.to.shape) != element_count(piece.from.shape)
                     : piece.to.shape != piece.from.shape) {
    refuse("the shapes differ: its target has " + shape_text(piece.to.shape) +
           " elements, and its source " + shape_text(piece.from.shape));
  }
  if (piece.to.is_flat) piece.to.shape = piece.from.shape;
  piece.from.shape = piece.to.shape;
}

/// A stretch of addresses that is part of one side of a box.
struct stretch {
  std::uintptr_t begin;
  std::uintptr_t end;
  const box_copy* box;
  std::size_t row;
  bool is_written;

  bool operator>(const stretch& other) const { return begin > other.begin; }
};

/// Sees stretches in the order of their starts.
class overlap_sweep {
 public:
  bool clashes(const stretch& next) {
    const bool is_clash = next.begin < written_end_ || (next.is_written && next.begin < read_end_);
    std::uintptr_t& end = next.is_written ? written_end_ : read_end_;
    end = std::max(end, next.end);
    return is_clash;
  }

 private:
  std::uintptr_t written_end_ = 0;
  std::uintptr_t read_end_ = 0;
};

bool rows_overlap(std::vector<stretch> sides) {
  for (stretch& each : sides) each.end = each.begin + each.box->width;
  std::priority_queue rows(std::greater<>(), std::move(sides));
  overlap_sweep sweep;
  while (!rows.empty()) {
    stretch next = rows.top();
    rows.pop();
    if (sweep.clashes(next)) return true;
    const box_copy& box = *next.box;
    if (++next.row == box.rows * box.slices) continue;
    next.begin = number_of(box.at(next.is_written ? box.to : box.from, next.row * box.width));
    next.end = next.begin + box.width;
    rows.push(next);
  }
  return false;
}

stretch whole_side(const box_copy& box, bool is_written) {
  const box_side& side = is_written ? box.to : box.from;
  return {number_of(side.data), box.end_of(side), &box, 0, is_written};
}

bool any_overlap(std::vector<stretch> sides) {
  std::ranges::sort(sides, {}, &stretch::begin);
  overlap_sweep sweep;
  // Rectangles side by side reach over each other, and yet share no byte.
  return std::ranges::any_of(sides, [&](const stretch& each) { return sweep.clashes(each); }) &&
         rows_overlap(std::move(sides));
}

}  // namespace

std::string shape_text(extent shape) {
  std::string text = std::to_string(shape.width);
  if (shape.height != 1 || shape.depth != 1) text += " x " + std::to_string(shape.height);
  return shape.depth != 1 ? text + " x " + std::to_string(shape.depth) : text;
}

[[gnu::hot]] box_side checked_side(const copy_end& end, std::size_t element_bytes,
                                   const char* role) {
  const pitch steps = filled_in(end.steps, end.shape, element_bytes);
  const std::size_t reach = reach_bytes(end.shape, steps, element_bytes);
  if (reach > address_space_bytes || reach > UINTPTR_MAX - number_of(end.data)) {
    refuse(role, "has a size in bytes that overflows");
  }
  const std::size_t row_bytes = end.shape.width * element_bytes;
  if (steps.row_bytes < row_bytes) {
    refuse(role, "has a row pitch of " + std::to_string(steps.row_bytes) +
                     " bytes, which is under its width of " + std::to_string(row_bytes) + " bytes");
  }
  const std::size_t slice_bytes =
      reach_bytes({end.shape.width, end.shape.height}, steps, element_bytes);
  if (end.shape.depth > 1 && steps.slice_bytes < slice_bytes) {
    refuse(role, "has a slice pitch of " + std::to_string(steps.slice_bytes) +
                     " bytes, which is under the " + std::to_string(slice_bytes) +
                     " bytes that a slice reaches over");
  }
  if (end.data == nullptr && end.file == nullptr && reach != 0) {
    refuse(role, "is a null pointer with a size");
  }
  return {static_cast<std::byte*>(end.data), steps.row_bytes, steps.slice_bytes};
}

void check_view_argument(extent shape, pitch steps, std::size_t element_bytes) {
  // check_job() looks at the pointer.
  std::byte any{};
  checked_side({.data = &any, .shape = shape, .steps = steps}, element_bytes, "view");
}

copy_direction direction_of(const copy_piece& piece) {
  if (!piece.to.is_on_device) return copy_direction::to_host;
  return piece.from.is_on_device ? copy_direction::within_device : copy_direction::to_device;
}

[[gnu::hot]] box_copy checked_box(copy_piece piece) {
  match_shapes(piece);
  const extent shape = piece.to.shape;
  return {checked_side(piece.to, piece.element_bytes, "target"),
          checked_side(piece.from, piece.element_bytes, "source"),
          shape.width * piece.element_bytes, shape.height, shape.depth};
}

bool has_overlap(const copy_request& request) {
  std::vector<stretch> sides;
  sides.reserve(2 * request.boxes.size());
  for (std::size_t i = 0; i < request.boxes.size(); ++i) {
    const bool is_file = request.file_of(i) != nullptr;
    const bool is_up = request.way == copy_direction::to_device;
    if (!is_file || is_up) sides.push_back(whole_side(request.boxes[i], true));
    if (!is_file || !is_up) sides.push_back(whole_side(request.boxes[i], false));
  }
  return any_overlap(std::move(sides));
}

bool sides_overlap(const box_copy& writer, const box_copy& reader) {
  return any_overlap({whole_side(writer, true), whole_side(reader, false)});
}

void check_copy(device_context& device, std::span<const copy_piece> pieces, copy_request& checked) {
  const bound_thread bound(device.driver());
  locator targets(device);
  locator sources(device);
  if (!pieces.empty()) checked.way = direction_of(pieces.front());
  // A job that has had to wait for the budget is described again.
  checked.boxes.clear();
  checked.files.clear();
  checked.total_bytes = 0;
  file_ends files(checked);
  checked.boxes.reserve(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) try {
      const copy_piece& piece = pieces[i];
      if (direction_of(piece) != checked.way) refuse("it goes another way than the first piece");
      const box_copy box = checked_box(piece);
      const file_range* const file = piece.to.file != nullptr ? piece.to.file : piece.from.file;
      if (file != nullptr) files.add(*file, box);
      if (box.bytes() == 0) continue;
      if (piece.to.file == nullptr)
        targets.check_place(box, box.to, piece.to.is_on_device, "target");
      if (piece.from.file == nullptr) {
        sources.check_place(box, box.from, piece.from.is_on_device, "source");
      }
      if (file == nullptr) checked.add(box);
    } catch (const error& refused) {
      if (pieces.size() == 1 || refused.code() != errc::invalid_argument) throw;
      refuse("piece " + std::to_string(i + 1) + ": " + refused.what());
    }
  if (has_overlap(checked)) {
    refuse(pieces.size() == 1 ? "its target overlaps its source"
                              : "the target of a piece overlaps a source or another target");
  }
  files.check_overlap();
  files.check_files();
}

}  // namespace sluice::detail
