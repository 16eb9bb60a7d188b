#include "dropin/block_cache.hpp"

#include <algorithm>
#include <iterator>

namespace sluice::dropin {
namespace {

bool holds(const block& each, CUdeviceptr address) {
  return address - each.address < each.shape.bytes;
}

}  // namespace

void block_cache::add_live(const block& added) { live_[added.address] = added; }

std::optional<block> block_cache::take_live_holding(CUdeviceptr address) {
  const auto after = live_.upper_bound(address);
  if (after == live_.begin() || !holds(std::prev(after)->second, address)) return std::nullopt;
  return live_.extract(std::prev(after)).mapped();
}

void block_cache::keep(const block& freed) { insert(freed, false); }

void block_cache::put_back(const block& taken) { insert(taken, true); }

std::optional<block> block_cache::take_kept(const block_shape& shape) {
  const auto [first, end] = by_shape_.equal_range(shape);
  if (first == end) return std::nullopt;
  const auto last = std::prev(end)->second;
  return remove(last->mark == 0 ? last : first->second);
}

std::optional<block> block_cache::take_kept_holding(CUdeviceptr address) {
  const auto after = by_address_.upper_bound(address);
  if (after == by_address_.begin()) return std::nullopt;
  const auto kept = std::prev(after)->second;
  return holds(*kept, address) ? std::optional(remove(kept)) : std::nullopt;
}

void block_cache::forget(CUcontext context) {
  std::erase_if(live_, [&](const auto& each) { return each.second.shape.context == context; });
  for (auto each = by_age_.begin(); each != by_age_.end();) {
    const auto kept = each++;
    if (kept->shape.context == context) remove(kept);
  }
  kept_bytes_.erase(context);
}

std::size_t block_cache::kept_bytes(CUcontext context, block_kind kind) const {
  const auto found = kept_bytes_.find(context);
  return found != kept_bytes_.end() ? found->second[static_cast<std::size_t>(kind)] : 0;
}

// All nodes are made before any is linked in, so that running out of memory changes nothing.
void block_cache::insert(const block& freed, bool is_oldest) {
  std::list<block> entry{freed};
  std::map<CUdeviceptr, position> address{{freed.address, entry.begin()}};
  std::multimap<block_shape, position> shape{{freed.shape, entry.begin()}};
  kept_bytes_[freed.shape.context][static_cast<std::size_t>(freed.shape.kind)] += freed.shape.bytes;
  by_age_.splice(is_oldest ? by_age_.begin() : by_age_.end(), entry);
  by_address_.merge(address);
  by_shape_.insert(
      is_oldest ? by_shape_.lower_bound(freed.shape) : by_shape_.upper_bound(freed.shape),
      shape.extract(shape.begin()));
}

block block_cache::remove(position kept) {
  const block removed = *kept;
  const auto [first, end] = by_shape_.equal_range(removed.shape);
  const auto is_it = [kept](const auto& each) { return each.second == kept; };
  by_shape_.erase(is_it(*std::prev(end)) ? std::prev(end) : std::find_if(first, end, is_it));
  by_address_.erase(removed.address);
  by_age_.erase(kept);
  kept_bytes_[removed.shape.context][static_cast<std::size_t>(removed.shape.kind)] -=
      removed.shape.bytes;
  return removed;
}

}  // namespace sluice::dropin
