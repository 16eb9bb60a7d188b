#pragma once

#include <type_traits>

#include "sluice/detail/argument_kinds.hpp"
#include "sluice/views.hpp"

// A host_view or device_view as the argument of a job.

namespace sluice::detail {

/// Throws errc::invalid_argument if rows or slices overlap, or the size overflows.
SLUICE_API void check_view_argument(extent shape, pitch steps, std::size_t element_bytes);

template <class T, bool OnDevice, access Mode>
struct view_argument : argument_base {
  static constexpr bool borrows = true;

  void resolve() const { check_view_argument(whole.shape(), whole.pitches(), sizeof(T)); }
  argument describe() const {
    argument described;
    described.data = const_cast<void*>(static_cast<const void*>(whole.data()));
    described.bytes = reach_bytes(whole.shape(), on_device(nullptr).pitches(), sizeof(T));
    described.mode = Mode;
    described.where = OnDevice ? place::foreign_device : place::host;
    if (!OnDevice) described.gaps = &gaps;
    return described;
  }
  device_view<T> view(const argument& described) const { return on_device(described.on_device); }
  void write_identity(std::string& identity) const {
    detail::append_identity(identity, on_device(nullptr));
  }

  /// A host view has no gaps there.
  device_view<T> on_device(void* data) const {
    return {static_cast<T*>(data), whole.shape(), OnDevice ? whole.pitches() : pitch{}};
  }

  basic_view<T, OnDevice> whole;
  row_gaps gaps;
};

template <class T, bool OnDevice, access Mode>
struct argument_maker<basic_view<T, OnDevice>, Mode> {
  static_assert(!writes(Mode) || !std::is_const_v<T>, "an output cannot be const");

  static view_argument<std::conditional_t<writes(Mode), T, const T>, OnDevice, Mode> make(
      basic_view<T, OnDevice> given) {
    const extent shape = given.shape();
    const pitch steps = given.pitches();
    return {
        {},
        given,
        {bytes_of<T>(shape.width), shape.height, shape.depth, steps.row_bytes, steps.slice_bytes}};
  }
};

}  // namespace sluice::detail
