# One source, since Thrust takes long to compile. The adapters that need no GPU are also tested in
# tests/runtime.
if(SLUICE_HAVE_CUDA AND TARGET CUDA::cublas AND TARGET CUDA::cufft)
  sluice_add_test(adapters_gpu
    SOURCES adapters_gpu_test.cu
    USES sluice_test_support sluice_c_api CUDA::cublas CUDA::cufft)
endif()
