find_program(SLUICE_TEST_PYTHON python3 HINTS /usr/bin REQUIRED)
set(environment "${CMAKE_CURRENT_BINARY_DIR}/venv")
add_test(NAME python.environment
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/make-environment" "${SLUICE_TEST_PYTHON}" "${environment}")
set_tests_properties(python.environment PROPERTIES FIXTURES_SETUP python TIMEOUT 300)

set(names copy files headers)
if(TARGET sluice_command)
  list(APPEND names report)
endif()
if(TARGET stand_in_driver)
  list(APPEND names stand_in)
endif()
set(variables "SLUICE_PREFIX=${PROJECT_BINARY_DIR}" "PYTHONPATH=${PROJECT_SOURCE_DIR}/python"
  "PYTHONPYCACHEPREFIX=${CMAKE_CURRENT_BINARY_DIR}/bytecode" "PYTHONDONTWRITEBYTECODE=")
foreach(name IN LISTS names)
  add_test(NAME python.${name}
    COMMAND "${environment}/bin/python" "${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py")
  set_tests_properties(python.${name} PROPERTIES
    ENVIRONMENT "${variables}" FIXTURES_REQUIRED python TIMEOUT 120)
endforeach()

# With a copy of the package, so that the built tree can be taken to a machine with a GPU.
file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/python/sluice/*.py")
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  configure_file("${source}" "${PROJECT_BINARY_DIR}/python/sluice/${name}" COPYONLY)
endforeach()
configure_file(gpu_test.py "${PROJECT_BINARY_DIR}/tests/python_gpu_test" COPYONLY)
add_test(NAME python.gpu COMMAND "${PROJECT_BINARY_DIR}/tests/python_gpu_test")
set_tests_properties(python.gpu PROPERTIES
  LABELS gpu RESOURCE_LOCK gpu SKIP_RETURN_CODE 77 TIMEOUT 600)
add_test(NAME python.gpu_takes_the_flags_of_gpu_check
  COMMAND "${PROJECT_BINARY_DIR}/tests/python_gpu_test" --gtest_brief=1)
set_tests_properties(python.gpu_takes_the_flags_of_gpu_check PROPERTIES
  ENVIRONMENT SLUICE_TEST_DEVICE=cpu TIMEOUT 600)
