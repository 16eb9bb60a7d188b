#include "dropin/remedies/deferred_free.hpp"

#include <atomic>
#include <deque>
#include <mutex>

#include "dropin/pointers.hpp"
#include "dropin/process.hpp"
#include "dropin/real_driver.hpp"
#include "dropin/statistics.hpp"

namespace sluice::dropin {
namespace {

// A mark is an event behind all of a context's work. It costs more than a launch, and one that is
// recorded after a free is as safe as one recorded at it, so small blocks share one
// (run.server_deferred).
constexpr std::size_t most_frees_a_mark = 64;
constexpr std::size_t most_bytes_a_mark = std::size_t{1} << 20;

/// Marks are numbered from 1, and end in that order.
struct mark_list {
  std::mutex mutex;  // Guards all but `last_ended`, which changes only under it.
  unsigned long long context_id = 0;
  std::deque<CUevent> running;  // Those after `last_ended`.
  std::atomic<std::uint64_t> last_ended{0};
  // What waits for the next mark to be recorded.
  std::size_t unmarked_frees = 0;
  std::size_t unmarked_bytes = 0;

  std::uint64_t next_number() const { return last_ended.load() + running.size() + 1; }

  void drop_ended() {
    while (!running.empty() && driver().cuEventQuery(running.front()) == CUDA_SUCCESS) {
      driver().cuEventDestroy(running.front());
      running.pop_front();
      ++last_ended;
    }
  }

  bool record(CUcontext context) {
    drop_ended();
    CUevent& event = running.emplace_back();
    if (driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) {
      if (driver().record_context(context, event) == CUDA_SUCCESS) {
        unmarked_frees = unmarked_bytes = 0;
        return true;
      }
      driver().cuEventDestroy(event);
    }
    running.pop_back();
    return false;
  }
};

}  // namespace

bool defer_free(block& freed) {
  if (!options().has(remedy::deferred_free)) return false;
  if (driver().record_context == nullptr) {
    note_obstacle(remedy::deferred_free, "it needs a driver for CUDA 12.5 or later");
    return false;
  }
  // This fails after a kernel's fault, as the free must.
  if (!is_in_one_allocation(freed.address, 1)) return false;
  auto& marks = immortal<mark_list>();
  const std::lock_guard lock(marks.mutex);
  if (marks.context_id != freed.context_id) {
    marks.running.clear();  // They went with their context, as did its blocks.
    marks.context_id = freed.context_id;
  }
  const std::uint64_t number = marks.next_number();
  marks.unmarked_bytes += freed.shape.bytes;
  const bool is_due =
      ++marks.unmarked_frees >= most_frees_a_mark || marks.unmarked_bytes >= most_bytes_a_mark;
  if (is_due && !marks.record(freed.shape.context)) return false;
  freed.mark = number;
  count(counter::frees_deferred);
  return true;
}

bool is_past_last_use(const block& kept) {
  if (kept.mark == 0) return true;
  auto& marks = immortal<mark_list>();
  if (kept.mark > marks.last_ended.load()) {
    // If another thread has the list, a new block is cheaper than a wait.
    const std::unique_lock lock(marks.mutex, std::try_to_lock);
    if (lock && marks.context_id == kept.context_id) marks.drop_ended();
  }
  return kept.mark <= marks.last_ended.load();
}

}  // namespace sluice::dropin
