#pragma once

#include <span>
#include <string>

#include "copy/copy_request.hpp"
#include "device/device_context.hpp"
#include "sluice/detail/copy_ends.hpp"

// What is refused before a byte moves. Each check throws errc::invalid_argument, or for what a file
// is like, errc::file_error.

namespace sluice::detail {

/// No address space is larger, and sums of such sizes cannot overflow.
inline constexpr std::size_t address_space_bytes = std::size_t{1} << 57;

/// Checks one end's pitches and size, and returns it as a side.
box_side checked_side(const copy_end& end, std::size_t element_bytes, const char* role);

copy_direction direction_of(const copy_piece& piece);
/// Checks a piece's shapes, pitches and sizes. The box may have no bytes.
box_copy checked_box(copy_piece piece);

/// Whether any byte of memory is written twice, or both read and written.
bool has_overlap(const copy_request& request);

/// Whether the bytes that one box writes include any that another reads.
bool sides_overlap(const box_copy& writer, const box_copy& reader);

/// Checks all of a copy, and fills in the boxes and copy_direction of `checked`.
void check_copy(device_context& device, std::span<const copy_piece> pieces, copy_request& checked);

/// "640 x 480".
std::string shape_text(extent shape);

}  // namespace sluice::detail
