# What the library's tests share. They link its parts, so as to reach the driver interface.
add_library(sluice_test_support STATIC scripted_driver.cpp support.cpp)
target_include_directories(sluice_test_support PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(sluice_test_support PUBLIC sluice_runtime GTest::gtest)
# Optimising GoogleTest's macros takes far longer than the tests do.
target_compile_options(sluice_test_support PUBLIC "$<$<COMPILE_LANGUAGE:CXX>:-O0>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O0>")
# So does link-time optimisation of the parts for each test. It stays on if the whole build asks for
# it, since the tests' own objects then hold no ordinary code.
string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
if(NOT (CMAKE_INTERPROCEDURAL_OPTIMIZATION OR CMAKE_INTERPROCEDURAL_OPTIMIZATION_${config}
    OR "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${config}}" MATCHES -flto))
  target_link_options(sluice_test_support INTERFACE "$<HOST_LINK:-fno-lto>")
endif()
sluice_warnings(sluice_test_support)

add_library(sluice_test_properties INTERFACE)
target_link_libraries(sluice_test_properties INTERFACE sluice_test_support sluice_property_runner)
