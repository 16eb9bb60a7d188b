#include "jobs/admission/waiting_room.hpp"

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "jobs/admission/job_checks.hpp"
#include "jobs/common/end_marker.hpp"
#include "system/failure.hpp"

namespace sluice::detail {
namespace {

void throw_if_failed(const job_handle& earlier) {
  std::exception_ptr first = earlier.failure();
  // Only the first failure is passed on, so that a long chain does not make a long message.
  while (first) {
    try {
      std::rethrow_exception(first);
    } catch (const error& failed) {
      if (failed.code() != errc::dependency_failed || !failed.cause()) {
        throw error(errc::dependency_failed,
                    std::string("a job before it failed: ") + failed.what(),
                    {.driver_status = failed.driver_status(), .cause = first});
      }
      first = failed.cause();
    }
  }
}

void raise_nesting(job& record, unsigned nesting) {
  unsigned seen = record.nesting.load(std::memory_order_relaxed);
  while (seen < nesting && !record.nesting.compare_exchange_weak(seen, nesting)) {
  }
}

}  // namespace

/// A worker comes to it twice: when the jobs before it have ended, and when the budget has decided.
class waiting_room::waiting_job final : public task,
                                        public ticket,
                                        public std::enable_shared_from_this<waiting_job> {
 public:
  waiting_job(waiting_room& room, job& waiting)
      : record(waiting),
        after(std::exchange(waiting.after, {})),
        room_(room),
        services_(room.services_),
        job_(share(waiting)),
        is_dependant_(!after.empty()) {
    urgency = waiting.urgency;
    links_.reserve(after.size() + 1);
    for (const job_handle& each : after) links_.emplace_back(each);
    links_.emplace_back(job_handle());
  }

  budget_request request() const {
    budget_request made = request_of(record);
    if (is_dependant_) made.order = std::min(made.order, budget_priority::dependant);
    return made;
  }

  void begin() noexcept {
    token_ = services_.shutdown.token();
    // The job's own link adds a count, which keeps it from waking on success before this is over.
    unfinished_.store(links_.size(), std::memory_order_relaxed);
    for (link& each : links_) each.listen(*this);
    count_down();
  }

  next_step work() noexcept override {
    const auto keep = shared_from_this();
    if (!claim(record)) {
      if (answer_ == verdict::granted) services_.device.limits().give(wanted_);
    } else if (answer_ == verdict::granted) {
      room_.dispatcher_.place(record, wanted_);
    } else if (answer_) {
      services_.completer.fail(record, refusal());
    } else if (const std::optional<budget_request> asked = prepare()) {
      // This task may be at work on another thread before the ticket's enqueue returns.
      const shutdown_token enqueuing = services_.shutdown.token();
      room_.tickets_.enqueue(*this, *asked);
      if (record.is_done()) give_up();
      return next_step::gone();
    }
    leave();
    return next_step::gone();
  }

  void decide(verdict answer) noexcept override {
    answer_ = answer;
    services_.workers.post(*this);
  }

  job& record;
  // These are guarded by the room's lock.
  std::vector<job_handle> after;  // Emptied once they have ended.
  std::string awaited_by;
  std::uint64_t last_promotion = 0;

 private:
  /// Listens to a job before this one, or with no such job to this one, which may be stopped.
  class link final : public listener {
   public:
    explicit link(job_handle earlier) : listener(false), earlier_(std::move(earlier)) {}

    void listen(waiting_job& waiter) {
      waiter_ = waiter.shared_from_this();
      const job_handle earlier = std::move(earlier_);
      watched_ = earlier.valid() ? &earlier.record() : &waiter.record;
      watched_->listen(*this);
    }

    void notify() noexcept override {
      const std::shared_ptr<waiting_job> waiter = std::move(waiter_);
      if (watched_ == &waiter->record) {
        waiter->give_up();
      } else {
        watched_->failure ? waiter->wake() : waiter->count_down();
      }
    }

   private:
    job_handle earlier_;                   // Until it listens.
    job* watched_ = nullptr;               // From then on.
    std::shared_ptr<waiting_job> waiter_;  // Keeps this link alive while it listens.
  };

  void count_down() {
    if (unfinished_.fetch_sub(1, std::memory_order_acq_rel) == 1) wake();
  }

  void wake() {
    if (!has_woken_.exchange(true, std::memory_order_acq_rel)) services_.workers.post(*this);
  }

  void give_up() {
    wake();
    if (services_.device.limits().withdraw(*this)) decide(verdict::closed);
  }

  // Needs the claim, and lets go of it. Returns nothing if the job has ended.
  std::optional<budget_request> prepare() {
    budget_request asked;
    try {
      std::unique_lock lock(room_.mutex_);
      const std::vector<job_handle> earlier = std::exchange(after, {});
      lock.unlock();
      if (const std::optional<error> cause = services_.shutdown.cancellation()) throw error(*cause);
      for (const job_handle& each : earlier) throw_if_failed(each);
      record.inherited.clear();
      record.describe();
      check_job(services_, record);
      asked = request();
      services_.device.memory().check_possible(wanted_ = asked.wanted);
    } catch (...) {
      services_.completer.fail(record, current_error(errc::invalid_argument));
      return std::nullopt;
    }
    return services_.completer.release_claim(record) ? std::optional(asked) : std::nullopt;
  }

  error refusal() const {
    const std::lock_guard lock(room_.mutex_);
    return room_.tickets_.refusal(*answer_, wanted_, awaited_by);
  }

  void leave() {
    const shutdown_token token = std::move(token_);
    services_.device.limits().drop_forecast(*this);
    std::vector<job_handle> earlier;  // What they returned is destroyed outside the lock.
    const std::lock_guard lock(room_.mutex_);
    earlier.swap(after);
    room_.jobs_.erase(&record);
    room_.has_room_.notify_one();
  }

  waiting_room& room_;
  const job_services& services_;
  const job_handle job_;
  const bool is_dependant_;
  std::vector<link> links_;
  shutdown_token token_;  // While it is in the room.
  std::atomic<std::size_t> unfinished_{0};
  std::atomic<bool> has_woken_{false};
  demand wanted_;
  std::optional<verdict> answer_;  // The worker pool's lock hands it to work().
};

void waiting_room::add(job& record, bool may_sleep) {
  if (!std::ranges::all_of(record.after, &job_handle::valid)) {
    throw error(errc::invalid_argument, "it is to run after an empty future or handle");
  }
  const auto added = std::make_shared<waiting_job>(*this, record);
  const budget_request estimate = added->request();
  {
    std::unique_lock lock(mutex_);
    const auto has_room = [&] { return !may_sleep || jobs_.size() < services_.options.max_jobs; };
    if (record.deadline == never) {
      has_room_.wait(lock, has_room);
    } else if (!has_room_.wait_until(lock, record.deadline, has_room)) {
      throw error(errc::deadline_exceeded, "its deadline passed before it was admitted");
    }
    try {
      // Under the lock: either this sees the cancellation, or cancel_all() sees the job.
      if (const std::optional<error> cause = services_.shutdown.cancellation()) throw error(*cause);
      std::vector<ticket*> earlier;
      for (const job_handle& each : added->after) {
        const auto found = jobs_.find(&each.record());
        if (found != jobs_.end()) earlier.push_back(found->second.get());
      }
      jobs_.emplace(&record, added);
      services_.device.limits().add_forecast(*added, estimate, earlier);
    } catch (...) {
      has_room_.notify_one();  // The room that this thread was woken for.
      throw;
    }
  }
  added->begin();
}

bool waiting_room::promote(job& awaited, const function_scope& waiter, const demand* held,
                           std::vector<job_handle>& elsewhere) {
  std::vector<job_handle> reached{share(awaited)};
  std::vector<std::shared_ptr<waiting_job>> waiting;
  {
    const std::lock_guard lock(mutex_);
    ++promotions_;
    for (std::size_t i = 0; i < reached.size(); ++i) {
      const job& record = reached[i].record();
      if (record.owner != awaited.owner) elsewhere.push_back(reached[i]);
      if (const job_handle* const watched = end_marker::watched_by(record)) {
        reached.push_back(*watched);
      }
      const auto found = jobs_.find(&record);
      if (found == jobs_.end()) continue;
      waiting_job& each = *found->second;
      if (std::exchange(each.last_promotion, promotions_) == promotions_) continue;
      if (held != nullptr && each.awaited_by.empty()) each.awaited_by = job_label(waiter.record);
      reached.insert(reached.end(), each.after.begin(), each.after.end());
      waiting.push_back(found->second);
    }
  }
  for (const job_handle& each : reached) {
    for (const function_scope* scope = &waiter; scope != nullptr; scope = scope->outer) {
      if (&scope->record == &each.record()) return false;
    }
    raise_nesting(each.record(), waiter.inner_nesting());
    dispatcher::promote(each.record(), waiter.inner_nesting());
  }
  for (const auto& each : waiting) services_.device.limits().promote(*each, held);
  return true;
}

// Stopping a job runs the destructors of what it captured, so the lock is open meanwhile. No job
// comes in once the shutdown is cancelling, and so the map is never rehashed.
void waiting_room::cancel_all() noexcept {
  std::unique_lock lock(mutex_);
  const auto is_unstopped = [](const auto& each) {
    constexpr auto settled = job_state::stop_requests | job_state::started | job_state::ending;
    return (each.first->state.load() & settled) == 0;
  };
  for (std::size_t bucket = 0; !jobs_.empty() && bucket < jobs_.bucket_count();) {
    const auto found = std::find_if(jobs_.begin(bucket), jobs_.end(bucket), is_unstopped);
    if (found == jobs_.end(bucket)) {
      ++bucket;
      continue;
    }
    job_handle next = share(found->second->record);
    lock.unlock();
    dispatcher_.stop(next.record(), stop_reason::cancelled);
    next = {};
    lock.lock();
  }
}

std::size_t waiting_room::size() const {
  const std::lock_guard lock(mutex_);
  return jobs_.size();
}

}  // namespace sluice::detail
