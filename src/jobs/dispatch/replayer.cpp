#include "jobs/dispatch/replayer.hpp"

#include <utility>
#include <vector>

#include "jobs/dispatch/call_identity.hpp"

namespace sluice::detail {
namespace {

// One attempt may go to making handles, and another thread's wait for the whole device spoils one.
constexpr int most_attempts = 4;

bool is_capture_error(int code) {
  constexpr int wrong_thread = 908;
  return code >= static_cast<int>(status::capture_unsupported) && code <= wrong_thread;
}

}  // namespace

void replayer::prepare(job& record, std::size_t rows, std::span<const argument> given,
                       stream_handle stream, const function_call& call) {
  stream_ = stream;
  write_call_identity(record, given, identity_);
  append_identity(identity_, rows);
  const object_cache::key name(typeid(captured_graph), identity_);
  loan_ = cache_.try_take(name);
  if (!loan_) {
    own_ = captured_graph::make(device_, cache_, given);
    if (own_ == nullptr) return;
    capture(given, call);
    own_->resources().end_enqueuing();
    if (!own_->resources().holds_budget()) {
      cache_.make_room(0);  // Its function's objects may have taken the place that it had.
      loan_ = cache_.add(name, std::move(own_));
    }
  }
  graph_ = loan_ ? static_cast<captured_graph*>(loan_.object()) : own_.get();
}

void replayer::release() noexcept {
  graph_ = nullptr;
  loan_ = {};
  own_.reset();
}

void replayer::capture(std::span<const argument> given, const function_call& call) {
  const std::vector<argument> relocated = own_->relocated(given);
  for (int attempt = 1;; ++attempt) {
    pass_.emplace(capture_gate_pass::side::capture);
    status result = own_->begin_capture(stream_);
    std::optional<error> failure;
    was_interrupted_ = false;
    if (result == status::ok) {
      failure = call(relocated.data());
      result = own_->end_capture(stream_, !failure && !was_interrupted_);
    }
    pass_.reset();
    if (device_.is_lost()) throw error(device_.loss());
    if (failure && is_capture_error(failure->driver_status())) {
      result = static_cast<status>(failure->driver_status());
    }
    if (!is_capture_error(static_cast<int>(result))) {
      if (failure) throw error(*failure);
      if (result == status::capture_uses_pageable) throw cannot_capture(result);
      if (result != status::ok) throw device_.call_failed(result, "capturing its graph");
      if (!was_interrupted_) return;
    }
    if (attempt == most_attempts) throw cannot_capture(result);
  }
}

void replayer::outside_capture(const std::function<void()>& action) {
  driver& gpu = device_.driver();
  was_interrupted_ = true;
  gpu.end_capture(stream_, nullptr);
  pass_.reset();
  // What the function enqueues from here on must not run.
  const auto resume = [&] {
    pass_.emplace(capture_gate_pass::side::capture);
    const status result = gpu.begin_capture(stream_);
    if (result != status::ok) throw device_.call_failed(result, "capturing its graph");
  };
  try {
    action();
  } catch (...) {
    resume();
    throw;
  }
  resume();
}

error replayer::cannot_capture(status result) const {
  std::string why = "it asks for other cached objects each time that it is called";
  if (result == status::capture_uses_pageable) {
    why = "it copies from or to pageable host memory; make that memory an argument of the job";
  } else if (result != status::ok) {
    why = device_.driver().describe(result) +
          "; it may only enqueue work on the job's stream, and must not wait for the GPU, nor may "
          "another thread wait for the whole device meanwhile";
  }
  error_details details;
  details.driver_status = std::max(static_cast<int>(result), 0);
  return {errc::unsupported, "its function cannot be captured for replayed(): " + why, details};
}

}  // namespace sluice::detail
