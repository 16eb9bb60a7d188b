#include "recorder/cpu_clock_pace.hpp"

#include <gtest/gtest.h>

#include <utility>

namespace sluice::recorder {
namespace {

using trace::call_kind;

/// A thread's calls, with times in microseconds.
class paced_calls {
 public:
  using readings = std::pair<bool, bool>;  ///< Before and after the call.

  paced_calls() { call(call_kind::wait_stream, 0, 1); }

  readings call(call_kind kind, int gap, int length) {
    const trace::time_ns begin = now_ + gap * trace::microsecond;
    now_ = begin + length * trace::microsecond;
    const bool before = pace_.is_due_before(kind, begin);
    return {before, pace_.is_due_after(kind, begin, now_)};
  }

 private:
  cpu_clock_pace pace_;
  trace::time_ns now_ = trace::second;
};

TEST(CpuClockPace, ReadsAroundEveryWaitAndAfterAnyCallThatMayHaveBeenOne) {
  paced_calls thread;
  EXPECT_EQ(thread.call(call_kind::wait_stream, 1, 1), std::pair(true, true));
  EXPECT_EQ(thread.call(call_kind::copy, 1, 49), std::pair(false, false));
  EXPECT_EQ(thread.call(call_kind::copy, 1, 50), std::pair(false, true));
  EXPECT_EQ(thread.call(call_kind::launch, 1, 50), std::pair(false, true));
}

TEST(CpuClockPace, ReadsBeforeACallOnceTheThreadMayHaveSlept) {
  paced_calls thread;
  EXPECT_FALSE(thread.call(call_kind::launch, 300, 5).first);
  EXPECT_TRUE(thread.call(call_kind::copy, 1, 5).first);
  EXPECT_FALSE(thread.call(call_kind::launch, 600, 5).first);
  EXPECT_TRUE(thread.call(call_kind::launch, 600, 5).first);
}

TEST(CpuClockPace, ReadsSeldomOnASlowHostAndAfterEachLaunchOnAFullQueue) {
  paced_calls thread;
  int readings = 0;
  for (int i = 0; i < 1000; ++i) {
    const auto [before, after] = thread.call(call_kind::launch, 20, i % 2 == 0 ? 10 : 20);
    readings += (before ? 1 : 0) + (after ? 1 : 0);
  }
  EXPECT_LE(readings, 10);
  for (int i = 0; i < 16; ++i) thread.call(call_kind::launch, 0, 20);
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(thread.call(call_kind::launch, 0, i % 4 == 0 ? 3 : 20).second, i % 4 != 0) << i;
  }
}

}  // namespace
}  // namespace sluice::recorder
