#include "copy/chunk.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "memory/host_copy.hpp"

namespace sluice::detail {
namespace {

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
    data_ = store_->allocate(memory_kind::pinned, bytes_);
  } catch (const std::exception&) {
    data_ = nullptr;
  }
}

void staging_slot::release() noexcept {
  if (bytes_ == 0) return;
  store_->deallocate(memory_kind::pinned, std::exchange(data_, nullptr), bytes_);
  store_->limits().give(bytes_demand(memory_kind::pinned, std::exchange(bytes_, 0)));
}

void chunk::route_through_slot(copy_direction way, driver& driver) {
  std::vector<box_copy> link_boxes;
  std::byte* next = slot.data();
  memory_region region;
  for (const box_copy& box : boxes) {
    box_copy into = box;
    box_copy out_of = box;
    into.to = out_of.from = box.packed_at(next);
    append(host_boxes_, way == copy_direction::to_device ? into : out_of);
    const box_copy& link = way == copy_direction::to_device ? out_of : into;
    const std::byte* const device = (way == copy_direction::to_device ? box.to : box.from).data;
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

void chunk::do_strip(std::size_t index) noexcept {
  if (now == phase::allocating) {
    slot.allocate();
    return;
  }
  const instant began = clock::now();
  copy_strip(index);
  busy_ticks.fetch_add((clock::now() - began).count(), std::memory_order_relaxed);
}

void chunk::copy_strip(std::size_t index) const {
  std::size_t skipped = index * strip_bytes;
  std::size_t left = strip_bytes;
  for (const box_copy& box : host_boxes_) {
    while (skipped < box.bytes() && left != 0) {
      const box_copy part = part_of(box, skipped, left);
      if (before_writing != nullptr) (*before_writing)(part.to.data);
      if (uses_cache) {
        for_each_row(part, std::memcpy);
      } else {
        for_each_row(part, copy_on_host);
      }
      skipped += part.bytes();
      left -= part.bytes();
    }
    if (left == 0) return;
    skipped -= box.bytes();
  }
}

}  // namespace sluice::detail
