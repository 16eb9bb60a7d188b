#include "jobs/dispatch/job_group.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "jobs/dispatch/slab_copier.hpp"
#include "system/failure.hpp"

namespace sluice::detail {
namespace {

// Places in the job budget are taken in handfuls, so that threads seldom meet at its lock.
constexpr std::size_t places_at_once = 32;

using manner = slab_copier::manner;

// The last slab of many jobs that this thread copied results out of, and which its core's cache
// therefore holds. The pool tends to give it to the thread's next batch. The address is only
// compared (expert.tiny_futures).
thread_local std::byte* slab_in_cache = nullptr;

constexpr std::size_t least_streamed_jobs = 5;

manner streamed_if(bool is_streamed) {
  return is_streamed ? manner::bypassing_cache : manner::one_by_one;
}

// Another core may have had the record last. Its arguments lie just behind it. GCC takes a function
// that only prefetches to have no effect, and drops its calls unless it is inlined first.
[[gnu::always_inline]] inline void prefetch_ahead(std::span<const job_group::member> all,
                                                  const job_group::member& current) {
  constexpr std::ptrdiff_t distance = 4;
  constexpr std::size_t cache_line = 64;
  constexpr std::size_t usual_bytes = sizeof(job) + 4 * sizeof(argument);
  if (all.data() + all.size() - &current <= distance) return;
  const auto* const record = reinterpret_cast<const std::byte*>((&current)[distance].record);
  for (std::size_t at = 0; at < usual_bytes; at += cache_line) __builtin_prefetch(record + at, 1);
}

}  // namespace

void job_group::open_for_one(const job& only, const footprint& size, demand held) {
  open(only, size.slab_bytes(), size.slab_bytes() + size.unstaged_bytes, held);
  layout_ = slab_layout::for_one(size);
  is_shared_ = false;
}

void job_group::open_shared(const job& first, std::size_t slab_bytes, demand held) {
  open(first, slab_bytes, slab_bytes, held);
  layout_ = slab_layout::for_many(slab_bytes);
  is_shared_ = true;
}

// A row's deadline ends it only while it has not started, since the others cannot be stopped.
void job_group::open_for_rows(const job& first, std::size_t capacity, demand held) {
  open(first, held.pinned_bytes, held.device_bytes, held);
  layout_ = {};
  is_shared_ = true;
  row_capacity_ = capacity;
  deadline_ = never;
}

void job_group::open(const job& first, std::size_t pinned_bytes, std::size_t device_bytes,
                     demand held) {
  reserve_member();
  memory_store& memory = services_.device.memory();
  pinned_ = memory.allocate(memory_kind::pinned, pinned_bytes);
  try {
    device_ = memory.allocate(memory_kind::device, device_bytes);
  } catch (...) {
    memory.deallocate(memory_kind::pinned, pinned_, pinned_bytes);
    throw;
  }
  pinned_bytes_ = pinned_bytes;
  device_bytes_ = device_bytes;
  held_ = held;
  kind_ = first.kind;
  shape_ = first.shape;
  urgency_ = first.urgency;
  deadline_ = first.deadline;
  row_capacity_ = 0;
  has_counted_ = false;
  are_all_short_ = are_all_zero_copy_ = is_all_in_slab_ = true;
  failure_.reset();
}

bool job_group::matches(const job& record) const {
  return kind_ == record.kind && shape_ == record.shape && urgency_ == record.urgency;
}

bool job_group::try_reserve(const job& record, bool has_place) {
  reserve_member();
  if (has_place) {
    ++held_.jobs;
  } else if (free_places() == 0) {
    held_.jobs +=
        services_.device.limits().try_take_jobs(places_at_once, budget_priority_of(record));
  }
  return free_places() != 0;
}

void job_group::reserve_member() {
  if (members_.size() == members_.capacity()) members_.reserve(2 * members_.size() + 1);
}

slab_placement job_group::add(job& record, const footprint& size) {
  members_.emplace_back(record, layout_.add(size), is_staged_at_launch(size));
  size_.store(members_.size(), std::memory_order_relaxed);
  has_counted_ = has_counted_ || size.has_counted;
  are_all_zero_copy_ = are_all_zero_copy_ && record.is_zero_copy;
  are_all_short_ = are_all_short_ && record.is_short;
  is_all_in_slab_ = is_all_in_slab_ && !size.has_unstaged_or_resident;
  return members_.back().placement;
}

bool job_group::is_staged_at_launch(const footprint& size) const {
  return is_shared_ && kind_->form == job_form::batch &&
         size.in_bytes + size.inout_bytes <= briefly_copied_bytes;
}

void job_group::stage_in(job& record, slab_placement where) const {
  assign_offsets(record.arguments, *kind_, is_shared_, where, pinned_bytes_);
  stage_in(record);
}

void job_group::stage_in(const job& record) const {
  slab_copier(pinned_, direction::to_device, streamed_if(size_hint() > 1 && !has_rows()))
      .add(record);
}

void job_group::stage_the_rest() {
  const bool is_streamed = members_.size() >= least_streamed_jobs;
  const bool is_in_cache =
      is_streamed && pinned_ == slab_in_cache && is_input_mostly_overwritten(layout_.sections());
  slab_copier copier(pinned_, direction::to_device,
                     is_in_cache ? manner::into_cache : streamed_if(is_streamed));
  for (const member& each : members_) {
    if (!each.is_staged_at_launch || !each.has_started()) continue;
    assign_offsets(each.record->arguments, *kind_, is_shared_, each.placement, pinned_bytes_);
    copier.add(*each.record);
  }
}

void job_group::prepare_targets() const {
  for (const argument& each : members_.front().record->arguments) {
    if (each.way != route::staged || reads(each.mode) || each.gaps != nullptr) continue;
    if (each.data != nullptr) prepare_target(each.data, each.bytes);
  }
}

void job_group::prepare_results() const {
  prepare_source(pinned_ + layout_.out().offset, layout_.out().bytes);
}

void job_group::return_free_places() {
  const demand unused{.jobs = free_places()};
  held_ -= unused;
  services_.device.limits().give(unused);
}

bool job_group::start_jobs() {
  if (members_.front().has_started()) return true;
  const bool is_late = deadline_ != never && clock::now() >= deadline_;
  const bool must_stop = is_late || services_.shutdown.is_cancelling();
  const stop_reason reason = is_late ? stop_reason::deadline : stop_reason::cancelled;
  bool any = false;
  for (member& each : members_) {
    prefetch_ahead(members_, each);
    job& record = *each.record;
    if (must_stop && request_stop(record, reason) == stop_answer::caller_must_end) {
      services_.completer.fail_stopped(record);
    }
    if (!start(record)) continue;
    each.now = member::started;
    any = true;
  }
  return any;
}

void job_group::fail(const error& cause) {
  if (!failure_) failure_ = cause;
}

void job_group::fail(member& one, const error& cause) noexcept try {
  one.failure = std::make_shared<const error>(cause);
} catch (const std::bad_alloc&) {
  one.failure = {std::shared_ptr<void>(), &out_of_host_memory()};
}

const error* job_group::failure_of(const member& one) const {
  if (one.failure) return one.failure.get();
  return failure_ ? &*failure_ : nullptr;
}

void job_group::fit_counted_outputs() noexcept try {
  if (!has_counted_ || failure_of(members_.front()) != nullptr) return;
  for (std::size_t i = 0; i < arguments().size(); ++i) {
    argument& each = arguments()[i];
    if (each.counted_element_bytes == 0) continue;
    unsigned long long count = 0;
    std::memcpy(&count, pinned_ + each.count_offset, sizeof(count));
    const std::size_t capacity = each.bytes / each.counted_element_bytes;
    if (count > capacity) {
      throw error(errc::too_large, "argument " + std::to_string(i + 1) + " has room for " +
                                       std::to_string(capacity) + " elements, and its count is " +
                                       std::to_string(count));
    }
    members_.front().record->fit_counted(i, count);
    each.bytes = count * each.counted_element_bytes;
    if (count == 0) each.way = route::none;
  }
} catch (...) {
  fail(current_error(errc::out_of_memory));
}

void job_group::abandon(bool is_download_enqueued) {
  // The caller may free or read its memory once the future ends, so such a job has to wait.
  const auto is_exposed = [&](const argument& each) {
    return is_exposed_on_device(each) || (each.way == route::direct && is_download_enqueued);
  };
  for (member& each : members_) {
    if (!each.has_started() || std::ranges::any_of(each.record->arguments, is_exposed)) continue;
    each.now = member::abandoned;
    services_.completer.count_ended(0, 1);
    services_.completer.announce(*each.record, &*failure_);
  }
}

callback_list job_group::end_jobs() {
  copy_out();
  std::size_t succeeded = 0;
  std::size_t failed = 0;
  for (const member& each : members_) {
    if (!each.has_started()) continue;
    const bool is_good = failure_of(each) == nullptr;
    each.record->conclude(is_good);
    if (each.now == member::started) ++(is_good ? succeeded : failed);
  }

  // Before any future ends, so that whoever waited finds the budget free again.
  memory_store& memory = services_.device.memory();
  memory.deallocate(memory_kind::pinned, pinned_, pinned_bytes_);
  memory.deallocate(memory_kind::device, device_, device_bytes_);
  memory.limits().give(held_);
  services_.completer.count_ended(succeeded, failed);

  callback_list callbacks;
  for (member& each : members_) {
    each.record->current_dispatch.store(nullptr, std::memory_order_relaxed);
    if (each.now == member::started) publish(*each.record, failure_of(each), callbacks);
    each.handle = {};
  }
  members_.clear();
  return callbacks;
}

void job_group::copy_out() const {
  const bool is_streamed = members_.size() >= least_streamed_jobs && !has_rows();
  if (is_streamed) slab_in_cache = pinned_;
  slab_copier copier(pinned_, direction::to_host, streamed_if(is_streamed));
  for (const member& each : members_) {
    prefetch_ahead(members_, each);
    if (!each.has_started() || failure_of(each) != nullptr) continue;
    copier.add(*each.record, each.placement.outputs_moved_by);
  }
}

}  // namespace sluice::detail
