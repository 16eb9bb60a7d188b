#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "sluice/detail/typed_job.hpp"

// The lists and the kernel of for_each_item(), with and without their types.

namespace sluice::detail {

/// The memory of one item in one list.
struct item_range {
  std::byte* data;
  std::size_t bytes;

  bool is_null_with_size() const { return data == nullptr && bytes != 0; }
};

/// Neighbouring items that are alike in size.
struct item_run {
  /// What each takes in a slab, or `overflowed` if it has a null range with a size.
  std::size_t bytes;
  std::size_t items;
};

/// Arrays of ranges have one for each list, item after item. Any number of threads may use it.
class item_source {
 public:
  virtual ~item_source() = default;
  /// Fills `runs` with those from `first` on, as far as `end`. Returns how many it has filled.
  virtual std::size_t measure(std::size_t first, std::size_t end,
                              std::span<item_run> runs) const = 0;
  virtual void find(std::size_t first, std::size_t count, item_range* on_host) const = 0;
  /// Writes a batch's table, but for the placement in each entry.
  virtual void pack(std::size_t count, const item_range* on_device, std::byte* table) const = 0;
};

struct list_shape {
  std::size_t argument;  ///< Its place among all the arguments.
  std::size_t items;
  access mode;
};

struct item_order {
  job_kind& kind;
  batch_shape shape;
  std::vector<list_shape> lists{};
  std::vector<argument> arguments{};  ///< Those of the lists are empty.
  std::shared_ptr<const item_source> source{};
};

SLUICE_API job* new_item_job(const job_options& options, item_order order);

/// Notes the caller's line, where a parameter pack leaves no room for a default source_site.
struct runtime_at_site {
  runtime_at_site(runtime& given, source_site called_from = source_site::here())
      : gpu(given), site(called_from) {}

