// The contexts that the program uses, and what becomes of the remedies' state when one ends.
#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "dropin/call.hpp"
#include "dropin/hook_list.hpp"

namespace sluice::dropin {

/// One life of a context. After a reset, the handle is the same and the id is another.
struct context_info {
  CUcontext handle = nullptr;
  unsigned long long id = 0;
  CUdevice device = 0;
  std::size_t device_bytes = 0;
  /// As on Grace Hopper, where a pageable copy needs no staging and need not block.
  bool reaches_pageable_memory = false;
};

/// The calling thread's, or null.
CUcontext current_context();
/// Empty if the thread has no context that works.
std::optional<context_info> current_context_info();

std::vector<context_info> known_contexts();
/// Null unless exactly one is known. It takes no lock.
CUcontext only_context();

/// No context ends while this is held. For a thread that uses one that it was not called in.
std::timed_mutex& context_lifetime_mutex();

/// Makes a context current for a scope, if that life of it has not ended.
class context_scope {
 public:
  context_scope(CUcontext handle, unsigned long long id);
  context_scope(const context_scope&) = delete;
  context_scope& operator=(const context_scope&) = delete;
  ~context_scope();

  bool is_alive() const { return is_alive_; }

 private:
  bool has_pushed_ = false;
  bool is_alive_ = false;
};

CUresult enter_context(call& made, CUcontext context);
/// Also for cuCtxDetach.
CUresult destroy_context(call& made, CUcontext context);
CUresult destroy_green_context(call& made, green_context* green);
CUresult retain_primary_context(call& made, CUcontext* context, CUdevice device);
CUresult release_primary_context(call& made, CUdevice device);
CUresult reset_primary_context(call& made, CUdevice device);

}  // namespace sluice::dropin
