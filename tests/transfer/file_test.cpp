// Files as ends of copies and as arguments of jobs, on either back end.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "support/property.hpp"
#include "transfer/rig.hpp"

namespace sluice::testing {
namespace {

class files : public on_either_back_end {
 public:
  files() {
    std::string name = std::filesystem::temp_directory_path() / "sluice-files-XXXXXX";
    folder = mkdtemp(name.data());
  }
  ~files() override { std::filesystem::remove_all(folder); }

 protected:
  std::string path(const std::string& name = "data") const { return folder / name; }

  std::string made(const bytes& contents, const std::string& name = "data") const {
    std::ofstream(path(name), std::ios::binary)
        .write(reinterpret_cast<const char*>(contents.data()), std::ssize(contents));
    return path(name);
  }

  bytes read_back(const std::string& name = "data") const {
    bytes contents(std::filesystem::file_size(path(name)));
    std::ifstream(path(name), std::ios::binary)
        .read(reinterpret_cast<char*>(contents.data()), std::ssize(contents));
    return contents;
  }

  std::size_t open_here() const {
    std::size_t count = 0;
    for (const auto& each : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code closed;
      if (std::filesystem::read_symlink(each, closed).parent_path() == folder) ++count;
    }
    return count;
  }

  std::filesystem::path folder;
};

/// Lowers one of the process's limits for a scope.
class lowered_limit {
 public:
  lowered_limit(int which, rlim_t value) : which_(which) {
    getrlimit(which, &before_);
    const rlimit lower{value, before_.rlim_max};
    EXPECT_EQ(setrlimit(which, &lower), 0);
  }
  lowered_limit(const lowered_limit&) = delete;
  lowered_limit& operator=(const lowered_limit&) = delete;
  ~lowered_limit() { setrlimit(which_, &before_); }