  runtime& gpu;
  source_site site;
};

template <class Item>
auto elements_of(Item& item) {
  if constexpr (memory_range<Item>) {
    static_assert(traits_of<Item>::where == place::host || traits_of<Item>::where == place::pinned,
                  "an item of a list is in host memory");
    return std::span(std::data(item), std::size(item));
  } else {
    static_assert(!std::ranges::range<Item>, "an item of a list is contiguous");
    return std::span(&item, 1);
  }
}

template <class Item>
using item_element = typename decltype(detail::elements_of(std::declval<Item&>()))::element_type;

template <class Item, access Mode>
struct borrowed_list
    : span_argument<
          std::conditional_t<writes(Mode), item_element<Item>, const item_element<Item>>> {
  static_assert(!writes(Mode) || !std::is_const_v<item_element<Item>>, "an output cannot be const");
  static constexpr access mode = Mode;

  argument describe() const {
    static_assert(sizeof(Item) == 0, "a list is an argument of sluice::for_each_item only");
    return {};
  }
  item_range range_of(std::size_t index) const {
    const auto bytes = std::as_bytes(detail::elements_of(items[index]));
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
  }

  std::span<Item> items;
};

template <access Mode, class List>
auto borrow_list(List&& list) {
  static_assert(std::ranges::contiguous_range<List>, "a list is a contiguous range on the host");
  static_assert(std::ranges::borrowed_range<List> || !std::ranges::contiguous_range<List>,
                "a list is borrowed, so it is no temporary");
  return borrowed_list<pointee_of<List>, Mode>{{}, {std::data(list), std::size(list)}};
}

template <class Stored>
inline constexpr bool is_list = false;
template <class Item, access Mode>
inline constexpr bool is_list<borrowed_list<Item, Mode>> = true;

template <class Stored>
inline constexpr bool is_common_to_items = false;
template <class T>
inline constexpr bool is_common_to_items<plain_value<T>> = true;
template <class T>
inline constexpr bool is_common_to_items<borrowed_range<T>> = true;
template <class T>
inline constexpr bool is_common_to_items<borrowed_buffer<T>> = true;

inline namespace SLUICE_COMPILER_NAMESPACE {

template <class Kernel, class... Stored>
class typed_item_source final : public item_source {
  static_assert((is_list<Stored> || ...),
                "for_each_item needs a list: sluice::in_each, out_each or inout_each");
  static_assert(((is_list<Stored> || is_common_to_items<Stored>) && ...),
                "beside lists, for_each_item takes plain values and borrowed device memory");

 public:
  template <class... Args>
  explicit typed_item_source(const Kernel& kernel, const Args&... args)
      : kernel_(kernel), stored_(Stored(args)...) {}

  template <class... Args>
  static item_order order(const batched_function<Kernel>& function, const Args&... args) {
    const auto source = std::make_shared<const typed_item_source>(function.kernel, args...);
    item_order made{.kind = shared_kind, .shape = function.shape, .source = source};
    std::apply([&](const Stored&... each) { (add_to(made, each), ...); }, source->stored_);
    return made;
  }

  std::size_t measure(std::size_t first, std::size_t end, std::span<item_run> runs) const override {
    const auto measure_all = [&](const Stored&... each) {
      std::size_t filled = 0;
      for (std::size_t next = first; next < end && filled < runs.size();) {
        const std::size_t start = next++;
        std::size_t sum = 0;
        ((sum = saturating_sum(sum, packed_bytes(each, start))), ...);
        for (; next < end && (is_alike(each, next, start) && ...); ++next) {
          (fetch_after(each, next), ...);
        }
        runs[filled++] = {sum, next - start};
      }
      return filled;
    };
    return std::apply(measure_all, stored_);
  }

  void find(std::size_t first, std::size_t count, item_range* on_host) const override {
    const auto find_all = [&](const Stored&... each) {
      for (std::size_t i = first; i < first + count; ++i) {
        (fetch_after(each, i), ...);
        (find_one(each, i, on_host), ...);
      }
    };
    std::apply(find_all, stored_);
  }

  void pack(std::size_t count, const item_range* on_device, std::byte* table) const override {
    using entry = batch_entry<Kernel, view_of<Stored>...>;
    const auto pack_all = [&](const Stored&... each) {
      for (std::size_t i = 0; i < count; ++i) {
        new (table + i * sizeof(entry)) entry{{}, {{view(each, on_device)}..., kernel_}};
      }
    };
    std::apply(pack_all, stored_);
  }

 private:
  template <class Argument>
  static void add_to(item_order& order, const Argument& stored) {
    if constexpr (is_list<Argument>) {
      order.lists.push_back({order.arguments.size(), stored.items.size(), Argument::mode});
      order.arguments.emplace_back();
    } else {
      order.arguments.push_back(stored.describe());
    }
  }

  // The processor's prefetcher stops at the end of each page of a list (expert.tiny).
  template <class Argument>
  static void fetch_after([[maybe_unused]] const Argument& stored,
                          [[maybe_unused]] std::size_t index) {
    if constexpr (is_list<Argument>) {
      constexpr std::size_t ahead = 128;
      constexpr int second_level = 2;
      if (index + ahead < stored.items.size()) {
        __builtin_prefetch(stored.items.data() + index + ahead, 0, second_level);
      }
    }
  }

  template <class Argument>
  static std::size_t packed_bytes([[maybe_unused]] const Argument& stored,
                                  [[maybe_unused]] std::size_t index) {
    if constexpr (is_list<Argument>) {
      const item_range range = stored.range_of(index);
      return range.is_null_with_size() ? overflowed : round_up(range.bytes, packed_alignment);
    } else {
      return 0;
    }
  }

  template <class Argument>
  static bool is_alike([[maybe_unused]] const Argument& stored, [[maybe_unused]] std::size_t index,
                       [[maybe_unused]] std::size_t model) {
    if constexpr (is_list<Argument>) {
      const item_range range = stored.range_of(index);
      return range.bytes == stored.range_of(model).bytes && range.data != nullptr;
    } else {
      return true;
    }
  }

  template <class Argument>
  static void find_one([[maybe_unused]] const Argument& stored, [[maybe_unused]] std::size_t index,
                       [[maybe_unused]] item_range*& next) {
    if constexpr (is_list<Argument>) *next++ = stored.range_of(index);
  }

  template <class Argument>
  static view_of<Argument> view(const Argument& stored, [[maybe_unused]] const item_range*& next) {
    argument described;
    if constexpr (is_list<Argument>) {
      described.bytes = next->bytes;
      described.on_device = next++->data;
    } else {
      described = stored.describe();
      described.on_device = described.data;
    }
    return stored.view(described);
  }

  static inline job_kind shared_kind = batch_kind<true, Kernel, view_of<Stored>...>(true);

  Kernel kernel_;
  std::tuple<Stored...> stored_;
};

}  // namespace SLUICE_COMPILER_NAMESPACE
}  // namespace sluice::detail
