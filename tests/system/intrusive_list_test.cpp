#include "system/intrusive_list.hpp"

#include <gtest/gtest.h>

#include <array>

namespace sluice::testing {
namespace {

struct linked {
  detail::list_hook<linked> hook;
};

TEST(intrusive_lists, give_the_preferred_item_only_if_it_is_near_their_front) {
  std::array<linked, 20> items;
  detail::intrusive_list<linked, &linked::hook> list;
  for (linked& each : items) list.push_back(each);
  EXPECT_EQ(&list.pop_preferring(&items[7]), &items[7]);
  EXPECT_EQ(&list.pop_preferring(&items[19]), items.data());
  EXPECT_EQ(&list.pop_preferring(&items[7]), &items[1]);
  EXPECT_EQ(&list.pop_preferring(nullptr), &items[2]);
  while (list.size() > 1) list.pop_front();
  EXPECT_EQ(&list.pop_preferring(nullptr), &items[19]);
  EXPECT_TRUE(list.empty());
}

}  // namespace
}  // namespace sluice::testing
