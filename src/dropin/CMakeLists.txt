# The library that `sluice run` preloads.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  return()
endif()
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

# What calls no driver, which the unit tests link too.
sluice_add_part(dropin_logic
  SOURCES block_cache.cpp copy_request.cpp page_filler.cpp wait_habit.cpp
  USES sluice_driver sluice_executor)
target_include_directories(sluice_dropin_logic SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

add_library(sluice_dropin MODULE
  captures.cpp contexts.cpp dlsym_entry.cpp enqueuing.cpp hooks.cpp lookup.cpp observer.cpp
  pointers.cpp process.cpp real_driver.cpp sections.cpp staging.cpp statistics.cpp streams.cpp
  trimmer.cpp
  remedies/copies.cpp remedies/deferred_free.cpp remedies/one_context.cpp remedies/pool.cpp
  remedies/release_in_children.cpp remedies/waits.cpp)
target_link_libraries(sluice_dropin PRIVATE
  sluice_dropin_logic sluice_copy fmt::fmt-header-only nlohmann_json::nlohmann_json
  ${CMAKE_DL_LIBS})
set_source_files_properties(dlsym_entry.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

# It goes into every process of a job, so it brings its own C++ library, links no CUDA library and
# exports only the hooks.
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_options(sluice_dropin PRIVATE
  "LINKER:--version-script=${exports},-Bsymbolic,--as-needed,--gc-sections,-z,nodelete")
if(NOT SLUICE_SANITIZE)
  target_link_options(sluice_dropin PRIVATE -static-libstdc++ "LINKER:-z,defs")
endif()
set_target_properties(sluice_dropin PROPERTIES OUTPUT_NAME sluice-run LINK_DEPENDS "${exports}"
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
sluice_warnings(sluice_dropin)

if(SLUICE_INSTALL)
  install(TARGETS sluice_dropin LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/sluice" COMPONENT cli)
endif()
