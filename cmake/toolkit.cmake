# Looks for the CUDA toolkit. Sets SLUICE_HAVE_CUDA, and keeps the list of what cannot be built.
# SLUICE_HAVE_CUDA_HEADERS is enough for the parts that load NVIDIA's libraries at run time.

set(SLUICE_HAVE_CUDA OFF)
# NVIDIA's packages on PyPI hold the headers. pip installs them for a wheel's build, whose
# CMAKE_PREFIX_PATH then has their folder, and tools/cuda-headers does for any other.
find_path(SLUICE_PYPI_CUDA nvidia/cu13/include/cupti.h
  HINTS "${PROJECT_SOURCE_DIR}/build/cuda-headers" NO_CACHE)
if(SKBUILD AND SLUICE_PYPI_CUDA)
  # A wheel is the same whichever toolkit the machine has.
elseif(SLUICE_WITH_CUDA AND SLUICE_CUDA_HEADERS_ONLY)
  find_package(CUDAToolkit 12.0 QUIET)
elseif(SLUICE_WITH_CUDA AND NOT PROJECT_IS_TOP_LEVEL
   AND NOT (SLUICE_BUILD_CLI OR SLUICE_BUILD_TESTS OR SLUICE_BUILD_EXAMPLES OR SLUICE_BUILD_BENCH))
  # The library needs only headers. Enabling the language would fix the parent's architectures.
  find_package(CUDAToolkit 12.0 QUIET)
  set(SLUICE_HAVE_CUDA ${CUDAToolkit_FOUND})
elseif(SLUICE_WITH_CUDA)
  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    find_program(CMAKE_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin)
    if(NOT CMAKE_CUDA_COMPILER)
      unset(CMAKE_CUDA_COMPILER CACHE)
    endif()
  endif()
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    find_package(CUDAToolkit 12.0 QUIET)
  endif()
  if(CUDAToolkit_FOUND)
    if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      # Machine code for Hopper, and PTX that the driver compiles for any other GPU since Turing.
      set(CMAKE_CUDA_ARCHITECTURES "75-virtual;90-real")
    endif()
    enable_language(CUDA)
    set(SLUICE_HAVE_CUDA ON)
    if(NOT DEFINED CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
      # CMake before 3.25.2 does not know that nvcc 12 has C++20.
      set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION "-std=c++20")
      set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION "-std=c++20")
    endif()
  endif()
endif()
set(SLUICE_HAVE_CUDA_HEADERS OFF)
if(SLUICE_WITH_CUDA AND CUDAToolkit_FOUND)
  set(SLUICE_HAVE_CUDA_HEADERS ON)
elseif(SLUICE_WITH_CUDA AND SLUICE_PYPI_CUDA)
  set(SLUICE_HAVE_CUDA_HEADERS ON)
  set(CUDAToolkit_INCLUDE_DIRS "${SLUICE_PYPI_CUDA}/nvidia/cu13/include")
  set(CUDAToolkit_BIN_DIR "")
  message(STATUS "Using the CUDA headers in ${CUDAToolkit_INCLUDE_DIRS}")
endif()

# Notes that `what` is not built for want of the toolkit.
function(sluice_left_out what)
  set_property(GLOBAL APPEND PROPERTY SLUICE_LEFT_OUT "${what}")
endfunction()

# Prints those notes, and writes them to left-out.txt for the scripts in tools/.
function(sluice_report_left_out)
  get_property(parts GLOBAL PROPERTY SLUICE_LEFT_OUT)
  set(text "")
  if(parts)
    list(JOIN parts "\n  - " lines)
    string(CONCAT text "Built without a CUDA toolkit, which leaves out:\n  - ${lines}\n"
      "To get them, install CUDA 12 or 13 (https://developer.nvidia.com/cuda-downloads), "
      "put nvcc on PATH, delete the build folder and build again.\n")
    message(STATUS "${text}")
  endif()
  file(WRITE "${PROJECT_BINARY_DIR}/left-out.txt" "${text}")
endfunction()
