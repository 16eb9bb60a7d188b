#pragma once

#include <cstddef>

#include "sluice/runtime_options.hpp"

namespace sluice::detail {

/// The defaults, and the meanings, are those of runtime_options.
struct copy_settings {
  unsigned transfer_threads = 0;
  std::size_t staging_bytes = std::size_t{64} << 20;
  wait_mode wait = wait_mode::adaptive;
  /// What 0 transfer threads mean. This many fill a PCIe 5 link from memory.
  unsigned default_threads = 8;
};

}  // namespace sluice::detail
