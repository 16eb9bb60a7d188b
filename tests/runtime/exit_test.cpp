// exit() beside a runtime's work, each time in a process of its own.

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "endings.hpp"
#include "jobs/common/exit_watch.hpp"
#include "sluice/pinning.hpp"
#include "support/scripted_driver.hpp"
#include "system/process.hpp"

namespace sluice::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ExitedWithCode;

/// A driver that calls `function` before it destroys a stream.
std::shared_ptr<scripted_driver> before_destroying_streams(void (*function)()) {
  return std::make_shared<scripted_driver>([function](std::string_view call) {
    if (call == "destroy_stream") function();
    return detail::status::ok;
  });
}

/// Destroys a runtime whose kernel is held, so that a worker is left to tear it down.
void abandon_runtime(const std::shared_ptr<scripted_driver>& driver, gate& held) {
  runtime gpu(on_host(), driver);
  const future<void> running = gpu.submit(hold_on_host{&held});
  held.await_arrivals(1);
  SLUICE_REQUIRE(!gpu.shutdown(shutdown_mode::drain, 0s));
}

runtime_options patient() { return {.back_end = back_end::host, .exit_grace = 1h}; }

std::shared_ptr<void> at_destruction(std::function<void()> action) {
  return {nullptr, [action = std::move(action)](void* /*nothing*/) { action(); }};
}

/// Leaves an object in the runtime's cache, whose destructor calls `action`.
void cache_one(runtime& gpu, int key, const std::function<void()>& action) {
  const auto make = [&] { return at_destruction(action); };
  gpu.submit([&](job_context job) { job.cached<std::shared_ptr<void>>(key, make); }).get();
}

// Set by the work that a scenario's exit() is to interrupt.
std::atomic<bool> work_has_begun{false};

void await_beginning() {
  SLUICE_REQUIRE(eventually([] { return work_has_begun.load(); }));
}

void say_if_sealed() { say(detail::driver_is_unloading() ? "sealed;" : "open;"); }

void await_exit() {
  work_has_begun = true;
  SLUICE_REQUIRE(eventually(detail::is_exiting));
}

void last_into_exit() {
  await_exit();
  say_if_sealed();
}

TEST(exit, finishes_jobs_before_any_static_object_is_destroyed) {
  const auto scenario = [] {
    static runtime gpu(on_host());
    gpu.submit(do_nothing{}).get();
    submit_until_shutdown(gpu);
    std::atexit([] { say("destroyed;"); });
  };
  expect_end(scenario, ExitedWithCode(0), "^finished;destroyed;$");
}

TEST(exit, in_a_callback_finishes_the_other_jobs_and_keeps_its_status) {
  const auto scenario = [] {
    runtime gpu(on_host());
    submit_until_shutdown(gpu);
    std::atexit([] { say("destroyed;"); });
    gpu.submit(do_nothing{}).then([](future<void> /*job*/) { std::exit(5); });
    // Meanwhile this thread leaves too.
    await_shutdown(gpu);
  };
  expect_end(scenario, ExitedWithCode(5), "^finished;destroyed;$");
}

TEST(exit, on_another_thread_keeps_a_runtime_from_going_before_its_jobs) {
  const auto scenario = [] {
    static std::atomic<bool> is_gone{false};
    std::atexit([] {
      SLUICE_REQUIRE(eventually([] { return is_gone.load(); }));
      say("gone;");
    });
    gate held;
    {
      runtime gpu(on_host());
      gpu.submit(hold_on_host{&held}).then([](future<void> /*job*/) {
        say(is_gone ? "late;" : "finished;");
      });
      std::thread([] { std::exit(5); }).detach();
      await_shutdown(gpu);
      held.open();
    }
    is_gone = true;
    sleep_for_ever();
  };
  expect_end(scenario, ExitedWithCode(5), "^finished;gone;$");
}

TEST(exit, waits_for_a_driver_call_that_has_begun_and_allows_no_more) {
  const auto scenario = [] {
    static runtime gpu(on_host());
    std::atexit([] { say(detail::driver_call().is_allowed() ? "allowed;" : "unloaded;"); });
    std::thread([] {
      const detail::driver_call call;
      work_has_begun = call.is_allowed();
      SLUICE_REQUIRE(eventually(detail::driver_is_unloading));
      say("called;");
    }).detach();
    await_beginning();
  };
  expect_end(scenario, ExitedWithCode(0), "^called;unloaded;$");
}

class exit_during_a_tear_down : public ::testing::TestWithParam<std::string_view> {};
INSTANTIATE_TEST_SUITE_P(exit, exit_during_a_tear_down,
                         ::testing::Values("abandoned", "in_a_callback", "on_a_thread"),
                         [](const auto& each) { return std::string(each.param); });

TEST_P(exit_during_a_tear_down, waits_until_all_is_released) {
  const auto scenario = [] {
    static const auto driver = before_destroying_streams(await_exit);
    static gate held;
    std::atexit([] { say(driver->live_streams + driver->live_allocations == 0 ? "all" : "part"); });
    if (GetParam() == "abandoned") {
      abandon_runtime(driver, held);
    } else if (GetParam() == "in_a_callback") {
      auto* const gpu = new runtime(on_host(), driver);
      gpu->submit(hold_on_host{&held}).then([gpu](future<void> /*job*/) { delete gpu; });
    } else {
      std::thread([] { const runtime gpu(on_host(), driver); }).detach();
    }
    held.open();
    await_beginning();
  };
  expect_end(scenario, ExitedWithCode(0), "^all$");
}

