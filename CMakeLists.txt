cmake_minimum_required(VERSION 3.22)
project(sluice
  VERSION 0.1.0
  DESCRIPTION "Fast host-side CUDA: a job runtime, and a doctor for any CUDA program"
  LANGUAGES C CXX)

option(SLUICE_BUILD_LIBRARY "Build the library" ON)
option(SLUICE_BUILD_CLI "Build the sluice command" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_BUILD_BENCH "Build sluice-bench" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_BUILD_FUZZERS "Build the libFuzzer targets (needs clang)" OFF)
option(SLUICE_INSTALL "Make install rules" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_WITH_CUDA "Use the CUDA toolkit if there is one" ON)
option(SLUICE_CUDA_HEADERS_ONLY "Use only the toolkit's headers, and build no .cu file" OFF)
option(SLUICE_WERROR "Treat compiler warnings as errors" OFF)
set(SLUICE_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as thread or address,undefined")

include(GNUInstallDirs)
include(cmake/toolkit.cmake)
include(cmake/targets.cmake)

if(SLUICE_BUILD_TESTS)
  enable_testing()
  include(cmake/testing.cmake)
endif()

# The two halves do not depend on each other.
if(SLUICE_BUILD_LIBRARY)
  include(cmake/library.cmake)
endif()
if(SLUICE_BUILD_CLI)
  include(cmake/command_line.cmake)
endif()
# The library behind `sluice run`. ThreadSanitizer's build has its tests, and no command.
if(SLUICE_BUILD_LIBRARY AND SLUICE_HAVE_CUDA_HEADERS AND (SLUICE_BUILD_CLI OR SLUICE_BUILD_TESTS))
  include(cmake/dropin.cmake)
elseif(SLUICE_BUILD_LIBRARY AND SLUICE_BUILD_CLI)
  sluice_left_out("the library behind `sluice run`")
endif()
# Python cannot load a library that was built with a sanitizer.
if(SLUICE_BUILD_LIBRARY AND SLUICE_BUILD_TESTS AND NOT SLUICE_SANITIZE)
  add_subdirectory(tests/python)
endif()
if(SLUICE_INSTALL)
  include(cmake/install.cmake)
endif()
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  include(cmake/wheel.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL)
  # What tools/demo builds: all but the tests and the benchmarks.
  add_custom_target(demo)
  foreach(part sluice sluice_command sluice_recorder sluice_dropin file_sums kmeans blur server_by_hand)
    if(TARGET ${part})
      add_dependencies(demo ${part})
    endif()
  endforeach()
endif()

sluice_report_left_out()
