#pragma once

#include <array>
#include <cstddef>

#include "jobs/dispatch/mover.hpp"
#include "memory/host_copy.hpp"

namespace sluice::detail {

/// Copies the staged arguments of jobs into a slab, or out of it. The copies are complete once it
/// has been destroyed, and the arguments' memory must last until then.
class slab_copier {
 public:
  /// The last two are for many small jobs, whose copies are then made together
  /// (expert.tiny_futures).
  enum class manner : unsigned char {
    one_by_one,
    bypassing_cache,  ///< The target is not in this core's cache, and need not get there.
    into_cache,       ///< It is there already.
  };

  /// A smaller copy is made at once, with ordinary stores.
  static constexpr std::size_t least_gathered_bytes = 2048;

  slab_copier(std::byte* slab, direction way, manner how) : slab_(slab), way_(way), how_(how) {}
  slab_copier(const slab_copier&) = delete;
  slab_copier& operator=(const slab_copier&) = delete;
  ~slab_copier() { flush(); }

  /// Outputs lie `outputs_moved_by` bytes before their offsets.
  void add(const job& record, std::size_t outputs_moved_by = 0);
  void add(void* to, const void* from, std::size_t bytes);

 private:
  void flush();

  std::byte* const slab_;
  const direction way_;
  const manner how_;
  std::size_t count_ = 0;
  std::array<host_copy, 128> pending_;
};

}  // namespace sluice::detail
