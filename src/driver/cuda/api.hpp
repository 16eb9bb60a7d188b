#pragma once

#include <cuda.h>

#include <string>

#include "driver/status.hpp"
#include "system/process.hpp"

// cuda.h's macros give each name its version, both as a member and as the symbol to look up. All
// of these are in every CUDA 12 driver.
#define SLUICE_CUDA_FUNCTIONS(X)       \
  X(cuInit)                            \
  X(cuDriverGetVersion)                \
  X(cuGetErrorName)                    \
  X(cuGetErrorString)                  \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGet)                       \
  X(cuDeviceGetName)                   \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceGetPCIBusId)               \
  X(cuDeviceTotalMem)                  \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDevicePrimaryCtxRelease)         \
  X(cuCtxGetCurrent)                   \
  X(cuCtxPushCurrent)                  \
  X(cuCtxPopCurrent)                   \
  X(cuCtxGetDevice)                    \
  X(cuCtxGetStreamPriorityRange)       \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuMemGetInfo)                      \
  X(cuMemAlloc)                        \
  X(cuMemFree)                         \
  X(cuMemHostAlloc)                    \
  X(cuMemFreeHost)                     \
  X(cuMemGetAllocationGranularity)     \
  X(cuMemAddressReserve)               \
  X(cuMemAddressFree)                  \
  X(cuMemCreate)                       \
  X(cuMemRelease)                      \
  X(cuMemMap)                          \
  X(cuMemUnmap)                        \
  X(cuMemSetAccess)                    \
  X(cuStreamCreateWithPriority)        \
  X(cuStreamDestroy)                   \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventSynchronize)                \
  X(cuEventQuery)                      \
  X(cuStreamQuery)                     \
  X(cuPointerGetAttributes)            \
  X(cuMemHostRegister)                 \
  X(cuMemHostUnregister)               \
  X(cuMemAllocManaged)                 \
  X(cuStreamEndCapture)                \
  X(cuStreamBeginCapture)              \
  X(cuGraphGetNodes)                   \
  X(cuGraphNodeGetType)                \
  X(cuGraphMemcpyNodeGetParams)        \
  X(cuGraphInstantiateWithFlags)       \
  X(cuGraphDestroy)                    \
  X(cuGraphLaunch)                     \
  X(cuGraphExecDestroy)                \
  X(cuMemcpy3DAsync)                   \
  X(cuMemcpyAsync)

namespace sluice::detail {

template <class Pointer>
struct cuda_function;

template <class... Parameters>
struct cuda_function<CUresult (*)(Parameters...)> {
  status operator()(Parameters... parameters) const {
    const driver_call call;
    if (!call.is_allowed()) return status::deinitialized;
    return static_cast<status>(pointer(parameters...));
  }

  CUresult (*pointer)(Parameters...) = nullptr;
};

/// The driver's functions. The library that holds them is never unloaded.
struct cuda_api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define SLUICE_DECLARE(name) cuda_function<decltype(&::name)> name;
  SLUICE_CUDA_FUNCTIONS(SLUICE_DECLARE)
#undef SLUICE_DECLARE

  // The first versions of these two, which later headers no longer declare and all drivers have.
  cuda_function<CUresult (*)(CUdeviceptr, std::size_t, CUmem_advise, CUdevice)> advise;
  cuda_function<CUresult (*)(CUdeviceptr, std::size_t, CUdevice, CUstream)> prefetch;
#if CUDA_VERSION >= 13000
  /// Null in a driver older than CUDA 13.
  cuda_function<decltype(&::cuMemcpyBatchAsync)> copy_batch;
#endif

  std::string describe(status result) const;

  /// Why the functions cannot be used, or empty.
  std::string problem;
  fork_guard loaded_in;
  /// Whether another library had initialised the driver in a process that then forked this one.
  bool is_inherited = false;
};

/// See find_cuda_functions_with().
inline void* (*custom_look_up)(const char* symbol) = nullptr;

/// Loads and initialises the driver at the first call.
const cuda_api& cuda();

inline CUdeviceptr address_of(const void* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

}  // namespace sluice::detail
