#include "executor/shutdown_gate.hpp"

#include <gtest/gtest.h>

#include <latch>
#include <thread>

namespace sluice::detail {
namespace {

TEST(shutdown_gate, once_closed_is_drained_though_it_is_asked_for_tokens) {
  shutdown_gate gate;
  gate.begin_drain();
  gate.close();
  std::latch asking(1);
  const std::jthread asker([&](const std::stop_token& stop) {
    asking.count_down();
    while (!stop.stop_requested()) EXPECT_FALSE(gate.token());
  });
  asking.wait();
  for (int i = 0; i < 100'000; ++i) ASSERT_TRUE(gate.wait_until_drained(0, at_once));
}

}  // namespace
}  // namespace sluice::detail
