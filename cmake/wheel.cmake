# What differs when pip builds the project. pyproject.toml has the rest.

if(NOT TARGET sluice_recorder OR NOT TARGET sluice_dropin)
  message(FATAL_ERROR "The wheel needs x86_64 or aarch64, and CUDA's headers with CUPTI's. "
    "With --no-build-isolation, first install what [build-system] requires in pyproject.toml.")
endif()

# A wheel holds no symbolic links, so the library is one file, named as its soname.
set_property(TARGET sluice PROPERTY VERSION)
# Python may have loaded an older C++ library than the compiler's, as conda's often has.
target_link_options(sluice PRIVATE -static-libstdc++ "LINKER:--as-needed,--gc-sections,-z,defs")
# The command's libraries may be in a conda environment, where the loader does not look.
set_target_properties(sluice_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
# conda's compiler adds a folder to the run path. Were CMake's part empty, it would mean the
# working directory.
set_target_properties(sluice sluice_command sluice_recorder sluice_dropin PROPERTIES
  INSTALL_RPATH "$ORIGIN")
