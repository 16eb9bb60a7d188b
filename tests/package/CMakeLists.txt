# Each test uses Sluice as another project would, in a folder outside the checkout.
if(SLUICE_SANITIZE OR NOT SLUICE_INSTALL)
  return()
endif()

set(environment
  "SOURCE=${PROJECT_SOURCE_DIR}"
  "BUILD=${PROJECT_BINARY_DIR}"
  "VERSION=${PROJECT_VERSION}"
  "CC=${CMAKE_C_COMPILER}"
  "CXX=${CMAKE_CXX_COMPILER}"
  "CMAKE_GENERATOR=${CMAKE_GENERATOR}"
  "CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}")
if(SLUICE_HAVE_CUDA)
  list(APPEND environment "CUDACXX=${CMAKE_CUDA_COMPILER}")
endif()

if(SLUICE_BUILD_CLI AND SLUICE_HAVE_CUDA_HEADERS)
  add_test(NAME package.wheel
    COMMAND "${SLUICE_TEST_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/wheel_test.py")
  # With the same flags as this build, ccache has most of the wheel's objects.
  set_tests_properties(package.wheel PROPERTIES
    ENVIRONMENT "${environment};CMAKE_ARGS=-DSLUICE_WERROR=${SLUICE_WERROR}"
    LABELS package SKIP_RETURN_CODE 77 TIMEOUT 1800 COST 100)
endif()

foreach(name find_package pkg_config exports other_version fetch_content cpack examples)
  add_test(NAME package.${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check.sh" ${name})
  set_tests_properties(package.${name} PROPERTIES
    ENVIRONMENT "${environment}" LABELS package SKIP_RETURN_CODE 77 TIMEOUT 900 COST 60)
endforeach()
