#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>
#include <typeindex>

#include "sluice/detail/sizes.hpp"
#include "sluice/detail/standard.hpp"
#include "sluice/span.hpp"

namespace sluice {

namespace detail {
class launcher;
}

/// For job_context::cached().
struct cache_options {
  /// About how much device memory the object takes for itself. It counts against
  /// runtime_options::cache_bytes.
  std::size_t device_bytes = 0;
  /// Whether another job may use the object once this job's function has returned for the last
  /// time, while the GPU still runs its work. That holds for a handle or plan that is given its
  /// stream and workspace at each use. Otherwise the object is the job's until the job ends.
  bool is_free_once_enqueued = false;
};

/// The first argument of a job function. It converts to cudaStream_t, so a function that needs
/// nothing else can take that. Valid only until the function returns, and on its thread.
class SLUICE_API job_context {
 public:
  explicit job_context(detail::launcher& of) noexcept : launcher_(&of) {}

  /// The job's stream. Throws errc::unsupported on the host back end, which has none.
  CUstream_st* stream() const;
  operator CUstream_st*() const { return stream(); }
  bool on_gpu() const noexcept;
  bool operator==(const job_context&) const = default;

  /// Device memory that lasts until the job ends. It never waits: with the budget full it throws
  /// errc::out_of_memory. A sluice::scratch argument is reserved ahead, and cannot fail so.
  template <class T>
  span<T> scratch(std::size_t count) const {
    return {static_cast<T*>(allocate(detail::bytes_of<T>(count))), count};
  }

  /// Lets later calls of scratch() reuse the memory that this points into. Work that is already on
  /// the job's stream may still use it.
  void recycle(const void* scratch_memory) const noexcept;

  /// A work area for a library, which lasts until the job ends. Every call may give the same
  /// memory, so leave nothing in it from one library call to the next. It is taken beside the
  /// budget, within runtime_options::cache_bytes; if that is full, it is taken as scratch() is.
  span<std::byte> workspace(std::size_t bytes) const;
  /// Likewise, but empty if runtime_options::cache_bytes is full.
  span<std::byte> try_workspace(std::size_t bytes) const;

  /// A T from the runtime's cache, such as a library's handle or plan, for this job alone. `key`
  /// is text, or a value without padding. `make()` is called if no T with that key is free and
  /// waiting for one has cost more than making one. The least recently used objects are destroyed
  /// when the cache is full, and by runtime::trim(), once the GPU is done with their jobs.
  template <class T, class Key, class Make>
  T& cached(const Key& key, Make&& make, cache_options how = {}) const {
    std::string_view bytes;
    if constexpr (std::is_convertible_v<const Key&, std::string_view>) {
      bytes = key;
    } else {
      static_assert(std::has_unique_object_representations_v<Key>,
                    "a key is compared by its bytes: use text, integers, or a struct or std::array "
                    "of integers with no padding");
      bytes = {reinterpret_cast<const char*>(&key), sizeof(Key)};
    }
    const auto make_shared = [&make] { return owner::adopt(new T(make())); };
    return *static_cast<T*>(take_cached(typeid(T), bytes, make_shared, how));
  }

  /// How many rows the arguments of a dynamic_batch() hold, padding included. Else 1.
  std::size_t rows() const noexcept;

  /// Calls this stage again once the work that it has enqueued is done. No thread or hardware
  /// queue is held in between.
  void repeat() const;

  /// The stream's own T, made by `make()` when first asked for. One job uses it at a time, and it
  /// is destroyed with the runtime. There may be one for every stream, so prefer cached().
  template <class T, class Make>
  T& per_stream(Make&& make) const {
    owner& slot = local(typeid(T));
    if (!slot) slot = owner::adopt(new T(std::forward<Make>(make)()));
    return *static_cast<T*>(slot.get());
  }

  /// On the host back end, enqueues `work` as the GPU would a kernel. Throws errc::unsupported on
  /// a GPU.
  void enqueue_on_host(std::function<void()> work) const;

 private:
  using owner = detail::shared_owner<void>;

  void* allocate(std::size_t bytes) const;
  owner& local(std::type_index type) const;
  void* take_cached(std::type_index type, std::string_view key, const std::function<owner()>& make,
                    cache_options how) const;

  detail::launcher* launcher_;
};

}  // namespace sluice
