#include "jobs/dispatch/job_resources.hpp"

#include <algorithm>
#include <utility>

namespace sluice::detail {

void* job_resources::scratch(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  scratch_block* best = nullptr;
  for (scratch_block& each : blocks_) {
    if (each.is_free && each.bytes >= bytes && (best == nullptr || each.bytes < best->bytes)) {
      best = &each;
    }
  }
  if (best == nullptr) {
    std::shared_ptr<void> memory;
    if (holder_ == holder::graph) {
      memory = cache_.try_allocate(memory_kind::device, bytes, object_cache::purpose::graph);
    }
    if (!memory) memory = take_from_budget(bytes);
    blocks_.push_back({std::move(memory), block_bytes(bytes)});
    best = &blocks_.back();
  }
  best->is_free = false;
  return best->memory.get();
}

void job_resources::recycle(const void* scratch_memory) noexcept {
  for (scratch_block& each : blocks_) {
    const auto offset = number_of(scratch_memory) - number_of(each.memory.get());
    if (offset < each.bytes && !each.is_workspace) each.is_free = true;
  }
}

// A smaller workspace that was given before stays, since a library may still be set to it.
span<std::byte> job_resources::workspace(std::size_t bytes, bool is_needed) {
  if (bytes > workspace_.size()) {
    using purpose = object_cache::purpose;
    const purpose use = holder_ == holder::dispatch ? purpose::job_workspace
                        : is_needed                 ? purpose::graph
                                                    : purpose::graph_workspace;
    std::shared_ptr<void> memory = cache_.try_allocate(memory_kind::device, bytes, use);
    if (!memory && !is_needed) return {};
    if (!memory) memory = take_from_budget(bytes);
    blocks_.push_back({std::move(memory), block_bytes(bytes), true});
    workspace_ = {static_cast<std::byte*>(blocks_.back().memory.get()), bytes};
  }
  return workspace_.subspan(0, bytes);
}

void* job_resources::find(object_cache::key wanted, const job& user) const {
  for (const kept_object& each : objects_) {
    if ((each.user == &user || each.is_free_once_enqueued) && each.loan.is_use_of(wanted)) {
      return each.loan.object();
    }
  }
  return nullptr;
}

bool job_resources::has(object_cache::key wanted) const {
  return std::ranges::any_of(objects_,
                             [&](const kept_object& each) { return each.loan.is_use_of(wanted); });
}

void* job_resources::keep(object_cache::loan taken, const job& user, bool is_free_once_enqueued) {
  objects_.push_back({std::move(taken), &user, is_free_once_enqueued});
  return objects_.back().loan.object();
}

void job_resources::recycle_all() noexcept {
  for (scratch_block& each : blocks_) each.is_free = !each.is_workspace;
}

void job_resources::end_enqueuing() noexcept {
  for (kept_object& each : objects_) {
    if (each.is_free_once_enqueued) each.loan.end_use();
  }
}

void job_resources::clear() noexcept {
  objects_.clear();
  blocks_.clear();
  workspace_ = {};
  holds_budget_ = false;
}

std::shared_ptr<void> job_resources::take_from_budget(std::size_t bytes) {
  block taken = device_.make_block(memory_kind::device, bytes);
  holds_budget_ = true;
  return std::move(taken.memory);
}

}  // namespace sluice::detail
