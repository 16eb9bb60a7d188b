#include "jobs/dispatch/capture_gate.hpp"

#include <pthread.h>

#include <atomic>
#include <utility>

#include "executor/worker_pool.hpp"
#include "system/futex.hpp"

namespace sluice::detail {
namespace {

// One word and no lock, so that a forked child can put it right.
constexpr std::uint32_t gate_for_objects = 1;  // The side that is in, or was last.
constexpr std::uint32_t gate_wanted = 2;       // By the other side.
constexpr std::uint32_t gate_holder = 4;       // The rest counts them.
constinit std::atomic<std::uint32_t> gate_word{0};

thread_local unsigned passes_of_this_thread = 0;
thread_local bool is_gate_holder = false;

// The other holders do not exist in the child, and would never leave.
[[maybe_unused]] const int resets_gate_in_children = pthread_atfork(nullptr, nullptr, [] {
  gate_word = (gate_word & gate_for_objects) + (is_gate_holder ? gate_holder : 0);
});

bool enter_gate(std::uint32_t own_side, instant limit) {
  const worker_pool::waiting_scope extra_thread;
  for (std::uint32_t seen = gate_word.load();;) {
    const bool is_own = (seen & gate_for_objects) == own_side;
    if (is_own ? (seen & gate_wanted) == 0 : seen < gate_holder) {
      if (!gate_word.compare_exchange_weak(seen, (is_own ? seen : own_side) + gate_holder))
        continue;
      // Those who stood back for this side now have to ask for their own turn.
      if (!is_own) futex_wake(gate_word, all_threads);
      return true;
    }
    if (clock::now() >= limit) {
      // Whoever else wants the gate says so again.
      gate_word.fetch_and(~gate_wanted);
      futex_wake(gate_word, all_threads);
      return false;
    }
    if (!is_own && !gate_word.compare_exchange_weak(seen, seen | gate_wanted)) continue;
    futex_wait(gate_word, seen | gate_wanted, limit);
    seen = gate_word.load();
  }
}

}  // namespace

capture_gate_pass::capture_gate_pass(side own, duration patience) noexcept {
  if (passes_of_this_thread++ != 0) return;
  is_gate_holder = enter_gate(own == side::object ? gate_for_objects : 0, clock::now() + patience);
}

capture_gate_pass::~capture_gate_pass() {
  if (--passes_of_this_thread != 0 || !std::exchange(is_gate_holder, false)) return;
  const std::uint32_t left = gate_word.fetch_sub(gate_holder) - gate_holder;
  if (left < gate_holder && (left & gate_wanted) != 0) futex_wake(gate_word, all_threads);
}

}  // namespace sluice::detail
