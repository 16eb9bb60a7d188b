pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

sluice_add_part(trace
  SOURCES api.cpp recording_reader.cpp recording_writer.cpp run.cpp run_builder.cpp
    sightings.cpp status.cpp windows.cpp
  USES PkgConfig::zstd)
# The recorder uses neither. In one object with the rest, they would bring libzstd into programs.
set_source_files_properties(recording_reader.cpp recording_writer.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
