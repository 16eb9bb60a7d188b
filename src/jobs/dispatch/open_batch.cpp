#include "jobs/dispatch/open_batch.hpp"

#include <mutex>
#include <utility>

namespace sluice::detail {

void open_batch::open_in(batch_shard& home) {
  shard_ = &home;
  is_open_ = true;
  holds_.store(1, std::memory_order_relaxed);
  home.open.push_back(*this);
}

void open_batch::close_locked() {
  if (std::exchange(is_open_, false)) shard_->open.erase(*this);
}

void open_batch::close() {
  const std::lock_guard lock(shard_->mutex);
  close_locked();
}

bool open_batch::seal() {
  close();
  constexpr std::size_t mostly_unused = 16;
  if (jobs.layout().data_bytes() < jobs.slab_bytes() / mostly_unused) {
    shard_->slab_bytes.store(jobs.slab_bytes() / 2, std::memory_order_relaxed);
  }
  jobs.return_free_places();
  return drop_hold();
}

next_step open_batch::keep(instant now) {
  kept_for_.store(shard_, std::memory_order_relaxed);
  return next_step::poll_at(now + tuning::kept_batch_patience);
}

void open_batch::end_keeping(bool has_submitter_come) {
  if (!is_kept()) return;
  kept_for_.store(nullptr, std::memory_order_relaxed);
  const std::lock_guard lock(shard_->mutex);
  shard_->keeping.note(has_submitter_come);
}

void open_batch::retire() { shard_->in_flight.fetch_sub(1, std::memory_order_relaxed); }

}  // namespace sluice::detail
