#include "jobs/dispatch/captured_graph.hpp"

#include <algorithm>
#include <cstring>

#include "jobs/dispatch/call_identity.hpp"

namespace sluice::detail {
namespace {

// Up to here, one more copy on the host costs less than the driver calls that it saves
// (real.chain, real.batching).
constexpr std::size_t most_own_copy_bytes = std::size_t{256} << 10;

}  // namespace

std::shared_ptr<captured_graph> captured_graph::make(device_context& device, object_cache& cache,
                                                     std::span<const argument> given) {
  auto made = std::make_shared<captured_graph>(device, cache);
  const std::size_t device_bytes = made->lay_out(given);
  const std::size_t pinned_bytes =
      made->has_own_copies_ ? made->download_.offset + made->download_.bytes : 0;
  const auto allocate = [&](std::shared_ptr<void>& memory, memory_kind kind, std::size_t bytes) {
    if (bytes != 0) memory = cache.try_allocate(kind, bytes, object_cache::purpose::graph);
    return bytes == 0 || memory != nullptr;
  };
  const bool has_room = cache.make_room(device_bytes + pinned_bytes) &&
                        allocate(made->device_memory_, memory_kind::device, device_bytes) &&
                        allocate(made->pinned_memory_, memory_kind::pinned, pinned_bytes);
  return has_room ? made : nullptr;
}

captured_graph::~captured_graph() {
  if (graph_ == nullptr) return;
  const bound_thread bound(device_.driver());
  device_.driver().destroy_graph(graph_);
}

std::size_t captured_graph::lay_out(std::span<const argument> given) {
  has_own_copies_ = true;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const argument& each = given[i];
    if (each.counted_element_bytes != 0) {
      parts_.push_back({i, true, true, true, {0, sizeof(unsigned long long)}});
    }
    if (each.bytes == 0 || stays_in_place(each)) continue;
    const bool is_copied = each.where != place::scratch;
    parts_.push_back(
        {i, false, is_copied && reads(each.mode), is_copied && writes(each.mode), {0, each.bytes}});
    has_own_copies_ = has_own_copies_ && (!is_copied || each.way == route::staged);
  }
  std::ranges::sort(parts_, {}, [](const part& each) {
    return each.is_read ? (each.is_written ? 1 : 0) : (each.is_written ? 2 : 3);
  });
  std::size_t end = 0;
  for (part& each : parts_) {
    each.extent.offset = end;
    end += block_bytes(each.extent.bytes);
    if (each.is_read) upload_.bytes = end;
    if (each.is_read && !each.is_written) download_.offset = end;
    if (each.is_written) download_.bytes = end - download_.offset;
  }
  has_own_copies_ = has_own_copies_ && download_.offset + download_.bytes <= most_own_copy_bytes;
  return end;
}

std::vector<argument> captured_graph::relocated(std::span<const argument> given) const {
  std::vector<argument> moved(given.begin(), given.end());
  for (const part& each : parts_) {
    argument& one = moved[each.index];
    (each.is_count ? one.count_on_device : one.on_device) = on_device() + each.extent.offset;
  }
  return moved;
}

status captured_graph::begin_capture(stream_handle stream) {
  resources_.recycle_all();
  status result = device_.driver().begin_capture(stream);
  if (result != status::ok) return result;
  result = copy_extent(upload_, true, stream);
  if (result != status::ok) device_.driver().end_capture(stream, nullptr);
  return result;
}

status captured_graph::end_capture(stream_handle stream, bool is_wanted) {
  const status copied = is_wanted ? copy_extent(download_, false, stream) : status::ok;
  const status ended =
      device_.driver().end_capture(stream, is_wanted && copied == status::ok ? &graph_ : nullptr);
  return ended != status::ok ? ended : copied;
}

status captured_graph::launch(std::span<const argument> given, const std::byte* slab,
                              stream_handle stream) {
  if (has_own_copies_) {
    for (const part& each : parts_) {
      if (!each.is_read) break;
      const argument& one = given[each.index];
      std::memcpy(pinned() + each.extent.offset,
                  slab + (each.is_count ? one.count_offset : one.offset), each.extent.bytes);
    }
    return device_.driver().launch_graph(graph_, stream);
  }
  status result = copy_within_device(given, true, stream);
  if (result == status::ok) result = device_.driver().launch_graph(graph_, stream);
  return result == status::ok ? copy_within_device(given, false, stream) : result;
}

void captured_graph::collect(std::span<const argument> given, std::byte* slab) const {
  for (const part& each : parts_) {
    if (!has_own_copies_ || !each.is_written) continue;
    const argument& one = given[each.index];
    std::memcpy(slab + (each.is_count ? one.count_offset : one.offset),
                pinned() + each.extent.offset, each.extent.bytes);
  }
}

status captured_graph::copy_extent(slab_extent extent, bool is_up, stream_handle stream) const {
  if (!has_own_copies_ || extent.bytes == 0) return status::ok;
  std::byte* const here = pinned() + extent.offset;
  std::byte* const there = on_device() + extent.offset;
  return device_.driver().copy(is_up ? there : here, is_up ? here : there, extent.bytes, stream);
}

status captured_graph::copy_within_device(std::span<const argument> given, bool is_in,
                                          stream_handle stream) const {
  for (const part& each : parts_) {
    if (!(is_in ? each.is_read : each.is_written)) continue;
    const argument& one = given[each.index];
    void* const theirs = each.is_count ? one.count_on_device : one.on_device;
    void* const own = on_device() + each.extent.offset;
    const status result = device_.driver().copy(is_in ? own : theirs, is_in ? theirs : own,
                                                each.extent.bytes, stream);
    if (result != status::ok) return result;
  }
  return status::ok;
}

}  // namespace sluice::detail
