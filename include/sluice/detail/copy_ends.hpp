#pragma once

#include <array>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "sluice/copy_policy.hpp"
#include "sluice/detail/standard.hpp"
#include "sluice/file.hpp"
#include "sluice/views.hpp"

// The untyped description of a copy, through which the templates and the compiled library meet.

namespace sluice::detail {

struct copy_end {
  void* data = nullptr;
  extent shape{};
  pitch steps{};
  bool is_on_device = false;
  /// A range has no shape of its own, and takes that of the other end.
  bool is_flat = false;
  /// In place of `data`. The order keeps it.
  const file_range* file = nullptr;
};

struct copy_piece {
  copy_end to;
  copy_end from;
  std::size_t element_bytes = 1;
};

struct copy_order {
  std::vector<copy_piece> pieces;
  /// Buffers, file ranges, and ranges that were moved in.
  std::vector<shared_owner<void>> kept;
  bool borrows = false;
  bool owns_ranges = false;
};

/// An order of one piece, which is made without the heap (copy.small).
struct lone_piece {
  copy_piece piece;
  std::array<const shared_owner<void>*, 2> kept{};  ///< Either may be null.
  bool borrows = true;
};

/// A job for submit_job(). Without a policy it takes the runtime's.
SLUICE_API job* new_copy(const job_options& options, copy_order order,
                         std::optional<copy_policy> policy);
/// Submits that job, or makes a small copy on this thread.
SLUICE_API job_handle submit_copy(runtime& gpu, const job_options& options, copy_order&& order,
                                  std::optional<copy_policy> policy);
/// The same for two ends that are borrowed.
SLUICE_API job_handle submit_copy(runtime& gpu, const job_options& options, const lone_piece& only,
                                  std::optional<copy_policy> policy);

template <class R>
struct end_traits {
  static_assert(memory_range<R>,
                "an end of a copy is a contiguous range, a buffer, a device_span, a view or a "
                "file_range");
  static constexpr bool is_view = false;
  static constexpr bool on_device = is_on_device(traits_of<R>::where);
};

template <class T, bool OnDevice>
struct end_traits<basic_view<T, OnDevice>> {
  static constexpr bool is_view = true;
  static constexpr bool on_device = OnDevice;
};

template <class R>
using end_traits_of = end_traits<std::remove_cvref_t<R>>;

template <class R>
constexpr bool is_moved_in() {
  if constexpr (end_traits_of<R>::is_view) {
    return false;
  } else {
    return !std::is_lvalue_reference_v<R> && !only_refers<R>;
  }
}

template <class R>
copy_end describe_end(const R& memory) {
  copy_end end{.data = const_cast<void*>(static_cast<const void*>(std::data(memory))),
               .is_on_device = end_traits<R>::on_device};
  if constexpr (end_traits<R>::is_view) {
    end.shape = memory.shape();
    end.steps = memory.pitches();
  } else {
    end.shape = {std::size(memory)};
    end.is_flat = true;
  }
  return end;
}

/// Null unless it is a buffer.
template <class R>
const shared_owner<void>* owner_of([[maybe_unused]] const R& memory) {
  if constexpr (!end_traits<R>::is_view) {
    if constexpr (is_buffer<R>) return &memory.storage().memory;
  }
  return nullptr;
}

template <class R>
copy_end adopt_end(copy_order& order, R&& memory) {
  if constexpr (is_moved_in<R>()) {
    static_assert(!std::is_const_v<R>, "a const temporary can be neither borrowed nor moved in");
    R* const owned = new R(std::forward<R>(memory));
    order.kept.push_back(shared_owner<void>::adopt(owned));
    order.owns_ranges = true;
    return describe_end(*owned);
  } else {
    order.borrows = true;
    if (const shared_owner<void>* const owner = detail::owner_of(memory))
      order.kept.push_back(*owner);
    return describe_end(memory);
  }
}

/// The end for a file whose other end has that shape.
SLUICE_API copy_end adopt_file(copy_order& order, const file_range& range, extent shape);

template <class R>
concept file_end = std::is_same_v<std::remove_cvref_t<R>, file_range>;

template <class R>
copy_end adopt_partner_of_file(copy_order& order, R&& memory) {
  static_assert(end_traits_of<R>::on_device,
                "the other end of a file must be device memory: a device_buffer, span or view");
  static_assert(std::is_trivially_copyable_v<pointee_of<R>>,
                "elements are copied as bytes, so they must be trivially copyable");
  return adopt_end(order, std::forward<R>(memory));
}

template <class To, file_end From>
void add_piece(copy_order& order, To&& to, From&& from) {
  static_assert(!is_moved_in<To>(), "the target of a copy cannot be a temporary");
  static_assert(!std::is_const_v<pointee_of<To>>, "the target of a copy cannot be const");
  const copy_end target = adopt_partner_of_file(order, std::forward<To>(to));
  order.pieces.push_back({target, adopt_file(order, from, target.shape), sizeof(pointee_of<To>)});
}

template <file_end To, class From>
  requires(!file_end<From>)
void add_piece(copy_order& order, To&& to, From&& from) {
  const copy_end source = adopt_partner_of_file(order, std::forward<From>(from));
  order.pieces.push_back({adopt_file(order, to, source.shape), source, sizeof(pointee_of<From>)});
}

template <class To, class From>
constexpr void check_ends() {
  static_assert(end_traits_of<To>::on_device || end_traits_of<From>::on_device,
                "one end of a copy must be device memory: a device_buffer, span or view");
  static_assert(!is_moved_in<To>(), "the target of a copy cannot be a temporary");
  static_assert(!std::is_const_v<pointee_of<To>>, "the target of a copy cannot be const");
  static_assert(std::is_same_v<pointee_of<To>, std::remove_const_t<pointee_of<From>>>,
                "both ends of a copy must have the same element type");
  static_assert(std::is_trivially_copyable_v<pointee_of<To>>,
                "elements are copied as bytes, so they must be trivially copyable");
}

template <class To, class From>
void add_piece(copy_order& order, To&& to, From&& from) {
  check_ends<To, From>();
  order.pieces.push_back({adopt_end(order, std::forward<To>(to)),
                          adopt_end(order, std::forward<From>(from)), sizeof(pointee_of<To>)});
}

template <class To, class From>
concept borrowed_ends = !file_end<To> && !file_end<From> && !is_moved_in<From>();

template <class To, class From>
lone_piece borrow_piece(To&& to, From&& from) {
  check_ends<To, From>();
  return {{describe_end(to), describe_end(from), sizeof(pointee_of<To>)},
          {detail::owner_of(to), detail::owner_of(from)}};
}

}  // namespace sluice::detail
