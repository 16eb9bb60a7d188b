#include "recorder/sampler.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "recorder/guarded_read.hpp"
#include "trace/live.hpp"

namespace sluice::recorder {
namespace {

using trace::thread_state;

constexpr trace::time_ns shortest_period = trace::millisecond;
// The period grows by as much again for this many different stacks, which bounds a long recording.
constexpr std::size_t stacks_for_a_step = 10'000;
constexpr trace::time_ns totals_period = 250 * trace::millisecond;
constexpr std::size_t most_subjects = 64;
// A perf event costs its thread an interrupt each millisecond, so one of no use is closed.
constexpr std::uint64_t idle_probe_rounds = 250;
// Reading a running interpreter's frames takes them out of its cache. A Python thread that made 20
// calls since the last round has only short gaps between them, and is read less often.
constexpr std::uint64_t dense_crossings = 40;
constexpr std::uint64_t dense_stride = 4;
constexpr std::size_t sleeping_stack_words = 8192;
// Differs from any count of crossings, so that the sample is merged with no other.
constexpr std::uint64_t unknown_crossings = ~std::uint64_t{0};

}  // namespace

sampler::sampler(live_file& file, catalogue& names)
    : file_{&file}, names_{&names}, stack_copy_(sleeping_stack_words) {}

trace::time_ns sampler::take_round() {
  const trace::time_ns cpu_before = trace::live::read_clock(CLOCK_THREAD_CPUTIME_ID);
  ++round_;
  if (main_state_ == 0) main_state_ = names_->python().main_state();
  // A framework may submit from threads of its own, while the main thread runs the user's code.
  const auto main_thread = static_cast<trace::thread_id>(getpid());
  const auto living = names_->threads().living();
  const auto main_entry =
      std::ranges::find_if(living, [&](const auto& each) { return each->id == main_thread; });
  sample(main_thread, main_entry != living.end() ? main_entry->get() : nullptr);
  for (const auto& thread : living) {
    if (thread->id == main_thread || !thread->submits.load(std::memory_order_relaxed)) continue;
    if (subjects_.size() < most_subjects || subjects_.contains(thread->id)) {
      sample(thread->id, thread.get());
    }
  }
  std::erase_if(subjects_, [&](const auto& each) { return each.second.last_round != round_; });
  const trace::time_ns cost = trace::live::read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
  if (trace::live::now() >= next_totals_) write_totals();

  const auto steps = static_cast<trace::time_ns>(names_->sampled_stacks() / stacks_for_a_step);
  // At most a fifth of a core, and unevenly, so as not to fall in step with a loop.
  const trace::time_ns period =
      std::clamp(4 * cost, shortest_period * (1 + steps), shortest_period * (10 + steps));
  return period * static_cast<trace::time_ns>(70 + round_ * 37 % 61) / 100;
}

void sampler::write_totals() {
  next_totals_ = trace::live::now() + totals_period;
  if (const auto waited = opens_files_ ? core_waits_.read() : std::nullopt) {
    file_->add(format::totals_record{.core_wait = *waited});
  }
}

void sampler::sample(trace::thread_id id, const watched_thread* calls) {
  subject& thread = subjects_[id];
  thread.last_round = round_;
  const auto crossings = [&] {
    return calls != nullptr ? calls->crossings.load(std::memory_order_relaxed) : 0;
  };
  python_stack::thread_state state =
      calls != nullptr ? calls->python.load(std::memory_order_relaxed) : 0;
  const std::optional<pthread_t> owner = state != 0 ? std::optional{calls->handle} : std::nullopt;
  if (state == 0 && id == static_cast<trace::thread_id>(getpid())) state = main_state_;

  if (round_ - thread.last_wanted_run > idle_probe_rounds) thread.runs.reset();
  if (!thread.in_python) drain_native_runs(thread, id);
  sighting seen{.thread = id, .crossings = crossings(), .time = trace::live::now()};
  const bool is_dense =
      seen.crossings - std::exchange(thread.crossings_last_round, seen.crossings) >=
      dense_crossings;
  if (seen.crossings % 2 == 1 || (is_dense && thread.in_python && round_ % dense_stride != 0))
    return;

  const std::optional<trace::time_ns> cpu = cpu_time_of(id);
  if (!cpu) return;
  if (thread.newest != nullptr && std::exchange(thread.asleep_since_cpu, {}) == cpu) {
    thread.asleep_since_cpu = cpu;
    thread.newest->end = seen.time;
    return;
  }
  if (opens_files_ && !thread.sleeps) thread.sleeps.emplace(id);
  const sleep_probe::reading found = thread.sleeps ? thread.sleeps->read() : sleep_probe::reading{};
  const auto captured = names_->python().capture_other(state, owner, python_copy_);
  if (!captured) return;
  const python_frames python = *captured;
  thread.in_python = !python.empty();
  seen.state = found.state;

  if (found.stack) {
    const std::optional<trace::stack_id> stack = sleeping_stack(*found.stack, calls, python);
    if (!stack) return;
    seen.stack = *stack;
  } else if (found.state == thread_state::running && !python.empty()) {
    seen.stack = running_python_stack(thread, seen, python);
  } else if (found.state == thread_state::running && want_runs(thread, id)) {
    // Its perf event will tell, unless the thread is in the kernel and the event may not look.
    constexpr trace::time_ns overdue = 5 * shortest_period;
    thread.unanswered_since_cpu = thread.unanswered_since_cpu.value_or(*cpu);
    if (*cpu - *thread.unanswered_since_cpu < overdue) return;
  } else {
    seen.stack = names_->sampled_stack({}, python);
  }
  write(thread, seen);
  if (found.stack) thread.asleep_since_cpu = cpu;
}

void sampler::drain_native_runs(subject& thread, trace::thread_id id) {
  if (!thread.runs) return;
  thread.runs->drain([&](trace::time_ns time, const stack_snapshot& where) {
    thread.unanswered_since_cpu.reset();
    const stack_walker::result found = walker_.walk(where, false);
    if (found.in_cuda) return;
    thread.last_wanted_run = round_;
    write(thread, {id, unknown_crossings, time, thread_state::running,
                   names_->sampled_stack(found.addresses, {})});
  });
}

// Empty if the thread sleeps inside CUDA.
std::optional<trace::stack_id> sampler::sleeping_stack(stack_snapshot where,
                                                       const watched_thread* calls,
                                                       python_frames python) {
  constexpr std::size_t word = sizeof stack_copy_[0];
  // What follows a stack may be managed memory, whose pages a read would move. A thread's handle is
  // the address at which its stack ends, except for the main thread and on a fiber.
  std::size_t bytes = stack_copy_.size() * word;
  if (calls != nullptr && calls->handle > where.stack_pointer) {
    bytes = std::min(bytes, calls->handle - where.stack_pointer);
  }
  bytes = guarded_read(stack_copy_.data(), where.stack_pointer, bytes);
  where.words = std::span{stack_copy_}.first(bytes / word);
  const stack_walker::result found = walker_.walk(where, !python.empty());
  if (found.in_cuda) return std::nullopt;
  return names_->sampled_stack(found.addresses, python);
}

// The two halves are seen up to a period apart. They are joined only if the thread has stayed on
// one line of Python, with no CUDA call, since the round before.
trace::stack_id sampler::running_python_stack(subject& thread, const sighting& seen,
                                              python_frames python) {
  const trace::stack_id python_only = names_->sampled_stack({}, python);
  const bool stayed = std::exchange(thread.python_only, python_only) == python_only &&
                      thread.crossings == seen.crossings && thread.newest != nullptr;
  if (stayed) want_runs(thread, seen.thread);
  if (!thread.runs) return python_only;
  stack_walker::result native;
  thread.runs->drain([&](trace::time_ns time, const stack_snapshot& where) {
    if (stayed && time > thread.newest->end) native = walker_.walk(where, true);
  });
  return native.in_cuda ? python_only : names_->sampled_stack(native.addresses, python);
}

// Returns whether the thread has a perf event.
bool sampler::want_runs(subject& thread, trace::thread_id id) {
  thread.last_wanted_run = round_;
  if (!thread.runs && opens_files_) thread.runs.emplace(id);
  const bool is_open = thread.runs && thread.runs->is_open();
  if (!is_open && !names_->python().is_supported() && cpu_time_of(id) &&
      !std::exchange(told_of_refusal_, true)) {
    file_->add(format::gap_record{},
               "the system refused a perf event (it needs kernel.perf_event_paranoid at 2 or "
               "less, and in a container CAP_PERFMON), so the code that a thread ran between its "
               "CUDA calls is not known");
  }
  return is_open;
}

void sampler::write(subject& thread, const sighting& seen) {
  const bool no_call_between = std::exchange(thread.crossings, seen.crossings) == seen.crossings &&
                               seen.crossings != unknown_crossings;
  const auto state = static_cast<std::uint8_t>(seen.state);
  thread.asleep_since_cpu.reset();
  if (seen.state != thread_state::running) thread.python_only = 0;
  if (no_call_between && thread.newest != nullptr && thread.newest->stack == seen.stack &&
      thread.newest->state == state) {
    thread.newest->end = seen.time;
    return;
  }
  thread.newest = append(
      *file_, block_, format::sample_record{seen.time, seen.time, seen.thread, seen.stack, state});
  thread.block = block_;
}

}  // namespace sluice::recorder
