#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "driver/box.hpp"
#include "driver/status.hpp"
#include "sluice/buffer.hpp"
#include "sluice/device_info.hpp"
#include "sluice/job_options.hpp"

struct CUgraphExec_st;

namespace sluice::detail {

using stream_handle = CUstream_st*;
using event_handle = CUevent_st*;
using graph_handle = CUgraphExec_st*;

struct driver_traits {
  device_info device;
  device_id id = 0;
  /// Sizes given to allocate() are multiples of this.
  std::size_t granularity = 4096;
  /// Whether release() waits for running kernels and holds up other threads, as cudaFree does.
  bool device_release_stalls = false;
  bool pinned_release_stalls = false;
};

enum class memory_type : unsigned char { pageable, pinned, device, managed };

/// Addresses of one type. One copy may not cross from a pinned region into another region.
struct memory_region {
  memory_type type = memory_type::pageable;
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  /// Of pinned memory: the one device that can reach it, or any_device if all can.
  device_id device = any_device;

  bool holds(std::uintptr_t address) const { return address >= begin && address < end; }

  /// The driver knows nothing of such memory, so it vouches only for the one byte.
  static memory_region pageable_at(std::uintptr_t address) {
    return {memory_type::pageable, address, address + 1};
  }
};

enum class pin_access : unsigned char { read, read_write };

enum class managed_advice : unsigned char {
  read_mostly,  ///< Both sides may keep a copy.
  written,      ///< Undoes that.
};

/// What bind() has changed on a thread.
struct thread_binding {
  bool pushed = false;
  int capture_mode = 0;
};

/// The one interface to the machine. Any thread may call it while that thread is bound. Of the
/// calls that return a status, none throws.
class driver {
 public:
  driver() = default;
  driver(const driver&) = delete;
  driver& operator=(const driver&) = delete;
  virtual ~driver() = default;

  virtual const driver_traits& traits() const = 0;
  virtual std::string describe(status result) const = 0;

  /// Makes the context current, and lets the thread work beside another's graph capture. Nests.
  virtual thread_binding bind() = 0;
  virtual void unbind(const thread_binding& binding) = 0;

  virtual status free_memory(std::size_t& bytes) = 0;
  /// Pinned memory has the same address on the host and the device.
  virtual status allocate(memory_kind kind, std::size_t bytes, void*& memory) = 0;
  virtual status release(memory_kind kind, void* memory, std::size_t bytes) = 0;

  /// The region that holds `memory`. Any address may be asked about.
  virtual status locate(const void* memory, memory_region& region) = 0;
  /// Pins the caller's memory. Fails if part of it is pinned already. With pin_access::read the
  /// device must not write to it, which may make unpinning cheaper and lets it be a read-only
  /// mapping.
  virtual status pin(void* memory, std::size_t bytes, pin_access use) = 0;
  /// Waits for all work on the GPU, and holds up other threads meanwhile.
  virtual status unpin(void* memory) = 0;

  virtual status allocate_managed(std::size_t bytes, void*& memory) = 0;
  /// Stalls as unpin() does.
  virtual status release_managed(void* memory) = 0;
  /// These two are hints, and do nothing on a device that cannot take them.
  virtual status advise(const void* memory, std::size_t bytes, managed_advice advice) = 0;
  virtual status prefetch(const void* memory, std::size_t bytes, bool to_device,
                          stream_handle stream) = 0;

  /// The stream does not wait for the legacy default stream.
  virtual status create_stream(priority urgency, stream_handle& stream) = 0;
  virtual status destroy_stream(stream_handle stream) = 0;
  /// ok once the stream is empty, not_ready before; or the error that its work ended with.
  virtual status query(stream_handle stream) = 0;
  /// An event without timing. It may be destroyed before the stream has reached it.
  virtual status create_event(event_handle& event) = 0;
  virtual status destroy_event(event_handle event) = 0;
  virtual status record_event(event_handle event, stream_handle stream) = 0;
  /// As query(), for the work before the event's last record.
  virtual status query_event(event_handle event) = 0;
  /// Puts the driver's one blocking event behind the stream's work, where it holds a hardware
  /// queue. It must not be set already. not_supported where queues are too few to spare one.
  virtual status record_blocking_event(stream_handle stream) = 0;
  /// Sleeps until the stream has reached that event, or has failed.
  virtual void await_blocking_event() = 0;
  /// Enqueues a copy. Either end may be device, pinned or pageable memory; with pageable memory
  /// the call may block until the copy is done.
  virtual status copy(void* to, const void* from, std::size_t bytes, stream_handle stream) = 0;
  /// As copy(), for boxes that may be copied in any order.
  virtual status copy_boxes(std::span<const box_copy> boxes, stream_handle stream) = 0;
  /// The host back end's kernel launch. If `work` throws, query() reports host_work_failed once.
  virtual status enqueue_on_host(stream_handle stream, std::function<void()> work) = 0;

  /// From here, what the stream is given is recorded and not run. Waiting for the stream, or for
  /// the whole device, spoils the capture.
  virtual status begin_capture(stream_handle stream) = 0;
  /// Ends the capture, whatever it returns. With a null `graph` it drops what was recorded.
  /// capture_uses_pageable if the graph would copy from or to memory that is not pinned.
  virtual status end_capture(stream_handle stream, graph_handle* graph) = 0;
  /// A graph runs on one stream at a time.
  virtual status launch_graph(graph_handle graph, stream_handle stream) = 0;
  /// Its launches must have ended. It waits for no other work.
  virtual status destroy_graph(graph_handle graph) = 0;

  /// Opens and closes a range that profilers show on the calling thread.
  virtual void push_range(const char* name) = 0;
  virtual void pop_range() = 0;
};

/// Binds the calling thread for a scope.
class bound_thread {
 public:
  explicit bound_thread(driver& driver) : driver_(driver), binding_(driver.bind()) {}
  bound_thread(const bound_thread&) = delete;
  bound_thread& operator=(const bound_thread&) = delete;
  ~bound_thread() { driver_.unbind(binding_); }

 private:
  driver& driver_;
  thread_binding binding_;
};

}  // namespace sluice::detail
