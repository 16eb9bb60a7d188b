sluice_add_part(driver
  SOURCES
    box.cpp checked_calls.cpp choice.cpp address_map.cpp host/host_driver.cpp
    host/host_stream.cpp
  USES sluice_system)

if(SLUICE_HAVE_CUDA_HEADERS)
  target_sources(sluice_driver PRIVATE
    cuda/api.cpp cuda/copies.cpp cuda/cuda_driver.cpp cuda/graphs.cpp cuda/memory_source.cpp)
  # Headers only: the driver is loaded at run time.
  target_include_directories(sluice_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(sluice_driver PRIVATE ${CMAKE_DL_LIBS})
else()
  target_sources(sluice_driver PRIVATE cuda/left_out.cpp)
  sluice_left_out("the library's CUDA back end")
endif()
