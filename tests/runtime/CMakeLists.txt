# The program that the exit harness ends. It links the shared library, as a user's would.
function(sluice_add_victim name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE sluice::sluice Threads::Threads)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  sluice_warnings(${name})
endfunction()

add_library(sluice_exit_harness STATIC exit_harness.cpp)
target_link_libraries(sluice_exit_harness PUBLIC sluice_test_support)
sluice_warnings(sluice_exit_harness)

sluice_add_victim(exit_victim exit_victim.cpp)
sluice_add_test(runtime
  SOURCES endurance_test.cpp exit_test.cpp failure_test.cpp guest_test.cpp process_test.cpp
    shutdown_test.cpp
  USES sluice_exit_harness)
add_dependencies(runtime_test exit_victim)
# A program of its own, since it replaces operator new.
sluice_add_test(exhaustion SOURCES exhaustion_test.cpp USES sluice_test_support)

if(SLUICE_HAVE_CUDA)
  sluice_add_victim(exit_victim_cuda exit_victim.cu)
  sluice_add_test(runtime_gpu
    SOURCES runtime_gpu_test.cu
    USES sluice_exit_harness ${CMAKE_DL_LIBS})
  add_library(nvtx_printer MODULE nvtx_printer.cpp)
  target_include_directories(nvtx_printer SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(nvtx_printer PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  sluice_warnings(nvtx_printer)
  add_dependencies(runtime_gpu_test exit_victim_cuda nvtx_printer)
endif()
