// An image pipeline that means to overlap its copies by using two streams. docs/tutorial.md has
// its rate, with and without `sluice run`.

#include "checked.cuh"
#include "pipeline.cuh"

struct lane {
  cudaStream_t stream;
  uchar4* colour;
  unsigned char* grey;
  unsigned char* edges;
};

int main() try {
  lane lanes[2];
  for (lane& each : lanes) {
    check(cudaStreamCreateWithFlags(&each.stream, cudaStreamNonBlocking));
    check(cudaMalloc(&each.colour, pixel_count * sizeof(uchar4)));
    check(cudaMalloc(&each.grey, pixel_count));
    check(cudaMalloc(&each.edges, pixel_count));
  }
  return run_pipeline([&](const auto& frames, auto& edges) {
    for (size_t f = 0; f < frames.size(); ++f) {
      const lane& on = lanes[f % 2];
      check(cudaMemcpyAsync(on.colour, frames[f].data(), pixel_count * sizeof(uchar4),
                            cudaMemcpyHostToDevice, on.stream));
      to_grey<<<blocks, 256, 0, on.stream>>>(on.colour, on.grey);
      find_edges<<<blocks, 256, 0, on.stream>>>(on.grey, on.edges);
      check(cudaMemcpyAsync(edges[f].data(), on.edges, pixel_count, cudaMemcpyDeviceToHost,
                            on.stream));
    }
    check(cudaDeviceSynchronize());
  });
} catch (const std::exception& failure) {
  std::fprintf(stderr, "pipeline_by_hand: %s\n", failure.what());
  return 1;
}
