#pragma once

#include <cuda_fp16.h>

#include <cmath>

#include "real/support.cuh"
#include "sluice/adapters/cublas.hpp"

namespace sluice::bench {

static __global__ void fill_randomly(__half* values, float scale, std::uint64_t seed) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = (noise(seed, i) / 0x1p31F - 1) * scale;
}

static __global__ void apply_tanh(__half* values) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = tanhf(values[i]);
}

/// Three dense layers in half precision, each a cuBLAS GEMM and a kernel. Both sides run it.
class dense_model {
 public:
  static constexpr std::size_t input_width = 1024;
  static constexpr std::size_t hidden_width = 2048;
  static constexpr std::size_t output_width = 256;
  static constexpr std::size_t work_width = 2 * hidden_width;

  dense_model() {
    for (std::size_t layer = 0; layer < weights_.size(); ++layer) {
      const int count = widths_[layer] * widths_[layer + 1];
      weights_[layer] = make_device_memory(count * sizeof(__half));
      fill_randomly<<<count / 256, 256>>>(reinterpret_cast<__half*>(weights_[layer].get()),
                                          2 / std::sqrt(static_cast<float>(widths_[layer])), layer);
    }
    check(cudaDeviceSynchronize());
  }

  void forward(cublasHandle_t handle, cudaStream_t stream, std::size_t rows, const __half* input,
               __half* work, __half* output) const {
    const float one = 1;
    const float zero = 0;
    const std::array<__half*, 3> targets{work, work + rows * hidden_width, output};
    for (std::size_t layer = 0; layer < weights_.size(); ++layer) {
      const int from = widths_[layer];
      const int to = widths_[layer + 1];
      check_cublas(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, to, static_cast<int>(rows), from,
                                &one, weights_[layer].get(), CUDA_R_16F, from,
                                layer == 0 ? input : targets[layer - 1], CUDA_R_16F, from, &zero,
                                targets[layer], CUDA_R_16F, to, CUBLAS_COMPUTE_32F,
                                CUBLAS_GEMM_DEFAULT));
      apply_tanh<<<rows * to / 256, 256, 0, stream>>>(targets[layer]);
    }
  }

 private:
  std::array<int, 4> widths_{input_width, hidden_width, hidden_width, output_width};
  std::array<device_memory, 3> weights_;
};

}  // namespace sluice::bench
