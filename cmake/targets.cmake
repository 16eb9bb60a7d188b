# Settings that every target of the project shares.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
  # Programs find the libraries relative to themselves, so a built tree can be moved.
  set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
  set(CMAKE_BUILD_RPATH "$ORIGIN/../lib")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(gettid unistd.h SLUICE_HAVE_GETTID)
if(NOT SLUICE_HAVE_GETTID)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include \"${CMAKE_CURRENT_LIST_DIR}/old_glibc.hpp\">")
endif()

if(SLUICE_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${SLUICE_SANITIZE}>"
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options("-fsanitize=${SLUICE_SANITIZE}")
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # As g++ does. A library that is loaded into another's program needs the runtime to be shared.
    execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-runtime-dir
      OUTPUT_VARIABLE runtimes OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(NOT SLUICE_BUILD_FUZZERS)  # libFuzzer needs the static one.
      add_link_options(-shared-libsan "LINKER:-rpath,${runtimes}")
    endif()
    if(SLUICE_SANITIZE MATCHES undefined)
      # The checks that g++ has. `function` refuses a C function whose handles are declared as void*.
      add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fno-sanitize=function>"
        "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=vptr;-fno-sanitize-recover=vptr>")
      add_link_options(-fsanitize=vptr)
    endif()
  endif()
endif()

# Lets ccache serve the objects of src/ to a checkout in another folder, such as pip's. The tests
# keep their absolute paths, which the doctor reads from them.
function(sluice_share_objects target)
  string(FIND "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src/" position)
  if(PROJECT_IS_TOP_LEVEL AND position EQUAL 0 AND CMAKE_CXX_COMPILER_LAUNCHER MATCHES "ccache$")
    set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER
      env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" ${CMAKE_CXX_COMPILER_LAUNCHER})
  endif()
endfunction()

# Gives `target` the project's compiler settings.
function(sluice_warnings target)
  sluice_share_objects(${target})
  # The presets compile a target's C++ files together, since most of the time goes on headers.
  # Newer versions of CMake would join the CUDA files too, which share kernel names.
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wpedantic;-Wno-missing-field-initializers>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
  # clang 19 blames every std::stable_sort for a deprecated call within libstdc++ 12.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-deprecated-declarations>")
  if(SLUICE_WERROR)
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>"
      "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
  endif()
endfunction()

# sluice_add_part(NAME SOURCES ... [USES ...]) makes a folder of src/ the static library
# sluice_NAME. Its headers are included as "NAME/header.hpp".
function(sluice_add_part name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_library(sluice_${name} STATIC ${arg_SOURCES})
  target_include_directories(sluice_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(sluice_${name} PUBLIC ${arg_USES})
  set_target_properties(sluice_${name} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  sluice_warnings(sluice_${name})
endfunction()
