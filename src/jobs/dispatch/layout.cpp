#include "jobs/dispatch/layout.hpp"

#include <algorithm>

#include "memory/pool.hpp"

namespace sluice::detail {
namespace {

constexpr std::size_t shared_pinned_bytes = std::size_t{64} << 10;

std::size_t padded(std::size_t bytes, const job_kind& kind, bool is_shared) {
  return round_up(bytes,
                  kind.form == job_form::batch && is_shared ? packed_alignment : block_alignment);
}

route route_of(const argument& each, bool is_shared) {
  if (each.bytes == 0) return route::none;
  switch (each.where) {
    case place::host:
      return each.bytes > bulk_bytes ? route::bulk : route::staged;
    case place::pinned:
      if (is_shared && each.bytes <= shared_pinned_bytes) return route::staged;
      return each.bytes > bulk_bytes ? route::bulk : route::direct;
    case place::file:
      return route::bulk;
    case place::scratch:
      return is_shared ? route::staged : route::scratch;
    default:
      return route::none;
  }
}

void add_to(std::size_t& total, std::size_t bytes) { total = saturating_sum(total, bytes); }

}  // namespace

std::size_t footprint::slab_bytes() const {
  return saturating_sum(saturating_sum(block_bytes(entry_bytes), in_bytes),
                        saturating_sum(inout_bytes, out_bytes));
}

demand footprint::alone() const {
  return {1, saturating_sum(saturating_sum(slab_bytes(), unstaged_bytes), new_buffers.device_bytes),
          saturating_sum(slab_bytes(), new_buffers.pinned_bytes)};
}

footprint plan_routes(std::span<argument> arguments, const job_kind& kind, bool is_shared) {
  footprint size{.entry_bytes = kind.entry_bytes};
  for (argument& each : arguments) {
    if (each.bytes == 0 && each.counted_element_bytes == 0) {
      each.way = route::none;
      continue;
    }
    // A custom job only says what memory it takes, and moves its data itself.
    each.way = kind.form == job_form::custom ? route::none : route_of(each, is_shared);
    const std::size_t bytes = padded(each.bytes, kind, is_shared);
    if (each.way == route::staged) {
      add_to(by_access(each.mode, size.in_bytes, size.inout_bytes, size.out_bytes), bytes);
    } else if (each.bytes != 0) {
      size.has_unstaged_or_resident = true;
      if (each.way != route::none || bytes == overflowed) add_to(size.unstaged_bytes, bytes);
    }
    if (each.counted_element_bytes != 0) {
      size.has_counted = true;
      add_to(size.inout_bytes, block_alignment);
    }
    const bool is_buffer = each.where == place::device || each.where == place::pinned;
    if (is_buffer && (each.is_new || (each.is_owned && !writes(each.mode)))) {
      demand& buffers = each.is_new ? size.new_buffers : size.consumed_buffers;
      add_to(each.where == place::device ? buffers.device_bytes : buffers.pinned_bytes,
             block_bytes(each.bytes));
    }
  }
  return size;
}

slab_layout slab_layout::for_one(const footprint& size) {
  return {block_bytes(size.entry_bytes) + size.in_bytes, size.slab_bytes()};
}

slab_layout slab_layout::for_many(std::size_t slab_bytes) { return {slab_bytes / 2, slab_bytes}; }

bool slab_layout::has_room(const footprint& size) const {
  return saturating_sum(size.in_bytes, size.entry_bytes) <= table_offset() &&
         saturating_sum(size.inout_bytes, size.out_bytes) <= out_start_ - inout_end_;
}

slab_placement slab_layout::add(const footprint& size) {
  table_bytes_ += size.entry_bytes;
  in_start_ -= size.in_bytes;
  inout_end_ += size.inout_bytes;
  out_start_ -= size.out_bytes;
  return {{in_start_, size.in_bytes},
          {inout_end_ - size.inout_bytes, size.inout_bytes},
          {out_start_, size.out_bytes}};
}

bool is_input_mostly_overwritten(const slab_placement& sections) {
  const std::size_t in_bytes = sections.in.bytes;
  const std::size_t overwritten =
      sections.inout.bytes + (sections.out.bytes <= in_bytes ? sections.out.bytes : 0);
  return 2 * overwritten >= sections.inout.bytes + in_bytes;
}

void assign_offsets(std::span<argument> arguments, const job_kind& kind, bool is_shared,
                    slab_placement where, std::size_t unstaged_offset) {
  for (argument& each : arguments) {
    if (each.counted_element_bytes != 0) {
      each.count_offset = where.inout.offset;
      where.inout.offset += block_alignment;
    }
    if (each.way == route::none) continue;
    std::size_t& next = each.way == route::staged
                            ? by_access(each.mode, where.in, where.inout, where.out).offset
                            : unstaged_offset;
    each.offset = next;
    next += padded(each.bytes, kind, is_shared);
  }
}

std::optional<std::size_t> plan_row(std::span<argument> arguments) {
  std::size_t bytes = 0;
  for (argument& each : arguments) {
    if (each.counted_element_bytes != 0 || each.gaps != nullptr) return std::nullopt;
    const bool is_on_host = each.where == place::host || each.where == place::pinned;
    const bool is_on_device = each.where == place::device || each.where == place::foreign_device;
    if (each.bytes == 0 || (is_on_device && !writes(each.mode) && !each.is_owned)) {
      each.way = route::none;
    } else if (each.where == place::scratch || (is_on_host && each.bytes <= bulk_bytes)) {
      each.way = is_on_host ? route::staged : route::scratch;
      add_to(bytes, each.bytes);
    } else {
      return std::nullopt;
    }
  }
  return bytes;
}

demand place_row(std::span<argument> arguments, std::size_t row, std::size_t capacity) {
  demand needed;
  for (const route way : {route::staged, route::scratch}) {
    needed.pinned_bytes = needed.device_bytes;
    for (argument& each : arguments) {
      if (each.way != way) continue;
      each.offset = needed.device_bytes + row * each.bytes;
      needed.device_bytes += block_bytes(capacity * each.bytes);
    }
  }
  return needed;
}

std::size_t padded_rows(std::size_t rows, std::size_t pad_to, std::size_t capacity) {
  return std::min((rows + pad_to - 1) / pad_to * pad_to, capacity);
}

}  // namespace sluice::detail
