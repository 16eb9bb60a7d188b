// For scenarios in which a process ends while a runtime has work.
#pragma once

#include <unistd.h>

#include <cstdio>

#include "in_child.hpp"
#include "support/support.hpp"

namespace sluice::testing {

inline void say(const char* text) { std::fputs(text, stderr); }

[[noreturn]] inline void sleep_for_ever() {
  for (;;) pause();
}

inline void await_shutdown(runtime& gpu) {
  SLUICE_REQUIRE(eventually([&] { return gpu.health().has_value(); }));
}

/// A job that runs until the runtime stops admitting, and then says how it ended.
inline void submit_until_shutdown(runtime& gpu) {
  gpu.submit([&](job_context job) { job.enqueue_on_host([&] { await_shutdown(gpu); }); })
      .then([](future<void> job) { say(job.failure() ? "failed;" : "finished;"); });
}

/// A job whose kernel has begun, and never ends.
inline future<void> submit_endless(runtime& gpu) {
  auto* const held = new gate;
  future<void> job = gpu.submit(hold_on_host{held});
  held->await_arrivals(1);
  return job;
}

}  // namespace sluice::testing
