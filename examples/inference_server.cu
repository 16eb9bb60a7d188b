// An inference server for a small two-layer network. Each client thread asks for one row at a time.
// The runtime gathers the rows that wait into a batch, and replays a CUDA graph of the model for
// it.

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <sluice/adapters/cublas.hpp>
#include <sluice/sluice.hpp>
#include <thread>
#include <vector>

constexpr int features = 256;
constexpr int hidden = 512;
constexpr int classes = 10;

__global__ void relu(sluice::span<float> x) {
  const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < x.size()) x[i] = fmaxf(x[i], 0);
}

// y = x times the transposed weights, for every row.
void dense(cublasHandle_t blas, int rows, sluice::span<const float> weights,
           sluice::span<const float> x, sluice::span<float> y) {
  const int inputs = static_cast<int>(x.size()) / rows;
  const int outputs = static_cast<int>(y.size()) / rows;
  const float one = 1;
  const float zero = 0;
  sluice::check_cublas(cublasSgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, outputs, rows, inputs, &one,
                                   weights.data(), inputs, x.data(), inputs, &zero, y.data(),
                                   outputs));
}

// The weights are on the GPU, so they are common to the batch. The rest holds job.rows() rows.
void forward(sluice::job_context job, sluice::span<const float> first,
             sluice::span<const float> second, sluice::span<const float> x, sluice::span<float> h,
             sluice::span<float> scores) {
  const cublasHandle_t blas = sluice::cublas_handle(job);
  const int rows = static_cast<int>(job.rows());
  dense(blas, rows, first, x, h);
  relu<<<h.size() / 256 + 1, 256, 0, job.stream()>>>(h);
  dense(blas, rows, second, h, scores);
}

std::vector<float> made_up(int count, int seed) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(seed + i * (i % 7))) / 8;
  return values;
}

std::vector<float> dense_on_host(const std::vector<float>& weights, const std::vector<float>& x) {
  std::vector<float> y(weights.size() / x.size());
  for (size_t i = 0; i < weights.size(); ++i) y[i / x.size()] += weights[i] * x[i % x.size()];
  return y;
}

int main() try {
  constexpr int clients = 32;
  constexpr int requests_each = 2000;
  sluice::runtime gpu({.back_end = sluice::back_end::cuda});
  const std::vector<float> first = made_up(hidden * features, 1);
  const std::vector<float> second = made_up(classes * hidden, 2);
  sluice::device_buffer<float> first_on_gpu(gpu, first.size());
  sluice::device_buffer<float> second_on_gpu(gpu, second.size());
  gpu.copy(first_on_gpu, first).get();
  gpu.copy(second_on_gpu, second).get();

  // Padding to a multiple of 8 rows leaves 8 shapes to capture.
  const auto model =
      sluice::dynamic_batch(sluice::replayed(forward), {.largest_batch = 64, .pad_to = 8});
  const auto classify = [&](const std::vector<float>& x) {
    return gpu.run(model, sluice::in(first_on_gpu), sluice::in(second_on_gpu), sluice::in(x),
                   sluice::scratch<float>(hidden), sluice::out<float>(classes));
  };

  std::atomic<int> wrong{0};
  const auto client = [&](int number) {
    const std::vector<float> x = made_up(features, number);
    std::vector<float> h = dense_on_host(first, x);
    for (float& each : h) each = std::fmax(each, 0.0F);
    const std::vector<float> expected = dense_on_host(second, h);
    for (int i = 0; i < requests_each; ++i) {
      const std::vector<float> scores = classify(x);
      for (int c = 0; c < classes; ++c) wrong += std::fabs(scores[c] - expected[c]) < 1e-3F ? 0 : 1;
    }
  };
  classify(made_up(features, 0));  // Loads cuBLAS, which takes longer than all the rest.
  const auto began = std::chrono::steady_clock::now();
  std::vector<std::jthread> threads;
  for (int i = 0; i < clients; ++i) threads.emplace_back(client, i);
  threads.clear();

  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;
  const sluice::runtime_statistics after = gpu.statistics();
  std::printf("%.0f requests/s, %.1f rows a batch, %zu graphs and handles, %d wrong scores\n",
              clients * requests_each / taken.count(),
              1.0 * clients * requests_each / after.dispatches, after.cache.objects, wrong.load());
  return wrong == 0 ? 0 : 1;
} catch (const sluice::error& failure) {
  std::fprintf(stderr, "inference_server: %s\n", failure.what());
  return 1;
}
