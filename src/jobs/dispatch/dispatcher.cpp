#include "jobs/dispatch/dispatcher.hpp"

#include <algorithm>
#include <utility>

#include "jobs/common/thread_role.hpp"
#include "jobs/dispatch/custom_job.hpp"
#include "system/failure.hpp"

namespace sluice::detail {
namespace {

constexpr unsigned most_shards = 16;

/// Each buffer takes its share of `held` with it.
class new_buffer_source final : public output_source {
 public:
  new_buffer_source(memory_store& memory, demand& held) : memory_(memory), held_(held) {}

  block take(memory_kind kind, std::size_t bytes) override {
    block made = memory_.allocate_shared(kind, block_bytes(bytes));
    held_ -= bytes_demand(kind, block_bytes(bytes));
    return made;
  }

 private:
  memory_store& memory_;
  demand& held_;
};

bool makes_anything(const job& record) {
  return std::ranges::any_of(record.arguments, &argument::is_new);
}

}  // namespace

dispatcher::dispatcher(const job_services& services, unsigned cores)
    : services_(services),
      streams_(services.device.driver(), services.workers, services.options.streams),
      cache_(services.device, services.options),
      dispatches_(services, streams_, cache_),
      batcher_(services, dispatches_, std::min(cores, most_shards)),
      row_batcher_(services, dispatches_) {}

bool dispatcher::try_join_batch(job& record) {
  return record.kind->form != job_form::custom && !makes_anything(record) &&
         record.deadline == never && try_share(record, false);
}

bool dispatcher::try_share(job& record, bool has_place) {
  return record.kind->takes_rows ? row_batcher_.try_join(record, has_place)
                                 : batcher_.try_join(record, has_place);
}

void dispatcher::place(job& record, demand held) noexcept {
  std::optional<error> failure;
  try {
    if (makes_anything(record)) {
      new_buffer_source source(services_.device.memory(), held);
      record.provide(source);
    }
    if (record.kind->form != job_form::custom) {
      try_share(record, true) ? void(held.jobs = 0) : place_alone(record, held);
    } else if (services_.completer.release_claim(record) && start(record)) {
      held.jobs = 0;
      static_cast<custom_job&>(record).launch(services_);
    }
  } catch (...) {
    failure = services_.device.noticed(current_error(errc::invalid_argument));
  }
  services_.device.limits().give(held);
  if (failure) services_.completer.fail(record, *failure);
}

void dispatcher::place_alone(job& record, demand& held) {
  const footprint size = plan_routes(record.arguments, *record.kind, false);
  dispatch& alone = dispatches_.take();
  try {
    alone.jobs().open_for_one(record, size, held);
  } catch (...) {
    dispatches_.give(alone);
    throw;
  }
  held = {};
  alone.admit(record.urgency, record.nesting.load(std::memory_order_relaxed),
              services_.shutdown.token());
  alone.jobs().stage_in(record, alone.add(record, size));
  services_.completer.release_claim(record);
  hand_over(alone, &record);
}

// A launch costs least on the thread that will wait for it.
void dispatcher::hand_over(dispatch& alone, const job* record) {
  thread_role& role = this_thread_role;
  const bool did_wait_at_once = std::exchange(role.waits_at_once, false);
  if (role.awaited == record) {
    role.awaited = nullptr;
  } else if (streams_.in_use() != 0) {
    services_.workers.post(alone);
  } else {
    const auto taker = did_wait_at_once ? expected_taker::submitter : expected_taker::nobody;
    services_.workers.schedule(alone, next_step::work(taker));
    role.lone_job = record;
    role.lone_job_posted_at = clock::now();
  }
}

bool dispatcher::stop(job& record, stop_reason reason) noexcept {
  const stop_answer answer = request_stop(record, reason);
  if (answer == stop_answer::has_started && record.kind->form == job_form::custom) {
    const bool is_late = reason == stop_reason::deadline;
    return (is_late || reason == stop_reason::cancelled) &&
           static_cast<custom_job&>(record).interrupt(is_late ? errc::deadline_exceeded
                                                              : errc::cancelled);
  }
  if (answer != stop_answer::caller_must_end) return answer == stop_answer::left_to_claimant;
  // A shutdown must not end before the callbacks have been handed over.
  const shutdown_token token = services_.shutdown.token();
  // What the job captured may own the runtime, whose destructor must not wait for this thread.
  const serving_scope inside(services_.workers);
  if (dispatch* const found = dispatch_of(record)) found->discard(record);
  services_.completer.fail_stopped(record);
  return true;
}

void dispatcher::promote(job& record, unsigned nesting) noexcept {
  if (record.kind->form == job_form::custom) static_cast<custom_job&>(record).promote(nesting);
  if (dispatch* const found = dispatch_of(record)) found->promote(nesting);
}

bool dispatcher::serve(job& record, bool may_serve_others) {
  if (record.kind->form == job_form::custom) {
    return may_serve_others && static_cast<custom_job&>(record).serve();
  }
  dispatch* const found = dispatch_of(record);
  return found != nullptr && found->serve(record, may_serve_others);
}

}  // namespace sluice::detail
