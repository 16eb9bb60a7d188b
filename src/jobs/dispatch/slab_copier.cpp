#include "jobs/dispatch/slab_copier.hpp"

#include <cstring>
#include <span>
#include <utility>

namespace sluice::detail {

void slab_copier::add(const job& record, std::size_t outputs_moved_by) {
  const bool is_inward = way_ == direction::to_device;
  for (const argument& each : record.arguments) {
    if (is_inward && each.counted_element_bytes != 0) {
      std::memset(slab_ + each.count_offset, 0, sizeof(unsigned long long));
    }
    if (each.way != route::staged || each.data == nullptr) continue;
    if (is_inward ? !reads(each.mode) : !writes(each.mode)) continue;
    std::byte* const staged = slab_ + each.offset - (reads(each.mode) ? 0 : outputs_moved_by);
    if (each.gaps != nullptr) {
      for_each_row(packing_box(each.data, each.gaps, staged, each.bytes, way_),
                   [this](void* to, const void* from, std::size_t bytes) { add(to, from, bytes); });
    } else {
      is_inward ? add(staged, each.data, each.bytes) : add(each.data, staged, each.bytes);
    }
  }
}

void slab_copier::add(void* to, const void* from, std::size_t bytes) {
  if (how_ == manner::one_by_one || bytes < least_gathered_bytes) {
    return copy_on_host(to, from, bytes);
  }
  if (count_ == pending_.size()) flush();
  pending_[count_++] = {static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes};
}

void slab_copier::flush() {
  const std::span copies(pending_.data(), std::exchange(count_, 0));
  if (copies.empty()) return;
  how_ == manner::into_cache ? copy_all_into_cache(copies) : copy_all_bypassing_cache(copies);
}

}  // namespace sluice::detail
