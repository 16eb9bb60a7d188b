#include "recorder/calls.hpp"

#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <memory>
#include <utility>

#include "recorder/faults/exit_watch.hpp"
#include "recorder/faults/forked_child.hpp"
#include "recorder/guarded_read.hpp"
#include "recorder/guest.hpp"
#include "recorder/run_bridge.hpp"
#include "recorder/thread_state.hpp"
#include "trace/live.hpp"

namespace sluice::recorder {

using trace::call_kind;
using trace::is_error_check;

namespace {

// In one object, since a library pays a call for each one that it looks up.
thread_local struct {
  // Set while the recorder itself runs, so that its own queries of the driver are not seen.
  bool ignored = false;
  void* state = nullptr;  // A thread_state, which the watcher's key owns.
} local;

// Runs a piece of the recorder as a guest: it leaves errno alone and lets no exception out.
template <class Action>
void as_guest(live_file& file, bool& ignored, Action action) noexcept {
  if (!file.is_open() || ignored) return;
  const guest_scope guest;
  ignored = true;
  try {
    action();
  } catch (const std::exception&) {
    file.give_up();
  }
  ignored = false;
}

// 0 for most calls. Inlined, it would let the compiler give the timed ones a path of their own, and
// so a stack of their own.
[[gnu::hot, gnu::noinline]] trace::time_ns now_if_timed(std::uint32_t call) {
  return cost_meter::times(call) ? trace::live::now() : 0;
}

}  // namespace

call_watcher::call_watcher(const driver_api& driver, const cupti_api& cupti, live_file& file,
                           catalogue& names)
    : driver_{&driver},
      cupti_{&cupti},
      file_{&file},
      names_{&names},
      streams_{cupti, file},
      kernels_{driver, file, names},
      contexts_{driver, cupti, file} {
  cupti.require(cupti.subscribe(&subscriber_, on_callback, this), "watch calls");
  driver_functions_ = list_functions(CUPTI_CB_DOMAIN_DRIVER_API);
  runtime_functions_ = list_functions(CUPTI_CB_DOMAIN_RUNTIME_API);
  // A key, unlike a thread_local object, still serves calls from other threads' destructors.
  if (pthread_key_create(&thread_key_, [](void* state) {
        local.state = nullptr;
        delete static_cast<thread_state*>(state);
      })) {
    throw unavailable{"the process has no thread-specific keys left"};
  }
}

// By name, since the CUPTI in use may know more functions than the one this was built with.
std::vector<call_watcher::function> call_watcher::list_functions(CUpti_CallbackDomain domain) {
  constexpr CUpti_CallbackId beyond_any = 2048;
  std::vector<function> functions;
  for (CUpti_CallbackId id = 1; id < beyond_any; ++id) {
    const char* name = nullptr;
    if (cupti_->callback_name(domain, id, &name) != CUPTI_SUCCESS || name == nullptr) continue;
    const trace::api_function api = trace::classify(name);
    if (is_first_in_a_child(api.name)) first_in_a_child_.push_back(id);
    if (is_chatter(api.name) && !is_error_check(api.name)) continue;
    functions.resize(id);
    functions.push_back({api, decoder_for(name), 0, domain == CUPTI_CB_DOMAIN_RUNTIME_API,
                         is_always_kept(api.name)});
  }
  return functions;
}

void call_watcher::start() {
  bridge_to_run(*cupti_, *file_, on_callback, this);
  for (const CUpti_CallbackDomain domain :
       {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API}) {
    const auto& functions =
        domain == CUPTI_CB_DOMAIN_DRIVER_API ? driver_functions_ : runtime_functions_;
    for (CUpti_CallbackId id = 0; id < functions.size(); ++id) {
      const std::string_view name = functions[id].api.name;
      if (!name.empty() && !is_error_check(name))
        cupti_->enable_callback(1, subscriber_, domain, id);
    }
  }
  for (const CUpti_CallbackId id :
       {CUPTI_CBID_RESOURCE_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
        CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING}) {
    cupti_->require(cupti_->enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_RESOURCE, id),
                    "watch contexts");
  }
}

