#include "recorder/faults/forked_child.hpp"

#include <execinfo.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <utility>

#include "recorder/faults/exit_watch.hpp"
#include "recorder/modules.hpp"
#include "trace/api.hpp"
#include "trace/details.hpp"
#include "trace/live.hpp"

namespace sluice::recorder {
namespace {

constexpr int most_child_failures = 100;
constexpr std::uint64_t child_file_bytes = 4 << 20;
// Beyond any that a catalogue gives out.
constexpr trace::stack_id first_call_stack = 0xffff'0000;

// Ids are a file's own, so the stack is kept as text.
struct inheritance {
  std::string folder;
  std::function<void(live_file&, catalogue&)> describe_process;
  trace::time_ns first_call_time = trace::live::now();
  std::vector<code_address> native;
  std::vector<python_stack::place> python;
};

class child_recording {
 public:
  explicit child_recording(const inheritance& parent) : file_{parent.folder, child_file_bytes} {
    if (!file_.is_open()) return;
    parent.describe_process(file_, names_);
    std::vector<format::frame_entry> frames;
    frames.reserve(parent.native.size() + parent.python.size());
    for (const code_address& frame : parent.native) {
      frames.push_back({.module = names_.string(frame.module), .offset = frame.offset});
    }
    for (const python_stack::place& frame : parent.python) {
      frames.push_back({names_.string(frame.function), names_.string(frame.file), frame.line});
    }
    file_.add(format::stack_record{first_call_stack},
              {reinterpret_cast<const char*>(frames.data()), frames.size() * sizeof frames[0]});
    file_.add(format::detail_record{
        .time = parent.first_call_time,
        .stack = first_call_stack,
        .kind = static_cast<std::uint32_t>(trace::detail_kind::parent_first_call)});
    // There is no GPU work to flush.
    file_.set_state(format::state_finished);
  }

  void add(const trace::api_function& api, bool in_runtime, int status) {
    stack_cache none;
    const trace::time_ns now = trace::live::now();
    file_.add(format::call_record{.begin = now,
                                  .end = now,
                                  .thread = static_cast<trace::thread_id>(gettid()),
                                  .stream = trace::no_stream,
                                  .stack = names_.current_stack(none, in_runtime),
                                  .name = names_.string(api.name),
                                  .cpu_us = trace::unknown_cpu,
                                  .status = static_cast<std::uint16_t>(status),
                                  .kind = static_cast<std::uint8_t>(api.kind)});
  }

 private:
  live_file file_;
  // A child may have closed every descriptor, and given the numbers to files of its own.
  catalogue names_{file_, catalogue::unwinder::c_library};
};

// Written before the callbacks start, or in a child that has one thread. Never destroyed.
const inheritance* from_parent = nullptr;
bool is_forked_child = false;
// The first failure's thread makes the recording; another that fails meanwhile is left out.
std::atomic<int> child_failures{0};
std::atomic<child_recording*> own_recording{nullptr};
thread_local int calls_open_in_child = 0;

void record_in_child(const CUpti_CallbackData& call, bool in_runtime, int status) {
  const trace::api_function api = trace::classify(call.functionName);
  // The runtime's own clean-up fails in every child that calls exit(), and does no harm.
  if (api.name.ends_with("CreateChannelDesc") || trace::is_error_check(api.name) ||
      child_failures.load() >= most_child_failures || is_inside_exit()) {
    return;
  }
  if (child_failures.fetch_add(1) == 0) own_recording.store(new child_recording{*from_parent});
  if (child_recording* recording = own_recording.load()) recording->add(api, in_runtime, status);
}

}  // namespace

void prepare_for_children(const char* folder,
                          std::function<void(live_file&, catalogue&)> describe_process) {
  auto* kept = new inheritance{folder, std::move(describe_process)};
  from_parent = kept;
  std::array<void*, 64> addresses{};
  const int depth = backtrace(addresses.data(), static_cast<int>(addresses.size()));
  kept->native = locate(std::span{addresses}.first(static_cast<std::size_t>(depth)));
  std::erase_if(kept->native, [](const code_address& frame) {
    return frame.module.empty() || file_name(frame.module).starts_with("libsluice-recorder.");
  });
  const python_stack python;
  python_stack::buffer positions{};
  for (const auto& position : python.capture(python.own_state(), positions)) {
    if (auto place = python.describe(position, python_stack::origin::own_thread)) {
      kept->python.push_back(std::move(*place));
    }
  }
  // Its first use takes locks, which another thread might hold at a fork.
  (void)is_inside_exit();
}

void become_forked_child() noexcept {
  is_forked_child = from_parent != nullptr;
  child_failures.store(0);
  own_recording.store(nullptr);
  calls_open_in_child = 0;
}

[[gnu::hot]] bool taken_by_forked_child(CUpti_CallbackDomain domain, const void* data) noexcept {
  if (!is_forked_child) return false;
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API && domain != CUPTI_CB_DOMAIN_RUNTIME_API) return true;
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite == CUPTI_API_ENTER) {
    ++calls_open_in_child;
    return true;
  }
  if (calls_open_in_child > 0) --calls_open_in_child;
  if (calls_open_in_child > 0) return true;
  const auto* status = static_cast<const int*>(call.functionReturnValue);
  if (status == nullptr || *status == 0 || call.functionName == nullptr) return true;

  const int program_errno = errno;
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  try {
    record_in_child(call, domain == CUPTI_CB_DOMAIN_RUNTIME_API, *status);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the child goes on unwatched.
  }
  pthread_setcancelstate(cancel_state, nullptr);
  errno = program_errno;
  return true;
}

}  // namespace sluice::recorder
