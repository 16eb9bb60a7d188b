#pragma once

#include <cstddef>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "sluice/buffer.hpp"
#include "sluice/detail/identity.hpp"
#include "sluice/detail/job.hpp"
#include "sluice/detail/standard.hpp"
#include "sluice/future.hpp"

// What in(), out() and their kin return. A job keeps these objects until it ends.

namespace sluice::detail {

/// The base of every argument, with the defaults of what a job asks of one. Each also has
/// `argument describe() const`, and `view(const argument&)` for what the function gets.
struct argument_base {
  static constexpr bool borrows = false;
  /// Whether describe() is only an estimate until the jobs from add_dependencies() have ended.
  static constexpr bool depends = false;
  static constexpr bool owns_only_a_vector = false;
  static constexpr bool is_counted = false;

  void add_dependencies(std::vector<job_handle>& /*after*/) {}
  /// Called with the new job, before it is submitted, for dependencies that later jobs build on.
  void enrol(job& /*record*/) {}
  /// Called once those jobs have succeeded.
  void resolve() {}
  /// Called once the job is admitted.
  void provide(argument& /*described*/, output_source& /*source*/) {}
  /// Appends what the function gets that describe() does not tell.
  void write_identity(std::string& /*identity*/) const {}
  /// Called for a counted output, once the kernels have ended.
  void fit(argument& /*described*/, std::size_t /*count*/) {}
  /// Called if the job has succeeded, for what it adds to the result.
  void take() {}
};

template <class T>
struct span_argument : argument_base {
  static_assert(std::is_trivially_copyable_v<T>,
                "elements are copied as bytes, so they must be trivially copyable");
  static_assert(alignof(T) <= 64, "arguments are aligned to 64 bytes");

  static span<T> view(const argument& described) {
    return {static_cast<T*>(described.on_device), described.bytes / sizeof(T)};
  }
};

template <class R>
inline constexpr bool is_plain_vector = false;
template <class T>
inline constexpr bool is_plain_vector<std::vector<T>> = !std::is_same_v<T, bool>;

/// The element type and the place of whatever can be an argument.
template <class R>
struct memory_traits;

template <class R>
  requires(!is_plain_vector<R>) && std::ranges::contiguous_range<R>
struct memory_traits<R> {
  using element = std::remove_reference_t<std::ranges::range_reference_t<R>>;
  static constexpr place where = place::host;
};

// The same for the usual range, without the cost of checking the concept.
template <class R>
  requires is_plain_vector<R>
struct memory_traits<R> {
  using element = typename R::value_type;
  static constexpr place where = place::host;
};

template <class T>
struct memory_traits<host_buffer<T>> {
  using element = T;
  static constexpr place where = place::pinned;
};

template <class T>
struct memory_traits<device_buffer<T>> {
  using element = T;
  static constexpr place where = place::device;
};

template <class T>
struct memory_traits<device_span<T>> {
  using element = T;
  static constexpr place where = place::foreign_device;
};

template <class R>
using traits_of = memory_traits<std::remove_cvref_t<R>>;

template <class R>
concept memory_range = requires { traits_of<R>::where; };

template <class R>
inline constexpr bool is_buffer =
    traits_of<R>::where == place::pinned || traits_of<R>::where == place::device ||
    traits_of<R>::where == place::managed;

template <class R>
using pointee_of = std::remove_pointer_t<decltype(std::data(std::declval<R&>()))>;

/// Whether R only refers to memory, so that a temporary one leaves nothing dangling.
template <class R>
inline constexpr bool only_refers = std::ranges::enable_borrowed_range<std::remove_cvref_t<R>> ||
                                    traits_of<R>::where == place::foreign_device;

template <class R, access Mode>
using element_for = std::conditional_t<writes(Mode), typename traits_of<R>::element,
                                       const typename traits_of<R>::element>;

template <class R>
argument describe_range(const R& range, access mode) {
  argument described{.mode = mode, .where = traits_of<R>::where};
  described.bytes = bytes_of<typename traits_of<R>::element>(std::size(range));
  described.data = const_cast<void*>(static_cast<const void*>(std::data(range)));
  if constexpr (traits_of<R>::where == place::device || traits_of<R>::where == place::pinned) {
    described.device = range.storage().device;
  }
  if constexpr (traits_of<R>::where == place::foreign_managed) {
    described.stays_on_device = range.stays_on_device();
  }
  return described;
}

template <class T>
struct plain_value : argument_base {
  static_assert(std::is_trivially_copyable_v<T>,
                "a plain argument must be trivially copyable: wrap a range or buffer in "
                "sluice::in, out or inout, and capture anything else in the function");

  explicit plain_value(const T& given) : value(given) {}
  argument describe() const { return {}; }
  T view(const argument& /*described*/) const { return value; }
  void write_identity(std::string& identity) const { detail::append_identity(identity, value); }

