#include "executor/worker_pool.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "executor/tuning.hpp"
#include "executor/wake_policy.hpp"
#include "system/threads.hpp"

namespace sluice::detail {

thread_local worker_pool::worker* worker_pool::current = nullptr;

worker_pool::worker_pool(pool_settings settings) : settings_(std::move(settings)) {}

worker_pool::~worker_pool() = default;

void worker_pool::start(const std::weak_ptr<void>& owner) {
  const std::lock_guard lock(mutex_);
  owner_ = owner;
  // Only workers make further workers, so all get the affinity of the thread that is here now.
  while (workers_.size() < std::min(settings_.workers + 1, settings_.max_threads)) add_worker();
}

void worker_pool::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  // No worker is added once is_stopping_ is set.
  for (const auto& each : workers_) {
    each->wake_word.fetch_add(1, std::memory_order_relaxed);
    futex_wake(each->wake_word, 1);
  }
  for (const auto& each : workers_) {
    if (!each->thread.joinable()) continue;
    if (each.get() == current) {
      each->thread.detach();
    } else {
      each->thread.join();
    }
  }
}

void worker_pool::schedule(task& which, next_step step) noexcept {
  if (step.what == next_step::to_nothing) return;
  const instant now = clock::now();
  lock_type lock(mutex_);
  park(which, step, now);
  if (step.what == next_step::to_work && step.taker != expected_taker::collector) {
    if (now - last_post_ < tuning::frequent_task_gap) {
      expects_tasks_until_ = now + tuning::frequent_task_gap;
    }
    last_post_ = now;
  }
  unlock_and_wake(lock, now);
}

void worker_pool::wake_helpers(std::size_t count) noexcept {
  std::array<worker*, 16> sleepers{};
  const instant now = clock::now();
  lock_type lock(mutex_);
  if (is_stopping_ || ready_.empty() || next_free_place(now) > now) return;
  count = std::min({count, idle_.size(), sleepers.size()});
  for (std::size_t i = 0; i < count; ++i)
    sleepers[i] = wake(*idle_.rbegin()[static_cast<std::ptrdiff_t>(i)]);
  lock.unlock();
  for (const worker* each : sleepers) {
    if (each != nullptr) futex_wake(each->wake_word, 1);
  }
}

void worker_pool::hurry(task& which) noexcept {
  const instant now = clock::now();
  lock_type lock(mutex_);
  which.is_hurried_ = true;
  if (which.parked_.load(std::memory_order_relaxed) != task::parking::timed) return;
  park(which, unpark(which), now);
  unlock_and_wake(lock, now);
}

bool worker_pool::owns_this_thread() const noexcept {
  return current != nullptr && current->of == this;
}

[[gnu::hot]] bool worker_pool::any_owns_this_thread() noexcept { return current != nullptr; }

void worker_pool::show_progress() noexcept {
  if (current != nullptr) current->progress_at.store(clock::now(), std::memory_order_relaxed);
}

worker_pool::waiting_scope::waiting_scope() noexcept {
  if (current != nullptr && current->waiting_scopes++ == 0) ++current->of->waiting_workers_;
}

worker_pool::waiting_scope::~waiting_scope() {
  if (current != nullptr && --current->waiting_scopes == 0) --current->of->waiting_workers_;
}

bool worker_pool::has_ready_tasks() const {
  const std::lock_guard lock(mutex_);
  return !ready_.empty();
}

bool worker_pool::is_refused_threads() const {
  const std::lock_guard lock(mutex_);
  return was_thread_refused_ && !ready_.empty();
}

std::size_t worker_pool::thread_count() const {
  const std::lock_guard lock(mutex_);
  return workers_.size();
}

void worker_pool::serve(worker& self) {
  lock_type lock(mutex_);
  std::erase(idle_, &self);
  while (!is_stopping_) {
    instant now = clock::now();
    if (summoned_helper_ == &self) summoned_helper_ = nullptr;
    if (poller_ == nullptr ||
        (is_poller_working() && now - poller_left_at_ >= tuning::poller_replaced_after)) {
      poller_ = &self;
    }
    if (poller_ == &self && next_sweep() <= now) {
      poll_due_tasks(lock, now);
      if (is_stopping_) break;
      swept_at_ = now = clock::now();
    }
    if (task* const which = choose(self, now)) {
      run_one(self, *which, lock, now);
    } else if (poller_ == &self) {
      rest_as_poller(self, lock, now);
    } else {
      rest(self, lock, now);
    }
  }
}