void call_watcher::watch_error_checks() {
  for (CUpti_CallbackId id = 0; id < runtime_functions_.size(); ++id) {
    if (!is_error_check(runtime_functions_[id].api.name)) continue;
    cupti_->enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_RUNTIME_API, id);
  }
}

void call_watcher::once_in_a_context(std::function<void()> action) {
  in_a_context_ = std::move(action);
  awaits_context_ = true;
}

bool call_watcher::is_in_call() const {
  const auto* thread = static_cast<const thread_state*>(local.state);
  return local.ignored || (thread != nullptr && thread->depth > 0);
}

call_watcher::busy_scope::busy_scope() : was_busy_{std::exchange(local.ignored, true)} {}

call_watcher::busy_scope::~busy_scope() { local.ignored = was_busy_; }

void call_watcher::ignore_this_thread() { local.ignored = true; }

bool call_watcher::is_busy_on_this_thread() { return local.ignored; }

call_watcher::thread_state* call_watcher::this_thread() {
  if (local.state != nullptr) return static_cast<thread_state*>(local.state);
  const thread_role role = names_->current_role();
  if (role == thread_role::profiler) return nullptr;
  auto thread = std::make_unique<thread_state>(*file_);
  thread->runs_callbacks = role == thread_role::driver;
  watch_for_exit(*file_, *names_);
  std::array<char, 17> name{};
  prctl(PR_GET_NAME, name.data());
  file_->add(format::thread_record{thread->id}, name.data());
  thread->watched = names_->threads().add_this_thread(thread->id);
  thread->stacks.thread = thread->watched.get();
  if (std::string_view{name.data()}.starts_with("pt_autograd")) thread->stacks.backward.emplace();
  if (pthread_setspecific(thread_key_, thread.get()) != 0) return nullptr;
  local.state = thread.get();
  return thread.release();
}

// What a launch runs is marked hot, which gathers it in a few pages:
// bench/doctor/python_overhead.py.
[[gnu::hot]] void CUPTIAPI call_watcher::on_callback(void* self, CUpti_CallbackDomain domain,
                                                     CUpti_CallbackId id,
                                                     const void* data) noexcept {
  call_watcher& watcher = *static_cast<call_watcher*>(self);
  const auto* const own = &local;
  auto* const thread = static_cast<thread_state*>(own->state);
  if (thread != nullptr && thread->launch != thread_state::launch_stage::none && !own->ignored &&
      watcher.follow_launch(*thread, domain, id, data)) {
    return;
  }
  watcher.on_any_callback(domain, id, data);
}

[[gnu::hot]] void call_watcher::on_any_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                                const void* data) noexcept {
  if (taken_by_forked_child(domain, data)) return;
  auto* const own = &local;
  as_guest(*file_, own->ignored, [&] {
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
      return on_resource(id, *static_cast<const CUpti_ResourceData*>(data));
    }
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API && domain != CUPTI_CB_DOMAIN_RUNTIME_API) return;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && is_inside_run()) {
      return on_call_inside_run(id, *static_cast<const CUpti_CallbackData*>(data));
    }
    auto& functions = domain == CUPTI_CB_DOMAIN_DRIVER_API ? driver_functions_ : runtime_functions_;
    if (id >= functions.size() || functions[id].api.name.empty()) return;
    thread_state* thread =
        own->state != nullptr ? static_cast<thread_state*>(own->state) : this_thread();
    if (thread == nullptr) return;
    on_call(*thread, functions[id], *static_cast<const CUpti_CallbackData*>(data));
  });
}

// Such a call is not recorded, but the GPU's work is known only by its correlation id.
void call_watcher::on_call_inside_run(CUpti_CallbackId id, const CUpti_CallbackData& data) {
  auto* thread = static_cast<thread_state*>(local.state);
  if (thread != nullptr && thread->depth > 0 && id < driver_functions_.size() &&
      trace::enqueues_work(driver_functions_[id].api.kind)) {
    thread->call->correlation = data.correlationId;
  }
}

