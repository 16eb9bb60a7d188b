// Turns stream handles into the ids that CUPTI puts on GPU work.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "recorder/libraries.hpp"
#include "recorder/live_file.hpp"
#include "trace/run.hpp"

namespace sluice::recorder {

struct stream_handle {
  CUcontext context = nullptr;
  trace::context_id context_id = 0;
  CUstream stream = nullptr;  ///< Never null: CU_STREAM_LEGACY or CU_STREAM_PER_THREAD instead.

  friend bool operator==(const stream_handle&, const stream_handle&) = default;
};

/// A thread's recent look-ups, so that most take no lock.
struct stream_cache {
  struct entry {
    stream_handle handle;
    trace::stream_id id = trace::no_stream;
    std::uint64_t generation = 0;
  };

  entry& place_of(const stream_handle& handle) {
    const auto bits = reinterpret_cast<std::uintptr_t>(handle.stream) + handle.context_id;
    return entries[(bits * 0x9e37'79b9'7f4a'7c15 >> 40) % entries.size()];
  }

  std::array<entry, 64> entries;
};

/// Thread-safe.
class stream_registry {
 public:
  stream_registry(const cupti_api& cupti, live_file& file) : cupti_{&cupti}, file_{&file} {}

  /// no_stream for a handle that was never added: it may be invalid, and would crash CUPTI.
  [[nodiscard]] trace::stream_id find(const stream_handle& handle, stream_cache& recent);

  /// The same, or no_stream if that would take a lock or a call.
  [[nodiscard]] trace::stream_id find_cached(const stream_handle& handle,
                                             stream_cache& recent) const noexcept;

  /// For a handle that the driver has just made or accepted.
  trace::stream_id add(const stream_handle& handle, trace::stream_kind kind);

  /// Before the handle is destroyed, after which another thread may be given the same one.
  void remove(CUstream stream);

 private:
  [[nodiscard]] std::uint64_t generation_of(const stream_handle& handle) const;
  trace::stream_id ask_cupti(const stream_handle& handle, trace::stream_kind kind);

  const cupti_api* cupti_;
  live_file* file_;
  // Counts changes to ids_. Relaxed: the program itself orders a handle's making and its use.
  std::atomic<std::uint64_t> generation_{1};
  std::mutex mutex_;  // Guards ids_.
  std::unordered_map<CUstream, trace::stream_id> ids_;
};

}  // namespace sluice::recorder
