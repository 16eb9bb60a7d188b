#include "jobs/shaped_argument_checks.hpp"
#include "support/scripted_driver.hpp"

namespace sluice::testing {
namespace {

TEST(shaped_arguments, a_counted_output_has_the_size_that_the_kernel_gives_it) {
  runtime gpu(on_host());
  check_counted_outputs(gpu);
}

TEST(shaped_arguments, a_counted_output_starts_empty_at_every_replay) {
  runtime gpu(on_host());
  const auto keep = [](job_context job, span<const std::uint32_t> all,
                       bounded_span<std::uint32_t> kept) {
    job.enqueue_on_host([=] { keep_odd_words()(lanes(nullptr, 0), all, kept); });
  };
  for (const std::size_t capacity : {3, 3, 1'000'000, 1'000'000}) {
    const auto odd_of = [&](words all) {
      return gpu.run(replayed(keep), in(std::move(all)), out_up_to<std::uint32_t>(capacity));
    };
    EXPECT_EQ(odd_of({1, 2, 3}), (words{1, 3}));
    EXPECT_EQ(odd_of({4, 5, 6}), words{5});
  }
}

TEST(shaped_arguments, a_view_leaves_its_gaps_alone) {
  runtime gpu(on_host());
  check_view_arguments(gpu);
}

TEST(shaped_arguments, a_pointer_and_a_count_may_be_host_or_device_memory) {
  runtime gpu(on_host());
  check_pointer_arguments(gpu);
}

TEST(owned_arguments, are_destroyed_before_the_function) {
  struct watched_words : words {
    std::shared_ptr<void> on_destruction;
  };
  runtime gpu(on_host());
  std::string order;
  const auto noting = [&](char name) {
    return std::shared_ptr<void>(nullptr, [&order, name](void*) { order += name; });
  };
  gpu.run([kept = noting('f')](job_context, auto) {}, in(watched_words{words(1), noting('a')}));
  EXPECT_EQ(order, "af");
}

TEST(zero_copy, makes_no_copy_for_host_arguments_beside_scratch_memory) {
  const auto driver = std::make_shared<scripted_driver>();
  runtime gpu(on_host(), driver);
  const words input = sample_words(100'000);
  const auto transform = [](job_context job, span<std::uint32_t> data, span<char> /*work*/) {
    transform_on_host()(job, data);
  };
  EXPECT_TRUE(gpu.run(job_options().zero_copy(), transform, inout(words(input)),
                      scratch<char>(9)) == all_transformed(input));
  EXPECT_EQ(driver->copies, 0);
}

}  // namespace
}  // namespace sluice::testing
