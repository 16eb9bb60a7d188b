#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <vector>

#include "copy/copy_request.hpp"
#include "copy/staging_pool.hpp"
#include "memory/memory_store.hpp"

namespace sluice::detail {

/// A share of the pinned budget, and then the memory for it. It returns both.
class staging_slot {
 public:
  staging_slot() = default;
  staging_slot(const staging_slot&) = delete;
  staging_slot& operator=(const staging_slot&) = delete;
  ~staging_slot() { release(); }

  /// Takes `wanted` bytes of the budget, or less, down to `least`. Never waits.
  bool reserve(memory_store& store, std::size_t wanted, std::size_t least);
  /// May take milliseconds. If the driver has no memory, data() stays null.
  void allocate() noexcept;
  void release() noexcept;

  std::byte* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

 private:
  memory_store* store_ = nullptr;
  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
};

/// Called by each thread with the address at which it is about to write. It must not throw.
using write_notice = std::function<void(const std::byte*)>;

/// What one stream is given at a time:
///
///     direct:        waiting -> in_flight -> done
///     staged up:     allocating -> staging -> waiting -> in_flight -> done
///     staged down:   allocating -> waiting -> in_flight -> staging -> done
///
/// It belongs to the pump, but while it is allocating or staging the staging_pool has it.
class chunk final : public host_work {
 public:
  enum class phase : unsigned char { allocating, staging, waiting, in_flight, done };

  /// Splits `boxes` into the way to the slot and the way from it.
  void route_through_slot(copy_direction way, driver& driver);
  void do_strip(std::size_t index) noexcept override;

  phase now = phase::waiting;
  std::size_t bytes = 0;
  std::vector<box_copy> boxes;  ///< What the stream is given.
  staging_slot slot;
  std::size_t strip_bytes = 0;
  unsigned threads = 1;
  bool uses_cache = false;
  std::atomic<duration::rep> busy_ticks{0};  ///< Of its strips together.
  bool has_failed = false;
  const write_notice* before_writing = nullptr;

 private:
  void copy_strip(std::size_t index) const;

  std::vector<box_copy> host_boxes_;
};

}  // namespace sluice::detail
