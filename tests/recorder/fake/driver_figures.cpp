// Stands in for the driver's answers about a GPU of 80 GiB and a kernel with a 32 KiB stack.
#include "recorder/fake/cupti.hpp"

extern "C" {

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  *value = which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT             ? 132
           : which == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR ? 2048
                                                                         : 0;
  return *value != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction /*kernel*/) {
  *value = which == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES        ? 32 << 10
           : which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024
                                                              : 0;
  return *value != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Every kernel takes one pointer.
CUresult cuFuncGetParamInfo(CUfunction /*kernel*/, size_t index, size_t* offset, size_t* bytes) {
  *offset = 0;
  *bytes = sizeof(void*);
  return index == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = size_t{1} << 30;
  *total = size_t{80} << 30;
  return CUDA_SUCCESS;
}

// For ctypes.
void fake_run_out_of_memory() {
  fake::start_driver();
  const cuMemAlloc_v2_params parameters{nullptr, size_t{2} << 30};
  fake::call("cuMemAlloc_v2", &parameters, [] { return CUDA_ERROR_OUT_OF_MEMORY; });
}

}  // extern "C"
