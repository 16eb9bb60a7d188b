#pragma once

#include <algorithm>

#include "support/support.hpp"

// Counted outputs, views and raw pointers, in the batch form, which both back ends run.

namespace sluice::testing {

struct keep_odd_words {
  SLUICE_KERNEL void operator()(lanes threads, span<const std::uint32_t> all,
                                bounded_span<std::uint32_t> kept) const {
    for (const std::size_t i : threads.over(all.size())) {
      if (all[i] % 2 == 1) kept.push_back(all[i]);
    }
  }
};

struct transform_view {
  SLUICE_KERNEL void operator()(lanes threads, device_view<const std::uint32_t> from,
                                device_view<std::uint32_t> to) const {
    const extent shape = from.shape();
    for (const std::size_t row : threads.over(shape.height * shape.depth)) {
      const std::size_t y = row % shape.height;
      const std::size_t z = row / shape.height;
      for (std::size_t x = 0; x < shape.width; ++x)
        to.row(y, z)[x] = transformed(from.row(y, z)[x]);
    }
  }
};

inline void check_counted_outputs(runtime& gpu) {
  const auto odd_of = [&](const words& all, std::size_t capacity) {
    return gpu.submit(batched(keep_odd_words()), in(all), out_up_to<std::uint32_t>(capacity));
  };
  for (const std::size_t count : {0, 1, 2, 5000, 1'500'000}) {
    const words all = sample_words(count);
    words expected = all;
    std::erase_if(expected, [](std::uint32_t each) { return each % 2 == 0; });
    std::ranges::sort(expected);
    for (const std::size_t capacity : {expected.size(), count + 1'000'000}) {
      words kept = odd_of(all, capacity).get();
      std::ranges::sort(kept);
      EXPECT_TRUE(kept == expected) << count << " in " << capacity;
    }
  }
  EXPECT_TRUE(is_error(error_of(odd_of({1, 3, 5}, 2)), errc::too_large,
                       "argument 2 has room for 2 elements, and its count is 3"));
  EXPECT_TRUE(holds_nothing(gpu));
}

inline void check_view_arguments(runtime& gpu) {
  for (const extent whole : {extent{9, 7}, extent{9, 7, 4}, extent{1100, 1000}}) {
    const words source = sample_words(whole.width * whole.height * whole.depth);
    const position corner{2, 1, whole.depth / 2};
    const extent shape{whole.width - 3, whole.height - 2, whole.depth - corner.z};
    const auto part_of = [&](auto view) { return view.subview(corner, shape); };
    const auto from = part_of(host_view<const std::uint32_t>(source, whole));
    words expected(source.size());
    const auto wanted = part_of(host_view<std::uint32_t>(expected, whole));
    for (std::size_t row = 0; row < shape.height * shape.depth; ++row) {
      const std::uint32_t* const first = from.row(row % shape.height, row / shape.height);
      std::transform(first, first + shape.width, wanted.row(row % shape.height, row / shape.height),
                     transformed);
    }

    words result(source.size());
    gpu.run(batched(transform_view()), in(from),
            out(part_of(host_view<std::uint32_t>(result, whole))));
    EXPECT_TRUE(result == expected);

    device_buffer<std::uint32_t> on_device(gpu, source.size());
    gpu.copy(on_device, words(source.size())).get();
    gpu.run(batched(transform_view()), in(from),
            out(part_of(device_view<std::uint32_t>(on_device, whole))));
    gpu.copy(result, on_device).get();
    EXPECT_TRUE(result == expected);
  }
  words few(100);
  const host_view<std::uint32_t> overlapping(few.data(), {10, 2}, {.row_bytes = 8});
  EXPECT_TRUE(
      is_error(error_of(gpu.submit(batched(transform_view()), in(overlapping), out(overlapping))),
               errc::invalid_argument, "row pitch"));
}

inline void check_pointer_arguments(runtime& gpu) {
  words data = sample_words(1000);
  const words expected = all_transformed(all_transformed(data));
  device_buffer<std::uint32_t> on_device(gpu, data.size());
  gpu.run(batched(transform_batch()), inout(data.data(), data.size()));
  gpu.copy(on_device, data).get();
  gpu.run(batched(transform_batch()), inout(on_device.data(), on_device.size()));
  gpu.copy(data, on_device).get();
  EXPECT_EQ(data, expected);
  std::uint32_t* const null = nullptr;
  EXPECT_TRUE(is_error(error_of(gpu.submit(batched(transform_batch()), inout(null, 1))),
                       errc::invalid_argument, "null pointer"));
}

}  // namespace sluice::testing
