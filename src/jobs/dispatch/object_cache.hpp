#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <typeindex>
#include <utility>

#include "device/device_context.hpp"
#include "sluice/statistics.hpp"
#include "system/futex.hpp"
#include "system/intrusive_list.hpp"

namespace sluice::detail {

/// Keeps what is costly to make and is needed again: libraries' handles and plans, and graphs.
/// Objects with the same key are interchangeable, and each is lent to one job at a time. It also
/// counts the pools' memory in graphs and workspaces, which lies beside the budget so that no job
/// ever waits for it. Any thread may use it. Objects are made and destroyed outside its lock.
class object_cache {
  struct entry;

 public:
  using key = std::pair<std::type_index, std::string_view>;

  /// Keeps one object from being evicted, and until end_use() from being lent again.
  class loan {
   public:
    loan() = default;
    loan(loan&& other) noexcept { *this = std::move(other); }
    loan& operator=(loan&& other) noexcept;
    ~loan();

    explicit operator bool() const { return entry_ != nullptr; }
    void* object() const;
    /// Whether this is the use of an object with that key.
    bool is_use_of(key wanted) const;
    void end_use() noexcept;

   private:
    friend class object_cache;
    loan(object_cache& from, entry& lent) : cache_(&from), entry_(&lent), is_in_use_(true) {}

    object_cache* cache_ = nullptr;
    entry* entry_ = nullptr;
    bool is_in_use_ = false;
  };

  /// What pool memory is wanted for.
  enum class purpose : unsigned char {
    job_workspace,    ///< It goes back with the job, so it keeps no object out.
    graph_workspace,  ///< The graph can do without, so nothing is evicted for it.
    graph,
  };

  object_cache(device_context& device, const runtime_options& options);
  object_cache(const object_cache&) = delete;
  object_cache& operator=(const object_cache&) = delete;

  /// Empty if no object with that key is free.
  loan try_take(key wanted);
  /// Takes a free object, waits for one if it `may_wait`, or makes one. Throws what `make` throws.
  loan take(key wanted, std::size_t bytes, bool may_wait,
            const std::function<std::shared_ptr<void>()>& make);

  /// Evicts until one more graph and `bytes` fit. False if they do not. For the bytes it evicts
  /// only graphs, since a graph's capture would make the handle again.
  bool make_room(std::size_t bytes);
  /// Adds a graph that the caller has made, and lends it to the caller.
  loan add(key name, std::shared_ptr<void> object);
  /// Null if the cache or the driver has no room.
  std::shared_ptr<void> try_allocate(memory_kind kind, std::size_t bytes, purpose use);

  /// Destroys the objects that no job needs, for as long as `may_go_on` says so.
  void trim(const std::function<bool()>& may_go_on) noexcept;
  cache_statistics statistics() const;

 private:
  struct shelf;
  using shelf_map = std::map<key, shelf>;
  using lock_type = std::unique_lock<brief_mutex>;

  struct entry {
    std::shared_ptr<void> object;
    shelf* home = nullptr;
    std::size_t bytes = 0;
    unsigned loans = 0;
    bool is_graph = false;
    list_hook<entry> free_hook;
    list_hook<entry> unneeded_hook;
  };

  /// The objects with one key.
  struct shelf {
    std::type_index type = typeid(void);
    std::unique_ptr<const std::string> name;  // The map's key points into it.
    intrusive_list<entry, &entry::free_hook> free;
    std::size_t objects = 0;
    unsigned takers = 0;
    bool is_making = false;
    duration cost = duration::max();  // The least time that making one has taken.
    duration waited{};                // By all takers together, since one was last made.
    instant last_free = at_once;
    std::condition_variable_any changed;
  };

  void give_back(entry& lent, bool ends_use, bool ends_loan) noexcept;

  // These need the lock. Those that are given it open it for a while.
  shelf& shelf_for(key name);
  void drop_if_unused(shelf& which);
  loan lend_free(shelf& from);
  loan shelve(shelf& on, std::shared_ptr<void>& object, std::size_t bytes);
  bool fits(std::size_t bytes) const;
  bool evict_one(lock_type& lock, bool only_graphs = false);
  void await_free_or_turn(lock_type& lock, shelf& on, std::size_t bytes, bool may_wait);
  loan make_one(lock_type& lock, shelf& on, std::size_t bytes,
                const std::function<std::shared_ptr<void>()>& make);

  device_context& device_;
  const std::size_t most_bytes_;
  const std::size_t most_objects_;

  mutable brief_mutex mutex_;  // Guards all below, and the shelves and entries.
  shelf_map shelves_;
  intrusive_list<entry, &entry::unneeded_hook> unneeded_;  // Least recently used first.
  std::size_t kept_bytes_ = 0;
  std::size_t workspace_bytes_ = 0;
  std::uint64_t made_ = 0;
  std::uint64_t reused_ = 0;
  std::uint64_t evicted_ = 0;
};

}  // namespace sluice::detail
