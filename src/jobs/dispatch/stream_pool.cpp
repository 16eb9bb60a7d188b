#include "jobs/dispatch/stream_pool.hpp"

#include <algorithm>
#include <utility>

#include "driver/checked_calls.hpp"

namespace sluice::detail {
namespace {

std::string list_of(const std::map<std::string, std::size_t>& counts) {
  constexpr std::size_t most_named = 16;
  std::string text;
  std::size_t named = 0;
  for (const auto& [label, count] : counts) {
    if (named == most_named) return text + ", and others";
    text.append(named++ == 0 ? "" : ", ").append(label);
    if (count > 1) text.append(" (").append(std::to_string(count)).append(" times)");
  }
  return text;
}

bool is_given_up(const job& record) {
  return (record.state.load(std::memory_order_relaxed) & job_state::ending) != 0 ||
         (record.deadline != never && clock::now() >= record.deadline);
}

}  // namespace

stream_pool::stream_pool(driver& gpu, worker_pool& workers, unsigned count)
    : driver_(gpu), workers_(workers) {
  const bound_thread bound(driver_);
  try {
    for (unsigned i = 0; i < count + (count + 7) / 8; ++i) {
      add_stream(i < count ? use::normal : use::high);
    }
  } catch (...) {
    destroy();
    throw;
  }
}

bool stream_pool::acquire(stream_claim& claim, unsigned nesting, const job* only) noexcept {
  if (claim.slot_ != nullptr) return true;
  const std::lock_guard lock(mutex_);
  if (is_closed_ || (claim.user_.urgency == priority::high && take(claim, use::high)) ||
      take(claim, use::normal) || (nesting > 0 && take(claim, use::spare))) {
    return true;
  }
  // Whoever ended it may have tried withdraw() already. The lock orders the two.
  if (only != nullptr && is_given_up(*only)) return true;
  enqueue(claim, nesting);
  return false;
}

void stream_pool::release(stream_claim& claim) noexcept {
  if (claim.slot_ == nullptr) return;
  stream_slot& slot = *std::exchange(claim.slot_, nullptr);
  std::unique_lock lock(mutex_);
  if (const job_group* const group = slot.running.load(std::memory_order_relaxed)) {
    note_departure(*group->members().front().record, group->members().size());
    slot.running.store(nullptr, std::memory_order_relaxed);
  }
  if (const job* const holder = std::exchange(slot.held_by, nullptr)) note_departure(*holder, 1);
  free(slot.reserved_for).push_front(slot);
  if (slot.reserved_for == use::spare) --spares_in_use_;
  task* const next = serve_next(slot.reserved_for);
  // Last, so that a stream that changes hands is never seen as idle.
  in_use_.store(in_use() - 1, std::memory_order_relaxed);
  lock.unlock();
  if (next != nullptr) workers_.post(*next);
}

bool stream_pool::is_wanted_from(const stream_claim& claim) const {
  const auto has_other = [&](const stream_claim::queue& waiting) {
    const stream_claim* each = waiting.last();
    while (each != nullptr && each->holder_ == claim.holder_)
      each = stream_claim::queue::before(*each);
    return each != nullptr;
  };
  const use reserved_for = claim.slot_->reserved_for;
  const std::lock_guard lock(mutex_);
  return (reserved_for != use::spare && has_other(high_)) ||
         (reserved_for != use::high && has_other(nested_)) ||
         (reserved_for == use::normal && has_other(normal_));
}

void stream_pool::begin_function_wait() noexcept {
  const std::lock_guard lock(mutex_);
  ++waiting_functions_;
}

void stream_pool::end_function_wait() noexcept {
  const std::lock_guard lock(mutex_);
  --waiting_functions_;
}

void stream_pool::promote(stream_claim& claim, unsigned nesting) noexcept {
  const std::lock_guard lock(mutex_);
  if (claim.queued_in_ == nullptr || claim.nesting_ >= nesting) return;
  dequeue(claim);
  enqueue(claim, nesting);
}

bool stream_pool::lend_spare(bool is_budget_wanted) noexcept {
  std::unique_lock lock(mutex_);
  if (is_budget_wanted) promote_budget_holder();
  if (nested_.empty() || !allows_spare()) return true;
  if (free(use::spare).empty()) {
    lock.unlock();
    try {
      const bound_thread bound(driver_);
      add_stream(use::spare);
    } catch (const std::exception&) {
      return false;
    }
    lock.lock();
  }
  task* const next = serve_next(use::spare);
  lock.unlock();
  if (next != nullptr) workers_.post(*next);
  return true;
}

void stream_pool::close() noexcept {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  for (stream_claim::queue* each : {&high_, &nested_, &normal_}) {
    while (stream_claim* const claim = each->first()) {
      dequeue(*claim);
      lock.unlock();
      workers_.post(claim->user_);
      lock.lock();
    }
  }
}

void stream_pool::destroy() noexcept {
  if (slots_.empty()) return;
  const bound_thread bound(driver_);
  for (stream_slot& slot : slots_) {
    slot.locals.clear();
    drop_stream(driver_, slot.stream);
  }
  const std::lock_guard lock(mutex_);
  for (slot_list& each : free_) {
    while (!each.empty()) each.pop_front();
  }
  slots_.clear();
  is_closed_ = true;
}

// A query can find a stream empty just before the driver learns that its kernel has faulted, so the
// culprit may have ended already.
std::string stream_pool::name_suspects() const {
  std::map<std::string, std::size_t> running;
  std::map<std::string, std::size_t> ended;
  {
    const std::lock_guard lock(mutex_);
    for (const stream_slot& slot : slots_) {
      if (slot.held_by != nullptr) running[job_label(*slot.held_by)] = 1;
      const job_group* const group = slot.running.load(std::memory_order_acquire);
      if (group == nullptr) continue;
      for (const job_group::member& each : group->members()) {
        if ((each.record->state.load() & job_state::started) != 0)
          ++running[job_label(*each.record)];
      }
    }
    for (const departure& each : last_departures_) {
      if (each.jobs == 0) continue;
      ++ended[job_label(each.name.data(), each.site) +
              (each.jobs > 1 ? " and those that shared its launch" : "")];
    }
  }
  std::string text = running.empty() ? "none of this runtime's jobs was running"
                                     : "running at the time: " + list_of(running);
  if (!ended.empty()) text += "; the last to end, since a fault can show late: " + list_of(ended);
  return text;
}

std::size_t stream_pool::waiting() const {
  const std::lock_guard lock(mutex_);
  return high_.size() + nested_.size() + normal_.size();
}

void stream_pool::add_stream(use reserved_for) {
  const stream_handle stream =
      make_stream(driver_, reserved_for == use::high ? priority::high : priority::normal);
  try {
    const std::lock_guard lock(mutex_);
    stream_slot& slot = slots_.emplace_back();
    slot.stream = stream;
    slot.reserved_for = reserved_for;
    free(reserved_for).push_front(slot);
  } catch (...) {
    drop_stream(driver_, stream);
    throw;
  }
}

bool stream_pool::take(stream_claim& claim, use reserved_for) {
  const bool is_spare = reserved_for == use::spare;
  if (free(reserved_for).empty() || (is_spare && !allows_spare())) return false;
  // The driver's state for the thread's last stream is in its core's cache (real.chain).
  thread_local stream_slot* last = nullptr;
  claim.slot_ = last = &free(reserved_for).pop_preferring(last);
  claim.slot_->held_by = claim.holder_;
  if (is_spare) ++spares_in_use_;
  in_use_.store(in_use() + 1, std::memory_order_relaxed);
  return true;
}

void stream_pool::promote_budget_holder() {
  // Each of them may be a function that waits in turn, and so cost a stream and a thread.
  constexpr unsigned most_spares = 128;
  if (!nested_.empty() || in_use() > waiting_functions_ || spares_in_use_ >= most_spares) return;
  if (stream_claim* const next = high_.empty() ? normal_.first() : high_.first()) {
    dequeue(*next);
    enqueue(*next, 1);
  }
}

void stream_pool::enqueue(stream_claim& claim, unsigned nesting) {
  const bool is_urgent = claim.user_.urgency == priority::high;
  stream_claim::queue& into = nesting > 0 ? nested_ : is_urgent ? high_ : normal_;
  stream_claim* place = into.last();
  while (place != nullptr && place->nesting_ < nesting) place = stream_claim::queue::before(*place);
  into.insert_after(place, claim);
  claim.queued_in_ = &into;
  claim.nesting_ = nesting;
}

void stream_pool::dequeue(stream_claim& claim) {
  std::exchange(claim.queued_in_, nullptr)->erase(claim);
}

task* stream_pool::serve_next(use reserved_for) {
  stream_claim* next = reserved_for != use::spare ? high_.first() : nullptr;
  if (next == nullptr && reserved_for != use::high) next = nested_.first();
  if (next == nullptr && reserved_for == use::normal) next = normal_.first();
  if (next == nullptr || !take(*next, reserved_for)) return nullptr;
  dequeue(*next);
  return &next->user_;
}

void stream_pool::note_departure(const job& first, std::size_t jobs) {
  departure& noted = last_departures_[departures_++ % last_departures_.size()];
  noted.name[first.name.copy(noted.name.data(), noted.name.size() - 1)] = '\0';
  noted.site = first.site;
  noted.jobs = jobs;
}

}  // namespace sluice::detail
