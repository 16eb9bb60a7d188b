// Signals and fork(), each in a process of its own.

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "endings.hpp"
#include "in_child.hpp"
#include "jobs/common/exit_watch.hpp"
#include "support/support.hpp"
#include "system/open_files.hpp"

namespace sluice::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ExitedWithCode;
using ::testing::KilledBySignal;

sighandler_t handler_of(int number) {
  struct sigaction current{};
  sigaction(number, nullptr, &current);
  return current.sa_handler;
}

TEST(signals, have_no_handler_unless_a_guard_lives) {
  const auto before = std::pair(handler_of(SIGINT), handler_of(SIGTERM));
  runtime gpu(on_host());
  gpu.submit(do_nothing{}).get();
  EXPECT_EQ(std::pair(handler_of(SIGINT), handler_of(SIGTERM)), before);
  for (int round = 0; round < 2; ++round) {
    const signal_guard guard;
    EXPECT_NE(handler_of(SIGTERM), before.second);
    EXPECT_TRUE(is_error(error_from([] { signal_guard second; }), errc::invalid_argument));
  }
  EXPECT_EQ(std::pair(handler_of(SIGINT), handler_of(SIGTERM)), before);
}

class guarded_signal : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(signals, guarded_signal, ::testing::Values(SIGINT, SIGTERM));

TEST_P(guarded_signal, finishes_every_runtime_and_then_ends_the_process) {
  const auto scenario = [] {
    const signal_guard guard;
    runtime first(on_host());
    runtime second(on_host());
    submit_until_shutdown(first);
    submit_until_shutdown(second);
    std::raise(GetParam());
    // The refusal that comes must not turn the signal into an uncaught exception.
    for (;;) first.submit(do_nothing{}).get();
  };
  expect_end(scenario, KilledBySignal(GetParam()), "^finished;finished;$");
}

TEST_P(guarded_signal, goes_to_the_earlier_handler_after_the_drain) {
  const auto scenario = [] {
    static std::atomic<int> value{0};
    struct sigaction earlier{};
    earlier.sa_flags = SA_SIGINFO;
    earlier.sa_sigaction = [](int, siginfo_t* details, void*) {
      value = details->si_value.sival_int;
    };
    sigaction(GetParam(), &earlier, nullptr);
    const signal_guard guard;
    runtime gpu(on_host());
    submit_until_shutdown(gpu);
    sigqueue(getpid(), GetParam(), {.sival_int = 42});
    SLUICE_REQUIRE(eventually([] { return value == 42; }));
    say("handled;");
    SLUICE_REQUIRE(code_of(gpu.submit(do_nothing{})) == errc::shut_down);
  };
  expect_end(scenario, ExitedWithCode(0), "^finished;handled;$");
}

TEST_P(guarded_signal, ends_the_process_at_once_the_second_time) {
  const auto scenario = [] {
    std::signal(GetParam(), [](int) { std::_Exit(1); });
    const signal_guard guard(shutdown_mode::drain, 1h);
    runtime gpu(on_host());
    const future<void> endless = submit_endless(gpu);
    std::raise(GetParam());
    await_shutdown(gpu);
    say("draining");
    std::raise(GetParam());
    std::_Exit(2);
  };
  expect_end(scenario, KilledBySignal(GetParam()), "^draining$");
}

TEST(signals, cancel_what_has_not_started_if_asked_to) {
  const auto scenario = [] {
    const signal_guard guard(shutdown_mode::cancel, 1h);
    runtime gpu(on_host());
    gate held;
    const future<void> running = gpu.submit(hold_on_host{&held});
    held.await_arrivals(1);
    gpu.submit(job_options().after(running), do_nothing{}).then([&](future<void> job) {
      say(to_string(*code_of(job)));
      held.open();
    });
    std::raise(SIGTERM);
    sleep_for_ever();
  };
  expect_end(scenario, KilledBySignal(SIGTERM), "^cancelled$");
}

TEST(signals, end_the_process_at_the_limit_though_a_kernel_runs_on) {
  const auto scenario = [] {
    const signal_guard guard(shutdown_mode::drain, 1ms);
    runtime gpu(on_host());
    const future<void> endless = submit_endless(gpu);
    std::raise(SIGTERM);
    sleep_for_ever();
  };
  expect_end(scenario, KilledBySignal(SIGTERM));
}

TEST(signals, that_were_ignored_stay_ignored) {
  const sighandler_t before = std::signal(SIGINT, SIG_IGN);
  {
    const signal_guard guard;
    EXPECT_EQ(handler_of(SIGINT), SIG_IGN);
  }
  std::signal(SIGINT, before);
}

TEST(signals, are_not_guarded_in_a_forked_child) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer calls no handler in the child of a process with threads";
#endif
  const signal_guard guard;
  EXPECT_TRUE(KilledBySignal(SIGTERM)(status_of_child([] { std::raise(SIGTERM); })));
}

