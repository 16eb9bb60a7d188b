#include "executor/worker_pool.hpp"

#include <gtest/gtest.h>

#include "executor/tuning.hpp"

namespace sluice::detail {
namespace {

TEST(spin_for_helpers, ends_once_they_are_done) {
  int looks = 0;
  worker_pool({}).spin_for_helpers([&] { return ++looks == 1; });
  EXPECT_EQ(looks, 1);
}

TEST(spin_for_helpers, gives_up_on_those_that_are_held_up) {
  const instant began = clock::now();
  worker_pool({}).spin_for_helpers([] { return false; });
  EXPECT_GE(clock::now() - began, tuning::last_share_spin);
}

TEST(spin_for_helpers, does_not_spin_in_sleep_mode) {
  int looks = 0;
  worker_pool({.wait = wait_mode::sleep}).spin_for_helpers([&] { return ++looks == 0; });
  EXPECT_EQ(looks, 0);
}

}  // namespace
}  // namespace sluice::detail
