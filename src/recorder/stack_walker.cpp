#include "recorder/stack_walker.hpp"

#include <cstring>
#include <string_view>
#include <utility>

#include "recorder/guarded_read.hpp"
#include "recorder/modules.hpp"
#include "recorder/own_stack.hpp"

namespace sluice::recorder {
namespace {

constexpr std::size_t most_rules = 100'000;
constexpr std::uintptr_t word_bytes = sizeof(std::uintptr_t);

// In the caller's own stack the place may lie between two locals.
__attribute__((no_sanitize("address", "thread"))) inline std::optional<std::uintptr_t> copied_word(
    const stack_snapshot& thread, std::uintptr_t place) {
  const std::uintptr_t distance = place - thread.stack_pointer;
  if (distance % word_bytes != 0 || distance / word_bytes >= thread.words.size()) return {};
  return *(thread.words.data() + distance / word_bytes);
}

std::uintptr_t moved(std::uintptr_t place, std::int32_t offset) {
  return place + static_cast<std::uintptr_t>(std::intptr_t{offset});
}

enum class caller : std::uint8_t { of_another, possible, certain };

// Whether the instruction before a return address called that function.
caller calls(std::uintptr_t return_address, std::uintptr_t function) {
  std::array<char, 8> code{};
  constexpr std::size_t direct_call_bytes = 5;
  guarded_read(code.data(), return_address - direct_call_bytes, direct_call_bytes);
  if (code[0] != '\xe8') return caller::possible;
  std::int32_t distance = 0;
  std::memcpy(&distance, &code[1], sizeof distance);
  const std::uintptr_t target = moved(return_address, distance);
  if (target == function) return caller::certain;
  // A library's function is called through a stub that jumps to it.
  const std::string_view stub{code.data(), guarded_read(code.data(), target, code.size())};
  return stub.find("\xff\x25") != std::string_view::npos ? caller::possible : caller::of_another;
}

}  // namespace

frame_rule stack_walker::rule_before(std::uintptr_t address) {
  const frame_rule* known = rules_.find(address);
  return known != nullptr ? *known : learn_rule(address);
}

frame_rule stack_walker::learn_rule(std::uintptr_t address) {
  const std::uint64_t unloads = libraries_unloaded();
  if (std::exchange(unloads_, unloads) != unloads || rules_.size() == most_rules) rules_.clear();
  return rules_[address] = frame_rule_at(address - 1);
}

// A frame pointer has a return address above it. It is at `lowest` unless the function grew its
// frame after its prologue, and then what lies between may be left over from earlier calls.
std::optional<std::uintptr_t> stack_walker::find_frame_pointer(const stack_snapshot& thread,
                                                               std::uintptr_t lowest,
                                                               std::uintptr_t function) {
  constexpr std::uintptr_t alignment = 16;
  constexpr std::uintptr_t farthest = 4096;
  const std::uintptr_t first = (lowest + alignment - 1) / alignment * alignment;
  std::optional<std::uintptr_t> after_tail_call;
  for (std::uintptr_t place = first; place < first + farthest; place += alignment) {
    const std::optional<std::uintptr_t> above = copied_word(thread, place + word_bytes);
    if (!above) break;
    if (rule_before(*above).base == frame_rule::base_kind::unknown) continue;
    const caller found = calls(*above, function);
    if (found == caller::certain || (found == caller::possible && place == first)) return place;
    if (place == first) after_tail_call = place;
  }
  return after_tail_call;
}

stack_walker::result stack_walker::walk(const stack_snapshot& thread, bool under_python) {
  using enum frame_rule::base_kind;
  result found;
  std::optional<std::uintptr_t> address = thread.instruction + 1;
  std::uintptr_t top = thread.stack_pointer;
  std::optional<std::uintptr_t> pointer = thread.frame_pointer;
  std::size_t count = 0;
  while (address && count < addresses_.size()) {
    const frame_rule rule = rule_before(*address);
    if (rule.owner == frame_rule::code_owner::nobody ||
        (under_python && rule.owner == frame_rule::code_owner::interpreter)) {
      break;
    }
    if (rule.owner == frame_rule::code_owner::cuda) {
      found.in_cuda = true;
    } else {
      places_[count] = top - word_bytes;
      addresses_[count++] = reinterpret_cast<void*>(*address);
    }

    if (rule.base == frame_pointer && !pointer) {
      pointer = find_frame_pointer(thread, top + rule.least_frame_bytes,
                                   *address - 1 - rule.into_function);
    }
    std::optional<std::uintptr_t> base;
    if (rule.base == stack_pointer) base = moved(top, rule.offset);
    if (rule.base == frame_pointer && pointer) base = moved(*pointer, rule.offset);
    if (rule.base == saved_in_frame && pointer) {
      base = copied_word(thread, moved(*pointer, rule.offset));
      pointer = copied_word(thread, *pointer);
    }
    if (!base || *base <= top) break;
    // In an epilogue the register is restored already, and its old place is below the stack.
    if (const std::uintptr_t saved = moved(*base, rule.saved_frame_pointer);
        rule.saved_frame_pointer != 0 && saved >= top) {
      pointer = copied_word(thread, saved);
    }
    top = *base;
    address = copied_word(thread, top - word_bytes);
  }
  found.addresses = std::span{addresses_}.first(count);
  found.places = std::span{places_}.first(count);
  return found;
}

stack_walker::result stack_walker::walk_own([[maybe_unused]] bool under_python) {
#ifdef __x86_64__
  std::uintptr_t instruction = 0, top = 0, pointer = 0;
  asm volatile("mov %%rbp, %2; mov %%rsp, %1; lea 0(%%rip), %0"
               : "=a"(instruction), "=c"(top), "=d"(pointer));
  const address_range stack = own_stack();
  if (!stack.holds(top)) return {};
  // The snapshot lives in this frame, so the call cannot become a jump that gives the frame up.
  const stack_snapshot here{
      instruction - 1,
      top,
      pointer,
      {reinterpret_cast<const std::uintptr_t*>(top), (stack.end - top) / word_bytes}};
  return walk(here, under_python);
#else
  return {};
#endif
}

}  // namespace sluice::recorder
