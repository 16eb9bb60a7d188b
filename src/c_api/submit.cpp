// Jobs whose function and arguments are known only at run time.

#include <array>
#include <cstdint>
#include <forward_list>
#include <utility>
#include <vector>

#include "c_api/handles.hpp"

using namespace sluice;
using namespace sluice::c_api;

namespace {

// The runtime learns how long jobs take by their kind. Functions that share one only blur that.
detail::job_kind& kind_for(sluice_job_function function) {
  struct kind_without_hooks : detail::job_kind {
    // A C function reports its failures itself.
    constexpr kind_without_hooks() {
      take_last_error = peek_last_error = [] { return 0; };
    }
  };
  static std::array<kind_without_hooks, 251> kinds;
  return kinds[reinterpret_cast<std::uintptr_t>(function) % kinds.size()];
}

class c_job final : public detail::job_of<void> {
 public:
  c_job(const job_options& options, sluice_job_function function, void* user,
        std::span<const sluice_argument> given)
      : job_of(kind_for(function), options), function_(function), user_(user) {
    for (const sluice_argument& each : given) described_.push_back(read(each));
    pointers_.resize(given.size());
    arguments = described_;
  }

  void describe() override {
    for (const detail::argument& each : described_) {
      if (each.where != detail::place::file) continue;
      detail::checked_bytes(*static_cast<const file_range*>(each.data), each.mode, 1);
    }
  }

  int invoke(unsigned /*stage*/, job_context context, const detail::argument* /*given*/) override {
    // On the host the function reads its inputs itself, so the uploads must have ended.
    if (!context.on_gpu() && !std::exchange(has_inputs_, true)) {
      context.repeat();
      return 0;
    }
    std::ranges::transform(described_, pointers_.begin(), &detail::argument::on_device);
    return function_(context.on_gpu() ? context.stream() : nullptr, pointers_.data(), user_);
  }

  void conclude(bool /*succeeded*/) noexcept override { kept_.clear(); }

 private:
  detail::argument read(const sluice_argument& given) {
    const std::string label = "argument " + std::to_string(described_.size() + 1);
    if (given.access == SLUICE_SCRATCH) {
      return {.bytes = given.bytes, .mode = detail::access::out, .where = detail::place::scratch};
    }
    if (given.access < SLUICE_IN || given.access > SLUICE_INOUT) {
      reject("the access of " + label +
             " must be SLUICE_IN, SLUICE_OUT, SLUICE_INOUT or SLUICE_SCRATCH");
    }
    const auto mode = static_cast<detail::access>(given.access);
    if (std::optional<file_range> file = as_file(given.memory, given.bytes, label)) {
      return {&files_.emplace_front(std::move(*file)), given.bytes, mode, detail::place::file};
    }
    located found = locate(given.memory, given.bytes, label);
    const detail::argument described{.data = found.data,
                                     .bytes = given.bytes,
                                     .mode = mode,
                                     .where = found.where,
                                     .device = found.kept.device};
    borrows = borrows || given.memory.buffer == nullptr;
    kept_.push_back(std::move(found.kept));
    return described;
  }

  const sluice_job_function function_;
  void* const user_;
  std::vector<detail::argument> described_;
  std::vector<void*> pointers_;
  std::vector<detail::block> kept_;
  std::forward_list<file_range> files_;
  bool has_inputs_ = false;
};

}  // namespace

sluice_status sluice_submit(sluice_runtime* runtime, const sluice_job_options* options,
                            sluice_job_function function, void* user,
                            const sluice_argument* arguments, size_t argument_count,
                            sluice_job** job) {
  return start_job(runtime, options, job, [&](sluice::runtime& gpu, const job_options& how) {
    if (function == nullptr) reject("function is NULL");
    if (argument_count != 0) required(arguments, "arguments");
    return detail::submit_job(gpu, new c_job(how, function, user, {arguments, argument_count}));
  });
}
