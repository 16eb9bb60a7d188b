#include "jobs/common/job_state.hpp"

#include <new>
#include <utility>

#include "system/failure.hpp"
#include "system/futex.hpp"

namespace sluice::detail {
namespace {

// Stands in a job's list of listeners once they have been told.
listener* const already_told = reinterpret_cast<listener*>(alignof(listener));

// Sets `flag` unless the job is ending.
bool set_unless_ending(job& record, std::uint32_t flag) {
  std::uint32_t state = record.state.load(std::memory_order_relaxed);
  do {
    if ((state & job_state::ending) != 0) return false;
  } while (!record.state.compare_exchange_weak(state, state | flag, std::memory_order_acq_rel));
  return true;
}

std::exception_ptr with_job_named(const job& record, const error& cause) noexcept try {
  return make_lasting_exception({cause.code(),
                                 job_label(record) + ": " + cause.what(),
                                 {cause.driver_status(), record.name, record.site, cause.cause()}});
} catch (const std::bad_alloc&) {
  return out_of_host_memory_exception();
}

}  // namespace

job::job(job_kind& of_kind, const job_options& options)
    : kind(&of_kind),
      deadline(options.deadline_),
      urgency(options.priority_),
      is_short(options.is_short_),
      is_zero_copy(options.is_zero_copy_),
      site(options.site_),
      name(options.name_),
      after(options.after_) {}

[[gnu::hot]] job::~job() = default;

void job::inherit_borrowers(std::size_t first) {
  for (const job_handle& earlier : std::span(after).subspan(first)) {
    if (earlier.valid() && earlier.record().borrows) inherited.push_back(earlier);
  }
  borrows = borrows || !inherited.empty();
}

job_handle share(job& record) noexcept {
  record.references.fetch_add(1, std::memory_order_relaxed);
  return job_handle(&record);
}

bool claim(job& record) noexcept { return set_unless_ending(record, job_state::claimed); }

bool try_release_claim(job& record) noexcept {
  std::uint32_t state = record.state.load(std::memory_order_relaxed);
  if ((state & job_state::claimed) == 0) return true;
  while ((state & job_state::stop_requests) == 0) {
    if (record.state.compare_exchange_weak(state, state & ~job_state::claimed,
                                           std::memory_order_acq_rel)) {
      return true;
    }
  }
  return false;
}

bool start(job& record) noexcept { return set_unless_ending(record, job_state::started); }

stop_answer request_stop(job& record, stop_reason reason) noexcept {
  std::uint32_t state = record.state.load(std::memory_order_acquire);
  std::uint32_t next = 0;
  do {
    if ((state & (job_state::done | job_state::ending)) != 0) return stop_answer::has_ended;
    if ((state & job_state::started) != 0) return stop_answer::has_started;
    next = state | static_cast<std::uint32_t>(reason);
    if ((state & job_state::claimed) == 0) next |= job_state::ending;
  } while (!record.state.compare_exchange_weak(state, next, std::memory_order_acq_rel));
  return (next & job_state::ending) != 0 ? stop_answer::caller_must_end
                                         : stop_answer::left_to_claimant;
}

bool sleep_until_done(job& record, instant limit) noexcept {
  while (limit == never || clock::now() < limit) {
    const std::uint32_t state =
        record.state.fetch_or(job_state::has_sleepers, std::memory_order_acquire);
    if ((state & job_state::done) != 0) return true;
    futex_wait(record.state, state | job_state::has_sleepers, limit);
  }
  return record.is_done();
}

void callback_list::push(listener& added) {
  (size_++ == 0 ? first_ : last_->next) = &added;
  last_ = &added;
}

void callback_list::append(callback_list& more) {
  if (more.empty()) return;
  (empty() ? first_ : last_->next) = more.first_;
  last_ = more.last_;
  size_ += std::exchange(more.size_, 0);
}

listener* callback_list::pop() {
  if (empty()) return nullptr;
  --size_;
  return std::exchange(first_, first_->next);
}

bool add_listener(job& record, listener& who) noexcept {
  who.next = record.listeners.load(std::memory_order_acquire);
  while (who.next != already_told) {
    if (record.listeners.compare_exchange_weak(who.next, &who, std::memory_order_acq_rel)) {
      return true;
    }
  }
  return false;
}

void publish(job& record, const error* cause, callback_list& callbacks) noexcept {
  if (cause != nullptr) record.failure = with_job_named(record, *cause);
  const std::uint32_t before = record.state.fetch_or(job_state::done, std::memory_order_acq_rel);
  if ((before & job_state::has_sleepers) != 0) futex_wake(record.state, all_threads);
  listener* each = record.listeners.exchange(already_told, std::memory_order_acq_rel);
  while (each != nullptr) {
    listener& who = *std::exchange(each, each->next);
    if (who.runs_user_code) {
      callbacks.push(who);
    } else {
      who.notify();
    }
  }
}

std::string job_label(std::string_view name, source_site site) {
  std::string label = name.empty() ? "job" : "job \"" + std::string(name) + "\"";
  if (site.line == 0) return label;
  return label + " submitted at " + site.file + ":" + std::to_string(site.line);
}

}  // namespace sluice::detail
