#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <tuple>
#include <type_traits>
#include <utility>

#include "sluice/detail/argument_kinds.hpp"
#include "sluice/detail/batch_entry.hpp"
#include "sluice/detail/cuda_runtime_hooks.hpp"
#ifdef __CUDACC__
#include "sluice/detail/batch_kernel.cuh"
#endif

namespace sluice::detail {

template <class Stored>
using taken_from = decltype(std::declval<Stored&>().take());

/// Folds what the arguments return into nothing, one value or a tuple.
template <class... Results>
struct result_list {
  using type = std::tuple<Results...>;
};
template <class Only>
struct result_list<Only> {
  using type = Only;
};
template <>
struct result_list<> {
  using type = void;
};
template <class... Results, class Next>
std::conditional_t<std::is_void_v<Next>, result_list<Results...>, result_list<Results..., Next>>
operator+(result_list<Results...>, std::type_identity<Next>);

template <class... Stored>
struct results_of {
  using list = decltype((result_list<>() + ... + std::type_identity<taken_from<Stored>>()));
};

template <class... Stored>
using result_of = typename results_of<Stored...>::list::type;

template <class Stored>
auto take_as_tuple(Stored& stored) {
  if constexpr (std::is_void_v<taken_from<Stored>>) {
    stored.take();
    return std::tuple<>();
  } else {
    return std::tuple<taken_from<Stored>>(stored.take());
  }
}

template <class Function>
struct function_field {
  Function function;
};

/// A job's function and arguments. std::tuple would take much longer to compile. The function is
/// destroyed last, since it may own what the arguments need, such as their allocator.
template <class Function, class Indices, class... Stored>
struct job_payload;

template <class Function, std::size_t... Index, class... Stored>
struct job_payload<Function, std::index_sequence<Index...>, Stored...>
    : function_field<Function>, entry_field<Index, Stored>... {
  template <class F, class... Args>
  explicit job_payload(F&& given, Args&&... args)
      : function_field<Function>{Function(std::forward<F>(given))},
        entry_field<Index, Stored>{Stored(std::forward<Args>(args))}... {}

  /// Calls `call` with all the arguments.
  template <class Call>
  void apply(const Call& call) {
    call(static_cast<entry_field<Index, Stored>&>(*this).value...);
  }

  /// Calls `call` with what the function gets for each argument.
  template <class Call>
  auto apply_views([[maybe_unused]] const argument* described, const Call& call) const {
    return call(
        static_cast<const entry_field<Index, Stored>&>(*this).value.view(described[Index])...);
  }
};

template <class Stored>
using view_of = decltype(std::declval<const Stored&>().view(std::declval<const argument&>()));

template <class Function>
inline constexpr bool is_batched = false;
template <class Kernel>
inline constexpr bool is_batched<batched_function<Kernel>> = true;

template <class Function>
inline constexpr unsigned stage_count = 1;
template <class... Stages>
inline constexpr unsigned stage_count<staged_function<Stages...>> = sizeof...(Stages);

template <class Function>
inline constexpr bool takes_rows = false;
template <class Function>
inline constexpr bool takes_rows<dynamic_batch_function<Function>> = true;

template <class Function>
inline constexpr bool is_replayed = false;
template <class Function>
inline constexpr bool is_replayed<replayed_function<Function>> = true;
template <class Function>
inline constexpr bool is_replayed<dynamic_batch_function<Function>> = is_replayed<Function>;

/// The user's own function, without replayed() and dynamic_batch() around it.
template <class Function>
auto& innermost(Function& function) {
  using plain = std::remove_const_t<Function>;
  if constexpr (takes_rows<plain> || is_replayed<plain>) {
    using inner = decltype(plain::function);
    static_assert(!takes_rows<inner> && !is_batched<inner> && stage_count<inner> == 1,
                  "the only forms that combine are dynamic_batch(replayed(function))");
    return detail::innermost(function.function);
  } else {
    return function;
  }
}

template <class Function, class... Views>
int call_stage(Function& function, unsigned /*stage*/, job_context context, Views... views) {
  static_assert(std::is_invocable_v<Function&, job_context&, Views&...>,
                "a job function takes a cudaStream_t or sluice::job_context, then for each "
                "argument a sluice::span (of const for in), a bounded_span for out_up_to, a "
                "device_view for a view, or the plain value");
  using returned = std::invoke_result_t<Function&, job_context&, Views&...>;
  static_assert(std::is_void_v<returned> || std::is_enum_v<returned>,
                "a job function returns nothing or a status such as cudaError_t; results come back "
                "through its arguments");
  if constexpr (std::is_void_v<returned>) {
    function(context, views...);
    return 0;
  } else {
    return detail::cuda_status_of(function(context, views...));
  }
}

template <class... Stages, class... Views>
int call_stage(staged_function<Stages...>& function, unsigned stage, job_context context,
               Views... views) {
  int status = 0;
  unsigned index = 0;
  const auto call_if_due = [&](auto& each) {
    if (index++ == stage) status = detail::call_stage(each, 0, context, views...);
  };
  std::apply([&](auto&... each) { (call_if_due(each), ...); }, function.stages);
  return status;
}

// A kernel that both compilers see is two kinds of job, and only nvcc's can run on a GPU.
inline namespace SLUICE_COMPILER_NAMESPACE {

/// With `Strides`, a block may run several entries in turn.
template <bool Strides, class Kernel, class... Views>
constexpr job_kind batch_kind(bool ends_without_user_code) {
  using entry = batch_entry<Kernel, Views...>;
  static_assert(std::is_invocable_v<const Kernel&, lanes, Views...>,
                "a batch kernel has a const call operator that takes sluice::lanes, then for "
                "each argument a sluice::span (of const for in) or the plain value");
  static_assert(sizeof(entry) <= 4096 + 16 && alignof(entry) == 16,
                "a batch kernel and its plain values must fit 4 KiB, aligned to 16 bytes");
  return {.form = job_form::batch,
          .ends_without_user_code = ends_without_user_code,
          .take_last_error = &take_last_cuda_error,
          .peek_last_error = &peek_last_cuda_error,
          .entry_bytes = sizeof(entry),
#ifdef __CUDACC__
          .launch_batch = &launch_batch<entry, Strides>,
          .striding_blocks = striding_blocks_if<entry, Strides>(),
#endif
          .run_entry_on_host = &run_entry_on_host<entry>};
}

template <class Function, class... Stored>
class typed_job final : public job_of<result_of<Stored...>> {
  using result = result_of<Stored...>;
  using payload = job_payload<Function, std::index_sequence_for<Stored...>, Stored...>;

 public:
  template <class F, class... Args>
  typed_job(const job_options& options, F&& function, Args&&... args)
      : job_of<result>(shared_kind, options) {
    // Not as an initialiser: after an exception, clang destroys such a member and g++ does not.
    ::new (static_cast<void*>(&payload_))
        payload(std::forward<F>(function), std::forward<Args>(args)...);
    try {
      take_stock();
    } catch (...) {
      payload_.~payload();
      throw;
    }
  }
  ~typed_job() override {
    if (!is_concluded_) payload_.~payload();
  }

  void describe() override {
    for_each_argument([](auto& stored, argument& described) {
      stored.resolve();
      described = stored.describe();
    });
  }

  void describe_ahead() override {
    for_each_argument([](auto& stored, argument& described) { described = stored.describe(); });
  }

  void provide(output_source& source) override {
    for_each_argument(
        [&](auto& stored, argument& described) { stored.provide(described, source); });
  }

  int invoke([[maybe_unused]] unsigned stage, [[maybe_unused]] job_context context,
             [[maybe_unused]] const argument* given) override {
    if constexpr (is_batched<Function>) {
      return 0;
    } else {
      auto& function = detail::innermost(payload_.function);
      return payload_.apply_views(given, [&](auto... views) {
        return detail::call_stage(function, stage, context, views...);
      });
    }
  }

  void write_identity([[maybe_unused]] std::string& identity) override {
    if constexpr (is_replayed<Function> || takes_rows<Function>) {
      detail::append_identity(identity, detail::innermost(payload_.function));
      payload_.apply([&](auto&... each) { (each.write_identity(identity), ...); });
    }
  }

  dynamic_batch_options row_options() const override {
    if constexpr (takes_rows<Function>) {
      return payload_.function.options;
    } else {
      return {};
    }
  }

  void fit_counted([[maybe_unused]] std::size_t index,
                   [[maybe_unused]] std::size_t count) override {
    if constexpr ((Stored::is_counted || ...)) {
      for_each_argument([&](auto& stored, argument& described) {
        if (&described == &described_[index]) stored.fit(described, count);
      });
    }
  }

  void pack([[maybe_unused]] void* place) const override {
    if constexpr (is_batched<Function>) {
      using entry = batch_entry<decltype(Function::kernel), view_of<Stored>...>;
      payload_.apply_views(described_.data(), [&](auto... views) {
        new (place) entry{{}, {{views}..., payload_.function.kernel}};
      });
    }
  }

  void conclude(bool succeeded) noexcept override {
    if (succeeded) payload_.apply([this](auto&... each) { this->keep_results(each...); });
    if (!std::exchange(is_concluded_, true)) payload_.~payload();
  }

  static job_kind shared_kind;

 private:
  static constexpr job_kind make_kind() {
    constexpr bool ends_without_user_code =
        std::is_trivially_destructible_v<Function> &&
        ((std::is_trivially_destructible_v<Stored> || Stored::owns_only_a_vector) && ...);
    if constexpr (is_batched<Function>) {
      return batch_kind<false, decltype(Function::kernel), view_of<Stored>...>(
          ends_without_user_code);
    } else {
      return {.stages = stage_count<Function>,
              .is_replayed = is_replayed<Function>,
              .takes_rows = takes_rows<Function>,
              .ends_without_user_code = ends_without_user_code,
              .take_last_error = &take_last_cuda_error,
              .peek_last_error = &peek_last_cuda_error};
    }
  }

  void take_stock() {
    this->arguments = {described_.data(), described_.size()};
    this->borrows = (Stored::borrows || ...);
    if constexpr (is_batched<Function>) this->shape = payload_.function.shape;
    const std::size_t from_options = this->after.size();
    payload_.apply([this](auto&... each) {
      (this->count_result(each), ...);
      (each.add_dependencies(this->after), ...);
    });
    if constexpr ((Stored::depends || ...)) this->inherit_borrowers(from_options);
    payload_.apply([this](auto&... each) { (each.enrol(*this), ...); });
  }

  template <class Argument>
  void count_result([[maybe_unused]] const Argument& stored) {
    if constexpr (!std::is_void_v<taken_from<Argument>>) {
      this->result_bytes = saturating_sum(this->result_bytes, stored.describe().bytes);
    }
  }

  template <class Argument>
  void keep_only_result(Argument& stored) {
    if constexpr (std::is_void_v<taken_from<Argument>>) {
      stored.take();
    } else {
      this->value.emplace(stored.take());
    }
  }

  void keep_results(Stored&... stored) {
    if constexpr ((0 + ... + int{!std::is_void_v<taken_from<Stored>>}) > 1) {
      this->value.emplace(std::tuple_cat(detail::take_as_tuple(stored)...));
    } else {
      (keep_only_result(stored), ...);
    }
  }

  template <class Visit>
  void for_each_argument(const Visit& visit) {
    [[maybe_unused]] argument* described = described_.data();
    payload_.apply([&](auto&... each) { (visit(each, *described++), ...); });
  }

  std::array<argument, sizeof...(Stored)> described_;
  bool is_concluded_ = false;
  union {
    payload payload_;  // Until it is concluded. std::optional would take longer to compile.
  };
};

template <class Function, class... Stored>
job_kind typed_job<Function, Stored...>::shared_kind = make_kind();

}  // namespace SLUICE_COMPILER_NAMESPACE
}  // namespace sluice::detail
