sluice_add_part(system
  SOURCES byte_text.cpp core_spread.cpp error.cpp failure.cpp futex.cpp limits.cpp open_files.cpp
    placement.cpp process.cpp shared_owner.cpp threads.cpp
  USES sluice_headers Threads::Threads)
