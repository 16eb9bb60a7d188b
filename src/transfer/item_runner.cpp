#include "transfer/item_runner.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "driver/checked_calls.hpp"
#include "executor/tuning.hpp"
#include "executor/wake_policy.hpp"
#include "jobs/dispatch/launcher.hpp"
#include "system/failure.hpp"
#include "system/threads.hpp"
#include "transfer/item_job.hpp"

namespace sluice::detail {
namespace {

// To park a runner and get a worker for it again takes about as long.
constexpr duration longest_spin = std::chrono::microseconds(100);

// A runner that keeps its worker counts as blocked, so other tasks get other threads. In case there
// are no more to be had, it goes to the back of the line this often. With nobody in line it does
// not, since that would wake a worker, which would take a core from the runners (expert.tiny).
constexpr duration longest_turn = std::chrono::milliseconds(5);

}  // namespace

item_runner::item_runner(item_job& of)
    : job_(of), owner_(*of.owner), streams_(owner_.dispatching().streams()), stream_(*this, &of) {
  urgency = of.urgency;
}

void item_runner::start(std::shared_ptr<const item_work> work, std::size_t index) noexcept {
  kept_ = share(job_);
  token_ = owner_.shutdown().token();
  work_ = std::move(work);
  index_ = index;
  grid_ = item_grid(work_->runners, work_->slab_bytes);
  std::size_t offset = index * slabs_for_each_runner * work_->slab_bytes;
  for (slot* const each : {&even_, &odd_}) {
    const auto part_of = [&](const block& all) {
      return static_cast<std::byte*>(all.memory.get()) + offset;
    };
    const item_batch::slab own{part_of(work_->pinned), part_of(work_->device), work_->slab_bytes};
    each->batch.emplace(owner_.device(), work_->order, own, work_->is_long);
    offset += own.bytes;
  }
  owner_.workers().post(*this);
}

void item_runner::promote(unsigned nesting) noexcept { streams_.promote(stream_, nesting); }

void item_runner::stop_waiting() noexcept {
  if (streams_.withdraw(stream_, [] { return true; })) owner_.workers().post(*this);
}

bool item_runner::serve() noexcept {
  const bound_thread bound(owner_.device().driver());
  if (!owner_.workers().withdraw(*this)) return false;
  const bool may_work = !has_thread_error(owner_.device(), work_->order.kind);
  owner_.workers().schedule(*this, may_work ? work() : next_step::work());
  return may_work;
}

next_step item_runner::work() noexcept {
  // A callback may have left another device current on this thread.
  const bound_thread bound(owner_.device().driver());
  const instant turn_ends = clock::now() + longest_turn;
  next_step step = next_step::work();
  do {
    if (stream_.slot() == nullptr) {
      job_.cores.leave(index_);
      // Only its first claim goes ahead of others. A function that still waits promotes the next.
      const unsigned nesting =
          std::exchange(has_asked_, true) ? 0 : job_.nesting.load(std::memory_order_relaxed);
      const item_job::stream_answer answer = job_.ask_for_stream(stream_, nesting);
      if (answer == item_job::stream_answer::queued) return next_step::gone();
      if (answer == item_job::stream_answer::no_batch_left) return retire();
    }
    if (owner_.workers().owns_this_thread()) settle_on_core();
    // With no batch filled, it gives up the stream once the running one has ended.
    const bool has_free_slot = filled_ == nullptr && ended_ == nullptr;
    if (has_free_slot && (running_ == nullptr || !streams_.is_wanted_from(stream_))) fill_next();
    if (running_ != nullptr && !ends_soon()) {
      step = next_step::poll_at(next_poll(clock::now()));
      break;
    }
    filled_ != nullptr ? launch() : streams_.release(stream_);
    if (ended_ != nullptr) finish(*std::exchange(ended_, nullptr));
  } while (clock::now() < turn_ends || !owner_.workers().has_ready_tasks());
  job_.cores.leave(index_);
  return step;
}

next_step item_runner::poll(instant now) noexcept {
  if (has_ended(now)) return next_step::work();
  if (owner_.shutdown().is_abandoning() && !is_abandoned_) abandon();
  return next_step::poll_at(next_poll(now));
}

void item_runner::settle_on_core() {
  job_.cores.settle(index_);
  // A runner that was woken on this core cannot move to a free one until it gets to run
  // (expert.tiny). On a busy machine a yield costs a time slice, which is too much for a short job.
  if (!std::exchange(has_settled_, true) && work_->is_long) std::this_thread::yield();
}

void item_runner::fill_next() {
  const std::optional<item_queue::entry> next = job_.take_batch();
  if (!next) return;
  filled_ = running_ == &even_ ? &odd_ : &even_;
  filled_->items = *next;
  filled_->batch->fill(next->first, next->count);
}

void item_runner::launch() {
  running_ = std::exchange(filled_, nullptr);
  owner_.dispatching().count_launch();
  running_->batch->launch(stream_.slot()->stream, grid_, job_.name);
  launched_at_ = clock::now();
}

bool item_runner::has_ended(instant now) {
  device_context& device = owner_.device();
  item_batch& batch = *running_->batch;
  const status result = device.driver().query(stream_.slot()->stream);
  if (query_tally::is_failure(result)) {
    batch.fail(device.call_failed(result, "its work on the stream"));
  }
  if (result == status::not_ready) grid_.note_running(now - launched_at_);
  if (!queries_.shows_empty(result)) return false;
  // A query can succeed although its kernel has faulted, if another thread is told first.
  if (device.is_lost()) batch.fail(device.loss());
  if (batch.enqueue_downloads(stream_.slot()->stream)) {
    waiting_since_ = now;
    return false;
  }
  ended_ = std::exchange(running_, nullptr);
  return true;
}

bool item_runner::ends_soon() {
  const bool may_spin = owner_.options().wait != wait_mode::sleep;
  waiting_since_ = clock::now();
  const instant limit = waiting_since_ + (may_spin ? longest_spin : duration::zero());
  for (instant now = waiting_since_; !has_ended(now); now = clock::now()) {
    if (now >= limit || queries_.failures() != 0) return false;
    relax();
  }
  return true;
}

instant item_runner::next_poll(instant now) const {
  if (queries_.failures() != 0) return now + tuning::least_poll_delay * queries_.failures();
  return now + poll_delay(now - waiting_since_, {.mode = owner_.options().wait});
}

void item_runner::abandon() {
  is_abandoned_ = true;
  const error cause =
      make_error(errc::deadline_exceeded, "it was still running when the shutdown ran out of time");
  job_.queue.fail(cause);
  running_->batch->fail(cause);
  filled_ = nullptr;
  has_left_ = std::ranges::none_of(work_->order.arguments, is_exposed_on_device);
  if (has_left_) job_.leave();
}

void item_runner::finish(slot& ended) {
  if (const std::optional<error>& cause = ended.batch->failure()) return job_.queue.fail(*cause);
  const item_queue::entry done = ended.items;
  const bool keeps_stream = running_ != nullptr && !streams_.is_wanted_from(stream_);
  if (const auto next = keeps_stream ? job_.take_batch() : std::nullopt) {
    filled_ = &ended;
    ended.items = *next;
    ended.batch->drain_and_fill(next->first, next->count);
  } else {
    ended.batch->drain();
  }
  job_.queue.finish(done);
}

// Its share of the memory goes first, so that whoever waits for the job finds the budget free.
next_step item_runner::retire() {
  // In this order, since the job keeps this runner and the token's gate alive.
  const job_handle kept = std::move(kept_);
  const shutdown_token token = std::move(token_);
  even_.batch.reset();
  odd_.batch.reset();
  work_.reset();
  if (!has_left_) job_.leave();
  return next_step::gone();
}

}  // namespace sluice::detail
