#include "jobs/common/exit_watch.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "jobs/common/thread_role.hpp"
#include "system/process.hpp"

namespace sluice::detail {
namespace {

using namespace std::chrono_literals;

// atexit cannot take a hook back, so their number has a limit.
constexpr int most_hooks = 1024;
constexpr duration rest_of_exit = 3s;
// After a shutdown has run out of time, for the callbacks of the jobs that it has failed.
constexpr duration last_call = 100ms;

struct registry {
  std::mutex mutex;
  std::vector<std::pair<const drained_at_exit*, std::weak_ptr<drained_at_exit>>> runtimes;
  const void* parents_list = nullptr;  // So that a leak checker does not report it.
  int delays = 0;                      // The exit_delays that are granted.
  duration longest_delay{};            // Since there last was none.
};

std::atomic<int> hooks{0};
std::atomic<bool> exiting{false};
std::atomic<bool> dying{false};
std::atomic<instant> hook_ended_at{never};
thread_local bool is_exiting_thread = false;
thread_local int own_delays = 0;

// A child inherits the lock in atexit as it is, and needs it to exit, so no registration may span a
// fork. Nor may one wait for a fork, since the program's own fork handlers may be waiting for its
// thread. So the fork waits for those under way, and makes up for those that it has put off.
std::atomic<int> forks_under_way{0};
std::atomic<int> registrations_under_way{0};
std::atomic<bool> is_hook_put_off{false};

void exit_hook();
registry& the_registry();

void register_hook() {
  ++registrations_under_way;
  if (forks_under_way.load() == 0) {
    std::atexit(exit_hook);
  } else {
    is_hook_put_off.store(true);
  }
  --registrations_under_way;
}

void await_registrations() {
  while (registrations_under_way.load() != 0) std::this_thread::sleep_for(10us);
}

void before_fork() {
  the_registry();  // A child would wait for ever for a thread that was still making it.
  ++forks_under_way;
  await_registrations();
}

void after_fork_in_parent() {
  --forks_under_way;
  await_registrations();
  if (is_hook_put_off.exchange(false)) register_hook();
}

// Never destroyed, since runtimes in static storage use it last.
registry& the_registry() {
  static registry* const made = [] {
    pthread_atfork(before_fork, after_fork_in_parent, [] {
      forks_under_way.store(0);
      registrations_under_way.store(0);
      // The thread that was ending the parent is not here to end the child.
      exiting.store(is_exiting_thread);
      dying.store(false);
      // The parent's may be locked or half changed, and its runtimes are not the child's to end.
      const void* const list = the_registry().runtimes.data();
      std::construct_at(&the_registry())->parents_list = list;
      the_registry().delays = own_delays;
    });
    return new registry;
  }();
  return *made;
}

std::vector<std::shared_ptr<drained_at_exit>> live_runtimes() {
  std::vector<std::shared_ptr<drained_at_exit>> live;
  {
    registry& all = the_registry();
    const std::lock_guard lock(all.mutex);
    for (const auto& each : all.runtimes) live.push_back(each.second.lock());
  }
  std::erase(live, nullptr);
  return live;
}

template <class Limit>
void shut_each_down(bool cancels, const Limit& limit_for) {
  const std::vector<std::shared_ptr<drained_at_exit>> runtimes = live_runtimes();
  for (const auto& each : runtimes) each->begin_drain();
  for (const auto& each : runtimes) {
    if (cancels) each->cancel_unstarted();
  }
  for (const auto& each : runtimes) {
    if (!each->shut_down(false, limit_for(*each))) each->shut_down(true, clock::now() + last_call);
  }
}

void count_delays(int change) {
  registry& all = the_registry();
  const std::lock_guard lock(all.mutex);
  all.delays += change;
}

// The calling thread's own never end, since it is in exit().
void await_delays(instant began) {
  registry& all = the_registry();
  std::unique_lock lock(all.mutex);
  const instant limit = std::max(began + all.longest_delay, clock::now() + last_call);
  while (all.delays > own_delays && clock::now() < limit) {
    lock.unlock();
    std::this_thread::sleep_for(100us);
    lock.lock();
  }
}

// The shutdown waits for the runtime's own threads.
bool may_be_held() { return !is_exiting_thread && !does_runtime_work(); }

// A second thread that calls exit() meanwhile must not overtake the first, so it waits too.
void exit_hook() {
  if (std::exchange(is_exiting_thread, true)) return;
  exiting.store(true);
  const instant began = clock::now();
  // A job function that is in exit() never returns, so what depends on it can never run.
  shut_each_down(is_in_job_function(),
                 [began](const drained_at_exit& each) { return began + each.exit_grace(); });
  await_delays(began);
  // Even with no runtime left, buffers in static storage must keep away from the driver.
  mark_driver_unloading();
  hook_ended_at.store(clock::now());
}

// exit() destroys the calling thread's thread-locals before all else. Registering from there puts
// the hook before every other hook and static destructor, however late those were registered.
struct exit_sentinel {
  ~exit_sentinel() {
    if (is_main ? hooks.load() == 0 : !worker_pool::any_owns_this_thread()) return;
    // A thread that is in exit() already could take a registered hook for itself.
    if (is_exiting()) {
      exit_hook();
    } else {
      std::atexit(exit_hook);
    }
  }