  T value;
};

template <class T>
struct borrowed_range : span_argument<T> {
  static constexpr bool borrows = true;

  argument describe() const { return described; }

  argument described;
};

template <class T>
borrowed_range<T> borrow_pointer(T* data, std::size_t count, access mode) {
  argument described = describe_range(std::span<T>(), mode);
  described.data = const_cast<void*>(static_cast<const void*>(data));
  described.bytes = bytes_of<T>(count);
  described.is_raw_pointer = true;
  return {{}, described};
}

template <class T>
struct borrowed_buffer : borrowed_range<T> {
  shared_owner<void> kept;
};

template <class R, access Mode>
struct owned_range : span_argument<element_for<R, Mode>> {
  static constexpr bool owns_only_a_vector = is_plain_vector<R>;

  argument describe() const {
    argument described = describe_range(range, Mode);
    described.is_owned = true;
    return described;
  }
  auto take() {
    if constexpr (writes(Mode)) return std::move(range);
  }

  R range;
};

/// The result of another job, which this one waits for and then owns.
template <class R, access Mode>
struct awaited_range : owned_range<R, Mode> {
  static constexpr bool depends = true;

  void add_dependencies(std::vector<job_handle>& after) { after.push_back(source.handle()); }
  void resolve() { this->range = source.get(); }
  argument describe() const {
    argument described = owned_range<R, Mode>::describe();
    if (source.valid()) described.bytes = source.handle().record().result_bytes;
    return described;
  }

  future<R> source;
};

template <class R>
struct new_range : owned_range<R, access::out> {
  using element = typename traits_of<R>::element;

  argument describe() const {
    return {.bytes = bytes_of<element>(count),
            .mode = access::out,
            .where = traits_of<R>::where,
            .is_new = true,
            .is_owned = true};
  }
  void provide(argument& described, output_source& source) {
    if constexpr (is_buffer<R>) {
      const bool on_device = traits_of<R>::where == place::device;
      this->range =
          R(source.take(on_device ? memory_kind::device : memory_kind::pinned, described.bytes),
            count);
    } else {
      this->range.resize(count);
    }
    described.data = this->range.data();
  }

  std::size_t count = 0;
};

template <class T>
struct counted_range : owned_range<std::vector<T>, access::out> {
  static constexpr bool is_counted = true;

  argument describe() const {
    argument described;
    described.bytes = bytes_of<T>(capacity);
    described.mode = access::out;
    described.where = place::host;
    described.is_new = described.is_owned = true;
    described.counted_element_bytes = sizeof(T);
    return described;
  }
  static bounded_span<T> view(const argument& described) {
    return {static_cast<T*>(described.on_device), described.bytes / sizeof(T),
            static_cast<unsigned long long*>(described.count_on_device)};
  }
  void fit(argument& described, std::size_t count) {
    this->range.resize(count);
    described.data = this->range.data();
  }

  std::size_t capacity = 0;
};

template <class T>
struct scratch_range : span_argument<T> {
  argument describe() const { return {nullptr, bytes_of<T>(count), access::out, place::scratch}; }

  std::size_t count = 0;
};

/// Makes the argument for an R&& that is used in that mode. A new kind of memory specialises it.
template <class Plain, access Mode>
struct argument_maker {
  template <class R>
  static auto make(R&& range) {
    static_assert(memory_range<R>,
                  "an argument is a contiguous range, a buffer, a device_span or a future of one");
    static_assert(!writes(Mode) || !std::is_const_v<pointee_of<R>>, "an output cannot be const");
    if constexpr (!std::is_lvalue_reference_v<R> && !only_refers<R>) {
      static_assert(!std::is_const_v<R>, "a const temporary can be neither borrowed nor moved in");
      return owned_range<Plain, Mode>{{}, std::forward<R>(range)};
    } else if constexpr (is_buffer<R>) {
      return borrowed_buffer<element_for<R, Mode>>{{{}, describe_range(range, Mode)},
                                                   range.storage().memory};
    } else {
      return borrowed_range<element_for<R, Mode>>{{}, describe_range(range, Mode)};
    }
  }
};

template <class R, access Mode>
struct argument_maker<future<R>, Mode> {
  static awaited_range<R, Mode> make(future<R>&& source) { return {{}, std::move(source)}; }
};

template <class T, access Mode>
struct argument_maker<span<T>, Mode> {
  static_assert(sizeof(T) == 0,
                "sluice::span is for kernels: use std::span for host memory, and "
                "sluice::device_span for device memory");
};

/// What a job keeps for an argument given to submit().
template <class A>
using stored_argument = std::conditional_t<std::is_base_of_v<argument_base, std::decay_t<A>>,
                                           std::decay_t<A>, plain_value<std::decay_t<A>>>;

}  // namespace sluice::detail
