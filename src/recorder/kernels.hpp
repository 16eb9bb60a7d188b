// Learns each kernel's name, and which allocations its launches point into. That tells a pool,
// whose old buffers are used again, from a leak.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "recorder/catalogue.hpp"
#include "recorder/flat_table.hpp"
#include "recorder/libraries.hpp"

namespace sluice::recorder {

struct kernel_info {
  trace::string_id name = 0;
  bool was_launched = false;
  std::optional<std::vector<std::uint32_t>> parameter_bytes;  ///< Asked for when first needed.
};

/// What one thread knows, so that a launch takes no lock.
struct kernel_cache {
  flat_table<kernel_info> kernels;  ///< By handle.
  std::uint64_t generation = 0;
  std::uint64_t allocations_seen = 0;
  std::uint64_t launches_since = 0;
};

/// Thread-safe.
class kernel_watcher {
 public:
  kernel_watcher(const driver_api& driver, live_file& file, catalogue& names)
      : driver_{&driver}, file_{&file}, names_{&names} {}

  /// Valid until this thread's next look-up. `symbol` may be null.
  [[nodiscard]] kernel_info& find(void* kernel, const char* symbol, kernel_cache& known);
  /// Code is being unloaded, so a kernel's handle may come to mean another.
  void forget_kernels() { generation_.fetch_add(1, std::memory_order_relaxed); }

  void allocated(std::uint64_t address, std::uint64_t bytes);
  void released(std::uint64_t address);
  /// After a launch that the driver accepted, so that `parameters` can be trusted. Returns whether
  /// it is the kernel's first on this thread since code was last unloaded.
  [[nodiscard]] bool launched(void* kernel, void* const* parameters, trace::time_ns time,
                              kernel_cache& known);
  /// The kernel's name, if launched() would do no more than count_launch(), and else 0.
  [[nodiscard]] trace::string_id name_if_routine(void* kernel, kernel_cache& known) const noexcept;
  /// Returns whether that launch's parameters are due to be searched.
  bool count_launch(void* const* parameters, kernel_cache& known) const noexcept;
  /// A batch of copies has an end at that address.
  void touched(std::uint64_t address, trace::time_ns time);

 private:
  struct allocation {
    std::uint64_t bytes;
    std::uint64_t number;         // Among all allocations, from 1.
    std::uint64_t next_reported;  // A use is written once this many allocations have been made.
  };

  [[nodiscard]] std::vector<std::uint32_t> parameter_bytes(void* kernel) const;
  void search(void* kernel, kernel_info& info, void* const* parameters, trace::time_ns time);
  void note_use(std::uint64_t pointer, trace::time_ns time);

  const driver_api* driver_;
  live_file* file_;
  catalogue* names_;
  // Relaxed: the program itself orders unloading, loading and launching.
  std::atomic<std::uint64_t> generation_{0};

  std::mutex mutex_;  // Guards live_. Taken before the file's locks.
  std::map<std::uint64_t, allocation> live_;
  // Written under the lock. Relaxed: read without it only to skip work.
  std::atomic<std::uint64_t> made_{0}, live_count_{0};
};

}  // namespace sluice::recorder
