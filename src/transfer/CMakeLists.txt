sluice_add_part(transfer
  SOURCES
    bulk_mover.cpp checks.cpp copy_job.cpp file_ends.cpp inline_copies.cpp
    item_batch.cpp item_job.cpp item_plan.cpp item_queue.cpp item_runner.cpp
    managed_memory.cpp mirror.cpp pinning.cpp progress_job.cpp
    range_set.cpp tile_job.cpp tile_plan.cpp
  USES sluice_jobs sluice_copy)
