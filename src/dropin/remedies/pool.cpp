#include "dropin/remedies/pool.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "dropin/block_cache.hpp"
#include "dropin/captures.hpp"
#include "dropin/contexts.hpp"
#include "dropin/pointers.hpp"
#include "dropin/process.hpp"
#include "dropin/real_driver.hpp"
#include "dropin/remedies/deferred_free.hpp"
#include "dropin/statistics.hpp"
#include "dropin/streams.hpp"
#include "dropin/trimmer.hpp"
#include "system/futex.hpp"
#include "system/limits.hpp"

namespace sluice::dropin {
namespace {

constexpr std::size_t most_kept_blocks = 4096;
constexpr std::size_t most_pinned_bytes = std::size_t{2} << 30;

struct shared_cache {
  detail::brief_mutex mutex;  // Guards `blocks`. No driver call is made under it.
  block_cache blocks;
  // Held from taking a block out until the driver has it back, so that a thread which has run out
  // of memory does not miss blocks that are on their way.
  std::mutex releasing;
};

// Spares most hooks the lock. A block's free comes before any call that may name it as freed.
std::atomic<bool> keeps_blocks{false};
std::atomic<bool> has_ever_kept{false};

template <class Action>
auto with_cache(Action action) {
  struct updates_flag {
    const block_cache& blocks;
    ~updates_flag() { keeps_blocks.store(blocks.kept_count() != 0, std::memory_order_relaxed); }
  };
  auto& shared = immortal<shared_cache>();
  const std::lock_guard lock(shared.mutex);
  const updates_flag update{shared.blocks};
  return action(shared.blocks);
}

std::size_t most_kept_bytes(const context_info& context, block_kind kind) {
  if (kind == block_kind::device) return context.device_bytes / 8;
  static const std::size_t pinned = std::min(detail::usable_memory_bytes() / 16, most_pinned_bytes);
  return pinned;
}

/// False if it was freed by a way that no hook sees.
bool still_exists(const block& each) {
  const std::optional<pointer_info> found = look_up_pointer(each.address);
  return found && !found->is_pageable() && found->buffer_id == each.buffer_id;
}

void release(const block& kept) {
  const relaxed_capture_mode relaxed;
  const context_scope scope(kept.shape.context, kept.context_id);
  if (!scope.is_alive()) return;
  if (!still_exists(kept)) return;
  if (kept.shape.kind == block_kind::device) {
    driver().cuMemFree(kept.address);
  } else {
    driver().cuMemFreeHost(reinterpret_cast<void*>(kept.address));
  }
}

/// Frees the oldest kept block for which `matches(blocks, block)` holds. False if there is none.
template <class Matches>
bool release_oldest(Matches matches) {
  const auto find = [&](const block_cache& blocks) {
    return blocks.oldest_kept([&](const block& each) { return matches(blocks, each); });
  };
  const std::lock_guard lock(immortal<shared_cache>().releasing);
  const std::optional<block> taken = with_cache([&](block_cache& blocks) {
    const block* const found = find(blocks);
    return found != nullptr ? blocks.take_kept_holding(found->address) : std::nullopt;
  });
  if (taken) release(*taken);
  return taken.has_value();
}

std::optional<block> reuse_block(const block_shape& shape) {
  const section guard;
  if (!guard.may_go_on()) return std::nullopt;
  std::optional<block> taken =
      with_cache([&](block_cache& blocks) { return blocks.take_kept(shape); });
  if (!taken || !still_exists(*taken)) return std::nullopt;
  // The second test fails after a kernel's fault, as the allocation must.
  if (!is_past_last_use(*taken) || !is_in_one_allocation(taken->address, 1)) {
    with_cache([&](block_cache& blocks) { blocks.put_back(*taken); });
    return std::nullopt;
  }
  taken->mark = 0;
  return taken;
}

// The driver packs small pinned blocks together, and reports for each the flags of the first. A
// kept block would pass on its own in this way, where a freed one would not.
void release_pinned_with_other_flags(const block_shape& wanted) {
  constexpr std::size_t packed_below = std::size_t{2} << 20;
  const auto differs = [&](const block& each) {
    return each.shape.context == wanted.context && each.shape.kind == block_kind::pinned &&
           each.shape.flags != wanted.flags && each.shape.bytes < packed_below;
  };
  if (wanted.kind != block_kind::pinned || wanted.bytes >= packed_below ||
      with_cache([&](const block_cache& blocks) { return blocks.oldest_kept(differs); }) ==
          nullptr) {
    return;
  }
  const auto is_in_the_way = [&](const block_cache& /*blocks*/, const block& each) {
    return differs(each);
  };
  free_if_idle(wanted.context, [&](const section& guard) {
    while (guard.may_go_on() && release_oldest(is_in_the_way)) {
    }
  });
}

template <class Address>
CUresult allocate(call& made, Address* address, block_shape shape) {
  if (!options().has(remedy::pool) || address == nullptr || shape.bytes == 0) return made.pass();
  const std::optional<context_info> context = current_context_info();
  if (!context) return made.pass();
  shape.context = context->handle;
  count(counter::allocations);

  if (const std::optional<block> reused = reuse_block(shape)) {
    with_cache([&](block_cache& blocks) { blocks.add_live(*reused); });
    count(counter::blocks_reused);
    *address = reinterpret_cast<Address>(reused->address);
    return CUDA_SUCCESS;
  }
  release_pinned_with_other_flags(shape);
  const CUresult result = made.pass();
  if (result != CUDA_SUCCESS) return result;
  const auto made_at = reinterpret_cast<CUdeviceptr>(*address);
  // In a green context, the block is the primary one's, and a wait there would not cover its uses.
  if (const auto found = look_up_pointer(made_at); found && found->context == context->handle) {
    const block fresh{made_at, shape, context->id, found->buffer_id};
    with_cache([&](block_cache& blocks) { blocks.add_live(fresh); });
  }
  return result;
}

/// Waits as the driver's free would, or with `deferred-free` marks the work to wait for later.
bool settle_for_free(block& freed) {
  const section guard;
  const context_wait whole;
  return guard.may_go_on() &&
         (defer_free(freed) || whole.end(driver().cuCtxSynchronize()) == CUDA_SUCCESS);
}

bool keep_block(block freed) {
  const std::optional<context_info> context = current_context_info();
  if (!context || context->id != freed.context_id || !still_exists(freed)) return false;
  if (only_context() != context->handle) {
    // Another context's work may use the block, and only the driver knows which to wait for.
    note_obstacle(remedy::pool, "the process has several contexts");
    return false;
  }
  const block_shape& shape = freed.shape;
  const std::size_t limit = most_kept_bytes(*context, shape.kind);
  if (shape.bytes > limit) return false;
  if (!start_trimmer()) {
    note_obstacle(remedy::pool, "no thread could be started");
    return false;
  }
  if (!settle_for_free(freed)) return false;

  const auto is_over = [&](const block_cache& blocks) {
    return blocks.kept_count() > most_kept_blocks ||
           blocks.kept_bytes(shape.context, shape.kind) > limit;
  };
  has_ever_kept.store(true);
  bool must_evict = with_cache([&](block_cache& blocks) {
    freed.kept_at = detail::clock::now();
    blocks.keep(freed);
    return is_over(blocks);
  });
  wake_trimmer();
  while (must_evict) {
    must_evict = release_oldest([&](const block_cache& blocks, const block& each) {
      return each.shape.context == shape.context && each.shape.kind == shape.kind &&
             is_over(blocks);
    });
  }
  return true;
}

CUresult free_block(call& made, CUdeviceptr address, block_kind kind) {
  if (!options().has(remedy::pool)) return made.pass();
  const std::optional<block> freed =
      with_cache([&](block_cache& blocks) { return blocks.take_live_holding(address); });
  const bool is_kept =
      freed && freed->address == address && freed->shape.kind == kind && keep_block(*freed);
  if (!is_kept) return made.pass();
  trim_if_overdue();
  return CUDA_SUCCESS;
}

// Whoever asks for these keeps a record of the allocation, and expects a new one to differ.
bool identifies_allocation(CUpointer_attribute asked) {
  return asked == CU_POINTER_ATTRIBUTE_BUFFER_ID || asked == CU_POINTER_ATTRIBUTE_P2P_TOKENS;
}

}  // namespace

CUresult allocate_device(call& made, CUdeviceptr* address, std::size_t bytes) {
  return allocate(made, address, {.kind = block_kind::device, .bytes = bytes});
}

CUresult allocate_pinned(call& made, void** address, std::size_t bytes) {
  return allocate_pinned(made, address, bytes, 0);
}

CUresult allocate_pinned(call& made, void** address, std::size_t bytes, unsigned flags) {
  return allocate(made, address, {.kind = block_kind::pinned, .flags = flags, .bytes = bytes});
}

CUresult free_device(call& made, CUdeviceptr address) {
  return free_block(made, address, block_kind::device);
}

CUresult free_pinned(call& made, void* address) {
  return free_block(made, reinterpret_cast<CUdeviceptr>(address), block_kind::pinned);
}

CUresult get_memory_info(call& made, std::size_t* free_bytes, std::size_t* total_bytes) {
  if (!keeps_blocks.load(std::memory_order_relaxed)) return made.pass();
  const std::optional<context_info> context = current_context_info();
  if (!context) return made.pass();
  // Only freeing gives the exact figure, since the driver packs small blocks together.
  free_if_idle(context->handle,
               [&](const section& guard) { trim_blocks(context->handle, detail::never, guard); });
  const std::vector<context_info> contexts = known_contexts();
  const CUresult result = made.pass();
  if (result == CUDA_SUCCESS && free_bytes != nullptr) {
    for (const context_info& each : contexts) {
      if (each.device != context->device) continue;
      *free_bytes += with_cache(
          [&](block_cache& blocks) { return blocks.kept_bytes(each.handle, block_kind::device); });
    }
    if (total_bytes != nullptr) *free_bytes = std::min(*free_bytes, *total_bytes);
  }
  return result;
}

CUresult get_pointer_attributes(call& made, void* /*answer*/, CUpointer_attribute asked,
                                CUdeviceptr address) {
  return get_pointer_attributes(made, 1, &asked, nullptr, address);
}

CUresult get_pointer_attributes(call& made, unsigned count, CUpointer_attribute* asked,
                                void** /*answers*/, CUdeviceptr address) {
  if (asked != nullptr && std::ranges::any_of(std::span(asked, count), identifies_allocation)) {
    never_reuse_block(address);
  }
  return made.pass();
}

void release_if_kept(CUdeviceptr address) {
  if (!keeps_blocks.load(std::memory_order_relaxed)) return;
  const std::optional<block> taken =
      with_cache([&](block_cache& blocks) { return blocks.take_kept_holding(address); });
  if (taken) release(*taken);
}

void never_reuse_block(CUdeviceptr address) {
  with_cache([&](block_cache& blocks) { blocks.take_live_holding(address); });
}

bool release_kept_memory() {
  if (!has_ever_kept.load()) return false;
  // Other threads may go on freeing meanwhile.
  const detail::instant asked_at = detail::clock::now();
  while (release_oldest(
      [&](const block_cache& /*blocks*/, const block& each) { return each.kept_at <= asked_at; })) {
  }
  return true;
}

bool has_blocks_kept_before(CUcontext context, detail::instant time) {
  return with_cache([&](const block_cache& blocks) {
    return blocks.oldest_kept([&](const block& each) {
      return each.shape.context == context && each.kept_at < time;
    }) != nullptr;
  });
}

void trim_blocks(CUcontext context, detail::instant time, const section& guard) {
  const auto is_stale = [&](const block_cache& /*blocks*/, const block& each) {
    return each.shape.context == context && each.kept_at < time;
  };
  while (guard.may_go_on() && release_oldest(is_stale)) {
  }
}

void forget_blocks_of(CUcontext context) {
  with_cache([&](block_cache& blocks) { blocks.forget(context); });
}

}  // namespace sluice::dropin
