/* The header is C, and these figures are its ABI on 64-bit Linux: none may ever change. */

#include <sluice/sluice.h>

#define AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #type "." #field)

AT(sluice_runtime_options, back_end, 8);
AT(sluice_runtime_options, device, 12);
AT(sluice_runtime_options, context, 16);
AT(sluice_runtime_options, device_budget_bytes, 24);
AT(sluice_runtime_options, pinned_budget_bytes, 32);
AT(sluice_runtime_options, max_jobs, 40);
AT(sluice_runtime_options, streams, 48);
AT(sluice_runtime_options, workers, 52);
AT(sluice_runtime_options, max_threads, 56);
AT(sluice_runtime_options, wait, 60);
AT(sluice_runtime_options, flags, 64);

AT(sluice_runtime_info, back_end, 8);
AT(sluice_runtime_info, device, 12);
AT(sluice_runtime_info, device_name, 16);
AT(sluice_runtime_info, device_live_bytes, 24);
AT(sluice_runtime_info, device_cached_bytes, 32);
AT(sluice_runtime_info, pinned_live_bytes, 40);
AT(sluice_runtime_info, pinned_cached_bytes, 48);
AT(sluice_runtime_info, jobs_in_flight, 56);
AT(sluice_runtime_info, jobs_waiting, 64);
AT(sluice_runtime_info, jobs_succeeded, 72);
AT(sluice_runtime_info, jobs_failed, 80);

AT(sluice_job_options, name, 8);
AT(sluice_job_options, after, 16);
AT(sluice_job_options, after_count, 24);
AT(sluice_job_options, timeout_seconds, 32);
AT(sluice_job_options, flags, 40);
AT(sluice_job_options, copy_policy, 44);

AT(sluice_box, height, 8);
AT(sluice_box, depth, 16);
AT(sluice_box, to_row_pitch, 24);
AT(sluice_box, to_slice_pitch, 32);
AT(sluice_box, from_row_pitch, 40);
AT(sluice_box, from_slice_pitch, 48);
_Static_assert(sizeof(sluice_box) == 56, "it cannot grow");

AT(sluice_memory, pointer, 8);
AT(sluice_memory, offset, 16);
AT(sluice_memory, kind, 24);
AT(sluice_argument, bytes, 32);
AT(sluice_argument, access, 40);
_Static_assert(sizeof(sluice_memory) == 32 && sizeof(sluice_argument) == 48, "these cannot grow");

AT(sluice_piece, from, 32);
AT(sluice_piece, bytes, 64);
_Static_assert(sizeof(sluice_piece) == 72, "it cannot grow");
