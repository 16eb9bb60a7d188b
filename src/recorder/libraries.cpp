#include "recorder/libraries.hpp"

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>
#include <filesystem>
#include <span>
#include <vector>

#include "recorder/modules.hpp"

namespace sluice::recorder {
namespace {

constexpr int oldest_major = 12;

void* load(const std::string& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

template <class Function>
bool find(void* library, Function& function, const char* name) {
  function = library != nullptr ? reinterpret_cast<Function>(dlsym(library, name)) : nullptr;
  return function != nullptr;
}

std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  return {paths.rbegin(), paths.rend()};
}

// Each ends in a slash, but for the empty one, which stands for the loader's own search.
std::vector<std::string> folders_to_search() {
  std::vector<std::string> folders;
  for (const char* companion : {"libcudart.", "libnvrtc.", "libcublas."}) {
    const std::string path = loaded_library(companion);
    if (path.empty()) continue;
    const std::string folder = std::filesystem::path{path}.parent_path();
    // Beside it, in the neighbouring Python wheel, or in the toolkit's extras.
    for (const char* way : {"/", "/../../cuda_cupti/lib/", "/../extras/CUPTI/lib64/"}) {
      folders.push_back(folder + way);
    }
  }
  // Sluice's own wheel has the recorder in sluice/lib/sluice, and its extras install these.
  if (const std::string path = loaded_library("libsluice-recorder."); !path.empty()) {
    const std::string folder = std::filesystem::path{path}.parent_path();
    for (const char* way : {"/../../../nvidia/cu13/lib/", "/../../../nvidia/cuda_cupti/lib/"}) {
      folders.push_back(folder + way);
    }
  }
  folders.emplace_back();

  std::vector<std::string> toolkits;
  for (const char* name : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const char* value = std::getenv(name)) toolkits.emplace_back(value);
  }
  toolkits.insert(toolkits.end(), {SLUICE_TOOLKIT_ROOT, "/usr/local/cuda", "/opt/cuda"});
  for (std::string& path : matches_of("/usr/local/cuda-*")) toolkits.push_back(std::move(path));
  for (const std::string& toolkit : toolkits) {
    for (const char* way : {"/lib64/", "/extras/CUPTI/lib64/", "/lib/"}) {
      folders.push_back(toolkit + way);
    }
  }
  return folders;
}

void* load_cupti(const driver_api& driver) {
  // A second copy in one process would fight the first for the driver's hooks.
  if (const std::string path = loaded_library("libcupti."); !path.empty()) {
    if (void* library = load(path)) return library;
  }
  if (const char* path = std::getenv("SLUICE_CUPTI"); path != nullptr && *path != '\0') {
    if (void* library = load(path)) return library;
    throw unavailable{std::string{"CUPTI could not be loaded from SLUICE_CUPTI: "} + dlerror()};
  }
  int version = CUDA_VERSION;
  if (driver.get_version != nullptr) driver.get_version(&version);
  if (version / 1000 < oldest_major) throw unavailable{"the driver is older than CUDA 12"};
  const std::vector<std::string> folders = folders_to_search();
  for (int major = version / 1000; major >= oldest_major; --major) {
    for (const std::string& folder : folders) {
      if (void* library = load(folder + "libcupti.so." + std::to_string(major))) return library;
    }
  }
  throw unavailable{
      "CUPTI (libcupti.so." + std::to_string(version / 1000) +
      ") was not found. It comes with the CUDA toolkit and with pip's " +
      (version / 1000 == oldest_major ? "nvidia-cuda-cupti-cu12" : "nvidia-cuda-cupti") +
      "; set SLUICE_CUPTI to its path"};
}

}  // namespace

driver_api::driver_api() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  find(library, get_version, "cuDriverGetVersion");
  find(library, device_name, "cuDeviceGetName");
  find(library, device_attribute, "cuDeviceGetAttribute");
  find(library, device_bus_id, "cuDeviceGetPCIBusId");
  find(library, stream_is_capturing, "cuStreamIsCapturing");
  find(library, graph_nodes, "cuGraphGetNodes");
  find(library, node_type, "cuGraphNodeGetType");
  find(library, child_graph, "cuGraphChildGraphNodeGetGraph");
  find(library, function_parameter, "cuFuncGetParamInfo");
  find(library, kernel_parameter, "cuKernelGetParamInfo");
}

cupti_api::cupti_api(const driver_api& driver) : library{load_cupti(driver)} {
  const auto need = [&](auto& function, const char* name) {
    if (!find(library, function, name)) {
      throw unavailable{std::string{"this CUPTI is too old: it lacks "} + name};
    }
  };
  decltype(&cuptiGetVersion) get_version = nullptr;
  need(get_version, "cuptiGetVersion");
  need(result_string, "cuptiGetResultString");
  need(subscribe, "cuptiSubscribe");
  need(enable_callback, "cuptiEnableCallback");
  need(callback_name, "cuptiGetCallbackName");
  need(context_id, "cuptiGetContextId");
  need(device_id, "cuptiGetDeviceId");
  need(stream_id, "cuptiGetStreamIdEx");
  need(set_clock, "cuptiActivityRegisterTimestampCallback");
  need(set_thread_id_type, "cuptiSetThreadIdType");
  need(set_buffer_callbacks, "cuptiActivityRegisterCallbacks");
  need(set_attribute, "cuptiActivitySetAttribute");
  need(enable_activity, "cuptiActivityEnable");
  need(next_record, "cuptiActivityGetNextRecord");
  need(dropped_records, "cuptiActivityGetNumDroppedRecords");
  need(flush_all, "cuptiActivityFlushAll");
  get_version(&version);
}

void cupti_api::require(CUptiResult result, const char* step) const {
  if (result == CUPTI_SUCCESS) return;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw unavailable{
        "CUPTI is taken by another profiler or debugger, and serves only one: run without it"};
  }
  throw unavailable{std::string{"CUPTI could not "} + step + ": " + describe(result)};
}

std::string cupti_api::describe(CUptiResult result) const {
  const char* text = nullptr;
  result_string(result, &text);
  return text != nullptr ? text : "error " + std::to_string(result);
}

}  // namespace sluice::recorder
