#include "dropin/contexts.hpp"

#include <algorithm>
#include <atomic>
#include <map>

#include "dropin/process.hpp"
#include "dropin/real_driver.hpp"
#include "dropin/remedies/pool.hpp"
#include "dropin/sections.hpp"
#include "dropin/staging.hpp"
#include "dropin/streams.hpp"
#include "system/futex.hpp"

namespace sluice::dropin {
namespace {

struct context_list {
  detail::brief_mutex mutex;  // Guards the next two.
  std::vector<context_info> known;
  /// Never more than the driver's own count, since a retain may go unseen.
  std::map<CUdevice, std::size_t> primary_users;
  std::timed_mutex lifetime;
};

std::atomic<CUcontext> only_known_context{nullptr};

/// Under the list's lock.
void note_change(const std::vector<context_info>& known) {
  only_known_context.store(known.size() == 1 ? known.front().handle : nullptr);
}

// The driver has freed all that belonged to the context, so this makes no call.
void forget_context(CUcontext handle) {
  forget_blocks_of(handle);
  forget_streams_of(handle);
  abandon_staging_of(handle);
  auto& list = immortal<context_list>();
  const std::lock_guard lock(list.mutex);
  std::erase_if(list.known, [handle](const context_info& each) { return each.handle == handle; });
  note_change(list.known);
}

bool describe_device(context_info& context) {
  int shares_page_tables = 0;
  if (driver().cuCtxGetDevice(&context.device) != CUDA_SUCCESS ||
      driver().cuDeviceTotalMem(&context.device_bytes, context.device) != CUDA_SUCCESS) {
    return false;
  }
  driver().cuDeviceGetAttribute(&shares_page_tables,
                                CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
                                context.device);
  context.reaches_pageable_memory = shares_page_tables != 0;
  return true;
}

bool has_primary_context(CUdevice device) {
  unsigned flags = 0;
  int is_active = 0;
  return driver().cuDevicePrimaryCtxGetState(device, &flags, &is_active) == CUDA_SUCCESS &&
         is_active != 0;
}

/// Null unless the device has one now.
CUcontext primary_context_of(CUdevice device) {
  CUcontext handle = nullptr;
  if (has_primary_context(device) &&
      driver().cuDevicePrimaryCtxRetain(&handle, device) == CUDA_SUCCESS) {
    driver().cuDevicePrimaryCtxRelease(device);
  }
  return handle;
}

/// Counts a release or a reset. Returns whether the primary context is sure to outlive it.
bool drop_primary_users(CUdevice device, std::size_t dropped) {
  auto& list = immortal<context_list>();
  const std::lock_guard lock(list.mutex);
  const auto found = list.primary_users.find(device);
  if (found == list.primary_users.end()) return false;
  found->second -= std::min(found->second, dropped);
  return found->second != 0;
}

/// Before a call that may end the context. Staging memory would outlive it, so that goes first.
void prepare_for_end(CUcontext handle) {
  interrupt_all_sections();
  close_staging_of(handle);
}

CUresult end_context(call& made, CUcontext handle) {
  const std::lock_guard lock(context_lifetime_mutex());
  prepare_for_end(handle);
  const CUresult result = made.pass();
  if (result == CUDA_SUCCESS) forget_context(handle);
  return result;
}

}  // namespace

CUcontext current_context() {
  CUcontext handle = nullptr;
  return driver().cuCtxGetCurrent(&handle) == CUDA_SUCCESS ? handle : nullptr;
}

std::optional<context_info> current_context_info() {
  context_info context{.handle = current_context()};
  if (context.handle == nullptr ||
      driver().cuCtxGetId(context.handle, &context.id) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  auto& list = immortal<context_list>();
  std::unique_lock lock(list.mutex);
  const auto find = [&] {
    return std::ranges::find(list.known, context.handle, &context_info::handle);
  };
  const auto found = find();
  if (found != list.known.end() && found->id == context.id) return *found;
  const bool ended_unseen = found != list.known.end();
  lock.unlock();

  if (ended_unseen) forget_context(context.handle);
  if (!describe_device(context)) return std::nullopt;
  lock.lock();
  if (find() == list.known.end()) list.known.push_back(context);
  note_change(list.known);
  return context;
}

std::vector<context_info> known_contexts() {
  auto& list = immortal<context_list>();
  const std::lock_guard lock(list.mutex);
  return list.known;
}

CUcontext only_context() { return only_known_context.load(); }

std::timed_mutex& context_lifetime_mutex() { return immortal<context_list>().lifetime; }

context_scope::context_scope(CUcontext handle, unsigned long long id) {
  if (current_context() != handle) {
    has_pushed_ = driver().cuCtxPushCurrent(handle) == CUDA_SUCCESS;
    if (!has_pushed_) return;
  }
  unsigned long long present_id = 0;
  is_alive_ = driver().cuCtxGetId(handle, &present_id) == CUDA_SUCCESS && present_id == id;
}

context_scope::~context_scope() {
  CUcontext popped = nullptr;
  if (has_pushed_) driver().cuCtxPopCurrent(&popped);
}

CUresult enter_context(call& made, CUcontext /*context*/) {
  const CUresult result = made.pass();
  // Even a context that only ever launches kernels must be counted.
  if (result == CUDA_SUCCESS) current_context_info();
  return result;
}

CUresult destroy_context(call& made, CUcontext context) {
  // If cuCtxDetach leaves the context to other users, forgetting it only leaks what was kept.
  return end_context(made, context);
}

CUresult destroy_green_context(call& made, green_context* green) {
  CUcontext context = nullptr;
  if (driver().context_of_green != nullptr) driver().context_of_green(&context, green);
  return end_context(made, context);
}

CUresult retain_primary_context(call& made, CUcontext* /*context*/, CUdevice device) {
  const CUresult result = made.pass();
  auto& list = immortal<context_list>();
  const std::lock_guard lock(list.mutex);
  if (result == CUDA_SUCCESS) ++list.primary_users[device];
  return result;
}

CUresult release_primary_context(call& made, CUdevice device) {
  const std::lock_guard lock(context_lifetime_mutex());
  CUcontext handle = primary_context_of(device);
  // Libraries retain and release it at any time, and closing the staging may wait for the GPU.
  if (!drop_primary_users(device, 1)) prepare_for_end(handle);
  const CUresult result = made.pass();
  if (!has_primary_context(device)) forget_context(handle);
  return result;
}

CUresult reset_primary_context(call& made, CUdevice device) {
  drop_primary_users(device, SIZE_MAX);
  return end_context(made, primary_context_of(device));
}

}  // namespace sluice::dropin
