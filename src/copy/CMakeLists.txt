sluice_add_part(copy
  SOURCES
    channel.cpp chunk.cpp copy_engine.cpp copy_file.cpp cutter.cpp inline_copier.cpp
    staging_pool.cpp stream_copier.cpp tuning.cpp
  USES sluice_device)
