#include "copy/stream_copier.hpp"

#include <algorithm>
#include <array>

#include "copy/chunk.hpp"
#include "copy/tuning.hpp"
#include "system/threads.hpp"

namespace sluice::detail {

/// One copy. Its chunks pass three stations in order, and a counter says how many have passed each:
///
///     upload:     begun (being staged) -> handed on (on the stream) -> ended
///     download:   begun (on the stream) -> handed on (being staged) -> ended
class stream_copier::in_progress {
 public:
  in_progress(stream_copier& owner, const box_copy& box, copy_direction way, stream_handle stream)
      : owner_(owner),
        driver_(owner.device_.driver()),
        box_(simplified(box)),
        is_upload_(way == copy_direction::to_device),
        stream_(stream),
        ring_bytes_(staging_ring_bytes(owner.settings_, owner.device_.limits().limit())),
        plan_(plan_staging(box.bytes(), copy_policy::automatic, ring_bytes_, owner.threads_.most)) {
  }
  in_progress(const in_progress&) = delete;
  in_progress& operator=(const in_progress&) = delete;
  ~in_progress() {
    for (const ring_place& each : ring_) {
      if (each.event != nullptr) driver_.destroy_event(each.event);
    }
  }

  std::optional<status> run(const write_notice& before_writing) {
    if (before_writing) before_writing_ = &before_writing;
    instant last_progress = clock::now();
    while (failure_ == status::ok && (ended_ < begun_ || begun_bytes_ < box_.bytes())) {
      if (hand_on_chunk() || end_chunk() || begin_chunk() || owner_.helpers_.help()) {
        last_progress = clock::now();
      } else if (ended_ == begun_) {
        if (failure_ == status::ok) return std::nullopt;
      } else {
        pause(last_progress);
      }
    }
    if (failure_ != status::ok) await_chunks();
    return failure_;
  }

 private:
  struct ring_place {
    std::optional<chunk> part;
    event_handle event = nullptr;  // Recorded behind the chunk's copy.
  };

  ring_place& place(std::size_t number) { return ring_[number % ring_.size()]; }

  bool begin_chunk() {
    const std::size_t held = begun_ - ended_;
    const std::size_t wanted = std::min(plan_.chunk_bytes, box_.bytes() - begun_bytes_);
    if (failure_ != status::ok || wanted == 0 || held == ring_.size()) return false;
    if (held != 0 && (is_short_of_memory_ || (held + 1) * plan_.chunk_bytes > ring_bytes_)) {
      return false;
    }
    ring_place& next = place(begun_);
    is_short_of_memory_ = !prepare(next, wanted);
    if (is_short_of_memory_) {
      next.part.reset();
      return false;
    }
    ++begun_;
    begun_bytes_ += next.part->bytes;
    is_upload_ ? stage(next) : send(next);
    return true;
  }

  bool prepare(ring_place& next, std::size_t wanted) try {
    if (next.event == nullptr && driver_.create_event(next.event) != status::ok) return false;
    chunk& part = next.part.emplace();
    if (!part.slot.reserve(owner_.device_.memory(), wanted, wanted)) return false;
    part.slot.allocate();
    if (part.slot.data() == nullptr) return false;
    part.boxes = {part_of(box_, begun_bytes_, wanted)};
    part.bytes = part.boxes.front().bytes();
    part.route_through_slot(is_upload_ ? copy_direction::to_device : copy_direction::to_host,
                            driver_);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  bool hand_on_chunk() {
    if (handed_on_ == begun_ || !is_over(place(handed_on_))) return false;
    ring_place& next = place(handed_on_++);
    is_upload_ ? send(next) : stage(next);
    return true;
  }

  bool end_chunk() {
    if (ended_ == handed_on_ || !is_over(place(ended_))) return false;
    place(ended_++).part.reset();
    return true;
  }

  void stage(ring_place& next) {
    chunk& part = *next.part;
    part.now = chunk::phase::staging;
    part.strip_bytes = plan_.strip_bytes;
    part.before_writing = before_writing_;
    // This thread is one of those that the plan counts.
    part.divide(part.strip_count(), plan_.threads - 1);
    owner_.helpers_.add(part);
  }

  void send(ring_place& next) {
    next.part->now = chunk::phase::in_flight;
    failure_ = driver_.copy_boxes(next.part->boxes, stream_);
    if (failure_ == status::ok) failure_ = driver_.record_event(next.event, stream_);
  }

  bool is_over(const ring_place& each) {
    if (failure_ != status::ok) return false;
    if (each.part->now == chunk::phase::staging) return each.part->is_done();
    const status result = driver_.query_event(each.event);
    if (result != status::not_ready) failure_ = result;
    return result == status::ok;
  }

  // After a failure, helpers and the stream may still be using the chunks.
  void await_chunks() {
    const instant since = clock::now();
    for (; ended_ < begun_; ++ended_) {
      const chunk& part = *place(ended_).part;
      while (part.now == chunk::phase::staging && !part.is_done()) {
        if (!owner_.helpers_.help()) pause(since);
      }
    }
    while (driver_.query(stream_) == status::not_ready) pause(since);
  }

  void pause(instant since) const {
    const instant now = clock::now();
    const duration delay = stream_poll_delay(now - since, owner_.settings_.wait);
    delay == duration::zero() ? relax() : sleep_precisely(now + delay);
  }

  stream_copier& owner_;
  driver& driver_;
  const box_copy box_;
  const bool is_upload_;
  const stream_handle stream_;
  const std::size_t ring_bytes_;
  const staging_plan plan_;
  const write_notice* before_writing_ = nullptr;

  std::array<ring_place, 8> ring_;
  std::size_t begun_ = 0;
  std::size_t handed_on_ = 0;
  std::size_t ended_ = 0;
  std::size_t begun_bytes_ = 0;
  bool is_short_of_memory_ = false;  // It asks again only once it holds no chunk.
  status failure_ = status::ok;
};

stream_copier::stream_copier(device_context& device, const copy_settings& settings)
    : device_(device),
      settings_(settings),
      threads_(choose_staging_threads(device.driver(), settings)),
      helpers_(nullptr, threads_,
               [wait = settings.wait](pump_result& result) { result.spin = helper_spin(wait); }) {}

std::optional<status> stream_copier::copy(const box_copy& box, copy_direction way,
                                          stream_handle stream,
                                          const write_notice& before_writing) noexcept {
  const bound_thread bound(device_.driver());
  return in_progress(*this, box, way, stream).run(before_writing);
}

}  // namespace sluice::detail
