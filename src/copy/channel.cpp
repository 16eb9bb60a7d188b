#include "copy/channel.hpp"

#include <algorithm>
#include <utility>

#include "driver/checked_calls.hpp"
#include "system/failure.hpp"

namespace sluice::detail {
namespace {

using phase = chunk::phase;

constexpr std::size_t stream_count = 2;
constexpr std::size_t most_slots = 32;
constexpr std::size_t least_slot_bytes = std::size_t{64} << 10;
// With no pinned memory to be had, the driver stages, and blocks the pump while it does.
constexpr std::size_t driver_staged_bytes = std::size_t{1} << 20;

}  // namespace

channel::channel(device_context& device, const copy_settings& settings, copy_direction way,
                 unsigned most_threads)
    : device_(device),
      wait_(settings.wait),
      way_(way),
      most_threads_(most_threads),
      ring_bytes_(staging_ring_bytes(settings, device.limits().limit())),
      pace_(way),
      stores_(cached_ring_bytes(ring_bytes_, most_threads)) {
  const bound_thread bound(device.driver());
  free_streams_.reserve(stream_count);
  in_flight_.reserve(stream_count);
  with_pool_.reserve(most_slots);
  try {
    while (free_streams_.size() < stream_count) {
      free_streams_.push_back(make_stream(device.driver(), priority::normal));
    }
  } catch (...) {
    destroy_streams();
    throw;
  }
}

channel::~channel() { destroy_streams(); }

void channel::destroy_streams() noexcept {
  if (driver_is_unloading()) return;
  const bound_thread bound(device_.driver());
  for (const stream_handle each : free_streams_) drop_stream(device_.driver(), each);
}

void channel::add(copy_request& request, pump_result& result) {
  try {
    entries_.emplace_back(device_, request);
  } catch (const std::bad_alloc&) {
    request.failure = out_of_host_memory();
    result.ended.push_back(request);
    return;
  }
  entry& added = entries_.back();
  added.place = std::prev(entries_.end());
  added.claim = {added.request->urgency, added.request->total_bytes, arrivals_++};
  requeue(added);
  finish_if_over(added, result);
}

void channel::drop_stopped(bool stops_all, pump_result& result) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    entry& each = *next++;
    if (stops_all) each.request->stop.request(errc::deadline_exceeded);
    if (!each.request->stop.is_requested()) continue;
    unqueue(each);
    finish_if_over(each, result);
  }
}

void channel::advance(pump_result& result) {
  if (entries_.empty()) return;
  result.spin = std::max(result.spin, spin_for(*entries_.back().request, wait_));
  collect_host_work(result);
  collect_in_flight(result);
  feed_link();
  // One direct chunk at a time may queue among the staged ones, so that neither kind starves.
  const auto is_direct = [](piece each) { return each.part->slot.bytes() == 0; };
  while (std::ranges::none_of(waiting_, is_direct) && cut_direct(result)) feed_link();
  while (cut_staged(result)) feed_link();
  for (const in_flight_copy& each : in_flight_) {
    result.due = std::min(result.due, each.look_at);
    result.needs_free_thread |=
        is_direct(each.what) && each.what.of->request->policy != copy_policy::least_cpu;
  }
}

void channel::collect_host_work(pump_result& result) {
  for (std::size_t i = 0; i < with_pool_.size();) {
    const piece each = with_pool_[i];
    chunk& part = *each.part;
    if (!part.is_done()) {
      ++i;
      continue;
    }
    with_pool_.erase(with_pool_.begin() + static_cast<std::ptrdiff_t>(i));
    const bool is_up = way_ == copy_direction::to_device;
    if (const std::optional<error>& failure = part.file_failure()) {
      drop_failed(each, *failure, result);
    } else if (part.now == phase::staging) {
      if (part.runs.empty() && may_choose_stores()) {
        stores_.note(part.uses_cache, part.bytes, duration(part.busy_ticks.load()));
      }
      is_up ? send(each, result) : retire(each, result);
    } else if (part.slot.data() == nullptr && !part.runs.empty()) {
      drop_failed(each, out_of_host_memory(), result);
    } else if (part.slot.data() == nullptr) {
      release_slot(part);
      leave_to_driver(each, result);
    } else {
      try {
        part.route_through_slot(way_, device_.driver());
      } catch (const std::bad_alloc&) {
        drop_failed(each, out_of_host_memory(), result);
        continue;
      }
      is_up ? stage(each, result) : send(each, result);
    }
  }
}

