// real.frames: 1080p RGBA frames go through a 5 by 5 bilateral filter and an unsharp mask.

#include <mutex>
#include <optional>
#include <vector>

#include "real/support.cuh"
#include "sluice/sluice.hpp"
#include "suites.hpp"

namespace sluice::bench {
namespace {

constexpr int frame_width = 1920;
constexpr int frame_height = 1080;
constexpr std::size_t frame_pixels = std::size_t{frame_width} * frame_height;
constexpr std::size_t frame_bytes = frame_pixels * sizeof(uchar4);
constexpr std::size_t frame_count = 128;

using frame_list = std::vector<std::vector<uchar4>>;

__global__ void smooth(const uchar4* sharp, uchar4* soft, int radius) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  const float green = sharp[y * frame_width + x].y;
  float4 sum{};
  for (int down = -radius; down <= radius; ++down) {
    const uchar4* const row = sharp + min(max(y + down, 0), frame_height - 1) * frame_width;
    for (int across = -radius; across <= radius; ++across) {
      const uchar4 near = row[min(max(x + across, 0), frame_width - 1)];
      const float contrast = near.y - green;
      const float weight =
          __expf(contrast * contrast / -5000 + (across * across + down * down) / -50.0F);
      sum = {sum.x + weight * near.x, sum.y + weight * near.y, sum.z + weight * near.z,
             sum.w + weight};
    }
  }
  soft[y * frame_width + x] = make_uchar4(sum.x / sum.w, sum.y / sum.w, sum.z / sum.w, 255);
}

__global__ void sharpen(const uchar4* sharp, const uchar4* soft, uchar4* result) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  const auto boost = [](int value, int mean) { return min(max(value + value - mean, 0), 255); };
  const uchar4 a = sharp[i];
  const uchar4 b = soft[i];
  result[i] = make_uchar4(boost(a.x, b.x), boost(a.y, b.y), boost(a.z, b.z), 255);
}

void filter_frame(cudaStream_t stream, const uchar4* from, uchar4* soft, uchar4* to) {
  smooth<<<dim3(frame_width / 32, frame_height / 8), dim3(32, 8), 0, stream>>>(from, soft, 2);
  sharpen<<<frame_pixels / 256, 256, 0, stream>>>(from, soft, to);
}

/// A frame on the GPU.
struct frame_slot {
  void filter(cudaStream_t stream) const {
    auto* const pixels = reinterpret_cast<uchar4*>(memory.get());
    filter_frame(stream, pixels, pixels + frame_pixels, pixels + 2 * frame_pixels);
  }
  std::byte* result() const { return memory.get() + 2 * frame_bytes; }

  device_memory memory = make_device_memory(3 * frame_bytes);
  owned_event uploaded = make_event();
  owned_event filtered = make_event();
  std::optional<std::size_t> frame;
};

/// Each thread uploads its next frame before it downloads its last. All kernels share one stream.
class frame_pipeline {
 public:
  void run(const frame_list& inputs, frame_list& outputs) {
    std::atomic<std::size_t> next{0};
    on_threads(expert_threads, [&](int thread) {
      staged_stream& copies = streams_[thread];
      frame_slot* fresh = &slots_[2 * thread];
      frame_slot* last = fresh + 1;
      do {
        if (const std::size_t i = next++; i < inputs.size()) begin(copies, *fresh, inputs[i], i);
        if (last->frame) {
          check(cudaEventSynchronize(last->filtered.get()));
          copies.download(outputs[*last->frame].data(), last->result(), frame_bytes);
          last->frame.reset();
        }
        std::swap(fresh, last);
      } while (last->frame);
    });
  }

  double kernels_a_second() {
    constexpr int repeats = 32;
    const cost spent = measure([&] {
      for (int i = 0; i < repeats; ++i) slots_[0].filter(kernels_.get());
      check(cudaStreamSynchronize(kernels_.get()));
    });
    return repeats / spent.wall_s;
  }

 private:
  void begin(staged_stream& copies, frame_slot& slot, const std::vector<uchar4>& pixels,
             std::size_t number) {
    slot.frame = number;
    copies.upload(slot.memory.get(), pixels.data(), frame_bytes);
    check(cudaEventRecord(slot.uploaded.get(), copies.get()));
    const std::lock_guard lock(launching_);
    check(cudaStreamWaitEvent(kernels_.get(), slot.uploaded.get()));
    slot.filter(kernels_.get());
    check(cudaEventRecord(slot.filtered.get(), kernels_.get()));
  }

  std::array<staged_stream, expert_threads> streams_;
  std::array<frame_slot, 2 * expert_threads> slots_;
  owned_stream kernels_ = make_stream();
  std::mutex launching_;
};

void filter_with_sluice(runtime& gpu, const frame_list& inputs, frame_list& outputs) {
  constexpr std::size_t in_flight = 6;
  const auto filter = [](cudaStream_t stream, auto from, auto soft, auto to) {
    filter_frame(stream, from.data(), soft.data(), to.data());
  };
  job_set jobs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (jobs.size() == in_flight) jobs.next()->job.get();
    jobs.add(gpu.submit(filter, in(inputs[i]), scratch<uchar4>(frame_pixels), out(outputs[i])));
  }
  while (auto ended = jobs.next()) ended->job.get();
}

}  // namespace

void measure_frames(session& run) {
  if (!run.wants("real.frames")) return;
  const auto on_each = [](const std::function<void(std::size_t)>& body) {
    for_each_item(expert_threads, frame_count, [&](int /*thread*/, std::size_t i) { body(i); });
  };
  frame_list inputs(frame_count);
  frame_list outputs(frame_count);
  frame_list expected(frame_count);
  on_each([&](std::size_t frame) {
    for (frame_list* each : {&inputs, &outputs, &expected}) (*each)[frame].resize(frame_pixels);
    for (std::size_t i = 0; i < frame_pixels; ++i) {
      const std::uint32_t bits = noise(frame, i);
      std::memcpy(&inputs[frame][i], &bits, sizeof(bits));
    }
  });
  frame_pipeline by_hand;
  by_hand.run(inputs, expected);
  run.raw("real.frames.kernels_alone", "items/s", by_hand.kernels_a_second());

  runtime gpu({.back_end = back_end::cuda});
  const auto spoil = [&] {
    on_each([&](std::size_t i) { std::memset(outputs[i].data(), 0, frame_bytes); });
  };
  const auto is_right = [&] {
    std::atomic<bool> is_same{true};
    on_each([&](std::size_t i) {
      if (std::memcmp(outputs[i].data(), expected[i].data(), frame_bytes) != 0) is_same = false;
    });
    return is_same.load();
  };
  checked_race{run, "real.frames", frame_count, spoil, is_right}.compare(
      [&] { by_hand.run(inputs, outputs); }, [&] { filter_with_sluice(gpu, inputs, outputs); });
}

}  // namespace sluice::bench
