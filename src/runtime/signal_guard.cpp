#include "sluice/signal_guard.hpp"

#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <memory>
#include <thread>

#include "jobs/common/exit_watch.hpp"
#include "system/threads.hpp"

namespace sluice {
namespace {

constexpr std::array guarded_signals{SIGINT, SIGTERM};

enum class phase {
  unguarded,
  armed,
  draining,
  passing_on,  ///< The guard has sent the signal again, for the earlier handler.
  spent,
};

// Static, since a handler may still be running when the guard is destroyed.
struct {
  std::atomic<pid_t> owner{0};  // The process that has a guard.
  std::atomic<phase> now{phase::unguarded};
  // Who sent the signal that began the drain, and when. Set before `now` leaves `armed`.
  std::atomic<pid_t> first_sender{0};
  std::atomic<detail::instant> first_at{detail::at_once};
  // Written before the guard's handler is installed.
  std::array<struct sigaction, guarded_signals.size()> earlier{};
  sem_t news{};
  siginfo_t first{};  // Written by the handler that begins the drain, and published by `news`.
} shared;

struct sigaction& earlier_action(int number) { return shared.earlier[number == SIGINT ? 0 : 1]; }

bool advance(phase from, phase to) { return shared.now.compare_exchange_strong(from, to); }

[[noreturn]] void die_by(int number) {
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(number);
  // The first process of a container ignores signals that have no handler.
  _exit(128 + number);
}

void pass_on(int number, siginfo_t* details, void* context) {
  const struct sigaction& earlier = earlier_action(number);
  if (earlier.sa_handler == SIG_DFL) die_by(number);
  if ((earlier.sa_flags & SA_SIGINFO) != 0) {
    earlier.sa_sigaction(number, details, context);
  } else if (earlier.sa_handler != SIG_IGN) {
    earlier.sa_handler(number);
  }
}

// timeout(1) signals its child and then the child's group, which is one request and not two.
bool is_echo(const siginfo_t* details) {
  if (details == nullptr || details->si_code != SI_USER || details->si_pid == getpid())
    return false;
  const detail::instant now = detail::clock::now();
  if (shared.now.load() == phase::armed) {
    shared.first_sender.store(details->si_pid);
    shared.first_at.store(now);
  }
  return details->si_pid == shared.first_sender.load() &&
         now - shared.first_at.load() < std::chrono::milliseconds(5);
}

void on_signal(int number, siginfo_t* details, void* context) {
  const int errno_before = errno;
  const bool is_guarded = shared.owner.load() == getpid();
  // A handler installed later may call this one with no details.
  const bool is_own = details == nullptr || details->si_pid == getpid();
  const bool may_be_echo = is_guarded && is_echo(details);
  if (is_guarded && advance(phase::armed, phase::draining)) {
    shared.first = details != nullptr ? *details : siginfo_t{};
    shared.first.si_signo = number;
    sem_post(&shared.news);
  } else if (!is_guarded || shared.now.load() == phase::unguarded) {
    pass_on(number, details, context);
  } else if (is_own && advance(phase::passing_on, phase::spent)) {
    pass_on(number, &shared.first, context);
  } else if (!may_be_echo) {
    die_by(number);
  }
  errno = errno_before;
}

void await_signal(shutdown_mode mode, std::chrono::duration<double> limit) {
  while (sem_wait(&shared.news) != 0) {
  }
  if (shared.now.load() == phase::unguarded) return;
  const int number = shared.first.si_signo;
  const bool is_fatal = earlier_action(number).sa_handler == SIG_DFL;
  if (is_fatal) detail::announce_death();
  detail::shut_all_down(mode == shutdown_mode::cancel, detail::from_now(limit));
  if (is_fatal) die_by(number);
  // Sent again, not called, so that the handler interrupts one of the program's own threads.
  shared.now.store(phase::passing_on);
  kill(getpid(), number);
}

bool is_installed(int number) {
  struct sigaction current{};
  sigaction(number, nullptr, &current);
  return current.sa_sigaction == on_signal;
}

void install(int number) {
  // A forked child has inherited its parent's.
  if (is_installed(number)) return;
  struct sigaction& earlier = earlier_action(number);
  sigaction(number, nullptr, &earlier);
  if (earlier.sa_handler == SIG_IGN) return;
  struct sigaction own{};
  own.sa_sigaction = on_signal;
  own.sa_mask = earlier.sa_mask;
  // System calls are interrupted only if the earlier handler would have done so.
  own.sa_flags = SA_SIGINFO | (earlier.sa_flags & (SA_RESTART | SA_ONSTACK)) |
                 (earlier.sa_handler == SIG_DFL ? SA_RESTART : 0);
  sigaction(number, &own, nullptr);
}

}  // namespace

struct signal_guard::watcher {
  pid_t process = getpid();
  std::thread thread;
};

signal_guard::signal_guard(shutdown_mode mode, std::chrono::duration<double> limit)
    : watcher_(std::make_unique<watcher>()) {
  if (shared.owner.exchange(getpid()) == getpid()) {
    throw error(errc::invalid_argument, "the process has a signal_guard already");
  }
  sem_init(&shared.news, 0, 0);
  try {
    watcher_->thread = detail::start_thread("sluice-signals", [=] { await_signal(mode, limit); });
  } catch (...) {
    shared.owner.store(0);
    throw;
  }
  shared.now.store(phase::armed);
  for (const int number : guarded_signals) install(number);
}

signal_guard::~signal_guard() {
  if (watcher_->process != getpid()) {
    // The thread is the parent's. Kept reachable, so that leak checkers do not report it.
    static std::atomic<watcher*> left_behind{nullptr};
    left_behind.store(watcher_.release());
    return;
  }
  if (advance(phase::armed, phase::unguarded)) sem_post(&shared.news);
  watcher_->thread.join();
  for (const int number : guarded_signals) {
    if (is_installed(number)) sigaction(number, &earlier_action(number), nullptr);
  }
  shared.now.store(phase::unguarded);
  shared.owner.store(0);
}

}  // namespace sluice
