# The library, with its tests, examples and benchmark.

add_library(sluice_headers INTERFACE)
target_include_directories(sluice_headers INTERFACE "${PROJECT_SOURCE_DIR}/include")

set(sluice_parts system driver memory device copy executor jobs transfer runtime c_api)
foreach(part IN LISTS sluice_parts)
  add_subdirectory(src/${part})
  list(APPEND sluice_objects "$<TARGET_OBJECTS:sluice_${part}>")
endforeach()

add_library(sluice SHARED ${sluice_objects} "${PROJECT_SOURCE_DIR}/src/system/thread_atexit.cpp")
add_library(sluice::sluice ALIAS sluice)
target_include_directories(sluice INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(sluice INTERFACE cxx_std_20)
include("${CMAKE_CURRENT_LIST_DIR}/cuda_standard.cmake")
sluice_require_cuda_20(sluice)
target_link_libraries(sluice PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# A job passes through most of the parts in many short calls, so they are inlined across parts, and
# more freely than -O2 would (expert.alone). The objects are fat for the tests, and for the linkers
# that cannot load GCC's plugin.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT SLUICE_SANITIZE)
  foreach(part IN LISTS sluice_parts)
    target_compile_options(sluice_${part} PRIVATE -flto=auto -ffat-lto-objects -fno-plt
      -fno-semantic-interposition --param=max-inline-insns-auto=100
      --param=max-inline-insns-single=200 --param=inline-unit-growth=100)
  endforeach()
endif()
# It registers exit and fork hooks, so dlclose must leave it loaded.
target_link_options(sluice PRIVATE "LINKER:-z,nodelete")
# The C++ headers fix layouts in their users' code, so the C++ symbols' version is a hash of them.
file(GLOB_RECURSE sluice_cxx_headers "${PROJECT_SOURCE_DIR}/include/*.hpp"
  "${PROJECT_SOURCE_DIR}/include/*.cuh")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sluice_cxx_headers})
set(sluice_cxx_hash "")
foreach(header IN LISTS sluice_cxx_headers)
  file(SHA1 "${header}" header_hash)
  string(SHA1 sluice_cxx_hash "${sluice_cxx_hash}${header_hash}")
endforeach()
string(SUBSTRING "${sluice_cxx_hash}" 0 8 sluice_cxx_hash)
set(sluice_exports "${PROJECT_BINARY_DIR}/exports.map")
configure_file("${CMAKE_CURRENT_LIST_DIR}/exports.map.in" "${sluice_exports}" @ONLY)
target_link_options(sluice PRIVATE "LINKER:--version-script=${sluice_exports}")
set_target_properties(sluice PROPERTIES
  LINK_DEPENDS "${sluice_exports}"
  LINKER_LANGUAGE CXX
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR})

if(SLUICE_BUILD_TESTS)
  foreach(part support system driver memory copy executor jobs transfer runtime adapters c_api package api)
    add_subdirectory(tests/${part})
  endforeach()
endif()

if(SLUICE_BUILD_EXAMPLES)
  add_subdirectory(examples)
  if(SLUICE_BUILD_TESTS)
    add_subdirectory(tests/examples)
  endif()
endif()

if(SLUICE_BUILD_BENCH AND SLUICE_HAVE_CUDA AND TARGET CUDA::cublas AND TARGET CUDA::cufft)
  add_subdirectory(bench)
  configure_file(tools/gpu-check tools/gpu-check COPYONLY)
elseif(SLUICE_BUILD_BENCH)
  sluice_left_out("sluice-bench, which needs cuBLAS and cuFFT too")
endif()
