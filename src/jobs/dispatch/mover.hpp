#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <utility>

#include "driver/box.hpp"
#include "sluice/detail/job.hpp"
#include "sluice/error.hpp"
#include "sluice/job_options.hpp"

namespace sluice::detail {

struct bulk_argument {
  void* host;  ///< With place::file, a file_range.
  void* device;
  std::size_t bytes;
  place where;
  const row_gaps* gaps = nullptr;
};

enum class direction : unsigned char { to_device, to_host };

/// The copy between host memory, which may have `gaps`, and the same `bytes` packed.
inline box_copy packing_box(void* host, const row_gaps* gaps, void* packed, std::size_t bytes,
                            direction way) {
  box_copy box = flat_box(packed, host, bytes);
  if (gaps != nullptr) {
    box = {{},
           {box.from.data, gaps->row_pitch, gaps->slice_pitch},
           gaps->width_bytes,
           gaps->rows,
           gaps->slices};
    box.to = box.packed_at(static_cast<std::byte*>(packed));
  }
  if (way == direction::to_host) std::swap(box.to, box.from);
  return box;
}

/// Moves the large arguments of jobs. The transfer part implements it.
class mover {
 public:
  virtual ~mover() = default;

  /// Returns at once. Throws if the move cannot begin. Otherwise it calls `done` once, on any
  /// thread, when the memory is no longer in use. `done` does not block.
  virtual void move(std::span<const bulk_argument> arguments, direction way, priority urgency,
                    std::function<void(std::optional<error>)> done) = 0;
};

}  // namespace sluice::detail
