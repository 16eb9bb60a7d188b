#include "recorder/python_stack.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "recorder/guarded_read.hpp"

namespace sluice::recorder {

// Byte offsets in CPython's structs on 64-bit Linux. They hold throughout a minor version.
struct python_stack::layout {
  std::string_view version;
  int thread_frame, thread_id, cframe_frame;                         // PyThreadState, _PyCFrame
  int previous, code, instruction, owner;                            // The frame
  int file, name, qualified_name, line_table, first_line, bytecode;  // PyCodeObject
  int ascii_text, compact_text;  // The sizes of a str's two headers
};

namespace {

constexpr int none = -1;
constexpr python_stack::layout layouts[] = {
    {"3.10.", 24, 176, none, 24, 32, 96, none, 104, 112, 112, 120, 40, none, 48, 72},
    {"3.11.", 56, 152, 8, 48, 32, 56, 69, 112, 120, 128, 136, 72, 184, 48, 72},
    {"3.12.", 56, 136, 0, 8, 0, 56, 70, 112, 120, 128, 136, 68, 192, 40, 56},
    {"3.13.", 72, 152, none, 8, 0, 56, 70, 112, 120, 128, 136, 68, 200, 40, 56},
    {"3.14.", 72, 152, none, 8, 0, 56, 74, 112, 120, 128, 136, 68, 208, 40, 56},
};
constexpr int older_state = 8;
constexpr int object_type = 8;
constexpr int object_length = 16;
constexpr int text_state = 32;
constexpr int bytes_content = 32;
constexpr char first_shim_owner = 3;  // From here on a frame only marks an entry from C.
constexpr std::size_t longest_name = 4096;
constexpr std::size_t longest_line_table = 1 << 20;
constexpr int most_links = 4096;  // A list that changes while it is read may seem to be a ring.

struct own_memory {
  static constexpr bool failed = false;
  static void read(void* to, std::uintptr_t from, std::size_t bytes) {
    std::memcpy(to, reinterpret_cast<const void*>(from), bytes);
  }
};

// Copies a page at a time, so that neighbouring frames are seen at one instant and with one system
// call. What cannot be read is zeros.
class changing_memory {
 public:
  void read(void* to, std::uintptr_t from, std::size_t bytes) {
    for (auto* next = static_cast<char*>(to); bytes > 0;) {
      const std::size_t offset = from % page_bytes;
      const std::size_t part = std::min(bytes, page_bytes - offset);
      std::memcpy(next, page_at(from - offset) + offset, part);
      next += part, from += part, bytes -= part;
    }
  }

  bool failed = false;

 private:
  static constexpr std::size_t page_bytes = 4096;
  static constexpr std::size_t pages = 4;

  const char* page_at(std::uintptr_t start) {
    const auto known =
        static_cast<std::size_t>(std::ranges::find(starts_, start) - starts_.begin());
    if (known < pages) return &copies_[known * page_bytes];
    const std::size_t slot = loaded_++ % pages;
    char* copy = &copies_[slot * page_bytes];
    starts_.at(slot) = start;
    if (guarded_read(copy, start, page_bytes) != page_bytes) {
      std::memset(copy, 0, page_bytes);
      failed = true;
    }
    return copy;
  }