[[gnu::hot]] void call_watcher::on_call(thread_state& thread, function& called,
                                        const CUpti_CallbackData& data) {
  const bool enters = data.callbackSite == CUPTI_API_ENTER;
  if (!enters && thread.depth == 0) return;  // The call began before the recorder was loaded.
  const bool begins = enters && thread.depth == 0;
  if (begins) {
    ++thread.calls;
    thread.stacks.unwinding_since = 0;
  }
  const trace::time_ns arrived = now_if_timed(thread.calls);
  if (enters) {
    enter(thread, called, data);
  } else {
    leave(thread, called, data);
  }
  // A stack that is new takes long to describe.
  if (const trace::time_ns since = thread.stacks.unwinding_since;
      begins && since != 0 && thread.call->begin - since >= least_overhead) {
    file_->add(format::overhead_record{since, thread.call->begin, thread.id});
  }
  if (begins && called.is_runtime && called.api.kind == call_kind::launch && !thread.new_context) {
    thread.launch = thread_state::launch_stage::begun;
  }
  if (arrived != 0) count_own_time(thread, arrived, called.api.kind);
}

void call_watcher::count_own_time(thread_state& thread, trace::time_ns arrived,
                                  call_kind kind) noexcept {
  if (const trace::time_ns took = trace::live::now() - arrived; took < least_overhead) {
    thread.own_time += took;
  }
  if (thread.depth != 0) return;
  cost_.add(std::exchange(thread.own_time, 0), thread.kept_call, trace::enqueues_work(kind));
}

void call_watcher::on_resource(CUpti_CallbackId id, const CUpti_ResourceData& data) {
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) contexts_.destroyed(data.context);
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING ||
      id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) {
    return kernels_.forget_kernels();
  }
  thread_state* thread = this_thread();
  if (thread == nullptr) return;
  const bool in_call = thread->depth > 0;
  if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
    if (in_call) thread->call->flags |= format::call_loaded_code;
    return;
  }
  if (in_call && thread->makes_green_context) return;
  if (!thread->new_context || thread->new_context->id != 0) {
    // The runtime made it by a way that CUPTI does not show.
    thread->new_context = {.begin = in_call ? thread->call->begin : trace::live::now(),
                           .primary = 1};
  }
  thread->new_context->stack = names_->current_stack(thread->stacks, in_call && thread->in_runtime);
  contexts_.created(data.context, *thread->new_context);
}

[[gnu::hot]] void call_watcher::enter(thread_state& thread, function& called,
                                      const CUpti_CallbackData& data) {
  if (thread.depth++ == 0) begin_call(thread, called, data);
  if (static_cast<std::uint8_t>(called.api.kind) == thread.call->kind) {
    read_arguments(thread, called, data);
  }
  if (called.api.kind == call_kind::create_context && called.decode != nullptr) {
    format::call_record unused;
    arguments target;
    called.decode(data.functionParams, unused, target);
    thread.new_context =
        contexts_.expect(target.device.value_or(0), called.api.name != "cuCtxCreate");
  }
}

[[gnu::hot]] void call_watcher::begin_call(thread_state& thread, function& called,
                                           const CUpti_CallbackData& data) {
  const trace::api_function& api = called.api;
  // Relaxed: it is a bare number, and every thread that races here computes the same one.
  const std::atomic_ref name{called.name};
  if (name.load(std::memory_order_relaxed) == 0) {
    name.store(names_->string(api.name), std::memory_order_relaxed);
  }
  thread.watched->cross();
  if (trace::enqueues_work(api.kind))
    thread.watched->submits.store(true, std::memory_order_relaxed);
  thread.in_runtime = called.is_runtime;
  thread.makes_green_context = api.kind == call_kind::other && api.name.starts_with("cuGreenCtx");
  thread.found = {};
  const int flags = (api.synchronous ? format::call_synchronous : 0) |
                    (thread.runs_callbacks ? format::call_in_callback : 0);
  // Most calls of no particular kind are dropped, so their stacks can wait for their end.
  const bool wants_stack = api.kind != call_kind::other || thread.runs_callbacks;
  const void* hint = api.kind == call_kind::launch ? data.symbolName : data.functionName;
  thread.call = &thread.log.begin(
      {.operand = api.kind == call_kind::set_flags ? trace::no_flags : 0,
       .correlation = data.correlationId,
       .thread = thread.id,
       .stream = trace::no_stream,
       .stack = wants_stack ? names_->current_stack(thread.stacks, called.is_runtime, hint) : 0,
       .name = name.load(std::memory_order_relaxed),
       .context = static_cast<trace::context_id>(data.context != nullptr ? data.contextUid : 0),
       .kind = static_cast<std::uint8_t>(api.kind),
       .flags = static_cast<std::uint8_t>(flags)},
      called.always_kept);
}

