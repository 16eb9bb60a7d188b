#pragma once

#include "sluice/runtime.hpp"
#include "workload.hpp"

namespace sluice::bench {

enum class form { ordinary, declared_short, zero_copy, batch };

/// Runs a workload through the public API, with a future for each job. Jobs of equal length are
/// awaited in order, and others through a job_set.
outcome run_with_sluice(runtime& gpu, workload& work, const load& how, form as);

/// As one for_each_item(), over lists of the jobs' inputs and outputs.
outcome run_as_items(runtime& gpu, workload& work);

/// With runtime::run(), on the calling thread.
outcome run_one_by_one(runtime& gpu, workload& work);

}  // namespace sluice::bench
