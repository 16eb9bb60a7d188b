#include "transfer/pinning.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

namespace sluice::detail {
namespace {

constexpr std::size_t least_pinned_bytes = std::size_t{32} << 20;
// Pinning in pieces of this size takes a third less CPU than pinning gigabytes at once.
constexpr std::size_t piece_bytes = std::size_t{64} << 20;

}  // namespace

bool pinning::pin(pin_access use) noexcept {
  if (owner_->device().is_forked()) return false;
  const std::lock_guard lock(mutex_);
  if (state_ != state::unpinned || bytes_ == 0) return state_ == state::pinned;
  const bound_thread bound(owner_->device().driver());
  const bool is_done =
      owner_->device().driver().pin(reinterpret_cast<void*>(begin_), bytes_, use) == status::ok;
  state_ = is_done ? state::pinned : state::closed;
  return is_done;
}

void pinning::close() noexcept {
  if (owner_->device().is_forked() || driver_is_unloading()) return;
  const std::lock_guard lock(mutex_);
  if (std::exchange(state_, state::closed) != state::pinned) return;
  const bound_thread bound(owner_->device().driver());
  owner_->device().driver().unpin(reinterpret_cast<void*>(begin_));
}

bool pinning::is_pinned() const {
  if (owner_->device().is_forked() || bytes_ == 0) return false;
  const bound_thread bound(owner_->device().driver());
  memory_region region;
  for (std::uintptr_t next = begin_; next < end(); next = region.end) {
    const status result =
        owner_->device().driver().locate(reinterpret_cast<const void*>(next), region);
    if (result != status::ok || region.type != memory_type::pinned) return false;
  }
  return true;
}

bool pinning::note_use(std::size_t bytes) {
  return used_bytes_.fetch_add(bytes) >= bytes_ && !is_reused_.exchange(true);
}

void reuse_watch::add(const std::shared_ptr<pinning>& scope) {
  const std::lock_guard lock(mutex_);
  std::erase_if(scopes_, [](const auto& each) { return each.second.expired(); });
  scopes_.insert_or_assign(scope->end(), scope);
  has_had_scope_ = true;
}

bool reuse_watch::is_in_waiting_scope(const void* memory) {
  std::shared_ptr<pinning> scope;  // Outlives the lock, since letting go of the last owner unpins.
  const std::lock_guard lock(mutex_);
  for (auto each = scopes_.upper_bound(number_of(memory)); !scope && each != scopes_.end();
       ++each) {
    scope = each->second.lock();
  }
  return scope && scope->begin() <= number_of(memory) && !scope->is_reused();
}

pinnings reuse_watch::note(const copy_request& request) {
  // Declared before the lock, since letting go of the last owner unpins.
  std::vector<std::pair<std::shared_ptr<pinning>, const box_copy*>> near;
  {
    const std::lock_guard lock(mutex_);
    if (scopes_.empty()) return {};
    for (const box_copy& box : request.boxes) {
      auto found = scopes_.upper_bound(number_of(host_side(box, request.way).data));
      while (found != scopes_.end() && found->second.expired()) found = scopes_.erase(found);
      if (found != scopes_.end()) near.emplace_back(found->second.lock(), &box);
    }
  }
  pinnings reused;
  for (const auto& [scope, box] : near) {
    const bool is_inside = scope && scope->begin() <= number_of(host_side(*box, request.way).data);
    if (is_inside && scope->note_use(box->bytes())) reused.push_back(scope);
  }
  return reused;
}

std::vector<address_range> worth_pinning(const copy_request& request) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<address_range> ranges;
  for (const box_copy& box : request.boxes) {
    const box_side& host = host_side(box, request.way);
    // The pages at the ends may hold other people's data, which they may want to pin.
    const std::uintptr_t begin = round_up(number_of(host.data), page);
    const std::uintptr_t end = box.end_of(host) / page * page;
    if (box.bytes() < least_pinned_bytes || end - begin > box.bytes() + box.bytes() / 8) continue;
    // Another copy may write to the gaps between rows, but to no byte that this one reads.
    const bool is_only_read = request.way == copy_direction::to_device && !has_gaps(box, host);
    for (std::uintptr_t next = begin; next < end; next += piece_bytes) {
      ranges.push_back({next, std::min(piece_bytes, end - next),
                        is_only_read ? pin_access::read : pin_access::read_write});
    }
  }
  return ranges;
}

}  // namespace sluice::detail
