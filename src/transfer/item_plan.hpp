#pragma once

#include <cstddef>
#include <vector>

#include "sluice/detail/item_source.hpp"

// How the items of for_each_item() are cut into batches, and how many threads take those through.

namespace sluice::detail {

/// Each thread fills one slab while the GPU works on its other.
inline constexpr std::size_t slabs_for_each_runner = 2;

struct item_limits {
  unsigned threads = 1;
  /// For all slabs, on the host and again on the device. One large item may need more.
  std::size_t bytes = 0;
  /// Its threads help to measure long lists. The plan is the same without it.
  worker_pool* helpers = nullptr;
  /// Of the cache that the host's cores share.
  std::size_t cache_bytes = 0;
};

struct item_plan {
  /// The first item of each batch, and then the number of items.
  std::vector<std::size_t> starts{0};
  std::size_t slab_bytes = 0;
  std::size_t runners = 0;
  std::size_t largest_item = 0;  ///< Its index.

  std::size_t batches() const { return starts.size() - 1; }
  std::size_t bytes() const { return slab_bytes * slabs_for_each_runner * runners; }
  /// Whether several runners will each be busy for milliseconds.
  bool is_long() const { return runners > 1 && batches() * slab_bytes / runners >= 32 << 20; }
};

/// Throws errc::invalid_argument for lists of different lengths, and for an item that cannot be
/// memory.
item_plan plan_items(const item_order& order, const item_limits& limits);

}  // namespace sluice::detail