void channel::collect_in_flight(pump_result& result) {
  const instant now = clock::now();
  bool is_first_new = false;
  for (std::size_t i = 0; i < in_flight_.size();) {
    // One that has just become the first may be done already. One behind the first is looked at
    // only when that is overdue, and may be stuck.
    const bool is_worth_a_look =
        i == 0 ? is_first_new || now >= in_flight_[i].look_at : in_flight_.front().looks >= 2;
    if (!is_worth_a_look || !has_arrived(in_flight_[i], now)) {
      ++i;
      continue;
    }
    const piece crossed = in_flight_[i].what;
    // By the plan where that held, so that late wake-ups do not add up.
    const instant ended = in_flight_[i].looks == 0 ? std::min(now, in_flight_[i].due) : now;
    free_streams_.push_back(in_flight_[i].stream);
    in_flight_.erase(in_flight_.begin() + static_cast<std::ptrdiff_t>(i));
    const chunk& part = *crossed.part;
    if (way_ == copy_direction::to_host && part.slot.data() != nullptr && !part.has_failed) {
      stage(crossed, result);
    } else {
      retire(crossed, result);
    }
    if (i == 0 && !in_flight_.empty()) {
      expect(in_flight_.front(), std::max(in_flight_.front().sent_at, ended));
      is_first_new = true;
    }
  }
}

bool channel::has_arrived(in_flight_copy& each, instant now) {
  chunk& part = *each.what.part;
  const copy_policy policy = each.what.of->request->policy;
  const status result = device_.driver().query(each.stream);
  if (result == status::ok) {
    // A look that was late on purpose tells nothing.
    if (each.due != never && (each.looks > 0 || each.look_at == each.due))
      pace_.learn(part.bytes, each.looks + 1);
    return true;
  }
  if (query_tally::is_failure(result)) {
    part.has_failed = true;
    fail(*each.what.of, device_.call_failed(result, "a copy"));
  }
  if (each.queries.shows_empty(result)) return true;
  if (now >= each.look_at) {
    ++each.looks;
    each.look_at = now + pace_.next_look(part.bytes, now - each.due, policy);
  }
  return false;
}

void channel::expect(in_flight_copy& first, instant began) const {
  const entry& of = *first.what.of;
  const duration length = pace_.expected(first.what.part->bytes);
  first.look_at = first.due = began + length;
  // Looking too early costs a wake-up. While another chunk follows, looking late costs nothing.
  if (of.request->policy == copy_policy::least_cpu && of.rest.bytes_left() > 0) {
    first.look_at += length / 4;
  }
}

void channel::feed_link() {
  while (!waiting_.empty() && !free_streams_.empty()) {
    const piece next = waiting_.front();
    waiting_.pop_front();
    const stream_handle stream = free_streams_.back();
    free_streams_.pop_back();
    chunk& part = *next.part;
    part.now = phase::in_flight;
    const status result = device_.driver().copy_boxes(part.boxes, stream);
    if (result != status::ok) {
      // Some of its boxes may be on their way, so the stream must still run empty.
      part.has_failed = true;
      fail(*next.of, device_.call_failed(result, "a copy"));
    }
    in_flight_.push_back({next, stream, clock::now()});
    if (in_flight_.size() == 1) expect(in_flight_.front(), in_flight_.front().sent_at);
  }
}

bool channel::cut_direct(pump_result& result) {
  // What is cut cannot be recalled or passed, so it is cut as late as can be.
  if (direct_turns_.empty() || (free_streams_.empty() && waiting_.empty())) return false;
  entry& from = direct_turns_.next();
  direct_turns_.end_turn();
  const copy_policy policy = from.request->policy;
  const bool is_alone =
      policy == copy_policy::least_cpu && device_.limits().current().used.jobs <= 1;
  if (chunk* const part = new_chunk(from, result)) {
    cut(from, *part, direct_chunk_bytes(way_, policy, is_alone), true, result);
  }
  return true;
}

bool channel::cut_staged(pump_result& result) {
  if (staged_turns_.empty() || slot_count_ == most_slots) return false;
  entry& from = staged_turns_.next();
  const bool is_file = from.rest.is_at_file();
  const std::size_t whole_ring = earned_ring_bytes(ring_bytes_, ever_staged_bytes_);
  const bool is_from_disk = from.rest.is_at_disk();
  // The kernel reads a cached file with ordinary stores.
  const bool is_cached =
      is_file ? way_ == copy_direction::to_device && !is_from_disk : stages_into_cache();
  const std::size_t ring_bytes =
      is_cached ? cached_ring_bytes(whole_ring, most_threads_) : whole_ring;
  staging_plan plan = plan_staging(staged_bytes_, from.request->policy, whole_ring, most_threads_);
  if (is_file) plan = plan_for_files(plan, way_, is_from_disk);
  const std::size_t wanted = std::min(plan.chunk_bytes, from.rest.room_for_rest());
  const bool is_busy = slot_count_ != 0;
  if (is_busy && slot_bytes_ + wanted > ring_bytes) return false;
  if (new_chunk(from, result) == nullptr) return true;
  chunk& part = from.chunks.back();
  if (!part.slot.reserve(device_.memory(), wanted, is_busy ? wanted : least_slot_bytes)) {
    if (is_busy || free_streams_.empty()) {
      from.chunks.pop_back();
      return false;
    }
    if (is_file) part.slot.allocate_pageable(std::min(wanted, driver_staged_bytes));
  }
  slot_bytes_ += part.slot.bytes();
  if (part.slot.bytes() != 0) ++slot_count_;
  staged_turns_.end_turn();
  part.strip_bytes = plan.strip_bytes;
  part.threads = plan.threads;
  cut(from, part, part.slot.bytes() != 0 ? part.slot.bytes() : driver_staged_bytes, false, result);
  return true;
}

