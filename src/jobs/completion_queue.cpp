// What a job_set waits on.

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "executor/tuning.hpp"
#include "executor/wake_policy.hpp"
#include "jobs/function_wait.hpp"
#include "jobs/scheduler.hpp"
#include "sluice/job_set.hpp"
#include "system/intrusive_list.hpp"

namespace sluice::detail {

struct completion_queue::state {
  using lock_type = std::unique_lock<brief_mutex>;

  /// One job of the set. Until the job ends, the set has its future, so `record` stays valid.
  struct entry final : listener {
    entry(std::shared_ptr<state> of, job& watched, std::size_t number)
        : listener(false), queue(std::move(of)), record(watched), index(number) {}

    void notify() noexcept override {
      const std::shared_ptr<state> kept = std::move(queue);
      lock_type lock(kept->mutex);
      move_to(kept->ended);
      kept->unlock_and_announce(lock);
    }

    bool expect_finish(task& finishing, worker_pool& workers) noexcept override {
      // Once the lock is open, the job may end and this entry be gone.
      const std::shared_ptr<state> kept = queue;
      lock_type lock(kept->mutex);
      if (clock::now() >= kept->attended_until) return false;
      move_to(kept->to_finish);
      workers.schedule(finishing, next_step::work(expected_taker::collector));
      kept->unlock_and_announce(lock);
      return true;
    }

    list_hook<entry> hook;
    using list = intrusive_list<entry, &entry::hook>;

    void move_to(list& to) {
      if (now_in != nullptr) now_in->erase(*this);
      now_in = &to;
      to.push_back(*this);
    }

    std::shared_ptr<state> queue;  // Until the job has ended. The queue then owns the entry.
    job& record;
    const std::size_t index;
    list* now_in = nullptr;
  };

  ~state() {
    while (!ended.empty()) delete ended.pop_front();
  }

  void refuse_if_forked() const {
    if (fork.is_forked()) throw error(errc::forked, "the job_set belongs to the parent");
  }

  void unlock_and_announce(lock_type& lock) {
    news.fetch_add(1, std::memory_order_relaxed);
    const bool must_wake = std::exchange(is_asleep, false);
    lock.unlock();
    if (must_wake) futex_wake(news, 1);
  }

  void support_running(function_wait& wait, bool is_untimed) try {
    std::vector<job*> jobs;
    {
      const std::lock_guard lock(mutex);
      for (const entry& each : running) jobs.push_back(&each.record);
    }
    using need = function_wait::need;
    for (job* each : jobs) wait.support(*each, is_untimed ? need::one_of_several : need::optional);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next look tries again.
  }

  /// Needs the lock. This thread is about to wait, and so will not come for them in a submit.
  void hurry_kept_batches() {
    for (const entry* each : {running.first(), running.last()}) {
      dispatch* const found = each != nullptr ? dispatcher::dispatch_of(each->record) : nullptr;
      if (found != nullptr && found->batch().is_kept()) found->hurry();
    }
  }

  std::optional<std::size_t> pop(instant limit, bool may_finish);

  brief_mutex mutex;  // Guards the next five, and is taken before the worker pool's lock.
  entry::list running;
  entry::list to_finish;  // Their dispatches are kept for the set's thread.
  entry::list ended;
  /// Until then that thread is likely to come for them.
  instant attended_until = at_once;
  bool is_asleep = false;
  std::atomic<std::uint32_t> news{0};  // Changed under the lock, and watched outside it.

  // Only for the thread that uses the set.
  wait_mode mode = wait_mode::adaptive;
  spin_habit habit;
  fork_guard fork;
};

std::optional<std::size_t> completion_queue::state::pop(instant limit, bool may_finish) {
  for (bool may_spin = true;; may_spin = mode == wait_mode::spin) {
    lock_type lock(mutex);
    if (entry* const first = ended.pop_front()) {
      // A thread that is behind will not come for more.
      attended_until =
          may_finish && ended.empty() ? clock::now() + tuning::kept_for_collector : at_once;
      lock.unlock();
      return std::unique_ptr<entry>(first)->index;
    }
    attended_until = may_finish ? never : at_once;
    if (entry* const first = may_finish ? to_finish.first() : nullptr) {
      first->move_to(running);
      lock.unlock();
      dispatcher::serve(first->record);
      continue;
    }
    const instant now = clock::now();
    if (now >= limit) return std::nullopt;
    hurry_kept_batches();
    const std::uint32_t seen = news.load(std::memory_order_relaxed);
    const duration allowance = may_spin ? habit.allowance(mode) : duration::zero();
    is_asleep = allowance == duration::zero();
    lock.unlock();
    if (allowance == duration::zero()) {
      const worker_pool::waiting_scope extra_thread;
      futex_wait(news, seen, limit);
      continue;
    }
    const auto has_news = [&] { return news.load(std::memory_order_relaxed) != seen; };
    const instant until = std::min(limit, now + allowance);
    while (!has_news() && clock::now() < until) relax();
    habit.note(has_news());
  }
}

completion_queue::completion_queue() : state_(std::make_shared<state>()) {}

void completion_queue::watch(job& record, std::size_t index) {
  if (!state_) state_ = std::make_shared<state>();  // The set was moved from.
  state_->refuse_if_forked();
  state_->mode = record.owner->options().wait;
  auto* const added = new state::entry(state_, record, index);
  {
    const std::lock_guard lock(state_->mutex);
    added->move_to(state_->running);
  }
  record.listen(*added);
}

std::optional<std::size_t> completion_queue::pop(instant limit) {
  state& queue = *state_;
  queue.refuse_if_forked();
  // A thread with a time limit finishes no job, since the copy could outlast the limit.
  if (!is_in_job_function()) return queue.pop(limit, limit == never);
  if (const std::optional<std::size_t> index = queue.pop(at_once, false)) return index;
  function_wait wait;
  do {
    queue.support_running(wait, limit == never);
    if (const auto index = queue.pop(std::min(limit, wait.next_look()), false)) return index;
  } while (clock::now() < limit);
  return std::nullopt;
}

}  // namespace sluice::detail
