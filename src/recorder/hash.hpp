// The hash by which the recorder knows a stack again.
#pragma once

#include <cstdint>

namespace sluice::recorder {

[[nodiscard]] inline std::uint64_t mixed(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e37'79b9'7f4a'7c15;
  return hash ^ hash >> 32;
}

}  // namespace sluice::recorder
