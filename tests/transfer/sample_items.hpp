#pragma once

#include <random>
#include <utility>
#include <vector>

#include "support/support.hpp"

// Items for the tests of for_each_item(), and options that cut them into many batches.

namespace sluice::testing {

inline std::vector<words> sample_items(std::size_t count, std::size_t least, std::size_t most) {
  std::mt19937 random(count);
  std::vector<words> items(count);
  for (words& each : items) each = sample_words(least + random() % (most - least + 1), random());
  return items;
}

inline std::vector<words> each_transformed(std::vector<words> items) {
  for (words& each : items) each = all_transformed(std::move(each));
  return items;
}

inline runtime_options small_slabs() {
  return {
      .back_end = back_end::host, .streams = 4, .transfer_threads = 2, .staging_bytes = 256 << 10};
}

}  // namespace sluice::testing
