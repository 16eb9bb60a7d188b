#include "jobs/admission/admission.hpp"

#include <memory>
#include <utility>

#include "jobs/admission/deadline.hpp"
#include "jobs/admission/job_checks.hpp"
#include "jobs/common/thread_role.hpp"
#include "memory/host_copy.hpp"
#include "system/failure.hpp"

namespace sluice::detail {
namespace {

// They arrive while the job gets its budget and slab (expert.alone).
void prepare_inputs(const job& record) {
  for (const argument& each : record.arguments) {
    if (each.where != place::host || !reads(each.mode) || each.data == nullptr) continue;
    if (each.bytes <= bulk_bytes) prepare_source(each.data, each.bytes);
  }
}

}  // namespace

void admission::admit(job& record, std::optional<demand> reserved) noexcept {
  shutdown_state& shutdown = services_.shutdown;
  shutdown_token token;
  try {
    if (services_.device.is_forked() || !shutdown.is_open()) throw *shutdown.refusal();
    const auto may_sleep = [&] { return !reserved && !does_runtime_work(); };
    const callback_queue& callbacks = services_.completer.callbacks();
    if (callbacks.is_full() && may_sleep()) {
      if (!callbacks.wait_for_room(record.deadline)) {
        throw error(errc::deadline_exceeded, "its deadline passed before it was admitted");
      }
      if (!shutdown.is_open()) throw *shutdown.refusal();
    }

    const bool is_ready = record.after.empty();
    if (is_ready) {
      record.describe();
      if (this_thread_role.awaited == &record) prepare_inputs(record);
      check_job(services_, record);
    } else {
      record.describe_ahead();
    }
    if (const function_scope* const function = this_thread_role.function) {
      record.nesting.store(function->inner_nesting(), std::memory_order_relaxed);
      note_nested_demand(function->record, record);
    }
    if (is_ready && !reserved && dispatcher_.try_join_batch(record)) return;

    token = shutdown.token_for_new_work();
    if (!token) throw *shutdown.refusal();
    std::unique_ptr<deadline_timer> timer;
    if (record.deadline != never) {
      timer = std::make_unique<deadline_timer>(services_, dispatcher_, record);
    }
    admit_slowly(record, reserved, may_sleep());
    if (timer) deadline_timer::start(std::move(timer));
  } catch (...) {
    services_.completer.fail(record, current_error(errc::invalid_argument));
  }
  if (reserved) services_.device.limits().give(*reserved);
}

void admission::admit_slowly(job& record, std::optional<demand>& reserved, bool may_sleep) {
  if (!record.after.empty()) return waiting_.add(record, may_sleep);
  const budget_request request = request_of(record);
  services_.device.memory().check_possible(request.wanted);
  if (reserved == request.wanted) {
    reserved.reset();
  } else if (!services_.device.limits().try_take(request)) {
    if (!may_sleep) return waiting_.add(record, false);
    tickets_.take(request, record.deadline);
  }
  dispatcher_.place(record, request.wanted);
}

std::optional<demand> admission::try_reserve(const job_kind& kind, std::span<argument> arguments,
                                             priority urgency, bool has_dependencies) {
  if (services_.device.is_forked() || !services_.shutdown.is_open()) return demand{};
  if (services_.completer.callbacks().is_full()) return std::nullopt;
  if (has_dependencies) return waiting_.is_full() ? std::nullopt : std::optional(demand{});
  budget& limits = services_.device.limits();
  const budget_request request =
      request_of(kind, arguments, budget_priority_of(urgency, is_in_job_function()));
  if (!request.wanted.fits_in(limits.limit())) return demand{};
  return limits.try_take(request) ? std::optional(request.wanted) : std::nullopt;
}

block admission::make_block(memory_kind kind, std::size_t bytes) {
  device_context& device = services_.device;
  if (device.is_forked()) throw *services_.shutdown.refusal();
  // The job holds memory itself, so two functions that waited here could wait for each other.
  if (is_in_job_function()) return device.make_block(kind, bytes);
  return device.make_block(kind, bytes, [this](const demand& wanted) {
    const budget_request request{.wanted = wanted, .kept = wanted};
    if (services_.device.limits().try_take(request)) return;
    const shutdown_token token = services_.shutdown.token();
    if (!token) throw *services_.shutdown.refusal();
    tickets_.take(request, never);
  });
}

}  // namespace sluice::detail
