#include "copy/inline_copier.hpp"

#include <algorithm>

#include "driver/checked_calls.hpp"
#include "memory/host_copy.hpp"

namespace sluice::detail {
namespace {

// One piece is staged while another crosses the link, but each costs a call (copy.small).
constexpr std::size_t least_piece_bytes = std::size_t{256} << 10;

}  // namespace

inline_copier::inline_copier(device_context& device, std::span<std::byte> own_memory)
    : device_(device), own_memory_(own_memory) {
  const bound_thread bound(device.driver());
  stream_ = make_stream(device.driver(), priority::normal);
  for (event_handle& each : events_) {
    const status result = device.driver().create_event(each);
    if (result == status::ok) continue;
    each = nullptr;
    destroy();
    throw call_failure(device.driver(), result, "making an event");
  }
}

inline_copier::~inline_copier() { destroy(); }

void inline_copier::destroy() noexcept {
  if (driver_is_unloading()) return;
  const bound_thread bound(device_.driver());
  for (const event_handle each : events_) {
    if (each != nullptr) device_.driver().destroy_event(each);
  }
  drop_stream(device_.driver(), stream_);
}

[[gnu::hot]] bool inline_copier::start(const box_copy& box, copy_direction way,
                                       bool is_staged) noexcept {
  const std::size_t bytes = box.bytes();
  staging_ = is_staged ? own_memory_.data() : nullptr;
  if (is_staged && bytes > own_memory_.size()) {
    if (slot_.reserve(device_.memory(), bytes, bytes)) slot_.allocate();
    staging_ = slot_.data();
    if (staging_ == nullptr) {
      slot_.release();
      return false;
    }
  }
  whole_ = box;
  stages_out_ = is_staged && way == copy_direction::to_host;
  const std::size_t even_share = round_up(bytes / most_pieces + 1, block_alignment);
  piece_bytes_ = is_staged && box.is_flat() ? std::max(least_piece_bytes, even_share) : bytes;
  pieces_ = (bytes + piece_bytes_ - 1) / piece_bytes_;
  pieces_arrived_ = valid_bytes_ = 0;
  has_ended_ = false;
  failure_.reset();

  driver& gpu = device_.driver();
  for (std::size_t i = 0; i < pieces_ && !failure_; ++i) {
    box_copy link = piece(i);
    if (is_staged) {
      box_copy host = link;
      host.to = (stages_out_ ? link.to : link.from) = link.packed_at(staging_ + i * piece_bytes_);
      if (!stages_out_) for_each_row(host, copy_on_host);
    }
    note(link.is_flat() ? gpu.copy(link.to.data, link.from.data, link.width, stream_)
                        : gpu.copy_boxes(std::array{simplified(link)}, stream_));
    if (stages_out_ && i + 1 < pieces_ && !failure_) note(gpu.record_event(events_[i], stream_));
  }
  if (stages_out_ && box.is_flat()) prepare_target(box.to.data, bytes);
  return true;
}

[[gnu::hot]] bool inline_copier::advance() noexcept {
  if (has_ended_) return true;
  while (stages_out_ && !failure_ && pieces_arrived_ + 1 < pieces_) {
    const status result = device_.driver().query_event(events_[pieces_arrived_]);
    if (result == status::not_ready) return false;
    result == status::ok ? stage_out() : fail(result);
  }
  // Even after a failure, the memory is in use until the stream is empty.
  const status result = device_.driver().query(stream_);
  if (query_tally::is_failure(result)) fail(result);
  if (!queries_.shows_empty(result)) return false;
  if (!failure_ && stages_out_) stage_out();
  if (!failure_) valid_bytes_ = whole_.bytes();
  if (slot_.bytes() != 0) slot_.release();
  has_ended_ = true;
  return true;
}

box_copy inline_copier::piece(std::size_t index) const {
  return pieces_ == 1 ? whole_ : part_of(whole_, index * piece_bytes_, piece_bytes_);
}

void inline_copier::stage_out() {
  box_copy host = piece(pieces_arrived_++);
  host.from = host.packed_at(staging_ + valid_bytes_);
  for_each_row(host, copy_on_host);
  valid_bytes_ += host.bytes();
}

void inline_copier::fail(status result) {
  const error cause = device_.call_failed(result, "a copy");
  if (!failure_) failure_ = cause;
}

}  // namespace sluice::detail