TEST(exit, lets_no_tear_down_begin) {
  const auto scenario = [] {
    static gate held;
    abandon_runtime(before_destroying_streams([] { say("destroyed;"); }), held);
    // This one keeps exit() from going on as soon as the other's kernel has ended.
    static runtime slow({.back_end = back_end::host, .exit_grace = 1ms});
    static const future<void> endless = submit_endless(slow);
    std::thread([] {
      SLUICE_REQUIRE(eventually(detail::is_exiting));
      held.open();
    }).detach();
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST(exit, in_a_tear_down_does_not_wait_for_itself) {
  const auto scenario = [] {
    const runtime gpu(patient(), before_destroying_streams([] { std::exit(5); }));
  };
  expect_end(scenario, ExitedWithCode(5));
}

TEST(exit, gives_up_on_a_tear_down_that_outlasts_the_grace) {
  const auto scenario = [] {
    static auto* const held = new gate;
    std::thread([] {
      const runtime gpu({.back_end = back_end::host, .exit_grace = 1ms},
                        before_destroying_streams([] { held->pass(); }));
    }).detach();
    held->await_arrivals(1);
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST(exit, does_not_wait_for_a_tear_down_that_waits_for_it_in_another_runtimes_destructor) {
  const auto scenario = [] {
    std::thread([] {
      runtime gpu(patient());
      cache_one(gpu, 0, [other = new runtime(patient())] {
        await_exit();
        delete other;
      });
    }).detach();
    await_beginning();
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST(exit, holds_a_tear_down_that_would_throw_and_does_not_wait_for_it) {
  const auto scenario = [] {
    static runtime other(patient());
    std::thread([] {
      runtime gpu(patient());
      cache_one(gpu, 0, [] {
        await_exit();
        for (;;) other.submit(do_nothing{}).get();
      });
    }).detach();
    await_beginning();
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST(exit, waits_while_a_worker_destroys_the_options) {
  const auto scenario = [] {
    static gate held;
    runtime_options options = patient();
    options.on_error = [kept = at_destruction(last_into_exit)](const error& /*failure*/) {};
    auto* const gpu = new runtime(options);
    options = {};
    gpu->submit(hold_on_host{&held}).then([gpu](future<void> /*job*/) { delete gpu; });
    held.open();
    await_beginning();
  };
  expect_end(scenario, ExitedWithCode(0), "^open;$");
}

TEST(exit, waits_for_the_object_that_a_trim_is_destroying_and_no_other) {
  const auto scenario = [] {
    static runtime gpu(patient());
    for (const int key : {0, 1}) cache_one(gpu, key, last_into_exit);
    std::thread([] {
      for (;;) gpu.trim();
    }).detach();
    await_beginning();
  };
  expect_end(scenario, ExitedWithCode(0), "^open;$");
}

TEST(exit, leaves_a_later_trim_nothing_to_destroy) {
  const auto scenario = [] {
    static runtime gpu(on_host());
    cache_one(gpu, 0, say_if_sealed);
    std::atexit([] { gpu.trim(); });
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST(exit, that_gives_up_on_a_tear_down_lets_it_destroy_no_further_object) {
  const auto scenario = [] {
    static std::atomic<bool> is_gone{false};
    std::atexit([] { SLUICE_REQUIRE(eventually([] { return is_gone.load(); })); });
    std::thread([] {
      {
        runtime gpu({.back_end = back_end::host, .exit_grace = 1ms});
        for (const int key : {0, 1}) {
          cache_one(gpu, key, [] {
            work_has_begun = true;
            SLUICE_REQUIRE(eventually(detail::driver_is_unloading));
            say("destroyed;");
          });
        }
      }
      is_gone = true;
    }).detach();
    await_beginning();
  };
  expect_end(scenario, ExitedWithCode(0), "^destroyed;$");
}

TEST(exit, waits_for_the_first_runtime_to_be_made_which_then_admits_no_job) {
  const auto scenario = [] {
    static std::atomic<runtime*> made{nullptr};
    std::atexit([] {
      SLUICE_REQUIRE(eventually([] { return made.load() != nullptr; }));
      say(to_string(*code_of(made.load()->submit(do_nothing{}))));
    });
    std::thread([] {
      made = new runtime(patient(), std::make_shared<scripted_driver>([](std::string_view call) {
                           if (call == "create_stream" && !work_has_begun) last_into_exit();
                           return detail::status::ok;
                         }));
    }).detach();
    await_beginning();
  };
  expect_end(scenario, ExitedWithCode(0), "^open;shut_down$");
}

TEST(exit, destroys_a_static_pinned_container_before_the_objects_that_it_may_use) {
  struct container : words {
    std::shared_ptr<void> watch = at_destruction([] { say("container;"); });
  };
  const auto scenario = [] {
    static runtime gpu(on_host());
    static const auto allocator = at_destruction([] { say("allocator;"); });
    static const pinned<container> memory(gpu, container{words(100)});
  };
  expect_end(scenario, ExitedWithCode(0), "^container;allocator;$");
}

TEST(exit, gives_up_on_a_kernel_that_outlasts_the_grace) {
  const auto scenario = [] {
    static runtime gpu({.back_end = back_end::host, .streams = 1, .exit_grace = 1ms});
    static const future<void> endless = submit_endless(gpu);
    static words borrowed(4);
    static const future<void> queued = gpu.submit(do_nothing{}, inout(borrowed));
  };
  expect_end(scenario, ExitedWithCode(0));
}

TEST(exit, leaves_static_destructors_a_clear_error) {
  const auto scenario = [] {
    static runtime gpu(on_host());
    std::atexit([] {
      SLUICE_REQUIRE(code_of(gpu.submit(do_nothing{})) == errc::shut_down);
      SLUICE_REQUIRE(is_error(error_from([] { runtime late(on_host()); }), errc::shut_down));
      say("refused");
    });
  };
  expect_end(scenario, ExitedWithCode(0), "^refused$");
}

}  // namespace
}  // namespace sluice::testing
