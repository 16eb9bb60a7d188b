#pragma once

#include <string>
#include <type_traits>

namespace sluice::detail {

/// Appends the bytes of `value`, by which two jobs' functions and plain arguments are compared.
template <class T>
void append_identity([[maybe_unused]] std::string& identity, [[maybe_unused]] T value) {
  if constexpr (!std::is_empty_v<T>) {
    // Without this, equal values may differ in their padding, which costs speed alone.
#if __has_builtin(__builtin_clear_padding) && !defined(__CUDA_ARCH__)
    __builtin_clear_padding(&value);
#endif
    identity.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
}

}  // namespace sluice::detail
