#pragma once

#include <new>

namespace sluice::detail {

/// A CUresult or cudaError_t, whose numbers agree wherever the library looks at them. Any other
/// number may occur too.
enum class status : int {
  ok = 0,
  invalid_value = 1,
  out_of_memory = 2,
  deinitialized = 4,
  not_ready = 600,
  illegal_address = 700,
  already_pinned = 712,
  not_pinned = 713,
  not_supported = 801,
  capture_unsupported = 900,
  capture_invalidated = 901,
  unknown = 999,
  // These two come only from the host back end.
  host_work_failed = -1,
  no_thread = -2,
  capture_uses_pageable = -3,  ///< See driver::end_capture().
};

/// For a driver's calls that use the heap.
template <class Call>
status without_throwing(const Call& call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return status::out_of_memory;
  }
}

/// Whether the context is unusable from now until the process restarts.
constexpr bool poisons_context(status result) {
  const int code = static_cast<int>(result);
  constexpr int uncorrectable_ecc = 214;
  return code == uncorrectable_ecc || code == 226 || code == 700 || code == 702 || code == 710 ||
         (code >= 714 && code <= 719) || code == 721 || code == 810 || code == 911;
}

}  // namespace sluice::detail
