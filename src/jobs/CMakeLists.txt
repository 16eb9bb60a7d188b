# Each folder uses only those before it, and the files at the top use them all.
sluice_add_part(jobs
  SOURCES
    common/end_marker.cpp common/exit_watch.cpp common/job_state.cpp common/shutdown_state.cpp
    completion/callback_queue.cpp completion/job_completer.cpp
    dispatch/batcher.cpp dispatch/custom_job.cpp dispatch/dispatch.cpp dispatch/dispatcher.cpp
    dispatch/job_context.cpp dispatch/job_group.cpp dispatch/launcher.cpp dispatch/layout.cpp
    dispatch/managed_arguments.cpp dispatch/mapping_policy.cpp dispatch/open_batch.cpp
    dispatch/capture_gate.cpp dispatch/captured_graph.cpp dispatch/job_resources.cpp
    dispatch/object_cache.cpp
    dispatch/replayer.cpp dispatch/row_batch.cpp dispatch/row_batcher.cpp
    dispatch/returned_status.cpp dispatch/slab_copier.cpp dispatch/stream_pool.cpp
    dispatch/stream_watch.cpp
    admission/admission.cpp admission/budget_queue.cpp admission/deadline.cpp
    admission/job_checks.cpp admission/waiting_room.cpp
    completion_queue.cpp function_wait.cpp job_handle.cpp scheduler.cpp
  USES sluice_device sluice_executor)
