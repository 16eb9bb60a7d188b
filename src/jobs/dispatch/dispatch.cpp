#include "jobs/dispatch/dispatch.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "executor/tuning.hpp"
#include "jobs/common/thread_role.hpp"
#include "system/failure.hpp"
#include "system/threads.hpp"

namespace sluice::detail {
namespace {

bool goes_by_mover(const argument& each, direction way) {
  return each.way == route::bulk &&
         (way == direction::to_device ? reads(each.mode) : writes(each.mode));
}

bool has_large(const job_group& jobs, direction way) {
  if (jobs.is_shared() || jobs.is_all_in_slab()) return false;
  return std::ranges::any_of(jobs.arguments(),
                             [way](const argument& each) { return goes_by_mover(each, way); });
}

// Any thread may then take the dispatch through, whoever the other jobs belong to.
bool runs_no_user_code(const job_kind& kind) {
  return kind.form == job_form::batch && kind.ends_without_user_code;
}

// Returns the time then, which spares the poll another reading of the clock.
instant wait_on_this_thread(instant until, wait_mode mode) {
  const duration least = mode == wait_mode::sleep ? duration::zero() : tuning::least_sleep;
  instant now = clock::now();
  if (until > now + least) sleep_precisely(until);
  for (; now < until; now = clock::now()) relax();
  return now;
}

}  // namespace

void dispatch::admit(priority wanted, unsigned nesting, shutdown_token token) {
  state_ = jobs_.has_rows() ? state::gathering : state::admitted;
  urgency = wanted;
  nesting_ = nesting;
  token_ = std::move(token);
}

slab_placement dispatch::add(job& record, const footprint& size) {
  const slab_placement where = jobs_.add(record, size);
  record.current_dispatch.store(this, std::memory_order_release);
  return where;
}

next_step dispatch::work() noexcept {
  switch (state_) {
    case state::gathering:
      rows_.start_running();
      return request_stream();
    case state::admitted:
      batch_.is_lingering.store(false, std::memory_order_relaxed);
      return upload_large();
    case state::uploading_large:
    case state::awaiting_stream:
      return request_stream();
    case state::awaiting_inputs:
      return launch();
    case state::between_stages:
      return enqueue_next_stage();
    case state::overdue:
      fail_if_overdue();
      jobs_.abandon(launcher_.is_download_enqueued());
      state_ = state::quarantined;
      break;
    case state::drained:
      return download_large();
    case state::downloading_large:
      return end();
    case state::computing:
    case state::quarantined:
    case state::downloading:
      break;
  }
  return next_step::poll_at(at_once);
}

next_step dispatch::poll(instant now) noexcept {
  batch_.end_keeping(is_serving());
  if (state_ == state::gathering) return rows_.gather(now);
  const bool is_on_stream =
      state_ == state::computing || state_ == state::quarantined || state_ == state::downloading;
  if (!is_on_stream) return next_step::work();
  return watch_.is_empty(now) ? on_stream_empty(now) : on_stream_busy(now);
}

bool dispatch::is_brief() const noexcept {
  if (state_ == state::drained || state_ == state::downloading_large) {
    return jobs_.layout().data_bytes() <= briefly_copied_bytes && !jobs_.has_counted() &&
           !jobs_.has_rows();
  }
  constexpr std::size_t most_briefly_staged_jobs = 16;
  if (jobs_.kind().form == job_form::batch) return jobs_.size_hint() <= most_briefly_staged_jobs;
  // A shared dispatch that is still open may gain any number of launches.
  return jobs_.has_rows() || !jobs_.is_shared();
}

next_step dispatch::upload_large() {
  if (has_large(jobs_, direction::to_device)) {
    // The mover reads the job's arguments, so from here it cannot be cancelled.
    if (!jobs_.start_jobs()) return end();
    if (move_large(direction::to_device, state::uploading_large)) return next_step::gone();
  }
  return request_stream();
}

next_step dispatch::request_stream() {
  if (!jobs_.is_shared() && jobs_.members().front().has_started()) {
    fail_if_overdue();
    if (jobs_.has_failed()) return end();
  }
  state_ = state::awaiting_stream;
  const job* const only = jobs_.is_shared() ? nullptr : jobs_.members().front().record;
  if (!streams_.acquire(stream_, nesting_, only)) return next_step::gone();
  // Sealing only now lets jobs gather exactly when the runtime is busy.
  state_ = state::awaiting_inputs;
  if (jobs_.is_shared() && !batch_.seal()) return next_step::gone();
  return launch();
}

next_step dispatch::launch() {
  if (!jobs_.start_jobs()) return end();
  fail_if_overdue();
  if (stream_.slot() == nullptr && !jobs_.has_failed()) {
    jobs_.fail(*services_.shutdown.cancellation());
  }
  if (jobs_.has_failed()) return end();
  stream_.slot()->running.store(&jobs_, std::memory_order_release);
  home_.count_launch();
  if (jobs_.is_shared()) jobs_.stage_the_rest();
  // A callback may have left another device current on a worker. A thread that serves has just
  // been bound.
  std::optional<bound_thread> bound;
  if (!is_serving()) bound.emplace(services_.device.driver());
  launcher_.enqueue_uploads(*stream_.slot());
  return enqueue_stage();
}

next_step dispatch::enqueue_next_stage() {
  fail_if_overdue();
  if (services_.device.is_lost()) jobs_.fail(services_.device.loss());
  // The stage before may have left another device current.
  const bound_thread bound(services_.device.driver());
  return enqueue_stage();
}

next_step dispatch::enqueue_stage() {
  launcher_.enqueue_stage();
  if (jobs_.are_all_short() && !launcher_.has_stages_left()) launcher_.enqueue_downloads();
  state_ = state::computing;
  const instant first_poll = watch_.begin(stream_.slot()->stream, subject::kernels);
  if (is_serving() && jobs_.members().size() == 1) jobs_.prepare_targets();  // expert.alone
  return next_step::poll_at(first_poll);
}

next_step dispatch::on_stream_busy(instant now) {
  if (state_ == state::computing && is_overdue(now)) {
    state_ = state::overdue;
    return next_step::work();
  }
  const instant due = watch_.next_poll(now);
  return next_step::poll_at(jobs_.deadline() > now ? std::min(due, jobs_.deadline()) : due);
}

next_step dispatch::on_stream_empty(instant now) {
  const state was = std::exchange(state_, state::drained);
  // A query can succeed although its kernel has faulted, if another thread is told first.
  if (services_.device.is_lost()) jobs_.fail(services_.device.loss());
  if (jobs_.has_failed()) return next_step::work();
  if (was == state::downloading) return offer_to_collector();
  if (launcher_.is_mapped() && is_serving() && !jobs_.is_shared()) {
    jobs_.prepare_results();  // expert.alone
  }
  watch_.learn(now, launcher_.is_mapped());
  if (launcher_.has_stages_left()) {
    state_ = state::between_stages;
    return next_step::work();
  }
  rows_.stop_running();
  if (launcher_.enqueue_downloads() != 0) {
    state_ = state::downloading;
    return next_step::poll_at(watch_.begin(stream_.slot()->stream, subject::download));
  }
  return jobs_.are_all_zero_copy() ? offer_to_collector() : next_step::work();
}

// In a crowd the poller has no time to copy results out. A helper would have to be woken for it,
// and would then wake the thread that waits. So a thread in job_set::next() may do it instead.
next_step dispatch::offer_to_collector() {
  const bool suits_a_waiter =
      !jobs_.is_shared() && urgency == priority::normal && jobs_.kind().ends_without_user_code;
  if (!suits_a_waiter || !watch_.is_crowded() || is_serving()) return next_step::work();
  streams_.release(stream_);
  // Listeners stay until the job is published, and only this dispatch can do that.
  listener* each = jobs_.members().front().record->listeners.load(std::memory_order_acquire);
  for (; each != nullptr; each = each->next) {
    if (each->expect_finish(*this, services_.workers)) return next_step::gone();
  }
  return next_step::work();
}

next_step dispatch::download_large() {
  launcher_.collect_results();
  jobs_.fit_counted_outputs();
  if (has_large(jobs_, direction::to_host) &&
      jobs_.failure_of(jobs_.members().front()) == nullptr) {
    streams_.release(stream_);
    if (move_large(direction::to_host, state::downloading_large)) return next_step::gone();
  }
  return end();
}

next_step dispatch::end() {
  streams_.release(stream_);
  launcher_.release_resources();
  if (jobs_.has_rows()) rows_.retire();
  const callback_list callbacks = jobs_.end_jobs();
  if (jobs_.is_shared() && !jobs_.has_rows()) batch_.retire();

  const shutdown_token token = std::move(token_);
  callback_queue& queue = services_.completer.callbacks();
  const bool is_worker = services_.workers.owns_this_thread() && !is_serving();
  home_.give(*this);
  is_worker ? queue.run_here(callbacks) : queue.post(callbacks);
  return next_step::gone();
}

bool dispatch::move_large(direction way, state meanwhile) try {
  std::vector<bulk_argument> moved;
  for (const argument& each : jobs_.arguments()) {
    if (!goes_by_mover(each, way)) continue;
    moved.push_back(
        {each.data, jobs_.on_device() + each.offset, each.bytes, each.where, each.gaps});
  }
  state_ = meanwhile;
  home_.large_arguments->move(moved, way, urgency, [this](const std::optional<error>& failure) {
    if (failure) jobs_.fail(*failure);
    services_.workers.post(*this);
  });
  return true;
} catch (...) {
  jobs_.fail(current_error(errc::invalid_argument));
  return false;
}

bool dispatch::is_overdue(instant now) const {
  return now >= jobs_.deadline() || services_.shutdown.is_abandoning();
}

void dispatch::fail_if_overdue() {
  if (!is_overdue(jobs_.deadline() == never ? at_once : clock::now())) return;
  jobs_.fail(make_error(errc::deadline_exceeded,
                        services_.shutdown.is_abandoning()
                            ? "it was still running when the shutdown ran out of time"
                            : "it was still running at its deadline"));
}

// Certain only while the dispatch is parked, under the lock of that place: current_dispatch is
// cleared before a dispatch is reused, and that lock orders the two.
bool dispatch::has(const job& record, bool may_have_others) const {
  return record.current_dispatch.load(std::memory_order_relaxed) == this &&
         (may_have_others || jobs_.size_hint() == 1 || runs_no_user_code(*record.kind));
}

bool dispatch::is_worth_serving(const job& record, bool may_serve_others) const {
  return has(record, may_serve_others) &&
         (may_serve_others || (!watch_.is_on_event() && !rows_.is_held_back()));
}

bool dispatch::serve(job& record, bool may_serve_others) {
  if (!is_parked() || !is_worth_serving(record, may_serve_others)) return false;
  const bound_thread bound(services_.device.driver());
  if (has_thread_error(services_.device, *record.kind)) return false;
  std::optional<next_step> step =
      services_.workers.withdraw(*this, [&] { return has(record, may_serve_others); });
  if (!step) return false;
  if (jobs_.is_shared() && (state_ == state::gathering || state_ == state::admitted ||
                            state_ == state::awaiting_stream)) {
    batch_.close();
    *step = next_step::work();
  }
  if (batch_.is_kept()) step->due = at_once;
  batch_.end_keeping(true);
  drive(record, may_serve_others, *step);
  return true;
}

void dispatch::serve_own(job& record) noexcept {
  const bound_thread bound(services_.device.driver());
  if (has_thread_error(services_.device, *record.kind)) return services_.workers.post(*this);
  drive(record, false, next_step::work());
}

void dispatch::drive(job& record, bool may_serve_others, next_step step) noexcept {
  const serving_scope serving(services_.workers);
  while (step.what != next_step::to_nothing && is_worth_serving(record, may_serve_others) &&
         !record.is_done()) {
    step = step.what == next_step::to_work
               ? work()
               : poll(wait_on_this_thread(step.due, services_.options.wait));
  }
  services_.workers.schedule(*this, step);
}

bool dispatch::advance_kept(const batch_shard& home, bool keeps_it) noexcept {
  const auto is_wanted = [&] { return batch_.kept_for() == &home; };
  if (!is_wanted()) return false;
  std::optional<next_step> step = services_.workers.withdraw(*this, is_wanted);
  if (!step) return false;
  const bound_thread bound(services_.device.driver());
  const serving_scope serving(services_.workers);
  batch_.end_keeping(true);
  if (has_thread_error(services_.device, jobs_.kind())) {
    services_.workers.schedule(*this, next_step::poll_at(at_once));
    return true;
  }
  *step = poll(clock::now());
  while (step->what == next_step::to_work) *step = work();
  if (keeps_it && step->what == next_step::to_poll) *step = batch_.keep(clock::now());
  services_.workers.schedule(*this, *step);
  return true;
}

void dispatch::discard(const job& record) noexcept {
  const auto is_wanted = [&] { return has(record, false) && !jobs_.is_shared(); };
  if (services_.workers.withdraw(*this, is_wanted) || streams_.withdraw(stream_, is_wanted)) end();
}

void dispatch::expire(const job& record) noexcept {
  if (streams_.withdraw(stream_, [&] { return has(record, false); })) services_.workers.post(*this);
}

void dispatch::promote(unsigned nesting) noexcept {
  rows_.release();
  streams_.promote(stream_, nesting);
}

void dispatch::hurry() noexcept {
  if (batch_.is_lingering.load(std::memory_order_relaxed) || batch_.is_kept()) {
    services_.workers.hurry(*this);
  }
}

dispatch& dispatch_pool::take() {
  // The thread's last one is in its core's cache (real.chain).
  thread_local dispatch* last = nullptr;
  const std::lock_guard lock(mutex_);
  last = free_.empty() ? &all_.emplace_back(services_, streams_, cache_, *this)
                       : &free_.pop_preferring(last);
  return *last;
}

void dispatch_pool::give(dispatch& unused) noexcept {
  const std::lock_guard lock(mutex_);
  free_.push_front(unused);
}

}  // namespace sluice::detail
