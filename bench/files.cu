// The figures on loading a file, from the page cache and from the disk.

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "copies_image.hpp"
#include "cuda_support.cuh"
#include "sluice/runtime.hpp"
#include "suites.hpp"

namespace sluice::bench {
namespace {

constexpr std::size_t mib = std::size_t{1} << 20;
constexpr std::size_t file_bytes = 4096 * mib;
constexpr std::size_t cold_bytes = file_bytes / 2;
constexpr int reader_count = 8;

/// Bytes of the file, and the device memory that they go to.
struct file_part {
  device_span<std::byte> memory;
  std::size_t offset = 0;
};

__global__ void fill_words(std::uint32_t* words, std::size_t count) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
       i += std::size_t{gridDim.x} * blockDim.x) {
    words[i] = pixel_at(i, 1);
  }
}

// Leaves zeros behind, so that the next load must bring every word again.
__global__ void check_and_clear(std::uint32_t* words, std::size_t count, std::size_t first,
                                int* has_fault) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
       i += std::size_t{gridDim.x} * blockDim.x) {
    if (words[i] != pixel_at(first + i, 1)) *has_fault = 1;
    words[i] = 0;
  }
}

class open_file {
 public:
  open_file(const std::string& path, int flags) : descriptor_(open(path.c_str(), flags)) {}
  open_file(const open_file&) = delete;
  open_file& operator=(const open_file&) = delete;
  ~open_file() { close(descriptor_); }

  int get() const { return descriptor_; }

 private:
  const int descriptor_;
};

/// The baseline: each thread has a stream and two pinned chunks, and reads into one while the other
/// is uploaded.
class hand_loader {
 public:
  void load(const open_file& file, file_part whole, std::size_t chunk_bytes) {
    std::atomic<std::size_t> next{0};
    on_threads(reader_count, [&](int thread) {
      reader& own = readers_.at(thread);
      for (std::size_t turn = 0, at = 0; (at = next.fetch_add(chunk_bytes)) < whole.memory.size();
           turn ^= 1) {
        std::byte* const chunk = own.chunks.get() + turn * chunk_bytes;
        check(cudaEventSynchronize(own.uploaded.at(turn).get()));
        const ssize_t count = pread(file.get(), chunk, chunk_bytes, static_cast<off_t>(at));
        require(count == static_cast<ssize_t>(chunk_bytes), "the file can be read");
        check(cudaMemcpyAsync(whole.memory.data() + at, chunk, chunk_bytes, cudaMemcpyHostToDevice,
                              own.stream.get()));
        check(cudaEventRecord(own.uploaded.at(turn).get(), own.stream.get()));
      }
      check(cudaStreamSynchronize(own.stream.get()));
    });
  }

 private:
  struct reader {
    owned_stream stream = make_stream();
    pinned_memory chunks = make_pinned_memory(2 * 4 * mib);
    std::array<owned_event, 2> uploaded{make_event(), make_event()};
  };

  std::array<reader, reader_count> readers_;
};

class file_suite {
 public:
  explicit file_suite(session& run) : run_(run) {
    const char* const folder = std::getenv("TMPDIR");
    path_ = std::string(folder != nullptr ? folder : "/tmp") + "/sluice-bench-XXXXXX";
    require(close(mkstemp(path_.data())) == 0, "a temporary file can be made");
  }
  file_suite(const file_suite&) = delete;
  file_suite& operator=(const file_suite&) = delete;
  ~file_suite() { unlink(path_.c_str()); }

  void save() {
    fill_words<<<4096, 256>>>(reinterpret_cast<std::uint32_t*>(memory_.get()), file_bytes / 4);
    check(cudaDeviceSynchronize());
    const file_part whole = first(file_bytes);
    const cost taken = measure([&] { gpu_.copy(file_range(path_), whole.memory).get(); });
    run_.raw("file.save", "GB/s", file_bytes / taken.wall_s / 1e9);
    require(fdatasync(open_file(path_, O_WRONLY).get()) == 0, "the file reaches the disk");
    check_arrival({whole});
  }

  void load_cached() {
    const file_part whole = first(file_bytes);
    double theirs = 0;
    for (const std::size_t chunk_bytes : {2 * mib, 4 * mib}) {
      const auto load = [&] { by_hand_.load(open_file(path_, O_RDONLY), whole, chunk_bytes); };
      theirs = std::max(theirs, rate({whole}, load));
    }
    run_.raw("file.cached_pread", "GB/s", theirs);
    const double ours = rate({whole}, [&] { gpu_.copy(whole.memory, file_range(path_)).get(); });
    run_.figure("file.cached", run_.raw("file.cached_sluice", "GB/s", ours) / theirs);
  }

