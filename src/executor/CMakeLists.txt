sluice_add_part(executor
  SOURCES
    parallel_for.cpp ready_queue.cpp shutdown_gate.cpp task.cpp wake_policy.cpp worker_pool.cpp
  USES sluice_system)
