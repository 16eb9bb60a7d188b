// The figures on small copies and on a runtime's first copy, against cudaMemcpy.

#include <algorithm>
#include <chrono>
#include <cstring>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "copies_image.hpp"
#include "cuda_support.cuh"
#include "sluice/runtime.hpp"
#include "suites.hpp"

namespace sluice::bench {
namespace {

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;

/// Pageable and device memory that copies walk through, so that none finds its data in the CPU's
/// nearer caches.
class copy_course {
 public:
  copy_course() {
    for (std::size_t i = 0; i < source_.size(); ++i) source_[i] = pixel_at(i, 1);
  }

  /// Clears the target of that direction, and goes back to the start.
  void begin(bool is_up) {
    is_up_ = is_up;
    used_ = 0;
    std::memset(target_.data(), 0, course_bytes);
    check(is_up ? cudaMemset(device_.get(), 0, course_bytes)
                : cudaMemcpy(device_.get(), source_.data(), course_bytes, cudaMemcpyDefault));
    check(cudaDeviceSynchronize());
  }

  /// Times the next copy until its bytes have arrived. Without a runtime, cudaMemcpy makes it.
  double microseconds(runtime* gpu, std::size_t bytes) {
    require(used_ + bytes <= course_bytes, "the copies fit their memory");
    std::vector<std::uint32_t>& words = is_up_ ? source_ : target_;
    const std::span host(reinterpret_cast<std::byte*>(words.data()) + used_, bytes);
    const device_span<std::byte> device(device_.get() + used_, bytes);
    used_ += bytes;
    const double began = seconds_now();
    if (gpu != nullptr) {
      (is_up_ ? gpu->copy(device, host) : gpu->copy(host, device)).get();
    } else if (is_up_) {
      // It returns once the source is staged, which may be before the bytes arrive.
      check(cudaMemcpy(device.data(), host.data(), bytes, cudaMemcpyHostToDevice));
      check(cudaStreamSynchronize(nullptr));
    } else {
      check(cudaMemcpy(host.data(), device.data(), bytes, cudaMemcpyDeviceToHost));
    }
    return (seconds_now() - began) * 1e6;
  }

  void check_arrivals() {
    if (is_up_) check(cudaMemcpy(target_.data(), device_.get(), used_, cudaMemcpyDefault));
    require(std::memcmp(target_.data(), source_.data(), used_) == 0, "every copy arrives");
  }

 private:
  static constexpr std::size_t course_bytes = 512 * mib;

  std::vector<std::uint32_t> source_ = std::vector<std::uint32_t>(course_bytes / 4);
  std::vector<std::uint32_t> target_ = source_;
  const device_memory device_ = make_device_memory(course_bytes);
  bool is_up_ = true;
  std::size_t used_ = 0;
};

/// Takes `count` times of each side, in turns of `at_once`, and returns the ratio of the medians.
double ratio_of_times(session& run, const std::string& name, int count, int at_once,
                      const std::function<double(bool by_sluice)>& microseconds) {
  std::vector<double> ours;
  std::vector<double> theirs;
  for (int i = 0; i < 2 * count; ++i) {
    const bool by_sluice = i / at_once % 2 == 0;
    (by_sluice ? ours : theirs).push_back(microseconds(by_sluice));
  }
  const double our_time = run.raw(name + ".sluice", "us", median(ours));
  return our_time / run.raw(name + ".cuda_memcpy", "us", median(theirs));
}

std::string size_name(std::size_t bytes) { return std::to_string(bytes / kib) + "k"; }

double worst_small_ratio(session& run, copy_course& course, runtime& gpu) {
  double worst = 0;
  for (const bool is_up : {true, false}) {
    course.begin(is_up);
    for (std::size_t bytes = 4 * kib; bytes <= mib; bytes *= 4) {
      const std::string name = (is_up ? "small.up_" : "small.down_") + size_name(bytes);
      const auto steady = [&](bool by_sluice) {
        return course.microseconds(by_sluice ? &gpu : nullptr, bytes);
      };
      const auto after_idling = [&](bool by_sluice) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        return steady(by_sluice);
      };
      worst = std::max(worst, ratio_of_times(run, name, 100, 25, steady));
      worst = std::max(worst, ratio_of_times(run, name + "_idle", 41, 1, after_idling));
    }
    course.check_arrivals();
  }
  return worst;
}

double worst_first_ratio(session& run, copy_course& course) {
  double worst = 0;
  std::vector<double> making_ms;
  course.begin(true);
  for (std::size_t bytes = 4 * kib; bytes <= 64 * mib; bytes *= 4) {
    // cudaMemcpy follows the making of a runtime too, so that both find the caches as cold.
    const auto first = [&](bool by_sluice) {
      const double began = seconds_now();
      runtime gpu({.back_end = back_end::cuda});
      making_ms.push_back((seconds_now() - began) * 1e3);
      return course.microseconds(by_sluice ? &gpu : nullptr, bytes);
    };
    const int count = bytes <= 4 * mib ? 5 : bytes <= 16 * mib ? 3 : 2;
    worst = std::max(worst, ratio_of_times(run, "first." + size_name(bytes), count, 1, first));
  }
  course.check_arrivals();
  run.raw("first.making_a_runtime", "ms", median(making_ms));
  return worst;
}

}  // namespace

void measure_small_copies(session& run) {
  if (!run.wants("copy.small") && !run.wants("copy.first")) return;
  copy_course course;
  runtime gpu({.back_end = back_end::cuda});
  for (int round = 0; round < run.rounds(); ++round) {
    if (run.wants("copy.small")) run.figure("copy.small", worst_small_ratio(run, course, gpu));
    if (run.wants("copy.first")) run.figure("copy.first", worst_first_ratio(run, course));
  }
}

}  // namespace sluice::bench