bool worker_pool::has_many_polls() const { return timers_.size() > tuning::few_streams; }

instant worker_pool::next_sweep() const {
  const bool is_busy = ready_.has_brief() && has_many_polls();
  return is_busy ? std::max(first_due(), swept_at_ + tuning::busy_sweep_gap) : first_due();
}

void worker_pool::poll_due_tasks(lock_type& lock, instant now) {
  task::list due;
  while (first_due() <= now) {
    task& which = *timers_.begin()->second;
    unpark(which);
    due.push_back(which);
  }
  unlock_and_wake(lock, now);
  task::list polled;
  while (task* const which = due.pop_front()) {
    const next_step step = which->poll(now = clock::now());
    if (step.what == next_step::to_nothing) continue;
    which->after_poll_ = step;
    polled.push_back(*which);
  }
  lock.lock();
  while (task* const which = polled.pop_front()) park(*which, which->after_poll_, now);
}

task* worker_pool::choose(worker& self, instant now) {
  if (ready_.empty() || next_free_place(now) > now) return nullptr;
  // Unless the poller is free, this may be the last worker that could replace it.
  if ((poller_ == &self || is_poller_working()) && !ensure_idle_worker()) return nullptr;
  was_thread_refused_ = false;
  return poller_ == &self ? ready_.pop_for_poller(now, has_many_polls())
                          : ready_.pop_for_helper(now);
}

void worker_pool::run_one(worker& self, task& which, lock_type& lock, instant now) {
  which.parked_.store(task::parking::none, std::memory_order_relaxed);
  ++busy_;
  self.progress_at.store(which.keeps_worker() ? now - tuning::blocked_after : now,
                         std::memory_order_relaxed);
  if (poller_ == &self) {
    poller_left_at_ = now;
    if (!which.is_brief()) poller_ = nullptr;
  }
  unlock_and_wake(lock, now);

  const next_step step = which.work();

  now = clock::now();
  lock.lock();
  --busy_;
  self.progress_at.store(never, std::memory_order_relaxed);
  if (step.what != next_step::to_nothing) park(which, step, now);
}

void worker_pool::rest_as_poller(worker& self, lock_type& lock, instant now) {
  const instant free_place = next_free_place(now);
  // Tasks that it has left to others may need another look.
  const instant next_look = ready_.empty() ? never : std::max(free_place, ready_.next_look(now));
  const instant until = std::min(next_sweep(), next_look);
  const instant spin_until = poller_spins_until(
      {settings_.wait, now, until, free_place > now ? at_once : expects_tasks_until_});
  if (spin_until <= now && until > now) {
    sleep(self, lock, now, until);
    return;
  }
  const std::uint32_t seen = self.wake_word.load(std::memory_order_relaxed);
  self.wakes_at = spin_until;
  unlock_and_wake(lock, now);
  do {
    for (int i = 0; i < 4; ++i) relax();
  } while (self.wake_word.load(std::memory_order_relaxed) == seen && clock::now() < spin_until);
  lock.lock();
  self.wakes_at = at_once;
}

void worker_pool::rest(worker& self, lock_type& lock, instant now) {
  // While tasks are frequent the standby's timer runs on, or each brief task would have to start
  // it.
  const bool needs_standby =
      has_parked() && (is_poller_working() || now < expects_tasks_until_ + tuning::standby_period);
  const instant until = needs_standby && !has_standby(now) ? now + tuning::standby_period : never;
  idle_.push_back(&self);
  sleep(self, lock, now, until);
}

void worker_pool::sleep(worker& self, lock_type& lock, instant now, instant until) {
  const std::uint32_t seen = self.wake_word.load(std::memory_order_relaxed);
  self.wakes_at = until;
  self.is_asleep = true;
  unlock_and_wake(lock, now);
  futex_wait(self.wake_word, seen, until);
  if (until != never) note_wake_latency(clock::now() - until);
  wake_ups_.fetch_add(1, std::memory_order_relaxed);
  lock.lock();
  self.is_asleep = false;
  self.wakes_at = at_once;
  std::erase(idle_, &self);
}

void worker_pool::unlock_and_wake(lock_type& lock, instant now) {
  std::array<worker*, 3> sleepers{};
  if (!is_stopping_ && has_parked()) {
    sleepers = {summon_poller(now), summon_helper(now), summon_standby(now)};
  }
  lock.unlock();
  for (const worker* each : sleepers) {
    if (each != nullptr) futex_wake(each->wake_word, 1);
  }
}

