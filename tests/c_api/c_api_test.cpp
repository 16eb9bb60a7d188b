// Through the shared library and sluice.h alone, as another language would.

#include <gmock/gmock.h>
#include <sluice/sluice.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <future>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace {

using ::testing::HasSubstr;
using numbers = std::vector<int>;

numbers counting(std::size_t count, int first = 0) {
  numbers made(count);
  std::iota(made.begin(), made.end(), first);
  return made;
}

int32_t do_nothing(void* /*stream*/, void* const* /*arguments*/, void* /*user*/) { return 0; }

/// Writes each number of the first argument, plus one, to the second. `count` points to how many.
int32_t increment(void* /*stream*/, void* const* arguments, void* count) {
  const auto* const from = static_cast<const int*>(arguments[0]);
  std::transform(from, from + *static_cast<std::size_t*>(count), static_cast<int*>(arguments[1]),
                 [](int each) { return each + 1; });
  return 0;
}

class c_api : public ::testing::Test {
 protected:
  void SetUp() override {
    const sluice_runtime_options options{.size = sizeof(options),
                                         .back_end = SLUICE_BACK_END_HOST,
                                         .device_budget_bytes = 64 << 20,
                                         .streams = 4};
    ASSERT_EQ(sluice_runtime_create(&options, &gpu), SLUICE_OK);
  }
  void TearDown() override {
    open_gate();
    sluice_runtime_shutdown(gpu, SLUICE_SHUTDOWN_DRAIN, SLUICE_FOREVER);
    for (sluice_job* job : jobs) sluice_job_release(job);
    sluice_runtime_destroy(gpu);
  }

  sluice_job* submit(sluice_job_function function, void* user = nullptr,
                     const std::vector<sluice_argument>& arguments = {},
                     sluice_job_options options = {}) {
    options.size = sizeof(options);
    EXPECT_EQ(sluice_submit(gpu, &options, function, user, arguments.data(), arguments.size(),
                            &jobs.emplace_back()),
              SLUICE_OK);
    return jobs.back();
  }
  /// A job that lasts until open_gate().
  sluice_job* submit_held() {
    const auto wait = [](void*, void* const*, void* opened) {
      static_cast<std::shared_future<void>*>(opened)->wait();
      return 0;
    };
    return submit(wait, &is_open);
  }
  void open_gate() { gate = {}; }

  sluice_runtime_info info() {
    sluice_runtime_info now{.size = sizeof(now)};
    EXPECT_EQ(sluice_runtime_describe(gpu, &now), SLUICE_OK);
    return now;
  }

  static sluice_status end_of(sluice_job* job) { return sluice_job_wait(job, SLUICE_FOREVER); }
  static void expect_rejected(sluice_status status, const char* text) {
    EXPECT_EQ(status, SLUICE_INVALID_ARGUMENT) << text;
    EXPECT_THAT(sluice_last_error(), HasSubstr(text));
  }

  sluice_runtime* gpu = nullptr;
  std::vector<sluice_job*> jobs;
  std::promise<void> gate;
  std::shared_future<void> is_open = gate.get_future();
};

