#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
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
  /// Takes pageable memory instead, for a file, which the driver cannot stage by itself. It keeps
  /// its size if it has one. If there is none, data() stays null.
  void allocate_pageable(std::size_t bytes) noexcept;
  void release() noexcept;

  std::byte* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

 private:
  memory_store* store_ = nullptr;  // Null while it has no share of the budget.
  std::unique_ptr<std::byte[]> pageable_;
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

  /// What cutter::cut_files() may fill of the slot, and the blocks that it should keep to.
  std::size_t file_room() const;
  std::size_t file_block() const;

  /// Splits `boxes` into the way to the slot and the way from it.
  void route_through_slot(copy_direction way, driver& driver);
  std::size_t strip_count() const;
  void do_strip(std::size_t index) noexcept override;
  /// What a strip met in a file, once all are done.
  const std::optional<error>& file_failure() const { return file_failure_; }

  phase now = phase::waiting;
  std::size_t bytes = 0;
  std::vector<box_copy> boxes;  ///< What the stream is given.
  std::vector<file_run> runs;   ///< In the order of `boxes`. Empty unless they are in files.
  staging_slot slot;
  std::size_t strip_bytes = 0;
  unsigned threads = 1;
  bool uses_cache = false;
  std::atomic<duration::rep> busy_ticks{0};  ///< Of its strips together.
  bool has_failed = false;
  const write_notice* before_writing = nullptr;

 private:
  void copy_strip(std::size_t index) const;
  void move_file_strip(std::size_t index) const;
  /// The slot's first whole block, from which `runs` count.
  std::byte* first_block() const;

  std::vector<box_copy> host_boxes_;
  bool is_upload_ = false;
  std::atomic<bool> has_file_failure_{false};  // The strip that sets it writes the failure.
  std::optional<error> file_failure_;
};

}  // namespace sluice::detail
