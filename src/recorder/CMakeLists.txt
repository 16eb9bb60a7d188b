# Only CUPTI's headers are needed: the recorder loads the library that fits the program.
find_path(SLUICE_CUPTI_INCLUDE_DIR cupti.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
  "${CUDAToolkit_BIN_DIR}/../extras/CUPTI/include")
if(NOT SLUICE_CUPTI_INCLUDE_DIR)
  sluice_left_out("the recorder behind `sluice doctor`, since the toolkit has no cupti.h")
  return()
endif()

add_library(sluice_cupti_headers INTERFACE)
target_include_directories(sluice_cupti_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} "${SLUICE_CUPTI_INCLUDE_DIR}")

sluice_add_part(recorder_parts
  SOURCES
    activity.cpp
    call_arguments.cpp
    calls.cpp
    catalogue.cpp
    contexts.cpp
    faults/driver_queries.cpp
    faults/exit_watch.cpp
    faults/fault_watcher.cpp
    faults/forked_child.cpp
    faults/framework_pools.cpp
    faults/launch_details.cpp
    fingerprint.cpp
    frame_rules.cpp
    functions.cpp
    graphs.cpp
    kernels.cpp
    libraries.cpp
    live_file.cpp
    loader_lock.cpp
    managed.cpp
    modules.cpp
    nvtx.cpp
    python_stack.cpp
    repeated_launch.cpp
    run_bridge.cpp
    sampler.cpp
    stack_memo.cpp
    stack_walker.cpp
    streams.cpp
    thread_log.cpp
    thread_probe.cpp
  USES sluice_trace sluice_processes sluice_cupti_headers Threads::Threads)
# Each stub would be one more cold line of code on the path of a launch.
target_compile_options(sluice_recorder_parts PRIVATE -fno-plt)
get_filename_component(toolkit_root "${CUDAToolkit_BIN_DIR}" DIRECTORY)
set_source_files_properties(libraries.cpp PROPERTIES
  COMPILE_DEFINITIONS SLUICE_TOOLKIT_ROOT="${toolkit_root}")

# It brings its own C++ library and exports one symbol, so it suits any program's.
add_library(sluice_recorder MODULE injection.cpp ../system/thread_atexit.cpp)
target_link_libraries(sluice_recorder PRIVATE sluice_recorder_parts)
target_link_options(sluice_recorder PRIVATE -static-libstdc++
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--as-needed,--gc-sections"
  "LINKER:-z,nodelete,-z,defs")
set_target_properties(sluice_recorder PROPERTIES OUTPUT_NAME sluice-recorder
  CXX_VISIBILITY_PRESET hidden)
sluice_warnings(sluice_recorder)

install(TARGETS sluice_recorder LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/sluice" COMPONENT cli)
