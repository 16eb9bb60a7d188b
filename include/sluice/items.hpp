#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "sluice/detail/item_source.hpp"
#include "sluice/runtime.hpp"

// One job that runs a batch kernel over many small items.

namespace sluice {

/// These three borrow a **list**: a contiguous range with an element for each item, such as a
/// std::vector of vectors or of std::spans. The kernel gets a span of that element's host memory.
/// For an element that is no range, it gets a span of one.
template <class List>
[[nodiscard]] auto in_each(List&& list) {
  return detail::borrow_list<detail::access::in>(std::forward<List>(list));
}
template <class List>
[[nodiscard]] auto inout_each(List&& list) {
  return detail::borrow_list<detail::access::inout>(std::forward<List>(list));
}
template <class List>
[[nodiscard]] auto out_each(List&& list) {
  return detail::borrow_list<detail::access::out>(std::forward<List>(list));
}

/// Runs the kernel once for each item of the lists, which are equally long. The other arguments are
/// common to all items: plain values, and borrowed device_buffers and device_spans. Items run in no
/// given order, so what one writes must not overlap what another reads or writes.
///
/// It is all one job, which runtime_options::transfer_threads threads take through in batches. A
/// cancellation or deadline takes effect between batches.
template <class Kernel, class... Args>
future<void> for_each_item(runtime& gpu, const job_options& options,
                           const batched_function<Kernel>& function, const Args&... args) {
  using source = detail::typed_item_source<Kernel, detail::stored_argument<Args>...>;
  return future<void>(
      detail::submit_job(gpu, detail::new_item_job(options, source::order(function, args...))));
}

/// for_each_item() with default job options.
template <class Kernel, class... Args>
future<void> for_each_item(detail::runtime_at_site at, const batched_function<Kernel>& function,
                           const Args&... args) {
  return sluice::for_each_item(at.gpu, job_options({}, at.site), function, args...);
}

/// How many items of a for_each_item() job, from the first on, have their results in place. Any
/// thread may ask at any time. Throws errc::invalid_argument for another kind of job.
SLUICE_API std::size_t items_done(const job_handle& job);

}  // namespace sluice