worker_pool::worker* worker_pool::summon_poller(instant now) {
  if (poller_ == nullptr) {
    // The one that wakes first, and among equals the one whose cache is warmest.
    const auto chosen = std::min_element(idle_.rbegin(), idle_.rend(), [](worker* a, worker* b) {
      return a->wakes_at < b->wakes_at;
    });
    poller_ = *chosen;
    idle_.erase(std::next(chosen).base());
  } else if (poller_ == current) {
    // It has just set its own timer, or will look again before it does.
    return nullptr;
  }
  const instant by = std::min(first_due(), ready_.empty() ? never : next_free_place(now));
  return poller_->is_asleep && poller_->wakes_at <= by ? nullptr : wake(*poller_);
}

worker_pool::worker* worker_pool::summon_helper(instant now) {
  if (summoned_helper_ != nullptr || ready_.empty() || idle_.empty()) return nullptr;
  const bool is_working = is_poller_working();
  // A poller that is on its way will see to the tasks, or summon a helper itself.
  if (!is_working && poller_ != current) return nullptr;
  if (!ready_.needs_helper(now, busy_ > (is_working ? 1U : 0U)) || next_free_place(now) > now) {
    return nullptr;
  }
  // One without a timer, if there is any, so that the standby stays as it is.
  const auto chosen = std::max_element(
      idle_.rbegin(), idle_.rend(), [](worker* a, worker* b) { return a->wakes_at < b->wakes_at; });
  summoned_helper_ = *chosen;
  return wake(*summoned_helper_);
}

worker_pool::worker* worker_pool::summon_standby(instant now) {
  if (!is_poller_working() || idle_.empty() || has_standby(now)) return nullptr;
  return wake(*idle_.back());
}

bool worker_pool::has_standby(instant now) const {
  return std::ranges::any_of(
      idle_, [&](worker* each) { return each->wakes_at <= now + tuning::standby_period; });
}

worker_pool::worker* worker_pool::wake(worker& which) {
  if (std::exchange(which.wakes_at, at_once) == at_once) return nullptr;
  which.wake_word.fetch_add(1, std::memory_order_relaxed);
  return which.is_asleep ? &which : nullptr;
}

bool worker_pool::is_poller_working() const {
  return poller_ != nullptr && poller_->progress_at.load(std::memory_order_relaxed) != never;
}

void worker_pool::add_worker() {
  auto added = std::make_unique<worker>();
  added->of = this;
  workers_.reserve(workers_.size() + 1);
  idle_.reserve(workers_.size() + 1);
  added->thread = start_thread("sluice-worker", [this, self = added.get(), owner = owner_.lock()] {
    current = self;
    settings_.thread_body([this, self] { serve(*self); });
    current = nullptr;
  });
  idle_.push_back(added.get());
  workers_.push_back(std::move(added));
}

bool worker_pool::ensure_idle_worker() {
  if (!idle_.empty()) return true;
  if (workers_.size() >= std::size_t{settings_.max_threads} + waiting_workers_) return false;
  try {
    add_worker();
    return true;
  } catch (const std::exception&) {
    was_thread_refused_ = true;
    return false;
  }
}

instant worker_pool::next_free_place(instant now) const {
  if (busy_ < settings_.workers) return now;
  unsigned active = 0;
  instant oldest = never;
  for (const auto& each : workers_) {
    const instant progress_at = each->progress_at.load(std::memory_order_relaxed);
    if (progress_at == never || now - progress_at >= tuning::blocked_after) continue;
    ++active;
    oldest = std::min(oldest, progress_at);
  }
  return active < settings_.workers ? now : oldest + tuning::blocked_after;
}

void worker_pool::park(task& which, next_step step, instant now) {
  if (std::exchange(which.is_hurried_, false)) step.due = at_once;
  if (step.what == next_step::to_work) {
    ready_.push(which, now, step.taker);
    which.parked_.store(task::parking::ready, std::memory_order_relaxed);
  } else {
    which.timer_node_.key() = step.due;
    which.timer_ = timers_.insert(std::move(which.timer_node_));
    which.parked_.store(task::parking::timed, std::memory_order_relaxed);
  }
}

next_step worker_pool::unpark(task& which) {
  const task::parking was = which.parked_.load(std::memory_order_relaxed);
  which.parked_.store(task::parking::none, std::memory_order_relaxed);
  if (was == task::parking::ready) {
    ready_queue::erase(which);
    return next_step::work();
  }
  which.timer_node_ = timers_.extract(which.timer_);
  return next_step::poll_at(which.timer_node_.key());
}

}  // namespace sluice::detail
