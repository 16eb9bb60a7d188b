#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "copy/copy_file.hpp"
#include "driver/box.hpp"
#include "sluice/copy_policy.hpp"
#include "sluice/error.hpp"
#include "sluice/job_options.hpp"
#include "system/failure.hpp"
#include "system/intrusive_list.hpp"

namespace sluice::detail {

/// A file counts as the host.
enum class copy_direction : unsigned char { to_device, to_host, within_device };

/// For a copy within the device, the source.
inline const box_side& host_side(const box_copy& box, copy_direction way) {
  return way == copy_direction::to_host ? box.to : box.from;
}

/// Decides whether work that was asked to stop does so. It does unless its last part has begun.
class stop_switch {
 public:
  /// Returns whether the work will stop.
  bool request(errc reason) {
    int seen = open;
    return state_.compare_exchange_strong(seen, static_cast<int>(reason)) || seen != committed;
  }
  /// Before the last part begins. False if the work must stop instead.
  bool commit() {
    int seen = open;
    return state_.compare_exchange_strong(seen, committed) || seen == committed;
  }
  bool is_requested() const { return state_.load() > open; }
  /// Once a stop is requested.
  error cause() const {
    const auto reason = static_cast<errc>(state_.load());
    return make_error(reason,
                      reason == errc::cancelled ? "it was cancelled" : "it ran out of time");
  }

 private:
  static constexpr int committed = -1;
  static constexpr int open = 0;

  std::atomic<int> state_{open};
};

struct file_place {
  std::shared_ptr<copy_file> file;
  std::uint64_t offset = 0;
};

/// Boxes that go one way, checked already. The fields down to `done` are set before it starts.
struct copy_request {
  void add(const box_copy& box) {
    boxes.push_back(simplified(box));
    total_bytes += box.bytes();
  }
  /// Once `way` is set. The box's host side is ignored: its bytes lie in the file, with no gaps.
  void add(box_copy box, file_place place) {
    const bool is_up = way == copy_direction::to_device;
    (is_up ? box.from : box.to) = box.packed_at((is_up ? box.to : box.from).data);
    files.resize(boxes.size());
    files.push_back(std::move(place));
    add(box);
  }
  /// Null for a box in memory.
  const file_place* file_of(std::size_t box) const {
    return box < files.size() && files[box].file ? &files[box] : nullptr;
  }

  std::vector<box_copy> boxes;
  std::vector<file_place> files;  ///< By box, up to the last that has one.
  std::size_t total_bytes = 0;
  copy_direction way = copy_direction::to_device;
  copy_policy policy = copy_policy::automatic;
  priority urgency = priority::normal;
  /// Not if the caller keeps the GPU busy, so that no quiet moment would come to unpin.
  bool may_pin_in_place = true;
  /// Called once, when the memory is no longer in use, on a thread that it must not block.
  std::function<void(std::optional<error>)> done;

  stop_switch stop;
  /// Stored with release, so that whoever reads it may read those bytes.
  std::atomic<std::size_t> valid_bytes{0};

  // The engine's, while it has the request.
  void report_end() {
    const std::shared_ptr<copy_request> kept = std::move(self);
    std::exchange(done, nullptr)(std::move(failure));
  }
  std::shared_ptr<copy_request> self;
  std::optional<error> failure;
  list_hook<copy_request> hook;
  using list = intrusive_list<copy_request, &copy_request::hook>;
};

}  // namespace sluice::detail