  /// As a model's weights: ranges of 4 KiB to 64 MiB that start at no block's edge, each to an
  /// allocation of its own, and with a new runtime.
  void load_tensors() {
    constexpr std::array<std::size_t, 5> sizes{64 * mib, 4100, 16 * mib, 2 * mib + 8, 16384};
    std::vector<device_memory> allocations;
    std::vector<file_part> tensors;
    for (std::size_t offset = 1000; offset + sizes[0] <= file_bytes;) {
      const std::size_t bytes = sizes.at(tensors.size() % sizes.size());
      tensors.push_back(
          {{allocations.emplace_back(make_device_memory(bytes)).get(), bytes}, offset});
      offset += bytes;
    }
    runtime gpu({.back_end = back_end::cuda});
    const auto load = [&] {
      copy_list pieces;
      for (const file_part& each : tensors) pieces.add(each.memory, file_range(path_, each.offset));
      gpu.copy(std::move(pieces)).get();
    };
    run_.raw("file.tensors_first", "GB/s", rate(tensors, load));
    run_.raw("file.tensors_again", "GB/s", rate(tensors, load));
  }

  bool is_on_a_disk() const {
    struct statfs system{};
    return statfs(path_.c_str(), &system) == 0 && system.f_type != TMPFS_MAGIC &&
           open_file(path_, O_RDONLY | O_DIRECT).get() >= 0;
  }

  void load_cold() {
    const file_part half = first(cold_bytes);
    const auto cold_rate = [&](const std::function<void()>& load) {
      require(posix_fadvise(open_file(path_, O_RDONLY).get(), 0, 0, POSIX_FADV_DONTNEED) == 0,
              "the file can be dropped from the page cache");
      return rate({half}, load);
    };
    const auto by_hand = [&](std::size_t chunk_bytes) {
      return cold_rate(
          [&] { by_hand_.load(open_file(path_, O_RDONLY | O_DIRECT), half, chunk_bytes); });
    };
    if (cold_chunk_bytes_ == 0) cold_chunk_bytes_ = by_hand(mib) > by_hand(4 * mib) ? mib : 4 * mib;
    run_.raw("file.cold_o_direct_chunk", "bytes", static_cast<double>(cold_chunk_bytes_));
    const double theirs = run_.raw("file.cold_o_direct", "GB/s", by_hand(cold_chunk_bytes_));
    const double ours =
        run_.raw("file.cold_sluice", "GB/s",
                 cold_rate([&] { gpu_.copy(half.memory, file_range(path_)).get(); }));
    run_.figure("file.cold", ours / theirs);
  }

 private:
  file_part first(std::size_t bytes) const { return {{memory_.get(), bytes}}; }

  double rate(const std::vector<file_part>& parts, const std::function<void()>& load) {
    const double seconds = measure(load).wall_s;
    check_arrival(parts);
    std::size_t bytes = 0;
    for (const file_part& each : parts) bytes += each.memory.size();
    return static_cast<double>(bytes) / seconds / 1e9;
  }

  void check_arrival(const std::vector<file_part>& parts) {
    int* const has_fault = reinterpret_cast<int*>(verdict_.get());
    *has_fault = 0;
    for (const file_part& each : parts) {
      check_and_clear<<<1024, 256>>>(reinterpret_cast<std::uint32_t*>(each.memory.data()),
                                     each.memory.size() / 4, each.offset / 4, has_fault);
    }
    check(cudaDeviceSynchronize());
    require(*has_fault == 0, "the file arrives on the GPU bit for bit");
  }

  session& run_;
  runtime gpu_{{.back_end = back_end::cuda}};
  const device_memory memory_ = make_device_memory(file_bytes);
  const pinned_memory verdict_ = make_pinned_memory(sizeof(int));
  hand_loader by_hand_;
  std::size_t cold_chunk_bytes_ = 0;
  std::string path_;
};

}  // namespace

void measure_files(session& run) {
  if (!run.wants("file.")) return;
  file_suite suite(run);
  suite.save();
  for (int round = 0; run.wants("file.cached") && round < run.rounds(); ++round) {
    suite.load_cached();
    suite.load_tensors();
  }
  if (!run.wants("file.cold")) return;
  if (!suite.is_on_a_disk()) {
    std::fputs("sluice-bench: TMPDIR has no direct I/O to a disk, so file.cold is left out\n",
               stderr);
    return;
  }
  for (int round = 0; round < run.rounds(); ++round) suite.load_cold();
}

}  // namespace sluice::bench
