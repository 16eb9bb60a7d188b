#include "transfer/item_runner.hpp"

#include <algorithm>
#include <utility>

#include "driver/checked_calls.hpp"
#include "executor/tuning.hpp"
#include "executor/wake_policy.hpp"
#include "system/failure.hpp"
#include "system/threads.hpp"

namespace sluice::detail {
namespace {

// A runner that works for long counts as blocked, so other tasks get other threads. In case there
// are no more to be had, it goes to the back of the line this often.
constexpr duration longest_turn = std::chrono::milliseconds(5);

item_batch batch_in(scheduler& owner, const item_work& work, std::size_t slab) {
  const auto part_of = [&](const block& all) {
    return static_cast<std::byte*>(all.memory.get()) + slab * work.slab_bytes;
  };
  return {
      owner.device(), work.order, {part_of(work.pinned), part_of(work.device), work.slab_bytes}};
}

// The caller may free or read such memory once the future ends.
bool is_exposed(const argument& each) {
  return each.where == place::foreign_device || (each.where == place::device && writes(each.mode));
}

}  // namespace

item_runner::item_runner(item_job_base& of, std::shared_ptr<const item_work> work,
                         std::size_t index)
    : job_(of),
      owner_(*of.owner),
      work_(std::move(work)),
      slots_{slot{batch_in(owner_, *work_, 2 * index)},
             slot{batch_in(owner_, *work_, 2 * index + 1)}} {
  urgency = of.urgency;
}

void item_runner::start(std::unique_ptr<item_runner> runner) noexcept {
  item_runner& self = *runner.release();
  self.kept_ = share(self.job_);
  self.token_ = self.owner_.shutdown().token();
  self.owner_.workers().post(self);
}

next_step item_runner::work() noexcept {
  // A callback may have left another device current on this thread.
  const bound_thread bound(owner_.device().driver());
  const instant turn_ends = clock::now() + longest_turn;
  do {
    if (filled_ == nullptr && ended_ == nullptr) fill_next();
    if (running_ != nullptr && !ends_soon()) return next_step::poll_at(next_poll(clock::now()));
    if (filled_ != nullptr) {
      // Nested, since a job function may be waiting for this job, and cannot see its claims.
      const unsigned nesting = std::max(job_.nesting.load(std::memory_order_relaxed), 1U);
      if (!owner_.dispatching().streams().acquire(stream_, nesting)) return next_step::gone();
      launch();
    } else if (ended_ == nullptr) {
      return retire();
    }
    if (ended_ != nullptr) finish(*std::exchange(ended_, nullptr));
  } while (clock::now() < turn_ends);
  return next_step::work();
}

next_step item_runner::poll(instant now) noexcept {
  if (has_ended(now)) return next_step::work();
  if (owner_.shutdown().is_abandoning() && !is_abandoned_) abandon();
  return next_step::poll_at(next_poll(now));
}

void item_runner::fill_next() {
  const std::optional<item_queue::entry> next = job_.queue.take();
  if (!next) return;
  filled_ = &slots_[running_ == slots_.data() ? 1 : 0];
  filled_->items = *next;
  filled_->batch.fill(next->first, next->count);
}

void item_runner::launch() {
  slot& next = *std::exchange(filled_, nullptr);
  if (stream_.slot() == nullptr) return job_.queue.fail(*owner_.shutdown().cancellation());
  owner_.dispatching().count_launch();
  next.batch.launch(stream_.slot()->stream, job_.name);
  running_ = &next;
  enqueued_at_ = clock::now();
}

bool item_runner::has_ended(instant now) {
  device_context& device = owner_.device();
  item_batch& batch = running_->batch;
  const status result = device.driver().query(stream_.slot()->stream);
  if (result == status::not_ready) {
    failed_queries_ = 0;
    return false;
  }
  if (result != status::ok) {
    batch.fail(device.call_failed(result, "its work on the stream"));
    if (!poisons_context(result) && ++failed_queries_ < most_failed_queries) return false;
  }
  failed_queries_ = 0;
  // A query can succeed although its kernel has faulted, if another thread is told first.
  if (device.is_lost()) batch.fail(device.loss());
  if (batch.enqueue_downloads(stream_.slot()->stream)) {
    enqueued_at_ = now;
    return false;
  }
  owner_.dispatching().streams().release(stream_);
  ended_ = std::exchange(running_, nullptr);
  return true;
}

bool item_runner::ends_soon() {
  const bool may_spin = owner_.options().wait != wait_mode::sleep;
  const instant limit = clock::now() + (may_spin ? tuning::spin_window : duration::zero());
  for (instant now = clock::now(); !has_ended(now); now = clock::now()) {
    if (now >= limit || failed_queries_ != 0) return false;
    relax();
  }
  return true;
}

instant item_runner::next_poll(instant now) const {
  if (failed_queries_ != 0) return now + tuning::least_poll_delay * failed_queries_;
  return now + poll_delay(now - enqueued_at_, {.mode = owner_.options().wait});
}

void item_runner::abandon() {
  is_abandoned_ = true;
  const error cause =
      make_error(errc::deadline_exceeded, "it was still running when the shutdown ran out of time");
  job_.queue.fail(cause);
  running_->batch.fail(cause);
  filled_ = nullptr;
  has_left_ = std::ranges::none_of(work_->order.arguments, is_exposed);
  if (has_left_) job_.leave();
}

void item_runner::finish(slot& ended) {
  if (const std::optional<error>& cause = ended.batch.failure()) return job_.queue.fail(*cause);
  ended.batch.drain();
  job_.queue.finish(ended.items);
}

// Its share of the memory goes first, so that whoever waits for the job finds the budget free.
next_step item_runner::retire() {
  // In this order, since the job keeps the token's gate alive.
  const job_handle kept = std::move(kept_);
  const shutdown_token token = std::move(token_);
  item_job_base* const unaware = has_left_ ? nullptr : &job_;
  delete this;
  if (unaware != nullptr) unaware->leave();
  return next_step::gone();
}

}  // namespace sluice::detail
