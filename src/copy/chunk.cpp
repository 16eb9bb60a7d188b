#include "copy/chunk.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "memory/host_copy.hpp"
#include "system/failure.hpp"

namespace sluice::detail {
namespace {

// A smaller slot would lose too much to alignment, and its reads are too small for direct I/O.
constexpr std::size_t least_aligned_slot_bytes = std::size_t{128} << 10;

void append(std::vector<box_copy>& boxes, const box_copy& whole) {
  const box_copy next = simplified(whole);
  if (!boxes.empty() && boxes.back().is_flat() && next.is_flat()) {
    box_copy& last = boxes.back();
    if (last.to.data + last.width == next.to.data &&
        last.from.data + last.width == next.from.data) {
      last = flat_box(last.to.data, last.from.data, last.width + next.width);
      return;
    }
  }
  boxes.push_back(next);
}

}  // namespace

bool staging_slot::reserve(memory_store& store, std::size_t wanted, std::size_t least) {
  for (least = std::min(least, wanted); wanted >= least; wanted /= 2) {
    if (store.limits().try_take_first(bytes_demand(memory_kind::pinned, block_bytes(wanted)))) {
      store_ = &store;
      bytes_ = block_bytes(wanted);
      return true;
    }
  }
  return false;
}

void staging_slot::allocate() noexcept {
  try {
    if (store_ != nullptr) data_ = store_->allocate(memory_kind::pinned, bytes_);
  } catch (const std::exception&) {
    data_ = nullptr;
  }
}

void staging_slot::allocate_pageable(std::size_t bytes) noexcept {
  if (bytes_ == 0) bytes_ = bytes;
  pageable_.reset(new (std::nothrow) std::byte[bytes_]);
  data_ = pageable_.get();
}

void staging_slot::release() noexcept {
  if (store_ != nullptr) {
    if (!pageable_) store_->deallocate(memory_kind::pinned, data_, bytes_);
    std::exchange(store_, nullptr)->limits().give(bytes_demand(memory_kind::pinned, bytes_));
  }
  pageable_.reset();
  data_ = nullptr;
  bytes_ = 0;
}

std::size_t chunk::file_block() const {
  return slot.bytes() >= least_aligned_slot_bytes ? file_block_bytes : 1;
}

// The slot has no address yet, and its first block may be a broken one.
std::size_t chunk::file_room() const {
  const std::size_t block = file_block();
  return (slot.bytes() - (block - 1)) / block * block;
}

std::byte* chunk::first_block() const {
  return slot.data() + (round_up(number_of(slot.data()), file_block()) - number_of(slot.data()));
}

void chunk::route_through_slot(copy_direction way, driver& driver) {
  std::vector<box_copy> link_boxes;
  std::byte* next = slot.data();
  memory_region region;
  is_upload_ = way == copy_direction::to_device;
  auto next_run = runs.begin();
  const std::byte* run_end = next;
  for (const box_copy& box : boxes) {
    if (next_run != runs.end() && next == run_end) {
      next = first_block() + next_run->slot_offset;
      run_end = next + (next_run++)->bytes;
    }
    box_copy into = box;
    box_copy out_of = box;
    into.to = out_of.from = box.packed_at(next);
    if (runs.empty()) append(host_boxes_, is_upload_ ? into : out_of);
    const box_copy& link = is_upload_ ? out_of : into;
    const std::byte* const device = (is_upload_ ? box.to : box.from).data;
    // The driver refuses a copy that spans two allocations, even if they touch.
    if (region.holds(number_of(device))) {
      append(link_boxes, link);
    } else {
      link_boxes.push_back(simplified(link));
      if (boxes.size() > 1 && driver.locate(device, region) != status::ok) region = {};
    }
    next += box.bytes();
  }
  boxes = std::move(link_boxes);
}

std::size_t chunk::strip_count() const {
  const std::size_t reach = runs.empty() ? bytes : runs.back().slot_offset + runs.back().bytes;
  return (reach + strip_bytes - 1) / strip_bytes;
}

void chunk::do_strip(std::size_t index) noexcept {
  if (now == phase::allocating) {
    if (slot.data() == nullptr) slot.allocate();
    if (slot.data() == nullptr && !runs.empty()) slot.allocate_pageable(slot.bytes());
  } else if (runs.empty()) {
    const instant began = clock::now();
    copy_strip(index);
    busy_ticks.fetch_add((clock::now() - began).count(), std::memory_order_relaxed);
  } else if (!has_file_failure_) {
    try {
      move_file_strip(index);
    } catch (...) {
      if (!has_file_failure_.exchange(true)) file_failure_ = current_error(errc::file_error);
    }
  }
}

// Strips are whole blocks of the slot, so no two of them read into the same one.
void chunk::move_file_strip(std::size_t index) const {
  const std::size_t first = index * strip_bytes;
  for (const file_run& run : runs) {
    const std::size_t begin = std::max(first, run.slot_offset);
    const std::size_t end = std::min(first + strip_bytes, run.slot_offset + run.bytes);
    if (begin >= end) continue;
    const std::uint64_t offset = run.offset + (begin - run.slot_offset);
    is_upload_ ? run.file->read(first_block() + begin, offset, end - begin, file_block() != 1)
               : run.file->write(first_block() + begin, offset, end - begin);
  }
}

void chunk::copy_strip(std::size_t index) const {
  std::size_t skipped = index * strip_bytes;
  std::size_t left = strip_bytes;
  for (const box_copy& box : host_boxes_) {
    while (skipped < box.bytes() && left != 0) {
      const box_copy part = part_of(box, skipped, left);
      if (before_writing != nullptr) (*before_writing)(part.to.data);
      for_each_row(part, uses_cache ? copy_into_cache : copy_on_host);
      skipped += part.bytes();
      left -= part.bytes();
    }
    if (left == 0) return;
    skipped -= box.bytes();
  }
}

}  // namespace sluice::detail
