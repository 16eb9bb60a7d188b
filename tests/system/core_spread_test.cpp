#include "system/core_spread.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "system/placement.hpp"

namespace sluice::detail {
namespace {

// One thread plays every member, so each finds its core taken by the one before.
TEST(core_spreads, give_each_member_a_core_of_its_own_and_leave_the_affinity_as_it_was) {
  const core_set allowed = allowed_cores();
  core_spread team(allowed.size());
  core_set used;
  for (std::size_t i = 0; i < allowed.size(); ++i) {
    used.push_back(static_cast<unsigned>(team.settle(i)));
  }
  std::ranges::sort(used);
  EXPECT_EQ(used, allowed);
  EXPECT_EQ(allowed_cores(), allowed);
}

TEST(core_spreads, let_a_member_have_the_core_that_another_has_left) {
  const std::size_t cores = allowed_cores().size();
  core_spread team(cores + 1);
  const int first = team.settle(0);
  for (std::size_t i = 1; i < cores; ++i) team.settle(i);
  team.leave(0);
  EXPECT_EQ(team.settle(cores), first);
}

TEST(core_spreads, move_no_thread_beyond_its_affinity) {
  std::thread([] {
    const core_set only{allowed_cores().back()};
    confine_this_thread(only);
    core_spread team(2);
    EXPECT_EQ(team.settle(0), static_cast<int>(only.front()));
    EXPECT_EQ(team.settle(1), static_cast<int>(only.front()));
    EXPECT_EQ(allowed_cores(), only);
  }).join();
}

}  // namespace
}  // namespace sluice::detail
