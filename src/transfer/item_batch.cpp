#include "transfer/item_batch.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "driver/checked_calls.hpp"
#include "jobs/common/exit_watch.hpp"
#include "jobs/dispatch/launcher.hpp"
#include "jobs/dispatch/slab_copier.hpp"
#include "memory/pool.hpp"
#include "system/failure.hpp"

namespace sluice::detail {
namespace {

void copy_all(std::span<const host_copy> copies, direction way) {
  slab_copier copier(nullptr, way, slab_copier::manner::bypassing_cache);
  for (const host_copy& each : copies) copier.add(each.to, each.from, each.bytes);
}

}  // namespace

void item_batch::fill(std::size_t first, std::size_t count) noexcept {
  if (!plan(first, count)) return;
  // The exchanges to come need the slab in the cache, where the last call may have left it. Stores
  // that bypass the cache would throw it out (expert.tiny).
  if (is_long_ && suits_exchange()) {
    copy_all_into_cache(inputs_);
  } else {
    copy_all(inputs_, direction::to_device);
  }
  write_table();
}

void item_batch::drain_and_fill(std::size_t first, std::size_t count) noexcept {
  if (!suits_exchange()) {
    drain();
    return fill(first, count);
  }
  leaving_.swap(results_);
  if (!repeat_plan(first, count) && !plan(first, count)) return exchange_all(leaving_, {});
  exchange_all(leaving_, inputs_);
  write_table();
}

// Whether the results lie where the next inputs go, and are not tiny.
bool item_batch::suits_exchange() const {
  return is_mapped_ && is_input_mostly_overwritten(all_) &&
         all_.inout.bytes + all_.out.bytes >= results_.size() * slab_copier::least_gathered_bytes;
}

// Items are often all of one size. Then only their addresses on the host differ from those in
// inputs_ and leaving_, and the other lists can stay out of the cache (expert.tiny).
bool item_batch::repeat_plan(std::size_t first, std::size_t count) noexcept try {
  constexpr std::size_t found_at_once = 32;
  if (count != placements_.size()) return false;
  results_.resize(leaving_.size());
  host_copy* input = inputs_.data();
  host_copy* result = results_.data();
  const host_copy* before = leaving_.data();
  for (std::size_t done = 0; done < count; done += found_at_once) {
    const std::size_t items = std::min(found_at_once, count - done);
    order_.source->find(first + done, items, on_host_.data());
    const item_range* range = on_host_.data();
    for (std::size_t item = 0; item < items; ++item) {
      for (const list_shape& list : order_.lists) {
        const auto [data, bytes] = *range++;
        if (bytes != (reads(list.mode) ? input->bytes : before->bytes)) return false;
        if (reads(list.mode)) input++->from = data;
        if (writes(list.mode)) *result++ = {data, before++->from, bytes};
      }
    }
  }
  return true;
} catch (...) {
  return false;
}

// It does not touch the slab.
bool item_batch::plan(std::size_t first, std::size_t count) noexcept try {
  on_host_.resize(count * order_.lists.size());
  order_.source->find(first, count, on_host_.data());
  // Items of the same sizes as before have the same table.
  if (!std::ranges::equal(on_host_, on_device_, {}, &item_range::bytes, &item_range::bytes)) {
    placements_.resize(count);
    lay_out();
    place_ranges();
    has_table_ = false;
    is_table_on_device_ = false;
  }
  list_copies();
  return true;
} catch (...) {
  fail(current_error(errc::invalid_argument));
  return false;
}

void item_batch::write_table() noexcept {
  if (std::exchange(has_table_, true)) return;
  std::byte* const table = slab_.pinned;
  order_.source->pack(placements_.size(), on_device_.data(), table);
  for (std::size_t i = 0; i < placements_.size(); ++i) {
    std::memcpy(table + i * order_.kind.entry_bytes, &placements_[i], sizeof(slab_placement));
  }
}

// The slab is [table | in | inout | out]. Until place_ranges(), offsets count from their sections.
void item_batch::lay_out() {
  slab_placement next;
  bool are_all_fetched = true;
  const item_range* range = on_host_.data();
  for (slab_placement& own : placements_) {
    own = next;
    for (const list_shape& list : order_.lists) {
      by_access(list.mode, own.in, own.inout, own.out).bytes +=
          round_up(range++->bytes, packed_alignment);
    }
    next.in.offset += own.in.bytes;
    next.inout.offset += own.inout.bytes;
    next.out.offset += own.out.bytes;
    are_all_fetched = are_all_fetched && is_fetched_by_kernel(own);
  }
  is_mapped_ = device_.on_gpu() && are_all_fetched;
  all_.in = {block_bytes(placements_.size() * order_.kind.entry_bytes), next.in.offset};
  all_.inout = {all_.in.offset + all_.in.bytes, next.inout.offset};
  all_.out = {all_.inout.offset + all_.inout.bytes, next.out.offset};
  if (all_.out.offset + all_.out.bytes > slab_.bytes) {
    throw error(errc::invalid_argument, "an item has grown since it was submitted");
  }
}

void item_batch::place_ranges() {
  staged_.resize(on_host_.size());
  on_device_.resize(on_host_.size());
  std::size_t range = 0;
  for (slab_placement& own : placements_) {
    std::size_t in = own.in.offset += all_.in.offset;
    std::size_t inout = own.inout.offset += all_.inout.offset;
    std::size_t out = own.out.offset += all_.out.offset;
    if (is_mapped_) put_outputs_over_inputs(own);
    for (const list_shape& list : order_.lists) {
      const std::size_t bytes = on_host_[range].bytes;
      std::size_t& offset = by_access(list.mode, in, inout, out);
      staged_[range] = slab_.pinned + offset - (reads(list.mode) ? 0 : own.outputs_moved_by);
      on_device_[range++] = {bytes != 0 ? slab_.device + offset : nullptr, bytes};
      offset += round_up(bytes, packed_alignment);
    }
  }
}

void item_batch::list_copies() {
  const std::size_t count = placements_.size();
  inputs_.resize(count * std::ranges::count_if(order_.lists, reads, &list_shape::mode));
  results_.resize(count * std::ranges::count_if(order_.lists, writes, &list_shape::mode));
  host_copy* input = inputs_.data();
  host_copy* result = results_.data();
  for (std::size_t range = 0; range < on_host_.size();) {
    for (const list_shape& list : order_.lists) {
      const auto [data, bytes] = on_host_[range];
      std::byte* const staged = staged_[range++];
      if (reads(list.mode)) *input++ = {staged, data, bytes};
      if (writes(list.mode)) *result++ = {data, staged, bytes};
    }
  }
}

void item_batch::launch(stream_handle stream, item_grid& grid, const std::string& name) noexcept {
  needs_download_ = !is_mapped_;
  if (!is_mapped_) enqueue_copy(slab_.device, slab_.pinned, {0, all_.out.offset}, stream);
  if (failure_) return;
  driver& gpu = device_.driver();
  const std::byte* const table = is_mapped_ && !is_table_on_device_ ? slab_.pinned : slab_.device;
  if (!device_.on_gpu()) {
    const auto run = [this, table] { run_on_host(table); };
    const status result = without_throwing([&] { return gpu.enqueue_on_host(stream, run); });
    if (result != status::ok) fail(device_.call_failed(result, "its launch"));
    return;
  }
  job_kind& kind = order_.kind;
  const unsigned most_blocks = is_mapped_ ? grid.most_blocks(kind, order_.shape) : 0;
  // A callback may have left an error behind on this thread.
  kind.take_last_error();
  const batch_launch batch{table,        is_mapped_ ? slab_.pinned : nullptr,
                           slab_.device, static_cast<unsigned>(placements_.size()),
                           order_.shape, stream,
                           most_blocks};
  if (const auto failed = launch_batch_kernel(device_, kind, batch, name)) fail(*failed);
  note_launch_of(kind);
  is_table_on_device_ = most_blocks != 0;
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
  enqueue_copy(slab_.pinned, slab_.device, {all_.inout.offset, all_.inout.bytes + all_.out.bytes},
               stream);
  return true;
}

void item_batch::drain() noexcept { copy_all(results_, direction::to_host); }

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
