#include "recorder/run_bridge.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <string_view>
#include <unordered_map>

#include "dropin/observer_interface.hpp"
#include "dropin/settings.hpp"
#include "trace/details.hpp"
#include "trace/live.hpp"

namespace sluice::recorder {
namespace {

struct bridge {
  const cupti_api* cupti;
  CUpti_CallbackFunc deliver;
  void* watcher;
  decltype(&cuCtxGetCurrent) current_context;
  std::unordered_map<std::string_view, CUpti_CallbackId> ids;  // The names are CUPTI's, and last.
};

// Set before the observer is installed, and never destroyed.
const bridge* the_bridge = nullptr;
std::atomic<dropin::own_call_test> is_runs_own_call{nullptr};
thread_local bool is_in_bridged_call = false;

void on_bridged_call(const char* symbol, const void* parameters, const int* result) {
  const auto id = the_bridge->ids.find(symbol);
  if (id == the_bridge->ids.end()) return;
  CUpti_CallbackData data{.callbackSite = result == nullptr ? CUPTI_API_ENTER : CUPTI_API_EXIT,
                          .functionName = symbol,
                          .functionParams = parameters,
                          .functionReturnValue = const_cast<int*>(result)};
  if (the_bridge->current_context(&data.context) == CUDA_SUCCESS && data.context != nullptr) {
    the_bridge->cupti->context_id(data.context, &data.contextUid);
  }
  is_in_bridged_call = false;
  the_bridge->deliver(the_bridge->watcher, CUPTI_CB_DOMAIN_DRIVER_API, id->second, &data);
  is_in_bridged_call = result == nullptr;
}

void record_remedies(live_file& file) {
  const char* const text = std::getenv(dropin::settings_variable);
  const dropin::settings chosen = dropin::parse_settings(text != nullptr ? text : "");
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < chosen.is_on.size(); ++i) bits |= chosen.is_on[i] ? 1U << i : 0;
  file.add(
      format::detail_record{.time = trace::live::now(),
                            .value = bits,
                            .kind = static_cast<std::uint32_t>(trace::detail_kind::run_remedies)});
}

}  // namespace

void bridge_to_run(const cupti_api& cupti, live_file& file, CUpti_CallbackFunc deliver,
                   void* watcher) {
  const auto observe =
      reinterpret_cast<dropin::observe_function>(dlsym(RTLD_DEFAULT, dropin::observe_symbol));
  void* const driver =
      observe != nullptr ? dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* const current_context = driver != nullptr ? dlsym(driver, "cuCtxGetCurrent") : nullptr;
  if (current_context == nullptr) {
    dlerror();
    return;
  }
  record_remedies(file);
  auto* const made = new bridge{&cupti, deliver, watcher,
                                reinterpret_cast<decltype(&cuCtxGetCurrent)>(current_context)};
  the_bridge = made;
  constexpr CUpti_CallbackId past_last_id = 2048;
  for (CUpti_CallbackId id = 1; id < past_last_id; ++id) {
    const char* name = nullptr;
    if (cupti.callback_name(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) == CUPTI_SUCCESS &&
        name != nullptr) {
      made->ids.emplace(name, id);
    }
  }
  is_runs_own_call.store(observe(on_bridged_call));
}

[[gnu::hot]] bool is_inside_run() {
  const dropin::own_call_test is_own = is_runs_own_call.load(std::memory_order_relaxed);
  return is_own != nullptr && (is_in_bridged_call || is_own());
}

}  // namespace sluice::recorder
