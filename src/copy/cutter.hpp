#pragma once

#include <cstddef>
#include <vector>

#include "copy/copy_request.hpp"
#include "device/locator.hpp"

namespace sluice::detail {

/// Walks through a copy, and cuts it into chunks that a stream can take as they are and chunks
/// that need staging. Every call may throw as locator::find() does.
class cutter {
 public:
  cutter(device_context& device, const copy_request& whole) : device_(device), whole_(whole) {}

  std::size_t bytes_cut() const { return bytes_cut_; }
  std::size_t bytes_left() const { return whole_.total_bytes - bytes_cut_; }

  /// Whether the next byte needs no staging.
  bool is_at_direct() const;
  bool is_at_file() const { return whole_.file_of(box_) != nullptr; }
  /// Whether it is at a file that seems not to be cached.
  bool is_at_disk() const { return is_at_file() && whole_.file_of(box_)->file->is_read_directly(); }
  /// A slot of this size holds all that is left, however it is aligned.
  std::size_t room_for_rest() const;

  /// Cuts off at most `most_bytes`, and stops at a file. If `is_direct`, it also stops where
  /// staging would be needed, which may be at once.
  std::vector<box_copy> cut(std::size_t most_bytes, bool is_direct);
  /// Cuts off the parts of files that `room` bytes of a slot hold, and fills `runs` with their
  /// places. `room` is whole blocks. No two runs share a block, and each lies as far into one as it
  /// does in its file.
  std::vector<box_copy> cut_files(std::size_t room, std::size_t block, std::vector<file_run>& runs);

 private:
  /// What has been cut for one chunk.
  struct tally {
    std::vector<box_copy> parts;
    std::size_t bytes = 0;
    std::size_t rows = 0;
  };

  /// Adds at most `room` bytes of the current box. Returns how many, and 0 if the chunk should end.
  std::size_t take(tally& taken, std::size_t room, bool is_direct);
  /// The bytes of the current box, from here on, that one driver call can take as they are.
  std::size_t direct_bytes(locator& regions) const;

  device_context& device_;
  const copy_request& whole_;
  std::size_t box_ = 0;
  std::size_t offset_ = 0;
  std::size_t bytes_cut_ = 0;
};

/// For the driver to stage: the same bytes, in boxes of which none leaves a pinned region.
std::vector<box_copy> split_at_regions(device_context& device, const std::vector<box_copy>& boxes,
                                       copy_direction way);

}  // namespace sluice::detail
