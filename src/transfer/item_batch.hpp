#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "device/device_context.hpp"
#include "jobs/dispatch/layout.hpp"
#include "memory/host_copy.hpp"
#include "sluice/detail/item_source.hpp"
#include "transfer/item_grid.hpp"

namespace sluice::detail {

/// A slab, and the items of for_each_item() that are in it. It is used again and again: fill(),
/// launch(), then enqueue_downloads() and drain(), each once the stream is empty. One thread has it
/// at a time. After a failure it enqueues nothing more, but the stream must still run empty.
class item_batch {
 public:
  struct slab {
    std::byte* pinned;
    std::byte* device;
    std::size_t bytes;
  };

  /// `is_long` is that of the item_plan.
  item_batch(device_context& device, const item_order& order, slab memory, bool is_long)
      : device_(device), order_(order), slab_(memory), is_long_(is_long) {}

  /// Copies in the inputs of those items, and writes their table.
  void fill(std::size_t first, std::size_t count) noexcept;
  /// The thread is bound. `name` is for an NVTX range.
  void launch(stream_handle stream, item_grid& grid, const std::string& name) noexcept;
  /// Returns whether the stream has work again. It has none if the kernel returned the results.
  bool enqueue_downloads(stream_handle stream) noexcept;
  /// Copies the results to the items. It has not failed.
  void drain() noexcept;
  /// The same as drain() and then fill(), and often faster.
  void drain_and_fill(std::size_t first, std::size_t count) noexcept;

  /// The first cause stays.
  void fail(const error& cause) noexcept;
  /// Only while the stream is empty.
  const std::optional<error>& failure() const { return failure_ ? failure_ : thrown_; }

 private:
  bool suits_exchange() const;
  bool plan(std::size_t first, std::size_t count) noexcept;
  bool repeat_plan(std::size_t first, std::size_t count) noexcept;
  void write_table() noexcept;
  void lay_out();
  void place_ranges();
  void list_copies();
  void run_on_host(const std::byte* table) noexcept;
  void enqueue_copy(std::byte* to, const std::byte* from, slab_extent part, stream_handle stream);

  device_context& device_;
  const item_order& order_;
  const slab slab_;
  const bool is_long_;

  slab_placement all_;
  bool is_mapped_ = false;
  bool needs_download_ = false;
  bool has_table_ = false;
  bool is_table_on_device_ = false;  // A kernel has left it there, which spares the link.
  // These three have an element for each list, item after item.
  std::vector<item_range> on_host_;
  std::vector<item_range> on_device_;
  std::vector<std::byte*> staged_;
  std::vector<slab_placement> placements_;
  std::vector<host_copy> inputs_;
  std::vector<host_copy> results_;
  std::vector<host_copy> leaving_;  // The results of the batch before, in drain_and_fill().
  std::optional<error> failure_;
  std::optional<error> thrown_;  // Written by the thread of a host stream.
};

}  // namespace sluice::detail
