#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "driver/driver.hpp"
#include "memory/arena.hpp"
#include "sluice/runtime_options.hpp"
#include "sluice/statistics.hpp"
#include "system/futex.hpp"

namespace sluice::detail {

/// Blocks are aligned to this, as cudaMalloc's are, and their sizes are multiples of it.
inline constexpr std::size_t block_alignment = 256;

/// What pool::take() returns if the caller's allocator does not keep to that.
inline constexpr status misaligned_upstream{-100};

constexpr std::size_t block_bytes(std::size_t bytes) { return round_up(bytes, block_alignment); }

/// One kind of memory, cached in segments. Any thread may use it. The driver is called on the
/// thread that needs memory and outside the lock, so growth holds up nobody who finds memory in the
/// pool. Threads that need small blocks at the same time share one growth.
///
/// It does not enforce the budget, which admission does, but before it grows past the budget it
/// returns the segments that are unused.
class pool {
 public:
  pool(driver& driver, memory_kind kind, std::size_t budget_bytes,
       upstream_allocator upstream = {});
  pool(const pool&) = delete;
  pool& operator=(const pool&) = delete;
  /// Every block must have been given back.
  ~pool();

  /// `bytes` is a block_bytes() above 0. If the driver refuses, it trims and asks again.
  status take(std::size_t bytes, std::byte*& memory);
  /// The GPU must be done with the block.
  void give(std::byte* memory, std::size_t bytes) noexcept;
  /// Returns unused segments to the driver, until they add up to `wanted` bytes.
  void trim(std::size_t wanted = overflowed) noexcept;
  /// For a caller that orders the releases itself.
  std::vector<segment> unused_segments();
  /// Returns one of those to the driver, unless it has been used since.
  void release_if_idle(const segment& seen);

  bool release_stalls() const;
  /// All but pending_bytes.
  pool_statistics statistics() const;

 private:
  bool is_small(std::size_t bytes) const { return bytes <= step_bytes_ / 2; }
  arena& arena_for(std::size_t bytes) { return is_small(bytes) ? small_ : large_; }
  status grow(std::size_t bytes, std::size_t least_bytes, segment& made);
  status make(segment& wanted);
  void release(const segment& unused);
  // These need the lock.
  bool take_recent(std::size_t bytes, std::byte*& memory);
  void return_recent_to_arena();
  bool take_cached(std::size_t bytes, std::size_t largest_segment, std::byte*& memory);
  bool remove_if_idle(const segment& seen);
  void count_taken(std::size_t bytes);

  driver& driver_;
  const memory_kind kind_;
  const std::size_t budget_bytes_;
  const std::size_t step_bytes_;
  const upstream_allocator upstream_;

  mutable brief_mutex mutex_;  // Guards all below.
  // Kept apart so that a small block with a long life cannot hold on to a huge segment.
  arena small_;
  arena large_;
  // The small blocks that came back last, which small_ still counts as taken. A steady flow of jobs
  // asks for the same sizes again, and is spared the splitting and joining (expert.alone).
  std::array<std::span<std::byte>, 8> recent_;
  std::size_t recent_count_ = 0;
  std::size_t held_bytes_ = 0;
  std::size_t growing_bytes_ = 0;           // Asked of the driver and not yet here.
  std::size_t unclaimed_growth_bytes_ = 0;  // Of those for small blocks, what nobody waits for.
  std::atomic<std::uint32_t> small_growths_{0};  // Changes when one ends.
  std::size_t live_bytes_ = 0;
  std::size_t peak_live_bytes_ = 0;
  std::uint64_t growths_ = 0;
};

}  // namespace sluice::detail
