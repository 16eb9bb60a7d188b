#include "transfer/item_batch.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "driver/checked_calls.hpp"
#include "jobs/common/exit_watch.hpp"
#include "jobs/dispatch/slab_copier.hpp"
#include "system/failure.hpp"

namespace sluice::detail {
namespace {

using manner = slab_copier::manner;

footprint size_of(const item_order& order, std::span<const item_range> ranges) {
  footprint size;
  for (std::size_t at = 0; at < ranges.size(); size.entry_bytes += order.kind.entry_bytes) {
    for (const list_shape& list : order.lists) {
      by_access(list.mode, size.in_bytes, size.inout_bytes, size.out_bytes) +=
          round_up(ranges[at++].bytes, packed_alignment);
    }
  }
  return size;
}

void copy_all(std::span<const host_copy> copies, direction way, manner how) {
  slab_copier copier(nullptr, way, how);
  for (const host_copy& each : copies) copier.add(each.to, each.from, each.bytes);
}

}  // namespace

void item_batch::fill(std::size_t first, std::size_t count) noexcept try {
  // Results have just been read from where the inputs will go, so this core's cache holds that.
  const bool is_in_cache =
      std::exchange(was_drained_, false) && is_mapped_ && layout_.is_input_mostly_overwritten();
  ranges_.resize(count * order_.lists.size());
  placements_.resize(count);
  order_.source->find(first, count, ranges_.data());
  lay_out();
  place_ranges();
  std::byte* const table = slab_.pinned + layout_.table_offset();
  order_.source->pack(count, ranges_.data(), table);
  for (std::size_t i = 0; i < count; ++i) {
    std::memcpy(table + i * order_.kind.entry_bytes, &placements_[i], sizeof(slab_placement));
  }
  copy_all(inputs_, direction::to_device,
           is_in_cache ? manner::into_cache : manner::bypassing_cache);
} catch (...) {
  fail(current_error(errc::invalid_argument));
}

void item_batch::lay_out() {
  const footprint all = size_of(order_, ranges_);
  if (all.slab_bytes() > slab_.bytes) {
    throw error(errc::invalid_argument, "an item has grown since it was submitted");
  }
  layout_ = slab_layout::for_one(all);
  const std::size_t lists = order_.lists.size();
  for (std::size_t i = 0; i < placements_.size(); ++i) {
    placements_[i] = layout_.add(size_of(order_, std::span(ranges_).subspan(i * lists, lists)));
  }
  is_mapped_ = device_.on_gpu() && std::ranges::all_of(placements_, is_fetched_by_kernel);
  if (is_mapped_) std::ranges::for_each(placements_, put_outputs_over_inputs);
}

void item_batch::place_ranges() {
  inputs_.clear();
  results_.clear();
  item_range* range = ranges_.data();
  for (slab_placement left : placements_) {
    for (const list_shape& list : order_.lists) {
      std::size_t& offset = by_access(list.mode, left.in, left.inout, left.out).offset;
      std::byte* const staged =
          slab_.pinned + offset - (reads(list.mode) ? 0 : left.outputs_moved_by);
      if (reads(list.mode)) inputs_.push_back({staged, range->data, range->bytes});
      if (writes(list.mode)) results_.push_back({range->data, staged, range->bytes});
      range->data = range->bytes != 0 ? slab_.device + offset : nullptr;
      offset += round_up(range++->bytes, packed_alignment);
    }
  }
}

void item_batch::launch(stream_handle stream, const std::string& name) noexcept {
  needs_download_ = !is_mapped_;
  if (!is_mapped_) enqueue_copy(slab_.device, slab_.pinned, layout_.upload(), stream);
  if (failure_) return;
  driver& gpu = device_.driver();
  const std::byte* const table =
      (is_mapped_ ? slab_.pinned : slab_.device) + layout_.table_offset();
  if (!device_.on_gpu()) {
    const auto run = [this, table] { run_on_host(table); };
    const status result = without_throwing([&] { return gpu.enqueue_on_host(stream, run); });
    if (result != status::ok) fail(device_.call_failed(result, "its launch"));
    return;
  }
  job_kind& kind = order_.kind;
  // A callback may have left an error behind on this thread.
  kind.take_last_error();
  if (!name.empty()) gpu.push_range(name.c_str());
  kind.launch_batch({table, is_mapped_ ? slab_.pinned : nullptr, slab_.device,
                     static_cast<unsigned>(placements_.size()), order_.shape, stream});
  if (!name.empty()) gpu.pop_range();
  if (const int code = kind.take_last_error(); code != 0) {
    fail(device_.call_failed(static_cast<status>(code), "its launch", errc::launch_failed));
  }
  note_launch_of(kind);
}

void item_batch::run_on_host(const std::byte* table) noexcept try {
  const std::size_t shared_bytes = order_.shape.shared_bytes;
  std::vector<std::max_align_t> shared(shared_bytes / sizeof(std::max_align_t) + 1);
  for (std::size_t i = 0; i < placements_.size(); ++i) {
    order_.kind.run_entry_on_host(table + i * order_.kind.entry_bytes, shared.data(), shared_bytes);
  }
} catch (...) {
  thrown_ = current_error(errc::job_threw, "its kernel threw: ");
}

bool item_batch::enqueue_downloads(stream_handle stream) noexcept {
  if (!std::exchange(needs_download_, false) || failure() || results_.empty()) return false;
  // The slab is laid out for exactly these items, so the two sections meet.
  const slab_extent inout = layout_.inout();
  enqueue_copy(slab_.pinned, slab_.device, {inout.offset, inout.bytes + layout_.out().bytes},
               stream);
  return true;
}

void item_batch::drain() noexcept {
  if (failure()) return;
  copy_all(results_, direction::to_host, manner::bypassing_cache);
  was_drained_ = true;
}

void item_batch::fail(const error& cause) noexcept {
  if (!failure_) failure_ = cause;
}

void item_batch::enqueue_copy(std::byte* to, const std::byte* from, slab_extent part,
                              stream_handle stream) {
  if (part.bytes == 0 || failure_) return;
  const status result =
      device_.driver().copy(to + part.offset, from + part.offset, part.bytes, stream);
  if (result != status::ok) fail(device_.call_failed(result, "a copy"));
}

}  // namespace sluice::detail
