#include "recorder/stack_memo.hpp"

#include <unwind.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace sluice::recorder {

trace::stack_id stack_memo::find(const void* frame) const {
  // In this order, each match shows that the next place belongs to a live frame.
  const auto is_unchanged = [](const slot& each) { return *each.place == each.address; };
  for (const entry& known : entries_) {
    if (known.frame == frame && std::ranges::all_of(known.slots, is_unchanged)) return known.id;
  }
  return 0;
}

void stack_memo::note(const void* frame, std::span<void* const> callers, trace::stack_id id) {
  // Prime, so that it does not fall in step with a loop.
  constexpr std::size_t sampling_stride = 61;
  if (++misses_ % sampling_stride != 0 || id == 0) return;
  std::vector<slot> slots = find_slots(frame, callers);
  if (!slots.empty()) entries_.at(learnt_++ % entries_.size()) = {frame, id, std::move(slots)};
}

std::vector<stack_memo::slot> stack_memo::find_slots(const void* frame,
                                                     std::span<void* const> callers) {
  struct search {
    std::uintptr_t frame;
    std::span<void* const> left;
    std::vector<slot> found;
  } state{reinterpret_cast<std::uintptr_t>(frame), callers, {}};
  state.found.reserve(callers.size());
  const auto visit = [](_Unwind_Context* context, void* given) {
    auto& [innermost, left, found] = *static_cast<search*>(given);
    const std::uintptr_t below_frame = _Unwind_GetCFA(context) - sizeof(void*);
    if (below_frame < innermost) return _URC_NO_REASON;
    auto* const place = reinterpret_cast<void* const*>(below_frame);
    // A signal's frame fails this, as does a processor that keeps return addresses elsewhere.
    if (left.empty() || reinterpret_cast<void*>(_Unwind_GetIP(context)) != left.front() ||
        *place != left.front()) {
      return _URC_END_OF_STACK;
    }
    found.push_back({place, left.front()});
    left = left.subspan(1);
    return _URC_NO_REASON;
  };
  _Unwind_Backtrace(visit, &state);
  return state.left.empty() ? std::move(state.found) : std::vector<slot>{};
}

}  // namespace sluice::recorder
