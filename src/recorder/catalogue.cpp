#include "recorder/catalogue.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <utility>

#include "recorder/modules.hpp"
#include "trace/live.hpp"

namespace sluice::recorder {
namespace {

constexpr int most_frames = 64;

// libunwind is loaded by hand, and locally, lest it take over the program's exceptions. glibc's
// backtrace gives the same frames, and doubles the cost of a launch.
int (*find_unwinder())(void**, int) {
  void* library = dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, "unw_backtrace") : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(void**, int)>(function) : backtrace;
}

std::uint64_t with_frames(std::uint64_t hash, std::span<void* const> native) {
  for (void* address : native) hash = mixed(hash, reinterpret_cast<std::uintptr_t>(address));
  return hash;
}

std::uint64_t with_frames(std::uint64_t hash, std::span<const python_stack::position> python) {
  for (const python_stack::position& frame : python) hash = mixed(hash, frame);
  return hash;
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

catalogue::catalogue(live_file& file, unwinder preferred)
    : file_{&file}, unwind_{preferred == unwinder::libunwind ? find_unwinder() : backtrace} {
  if (python_.is_unsupported()) {
    file.add(format::gap_record{},
             "lines of Python code are read from CPython 3.10 to 3.14 with the GIL only, so "
             "findings name native functions");
  }
}

trace::string_id catalogue::string(std::string_view text, std::size_t most) {
  if (text.empty()) return 0;
  std::string key{text};
  const std::lock_guard lock{mutex_};
  if (const auto known = strings_.find(key); known != strings_.end()) return known->second;
  if (strings_.size() >= most) return 0;
  const auto id = static_cast<trace::string_id>(strings_.size() + 1);
  strings_.emplace(std::move(key), id);
  file_->add(format::string_record{id}, text);
  return id;
}

[[gnu::hot]] trace::stack_id catalogue::current_stack(stack_cache& recent, bool in_runtime,
                                                      const void* hint) {
  recent.under_python.prefetch();
  const python_stack::thread_state state = python_.own_state();
  std::uint64_t digest = python_.digest(state, recent.python_trail);
  if (recent.backward) {
    backward_.refresh(*recent.backward);
    digest = with_frames(digest, recent.backward->frames);
  } else if (digest != 0) {
    backward_.note_python_call();
  }
  if (recent.thread != nullptr && state != 0) {
    recent.thread->python.store(state, std::memory_order_relaxed);
  }

  const void* const frame = __builtin_frame_address(0);
  const std::uint64_t key = mixed(mixed(digest, reinterpret_cast<std::uintptr_t>(frame)),
                                  reinterpret_cast<std::uintptr_t>(hint));
  trace::stack_id id =
      digest == 0 ? recent.frequent.find(frame) : recent.under_python.find(key, frame);
  if (id == 0) {
    recent.unwinding_since = trace::live::now();
    // By reference to a local, so that the call cannot become a jump that gives this frame up.
    id = unwound_stack(recent, {state, frame, key}, in_runtime);
  }
  return id;
}

trace::stack_id catalogue::unwound_stack(stack_cache& recent, const memo_miss& miss,
                                         bool in_runtime) {
  python_stack::buffer python_buffer;
  const python_frames python = python_.capture(miss.state, python_buffer);
  const python_frames borrowed = recent.backward ? recent.backward->frames : python_frames{};
  const bool is_native = python.empty() && borrowed.empty();
  const stack_walker::result walked =
      is_native ? stack_walker::result{} : recent.walker.walk_own(!python.empty());
  std::span<void* const> native = walked.addresses;
  std::array<void*, most_frames> native_buffer;
  if (native.empty()) {
    // Under Python code the outer native frames are the interpreter's, and say nothing.
    const int depth = unwind_(native_buffer.data(), python.empty() ? most_frames : most_frames / 3);
    native = std::span{native_buffer}.first(static_cast<std::size_t>(std::max(depth, 0)));
  }

  const std::uint64_t hash = with_frames(with_frames(with_frames(1, python), borrowed), native);
  stack_cache::entry& cached = recent.entries[hash % recent.entries.size()];
  if (cached.hash != hash) cached = {hash, known_stack(hash)};
  if (cached.id == 0) {
    frame_list frames = native_entries(native, in_runtime);
    add_python_entries(frames, python, python_stack::origin::own_thread);
    add_python_entries(frames, borrowed, python_stack::origin::other_thread);
    cached.id = add_stack(hash, frames);
  }
  if (!walked.addresses.empty()) recent.under_python.note(miss.key, miss.frame, walked, cached.id);
  // The first two addresses are in this function and in current_stack().
  if (is_native && native.size() > 2)
    recent.frequent.note(miss.frame, native.subspan(2), cached.id);
  return cached.id;
}

trace::stack_id catalogue::sampled_stack(std::span<void* const> native, python_frames python) {
  if (native.empty() && python.empty()) return 0;
  const std::uint64_t hash = with_frames(with_frames(2, native), python);
  if (const trace::stack_id known = known_stack(hash)) return known;
  if (sampled_ == most_entries / 2) return 0;  // The rest is for calls.
  frame_list frames = native_entries(native, false);
  if (!add_python_entries(frames, python, python_stack::origin::other_thread)) return 0;
  ++sampled_;
  return add_stack(hash, frames);
}

trace::stack_id catalogue::known_stack(std::uint64_t hash) {
  const std::lock_guard lock{mutex_};
  const auto known = stacks_.find(hash);
  return known != stacks_.end() ? known->second : 0;
}

trace::stack_id catalogue::add_stack(std::uint64_t hash, const frame_list& frames) {
  const std::lock_guard lock{mutex_};
  if (stacks_.size() == most_entries) return 0;
  const auto [entry, is_new] =
      stacks_.try_emplace(hash, static_cast<trace::stack_id>(stacks_.size() + 1));
  if (is_new) {
    file_->add(format::stack_record{entry->second}, {reinterpret_cast<const char*>(frames.data()),
                                                     frames.size() * sizeof(format::frame_entry)});
  }
  return entry->second;
}

catalogue::frame_list catalogue::native_entries(std::span<void* const> addresses, bool in_runtime) {
  const std::uint64_t unloads = libraries_unloaded();
  std::unique_lock lock{mutex_};
  if (std::exchange(unloads_, unloads) != unloads || native_frames_.size() > most_entries) {
    native_frames_.clear();
  }
  frame_list frames;
  bool past_cuda = false;
  for (void* const& address : addresses) {
    auto known = native_frames_.find(address);
    if (known == native_frames_.end()) {
      lock.unlock();
      const code_address place = locate({&address, 1}).front();
      const native_frame frame{
          {.module = string(place.module), .offset = place.offset},
          is_profiler(place) || is_in(place, "libcuda.") || is_in(place, "libsluice-run.")};
      lock.lock();
      known = native_frames_.try_emplace(address, frame).first;
    }
    const auto& [entry, is_cuda] = known->second;
    if (!past_cuda && is_cuda) continue;
    const bool is_runtime_entry = !std::exchange(past_cuda, true) && in_runtime;
    if (!is_runtime_entry && entry.module != 0) frames.push_back(entry);
  }
  return frames;
}

// Returns whether all of them could be read.
bool catalogue::add_python_entries(frame_list& frames, python_frames python,
                                   python_stack::origin from) {
  std::unique_lock lock{mutex_};
  if (python_frames_.size() > most_entries) python_frames_.clear();
  for (const python_stack::position& frame : python) {
    const std::uint64_t hash = mixed(1, frame);
    auto known = python_frames_.find(hash);
    if (known == python_frames_.end()) {
      lock.unlock();
      const std::optional<python_stack::place> place = python_.describe(frame, from);
      if (!place) return false;
      const format::frame_entry entry{string(place->function), string(place->file), place->line};
      lock.lock();
      known = python_frames_.try_emplace(hash, entry).first;
    }
    frames.push_back(known->second);
  }
  return true;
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
