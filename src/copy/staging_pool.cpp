#include "copy/staging_pool.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "system/limits.hpp"
#include "system/threads.hpp"

namespace sluice::detail {

unsigned transfer_thread_cap(const copy_settings& settings, unsigned usable_cores,
                             std::size_t near_cores) {
  const unsigned asked = settings.transfer_threads;
  const unsigned cap = std::min(asked != 0 ? asked : settings.default_threads, usable_cores);
  return near_cores != 0 && near_cores < cap ? static_cast<unsigned>(near_cores) : cap;
}

staging_threads choose_staging_threads(const driver& gpu, const copy_settings& settings) {
  core_set cores = cores_near(gpu.traits().device.numa_node, allowed_cores());
  return {transfer_thread_cap(settings, usable_cores(), cores.size()), std::move(cores)};
}

staging_pool::staging_pool(driver* bound_to, staging_threads threads,
                           std::function<void(pump_result&)> pump)
    : bound_to_(bound_to), threads_(std::move(threads)), pump_(std::move(pump)) {
  workers_.reserve(threads_.most);
  idle_.reserve(threads_.most);
}

staging_pool::~staging_pool() {
  lock_type lock(mutex_);
  is_stopping_ = true;
  wake_until(lock, workers_.size());
  for (const auto& each : workers_) each->thread.join();
}

void staging_pool::prepare() {
  const std::lock_guard lock(mutex_);
  if (workers_.empty()) add_worker();
}

void staging_pool::nudge() noexcept {
  lock_type lock(mutex_);
  if (workers_.empty()) return;
  due_ = at_once;
  // A thread in a strip may be held up, as by a page that must come from a disk.
  wake_until(lock, strips_running_ + 1);
}

void staging_pool::add(host_work& work) noexcept {
  lock_type lock(mutex_);
  queue_after(work_.last(), work);
  wake_until(lock, threads_wanted());
}

bool staging_pool::help() noexcept {
  lock_type lock(mutex_);
  if (work_.empty()) return false;
  do_strip(lock, nullptr);
  return true;
}

void staging_pool::serve(worker& self) {
  confine_this_thread(threads_.cores);
  std::optional<bound_thread> bound;
  if (bound_to_ != nullptr) bound.emplace(*bound_to_);
  yield_pace yields;
  lock_type lock(mutex_);
  while (!is_stopping_) {
    const instant now = clock::now();
    if (!is_pumping_ && now >= due_) {
      pump(lock);
    } else if (!work_.empty()) {
      do_strip(lock, &yields);
    } else {
      rest(self, lock, now);
    }
  }
}

void staging_pool::pump(lock_type& lock) {
  is_pumping_ = true;
  due_ = never;
  lock.unlock();
  pump_result result;
  pump_(result);
  lock.lock();
  is_pumping_ = false;
  due_ = std::min(due_, result.due);
  spin_ = result.spin;
  for (host_work* place = nullptr; host_work* const each = result.urgent_work.pop_front();) {
    queue_after(std::exchange(place, each), *each);
  }
  while (host_work* const each = result.work.pop_front()) queue_after(work_.last(), *each);
  wake_until(lock, threads_wanted() + (result.needs_free_thread ? 1 : 0));
  while (copy_request* const each = result.ended.pop_front()) each->report_end();
  lock.lock();
}

void staging_pool::queue_after(host_work* place, host_work& work) {
  work_.insert_after(place, work);
  strips_waiting_ += work.strips_;
}

std::size_t staging_pool::threads_wanted() const {
  std::size_t wanted = 0;
  for (const host_work& each : work_) wanted = std::max<std::size_t>(wanted, each.threads_);
  return std::min(wanted, strips_waiting_ + strips_running_);
}

void staging_pool::do_strip(lock_type& lock, yield_pace* yields) {
  host_work& work = *work_.first();
  const std::size_t index = work.taken_++;
  if (work.taken_ == work.strips_) work_.pop_front();
  --strips_waiting_;
  ++strips_running_;
  lock.unlock();
  work.do_strip(index);
  const bool was_last = work.unfinished_.fetch_sub(1, std::memory_order_acq_rel) == 1;
  if (const instant now = clock::now(); yields != nullptr && !was_last && yields->is_due(now)) {
    std::this_thread::yield();
    yields->note(now, clock::now());
  }
  lock.lock();
  --strips_running_;
  if (was_last) due_ = at_once;
}

void staging_pool::rest(worker& self, lock_type& lock, instant now) {
  // A thread that is pumping sees to the next call itself.
  const bool keeps_time = !is_pumping_ && due_ < timekeeper_wakes_at_;
  const instant until = keeps_time ? due_ : never;
  if (keeps_time) {
    timekeeper_ = &self;
    timekeeper_wakes_at_ = until;
  }
  // Spinning pays only if it may spare the sleep.
  const bool may_spin = !keeps_time || until <= now + spin_ || strips_running_ > 0;
  const instant spin_until = may_spin ? std::min(until, now + spin_) : at_once;
  // The timekeeper is woken last.
  idle_.insert(keeps_time ? idle_.begin() : idle_.end(), &self);
  self.wake_word.store(spinning, std::memory_order_relaxed);
  lock.unlock();

  // The wake word carries no data: the lock does.
  while (self.wake_word.load(std::memory_order_relaxed) == spinning && clock::now() < spin_until) {
    for (int i = 0; i < 4; ++i) relax();
  }
  std::uint32_t seen = spinning;
  if (clock::now() < until && self.wake_word.compare_exchange_strong(seen, asleep)) {
    futex_wait(self.wake_word, asleep, until);
  }

  lock.lock();
  std::erase(idle_, &self);
  if (timekeeper_ == &self) {
    timekeeper_ = nullptr;
    timekeeper_wakes_at_ = never;
  }
}

void staging_pool::wake_until(lock_type& lock, std::size_t wanted) noexcept {
  constexpr std::size_t most_at_once = 64;
  std::array<worker*, most_at_once> sleepers;
  std::size_t count = 0;
  wanted = std::min<std::size_t>(wanted, threads_.most);
  while (workers_.size() - idle_.size() < wanted && !idle_.empty()) {
    worker* const woken = idle_.back();
    idle_.pop_back();
    if (woken->wake_word.exchange(awake) != asleep) continue;
    if (count < most_at_once) {
      sleepers[count++] = woken;
    } else {
      futex_wake(woken->wake_word, 1);
    }
  }
  try {
    while (!is_stopping_ && workers_.size() < wanted) add_worker();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The threads that there are will do the work.
  }
  lock.unlock();
  while (count > 0) futex_wake(sleepers[--count]->wake_word, 1);
}

void staging_pool::add_worker() {
  auto added = std::make_unique<worker>();
  added->thread = start_thread("sluice-copy", [this, self = added.get()] { serve(*self); });
  workers_.push_back(std::move(added));
}

}  // namespace sluice::detail
