#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "sluice/detail/argument_kinds.hpp"
#include "sluice/detail/view_argument.hpp"

// The memory that a job works on. Each function takes a contiguous host range, a host_buffer, a
// device_buffer, a device_span, a mirrored array or a part of one, a managed_buffer, a
// managed_span, or the moved future of a job that returns a range or buffer. For a host_view or a
// device_view, the function gets a device_view in place of a span.
//
// An lvalue or a view is borrowed: leave it alive and alone until the job ends. Any other rvalue
// is moved into the job, which returns it if it writes to it. A job's result is what it returns,
// in the order of its arguments: nothing, one value, or a tuple.

namespace sluice {

/// Read by the job, whose function gets a span<const T>.
template <class R>
[[nodiscard]] auto in(R&& range) {
  return detail::argument_maker<std::remove_cvref_t<R>, detail::access::in>::make(
      std::forward<R>(range));
}

/// Read and written.
template <class R>
[[nodiscard]] auto inout(R&& range) {
  return detail::argument_maker<std::remove_cvref_t<R>, detail::access::inout>::make(
      std::forward<R>(range));
}

/// Written whole: elements that the job does not write come back with unspecified values.
template <class R>
  requires(!std::is_arithmetic_v<std::remove_cvref_t<R>>)
[[nodiscard]] auto out(R&& range) {
  return detail::argument_maker<std::remove_cvref_t<R>, detail::access::out>::make(
      std::forward<R>(range));
}

/// These three borrow `count` elements at `data`, which is host memory or device memory.
template <class T>
[[nodiscard]] detail::borrowed_range<const T> in(const T* data, std::size_t count) {
  return detail::borrow_pointer(data, count, detail::access::in);
}
template <class T>
[[nodiscard]] detail::borrowed_range<T> inout(T* data, std::size_t count) {
  static_assert(!std::is_const_v<T>, "an output cannot be const");
  return detail::borrow_pointer(data, count, detail::access::inout);
}
template <class T>
[[nodiscard]] detail::borrowed_range<T> out(T* data, std::size_t count) {
  static_assert(!std::is_const_v<T>, "an output cannot be const");
  return detail::borrow_pointer(data, count, detail::access::out);
}

/// A new std::vector<T> whose size only the kernel knows. The function gets a bounded_span<T>. If
/// the count ends above `capacity`, the job fails with errc::too_large.
template <class T>
[[nodiscard]] detail::counted_range<T> out_up_to(std::size_t capacity) {
  return {{}, capacity};
}

/// A new std::vector<T> that the job writes and returns.
template <class T>
[[nodiscard]] detail::new_range<std::vector<T>> out(std::size_t count) {
  return {{}, count};
}

/// A new device_buffer<T> that the job writes and returns. The data stays on the GPU.
template <class T>
[[nodiscard]] detail::new_range<device_buffer<T>> out_device(std::size_t count) {
  return {{}, count};
}

/// A new host_buffer<T> that the job writes and returns.
template <class T>
[[nodiscard]] detail::new_range<host_buffer<T>> out_pinned(std::size_t count) {
  return {{}, count};
}

/// Uninitialised device memory that lasts through all of the job's stages.
template <class T>
[[nodiscard]] detail::scratch_range<T> scratch(std::size_t count) {
  return {{}, count};
}

}  // namespace sluice
