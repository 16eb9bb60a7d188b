#include "recorder/catalogue.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>

#include "recorder/modules.hpp"

namespace sluice::recorder {
namespace {

constexpr std::size_t most_entries = 1'000'000;
constexpr int most_frames = 64;

// libunwind is loaded by hand, and locally, lest it take over the program's exceptions. glibc's
// backtrace gives the same frames, and doubles the cost of a launch.
int (*find_unwinder())(void**, int) {
  void* library = dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, "unw_backtrace") : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(void**, int)>(function) : backtrace;
}

std::uint64_t mixed(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e37'79b9'7f4a'7c15;
  return hash ^ hash >> 32;
}

bool is_in(const code_address& frame, std::string_view prefix) {
  return file_name(frame.module).starts_with(prefix);
}

bool is_profiler(const code_address& frame) {
  return is_in(frame, "libcupti.") || is_in(frame, "libsluice-recorder.");
}

bool is_c_library(const code_address& frame) {
  return is_in(frame, "libc.") || is_in(frame, "libc-") || is_in(frame, "libpthread");
}

}  // namespace

catalogue::catalogue(live_file& file) : file_{&file}, unwind_{find_unwinder()} {
  if (python_.is_unsupported()) {
    file.add(format::gap_record{},
             "lines of Python code are read from CPython 3.10 to 3.14 with the GIL only, so "
             "findings name native functions");
  }
}

trace::string_id catalogue::string(std::string_view text) {
  if (text.empty()) return 0;
  std::string key{text};
  const std::lock_guard lock{mutex_};
  if (const auto known = strings_.find(key); known != strings_.end()) return known->second;
  if (strings_.size() == most_entries) return 0;
  const auto id = static_cast<trace::string_id>(strings_.size() + 1);
  strings_.emplace(std::move(key), id);
  file_->add(format::string_record{id}, text);
  return id;
}

trace::stack_id catalogue::current_stack(stack_cache& recent, bool in_runtime) {
  std::array<void*, most_frames> native_buffer;
  std::array<python_stack::position, most_frames> python_buffer;
  const auto python = std::span{python_buffer}.first(python_.capture(python_buffer));
  const void* const own_frame = __builtin_frame_address(0);
  if (const trace::stack_id known = python.empty() ? recent.frequent.find(own_frame) : 0)
    return known;
  // Under Python code the outer native frames are the interpreter's, and say nothing.
  const int depth = unwind_(native_buffer.data(), python.empty() ? most_frames : most_frames / 3);
  const auto native = std::span{native_buffer}.first(static_cast<std::size_t>(std::max(depth, 0)));

  std::uint64_t hash = 1;
  for (void* address : native) hash = mixed(hash, reinterpret_cast<std::uintptr_t>(address));
  for (const python_stack::position& frame : python) {
    hash = mixed(mixed(hash, frame.fingerprint), static_cast<std::uint64_t>(frame.byte_offset));
  }
  stack_cache::entry& cached = recent.entries[hash % recent.entries.size()];
  if (cached.hash != hash) cached = {hash, define_stack(hash, native, python, in_runtime)};
  // The first address is in this function.
  if (python.empty() && !native.empty())
    recent.frequent.note(own_frame, native.subspan(1), cached.id);
  return cached.id;
}

trace::stack_id catalogue::define_stack(std::uint64_t hash, std::span<void* const> native,
                                        std::span<const python_stack::position> python,
                                        bool in_runtime) {
  trace::stack_id id = 0;
  {
    const std::lock_guard lock{mutex_};
    if (const auto known = stacks_.find(hash); known != stacks_.end()) return known->second;
    if (stacks_.size() == most_entries) return 0;
    id = static_cast<trace::stack_id>(stacks_.size() + 1);
    stacks_.emplace(hash, id);
  }

  const std::vector<code_address> located = locate(native);
  auto first = std::find_if_not(located.begin(), located.end(), [](const code_address& frame) {
    return is_profiler(frame) || is_in(frame, "libcuda.");
  });
  if (in_runtime && first != located.end()) ++first;

  std::vector<format::frame_entry> frames;
  for (; first != located.end(); ++first) {
    if (first->module.empty()) continue;
    frames.push_back({.module = string(first->module), .offset = first->offset});
  }
  for (const python_stack::position& frame : python) {
    const python_stack::place place = python_.describe(frame);
    frames.push_back({string(place.function), string(place.file), place.line});
  }
  file_->add(format::stack_record{id}, {reinterpret_cast<const char*>(frames.data()),
                                        frames.size() * sizeof(format::frame_entry)});
  return id;
}

thread_role catalogue::current_role() const {
  std::array<void*, 256> addresses;
  const auto depth = static_cast<std::size_t>(
      std::max(unwind_(addresses.data(), static_cast<int>(addresses.size())), 0));
  const std::size_t outermost = std::min<std::size_t>(depth, 4);
  const std::vector<code_address> frames =
      locate(std::span{addresses}.subspan(depth - outermost, outermost));
  // Only a stack that was followed all the way ends in the C library.
  const auto start = std::find_if_not(frames.rbegin(), frames.rend(), is_c_library);
  if (start == frames.rbegin() || start == frames.rend()) return thread_role::program;
  if (is_profiler(*start)) return thread_role::profiler;
  return is_in(*start, "libcuda.") ? thread_role::driver : thread_role::program;
}

}  // namespace sluice::recorder