void channel::cut(entry& from, chunk& into, std::size_t most_bytes, bool is_direct,
                  pump_result& result) {
  copy_request& request = *from.request;
  const std::size_t before = from.rest.bytes_cut();
  try {
    if (!request.stop.is_requested()) {
      into.boxes = from.rest.is_at_file()
                       ? from.rest.cut_files(into.file_room(), into.file_block(), into.runs)
                       : from.rest.cut(most_bytes, is_direct);
    }
  } catch (...) {
    fail(from, current_error(errc::driver_error));
  }
  if (from.rest.bytes_left() == 0 && !request.stop.commit()) into.boxes.clear();
  if (!into.boxes.empty()) into.bytes = from.rest.bytes_cut() - before;
  requeue(from);
  if (into.boxes.empty()) {
    retire({&from, &into}, result);
  } else if (is_direct) {
    send({&from, &into}, result);
  } else if (into.slot.bytes() == 0) {
    leave_to_driver({&from, &into}, result);
  } else {
    into.now = phase::allocating;
    into.divide(1, 1);
    with_pool_.push_back({&from, &into});
    result.urgent_work.push_back(into);
  }
}

bool channel::may_choose_stores() const {
  return way_ == copy_direction::to_device &&
         outgrows_core_caches(staged_bytes_, earned_ring_bytes(ring_bytes_, ever_staged_bytes_));
}

void channel::stage(piece which, pump_result& result) {
  chunk& part = *which.part;
  part.now = phase::staging;
  part.uses_cache = stages_into_cache();
  part.divide(part.strip_count(), part.threads);
  with_pool_.push_back(which);
  const bool is_urgent = which.of->request->urgency == priority::high;
  (is_urgent ? result.urgent_work : result.work).push_back(part);
}

void channel::send(piece which, pump_result& result) try {
  which.part->now = phase::waiting;
  waiting_.push_back(which);
} catch (const std::bad_alloc&) {
  drop_failed(which, out_of_host_memory(), result);
}

void channel::leave_to_driver(piece which, pump_result& result) {
  try {
    which.part->boxes = split_at_regions(device_, which.part->boxes, way_);
  } catch (...) {
    return drop_failed(which, current_error(errc::driver_error), result);
  }
  send(which, result);
}

void channel::drop_failed(piece which, const error& cause, pump_result& result) {
  which.part->has_failed = true;
  fail(*which.of, cause);
  retire(which, result);
}

chunk* channel::new_chunk(entry& of, pump_result& result) try {
  return &of.chunks.emplace_back();
} catch (const std::bad_alloc&) {
  fail(of, out_of_host_memory());
  finish_if_over(of, result);
  return nullptr;
}

void channel::release_slot(chunk& part) {
  if (part.slot.bytes() == 0) return;
  slot_bytes_ -= part.slot.bytes();
  --slot_count_;
  part.slot.release();
}

void channel::retire(piece which, pump_result& result) {
  release_slot(*which.part);
  which.part->now = phase::done;
  entry& each = *which.of;
  for (; !each.chunks.empty() && each.chunks.front().now == phase::done; each.chunks.pop_front()) {
    each.has_gap = each.has_gap || each.chunks.front().has_failed;
    if (each.has_gap) continue;
    each.request->valid_bytes.fetch_add(each.chunks.front().bytes, std::memory_order_release);
  }
  finish_if_over(each, result);
}

void channel::requeue(entry& each) {
  const copy_request& request = *each.request;
  if (each.rest.bytes_left() == 0 || request.failure || request.stop.is_requested()) {
    return unqueue(each);
  }
  try {
    turn_order<entry>& queue = each.rest.is_at_direct() ? direct_turns_ : staged_turns_;
    if (&queue == &staged_turns_ && !std::exchange(each.is_staged, true)) {
      staged_bytes_ += request.total_bytes;
      ever_staged_bytes_ = saturating_sum(ever_staged_bytes_, request.total_bytes);
    }
    if (&queue == each.queue) return;
    unqueue(each);
    each.queue = &queue;
    queue.add(each.claim, &each);
  } catch (...) {
    fail(each, current_error(errc::driver_error));
  }
}

void channel::unqueue(entry& each) {
  if (each.queue != nullptr) std::exchange(each.queue, nullptr)->remove(each.claim);
}

void channel::fail(entry& each, const error& cause) {
  if (!each.request->failure) each.request->failure = cause;
  unqueue(each);
}

void channel::finish_if_over(entry& each, pump_result& result) {
  if (each.queue != nullptr || !each.chunks.empty()) return;
  copy_request& request = *each.request;
  if (!request.stop.commit() && !request.failure) request.failure = request.stop.cause();
  // Before the end is reported, so that the files of a copy that stopped early are closed by then.
  request.files.clear();
  result.ended.push_back(request);
  if (each.is_staged) staged_bytes_ -= each.request->total_bytes;
  entries_.erase(each.place);
}

}  // namespace sluice::detail
