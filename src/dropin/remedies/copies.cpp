#include "dropin/remedies/copies.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <optional>

#include "dropin/captures.hpp"
#include "dropin/contexts.hpp"
#include "dropin/copy_request.hpp"
#include "dropin/enqueuing.hpp"
#include "dropin/pointers.hpp"
#include "dropin/process.hpp"
#include "dropin/real_driver.hpp"
#include "dropin/remedies/waits.hpp"
#include "dropin/sections.hpp"
#include "dropin/staging.hpp"
#include "dropin/statistics.hpp"
#include "dropin/trimmer.hpp"
#include "dropin/wait_habit.hpp"

namespace sluice::dropin {
namespace {

using detail::box_copy;
using detail::box_side;
using detail::number_of;

// The driver takes an upload of up to 2 MiB without waiting for the stream, which a program may
// rely on. At this size it waits too.
constexpr std::size_t least_staged_bytes = std::size_t{4} << 20;
// Narrower rows cost more to gather than the driver takes to copy them.
constexpr std::size_t least_staged_width = 256;

thread_local wait_habit habit_of_downloads;

bool is_pageable(std::uintptr_t address) {
  const std::optional<pointer_info> found = look_up_pointer(address);
  return found && found->is_pageable();
}

bool is_mapped(std::uintptr_t begin, std::uintptr_t end) {
  const std::uintptr_t page = begin - begin % static_cast<std::uintptr_t>(getpagesize());
  return msync(reinterpret_cast<void*>(page), end - page, MS_ASYNC) == 0;
}

bool is_plain_device_memory(const context_info& context, std::uintptr_t begin, std::uintptr_t end) {
  const std::optional<pointer_info> found = look_up_pointer(begin);
  return found && found->type == CU_MEMORYTYPE_DEVICE && found->is_managed == 0 &&
         found->device == context.device &&
         (found->context == nullptr || found->context == context.handle) &&
         is_in_one_allocation(begin, end - begin);
}

bool is_ordinary_stream(const context_info& context, CUstream stream) {
  CUcontext owner = nullptr;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return driver().cuStreamGetCtx(stream, &owner) == CUDA_SUCCESS && owner == context.handle &&
         driver().cuStreamIsCapturing(stream, &capture) == CUDA_SUCCESS &&
         capture == CU_STREAM_CAPTURE_STATUS_NONE;
}

/// The current context, if the copy is one that the driver would accept, and would stage itself.
std::optional<context_info> context_of_pageable_copy(const box_copy& box, bool is_upload,
                                                     CUstream stream) {
  const box_side& host = is_upload ? box.from : box.to;
  const box_side& device = is_upload ? box.to : box.from;
  if (host.data == nullptr || !is_pageable(number_of(host.data))) return std::nullopt;
  const std::optional<context_info> context = current_context_info();
  if (context && context->reaches_pageable_memory) {
    note_obstacle(remedy::copies, "this GPU reaches pageable memory itself");
    return std::nullopt;
  }
  const bool is_ordinary =
      context && is_plain_device_memory(*context, number_of(device.data), box.end_of(device)) &&
      is_ordinary_stream(*context, stream);
  return is_ordinary ? context : std::nullopt;
}

bool is_large(const box_copy& box) {
  return box.bytes() >= least_staged_bytes && box.width >= least_staged_width;
}

// The driver's blocking copy prints what kernels have given to printf. So does a wait; a query need
// not.
void flush_kernel_output(CUstream stream) {
  if (is_any_capture_open()) return;
  const relaxed_capture_mode relaxed;
  if (driver().cuStreamQuery(stream) == CUDA_SUCCESS) driver().cuStreamSynchronize(stream);
}

bool stage(const context_info& context, const box_copy& box, bool is_upload, CUstream stream) {
  const box_side& host = is_upload ? box.from : box.to;
  if (!is_pageable(box.end_of(host) - 1) || !is_mapped(number_of(host.data), box.end_of(host))) {
    return false;
  }
  const enqueuing work(stream, box.bytes());
  const section guard;
  if (!work.is_exclusive() || !guard.may_go_on()) return false;
  if (is_large(box)) {
    if (!copy_staged(context, box, is_upload, stream)) return false;
    flush_kernel_output(stream);
  } else if (!download_through_slot(context, box, stream)) {
    return false;
  }
  count(is_upload ? counter::uploads_staged : counter::downloads_staged);
  count(is_upload ? counter::bytes_uploaded : counter::bytes_downloaded, box.bytes());
  return true;
}

CUresult pass_copy(call& made, CUstream stream) {
  const enqueuing work(stream);
  return made.pass();
}

// If staging fails part of the way, the driver makes the whole copy again and gives its own status.
CUresult copy_large(call& made, const copy_request& request, CUstream stream) {
  for (const bool is_upload : {true, false}) {
    if (!(is_upload ? request.may_be_upload : request.may_be_download)) continue;
    const auto context = context_of_pageable_copy(request.box, is_upload, stream);
    if (context && drain_stream(stream) && stage(*context, request.box, is_upload, stream)) {
      return CUDA_SUCCESS;
    }
  }
  return pass_copy(made, stream);
}

// The driver makes one small pageable download at a time, so among 8 threads each takes 100 us in
// place of 12. Staged ones overlap (run.server), but one that is alone is quicker in the driver.
CUresult download_when_drained(call& made, const context_info& context, const box_copy& box,
                               CUstream stream) {
  static constinit std::atomic<int> under_way{0};  // Only a hint.
  const bool has_company = under_way.fetch_add(1, std::memory_order_relaxed) != 0;
  const bool is_staged = has_company && fits_one_slot(box) && stage(context, box, false, stream);
  const CUresult result = is_staged ? CUDA_SUCCESS : pass_copy(made, stream);
  under_way.fetch_sub(1, std::memory_order_relaxed);
  return result;
}

CUresult copy_small(call& made, const copy_request& request, CUstream stream) {
  const detail::instant began = detail::clock::now();
  // One download that waits in the driver holds up every other thread's (run.server_deferred).
  const bool must_look =
      have_several_threads_enqueued() || !habit_of_downloads.leaves_it_to_driver();
  const auto context =
      must_look ? context_of_pageable_copy(request.box, false, stream) : std::nullopt;
  const bool is_drained = context && drain_stream(stream);
  if (is_drained) count(counter::downloads_held_back);
  const CUresult result = is_drained ? download_when_drained(made, *context, request.box, stream)
                                     : pass_copy(made, stream);
  habit_of_downloads.note(detail::clock::now() - began, false);
  trim_if_overdue();
  return result;
}

CUresult copy_any(call& made, const std::optional<copy_request>& request, CUstream given) {
  CUstream stream = made.resolve(given);
  if (!request || !options().has(remedy::copies) || is_any_capture_open()) {
    return pass_copy(made, stream);
  }
  if (is_large(request->box)) return copy_large(made, *request, stream);
  return request->may_be_download ? copy_small(made, *request, stream) : pass_copy(made, stream);
}

}  // namespace

CUresult copy_unified(call& made, CUdeviceptr to, CUdeviceptr from, std::size_t bytes,
                      CUstream stream) {
  return copy_any(made, flat_request(to, from, bytes, true, true), stream);
}

CUresult copy_to_device(call& made, CUdeviceptr to, const void* from, std::size_t bytes,
                        CUstream stream) {
  return copy_any(made, flat_request(to, number_of(from), bytes, true, false), stream);
}

CUresult copy_to_host(call& made, void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return copy_any(made, flat_request(number_of(to), from, bytes, false, true), stream);
}

CUresult copy_2d(call& made, const CUDA_MEMCPY2D* copy, CUstream stream) {
  return copy_any(made, copy != nullptr ? pitched_request(*copy) : std::nullopt, stream);
}

CUresult copy_3d(call& made, const CUDA_MEMCPY3D* copy, CUstream stream) {
  return copy_any(made, copy != nullptr ? pitched_request(*copy) : std::nullopt, stream);
}

}  // namespace sluice::dropin
