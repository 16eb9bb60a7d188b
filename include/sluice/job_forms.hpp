#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "sluice/detail/standard.hpp"

namespace sluice {

namespace detail {
// Not std::is_trivially_copyable, which g++ 12 denies of a lambda once it has been put in a tuple
// or an optional.
template <class T>
inline constexpr bool is_plain_bytes =
    std::is_trivially_copy_constructible_v<T> && std::is_trivially_destructible_v<T>;
}  // namespace detail

/// The thread block of one job in the batch form.
struct batch_shape {
  unsigned lanes = 256;       ///< A multiple of 32, up to 1024.
  unsigned shared_bytes = 0;  ///< For lanes::shared(), up to 32 KiB.

  bool operator==(const batch_shape&) const = default;
};

template <class Kernel>
struct batched_function {
  Kernel kernel;
  batch_shape shape;
};

/// The batch form. `kernel` has a const SLUICE_KERNEL call operator that takes sluice::lanes and
/// then the job's arguments. Jobs with the same types, shape and priority that wait at the same
/// time share their copies and one launch, and end together.
template <class Kernel>
batched_function<Kernel> batched(Kernel kernel, batch_shape shape = {}) {
  static_assert(detail::is_plain_bytes<Kernel> && std::is_class_v<Kernel>,
                "a batch kernel is copied to the GPU: make it a trivially copyable struct");
  return {kernel, shape};
}

template <class... Stages>
struct staged_function {
  std::tuple<Stages...> stages;
};

/// A job of several functions, which all get the same arguments. Each is called once the GPU has
/// done what the one before it enqueued, so nothing waits in a hardware queue meanwhile.
template <class First, class... Rest>
staged_function<First, Rest...> stages(First first, Rest... rest) {
  return {{std::move(first), std::move(rest)...}};
}

template <class Function>
struct replayed_function {
  Function function;
};

/// Has what `function` enqueues captured as a CUDA graph, which later jobs launch without calling
/// it. Jobs share a graph only if their functions' captures, their plain arguments, their sizes
/// and the addresses of their borrowed device memory are all the same. Whatever else the function
/// reads on the host, through a pointer or a global, it reads only when it is captured.
template <class Function>
replayed_function<Function> replayed(Function function) {
  static_assert(detail::is_plain_bytes<Function>,
                "a replayed function is told from others by its bytes, so it must be trivially "
                "copyable: capture plain values and pointers only");
  // A reference member is the usual reason for that. typed_job refuses stages() itself.
  static_assert(
      std::is_standard_layout_v<Function> || requires { function.stages; },
      "a replayed function must not capture by reference, since a replay would miss a "
      "change: capture the value, or a pointer to what never changes");
  return {function};
}

struct dynamic_batch_options {
  /// Most rows in one batch.
  std::size_t largest_batch = 64;
  /// How long a batch that is not full waits for more rows, from its first.
  std::chrono::microseconds longest_delay{0};
  /// While this many batches run, one that is not full goes on gathering rows.
  unsigned running_batches = 2;
  /// Rows of zeros fill a batch up to a multiple of this, so that replayed() meets few shapes.
  unsigned pad_to = 1;

  bool operator==(const dynamic_batch_options&) const = default;
};

template <class Function>
struct dynamic_batch_function {
  Function function;
  dynamic_batch_options options;
};

/// Dynamic batching: each job is one row, and `function` is called once for the rows that wait at
/// the same time. Each host or scratch argument then spans all those rows, one behind the other;
/// job_context::rows() counts them. Rows share a batch only if their functions' captures, options,
/// priority, plain arguments, sizes and device memory are the same.
template <class Function>
dynamic_batch_function<Function> dynamic_batch(Function function,
                                               dynamic_batch_options options = {}) {
  static_assert(detail::is_plain_bytes<Function>,
                "a function for dynamic batches is told from others by its bytes, so it must be "
                "trivially copyable: capture plain values, pointers and references only");
  return {function, options};
}

}  // namespace sluice
