#include "analysis/timeline/dependencies.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "trace/api.hpp"

namespace sluice::analysis {
namespace {

using trace::call_kind;
using trace::microsecond;
using trace::millisecond;

// A thread that is woken makes its next call within this.
constexpr time_ns longest_handover = 2 * millisecond;
// In a shorter pause, another thread's call may end by chance.
constexpr time_ns least_sleep = 500 * microsecond;
// A stream holds about a thousand operations. With this many ahead, a slow launch waited for room.
constexpr std::size_t deep_queue = 256;
constexpr time_ns slow_launch = 20 * microsecond;
// Work that could have begun this much earlier was kept back by something.
constexpr time_ns held_back = 10 * microsecond;
// The driver takes up to this much pageable data into a buffer of its own, and returns at once.
constexpr std::uint64_t buffered_upload = 64 << 10;

bool waits_for_own_copy(const trace::call& call, const trace::work& work) {
  if (call.kind != call_kind::copy || work.begin > call.end + clock_slack) return false;
  if (work.direction == trace::copy_direction::within_host) return true;
  if (call.synchronous) return work.direction != trace::copy_direction::within_device;
  return work.has_end_in(trace::memory_kind::pageable) &&
         (work.direction == trace::copy_direction::to_host || work.bytes > buffered_upload);
}

// The work that ended last in `from` to `to`, of those that `fits`. Looks at the last few only.
template <class Fits>
event_index last_to_end(const trace::run& events, const std::vector<event_index>& by_end,
                        time_ns from, time_ns to, Fits fits) {
  auto at =
      std::ranges::upper_bound(by_end, to, {}, [&](event_index w) { return events.works[w].end; });
  for (int tried = 0; tried < 16 && at != by_end.begin(); ++tried) {
    if (events.works[*--at].end <= from) break;
    if (fits(*at)) return *at;
  }
  return no_event;
}

}  // namespace

dependencies::dependencies(const trace::run& events, const site_finder& sites,
                           const std::vector<event_index>& call_of,
                           const std::vector<event_index>& by_end, ordering& order)
    : run_{&events}, calls_(events.calls.size()), joins_{std::move(order.joins)} {
  group_works(call_of);
  link_threads(sites);
  link_waits(order, call_of, by_end);
  link_rivals(order, call_of, by_end);
  order.follows = {};
}

time_ns dependencies::reached(mark point) const {
  if (!point) return 0;
  return point.is_join() ? joins_[point.index()].reached : run_->works[point.index()].end;
}

time_ns dependencies::blocked_time(event_index call) const {
  const call_edges& edges = calls_[call];
  const trace::call& waiter = run_->calls[call];
  const mark point = edges.blocks_on == blocking::own_copy ? edges.behind : edges.awaited;
  return std::clamp<time_ns>(reached(point) - waiter.begin, 0, waiter.duration());
}

void dependencies::group_works(const std::vector<event_index>& call_of) {
  first_work_.assign(calls_.size() + 2, 0);
  for (const event_index c : call_of) {
    if (c != no_event) ++first_work_[c + 2];
  }
  std::partial_sum(first_work_.begin(), first_work_.end(), first_work_.begin());
  works_.resize(first_work_.back());
  for (event_index w = 0; w < call_of.size(); ++w) {
    if (call_of[w] != no_event) works_[first_work_[call_of[w] + 1]++] = w;
  }
}

// Nothing records that one thread woke another, so it is inferred: the first fell silent just
// before the second spoke, the second goes on with the first's stream, or the second is a
// framework's own thread, which does what the user's tells it to.
void dependencies::link_threads(const site_finder& sites) {
  struct thread_state {
    event_index last = no_event;
    trace::stream_id stream = trace::no_stream;  // Of its latest work.
    bool submits = false;
  };
  const auto& calls = run_->calls;
  std::unordered_map<trace::thread_id, thread_state> threads;
  std::vector<event_index> next(calls.size(), no_event);
  for (event_index c = 0; c < calls.size(); ++c) {
    thread_state& thread = threads[calls[c].thread];
    calls_[c].previous = std::exchange(thread.last, c);
    if (calls_[c].previous != no_event) next[calls_[c].previous] = c;
    thread.submits = thread.submits || !works_of(c).empty() || trace::is_wait(calls[c].kind);
  }

  // A watchdog that only polls wakes nobody, and following it would tie a thread to its timer.
  // But until there is GPU work, a thread that submits none may be setting up for those that do.
  event_index latest = no_event;
  bool is_setting_up = true;
  for (event_index c = 0; c < calls.size(); ++c) {
    const trace::call& call = calls[c];
    thread_state& thread = threads[call.thread];
    if (!works_of(c).empty()) thread.stream = run_->works[works_of(c).front()].stream;
    const event_index waker = latest;
    is_setting_up = is_setting_up && works_of(c).empty();
    if (thread.submits || c == 0 || (is_setting_up && call.kind != call_kind::query)) latest = c;
    if (waker == no_event || calls[waker].thread == call.thread) continue;
    const event_index previous = calls_[c].previous;
    if (previous == no_event) {
      calls_[c].woken_by = waker;
      continue;
    }
    const time_ns delay = call.begin - calls[waker].end;
    const time_ns pause = call.begin - calls[previous].end;
    const bool fell_silent = next[waker] == no_event || calls[next[waker]].begin > call.end;
    const bool serves = !sites.is_users(call.stack) && sites.is_users(calls[waker].stack);
    const bool handed_over = fell_silent || (serves && pause >= least_sleep);
    if (delay < 0 || delay >= pause || !handed_over) continue;
    const bool shares_stream =
        thread.stream != trace::no_stream && thread.stream == threads[calls[waker].thread].stream;
    const bool was_joined = next[waker] == no_event && pause - delay >= least_sleep;
    const bool was_woken =
        pause - delay >= least_sleep && delay <= std::min(longest_handover, pause / 4);
    if (serves || shares_stream || was_joined || was_woken) {
      calls_[c].woken_by = waker;
    }
  }
}

void dependencies::link_waits(const ordering& order, const std::vector<event_index>& call_of,
                              const std::vector<event_index>& by_end) {
  const auto& works = run_->works;
  std::unordered_map<trace::stream_id, std::vector<event_index>> queued;  // In the order of calls.
  for (event_index c = 0; c < calls_.size(); ++c) {
    const trace::call& call = run_->calls[c];
    call_edges& edges = calls_[c];
    const auto ended_within = [&](time_ns slack) {
      const event_index w = last_to_end(*run_, by_end, call.begin, call.end + slack,
                                        [&](event_index other) { return call_of[other] < c; });
      return w == no_event ? mark{} : mark::of_work(w);
    };
    if (!works_of(c).empty()) {
      const trace::work& first = works[works_of(c).front()];
      std::vector<event_index>& queue = queued[first.stream];
      edges.behind = order.follows[c];
      if (waits_for_own_copy(call, first)) {
        edges.blocks_on = blocking::own_copy;
      } else if (call.duration() >= slow_launch && !call.loaded_code &&
                 queue.size() >= deep_queue &&
                 works[queue[queue.size() - deep_queue]].end > call.end) {
        edges.awaited = ended_within(microsecond);
        if (edges.awaited) edges.blocks_on = blocking::room_in_queue;
      }
      queue.insert(queue.end(), works_of(c).begin(), works_of(c).end());
      continue;
    }
    mark point = order.follows[c];
    const time_ns slack = std::min(clock_slack, call.duration() / 8 + 2 * microsecond);
    if (trace::is_wait(call.kind)) {
      // A source without arguments does not say which stream or event it was.
      if (!point || reached(point) > call.end + slack) point = ended_within(slack);
    } else if (reached(point) > call.end + slack) {
      continue;
    } else if (call.kind != call_kind::query && !drains_the_gpu(call.kind)) {
      // Any other call counts only if it returned as the work ended.
      const time_ns waited = reached(point) - call.begin;
      if (call.duration() - waited > waited / 4) continue;
    }
    edges.awaited = point;
    if (point) edges.blocks_on = blocking::earlier_work;
  }
}

void dependencies::link_rivals(const ordering& order, const std::vector<event_index>& call_of,
                               const std::vector<event_index>& by_end) {
  const auto& works = run_->works;
  rivals_.assign(works.size(), no_event);
  for (event_index w = 0; w < works.size(); ++w) {
    const event_index c = call_of[w];
    if (c == no_event) continue;
    const trace::work& work = works[w];
    const trace::call& call = run_->calls[c];
    if (!order.gates.empty() && order.gates[w].call < c) {
      const std::span<const event_index> gate = works_of(order.gates[w].call);
      if (!gate.empty()) rivals_[w] = gate.back();
    }
    const bool is_first = works_of(c).front() == w;
    const time_ns issued = calls_[c].blocks_on == blocking::own_copy ? call.begin : call.end;
    const time_ns ready = std::max(issued, reached(calls_[c].behind));
    if (rivals_[w] != no_event || (is_first && work.begin - ready < held_back)) continue;
    const time_ns from = is_first ? std::max(ready, work.begin - (work.begin - ready) / 4) : 0;
    rivals_[w] = last_to_end(*run_, by_end, from, work.begin, [&](event_index other) {
      return is_first ? call_of[other] < c : call_of[other] == c && other < w;
    });
  }
}

}  // namespace sluice::analysis
