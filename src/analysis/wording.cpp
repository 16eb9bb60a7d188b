#include "analysis/wording.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace sluice::analysis {

std::string three_digits(double value, std::string_view unit) {
  const int decimals = value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", value, decimals, unit);
}

std::string time_text(double seconds) {
  if (seconds >= 0.9995) return three_digits(seconds, "s");
  if (seconds >= 0.9995e-3) return three_digits(seconds * 1e3, "ms");
  return three_digits(seconds * 1e6, "us");
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1024) return count_text(bytes, "byte");
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < units.size(); ++unit) value /= 1024;
  return three_digits(value, units[unit]);
}

std::string rate_text(double bytes_a_second) {
  if (bytes_a_second >= 0.9995e9) return three_digits(bytes_a_second / 1e9, "GB/s");
  if (bytes_a_second >= 0.9995e6) return three_digits(bytes_a_second / 1e6, "MB/s");
  return three_digits(bytes_a_second / 1e3, "kB/s");
}

std::string share_text(double share) {
  if (share > 0 && share < 0.005) return "under 1%";
  if (share >= 0.995 && share < 1) return "over 99%";
  return fmt::format("{:.0f}%", 100 * share);
}

std::string number_text(std::uint64_t number) {
  std::string text = std::to_string(number);
  for (std::size_t at = text.size(); at > 3;) text.insert(at -= 3, 1, ',');
  return text;
}

std::string count_text(std::uint64_t count, std::string_view one, std::string_view many) {
  if (count == 1) return fmt::format("1 {}", one);
  if (many.empty()) return fmt::format("{} {}s", number_text(count), one);
  return fmt::format("{} {}", number_text(count), many);
}

std::string list_text(const std::vector<std::string>& items) {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += i + 1 == items.size() ? " and " : ", ";
    text += items[i];
  }
  return text;
}

std::string short_name(std::string_view function) {
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  constexpr std::string_view operator_word = "operator";
  std::string name;
  int depth = 0;
  for (std::size_t at = 0; at < function.size(); ++at) {
    const std::string_view rest = function.substr(at);
    const char c = rest.front();
    if (rest.starts_with(anonymous)) {
      at += anonymous.size() - 1;
    } else if (depth == 0 && name.ends_with(operator_word) &&
               std::string_view{"(<> "}.find(c) != std::string_view::npos) {
      // These brackets and spaces are part of the operator's name.
      const std::string_view symbol = rest.substr(0, rest.starts_with("()") ? 2 : rest.find('('));
      name += symbol;
      at += std::max<std::size_t>(symbol.size(), 1) - 1;
    } else if (depth == 0 &&
               (rest.starts_with("{lambda") || (rest.starts_with("$_") && name.ends_with("::")))) {
      // "main::{lambda()#1}::operator()() const" reads better as "lambda in main". clang's name for
      // it is "main::$_0::operator()() const".
      return name.ends_with("::") ? "lambda in " + name.substr(0, name.size() - 2) : "lambda";
    } else if (c == '<' || c == '(' || c == '[') {
      ++depth;
    } else if (c == '>' || c == ')' || c == ']') {
      depth -= depth > 0 ? 1 : 0;
    } else if (depth == 0 && c == ' ') {
      if (rest.starts_with(" const")) {
        at += 5;
      } else if (!rest.starts_with(" [") && !rest.starts_with(" &")) {
        name.clear();  // That was the return type.
      }
    } else if (depth == 0) {
      name += c;
    }
  }
  return name.empty() ? std::string{function} : name;
}

std::string kernel_label(std::string_view kernel) {
  if (kernel.empty()) return "(unnamed)";
  if (kernel.find_first_of("(<[") == std::string_view::npos) return std::string{kernel};
  std::string label = short_name(kernel);
  if (const auto scope = label.rfind("::"); scope != std::string::npos) label.erase(0, scope + 2);
  // PyTorch and CUTLASS run all kinds of work through a few templates.
  if (label.find("elementwise_kernel") == std::string::npos && !label.starts_with("Kernel") &&
      label != "multi_tensor_apply_kernel" && label != "reduce_kernel" &&
      label != "device_kernel") {
    return label;
  }
  constexpr std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  std::string_view rest = kernel.substr(std::min(kernel.find('<'), kernel.size()));
  for (std::size_t at = 0; (at = rest.find_first_of(letters)) != std::string_view::npos;) {
    const std::string_view word = rest.substr(at, rest.find_first_not_of(letters, at) - at);
    rest.remove_prefix(at + word.size());
    const auto has = [&](std::string_view part) { return word.find(part) != std::string::npos; };
    if (word.starts_with("cutlass_")) return std::string{word};
    if (word.starts_with("gpu_kernel") || has("naryFunctor") || has("ReduceOp")) continue;
    if (has("unctor") || has("_kernel") || has("Kernel") || word.ends_with("Ops")) {
      return fmt::format("{}<{}>", label, word);
    }
  }
  return label;
}

}  // namespace sluice::analysis
