sluice_add_part(runtime
  SOURCES
    foreign_wait.cpp fork.cpp kernel_registry.cpp local_rank.cpp pinned_scope.cpp runtime.cpp shared_memory.cpp signal_guard.cpp
    copy_submission.cpp submission.cpp
  USES sluice_transfer)
