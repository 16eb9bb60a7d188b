add_library(fake_cupti SHARED fake/cupti.cpp)
target_include_directories(fake_cupti PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(fake_cupti PUBLIC sluice_cupti_headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(fake_cupti PROPERTIES OUTPUT_NAME cupti
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/fake")

add_executable(fake_program fake/program.cpp fake/tail_call.cpp)
set_source_files_properties(fake/tail_call.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-foptimize-sibling-calls")
target_link_libraries(fake_program PRIVATE fake_cupti)
target_compile_options(fake_program PRIVATE -g -O2 -fno-optimize-sibling-calls)

set_target_properties(fake_program PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
sluice_warnings(fake_cupti)
sluice_warnings(fake_program)

add_executable(fake_managed_program fake/managed_program.cpp)
target_link_libraries(fake_managed_program PRIVATE fake_cupti)
target_compile_options(fake_managed_program PRIVATE -g -fno-optimize-sibling-calls)
set_target_properties(fake_managed_program PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
sluice_warnings(fake_managed_program)
sluice_add_script_test(live_unified_memory unified_memory_test.py)

# With frame pointers, which the kernel does not tell for a sleeping thread.
add_executable(fake_host_program fake/host_program.cpp)
target_link_libraries(fake_host_program PRIVATE fake_cupti ${CMAKE_DL_LIBS})
target_compile_options(fake_host_program PRIVATE -g -O0)
set_target_properties(fake_host_program PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
sluice_warnings(fake_host_program)
add_library(fake_plugin MODULE fake/plugin.cpp)
set_target_properties(fake_plugin PROPERTIES OUTPUT_NAME plugin
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/fake")
add_dependencies(fake_host_program fake_plugin)
sluice_add_test(recorder_host SOURCES host_test.cpp USES sluice_recorder_parts)
target_compile_definitions(recorder_host_test PRIVATE
  SLUICE_CUPTI_INCLUDE_DIR="${SLUICE_CUPTI_INCLUDE_DIR}")
target_compile_options(recorder_host_test PRIVATE -O0)
add_dependencies(recorder_host_test sluice_command fake_host_program)

if(SLUICE_HAVE_CUDA)
  add_executable(doctor_scenarios scenarios/main.cpp scenarios/resources.cu scenarios/stalls.cu)
  target_link_libraries(doctor_scenarios PRIVATE CUDA::cudart_static)
  target_compile_options(doctor_scenarios PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-g1,-fno-optimize-sibling-calls>")
  set_target_properties(doctor_scenarios PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  foreach(script IN ITEMS filter.py train.py)
    configure_file(scenarios/${script} "${PROJECT_BINARY_DIR}/tests/${script}" COPYONLY)
  endforeach()
  sluice_add_test(doctor_gpu SOURCES doctor_gpu_test.cpp USES sluice_analysis)
  add_dependencies(doctor_gpu_test sluice_command doctor_scenarios)
  target_compile_options(doctor_gpu_test PRIVATE -O0)
endif()

# The Python that the tests record. It can load a sanitized recorder only behind ASan's runtime.
set(python_variables "")
if(SLUICE_SANITIZE MATCHES address)
  set(asan_runtime libasan.so)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    set(asan_runtime libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so)
  endif()
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=${asan_runtime}
    OUTPUT_VARIABLE asan_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(python_variables "LD_PRELOAD='${asan_runtime}' ASAN_OPTIONS=detect_leaks=0 ")
endif()
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/tests/recorded-python"
  CONTENT "#!/bin/sh\n${python_variables}exec '${SLUICE_TEST_PYTHON}' \"$@\"\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE)

sluice_add_test(recorder SOURCES recorder_test.cpp USES sluice_analysis)
sluice_add_test(stack_memo SOURCES stack_memo_test.cpp USES sluice_recorder_parts)
sluice_add_test(cpu_clock_pace SOURCES cpu_clock_pace_test.cpp USES sluice_trace)
add_dependencies(recorder_test sluice_command fake_program)
target_compile_options(recorder_test PRIVATE -O0)
sluice_add_script_test(doctor_command doctor_test.py)

add_library(fake_driver_figures SHARED fake/driver_figures.cpp)
target_link_libraries(fake_driver_figures PRIVATE fake_cupti)
set_target_properties(fake_driver_figures PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/fake_figures")
add_executable(fake_faulty_program fake/faulty_program.cpp)
target_link_libraries(fake_faulty_program PRIVATE -Wl,--no-as-needed fake_driver_figures fake_cupti)
target_compile_options(fake_faulty_program PRIVATE -g -O0)
set_target_properties(fake_faulty_program PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
sluice_warnings(fake_driver_figures)
sluice_warnings(fake_faulty_program)
add_library(fake_warming_plugin MODULE fake/warming_plugin.cpp)
target_link_libraries(fake_warming_plugin PRIVATE fake_cupti)
set_target_properties(fake_warming_plugin PROPERTIES OUTPUT_NAME warming
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/fake")
add_dependencies(fake_faulty_program fake_warming_plugin)
sluice_add_test(fault_details SOURCES fault_details_test.cpp USES sluice_trace)
add_dependencies(fault_details_test sluice_command fake_faulty_program)
target_compile_options(fault_details_test PRIVATE -O0)

if(SLUICE_HAVE_CUDA)
  add_executable(fault_scenarios scenarios/main.cpp scenarios/faults.cu)
  target_link_libraries(fault_scenarios PRIVATE CUDA::cudart_static)
  # g++ would merge the scenarios' identical launches, and give them all one line.
  target_compile_options(fault_scenarios PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-g1,-fno-optimize-sibling-calls>"
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<CXX_COMPILER_ID:GNU>>:-Xcompiler=-fno-ipa-icf>")
  set_target_properties(fault_scenarios PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  configure_file(scenarios/faults.py "${PROJECT_BINARY_DIR}/tests/faults.py" COPYONLY)
  sluice_add_test(faults_gpu SOURCES faults_gpu_test.cpp USES sluice_analysis)
  add_dependencies(faults_gpu_test sluice_command fault_scenarios)
  target_compile_options(faults_gpu_test PRIVATE -O0)
endif()
