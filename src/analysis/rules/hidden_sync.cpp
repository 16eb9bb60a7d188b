#include <fmt/core.h>

#include <set>
#include <unordered_map>

#include "analysis/account/study.hpp"
#include "analysis/rules/rules.hpp"
#include "analysis/rules/run_remedies.hpp"
#include "analysis/rules/tally.hpp"
#include "analysis/wording.hpp"
#include "trace/api.hpp"

namespace sluice::analysis::rules {
namespace {

using trace::call_kind;
using trace::capability;
using trace::microsecond;
using trace::millisecond;

struct hidden_sync_sum {
  tally calls;
  const trace::work* awaited = nullptr;  // By the worst call.
  time_ns held_up = 0;
  std::set<trace::thread_id> threads;  // That were held up.
  std::optional<moment> longest_hold_up;
};

// The wait in progress, which holds a lock of the driver's.
struct lock_holder {
  hidden_sync_sum* sum = nullptr;
  const trace::call* call = nullptr;
  time_ns until = 0;
};

bool may_be_culprit(const timeline& events, event_index c, const trace::call& call) {
  if (trace::is_wait(call.kind) || call.kind == call_kind::query ||
      call.kind == call_kind::destroy_context || call.kind == call_kind::create_context) {
    return false;
  }
  if (!trace::enqueues_work(call.kind)) return true;
  return !call.synchronous && events.work_of(c) != nullptr && events.queue_time(c) < clock_slack;
}

class hidden_sync_finder {
 public:
  hidden_sync_finder(const timeline& events, stall_claims& claims)
      : events_{events}, claims_{claims} {}

  by_site<hidden_sync_sum> run() && {
    measure_own_times();
    event_index c = 0;
    for (const trace::call& call : events_.run().calls) {
      if (!claims_.has_call(c)) judge(c, call);
      ++c;
    }
    return std::move(sites_);
  }

 private:
  // How long the slowest call from each site took that is known not to have waited.
  void measure_own_times() {
    event_index c = 0;
    for (const trace::call& call : events_.run().calls) {
      if (call.duration() >= millisecond / 2 && events_.drain_time(c) == 0) {
        time_ns& longest = own_times_[{key_of(events_, call), call.bytes}];
        longest = std::max(longest, call.duration());
      }
      ++c;
    }
  }

  // Work may also end by chance during a call that is slow in itself. A call that waited returns
  // soon after the work, and takes far longer than its like do otherwise.
  bool looks_like_waiting(const trace::call& call, time_ns waited) const {
    if (waited < millisecond || call.duration() - waited > waited / 4) return false;
    const auto own = own_times_.find({key_of(events_, call), call.bytes});
    return own == own_times_.end() || call.duration() / 2 > own->second;
  }

  void judge(event_index c, const trace::call& call) {
    const bool is_behind_lock = call.begin < holder_.until && holder_.call->thread != call.thread;
    const time_ns waited = call.duration() < 20 * microsecond ? 0 : events_.drain_time(c);
    if (drains_the_gpu(call.kind) ? waited >= 20 * microsecond
                                  : !is_behind_lock && looks_like_waiting(call, waited) &&
                                        may_be_culprit(events_, c, call)) {
      hidden_sync_sum& sum = sites_[key_of(events_, call)];
      const trace::work* awaited = events_.awaited_by(c);
      if (sum.calls.add(call, waited, {span_of(call), span_of(*awaited)})) sum.awaited = awaited;
      sum.calls.would(call_change::unblocking(c));
      claims_.claim_call(c);
      if (call.begin + waited > holder_.until) holder_ = {&sum, &call, call.begin + waited};
    } else if (is_behind_lock) {
      judge_victim(c, call);
    }
  }

  void judge_victim(event_index c, const trace::call& call) {
    time_ns from = call.begin;
    const event_index w = events_.work_index_of(c);
    if (call.end < holder_.until - clock_slack) {
      // The call got through. Its work may still have been kept back.
      const std::optional<time_ns> ready = w == no_event ? std::nullopt : events_.free_at(w);
      if (!ready || claims_.has_late_start(w) || holder_.until - *ready <= clock_slack) return;
      const time_ns after = events_.run().works[w].begin - holder_.until;
      if (after < -clock_slack || after > 2 * millisecond) return;
      claims_.claim_late_start(w, from = *ready, holder_.until);
      holder_.sum->calls.would(call_change::timely_start(c));
    } else {
      if (trace::is_wait(call.kind)) {
        const trace::work* awaited = events_.awaited_by(c);
        from = std::max(from, awaited != nullptr ? awaited->end : holder_.until);
      }
      from = std::max(from, call.begin + (call.synchronous ? events_.queue_time(c) : 0));
      if (holder_.until - from <= clock_slack || call.repeats() > 1) return;
      claims_.claim_call(c);
      call_change freed = call_change::unblocking(c);
      freed.no_longer_waits = !trace::is_wait(call.kind) && !call.synchronous;
      freed.starts_when_ready = true;
      holder_.sum->calls.would(freed);
    }
    time_ns& counted_until = counted_until_[call.thread];
    holder_.sum->held_up = plus(
        holder_.sum->held_up, std::max<time_ns>(holder_.until - std::max(from, counted_until), 0));
    counted_until = holder_.until;
    holder_.sum->threads.insert(call.thread);
    std::optional<moment>& longest = holder_.sum->longest_hold_up;
    if (!longest || call.duration() > longest->victim->end - longest->victim->begin) {
      longest = {span_of(*holder_.call), span_of(call)};
    }
  }

