#pragma once

#include <cstddef>
#include <type_traits>

#include "sluice/detail/argument_kinds.hpp"
#include "sluice/detail/standard.hpp"

namespace sluice {

/// A size in elements.
struct extent {
  std::size_t width = 0;
  std::size_t height = 1;
  std::size_t depth = 1;

  bool operator==(const extent&) const = default;
};

/// A place in elements.
struct position {
  std::size_t x = 0;
  std::size_t y = 0;
  std::size_t z = 0;

  bool operator==(const position&) const = default;
};

/// From the start of one row, or slice, to the start of the next. 0 means that there is no gap.
struct pitch {
  std::size_t row_bytes = 0;
  std::size_t slice_bytes = 0;

  bool operator==(const pitch&) const = default;
};

namespace detail {

/// `given`, with its zeros filled in.
constexpr pitch filled_in(pitch given, extent size, std::size_t element_bytes) {
  if (given.row_bytes == 0) given.row_bytes = saturating_product(size.width, element_bytes);
  if (given.slice_bytes == 0) given.slice_bytes = saturating_product(given.row_bytes, size.height);
  return given;
}

/// From the first byte to the end of the last, or `overflowed`.
constexpr std::size_t reach_bytes(extent size, pitch steps, std::size_t element_bytes) {
  if (size.width == 0 || size.height == 0 || size.depth == 0) return 0;
  return saturating_sum(saturating_sum(saturating_product(size.depth - 1, steps.slice_bytes),
                                       saturating_product(size.height - 1, steps.row_bytes)),
                        saturating_product(size.width, element_bytes));
}

constexpr bool is_on_device(place where) {
  return where == place::device || where == place::foreign_device || is_managed(where);
}

}  // namespace detail

/// Borrows a flat, 2D or 3D block of memory whose rows and slices may have gaps between them. Use
/// it as host_view or device_view. A kernel may take a device_view by value.
template <class T, bool OnDevice>
class basic_view {
  static_assert(std::is_trivially_copyable_v<T>,
                "elements are copied as bytes, so they must be trivially copyable");

 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;

  constexpr basic_view() = default;
  constexpr basic_view(T* data, extent shape, pitch steps = {})
      : data_(data), shape_(shape), pitch_(detail::filled_in(steps, shape, sizeof(T))) {}

  /// Over a range, buffer or device_span. Throws errc::invalid_argument if that is too small.
  template <detail::memory_range R>
    requires(detail::is_on_device(detail::traits_of<R>::where) == OnDevice &&
             std::is_convertible_v<detail::pointee_of<R> (*)[], T (*)[]> &&
             (std::is_lvalue_reference_v<R> || detail::only_refers<R>))
  basic_view(R&& range, extent shape, pitch steps = {})
      : basic_view(std::data(range), shape, steps) {
    if (detail::reach_bytes(shape_, pitch_, sizeof(T)) > detail::bytes_of<T>(std::size(range))) {
      throw error(errc::invalid_argument, "the view reaches past the end of its range");
    }
  }

  template <class U>
    requires std::is_same_v<const U, T>
  constexpr basic_view(basic_view<U, OnDevice> other)
      : basic_view(other.data(), other.shape(), other.pitches()) {}

  SLUICE_KERNEL constexpr T* data() const { return data_; }
  SLUICE_KERNEL constexpr extent shape() const { return shape_; }
  /// With the zeros filled in.
  SLUICE_KERNEL constexpr pitch pitches() const { return pitch_; }

  /// The first element of a row. It is not checked.
  SLUICE_KERNEL T* row(std::size_t y, std::size_t z = 0) const {
    using byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
    return reinterpret_cast<T*>(reinterpret_cast<byte*>(data_) + z * pitch_.slice_bytes +
                                y * pitch_.row_bytes);
  }

  /// A rectangle or box within this one, or else errc::invalid_argument.
  basic_view subview(position first, extent shape) const {
    const auto fits = [](std::size_t at, std::size_t count, std::size_t all) {
      return at <= all && count <= all - at;
    };
    if (!fits(first.x, shape.width, shape_.width) || !fits(first.y, shape.height, shape_.height) ||
        !fits(first.z, shape.depth, shape_.depth)) {
      throw error(errc::invalid_argument, "the subview does not lie within the view");
    }
    return {row(first.y, first.z) + first.x, shape, pitch_};
  }

 private:
  T* data_ = nullptr;
  extent shape_{};
  pitch pitch_{};
};

/// Host memory, pinned or not.
template <class T>
using host_view = basic_view<T, false>;

template <class T>
using device_view = basic_view<T, true>;

}  // namespace sluice
