#include "transfer/item_job.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "copy/staging_pool.hpp"
#include "jobs/admission/job_checks.hpp"
#include "sluice/items.hpp"
#include "system/limits.hpp"

namespace sluice {
namespace detail {
namespace {

void check_common_arguments(const std::vector<argument>& all) {
  for (std::size_t i = 0; i < all.size(); ++i) {
    const place where = all[i].where;
    if (where == place::value || where == place::device || where == place::foreign_device) continue;
    throw error(errc::invalid_argument,
                "argument " + std::to_string(i + 1) +
                    " is common to all items, so it must be a device_buffer or a device_span; "
                    "host memory for each item goes in in_each, out_each or inout_each");
  }
}

item_limits limits_of(scheduler& owner) {
  const runtime_options& options = owner.options();
  const demand limit = owner.device().limits().limit();
  const demand used = owner.device().limits().current().used;
  // Buffers may hold most of a budget for good. But crumbs are not worth starting with.
  const auto share = [](std::size_t whole, std::size_t taken) {
    return std::clamp(whole - std::min(taken, whole), whole / 64, whole / 4);
  };
  return {transfer_thread_cap({options.transfer_threads}, owner.cores(), 0),
          std::min({options.staging_bytes, share(limit.device_bytes, used.device_bytes),
                    share(limit.pinned_bytes, used.pinned_bytes)}),
          &owner.workers(), shared_cache_bytes()};
}

}  // namespace

item_job::item_job(const job_options& options, item_order order)
    : custom_job(options),
      work_(std::make_shared<item_work>(item_work{std::move(order)})),
      described_(work_->order.arguments) {
  borrows = true;
  // Two more, for the slabs.
  described_.resize(described_.size() + 2);
  arguments = described_;
}

void item_job::describe() {
  const item_order& order = work_->order;
  check_batch(owner->device(), order.kind, order.shape);
  check_common_arguments(order.arguments);
  item_plan plan = plan_items(order, limits_of(*owner));
  try {
    owner->device().memory().check_possible({0, plan.bytes(), plan.bytes()});
  } catch (const error& impossible) {
    throw error(impossible.code(), "to have room for two of the item at index " +
                                       std::to_string(plan.largest_item) + ", " +
                                       impossible.what());
  }
  described_.end()[-2] = {nullptr, plan.bytes(), access::out, place::pinned, true};
  described_.end()[-1] = {nullptr, plan.bytes(), access::out, place::device, true};
  work_->slab_bytes = plan.slab_bytes;
  work_->runners = static_cast<unsigned>(plan.runners);
  work_->is_long = plan.is_long();
  queue.open(std::move(plan.starts));
}

void item_job::provide(output_source& source) {
  if (work_->runners == 0) return;
  work_->pinned = source.take(memory_kind::pinned, described_.back().bytes);
  work_->device = source.take(memory_kind::device, described_.back().bytes);
  cores = core_spread(work_->runners);
  const std::lock_guard lock(mutex_);
  while (runners_.size() < work_->runners) runners_.emplace_back(*this);
}

void item_job::begin() noexcept {
  // One more, for this loop.
  active_ = runners_.size() + 1;
  for (std::size_t i = 0; i < runners_.size(); ++i) runners_[i].start(work_, i);
  if (runners_.size() > 1) owner->workers().wake_helpers(runners_.size() - 1);
  count_down();
}

void item_job::conclude(bool /*succeeded*/) noexcept { work_.reset(); }

bool item_job::interrupt(errc reason) noexcept {
  // Without one, the job has ended and the workers are gone.
  const shutdown_token token = owner->shutdown().token();
  if (!token || !queue.stop(reason)) return false;
  release_waiting_runners();
  return true;
}

void item_job::promote(unsigned to_nesting) noexcept {
  const std::lock_guard lock(mutex_);
  for (item_runner& each : runners_) each.promote(to_nesting);
}

bool item_job::serve() noexcept {
  if (active_ == 0) return false;
  return std::ranges::count_if(runners_, &item_runner::serve) != 0;
}

item_job::stream_answer item_job::ask_for_stream(stream_claim& claim, unsigned with_nesting) {
  const std::lock_guard lock(mutex_);
  // The pool gives no stream only once the runtime is cancelling, and then no batch is left.
  while (has_batch_left()) {
    if (!owner->dispatching().streams().acquire(claim, with_nesting)) {
      return stream_answer::queued;
    }
    if (claim.slot() != nullptr) return stream_answer::granted;
  }
  return stream_answer::no_batch_left;
}

std::optional<item_queue::entry> item_job::take_batch() {
  return has_batch_left() ? queue.take() : std::nullopt;
}

bool item_job::has_batch_left() {
  if (deadline != never && clock::now() >= deadline) queue.stop(errc::deadline_exceeded);
  if (const std::optional<error> cause = owner->shutdown().cancellation()) queue.cut_short(*cause);
  return queue.has_more();
}

void item_job::release_waiting_runners() noexcept {
  const std::lock_guard lock(mutex_);
  for (item_runner& each : runners_) each.stop_waiting();
}

void item_job::leave() noexcept {
  release_waiting_runners();
  count_down();
}

void item_job::count_down() noexcept {
  if (active_.fetch_sub(1, std::memory_order_acq_rel) == 1) end(queue.outcome());
}

job* new_item_job(const job_options& options, item_order order) {
  return new item_job(options, std::move(order));
}

}  // namespace detail

std::size_t items_done(const job_handle& job) {
  const auto* const known = dynamic_cast<const detail::item_job*>(&job.record());
  if (known == nullptr) throw error(errc::invalid_argument, "only for_each_item() has items");
  return known->queue.items_done();
}

}  // namespace sluice
