#include "recorder/stack_memo.hpp"

#include <alloca.h>
#include <gtest/gtest.h>
#include <ucontext.h>
#include <unwind.h>

#include <algorithm>
#include <array>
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

void keep(void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

// Each of these reaches look() at one depth from callers whose frames differ by `less` bytes.
[[gnu::noinline]] void through_alloca(checked_memo& memo, std::size_t less) {
  void* const memory = alloca(1024 - less);
  keep(memory);
  memo.look();
  keep(memory);
}

[[gnu::noinline]] void through_aligned_local(checked_memo& memo, std::size_t /*less*/) {
  alignas(256) std::array<char, 256> memory;
  keep(&memory);
  memo.look();
  keep(&memory);
}

// GCC realigns such a frame through a second register.
[[gnu::noinline]] void through_both(checked_memo& memo, std::size_t less) {
  alignas(256) std::array<char, 256> aligned;
  void* const memory = alloca(1024 + less / 1024);
  keep(&aligned);
  keep(memory);
  memo.look();
  keep(memory);
}

using varying_frame = void (*)(checked_memo&, std::size_t);

// Its locals are never written, so they keep what earlier calls have left there.
template <std::size_t Locals>
[[gnu::noinline]] void with_locals(checked_memo& memo, varying_frame callee) {
  std::array<char, Locals> locals;
  keep(&locals);
  callee(memo, Locals);
  keep(&locals);
}

[[gnu::noinline]] void call_two_from_one_line(checked_memo& memo, varying_frame callee,
                                              std::size_t shift) {
  keep(alloca(shift));
  std::array callers{with_locals<16>, with_locals<80>};
  for (std::size_t i = 0; i < 400; ++i) {
    keep(&callers);
    callers.at(i / 200)(memo, callee);
  }
}

TEST(stack_memo, tells_callers_apart_though_a_frame_of_varying_size_evens_their_depths) {
  for (const varying_frame callee : {through_alloca, through_aligned_local, through_both}) {
    for (std::size_t shift = 16; shift <= 256; shift += 16) {
      checked_memo memo;
      call_two_from_one_line(memo, callee, shift);
      EXPECT_EQ(memo.stacks(), 2U);
      EXPECT_EQ(memo.wrong, 0) << shift;
    }
  }
}

TEST(stack_memo, learns_nothing_on_a_fibers_stack) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizers do not follow a switch of stacks";
#endif
  static checked_memo memo;
  std::vector<char> stack(std::size_t{256} * 1024);
  ucontext_t back{};
  ucontext_t fiber{};
  ASSERT_EQ(getcontext(&fiber), 0);
  fiber.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  fiber.uc_link = &back;
  const auto loop = [] {
    for (int i = 0; i < 500; ++i) memo.descend(0, 1);
  };
  makecontext(&fiber, loop, 0);
  ASSERT_EQ(swapcontext(&back, &fiber), 0);
  EXPECT_GE(memo.stacks(), 1U);
  EXPECT_EQ(memo.right + memo.wrong, 0);
}

#ifdef __x86_64__
TEST(stack_memo, knows_the_few_stacks_of_a_loop) {
  checked_memo memo;
  for (unsigned i = 0; i < 2000; ++i) memo.descend(i, 2);
  EXPECT_EQ(memo.stacks(), 4U);
  EXPECT_GT(memo.right, 1000);
  EXPECT_EQ(memo.wrong, 0);
}

// The compiler keeps `item` in a register that callees save, such as the frame pointer's.
[[gnu::noinline]] void look_at(checked_memo& memo, long* item) {
  memo.look();
  keep(item);
  asm volatile("" : : : "rbx", "r12", "r13", "r14", "r15");
  keep(item);
}

TEST(stack_memo, knows_a_loop_over_a_local_array) {
  checked_memo memo;
  std::array<long, 64> items{};
  for (std::size_t i = 0; i < 2000; ++i) look_at(memo, &items.at(i % items.size()));
  EXPECT_GT(memo.right, 1800);
  EXPECT_EQ(memo.wrong, 0);
}

[[gnu::noinline]] trace::stack_id learn_below(void* outermost) {
  stack_memo memo;
  const void* const frame = __builtin_frame_address(0);
  const std::array callers{__builtin_return_address(0), outermost};
  for (int i = 0; i < 200; ++i) memo.note(frame, callers, 1);
  return memo.find(frame);
}

[[gnu::noinline]] trace::stack_id learn_with_a_dummy_return_address() {
  void* volatile* const place = static_cast<void**>(__builtin_frame_address(0)) + 1;
  void* const real = *place;
  *place = reinterpret_cast<void*>(0xdead'dead'dead'dead);
  const trace::stack_id id = learn_below(*place);
  *place = real;
  return id;
}

TEST(stack_memo, passes_over_a_stack_that_ends_in_a_dummy_return_address) {
  EXPECT_EQ(learn_with_a_dummy_return_address(), 0U);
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
