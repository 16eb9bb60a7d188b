#include "jobs/dispatch/batcher.hpp"

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

#include "jobs/common/thread_role.hpp"

namespace sluice::detail {
namespace {

// These serve jobs.tiny_batched, and most_launched_jobs serves jobs.tiny_launched.
constexpr std::size_t least_streamed_batch = 32;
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

bool has_room(const job_group& jobs, const footprint& size) {
  const bool is_batch = jobs.kind().form == job_form::batch;
  return jobs.layout().has_room(size) &&
         jobs.members().size() < (is_batch ? most_batch_jobs : most_launched_jobs);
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
  const bool is_new = found == nullptr || !has_room(found->jobs, size);
  bool is_kept = false;
  if (is_new) {
    if (found != nullptr) is_kept = send_off(*found, home, size, lock, !has_place);
    if (lock) lock.unlock();
    shared = open_dispatch(record, size, home, has_place);
    if (shared == nullptr) return false;
    lock.lock();
    shared->batch().open_in(home);
  } else if (!found->jobs.try_reserve(record, has_place)) {
    return false;
  }
  const slab_placement where = shared->add(record, size);
  const bool is_staged_now = !shared->jobs().is_staged_at_launch(size);
  // A job with no place has no claim either, and so the launch need not wait for this thread.
  if (!is_new && !is_staged_now && !has_place) return true;
  shared->batch().add_hold();
  lock.unlock();

  if (is_staged_now) shared->jobs().stage_in(record, where);
  services_.completer.release_claim(record);
  if (shared->batch().drop_hold()) {
    services_.workers.post(*shared);
  } else if (is_new) {
    hand_over(*shared, home, is_kept);
  }
  return true;
}

bool batcher::send_off(open_batch& full, batch_shard& home, const footprint& next,
                       std::unique_lock<brief_mutex>& lock, bool may_work) {
  const job_group& jobs = full.jobs;
  if (!jobs.layout().has_room(next)) {
    home.slab_bytes.store(2 * jobs.slab_bytes(), std::memory_order_relaxed);
  }
  const bool is_stream = jobs.members().size() >= least_streamed_batch &&
                         jobs.is_staged_at_launch(next) && jobs.kind().ends_without_user_code &&
                         full.dispatch.urgency == priority::normal;
  const submitter_share share = is_stream ? note_stream(home) : submitter_share::nothing;
  const bool works = may_work && !does_runtime_work();
  const bool keeps_next =
      share != submitter_share::nothing && works && home.keeping.is_worth_trying();
  full.close_locked();
  auto& filled = static_cast<dispatch&>(full.dispatch);
  auto* const earlier = static_cast<dispatch*>(std::exchange(home.last_batch, &filled));
  lock.unlock();

  if (!works || !filled.advance_kept(home, share == submitter_share::launch_and_end))
    filled.hurry();
  // It has had the time in which the other was filled and staged.
  if (earlier != nullptr && earlier != &filled && works) earlier->advance_kept(home, false);
  return keeps_next;
}

submitter_share batcher::note_stream(batch_shard& home) {
  const instant now = clock::now();
  home.last_filled.store(now, std::memory_order_relaxed);
  const auto is_streaming = [now](const batch_shard& each) {
    return each.last_filled.load(std::memory_order_relaxed) > now - tuning::streaming_gap;
  };
  return share_for_submitters(std::ranges::count_if(shards_, is_streaming), shards_.size());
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
  dispatch* const shared = dispatches_.try_open(taken, [&](job_group& jobs) {
    jobs.open_shared(first, slab_bytes, {1, slab_bytes, slab_bytes});
  });
  if (shared == nullptr) return nullptr;
  shared->admit(first.urgency, first.nesting.load(std::memory_order_relaxed), std::move(token));
  return shared;
}

void batcher::hand_over(dispatch& shared, batch_shard& home, bool is_kept) {
  const int others = home.in_flight.fetch_add(1, std::memory_order_relaxed);
  if (is_kept) return services_.workers.schedule(shared, shared.batch().keep(clock::now()));
  const bool lingers = others >= 2 && shared.urgency == priority::normal;
  shared.batch().is_lingering.store(lingers, std::memory_order_relaxed);
  const duration linger = std::min(linger_for_each_in_flight * others, longest_linger);
  services_.workers.schedule(
      shared, lingers ? next_step::poll_at(clock::now() + linger) : next_step::work());
}

}  // namespace sluice::detail
