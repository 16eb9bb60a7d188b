find_package(GTest REQUIRED)
include(GoogleTest)

set(SLUICE_SHARED_DIR "${PROJECT_SOURCE_DIR}/../shared" CACHE PATH
  "Folder with third-party recordings; the tests that read it skip when it is absent")

find_package(rapidcheck REQUIRED)
add_library(sluice_property_runner STATIC EXCLUDE_FROM_ALL tests/support/property.cpp)
target_include_directories(sluice_property_runner PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(sluice_property_runner PUBLIC GTest::gtest PRIVATE rapidcheck)
target_compile_options(sluice_property_runner PRIVATE -O0)
sluice_warnings(sluice_property_runner)

# sluice_add_test(NAME SOURCES ... USES ... [LABEL label]) builds tests/NAME_test from GoogleTest
# sources. A NAME that ends in _gpu gets the label gpu, and tools/gpu-check runs it: such a test
# finds its files relative to its own executable, and skips where there is no GPU.
function(sluice_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "SOURCES;USES")
  add_executable(${name}_test ${arg_SOURCES})
  target_include_directories(${name}_test PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(${name}_test PRIVATE ${arg_USES} GTest::gmock GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  sluice_warnings(${name}_test)
  set(properties TIMEOUT 300)
  if(arg_LABEL)
    list(APPEND properties LABELS ${arg_LABEL})
  elseif(name MATCHES "_gpu$")
    list(APPEND properties LABELS gpu RESOURCE_LOCK gpu)
  endif()
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES ${properties})
endfunction()

# sluice_add_script_test(NAME SCRIPT) runs a file of Python's unittest against the sluice command.
# The system's Python comes first, since the distribution's modules are installed for that one.
# A script exits with 77 to skip.
function(sluice_add_script_test name script)
  find_program(SLUICE_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)
  add_test(NAME ${name} COMMAND "${SLUICE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/${script}")
  set(variables "SLUICE=$<TARGET_FILE:sluice_command>" "SLUICE_SHARED_DIR=${SLUICE_SHARED_DIR}"
    "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests")
  # With a cost it starts early, and does not end the run on one core.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${variables}" SKIP_RETURN_CODE 77 TIMEOUT 600
    COST 30)
endfunction()

if(NOT SLUICE_SANITIZE)
  find_program(SLUICE_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)
  add_test(NAME layers
    COMMAND "${SLUICE_TEST_PYTHON}" -B "${PROJECT_SOURCE_DIR}/tests/layers_test.py")
endif()

configure_file("${PROJECT_SOURCE_DIR}/tests/python/gpu_presence.py"
  "${PROJECT_BINARY_DIR}/tests/gpu_presence.py" COPYONLY)
