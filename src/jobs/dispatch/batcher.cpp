#include "jobs/dispatch/batcher.hpp"

#include <algorithm>
#include <bit>
#include <mutex>

#include "jobs/common/thread_role.hpp"

namespace sluice::detail {
namespace {

// These serve jobs.tiny_batched, and most_launched_jobs serves jobs.tiny_launched.
constexpr std::size_t largest_slab_bytes = 2 << 20;
constexpr std::size_t least_slab_bytes = std::size_t{64} << 10;
constexpr std::size_t most_batch_jobs = 1024;
// One thread makes a dispatch's launches in turn, and all its jobs wait for the last.
constexpr std::size_t most_launched_jobs = 64;
constexpr duration linger_for_each_in_flight = std::chrono::microseconds(40);
constexpr duration longest_linger = std::chrono::microseconds(100);

std::size_t slab_bytes_for(const demand& limit) {
  const std::size_t share = std::min(limit.device_bytes, limit.pinned_bytes) / 32;
  return share < 8 * block_alignment ? 0 : std::min(std::bit_floor(share), largest_slab_bytes);
}

open_batch* find_open(const batch_shard& home, const job& record) {
  for (open_batch& each : home.open) {
    if (each.jobs.matches(record)) return &each;
  }
  return nullptr;
}

}  // namespace

batcher::batcher(const job_services& services, dispatch_pool& dispatches, unsigned shards)
    : services_(services),
      dispatches_(dispatches),
      most_slab_bytes_(slab_bytes_for(services.device.limits().limit())),
      shards_(shards) {}

bool batcher::try_join(job& record, bool has_place) {
  const bool is_batch = record.kind->form == job_form::batch;
  if ((!is_batch && !record.is_short) || record.deadline != never || record.kind->is_replayed)
    return false;
  const footprint size = plan_routes(record.arguments, *record.kind, true);
  if (size.unstaged_bytes != 0 || size.has_counted || size.slab_bytes() >= most_slab_bytes_ / 4)
    return false;

  batch_shard& home = shards_[thread_number() % shards_.size()];
  std::unique_lock lock(home.mutex);
  open_batch* const found = find_open(home, record);
  auto* shared = found != nullptr ? static_cast<dispatch*>(&found->dispatch) : nullptr;
  const bool is_slab_full = found != nullptr && !found->jobs.layout().has_room(size);
  const bool is_new =
      found == nullptr || is_slab_full ||
      found->jobs.members().size() >= (is_batch ? most_batch_jobs : most_launched_jobs);
  if (is_new) {
    if (is_slab_full)
      home.slab_bytes.store(2 * found->jobs.slab_bytes(), std::memory_order_relaxed);
    if (found != nullptr) found->close_locked();
    lock.unlock();
    if (shared != nullptr) shared->hurry();
    shared = open_dispatch(record, size, home, has_place);
    if (shared == nullptr) return false;
    lock.lock();
    shared->batch().open_in(home);
  } else if (!found->jobs.try_reserve(record, has_place)) {
    return false;
  }
  const slab_placement where = shared->add(record, size);
  shared->batch().add_hold();
  lock.unlock();

  shared->jobs().stage_in(record, where);
  services_.completer.release_claim(record);
  if (shared->batch().drop_hold()) {
    services_.workers.post(*shared);
  } else if (is_new) {
    hand_over(*shared, home);
  }
  return true;
}

dispatch* batcher::open_dispatch(const job& first, const footprint& size, const batch_shard& home,
                                 bool has_place) {
  shutdown_token token =
      has_place ? services_.shutdown.token() : services_.shutdown.token_for_new_work();
  if (!token) return nullptr;
  const std::size_t wanted = std::max({home.slab_bytes.load(std::memory_order_relaxed),
                                       std::bit_ceil(8 * size.slab_bytes()), least_slab_bytes});
  const std::size_t slab_bytes = std::min(wanted, most_slab_bytes_);
  budget& limits = services_.device.limits();
  const demand taken{has_place ? 0U : 1U, slab_bytes, slab_bytes};
  if (!limits.try_take({taken, budget_priority_of(first)})) return nullptr;
  dispatch* shared = nullptr;
  try {
    shared = &dispatches_.take();
    shared->jobs().open_shared(first, slab_bytes, {1, slab_bytes, slab_bytes});
  } catch (const std::exception&) {
    // The job may still fit by itself. If not, it will meet this error again.
    if (shared != nullptr) dispatches_.give(*shared);
    limits.give(taken);
    return nullptr;
  }
  shared->admit(first.urgency, first.nesting.load(std::memory_order_relaxed), std::move(token));
  return shared;
}

void batcher::hand_over(dispatch& shared, batch_shard& home) {
  const int others = home.in_flight.fetch_add(1, std::memory_order_relaxed);
  const bool lingers = others >= 2 && shared.urgency == priority::normal;
  shared.batch().is_lingering.store(lingers, std::memory_order_relaxed);
  const duration linger = std::min(linger_for_each_in_flight * others, longest_linger);
  services_.workers.schedule(
      shared, lingers ? next_step::poll_at(clock::now() + linger) : next_step::work());
}

}  // namespace sluice::detail
