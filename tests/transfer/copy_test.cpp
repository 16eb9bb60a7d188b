// Copies and pinning, on either back end.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <thread>

#include "support/property.hpp"
#include "transfer/rig.hpp"

namespace sluice::testing {
namespace {

class copies : public on_either_back_end {};

using byte_view = host_view<std::uint8_t>;
using device_bytes = device_view<std::uint8_t>;

/// A box somewhere in an array of its own.
struct placed_box {
  explicit placed_box(extent size) : shape(size), first(pick(0, 130)) {
    steps.row_bytes = size.width + (pick_flag() ? pick(0, 70) : 0);
    steps.slice_bytes =
        steps.row_bytes * (size.height + pick(0, 1)) + (pick_flag() ? pick(0, 9) : 0);
  }
  std::size_t array_bytes() const { return first + steps.slice_bytes * shape.depth + 64; }
  std::size_t row(std::size_t y, std::size_t z) const {
    return first + z * steps.slice_bytes + y * steps.row_bytes;
  }

  extent shape;
  std::size_t first;
  pitch steps;
};

extent pick_shape() {
  switch (pick(0, 3)) {
    case 0:
      return {pick(0, 1'500'000)};
    case 1:
      return {pick(1, 9000), pick(1, 150)};
    case 2:
      return {pick(1, 20), pick(1, 3000)};
    default:
      return {pick(1, 300), pick(1, 40), pick(1, 30)};
  }
}

// From no staging memory at all to plenty.
runtime_options pick_staging() {
  return {.pinned_budget_bytes = pick_from<std::size_t>({256, 100 * kib, 64 * mib}),
          .transfer_threads = static_cast<unsigned>(pick(1, 4)),
          .staging_bytes = pick_from<std::size_t>({40 * kib, 600 * kib, 64 * mib})};
}

pinned_scope pin_some(runtime& gpu, bytes& memory) {
  const std::size_t choice = pick(0, 2);
  const std::size_t first = choice == 2 ? pick(0, memory.size()) : 0;
  const std::size_t count = choice == 2 ? pick(0, memory.size() - first) : choice * memory.size();
  return {gpu, memory.data() + first, count};
}

TEST_F(copies, of_any_shape_offset_and_pinning_match_a_plain_loop) {
  for_all(150, [] {
    rig test(pick_staging());
    const extent shape = pick_shape();
    const placed_box to(shape);
    const placed_box from(shape);
    bytes source = sample_bytes(from.array_bytes(), 1);
    bytes target = sample_bytes(to.array_bytes(), 2);
    bytes expected = target;
    for (std::size_t i = 0; i < shape.height * shape.depth; ++i) {
      const std::size_t y = i % shape.height;
      std::memcpy(&expected[to.row(y, i / shape.height)], &source[from.row(y, i / shape.height)],
                  shape.width);
    }
    const auto device_source = test.on_device(source);
    auto device_target = test.on_device(target);
    const device_bytes to_device(device_target.data() + to.first, shape, to.steps);
    const device_view<const std::uint8_t> from_device(device_source.data() + from.first, shape,
                                                      from.steps);
    const copy_options how{pick_from(all_policies)};
    const std::size_t way = pick(0, 2);
    const pinned_scope scope = pin_some(test.gpu, way == 0 ? target : source);
    if (way == 0) {
      test.gpu.copy(byte_view(&target[to.first], shape, to.steps), from_device, how).get();
    } else if (way == 1) {
      test.gpu.copy(to_device, byte_view(&source[from.first], shape, from.steps), how).get();
    } else {
      test.gpu.copy(to_device, from_device, how).get();
    }
    must_hold((way == 0 ? target : test.contents(device_target)) == expected,
              "the box has arrived, and the gaps are untouched");
    must_hold(test.gpu.statistics().pinned.live_bytes == 0, "the staging memory is returned");
  });
}

TEST_F(copies, of_lists_match_a_plain_loop) {
  for_all(40, [] {
    rig test(pick_staging());
    const std::size_t most_bytes = pick_from<std::size_t>({9, 300, 200'000});
    const std::size_t count = most_bytes > 300 ? pick(0, 8) : pick(0, 2500);
    const std::size_t gap = pick(0, 3);
    const std::size_t stride = pick(1, most_bytes);
    bytes source = sample_bytes(count * (most_bytes + gap) + 1, 1);
    bytes target = sample_bytes(source.size(), 2);
    bytes expected = target;
    const auto device_source = test.on_device(source);
    auto device_target = test.on_device(target);
    const bool is_up = pick_flag();
    const pinned_scope scope = pin_some(test.gpu, is_up ? source : target);
    copy_list pieces;
    for (std::size_t i = 0, to = 0; i < count; ++i) {
      const std::size_t size = i * stride % most_bytes;
      const std::size_t from = (count - 1 - i) * stride;
      std::memcpy(&expected[to], &source[from], size);
      if (is_up) {
        pieces.add(device_target.subspan(to, size), std::span(&source[from], size));
      } else {
        pieces.add(std::span(&target[to], size), device_source.subspan(from, size));
      }
      to += size + gap;
    }
    test.gpu.copy(std::move(pieces), {pick_from(all_policies)}).get();
    must_hold((is_up ? test.contents(device_target) : target) == expected,
              "every piece has arrived");
  });
}

TEST_F(copies, of_a_large_image_come_back_under_every_policy) {
  rig test;
  const extent shape{9001, 4500};
  for (const copy_policy policy : all_policies) {
    const bytes source = sample_bytes(shape.width * shape.height, static_cast<unsigned>(policy));
    device_buffer<std::uint8_t> first(test.gpu, 9216 * shape.height);
    device_buffer<std::uint8_t> second(test.gpu, source.size());
    const device_bytes pitched(first, shape, {9216});
    bytes result(source.size());
    const auto up = test.gpu.copy(pitched, source, {policy});
    const auto across = test.gpu.copy(job_options().after(up), second, pitched, {policy});
    const auto down = test.gpu.copy(job_options().after(across), result, second, {policy});
    EXPECT_EQ(code_of(down), std::nullopt);
    EXPECT_TRUE(result == source);
    EXPECT_EQ(progress_of(down).valid_bytes, source.size());
    EXPECT_EQ(progress_of(down).fraction(), 1);
    EXPECT_EQ(test.driver->live_pins, 0) << "memory that is borrowed is unpinned before the end";
  }
}

TEST_F(copies, are_waited_for_by_jobs_and_own_a_temporary_source) {
  rig test;
  const words input = sample_words(700'000);
  device_buffer<std::uint32_t> data(test.gpu, input.size());
  const job_handle up = test.gpu.copy(data, words(input)).handle();
  const auto function = [](job_context job, auto from, auto to) {
    enqueue_affine(job, from.data(), to, 3, 1);
  };
  auto job = test.gpu.submit(job_options().after(up), function, in(data),
                             out<std::uint32_t>(input.size()));
  EXPECT_TRUE(job.get() == all_transformed(input));
}

TEST_F(copies, take_a_rectangle_beside_another_in_the_same_image) {
  rig test;
  auto memory = test.on_device({1, 2, 3, 4, 5, 6, 7, 8});
  const device_bytes image(memory, {4, 2});
  test.gpu.copy(image.subview({2, 0}, {2, 2}), image.subview({0, 0}, {2, 2})).get();
  EXPECT_EQ(test.contents(memory), (bytes{1, 2, 1, 2, 5, 6, 5, 6}));
}

TEST_F(copies, take_rows_that_are_further_apart_than_the_driver_allows) {
  rig test;
  constexpr std::size_t far = (std::size_t{2} << 30) + 5;
  void* const memory = mmap(nullptr, far + 4096, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  const byte_view rows(static_cast<std::uint8_t*>(memory), {2, 2}, {far});
  test.gpu.copy(rows, test.on_device({1, 2, 3, 4})).get();
  EXPECT_EQ((bytes{rows.row(0)[0], rows.row(0)[1], rows.row(1)[0], rows.row(1)[1]}),
            (bytes{1, 2, 3, 4}));
  munmap(memory, far + 4096);
}

TEST_F(copies, refuse_bad_input_before_a_byte_moves) {
  rig test;
  runtime& gpu = test.gpu;
  bytes host(600);
  device_buffer<std::uint8_t> device(gpu, 600);
  std::uint8_t* const there = device.data();
  const auto refuses = [](const future<void>& copy, const char* text) {
    return is_error(error_of(copy), errc::invalid_argument, text);
  };
  EXPECT_TRUE(refuses(gpu.copy(device, std::span(host).first(599)),
                      "has 600 elements, and its source 599"));
  EXPECT_TRUE(refuses(gpu.copy(device_bytes(device, {20, 30}), byte_view(host, {30, 20})),
                      "its target has 20 x 30 elements, and its source 30 x 20"));
  EXPECT_TRUE(refuses(gpu.copy(device, byte_view(host.data(), {30, 20}, {29})),
                      "source has a row pitch of 29 bytes, which is under its width of 30"));
  EXPECT_TRUE(
      refuses(gpu.copy(device_bytes(there, {10, 6, 10}, {10, 59}), host), "slice pitch of 59"));
  EXPECT_TRUE(
      refuses(gpu.copy(device, byte_view(host.data(), {30, 20}, {SIZE_MAX / 8})), "overflows"));
  const extent huge{SIZE_MAX / 2, 4};
  EXPECT_TRUE(
      refuses(gpu.copy(device_bytes(there, huge), byte_view(host.data(), huge)), "overflows"));
  EXPECT_TRUE(refuses(gpu.copy(device, byte_view(nullptr, {600})), "null pointer"));
  EXPECT_TRUE(refuses(gpu.copy(device, device_span(host.data(), 600)), "is a host pointer"));
  EXPECT_TRUE(refuses(gpu.copy(device, std::span(there, 600)), "given as host memory"));
  EXPECT_TRUE(refuses(gpu.copy(device_bytes(there, {300, 2}, {std::size_t{1} << 40}), host),
                      "past the end"));
  EXPECT_TRUE(refuses(gpu.copy(device.subspan(0, 300), device.subspan(299, 300)), "overlaps"));
  const auto head = std::span(host).first(10);
  copy_list twice;
  twice.add(device.subspan(0, 10), head).add(device.subspan(9, 10), head);
  EXPECT_TRUE(refuses(gpu.copy(twice), "overlaps"));
  copy_list mixed;
  mixed.add(device.subspan(0, 10), head).add(head, device.subspan(20, 10));
  EXPECT_TRUE(refuses(gpu.copy(mixed), "piece 2: it goes another way"));
  EXPECT_EQ(test.driver->copies, 0);

  EXPECT_TRUE(
      is_error(error_from([&] { byte_view(host, {30, 20}, {31}); }), errc::invalid_argument));
  EXPECT_TRUE(is_error(error_from([&] { byte_view(host, {30, 20}).subview({1, 0}, {30, 1}); }),
                       errc::invalid_argument));
  EXPECT_TRUE(
      is_error(error_from([&] { progress_of(gpu.submit(do_nothing())); }), errc::invalid_argument));
}

TEST_F(copies, refuse_a_large_argument_that_is_device_memory_given_as_host_memory) {
  rig test;
  device_buffer<std::uint8_t> device(test.gpu, 3 * mib);
  EXPECT_TRUE(
      is_error(error_of(test.gpu.submit(do_nothing(), in(std::span(device.data(), 3 * mib)))),
               errc::invalid_argument, "given as host memory"));
}

TEST_F(copies, stage_a_mapping_that_is_read_only) {
  rig test;
  const bytes values = sample_bytes(40 * mib);
  void* const memory =
      mmap(nullptr, values.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memcpy(memory, values.data(), values.size());
  ASSERT_EQ(mprotect(memory, values.size(), PROT_READ), 0);
  const std::span source(static_cast<const std::uint8_t*>(memory), values.size());
  device_buffer<std::uint8_t> device(test.gpu, values.size());
  test.gpu.copy(device, source, {copy_policy::least_cpu}).get();
  EXPECT_TRUE(test.contents(device) == values);
  munmap(memory, values.size());
}

TEST_F(copies, of_pinned_memory_take_no_staging_memory) {
  rig test;
  const std::size_t peak_at_first = test.gpu.statistics().pinned.peak_live_bytes;
  bytes source = sample_bytes(5 * mib);
  device_buffer<std::uint8_t> device(test.gpu, source.size());
  {
    const pinned_scope scope(test.gpu, source);
    EXPECT_TRUE(scope.is_pinned());
    test.gpu.copy(device, source).get();
    test.gpu.submit(do_nothing(), inout(source)).get();
    EXPECT_EQ(test.gpu.statistics().pinned.peak_live_bytes, peak_at_first);
  }
  EXPECT_EQ(test.driver->live_pins, 0);
  host_buffer<std::uint8_t> pooled(test.gpu, source.size());
  test.gpu.copy(pooled, device).get();
  EXPECT_EQ(test.gpu.statistics().pinned.peak_live_bytes, source.size());
  EXPECT_EQ(std::memcmp(pooled.data(), source.data(), source.size()), 0);
}

TEST_F(copies, pin_a_scope_only_once_it_is_reused) {
  rig test;
  const bytes source = sample_bytes(mib);
  device_buffer<std::uint8_t> device(test.gpu, source.size());
  for (int i = 0; i < 3; ++i) test.gpu.copy(device, source).get();
  EXPECT_EQ(test.driver->live_pins, 0) << "an address alone is never remembered";

  pinned_scope scope(test.gpu, source, pin_time::on_reuse);
  test.gpu.copy(device, source).get();
  EXPECT_FALSE(scope.is_pinned());
  test.gpu.copy(device, source).get();
  EXPECT_TRUE(scope.is_pinned());
  scope.release().get();
  test.gpu.copy(device, source).get();
  EXPECT_EQ(test.driver->live_pins, 0);
  EXPECT_TRUE(test.contents(device) == source);
}

TEST_F(copies, that_are_cancelled_leave_a_valid_start_and_the_rest_untouched) {
  for (const errc reason : {errc::cancelled, errc::deadline_exceeded}) {
    gate held;
    std::atomic<int> calls{0};
    rig test({.staging_bytes = 256 * kib}, [&](std::string_view call) {
      if (call == "copy" && ++calls == 12) held.pass();
      return detail::status::ok;
    });
    const bytes source = sample_bytes(4 * mib);
    const auto device = test.on_device(source);
    bytes target(source.size());
    const auto copy = test.gpu.copy(target, device);
    held.await_arrivals(1);
    const copy_progress midway = progress_of(copy);
    EXPECT_EQ(std::memcmp(target.data(), source.data(), midway.valid_bytes), 0);
    EXPECT_TRUE(reason == errc::cancelled ? copy.cancel()
                                          : !test.gpu.shutdown(shutdown_mode::drain, {}));
    held.open();
    copy.wait();

    const std::size_t valid = progress_of(copy).valid_bytes;
    EXPECT_TRUE(is_error(error_of(copy), reason,
                         "the first " + std::to_string(valid) + " of its 4194304 bytes are valid"));
    EXPECT_GT(valid, 0U);
    EXPECT_GE(valid, midway.valid_bytes);
    EXPECT_LT(valid, source.size());
    bytes expected = source;
    std::memset(&expected[valid], 0, expected.size() - valid);
    EXPECT_TRUE(target == expected);
  }
}

TEST_F(copies, that_are_small_arrive_whatever_their_size_and_memory) {
  rig test;
  const bytes source = sample_bytes(2 * mib + 2);
  host_buffer<std::uint8_t> pinned(test.gpu, source.size());
  for (const std::size_t size :
       {1UL, 4 * kib, 256 * kib, 256 * kib + 1, mib - 1, mib + 3, 2 * mib}) {
    auto first = test.on_device(bytes(size));
    auto second = test.on_device(bytes(size));
    bytes result(size + 2);
    test.gpu.copy(first, std::span(source).subspan(1, size)).get();
    test.gpu.copy(std::span(pinned.data(), size), first).get();
    test.gpu.copy(second, std::span(pinned.data(), size)).get();
    const auto last = test.gpu.copy(std::span(result).subspan(1, size), second);
    EXPECT_EQ(code_of(last), std::nullopt);
    EXPECT_EQ(progress_of(last).valid_bytes, size);
    bytes expected(source.begin(), source.begin() + std::ssize(result));
    expected.front() = expected.back() = 0;
    EXPECT_TRUE(result == expected) << size;
  }
}

TEST_F(copies, from_many_threads_in_both_directions_all_arrive) {
  rig test({.staging_bytes = 2 * mib});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (std::uint32_t seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      for (std::uint32_t i = 0; i < 24; ++i) {
        const bytes source = sample_bytes(std::size_t{3} << (i + seed) % 21, seed * 100 + i);
        device_buffer<std::uint8_t> device(test.gpu, source.size());
        bytes result(source.size());
        const auto up = test.gpu.copy(job_options().high_priority(i % 5 == 0), device, source,
                                      {all_policies.begin()[i % 3]});
        const bool is_cancelled = i % 4 == 3 && up.cancel();
        const auto down = test.gpu.copy(job_options().after(up), result, device);
        EXPECT_EQ(code_of(up), is_cancelled ? std::optional(errc::cancelled) : std::nullopt);
        EXPECT_EQ(code_of(down).has_value(), is_cancelled);
        EXPECT_TRUE(is_cancelled || result == source);
      }
    });
  }
  threads.clear();
  EXPECT_TRUE(holds_nothing(test.gpu));
}

}  // namespace
}  // namespace sluice::testing