  std::array<std::uintptr_t, pages> starts_{1, 1, 1, 1};  // No page starts at 1.
  std::vector<char> copies_ = std::vector<char>(pages * page_bytes);
  std::size_t loaded_ = 0;
};

template <class Value = std::uintptr_t, class Memory>
Value field(Memory& memory, std::uintptr_t object, int offset) {
  Value value;
  memory.read(&value, object + static_cast<std::uintptr_t>(offset), sizeof value);
  return value;
}

template <class Symbol>
bool find_python(Symbol& symbol, const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  symbol = reinterpret_cast<Symbol>(address);
  return address != nullptr;
}

template <class Memory>
std::string text_of(Memory& memory, std::uintptr_t object, const python_stack::layout& at) {
  const auto state = field<std::uint8_t>(memory, object, text_state);
  const std::size_t width = (state >> 2) & 7;
  const bool compact = (state & 0x20) != 0;
  const bool ascii = (state & 0x40) != 0;
  if (!compact || width > 4) return {};
  std::uintptr_t next = object + static_cast<std::size_t>(ascii ? at.ascii_text : at.compact_text);
  std::u32string text(std::min(field(memory, object, object_length), longest_name), 0);
  for (char32_t& code : text) {
    memory.read(&code, std::exchange(next, next + width), width);
    if ((code >= 0xd800 && code < 0xe000) || code > 0x10'ffff) code = U'\ufffd';
  }
  return std::filesystem::path{text}.string();  // As UTF-8.
}

template <class Memory>
std::uint64_t fingerprint_of(Memory& memory, std::uintptr_t code, const python_stack::layout& at) {
  return field(memory, code, at.file) ^ field(memory, code, at.name) << 8 ^
         std::uint64_t{field<std::uint32_t>(memory, code, at.first_line)} << 44;
}

template <class Memory>
std::uintptr_t innermost_frame(Memory& memory, std::uintptr_t state,
                               const python_stack::layout& at) {
  const std::uintptr_t frame = field(memory, state, at.thread_frame);
  return frame != 0 && at.cframe_frame != none ? field(memory, frame, at.cframe_frame) : frame;
}

template <class Memory>
bool is_shim(Memory& memory, std::uintptr_t frame, const python_stack::layout& at) {
  return at.owner != none && field<char>(memory, frame, at.owner) >= first_shim_owner;
}

// Without its fingerprint.
template <class Memory>
python_stack::position position_of(Memory& memory, std::uintptr_t frame,
                                   const python_stack::layout& at) {
  // From 3.14 the pointer's low bits are tags.
  const std::uintptr_t code = field(memory, frame, at.code) & ~std::uintptr_t{3};
  const std::int64_t offset =
      at.bytecode == none ? std::int64_t{2} * field<int>(memory, frame, at.instruction)
                          : static_cast<std::int64_t>(field(memory, frame, at.instruction) - code -
                                                      static_cast<std::uintptr_t>(at.bytecode));
  return {code, offset, 0};
}

}  // namespace

python_stack::python_stack() {
  const char* (*version_text)() = nullptr;
  if (!find_python(own_state_, "PyGILState_GetThisThreadState") ||
      !find_python(version_text, "Py_GetVersion") ||
      !find_python(main_interpreter_, "PyInterpreterState_Main") ||
      !find_python(newest_state_, "PyInterpreterState_ThreadHead") ||
      !find_python(is_initialised_, "Py_IsInitialized") ||
      !find_python(line_at_, "PyCode_Addr2Line") || !find_python(code_type_, "PyCode_Type") ||
      !find_python(bytes_type_, "PyBytes_Type")) {
    return;
  }
  const std::string_view version = version_text();
  if (version.find("free-threading") != std::string_view::npos) return;
  for (const layout& candidate : layouts) {
    if (version.starts_with(candidate.version)) layout_ = &candidate;
  }
}

[[gnu::hot]] python_stack::thread_state python_stack::own_state() const {
  return layout_ != nullptr && is_initialised_() != 0 ? own_state_() : 0;
}

python_stack::thread_state python_stack::main_state() const {
  void* interpreter = layout_ != nullptr && is_initialised_() != 0 ? main_interpreter_() : nullptr;
  if (interpreter == nullptr) return 0;
  changing_memory memory;
  thread_state state = newest_state_(interpreter);
  for (int left = most_links; left > 0 && !memory.failed; --left) {
    const thread_state older = field(memory, state, older_state);
    if (older == 0) return memory.failed ? 0 : state;
    state = older;
  }
  return 0;
}

template <class Memory>
std::optional<std::span<python_stack::position>> python_stack::walk(Memory& memory,
                                                                    thread_state state,
                                                                    buffer& frames) const {
  const layout& at = *layout_;
  std::uintptr_t frame = innermost_frame(memory, state, at);

  // The frames first and their code afterwards, since it is the frames that change quickly.
  std::size_t count = 0;
  for (int left = most_links; frame != 0 && count < frames.size() && left > 0;
       frame = field(memory, frame, at.previous), --left) {
    if (!is_shim(memory, frame, at)) frames[count++] = position_of(memory, frame, at);
  }
  for (position& each : std::span{frames}.first(count)) {
    if (each.code == 0 || field(memory, each.code, object_type) != code_type_) return {};
    if (at.bytecode != none &&
        (each.byte_offset < -2 ||
         each.byte_offset / 2 > field<std::int64_t>(memory, each.code, object_length))) {
      return {};
    }
    each.fingerprint = fingerprint_of(memory, each.code, at);
  }
  if (memory.failed) return {};
  return std::span{frames}.first(count);
}

std::span<python_stack::position> python_stack::capture(thread_state own, buffer& frames) const {
  own_memory memory;
  return (own != 0 ? walk(memory, own, frames) : std::nullopt).value_or(std::span<position>{});
}

// The outer frames have left the nearest cache, and each tells where the next is. Most are where
// they were, so they can be fetched all at once.
[[gnu::hot]] std::uint64_t python_stack::digest(thread_state own, trail& last) const {
  if (own == 0) return 0;
  const layout at = *layout_;
  for (const std::uintptr_t frame : std::span{last.frames}.first(last.count)) {
    for (const int offset : {at.previous, std::max(at.owner, at.instruction)}) {
      __builtin_prefetch(reinterpret_cast<const char*>(frame) + offset);
    }
  }
  own_memory memory;
  std::uint64_t hash = 0;
  std::size_t links = 0, left = std::tuple_size_v<buffer>;
  for (std::uintptr_t frame = innermost_frame(memory, own, at);
       frame != 0 && left > 0 && links < most_links; frame = field(memory, frame, at.previous)) {
    last.frames[links++ % last.frames.size()] = frame;
    if (is_shim(memory, frame, at)) continue;
    position found = position_of(memory, frame, at);
    if (found.code == 0) break;
    found.fingerprint = fingerprint_of(memory, found.code, at);
    hash = mixed(hash, found);
    --left;
  }
  last.count = std::min(links, last.frames.size());
  return hash;
}

std::optional<std::span<python_stack::position>> python_stack::capture_other(
    thread_state state, std::optional<pthread_t> owner, buffer& frames) const {
  if (state == 0 || is_initialised_() == 0) return std::span<position>{};
  changing_memory memory;
  if (owner && field<pthread_t>(memory, state, layout_->thread_id) != *owner)
    return std::span<position>{};
  return walk(memory, state, frames);
}

template <class Memory>
std::optional<python_stack::place> python_stack::describe_in(Memory& memory,
                                                             const position& frame) const {
  const layout& at = *layout_;
  const std::uintptr_t table = field(memory, frame.code, at.line_table);
  if (field(memory, table, object_type) != bytes_type_) return std::nullopt;

  // CPython decodes the line table, from a code object of ours that holds a copy and no more. The
  // ones behind the copy end any number in it, and the run of empty entries that 3.10 skips without
  // looking for the table's end.
  const std::size_t length = std::min(field(memory, table, object_length), longest_line_table);
  std::vector<char> table_copy(bytes_content + length + 16, 1);
  memory.read(table_copy.data(), table, bytes_content + length);
  std::memcpy(&table_copy[object_length], &length, sizeof length);
  alignas(void*) std::array<char, 256> code{};
  const auto table_address = reinterpret_cast<std::uintptr_t>(table_copy.data());
  const auto first_line = field<int>(memory, frame.code, at.first_line);
  const auto code_length = field(memory, frame.code, object_length);
  std::memcpy(code.data() + object_length, &code_length, sizeof code_length);
  std::memcpy(code.data() + at.line_table, &table_address, sizeof table_address);
  std::memcpy(code.data() + at.first_line, &first_line, sizeof first_line);
  const int line = line_at_(code.data(), static_cast<int>(frame.byte_offset));

  place found{.file = text_of(memory, field(memory, frame.code, at.file), at),
              .line = static_cast<std::uint32_t>(std::max(line, 0))};
  // Users know their own functions by file and line, and a library's by its class.
  const bool is_library = found.file.find("-packages/") != std::string::npos;
  found.function =
      text_of(memory, field(memory, frame.code, is_library ? at.qualified_name : at.name), at);
  constexpr std::string_view nested = "<locals>.";
  if (const std::size_t outer = found.function.rfind(nested); outer != std::string::npos) {
    found.function.erase(0, outer + nested.size());
  }
  if (memory.failed || fingerprint_of(memory, frame.code, at) != frame.fingerprint) {
    return std::nullopt;
  }
  return found;
}

std::optional<python_stack::place> python_stack::describe(const position& frame,
                                                          origin from) const {
  if (from == origin::own_thread) {
    own_memory memory;
    return describe_in(memory, frame);
  }
  changing_memory memory;
  return describe_in(memory, frame);
}

}  // namespace sluice::recorder