 private:
  const int which_;
  rlimit before_{};
};

void drop_from_cache(const std::string& path) {
  const int file = open(path.c_str(), O_RDWR);
  fdatasync(file);
  posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  close(file);
}

std::size_t cached_bytes(const std::string& path) {
  const std::size_t size = std::filesystem::file_size(path);
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const int file = open(path.c_str(), O_RDONLY);
  void* const mapping = mmap(nullptr, size, PROT_NONE, MAP_SHARED, file, 0);
  bytes answers((size + page - 1) / page);
  EXPECT_EQ(mincore(mapping, size, answers.data()), 0);
  munmap(mapping, size);
  close(file);
  return page * std::ranges::count_if(answers, [](std::uint8_t each) { return (each & 1U) != 0; });
}

int errno_of(const job_handle& job) try {
  const std::exception_ptr cause = error_of(job).value().cause();
  if (cause) std::rethrow_exception(cause);
  return 0;
} catch (const std::system_error& cause) {
  return cause.code().value();
}

// From no staging memory at all to plenty.
runtime_options pick_file_staging() {
  return {.pinned_budget_bytes = pick_from<std::size_t>({256, 100 * kib, 64 * mib, 64 * mib}),
          .transfer_threads = static_cast<unsigned>(pick(1, 4)),
          .staging_bytes = pick_from<std::size_t>({40 * kib, 600 * kib, 64 * mib})};
}

TEST_F(files, in_lists_of_any_ranges_match_a_plain_loop) {
  for_all(30, [&] {
    rig test(pick_file_staging());
    const std::size_t most_bytes = pick_from<std::size_t>({9, 5000, 900'000});
    const std::size_t count = most_bytes > 5000 ? pick(1, 3) : pick(0, most_bytes > 9 ? 90 : 1500);
    const std::size_t gap = pick_from<std::size_t>({0, 0, 1, count > 90 ? 2U : 4096U});
    const std::size_t stride = pick(1, most_bytes);
    const std::size_t first = pick(0, 5000);
    const std::size_t size = first + count * (most_bytes + gap) + 1;
    // The pieces lie in two files and in memory, which all start with the same bytes.
    std::array<bytes, 3> expected_there;
    expected_there.fill(sample_bytes(size, 1));
    bytes in_memory = expected_there[0];
    const std::array paths{made(in_memory, "a"), made(in_memory, "b")};
    const bool is_up = pick_flag();
    if (is_up && pick_flag()) drop_from_cache(paths[0]);
    bytes expected_on_device = sample_bytes(size, 2);
    auto device = test.on_device(expected_on_device);
    const std::size_t places = pick(1, 3);
    copy_list pieces;
    for (std::size_t i = 0, offset = first; i < count; ++i) {
      const std::size_t length = (i + 1) * stride % most_bytes;
      const std::size_t place = i / 2 % places;
      const std::size_t at = (count - 1 - i) * most_bytes;
      const auto add = [&](const auto& there) {
        is_up ? pieces.add(device.subspan(at, length), there)
              : pieces.add(there, device.subspan(at, length));
      };
      place < 2 ? add(file_range(paths.at(place), offset))
                : add(std::span(&in_memory[offset], length));
      std::uint8_t* const there = &expected_there.at(place)[offset];
      is_up ? std::memcpy(&expected_on_device[at], there, length)
            : std::memcpy(there, &expected_on_device[at], length);
      offset += length + gap;
    }
    const auto copy = test.gpu.copy(std::move(pieces), {pick_from(all_policies)});
    must_hold(!error_of(copy) && progress_of(copy).fraction() == 1, "the copy succeeds");
    must_hold(test.contents(device) == expected_on_device, "the device has its pieces, no more");
    must_hold(std::array{read_back("a"), read_back("b"), in_memory} == expected_there,
              "so have the files and the memory");
    must_hold(test.gpu.statistics().pinned.live_bytes == 0, "the staging memory is returned");
    must_hold(open_here() == 0, "the files are closed");
  });
}

TEST_F(files, have_no_gaps_where_a_view_has_them_and_are_made_as_needed) {
  rig test;
  const extent shape{1001, 700};
  const bytes contents = sample_bytes(7 + shape.width * shape.height);
  auto memory = test.on_device(bytes(1024 * shape.height));
  const device_view<std::uint8_t> image(memory, shape, {1024});
  test.gpu.copy(image, file_range(made(contents), 7)).get();
  const bytes there = test.contents(memory);
  EXPECT_EQ(std::memcmp(&there[699 * 1024], &contents[7 + 699 * 1001], 1001), 0);
  EXPECT_EQ(there[1001], 0);

  const auto saved = test.gpu.copy(file_range(path("new"), 7), image);
  auto again = test.on_device(bytes(contents.size()));
  test.gpu.copy(job_options().after(saved), again, file_range(path("new"))).get();
  bytes expected = contents;
  std::memset(expected.data(), 0, 7);
  EXPECT_TRUE(read_back("new") == expected);
  EXPECT_TRUE(test.contents(again) == expected) << "a file is looked at after the dependencies";
}

TEST_F(files, that_are_not_cached_are_read_past_the_cache_unless_asked) {
  rig test;
  const bytes contents = sample_bytes(16 * mib + 123);
  drop_from_cache(made(contents));
  const int direct = open(path().c_str(), O_RDONLY | O_DIRECT);
  close(direct);
  if (direct < 0 || cached_bytes(path()) != 0) GTEST_SKIP() << "needs a file system on a disk";
  for (const bool keeps : {false, true}) {
    auto device = test.on_device(bytes(contents.size() - 77));
    test.gpu.copy(device, file_range(path(), 77).keep_cached(keeps)).get();
    EXPECT_TRUE(test.contents(device) == bytes(contents.begin() + 77, contents.end()));
    EXPECT_EQ(cached_bytes(path()) > contents.size() / 2, keeps);
  }
}

TEST_F(files, are_read_with_pageable_memory_if_the_driver_pins_none) {
  std::atomic<bool> is_armed{false};
  rig test({}, [&](std::string_view call) {
    return is_armed && call == "allocate" ? detail::status::out_of_memory : detail::status::ok;
  });
  const bytes contents = sample_bytes(3 * mib);
  test.gpu.trim();
  auto device = test.on_device(bytes(contents.size()));
  is_armed = true;
  test.gpu.copy(device, file_range(made(contents))).get();
  test.gpu.copy(file_range(path("new")), device).get();
  EXPECT_TRUE(read_back("new") == contents);
}

bytes as_bytes(const words& values) {
  const auto* const first = reinterpret_cast<const std::uint8_t*>(values.data());
  return {first, first + 4 * values.size()};
}

void transform_words(job_context job, span<const std::uint32_t> from, span<std::uint32_t> to) {
  enqueue_affine(job, from.data(), to, 3, 1);
}

TEST_F(files, are_arguments_of_jobs) {
  rig test;
  using word = std::uint32_t;
  for (const std::size_t count : {5, 700'000}) {
    words input = sample_words(count);
    const std::string source = made(as_bytes(input));
    const file_range target(path("out" + std::to_string(count)), 0, 4 * count);
    auto written =
        test.gpu.submit(transform_words, in<word>(file_range(source)), out<word>(target));
    auto twice = test.gpu.submit(job_options().after(written), transform_words,
                                 in<word>(file_range(target.path())), out<word>(count));
    EXPECT_TRUE(twice.get() == all_transformed(all_transformed(input)));

    test.gpu.run([](job_context job, span<word> data) { transform_words(job, data, data); },
                 inout<word>(file_range(source, 4, 4 * (count - 2))));
    for (std::size_t i = 1; i + 1 < count; ++i) input[i] = transformed(input[i]);
    EXPECT_TRUE(read_back() == as_bytes(input));
  }
  std::size_t seen = 0;
  test.gpu.run([&](job_context, span<const std::byte> rest) { seen = rest.size(); },
               in(file_range(made(bytes(10)), 3)));
  EXPECT_EQ(seen, 7U);
  EXPECT_TRUE(holds_nothing(test.gpu));
}

TEST_F(files, that_wait_their_turn_hold_no_descriptor) {
  gate link;
  rig test({.staging_bytes = 256 * kib}, [&](std::string_view call) {
    if (call == "copy") link.pass();
    return detail::status::ok;
  });
  const std::string source = made(sample_bytes(100'000));
  device_buffer<std::uint8_t> device(test.gpu, 100 * 100'000);
  job_set copies;
  for (std::size_t i = 0; i < 100; ++i) {
    copies.add(test.gpu.copy(device.subspan(i * 100'000, 100'000), file_range(source)));
  }
  link.await_arrivals(1);
  EXPECT_LE(open_here(), 8U);
  link.open();
  while (auto ended = copies.next()) ended->job.get();
}

TEST_F(files, that_are_missing_short_or_misused_are_refused_before_a_byte_moves) {
  rig test;
  runtime& gpu = test.gpu;
  device_buffer<std::uint8_t> device(gpu, 600);
  const std::string there = made(bytes(1000, 5));
  const auto fails = [](const job_handle& job, const std::string& text) {
    return is_error(error_of(job), errc::file_error, text);
  };
  const auto missing = gpu.copy(device, file_range(path("none")));
  EXPECT_TRUE(fails(missing, path("none") + "\" cannot be opened: No such file or directory; no "
                                            "byte has moved"));
  EXPECT_EQ(errno_of(missing), ENOENT);
  EXPECT_EQ(progress_of(missing).valid_bytes, 0U);
  EXPECT_TRUE(fails(gpu.copy(device, file_range(there, 401)),
                    there + "\" is short: it has 1000 bytes, and 1001 are needed"));
  EXPECT_TRUE(fails(gpu.copy(device, file_range(folder)), "is no regular file"));
  EXPECT_TRUE(fails(gpu.copy(file_range(path("none/new")), device), "cannot be made: No such"));
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  EXPECT_TRUE(fails(gpu.copy(file_range(path("pipe")), device), "is no regular file"));
  EXPECT_TRUE(fails(gpu.submit(do_nothing(), in(file_range(path("none")))), "cannot be opened"));
  EXPECT_TRUE(fails(gpu.submit(do_nothing(), in(file_range(there, 1001))), "is short"));

  const auto refuses = [](const job_handle& job, const char* text) {
    return is_error(error_of(job), errc::invalid_argument, text);
  };
  EXPECT_TRUE(refuses(gpu.copy(device, file_range(there, 0, 599)), "599 bytes, and the other end"));
  EXPECT_TRUE(refuses(gpu.copy(file_range(there, INT64_MAX - 9), device), "overflows"));
  EXPECT_TRUE(refuses(gpu.copy(device, file_range(there + '\0')), "null character"));
  EXPECT_TRUE(refuses(gpu.submit(do_nothing(), out<char>(file_range(there))), "has no length"));
  EXPECT_TRUE(refuses(gpu.submit(do_nothing(), in<double>(file_range(there, 1))), "whole number"));
  copy_list twice;
  twice.add(file_range(there, 599), device).add(file_range(there), device);
  EXPECT_TRUE(refuses(gpu.copy(twice), "overlaps another"));
  EXPECT_EQ(test.driver->copies, 0);
  EXPECT_TRUE(read_back() == bytes(1000, 5));
}

TEST_F(files, that_shrink_or_are_cancelled_leave_a_valid_start) {
  const bytes contents = sample_bytes(4 * mib);
  for (const bool shrinks : {true, false}) {
    gate held;
    std::atomic<int> calls{0};
    rig test({.staging_bytes = 256 * kib}, [&](std::string_view call) {
      if (call == "copy" && ++calls == 4) held.pass();
      return detail::status::ok;
    });
    auto device = test.on_device(bytes(contents.size()));
    const auto copy = test.gpu.copy(device, file_range(made(contents)));
    held.await_arrivals(1);
    shrinks ? std::filesystem::resize_file(path(), mib + 5) : void(copy.cancel());
    held.open();
    copy.wait();

    const std::size_t valid = progress_of(copy).valid_bytes;
    EXPECT_TRUE(is_error(error_of(copy), shrinks ? errc::file_error : errc::cancelled,
                         "the first " + std::to_string(valid) + " of its 4194304 bytes are valid"));
    if (shrinks) {
      EXPECT_TRUE(is_error(error_of(copy), errc::file_error, path() + "\" has shrunk to 1048581"));
      EXPECT_EQ(valid, mib);
    }
    EXPECT_GT(valid, 0U);
    EXPECT_EQ(std::memcmp(test.contents(device).data(), contents.data(), valid), 0);
    EXPECT_EQ(open_here(), 0U);
  }
}

TEST_F(files, that_cannot_be_written_end_their_job_alone_and_say_what_is_valid) {
  rig test({.staging_bytes = 256 * kib});
  const bytes contents = sample_bytes(2 * mib);
  const auto device = test.on_device(contents);
  const lowered_limit file_size(RLIMIT_FSIZE, mib + 5);
  const auto copy = test.gpu.copy(file_range(path()), device);
  const auto job = test.gpu.submit(do_nothing(), out<char>(file_range(path("whole"), 0, 10)),
                                   out<char>(file_range(path("cut"), 0, 2 * mib)));
  test.gpu.copy(file_range(path("other")), device.subspan(0, mib)).get();
  EXPECT_TRUE(is_error(error_of(copy), errc::file_error, path() + "\" cannot be written at"));
  EXPECT_EQ(errno_of(copy), EFBIG);
  EXPECT_EQ(progress_of(copy).valid_bytes, mib);
  EXPECT_EQ(std::memcmp(read_back().data(), contents.data(), mib), 0);
  EXPECT_TRUE(is_error(error_of(job), errc::file_error,
                       "the first 10 of its 10 bytes of \"" + path("whole") +
                           "\" are valid; the first 1048566 of its 2097152 bytes of \"" +
                           path("cut")));
}

TEST_F(files, that_change_under_an_inout_job_are_not_overwritten) {
  runtime gpu(on_host());
  const bytes old(100, 1);
  const bytes fresh(100, 2);
  const auto after = [&](const std::function<void()>& change) {
    const auto clears = [&](job_context job, span<std::byte> data) {
      change();
      job.enqueue_on_host([data] { std::ranges::fill(data, std::byte{0}); });
    };
    return error_of(gpu.submit(clears, inout(file_range(made(old)))));
  };
  EXPECT_TRUE(is_error(after([&] { std::filesystem::rename(made(fresh, "next"), path()); }),
                       errc::file_error, "has been replaced"));
  EXPECT_EQ(read_back(), fresh);
  EXPECT_TRUE(is_error(after([&] { std::filesystem::resize_file(path(), 0); }), errc::file_error,
                       "is short"));
  EXPECT_EQ(read_back(), bytes());
  EXPECT_EQ(file_range("here").path(), std::filesystem::current_path() / "here");
}

TEST_F(files, that_cannot_be_read_end_their_job_before_its_function) {
  rig test;
  // It has a size, and yet a read of it fails.
  const std::string speed = "/sys/class/net/lo/speed";
  if (!std::filesystem::exists(speed)) GTEST_SKIP() << "needs " << speed;
  const auto job = test.gpu.submit([](job_context, span<const std::byte>) { ADD_FAILURE(); },
                                   in(file_range(speed)));
  EXPECT_TRUE(is_error(error_of(job), errc::file_error, speed + "\" cannot be read at offset 0"));
  EXPECT_EQ(errno_of(job), EINVAL);
}

}  // namespace
}  // namespace sluice::testing
