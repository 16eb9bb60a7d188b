sluice_add_test(jobs
  SOURCES
    admission_test.cpp arguments_test.cpp batch_stream_test.cpp capture_gate_test.cpp
    chaos_test.cpp mapping_policy_test.cpp
    dynamic_batch_test.cpp object_cache_test.cpp replay_test.cpp shaped_arguments_test.cpp
    progress_test.cpp results_test.cpp scheduling_test.cpp waiters_test.cpp
  USES sluice_test_properties)

if(SLUICE_HAVE_CUDA)
  sluice_add_test(jobs_gpu
    SOURCES batch_gpu_test.cu built_without_nvcc.cpp scheduling_gpu_test.cu
    USES sluice_test_support)
else()
  sluice_left_out("the tests that need a GPU")
endif()
