option(SLUICE_TEST_MANAGED "Build the tests that allocate real managed memory" OFF)

# These are compiled once, and run on both back ends.
add_library(transfer_suite OBJECT
  copy_test.cpp file_test.cpp mirrored_test.cpp rig.cpp tiles_test.cpp)
target_link_libraries(transfer_suite PUBLIC sluice_test_properties)
sluice_warnings(transfer_suite)

sluice_add_test(transfer
  SOURCES
    arithmetic_test.cpp item_plan_test.cpp items_test.cpp kernels_host.cpp managed_test.cpp
    mapped_items_test.cpp sharing_test.cpp
  USES transfer_suite)

if(SLUICE_HAVE_CUDA)
  sluice_add_test(transfer_gpu
    SOURCES items_gpu_test.cu kernels_gpu.cu neighbours_gpu_test.cu
    USES transfer_suite)
  if(SLUICE_TEST_MANAGED)
    sluice_add_test(real_managed
      SOURCES kernels_gpu.cu real_managed_test.cpp rig.cpp
      USES sluice_test_support
      LABEL managed)
  endif()
endif()

if(SLUICE_BUILD_EXAMPLES)
  add_test(NAME examples.heat COMMAND heat)
  find_package(PNG QUIET)
  if(PNG_FOUND)
    find_program(SLUICE_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)
    add_test(NAME examples.blur
      COMMAND "${SLUICE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/blur_test.py"
        "$<TARGET_FILE:blur>")
  endif()
endif()
