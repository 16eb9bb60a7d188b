#include "jobs/dispatch/object_cache.hpp"

#include <algorithm>
#include <optional>

#include "executor/tuning.hpp"
#include "executor/worker_pool.hpp"
#include "jobs/dispatch/capture_gate.hpp"

namespace sluice::detail {
namespace {

std::size_t cache_limit(const device_context& device, const runtime_options& options) {
  if (options.cache_bytes != 0) return options.cache_bytes;
  // The default budget leaves a tenth of the GPU's memory.
  return std::min(device.limits().limit().device_bytes / 2,
                  device.driver().traits().device.memory_bytes / 16);
}

}  // namespace

object_cache::loan& object_cache::loan::operator=(loan&& other) noexcept {
  std::swap(cache_, other.cache_);
  std::swap(entry_, other.entry_);
  std::swap(is_in_use_, other.is_in_use_);
  return *this;
}

object_cache::loan::~loan() {
  if (entry_ != nullptr) cache_->give_back(*entry_, is_in_use_, true);
}

void* object_cache::loan::object() const { return entry_->object.get(); }

bool object_cache::loan::is_use_of(key wanted) const {
  return is_in_use_ && wanted == key(entry_->home->type, *entry_->home->name);
}

void object_cache::loan::end_use() noexcept {
  if (std::exchange(is_in_use_, false)) cache_->give_back(*entry_, true, false);
}

object_cache::object_cache(device_context& device, const runtime_options& options)
    : device_(device),
      most_bytes_(cache_limit(device, options)),
      most_objects_(options.cache_objects) {}

object_cache::loan object_cache::try_take(key wanted) {
  const std::lock_guard lock(mutex_);
  const auto found = shelves_.find(wanted);
  if (found == shelves_.end() || found->second.free.empty()) return {};
  return lend_free(found->second);
}

object_cache::loan object_cache::take(key wanted, std::size_t bytes, bool may_wait,
                                      const std::function<std::shared_ptr<void>()>& make) {
  lock_type lock(mutex_);
  shelf& on = shelf_for(wanted);
  ++on.takers;
  try {
    await_free_or_turn(lock, on, bytes, may_wait);
    loan taken = on.free.empty() ? make_one(lock, on, bytes, make) : lend_free(on);
    --on.takers;
    return taken;
  } catch (...) {
    --on.takers;
    drop_if_unused(on);
    throw;
  }
}

// Most objects are held for the microseconds that a function takes to enqueue, and cost
// milliseconds and a stall to make. So another is made only once waiting has cost as much.
void object_cache::await_free_or_turn(lock_type& lock, shelf& on, std::size_t bytes,
                                      bool may_wait) {
  // The holder may need a worker for its next stage.
  const worker_pool::waiting_scope extra_thread;
  const instant began = clock::now();
  while (on.free.empty()) {
    if (on.is_making) {
      on.changed.wait(lock);
      continue;
    }
    const instant now = clock::now();
    const instant out_of_patience = std::max(began, on.last_free) + tuning::cache_patience;
    const bool is_due = on.waited >= on.cost;
    if (on.objects == 0 || !may_wait || now >= out_of_patience || (is_due && fits(bytes))) return;
    const bool could_fit =
        on.objects < most_objects_ && saturating_product(on.objects + 1, bytes) <= most_bytes_;
    if (is_due && could_fit && evict_one(lock)) continue;
    on.changed.wait_until(
        lock, is_due ? out_of_patience : std::min(out_of_patience, now + (on.cost - on.waited)));
    if (!on.is_making) on.waited += clock::now() - now;
  }
}

object_cache::loan object_cache::make_one(lock_type& lock, shelf& on, std::size_t bytes,
                                          const std::function<std::shared_ptr<void>()>& make) {
  on.is_making = true;
  while (!fits(bytes > most_bytes_ ? 0 : bytes) && evict_one(lock)) {
  }
  lock.unlock();
  const capture_gate_pass pass(capture_gate_pass::side::object);
  const instant began = clock::now();
  std::shared_ptr<void> object;
  const auto end_making = [&] {
    if (!lock.owns_lock()) lock.lock();
    on.is_making = false;
    on.changed.notify_all();
  };
  try {
    object = make();
    lock.lock();
    loan made = shelve(on, object, bytes);
    on.last_free = clock::now();
    on.cost = std::min(on.cost, on.last_free - began);
    on.waited = {};
    end_making();
    return made;
  } catch (...) {
    if (lock.owns_lock()) lock.unlock();
    object.reset();
    end_making();
    throw;
  }
}

bool object_cache::make_room(std::size_t bytes) {
  lock_type lock(mutex_);
  while (!fits(bytes)) {
    const bool lacks_bytes = made_ - evicted_ < most_objects_;
    if (bytes > most_bytes_ || !evict_one(lock, lacks_bytes)) return false;
  }
  return true;
}

object_cache::loan object_cache::add(key name, std::shared_ptr<void> object) {
  const std::lock_guard lock(mutex_);
  shelf& on = shelf_for(name);
  try {
    loan added = shelve(on, object, 0);
    added.entry_->is_graph = true;
    return added;
  } catch (...) {
    drop_if_unused(on);
    throw;
  }
}

std::shared_ptr<void> object_cache::try_allocate(memory_kind kind, std::size_t bytes, purpose use) {
  bytes = block_bytes(bytes);
  if (bytes > most_bytes_) return nullptr;
  std::size_t& tally = use == purpose::job_workspace ? workspace_bytes_ : kept_bytes_;
  {
    lock_type lock(mutex_);
    // Only graphs, since this thread may be capturing.
    while (use == purpose::graph && kept_bytes_ > most_bytes_ - bytes && evict_one(lock, true)) {
    }
    const std::size_t passing = use == purpose::graph ? 0 : workspace_bytes_;
    if (kept_bytes_ + passing > most_bytes_ - bytes) return nullptr;
    tally += bytes;
  }
  const auto release = [this, kind, bytes, &tally](void* memory) {
    device_.memory().deallocate(kind, static_cast<std::byte*>(memory), bytes);
    const std::lock_guard lock(mutex_);
    tally -= bytes;
  };
  void* memory = nullptr;
  try {
    memory = device_.memory().allocate(kind, bytes);
  } catch (const std::exception&) {
    release(nullptr);
    return nullptr;
  }
  return {memory, release};
}

void object_cache::trim(const std::function<bool()>& may_go_on) noexcept {
  while (may_go_on()) {
    lock_type lock(mutex_);
    if (!evict_one(lock)) return;
  }
}

cache_statistics object_cache::statistics() const {
  const std::lock_guard lock(mutex_);
  return {.limit_bytes = most_bytes_,
          .bytes = kept_bytes_ + workspace_bytes_,
          .objects = made_ - evicted_,
          .made = made_,
          .reused = reused_,
          .evicted = evicted_};
}

void object_cache::give_back(entry& lent, bool ends_use, bool ends_loan) noexcept {
  const std::lock_guard lock(mutex_);
  if (shelf& home = *lent.home; ends_use) {
    home.free.push_front(lent);
    if (home.takers != 0) {
      home.last_free = clock::now();
      home.changed.notify_one();
    }
  }
  if (ends_loan && --lent.loans == 0) unneeded_.push_back(lent);
}

object_cache::shelf& object_cache::shelf_for(key name) {
  if (const auto found = shelves_.find(name); found != shelves_.end()) return found->second;
  auto owned = std::make_unique<const std::string>(name.second);
  shelf& added = shelves_[key(name.first, *owned)];
  added.type = name.first;
  added.name = std::move(owned);
  return added;
}

void object_cache::drop_if_unused(shelf& which) {
  if (which.objects != 0 || which.takers != 0) return;
  shelves_.erase(shelves_.find(key(which.type, *which.name)));
}

object_cache::loan object_cache::lend_free(shelf& from) {
  // The thread's last object is in its core's cache (real.chain).
  thread_local const entry* last = nullptr;
  entry& lent = from.free.pop_preferring(last);
  last = &lent;
  if (lent.loans++ == 0) unneeded_.erase(lent);
  ++reused_;
  return {*this, lent};
}

// If it throws, the object is still the caller's, to destroy outside the lock.
object_cache::loan object_cache::shelve(shelf& on, std::shared_ptr<void>& object,
                                        std::size_t bytes) {
  entry& added = *new entry;
  added.object = std::move(object);
  added.home = &on;
  // An estimate is the user's, and the sum must not overflow.
  added.bytes = std::min(bytes, std::size_t{1} << 48);
  added.loans = 1;
  ++on.objects;
  ++made_;
  kept_bytes_ += added.bytes;
  return {*this, added};
}

bool object_cache::fits(std::size_t bytes) const {
  return made_ - evicted_ < most_objects_ && saturating_sum(kept_bytes_, bytes) <= most_bytes_;
}

bool object_cache::evict_one(lock_type& lock, bool only_graphs) {
  std::unique_ptr<entry> oldest;
  for (entry& each : unneeded_) {
    if (only_graphs && !each.is_graph) continue;
    oldest.reset(&each);
    break;
  }
  if (oldest == nullptr) return false;
  unneeded_.erase(*oldest);
  shelf& home = *oldest->home;
  home.free.erase(*oldest);
  --home.objects;
  ++evicted_;
  kept_bytes_ -= oldest->bytes;
  // A taker may have been woken for this very object.
  home.changed.notify_all();
  drop_if_unused(home);
  lock.unlock();
  {
    std::optional<capture_gate_pass> pass;
    if (!oldest->is_graph) pass.emplace(capture_gate_pass::side::object);
    const bound_thread bound(device_.driver());
    oldest.reset();
  }
  lock.lock();
  return true;
}

}  // namespace sluice::detail