TEST_F(c_api, runs_a_function_on_host_memory_of_every_size) {
  for (std::size_t count : {0, 10, 100'000, 1'000'000}) {
    numbers input = counting(count);
    numbers output(count);
    const std::size_t bytes = count * sizeof(int);
    EXPECT_EQ(end_of(submit(increment, &count,
                            {{{.pointer = input.data()}, bytes, SLUICE_IN},
                             {{.pointer = output.data()}, bytes, SLUICE_OUT},
                             {.bytes = 100, .access = SLUICE_SCRATCH}})),
              SLUICE_OK);
    EXPECT_TRUE(output == counting(count, 1)) << count;
  }
  EXPECT_EQ(info().jobs_succeeded, 4U);
  EXPECT_STREQ(info().device_name, "host");
  EXPECT_EQ(sluice_runtime_trim(gpu), SLUICE_OK);
  EXPECT_EQ(info().device_cached_bytes + info().device_live_bytes, 0U);
}

TEST_F(c_api, chains_jobs_through_a_buffer_that_is_destroyed_meanwhile) {
  std::size_t count = 100;
  sluice_buffer* pinned = nullptr;
  sluice_buffer* device = nullptr;
  ASSERT_EQ(sluice_buffer_create(gpu, SLUICE_MEMORY_PINNED, 400, &pinned), SLUICE_OK);
  ASSERT_EQ(sluice_buffer_create(gpu, SLUICE_MEMORY_DEVICE, 464, &device), SLUICE_OK);
  EXPECT_EQ(sluice_buffer_size(device), 464U);
  int* const data = static_cast<int*>(sluice_buffer_data(pinned));
  std::iota(data, data + count, 0);
  const sluice_memory middle{.buffer = device, .offset = 64};
  sluice_job* before = submit_held();
  before = submit(increment, &count, {{{pinned}, 400, SLUICE_IN}, {middle, 400, SLUICE_OUT}},
                  {.after = &before, .after_count = 1});
  sluice_job* const last =
      submit(increment, &count, {{middle, 400, SLUICE_IN}, {{pinned}, 400, SLUICE_OUT}},
             {.after = &before, .after_count = 1, .flags = SLUICE_JOB_HIGH_PRIORITY});
  sluice_buffer_destroy(device);
  EXPECT_EQ(info().device_live_bytes, 512U);
  EXPECT_EQ(sluice_job_wait(last, 0), SLUICE_NOT_READY);
  open_gate();
  EXPECT_EQ(end_of(last), SLUICE_OK);
  EXPECT_EQ(numbers(data, data + count), counting(count, 2));
  EXPECT_EQ(info().device_live_bytes, 0U);
  sluice_buffer_destroy(pinned);
}

TEST_F(c_api, copies_an_array_up_and_a_box_of_it_down) {
  numbers volume = counting(100 * 100 * 100);
  numbers box(12, -1);
  sluice_buffer* buffer = nullptr;
  ASSERT_EQ(sluice_buffer_create(gpu, SLUICE_MEMORY_DEVICE, 4'000'000, &buffer), SLUICE_OK);
  const sluice_memory host{.pointer = volume.data()};
  const sluice_memory device{buffer};
  sluice_job* up = nullptr;
  ASSERT_EQ(sluice_copy(gpu, nullptr, &device, &host, 4'000'000, &up), SLUICE_OK);
  jobs.push_back(up);

  const sluice_job_options next{
      .size = sizeof(next), .after = &up, .after_count = 1, .copy_policy = SLUICE_COPY_LEAST_CPU};
  const sluice_memory corner{.buffer = buffer, .offset = 30'201 * sizeof(int)};
  const sluice_memory target{.pointer = box.data()};
  sluice_box shape{8, 2, 2, 12, 0, 400, 40'000};
  ASSERT_EQ(sluice_copy_box(gpu, &next, &target, &corner, &shape, &jobs.emplace_back()), SLUICE_OK);
  EXPECT_EQ(end_of(jobs.back()), SLUICE_OK) << sluice_last_error();
  EXPECT_EQ(box, (numbers{30201, 30202, -1, 30301, 30302, -1, 40201, 40202, -1, 40301, 40302, -1}));
  std::size_t valid = 0;
  std::size_t total = 0;
  EXPECT_EQ(sluice_job_progress(jobs.back(), &valid, &total), SLUICE_OK);
  EXPECT_EQ(valid, 32U);
  EXPECT_EQ(total, 32U);

  sluice_job* none = nullptr;
  shape.depth = 98;
  expect_rejected(sluice_copy_box(gpu, nullptr, &target, &corner, &shape, &none), "from needs");
  shape.height = SIZE_MAX;
  expect_rejected(sluice_copy_box(gpu, nullptr, &target, &corner, &shape, &none), "overflows");
  expect_rejected(sluice_copy(gpu, nullptr, &target, &host, 4, &none), "device memory");
  sluice_buffer_destroy(buffer);
}

TEST_F(c_api, takes_files_as_ends_and_arguments) {
  std::string path = ::testing::TempDir() + "sluice-c-api-" + std::to_string(getpid());
  const auto file_at = [&](std::size_t offset) {
    return sluice_memory{.pointer = path.data(), .offset = offset, .kind = SLUICE_MEMORY_FILE};
  };
  std::size_t count = 100;
  numbers input = counting(count);
  const std::vector<sluice_argument> to_file{{{.pointer = input.data()}, 400, SLUICE_IN},
                                             {file_at(8), 400, SLUICE_OUT}};
  ASSERT_EQ(end_of(submit(increment, &count, to_file)), SLUICE_OK) << sluice_last_error();

  sluice_buffer* buffer = nullptr;
  ASSERT_EQ(sluice_buffer_create(gpu, SLUICE_MEMORY_DEVICE, 16, &buffer), SLUICE_OK);
  std::array<sluice_piece, 2> pieces{{{{.buffer = buffer}, file_at(8 + 4 * 98), 8},
                                      {{.buffer = buffer, .offset = 8}, file_at(8), 8}}};
  pieces[1].from.kind = SLUICE_MEMORY_CACHED_FILE;
  ASSERT_EQ(sluice_copy_list(gpu, nullptr, pieces.data(), 2, &jobs.emplace_back()), SLUICE_OK);
  EXPECT_EQ(end_of(jobs.back()), SLUICE_OK) << sluice_last_error();
  const sluice_memory device{.buffer = buffer};
  const sluice_memory start = file_at(0);
  ASSERT_EQ(sluice_copy(gpu, nullptr, &start, &device, 16, &jobs.emplace_back()), SLUICE_OK);
  EXPECT_EQ(end_of(jobs.back()), SLUICE_OK) << sluice_last_error();
  numbers result(count = 5);
  const std::vector<sluice_argument> from_file{{start, 20, SLUICE_IN},
                                               {{.pointer = result.data()}, 20, SLUICE_OUT}};
  EXPECT_EQ(end_of(submit(increment, &count, from_file)), SLUICE_OK);
  EXPECT_EQ(result, (numbers{100, 101, 2, 3, 4}));

  ASSERT_EQ(std::remove(path.c_str()), 0);
  EXPECT_EQ(end_of(submit(increment, &count, from_file)), SLUICE_FILE_ERROR);
  EXPECT_THAT(sluice_last_error(), HasSubstr(path));
  EXPECT_EQ(sluice_last_errno(), ENOENT);
  sluice_job* none = nullptr;
  const sluice_box gaps{.width_bytes = 4, .height = 2, .depth = 1, .from_row_pitch = 8};
  expect_rejected(sluice_copy_box(gpu, nullptr, &device, &start, &gaps, &none), "no gaps");
  EXPECT_EQ(sluice_last_errno(), 0);
  pieces[1].from.pointer = nullptr;
  expect_rejected(sluice_copy_list(gpu, nullptr, pieces.data(), 2, &none), "pieces[1].from is a");
  expect_rejected(sluice_copy_list(gpu, nullptr, nullptr, 2, &none), "pieces is NULL");
  sluice_buffer_destroy(buffer);
}

TEST_F(c_api, reports_a_failed_job_to_waiters_callbacks_and_followers) {
  sluice_job* const job =
      submit([](void*, void* const*, void*) { return 9; }, nullptr, {}, {.name = "blur"});
  EXPECT_EQ(end_of(job), SLUICE_LAUNCH_FAILED);
  EXPECT_THAT(sluice_last_error(), HasSubstr("job \"blur\": its launch failed"));
  EXPECT_EQ(sluice_last_driver_status(), 9);
  EXPECT_EQ(end_of(submit(do_nothing, nullptr, {}, {.after = &job, .after_count = 1})),
            SLUICE_DEPENDENCY_FAILED);
  std::string told;
  const auto tell = [](sluice_status status, const char* message, void* text) {
    *static_cast<std::string*>(text) = std::string(sluice_status_name(status)) + " " + message;
  };
  ASSERT_EQ(sluice_job_then(job, tell, &told), SLUICE_OK);
  EXPECT_EQ(sluice_runtime_shutdown(gpu, SLUICE_SHUTDOWN_DRAIN, SLUICE_FOREVER), SLUICE_OK);
  EXPECT_THAT(told, HasSubstr("launch_failed job \"blur\""));
  EXPECT_EQ(sluice_runtime_health(gpu), SLUICE_SHUT_DOWN);
}

TEST_F(c_api, cancels_and_times_out) {
  sluice_job* const held = submit_held();
  sluice_job* const waiting = submit(do_nothing, nullptr, {}, {.after = &held, .after_count = 1});
  EXPECT_EQ(sluice_job_cancel(waiting), 1);
  EXPECT_EQ(end_of(waiting), SLUICE_CANCELLED);
  EXPECT_EQ(end_of(submit(do_nothing, nullptr, {},
                          {.after = &held, .after_count = 1, .timeout_seconds = 0.002})),
            SLUICE_DEADLINE_EXCEEDED);
  EXPECT_EQ(sluice_runtime_shutdown(gpu, SLUICE_SHUTDOWN_DRAIN, 0), SLUICE_DEADLINE_EXCEEDED);
}

TEST_F(c_api, release_waits_for_a_job_that_borrows) {
  std::size_t count = 100'000;
  numbers data = counting(count);
  const sluice_memory memory{.pointer = data.data()};
  submit(increment, &count, {{memory, 400'000, SLUICE_IN}, {memory, 400'000, SLUICE_OUT}});
  sluice_job_release(std::exchange(jobs.back(), nullptr));
  EXPECT_TRUE(data == counting(count, 1));
}

TEST_F(c_api, rejects_malformed_calls_by_name) {
  sluice_buffer* buffer = nullptr;
  EXPECT_EQ(sluice_buffer_create(gpu, SLUICE_MEMORY_DEVICE, 1 << 30, &buffer), SLUICE_TOO_LARGE);
  expect_rejected(sluice_buffer_create(gpu, SLUICE_MEMORY_HOST, 8, &buffer), "kind");
  expect_rejected(sluice_buffer_create(nullptr, SLUICE_MEMORY_DEVICE, 8, &buffer), "runtime");
  ASSERT_EQ(sluice_buffer_create(gpu, SLUICE_MEMORY_DEVICE, 8, &buffer), SLUICE_OK);
  const std::array<std::pair<sluice_argument, const char*>, 6> cases{
      {{{{buffer}, 9, SLUICE_IN}, "needs 9 bytes"},
       {{{.buffer = buffer, .offset = SIZE_MAX}, 2, SLUICE_IN}, "of a buffer of 8"},
       {{{buffer, this}, 1, SLUICE_IN}, "both"},
       {{{}, 1, SLUICE_IN}, "neither"},
       {{{.pointer = this, .kind = 7}, 1, SLUICE_IN}, "kind of argument 1"},
       {{{buffer}, 1, 0}, "access of argument 1"}}};
  for (const auto& [argument, text] : cases) {
    auto* job = reinterpret_cast<sluice_job*>(this);
    expect_rejected(sluice_submit(gpu, nullptr, do_nothing, nullptr, &argument, 1, &job), text);
    EXPECT_EQ(job, nullptr);
  }
  sluice_job* job = nullptr;
  expect_rejected(sluice_submit(gpu, nullptr, nullptr, nullptr, nullptr, 0, &job), "function");
  expect_rejected(sluice_submit(gpu, nullptr, do_nothing, nullptr, nullptr, 0, nullptr), "handle");
  expect_rejected(sluice_job_wait(nullptr, 0), "job is NULL");
  expect_rejected(sluice_runtime_shutdown(gpu, 2, 0), "mode cannot be 2");
  expect_rejected(sluice_runtime_shutdown(gpu, 0, NAN), "not a number");
  EXPECT_EQ(sluice_runtime_health(gpu), SLUICE_OK);
  sluice_buffer_destroy(buffer);
}

TEST_F(c_api, takes_structs_of_a_later_version_unless_they_use_what_is_new) {
  struct {
    sluice_runtime_options known{.back_end = SLUICE_BACK_END_HOST, .streams = 1};
    uint64_t added = 1;
  } options;
  sluice_runtime* other = nullptr;
  expect_rejected(sluice_runtime_create(&options.known, &other), "size is 0");
  options.known.size = sizeof(options);
  EXPECT_EQ(sluice_runtime_create(&options.known, &other), SLUICE_UNSUPPORTED);
  options.added = 0;
  EXPECT_EQ(sluice_runtime_create(&options.known, &other), SLUICE_OK);
  sluice_runtime_destroy(other);
}

TEST_F(c_api, takes_host_memory_as_device_memory_only_when_asked) {
  numbers source = counting(100'000);
  numbers target(source.size());
  const auto copy_on = [&](sluice_runtime* runtime) {
    const sluice_memory to{.pointer = target.data(), .kind = SLUICE_MEMORY_DEVICE};
    const sluice_memory from{.pointer = source.data(), .kind = SLUICE_MEMORY_DEVICE};
    sluice_copy(runtime, nullptr, &to, &from, source.size() * sizeof(int), &jobs.emplace_back());
    return end_of(jobs.back());
  };
  expect_rejected(copy_on(gpu), "is a host pointer");

  sluice_runtime_options options{.size = sizeof(options), .flags = SLUICE_RUNTIME_HOST_AS_DEVICE};
  sluice_runtime* other = nullptr;
  expect_rejected(sluice_runtime_create(&options, &other), "needs SLUICE_BACK_END_HOST");
  options.back_end = SLUICE_BACK_END_HOST;
  ASSERT_EQ(sluice_runtime_create(&options, &other), SLUICE_OK);
  EXPECT_EQ(copy_on(other), SLUICE_OK);
  EXPECT_TRUE(target == source);
  sluice_buffer* buffer = nullptr;
  EXPECT_EQ(sluice_buffer_create(other, SLUICE_MEMORY_DEVICE, 100, &buffer), SLUICE_OK);
  sluice_buffer_destroy(buffer);
  sluice_runtime_destroy(other);

  options.flags = 2;
  EXPECT_EQ(sluice_runtime_create(&options, &other), SLUICE_UNSUPPORTED);
  // A program from before the field.
  options.size = offsetof(sluice_runtime_options, flags);
  ASSERT_EQ(sluice_runtime_create(&options, &other), SLUICE_OK);
  sluice_runtime_destroy(other);
}

TEST_F(c_api, has_the_numbers_of_the_cpp_errors) {
#define SLUICE_NAMED(name) std::pair<int, std::string>(SLUICE_##name, #name)
  for (const auto& [status, name] :
       {SLUICE_NAMED(OK), SLUICE_NAMED(INVALID_ARGUMENT), SLUICE_NAMED(NO_DEVICE),
        SLUICE_NAMED(UNSUPPORTED), SLUICE_NAMED(TOO_LARGE), SLUICE_NAMED(OUT_OF_MEMORY),
        SLUICE_NAMED(LAUNCH_FAILED), SLUICE_NAMED(JOB_THREW), SLUICE_NAMED(CALLBACK_THREW),
        SLUICE_NAMED(CANCELLED), SLUICE_NAMED(DEPENDENCY_FAILED), SLUICE_NAMED(DEADLINE_EXCEEDED),
        SLUICE_NAMED(SHUT_DOWN), SLUICE_NAMED(DEVICE_LOST), SLUICE_NAMED(DRIVER_ERROR),
        SLUICE_NAMED(FORKED), SLUICE_NAMED(NOT_READY)}) {
    EXPECT_STRCASEEQ(sluice_status_name(status), name.c_str());
  }
}

}  // namespace
