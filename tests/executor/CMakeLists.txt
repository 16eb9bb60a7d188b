sluice_add_test(executor
  SOURCES ready_queue_test.cpp shutdown_gate_test.cpp wake_policy_test.cpp
  USES sluice_executor)
