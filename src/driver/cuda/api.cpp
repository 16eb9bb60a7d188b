#include "driver/cuda/api.hpp"

#include <dlfcn.h>

#define SLUICE_QUOTE(name) #name

namespace sluice::detail {
namespace {

constexpr int least_driver_version = 12000;

std::string load(cuda_api& api) {
  bool was_loaded = true;
  void* library = nullptr;
  if (custom_look_up == nullptr) {
    was_loaded = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr;
    library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return "the NVIDIA driver (libcuda.so.1) is not installed";
  }
  std::string missing;
  const auto look_up = [&](auto& function, const char* symbol) {
    void* const found = library != nullptr ? dlsym(library, symbol) : custom_look_up(symbol);
    function.pointer = reinterpret_cast<decltype(function.pointer)>(found);
    if (function.pointer == nullptr) missing = symbol;
  };
#define SLUICE_LOOK_UP(name) look_up(api.name, SLUICE_QUOTE(name));
  SLUICE_CUDA_FUNCTIONS(SLUICE_LOOK_UP)
#undef SLUICE_LOOK_UP
  look_up(api.advise, "cuMemAdvise");
  look_up(api.prefetch, "cuMemPrefetchAsync");
  if (!missing.empty()) return "the NVIDIA driver lacks " + missing + "; version 525 has it";
#if CUDA_VERSION >= 13000
  look_up(api.copy_batch, "cuMemcpyBatchAsync_v2");
#endif
  if (const status result = api.cuInit(0); result != status::ok) {
    api.is_inherited = was_loaded && static_cast<CUresult>(result) == CUDA_ERROR_NOT_INITIALIZED;
    return "the NVIDIA driver does not start: " + api.describe(result);
  }
  int version = 0;
  api.cuDriverGetVersion(&version);
  if (version < least_driver_version) return "the NVIDIA driver is older than 525 (CUDA 12.0)";
  return {};
}

}  // namespace

std::string cuda_api::describe(status result) const {
  const auto code = static_cast<CUresult>(result);
  const std::string number = std::to_string(static_cast<int>(result));
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuGetErrorName(code, &name) == status::ok && cuGetErrorString(code, &text) == status::ok) {
    return std::string(text) + " (" + name + ", " + number + ")";
  }
  // The CUDA runtime has errors of its own, and these are the ones that launches meet.
  if (number == "9") return "invalid configuration argument (cudaErrorInvalidConfiguration, 9)";
  if (number == "98") return "invalid device function (cudaErrorInvalidDeviceFunction, 98)";
  return "CUDA error " + number;
}

[[gnu::hot]] const cuda_api& cuda() {
  // Never destroyed, since buffers in static storage use it last.
  static const cuda_api* const api = [] {
    auto* const loaded = new cuda_api;
    loaded->problem = load(*loaded);
    return loaded;
  }();
  return *api;
}

}  // namespace sluice::detail
