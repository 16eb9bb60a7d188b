// The part of site_finder that knows PyTorch, JAX, CuPy and Numba.
#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <ranges>

#include "analysis/timeline/sites.hpp"

namespace sluice::analysis {
namespace {

// In the path of a module or of a Python file.
constexpr std::pair<std::string_view, dialect> framework_paths[] = {
    {"libtorch", dialect::pytorch},  {"libc10", dialect::pytorch},
    {"/torch/", dialect::pytorch},   {"/cupy/", dialect::cupy},
    {"/cupyx/", dialect::cupy},      {"/cupy_backends/", dialect::cupy},
    {"/jax/", dialect::jax},         {"/jaxlib/", dialect::jax},
    {"/jax_plugins/", dialect::jax}, {"/numba/", dialect::numba},
    {"/numba_cuda/", dialect::numba}};

// Functions that only pass a call on, and so explain nothing.
constexpr std::string_view go_betweens[] = {"wrap",     "decorat", "_call", "inner",
                                            "dispatch", "<",       "bind",  "handle_torch_function",
                                            "_fn",      "reraise"};

bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_go_between(std::string_view function) {
  return function == "call" || function == "fn" ||
         std::ranges::any_of(go_betweens, [&](auto word) { return holds(function, word); });
}

// PyTorch's C++ joins an operator's name and its overload's, as in add_Tensor and to_dtype_layout.
std::string_view without_overload(std::string_view name) {
  const std::size_t capital = name.find_first_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ");
  if (capital != std::string_view::npos && capital > 1 && name[capital - 1] == '_') {
    name = name.substr(0, capital - 1);
  }
  for (const std::string_view overload :
       {"_out", "_dtype_layout", "_dtype", "_device", "_dim", "_int", "_other", "_self"}) {
    if (name.ends_with(overload)) name.remove_suffix(overload.size());
  }
  return name;
}

// "nonzero" for "at::_ops::nonzero::call" and for a profiler's "aten::nonzero".
std::string_view operator_in(std::string_view function) {
  for (const std::string_view prefix : {"at::_ops::", "aten::"}) {
    if (!function.starts_with(prefix)) continue;
    function.remove_prefix(prefix.size());
    const std::string_view name = function.substr(0, function.find(':'));
    return prefix == "aten::" ? name : without_overload(name);
  }
  return {};
}

// "Addmm" for "torch::autograd::generated::AddmmBackward0::apply".
std::string_view backward_node_in(std::string_view function) {
  constexpr std::string_view prefix = "torch::autograd::generated::";
  const std::size_t end = function.find("Backward");
  if (!function.starts_with(prefix) || end == std::string_view::npos) return {};
  return function.substr(prefix.size(), end - prefix.size());
}

// The same for an operator and its backward node: "native_layer_norm" and "NativeLayerNorm".
std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char c : name) {
    if (c != '_') letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

}  // namespace

// A backward pass runs on a thread with none of the user's code. Its node bears the name of the
// forward operator, so where only one line used that operator, that is its line.
void site_finder::find_forward_lines() {
  std::map<std::string, std::optional<trace::stack_id>> forward;  // Empty for several lines.
  std::vector<std::pair<trace::stack_id, std::string>> backward;
  for (trace::stack_id stack = 0; stack < run_->stacks.size(); ++stack) {
    const trace::stack& frames = run_->stacks[stack];
    const auto node = std::ranges::find_if(frames, [&](const trace::frame& frame) {
      return !backward_node_in(short_function(frame)).empty();
    });
    if (node != frames.end()) {
      backward.emplace_back(stack, letters_of(backward_node_in(short_function(*node))));
      continue;
    }
    if (!facts_[stack].is_users || has_frame(stack, "_engine_run_backward")) continue;
    for (const trace::frame& frame : frames) {
      const std::string_view name = operator_in(short_function(frame));
      if (name.empty()) continue;
      auto& known = forward.try_emplace(letters_of(name), stack).first->second;
      if (known && facts_[*known].id != facts_[stack].id) known.reset();
    }
  }
  for (const auto& [stack, name] : backward) {
    const auto line = forward.find(name);
    if (line != forward.end() && line->second) facts_[stack] = facts_[*line->second];
  }
}

void site_finder::find_dialects() {
  std::map<trace::string_id, dialect> by_path;
  const auto dialect_in = [&](trace::string_id id) {
    const auto [entry, is_new] = by_path.try_emplace(id);
    if (!is_new) return entry->second;
    // An environment may be named after a framework too.
    const std::string_view whole = run_->strings[id];
    const std::size_t package = whole.rfind("-packages/");
    const bool is_standard = package == std::string_view::npos && holds(whole, "/lib/");
    const std::string path =
        '/' + std::string{whole.substr(is_standard                         ? whole.rfind('/')
                                       : package == std::string_view::npos ? 0
                                                                           : package)};
    for (const auto& [part, spoken] : framework_paths) {
      if (holds(path, part)) return entry->second = spoken;
    }
    return dialect::cuda;
  };
  for (trace::stack_id stack = 0; stack < run_->stacks.size(); ++stack) {
    dialect& spoken = facts_[stack].spoken;
    for (const trace::frame& frame : run_->stacks[stack]) {
      if (run_->strings[frame.function].starts_with("aten::")) {
        spoken = dialect::pytorch;
      } else if (frame.module == 0 || owner_of(frame) != owner::cuda) {
        spoken = dialect_in(frame.module != 0 ? frame.module : frame.file);
      }
      if (spoken != dialect::cuda) break;
    }
  }

  std::array<std::size_t, 5> calls{};
  for (const trace::call& call : run_->calls) ++calls[static_cast<int>(dialect_of(call.stack))];
  auto usual = static_cast<dialect>(std::ranges::max_element(calls) - calls.begin());
  if (holds(run_->format, "PyTorch")) usual = dialect::pytorch;
  if (holds(run_->format, "JAX")) usual = dialect::jax;
  for (const trace::work& work : run_->works | std::views::take(1000)) {
    if (run_->stacks.size() <= 1 && holds(run_->strings[work.name], "at::native::")) {
      usual = dialect::pytorch;
    }
  }
  for (auto& facts : facts_) {
    const bool is_native =
        facts.is_users && best_frames(run_->stacks[facts.shown]).front()->module != 0;
    if (facts.spoken == dialect::cuda && !is_native) facts.spoken = usual;
  }
}

std::string site_finder::framework_frame_of(trace::stack_id stack) const {
  std::string_view outermost_operator;
  for (const trace::frame& frame : frames_within_site(stack)) {
    const std::string& function = short_function(frame);
    if (const auto node = backward_node_in(function); !node.empty()) {
      return std::string{node} + "Backward, in the backward pass";
    }
    if (const auto name = operator_in(function); !name.empty()) outermost_operator = name;
    if (frame.module == 0 && frame.line != 0 && is_users(stack) && !is_go_between(function) &&
        owner_of(frame) == owner::library && !holds(run_->strings[frame.file], "cudadrv/driver")) {
      return site_text(site_at(frame));
    }
  }
  return outermost_operator.empty() ? "" : "aten::" + std::string{outermost_operator};
}

std::string site_finder::callee_of(trace::stack_id stack) const {
  if (!is_users(stack)) return {};
  const auto frames = frames_within_site(stack) | std::views::reverse;
  for (const trace::frame& frame : frames) {
    if (frame.module == 0 && !is_go_between(short_function(frame))) {
      return site_text({.file = site_at(frame).file, .function = short_function(frame)});
    }
  }
  for (const trace::frame& frame : frames) {
    const std::string& function = short_function(frame);
    const bool is_interpreter = function.starts_with("Py") || function.starts_with("_Py") ||
                                holds(run_->strings[frame.module], "/bin/python") ||
                                holds(run_->strings[frame.module], "libpython");
    if (!function.empty() && !is_interpreter && !is_go_between(function)) return function;
  }
  return {};
}

}  // namespace sluice::analysis
