#pragma once

#include "jobs/completion/job_services.hpp"

namespace sluice::detail {

/// Checks the kind and arguments of a job that has been described, and throws if it can never run.
/// A host_buffer that is mapped for another device is treated as pageable memory from here on.
void check_job(const job_services& services, job& record);
/// The part of that for a batch kernel.
void check_batch(const device_context& device, const job_kind& kind, batch_shape shape);

/// What the job asks of the budget if it has a dispatch to itself.
budget_request request_of(const job_kind& kind, std::span<argument> arguments,
                          budget_priority order);
budget_request request_of(job& record);

/// For a job that the function of `outer` submits: later jobs of that kind leave room for such a
/// one.
void note_nested_demand(const job& outer, job& inner);

}  // namespace sluice::detail
