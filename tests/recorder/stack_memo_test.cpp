#include "recorder/stack_memo.hpp"

#include <gtest/gtest.h>
#include <unwind.h>

#include <algorithm>
#include <map>
#include <random>

namespace sluice::recorder {
namespace {

/// Asks the memo as the recorder does, and checks each answer by unwinding.
class checked_memo {
 public:
  [[gnu::noinline]] void look() {
    const void* const frame = __builtin_frame_address(0);
    std::vector<void*> callers = unwind();
    callers.erase(callers.begin(), std::ranges::find(callers, __builtin_return_address(0)));
    const trace::stack_id id =
        ids_.emplace(callers, static_cast<trace::stack_id>(ids_.size() + 1)).first->second;
    const trace::stack_id known = memo_.find(frame);
    if (known == 0) return memo_.note(frame, callers, id);
    ++(known == id ? right : wrong);
  }

  /// Each bit of `path` chooses one of two lines, whose calls have frames of one size.
  [[gnu::noinline]] void descend(unsigned path, int levels) {  // NOLINT(misc-no-recursion)
    if (levels == 0) {
      look();
      ++ends_;
    } else if (path % 2 == 0) {
      descend(path / 2, levels - 1);
      ++evens_;
    } else {
      descend(path / 2, levels - 1);
      ++odds_;
    }
  }

  [[nodiscard]] std::size_t stacks() const { return ids_.size(); }

  int right = 0;
  int wrong = 0;

 private:
  static std::vector<void*> unwind() {
    std::vector<void*> addresses;
    const auto visit = [](_Unwind_Context* context, void* into) {
      auto* const address = reinterpret_cast<void*>(_Unwind_GetIP(context));
      if (address != nullptr) static_cast<std::vector<void*>*>(into)->push_back(address);
      return _URC_NO_REASON;
    };
    _Unwind_Backtrace(visit, &addresses);
    return addresses;
  }

  stack_memo memo_;
  std::map<std::vector<void*>, trace::stack_id> ids_;
  int ends_ = 0;
  int evens_ = 0;
  int odds_ = 0;
};

#ifdef __x86_64__
TEST(stack_memo, knows_the_few_stacks_of_a_loop) {
  checked_memo memo;
  for (unsigned i = 0; i < 2000; ++i) memo.descend(i, 2);
  EXPECT_EQ(memo.stacks(), 4U);
  EXPECT_GT(memo.right, 1000);
  EXPECT_EQ(memo.wrong, 0);
}
#endif

TEST(stack_memo, never_takes_one_stack_for_another_of_the_same_depth) {
  checked_memo memo;
  std::mt19937 random(1);
  for (int i = 0; i < 20'000; ++i) memo.descend(random(), static_cast<int>(random() % 6));
  EXPECT_GE(memo.stacks(), 63U);
  EXPECT_EQ(memo.wrong, 0);
}

}  // namespace
}  // namespace sluice::recorder
