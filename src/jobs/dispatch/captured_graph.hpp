#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "jobs/dispatch/job_resources.hpp"
#include "sluice/detail/batch_entry.hpp"
#include "sluice/detail/job.hpp"

namespace sluice::detail {

/// The graph of one call of a job function. A graph has its addresses built in, so it has memory of
/// its own for the arguments, and a job's data is copied there and back. If that data is little
/// and lies in the slab, the host copies it, and the graph itself uploads and downloads: the job
/// then takes one driver call. Otherwise the copies are within the device.
///
/// One job uses it at a time. Every `given` has the identity of the first.
class captured_graph {
 public:
  /// Null if the cache has no room for it.
  static std::shared_ptr<captured_graph> make(device_context& device, object_cache& cache,
                                              std::span<const argument> given);
  captured_graph(device_context& device, object_cache& cache)
      : device_(device), resources_(device, cache, job_resources::holder::graph) {}
  captured_graph(const captured_graph&) = delete;
  captured_graph& operator=(const captured_graph&) = delete;
  ~captured_graph();

  /// Whether it takes the place of the slab's upload and download.
  bool has_own_copies() const { return has_own_copies_; }
  job_resources& resources() { return resources_; }
  /// The arguments as the function must see them.
  std::vector<argument> relocated(std::span<const argument> given) const;

  /// These two go around the call of the function. The second ends the capture, whatever it
  /// returns, and keeps the graph only if it `is_wanted`.
  status begin_capture(stream_handle stream);
  status end_capture(stream_handle stream, bool is_wanted);

  /// `slab` is the job's pinned slab.
  status launch(std::span<const argument> given, const std::byte* slab, stream_handle stream);
  /// Once that launch has ended well.
  void collect(std::span<const argument> given, std::byte* slab) const;

 private:
  /// An argument, or the count of a counted one.
  struct part {
    std::size_t index;
    bool is_count;
    bool is_read;
    bool is_written;
    slab_extent extent;  // In the graph's memory.
  };

  /// Returns the bytes that it needs on the device.
  std::size_t lay_out(std::span<const argument> given);
  status copy_extent(slab_extent extent, bool is_up, stream_handle stream) const;
  status copy_within_device(std::span<const argument> given, bool is_in,
                            stream_handle stream) const;
  std::byte* on_device() const { return static_cast<std::byte*>(device_memory_.get()); }
  std::byte* pinned() const { return static_cast<std::byte*>(pinned_memory_.get()); }

  device_context& device_;
  job_resources resources_;
  std::vector<part> parts_;  // As [in | inout | out | scratch].
  slab_extent upload_;
  slab_extent download_;
  bool has_own_copies_ = false;
  std::shared_ptr<void> device_memory_;
  std::shared_ptr<void> pinned_memory_;
  graph_handle graph_ = nullptr;
};

}  // namespace sluice::detail