TEST(fork, makes_every_call_in_the_child_fail_and_leaves_the_parent_alone) {
  const auto scenario = [] {
    gate held;
    auto gpu = std::make_unique<runtime>(on_host());
    device_buffer<int> buffer(*gpu, 10);
    words data = sample_words(9);
    future<void> job = gpu->submit(transform_on_host{&held}, inout(data));
    held.await_arrivals(1);
    const auto in_child = [&] {
      const std::vector<std::function<void()>> calls{
          [&] { gpu->submit(do_nothing{}).get(); },
          [&] { gpu->try_submit(batched(transform_batch{}), inout(words(4)))->get(); },
          [&] { gpu->when_done(nullptr).get(); },
          [&] { device_buffer<int>(*gpu, 1); },
          [&] { gpu->copy(buffer, std::vector<int>(10)).get(); },
          [&] { gpu->statistics(); },
          [&] { gpu->trim(); },
          [&] { gpu->shutdown(); },
          [&] { throw *gpu->health(); },
          [&] { job.is_done(); },
          [&] { job.wait_for(1h); },
          [&] { job.cancel(); },
          [&] { job.get(); }};
      for (const auto& call : calls) {
        SLUICE_REQUIRE(is_error(error_from(call), errc::forked, "belongs to its parent"));
      }
      job = {};
      buffer = {};
      gpu.reset();
      std::exit(0);
    };
    SLUICE_REQUIRE(status_of_child(in_child) == 0);
    held.open();
    job.get();
    SLUICE_REQUIRE(data == all_transformed(sample_words(9)));
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST(fork, leaves_a_child_that_can_exit_though_a_job_was_registering_the_exit_hook) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizers' allocators may be locked at the fork";
#endif
  const auto scenario = [] {
    const runtime gpu(on_host());
    std::atomic<bool> has_begun{false};
    std::thread([&] {
      has_begun = true;
      for (int i = 0; i < 1000; ++i) detail::renew_exit_hook();
    }).detach();
    while (!has_begun) std::this_thread::yield();
    const int status = status_of_child([] {
      std::atexit([] { std::_Exit(0); });
      std::exit(1);
    });
    std::_Exit(status == 0 ? 0 : 1);
  };
  for (int round = 0; round < 200; ++round) ASSERT_EQ(status_of_child(scenario), 0);
}

// The usual guard of a program's own lock: its fork handler waits for a thread that uses Sluice.
TEST(fork, lets_other_threads_go_on_while_the_programs_own_handler_waits_for_them) {
  const auto scenario = [] {
    static std::atomic<bool> is_forking{false};
    static std::atomic<bool> is_done{false};
    const auto before_fork = [] {
      is_forking = true;
      SLUICE_REQUIRE(eventually([] { return is_done.load(); }));
    };
    SLUICE_REQUIRE(pthread_atfork(before_fork, nullptr, nullptr) == 0);
    runtime first(on_host());
    std::thread user([&] {
      SLUICE_REQUIRE(eventually([] { return is_forking.load(); }));
      first.submit(do_nothing()).get();
      runtime(on_host()).submit(do_nothing()).get();
      is_done = true;
    });
    SLUICE_REQUIRE(status_of_child([] {}) == 0);
    user.join();
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST(fork, makes_up_for_an_exit_hook_that_it_has_put_off) {
  const auto scenario = [] {
    static runtime* gpu = nullptr;
    const auto before_fork = [] {
      std::atexit([] { say("older hook;"); });
      submit_until_shutdown(*gpu);
    };
    SLUICE_REQUIRE(pthread_atfork(before_fork, nullptr, nullptr) == 0);
    gpu = new runtime(on_host());
    SLUICE_REQUIRE(status_of_child([] {}) == 0);
    // On this thread nothing but the order of registration puts Sluice's hook first.
    std::thread([] { std::exit(0); }).detach();
    sleep_for_ever();
  };
  expect_end(scenario, ExitedWithCode(0), "^finished;older hook;$");
}

// A lock on a file lasts until its last descriptor and mapping are gone, as GPU memory does.
TEST(fork, letting_go_drops_descriptors_and_mappings_of_the_named_files_only) {
  std::string folder = std::filesystem::temp_directory_path() / "sluice-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const auto open_file = [&](const char* name) {
    return open((folder + name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  };
  const auto is_held = [&](const char* name) {
    const int file = open_file(name);
    const bool is_locked = flock(file, LOCK_EX | LOCK_NB) != 0;
    close(file);
    return is_locked;
  };
  const int opened = open_file("/device0");
  const int mapped = open_file("/device-uvm");
  const int other = open_file("/other");
  for (const int file : {opened, mapped, other}) ASSERT_EQ(flock(file, LOCK_EX), 0);
  void* const mapping = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, mapped, 0);
  close(mapped);
  ASSERT_TRUE(is_held("/device0") && is_held("/device-uvm"));

  detail::let_go_of_files(std::filesystem::canonical(folder).string() + "/device");
  EXPECT_FALSE(is_held("/device0"));
  EXPECT_FALSE(is_held("/device-uvm"));
  EXPECT_TRUE(is_held("/other"));
  EXPECT_EQ(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(opened)), "/dev/null");
  EXPECT_EQ(msync(mapping, 4096, MS_ASYNC), 0) << "the address is still taken";
  munmap(mapping, 4096);
  close(opened);
  close(other);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace sluice::testing
