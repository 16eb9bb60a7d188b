#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "copy/chunk.hpp"
#include "copy/cutter.hpp"
#include "copy/tuning.hpp"
#include "copy/turn_order.hpp"
#include "driver/checked_calls.hpp"

namespace sluice::detail {

/// The copies that go one way. A copy engine stays with a stream for as long as that has work,
/// so each stream gets one chunk and is left to run empty, while the next waits on another stream.
/// Other jobs' copies get in between.
///
/// One thread uses it at a time, and no call waits or throws: a copy that meets an error ends with
/// it.
class channel {
 public:
  /// Makes the streams, or throws.
  channel(device_context& device, const copy_settings& settings, copy_direction way,
          unsigned most_threads);
  channel(const channel&) = delete;
  channel& operator=(const channel&) = delete;
  ~channel();

  void add(copy_request& request, pump_result& result);
  /// Cuts no more from the copies that were asked to stop, or with `stops_all` from any.
  void drop_stopped(bool stops_all, pump_result& result);
  /// Takes every step that is possible now.
  void advance(pump_result& result);

 private:
  struct entry {
    entry(device_context& device, copy_request& given) : request(&given), rest(device, given) {}

    copy_request* request;
    cutter rest;
    turn_claim claim;
    turn_order<entry>* queue = nullptr;  // Null once nothing more will be cut.
    std::list<chunk> chunks;             // In order, from the first that is not done.
    bool has_gap = false;    // A chunk has failed, so later ones add nothing to what is valid.
    bool is_staged = false;  // In part, at least.
    std::list<entry>::iterator place;
  };

  struct piece {
    entry* of;
    chunk* part;
  };

  /// A chunk that a stream has. It is polled at `look_at`, and should be done at `due`.
  struct in_flight_copy {
    piece what;
    stream_handle stream;
    instant sent_at;
    instant due = never;  // `never` while it is behind another.
    instant look_at = never;
    unsigned looks = 0;
    query_tally queries{};
  };

  void collect_host_work(pump_result& result);
  void collect_in_flight(pump_result& result);
  bool has_arrived(in_flight_copy& each, instant now);
  void expect(in_flight_copy& first, instant began) const;
  void feed_link();
  bool cut_direct(pump_result& result);
  bool cut_staged(pump_result& result);
  void cut(entry& from, chunk& into, std::size_t most_bytes, bool is_direct, pump_result& result);
  bool may_choose_stores() const;
  bool stages_into_cache() const { return may_choose_stores() && stores_.uses_cache(); }
  void stage(piece which, pump_result& result);
  void send(piece which, pump_result& result);
  void leave_to_driver(piece which, pump_result& result);
  /// Fails the copy, and drops a chunk that no stream has.
  void drop_failed(piece which, const error& cause, pump_result& result);
  chunk* new_chunk(entry& of, pump_result& result);
  void release_slot(chunk& part);
  void retire(piece which, pump_result& result);

  void requeue(entry& each);
  void unqueue(entry& each);
  void fail(entry& each, const error& cause);
  void finish_if_over(entry& each, pump_result& result);
  void destroy_streams() noexcept;

  device_context& device_;
  const wait_mode wait_;
  const copy_direction way_;
  const unsigned most_threads_;
  const std::size_t ring_bytes_;
  link_pace pace_;
  store_choice stores_;
  std::vector<stream_handle> free_streams_;

  // Copies are bounded by the job budget, and chunks by the streams and by ring_bytes_.
  std::list<entry> entries_;
  std::size_t staged_bytes_ = 0;  // The whole size of each entry that is_staged.
  std::size_t ever_staged_bytes_ = 0;
  std::uint64_t arrivals_ = 0;
  turn_order<entry> direct_turns_;
  turn_order<entry> staged_turns_;
  std::vector<piece> with_pool_;
  std::deque<piece> waiting_;
  std::vector<in_flight_copy> in_flight_;
  std::size_t slot_bytes_ = 0;
  std::size_t slot_count_ = 0;
};

}  // namespace sluice::detail
