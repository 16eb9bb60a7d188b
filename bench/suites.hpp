#pragma once

#include "session.hpp"

// Each suite measures some of the figures, if the session wants them. docs/performance.md defines
// the figures.

namespace sluice::bench {

void measure_throughput(session& run);
void measure_latency(session& run);
void measure_expert(session& run);
void measure_inference(session& run);
void measure_data_sets(session& run);
void measure_frames(session& run);
void measure_growth(session& run);
void measure_pageable_copies(session& run);
void measure_pinned_copies(session& run);
void measure_small_copies(session& run);
void measure_files(session& run);
void measure_run(session& run);
/// How throughput changes with threads, job size, jobs in flight and other load.
void measure_curves(session& run);

}  // namespace sluice::bench
