find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(sluice-bench
  copies_image.cpp copies_pageable.cu copies_pinned.cu copies_small.cu files.cu
  baselines.cu curves.cpp growth.cu latency.cu main.cpp report.cpp session.cpp throughput.cpp
  run/figures.cpp wide_process.cpp with_sluice.cu workload.cpp
  expert.cpp expert_baselines.cu real/data_sets.cu real/frames.cu real/inference.cu)
# The expert may use the library's own routines for copying host memory and placing threads.
target_sources(sluice-bench PRIVATE ../src/memory/host_copy.cpp ../src/system/placement.cpp)
target_include_directories(sluice-bench PRIVATE . ../src)
# Header-only, so that the program runs on a machine with another version of fmt.
target_link_libraries(sluice-bench PRIVATE
  sluice::sluice CUDA::cublas CUDA::cufft CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)
sluice_warnings(sluice-bench)
# Nothing in these two is timed, and their libraries are slow to optimise.
set_source_files_properties(main.cpp report.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(copies_image.cpp workload.cpp PROPERTIES COMPILE_OPTIONS -O3)