  bool is_main = gettid() == getpid();
};

[[maybe_unused]] const bool is_loader_watched = (watch_for_exit_here(), true);

}  // namespace

void drained_at_exit::destroy(drained_at_exit* runtime) noexcept {
  if (const exit_delay delay(runtime->exit_grace()); delay || is_exiting_thread) {
    delete runtime;
  } else {
    static std::atomic<drained_at_exit*> kept{nullptr};
    runtime->next_kept_ = kept.exchange(runtime);
  }
}

exit_delay::exit_delay(duration grace) noexcept {
  registry& all = the_registry();  // First, since a registration needs its fork handlers.
  if (hooks.load() == 0) renew_exit_hook();
  // The hook takes the lock once it has set the flag, so either it sees this or this sees the flag.
  const std::lock_guard lock(all.mutex);
  is_granted_ = !is_exiting();
  if (!is_granted_) return;
  all.longest_delay = all.delays++ == 0 ? grace : std::max(all.longest_delay, grace);
  ++own_delays;
}

exit_delay::~exit_delay() {
  if (!is_granted_) return;
  count_delays(-1);
  --own_delays;
}

void shut_down_at_exit(const std::shared_ptr<drained_at_exit>& runtime) {
  registry& all = the_registry();
  const std::lock_guard lock(all.mutex);
  all.runtimes.emplace_back(runtime.get(), runtime);
}

void forget_at_exit(const drained_at_exit& runtime) noexcept {
  registry& all = the_registry();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.runtimes, [&](const auto& each) { return each.first == &runtime; });
}

void shut_all_down(bool cancels, instant limit) {
  shut_each_down(cancels, [limit](const drained_at_exit& /*each*/) { return limit; });
}

void renew_exit_hook() noexcept {
  if (hooks.load() < most_hooks && hooks.fetch_add(1) < most_hooks) register_hook();
}

void watch_for_exit_here() noexcept { [[maybe_unused]] thread_local exit_sentinel sentinel; }

bool is_exiting() noexcept { return exiting.load(); }

void announce_death() noexcept { dying.store(true); }

void await_exit_hook() noexcept {
  if (!may_be_held() || !is_exiting()) return;
  count_delays(-own_delays);
  while (hook_ended_at.load() == never) std::this_thread::sleep_for(1ms);
  count_delays(own_delays);
}

void let_exit_finish() noexcept {
  if (!may_be_held()) return;
  while (dying.load()) std::this_thread::sleep_for(1s);
  if (!is_exiting()) return;
  await_exit_hook();
  std::this_thread::sleep_until(hook_ended_at.load() + rest_of_exit);
}

}  // namespace sluice::detail
