#include "jobs/dispatch/row_batcher.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "jobs/dispatch/call_identity.hpp"

namespace sluice::detail {

bool row_batcher::try_join(job& record, bool has_place) {
  const std::optional<std::size_t> row_bytes = plan_row(record.arguments);
  const dynamic_batch_options options = record.row_options();
  const std::size_t capacity = row_bytes ? capacity_for(*row_bytes, options.largest_batch) : 0;
  if (capacity < 2) return false;
  std::string identity;
  identity.reserve(256);
  write_call_identity(record, record.arguments, identity);
  append_identity(identity, options);
  append_identity(identity, record.urgency);

  lock_type lock(lines_.shard.mutex);
  dispatch* const shared = find_or_open(lock, identity, record, capacity, has_place);
  if (shared == nullptr) return false;
  const std::size_t row = shared->jobs().members().size();
  place_row(record.arguments, row, capacity);
  shared->add(record, {});
  shared->batch().add_hold();
  lock.unlock();

  if (row + 1 == capacity || record.nesting.load(std::memory_order_relaxed) != 0) {
    shared->rows().release();
  }
  shared->jobs().stage_in(record);
  services_.completer.release_claim(record);
  if (shared->batch().drop_hold()) {
    services_.workers.post(*shared);
  } else if (row == 0) {
    services_.workers.schedule(*shared, shared->rows().gather(clock::now()));
  }
  return true;
}

// A batch takes memory for all its rows when it opens, and several are open or running.
std::size_t row_batcher::capacity_for(std::size_t row_bytes, std::size_t largest_batch) const {
  constexpr std::size_t most_batch_bytes = std::size_t{256} << 20;
  const demand& limit = services_.device.limits().limit();
  const std::size_t room =
      std::min({limit.device_bytes / 4, limit.pinned_bytes / 4, most_batch_bytes});
  return std::min({largest_batch, limit.jobs, room / std::max<std::size_t>(row_bytes, 1)});
}

dispatch* row_batcher::with_room(const std::string& identity) {
  const auto found = lines_.by_identity.find(identity);
  const row_batch* const newest =
      found != lines_.by_identity.end() ? found->second.newest : nullptr;
  if (newest == nullptr || !newest->has_room()) return nullptr;
  return static_cast<dispatch*>(&newest->joined().dispatch);
}

dispatch* row_batcher::find_or_open(lock_type& lock, const std::string& identity, job& record,
                                    std::size_t capacity, bool has_place) {
  for (;; lock.lock()) {
    if (dispatch* const found = with_room(identity)) {
      return found->jobs().try_reserve(record, has_place) ? found : nullptr;
    }
    // Taking memory may call the driver.
    lock.unlock();
    shutdown_token token =
        has_place ? services_.shutdown.token() : services_.shutdown.token_for_new_work();
    dispatch* const fresh = token ? take_dispatch(record, capacity, has_place) : nullptr;
    if (fresh == nullptr) return nullptr;
    lock.lock();
    const bool is_needed = with_room(identity) == nullptr;
    try {
      if (is_needed) {
        const auto [line, is_new] = lines_.by_identity.try_emplace(identity);
        if (fresh->jobs().try_reserve(record, has_place)) {
          fresh->admit(record.urgency, record.nesting.load(std::memory_order_relaxed),
                       std::move(token));
          fresh->rows().open_in(lines_, *line, record.row_options());
          return fresh;
        }
        if (is_new) lines_.by_identity.erase(line);
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the job runs alone.
    }
    lock.unlock();
    give_back(*fresh);
    if (is_needed) return nullptr;
  }
}

dispatch* row_batcher::take_dispatch(job& first, std::size_t capacity, bool has_place) {
  budget& limits = services_.device.limits();
  const demand taken = place_row(first.arguments, 0, capacity);
  // A job with a place has had its turn. Were it to yield to those that queue for places, no batch
  // would open just when the load is highest.
  const bool fits = has_place ? limits.try_take_first(taken)
                              : limits.try_take({taken, budget_priority_of(first)});
  if (!fits) return nullptr;
  return dispatches_.try_open(taken,
                              [&](job_group& jobs) { jobs.open_for_rows(first, capacity, taken); });
}

void row_batcher::give_back(dispatch& unused) {
  unused.jobs().end_jobs();
  dispatches_.give(unused);
}

}  // namespace sluice::detail
