#include "jobs/dispatch/capture_gate.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <latch>
#include <thread>

#include "support/fork_at_rest.hpp"
#include "support/support.hpp"

namespace sluice::testing {
namespace {

using gate_pass = detail::capture_gate_pass;
using gate_side = gate_pass::side;

constexpr std::chrono::hours endless_patience(1);

/// Counts how often a thread on one side meets one on the other.
class side_meetings {
 public:
  void visit(gate_side own) {
    const std::size_t index = own == gate_side::capture ? 0 : 1;
    ++inside_.at(index);
    std::this_thread::yield();
    if (inside_.at(1 - index) != 0) ++count;
    --inside_.at(index);
  }

  std::atomic<int> count{0};

 private:
  std::array<std::atomic<int>, 2> inside_{};
};

template <class Body>
void on_three_threads_of_each_side(const Body& body) {
  std::array<std::jthread, 6> threads;
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads.at(i) = std::jthread(body, i % 2 == 0 ? gate_side::capture : gate_side::object);
  }
}

TEST(capture_gate, keeps_the_sides_apart_and_starves_neither) {
  side_meetings meetings;
  std::atomic<int> satisfied{0};
  on_three_threads_of_each_side([&](gate_side own) {
    for (int visits = 1; satisfied < 6; ++visits) {
      const gate_pass pass(own, endless_patience);
      meetings.visit(own);
      if (visits == 200) ++satisfied;
    }
  });
  EXPECT_EQ(meetings.count, 0);
}

TEST(capture_gate, lets_one_side_in_together_and_a_holder_take_either_side) {
  std::latch both_in(2);
  std::atomic<int> nested{0};
  const auto hold = [&] {
    const gate_pass outer(gate_side::object, endless_patience);
    both_in.arrive_and_wait();
    const gate_pass inner(gate_side::capture, endless_patience);
    ++nested;
  };
  std::jthread other(hold);
  hold();
  other.join();
  EXPECT_EQ(nested, 2);
}

TEST(capture_gate, is_open_to_both_sides_after_a_thread_has_lost_patience) {
  int passed = 0;
  const auto pass_on_a_thread = [&](gate_side own, detail::duration patience) {
    std::jthread([&] {
      const gate_pass pass(own, patience);
      ++passed;
    }).join();
  };
  {
    const gate_pass held(gate_side::capture);
    pass_on_a_thread(gate_side::object, std::chrono::milliseconds(1));
    pass_on_a_thread(gate_side::capture, endless_patience);
  }
  pass_on_a_thread(gate_side::object, endless_patience);
  EXPECT_EQ(passed, 3);
}

TEST(capture_gate, keeps_cached_objects_from_being_made_or_destroyed_during_any_runtimes_capture) {
  side_meetings meetings;
  const auto visits_when_captured = [at = &meetings](job_context, int /*shape*/) {
    at->visit(gate_side::capture);
  };
  const auto takes_an_object = [&](job_context job, int key) {
    const auto visit = [](side_meetings* at) { at->visit(gate_side::object); };
    job.cached<std::shared_ptr<side_meetings>>(key, [&] {
      visit(&meetings);
      return std::shared_ptr<side_meetings>(&meetings, visit);
    });
  };
  on_three_threads_of_each_side([&](gate_side own) {
    runtime_options options = on_host();
    options.cache_objects = 2;
    runtime gpu(options);
    for (int i = 0; i < 100; ++i) {
      own == gate_side::capture ? gpu.run(replayed(visits_when_captured), i)
                                : gpu.run(takes_an_object, i);
    }
  });
  EXPECT_EQ(meetings.count, 0);
}

TEST(capture_gate, is_not_passed_by_a_capture_that_takes_memory_from_a_full_cache) {
  runtime_options options = on_host();
  options.cache_objects = 2;
  runtime gpu(options);
  int destroyed = 0;
  gpu.run([&](job_context job) {
    job.cached<std::shared_ptr<int>>(
        "old", [&] { return std::shared_ptr<int>(&destroyed, [](int* count) { ++*count; }); });
  });
  gpu.run(replayed([count = &destroyed](job_context job) {
    job.cached<int>("new", [] { return 0; }, {0, true});
    job.workspace(1024);
    EXPECT_EQ(*count, 0);
  }));
  EXPECT_EQ(destroyed, 1);
  EXPECT_EQ(gpu.statistics().cache.objects, 2U);
}

TEST(capture_gate, has_no_holder_in_the_child_of_a_thread_that_held_none) {
  std::latch is_held(1);
  std::latch has_forked(1);
  const std::jthread holder([&] {
    const gate_pass pass(gate_side::capture);
    is_held.count_down();
    has_forked.wait();
  });
  is_held.wait();
  const pid_t child = test::fork_at_rest();
  if (child == 0) {
    alarm(60);
    const gate_pass pass(gate_side::object, endless_patience);
    _exit(0);
  }
  has_forked.count_down();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace sluice::testing