[[gnu::hot]] void call_watcher::leave(thread_state& thread, const function& called,
                                      const CUpti_CallbackData& data) {
  if (!called.is_runtime) {
    const call_kind kind = called.api.kind;
    const bool succeeded = status_of(data) == 0;
    if (succeeded && static_cast<std::uint8_t>(kind) == thread.call->kind) {
      read_results(thread, called, data);
    }
    // A capture that fails to end is left counted, which costs only time.
    if (succeeded && kind == call_kind::begin_capture)
      captures_.fetch_add(1, std::memory_order_relaxed);
    if (succeeded && kind == call_kind::end_capture)
      captures_.fetch_sub(1, std::memory_order_relaxed);
    if (kind == call_kind::unload_code) kernels_.forget_kernels();
  }
  faults_.returned(called.api, data, status_of(data), *thread.call, thread.faults);
  if (thread.new_context && (called.api.kind == call_kind::create_context || thread.depth == 1)) {
    if (thread.new_context->id != 0) {
      contexts_.settle(*thread.new_context);
      thread.call->context = thread.new_context->id;
    }
    thread.new_context.reset();
  }
  if (--thread.depth != 0) return;
  const bool is_first = awaits_context_.load(std::memory_order_relaxed) &&
                        thread.call->context != 0 && awaits_context_.exchange(false);
  end_call(thread, called, data);
  if (faults_.take_first_failure()) watch_error_checks();
  if (is_first) in_a_context_();
}

[[gnu::hot]] void call_watcher::end_call(thread_state& thread, const function& called,
                                         const CUpti_CallbackData& data) {
  const trace::time_ns now = trace::live::now();
  format::call_record& call = *thread.call;
  // That one returns a descriptor, not a status.
  if (call.kind != 0 || !called.api.name.ends_with("CreateChannelDesc")) {
    call.status = static_cast<std::uint16_t>(status_of(data));
  }
  if (call.stack == 0 && call.kind == 0 && thread.log.is_notable(now)) {
    call.stack = names_->current_stack(thread.stacks, called.is_runtime);
  }
  // A launch that the runtime refuses never reaches the driver. The name tells nvcc's stub from
  // the line that launched.
  if (call.status != 0 && called.api.kind == call_kind::launch && call.operand == 0 &&
      data.symbolName != nullptr) {
    // If the kernel itself was the fault, the name may be no string.
    std::array<char, 2048> name{};
    guarded_read(name.data(), reinterpret_cast<std::uintptr_t>(data.symbolName), name.size() - 1);
    call.operand = names_->string(name.data());
  }
  thread.kept_call = thread.log.end(now);
  if (thread.found.is_flat_copy) add_fingerprint(thread, format::call_record{call});
  thread.watched->cross();
}

void call_watcher::watch_for_child(bool on) noexcept {
  as_guest(*file_, local.ignored, [&] {
    for (const CUpti_CallbackId id : first_in_a_child_) {
      cupti_->enable_callback(on ? 1 : 0, subscriber_, CUPTI_CB_DOMAIN_RUNTIME_API, id);
    }
  });
}

void call_watcher::note_fork() noexcept {
  as_guest(*file_, local.ignored, [&] {
    stack_cache none;
    const trace::time_ns now = trace::live::now();
    file_->add(format::call_record{.begin = now,
                                   .end = now,
                                   .thread = static_cast<trace::thread_id>(gettid()),
                                   .stream = trace::no_stream,
                                   .stack = names_->current_stack(none, false),
                                   .name = names_->string("fork"),
                                   .cpu_us = trace::unknown_cpu});
  });
}

}  // namespace sluice::recorder