  const timeline& events_;
  stall_claims& claims_;
  by_site<hidden_sync_sum> sites_;
  std::map<std::pair<site_key, std::uint64_t>, time_ns> own_times_;
  std::unordered_map<trace::thread_id, time_ns> counted_until_;
  lock_holder holder_;
};

std::string_view hidden_sync_remedy(const timeline& events, const trace::call& call) {
  switch (call.kind) {
    case call_kind::free_device:
      return by_dialect(
          events.sites().dialect_of(call.stack),
          "free with cudaFreeAsync, or keep the buffer for the next job",
          "leave the memory in PyTorch's cache: call torch.cuda.empty_cache() only between phases",
          "leave the memory in CuPy's pool: call free_all_blocks() only between phases",
          "leave the memory in JAX's pool: do not set XLA_PYTHON_CLIENT_ALLOCATOR=platform",
          "make the device arrays once and reuse them, or free them within cuda.defer_cleanup()");
    case call_kind::free_pinned:
      return "keep the pinned buffer for the next job, and free it when the GPU is idle";
    case call_kind::unpin:
      return "keep the memory pinned for the next job, and unpin it when the GPU is idle";
    case call_kind::create_stream:
      return "create the streams at start-up, and reuse them";
    case call_kind::copy:
      return "if its host memory is pageable, use pinned memory, which the driver need not stage";
    case call_kind::launch:
      return "launch this kernel once at start-up, so that the driver sets aside its local memory "
             "then";
    default:
      return "make this call at start-up, or when the GPU is idle";
  }
}

std::vector<finding> check_hidden_sync(study& run) {
  const timeline& events = run.events;
  std::vector<finding> findings;
  for (const auto& [key, sum] : hidden_sync_finder{events, run.claims}.run()) {
    const trace::call& call = sum.calls.worst();
    finding& found = findings.emplace_back(sum.calls.to_finding(events));
    found.message = fmt::format("{} waited {} for work on the GPU ({})", events.text(call.name),
                                time_text(*found.seconds), count_text(found.count, "call"));
    found.why = fmt::format("{}; here {}for {}",
                            call.kind == call_kind::copy
                                ? "it returned only once all earlier work had ended"
                                : "it waits for the whole GPU",
                            found.count > 1 ? "longest " : "",
                            events.describe(events.longest_until(*sum.awaited, call.begin)));
    if (sum.longest_hold_up) {
      found.held_up_others = true;
      found.moments.insert(found.moments.begin(), *sum.longest_hold_up);
      found.why +=
          fmt::format(". {} held up {}",
                      count_text(sum.threads.size(), "other thread was", "other threads were"),
                      time_text(to_seconds(sum.held_up)));
    }
    found.fix =
        fmt::format("{}. Check that nothing relied on this wait", hidden_sync_remedy(events, call));
    if (call.kind == call_kind::free_device || call.kind == call_kind::free_pinned) {
      offer_remedy(events, found, dropin::remedy::deferred_free);
    }
  }
  return findings;
}

}  // namespace

const rule hidden_sync{
    .name = "hidden-sync",
    .summary = "A free, unpin, stream creation or the like that waited for GPU work",
    .explanation = R"(
`cudaFree`, `cudaFreeHost` and `cudaHostUnregister` cannot know whether a kernel still uses the
memory, so they wait until all work on all streams has ended. Creating many streams, unloading a
module and changing a limit can do the same. While it waits, the call holds a lock that other
threads need to launch anything, so one job's clean-up stalls every other job.

- Keep buffers and streams, and use them again.
- `cudaMallocAsync` and `cudaFreeAsync` take effect in stream order and do not wait.
- Leave what must be released until the GPU is idle.

The wait may be hiding a race, such as a buffer that is freed right after the launch that reads it.
Make sure that the work is done, by its stream or an event, before the buffer is used again.

With Sluice's library, the memory of jobs and buffers comes from pools, and freeing it never waits.

The time lost runs from the call's start to the end of the last work that was enqueued before it.
A call that is slow on an idle GPU is not reported here: see `churn`.)",
    .kind = finding_kind::mistake,
    .needs = {capability::calls, capability::gpu_work},
    .check_time = check_hidden_sync};

}  // namespace sluice::analysis::rules
