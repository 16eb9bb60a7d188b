#include <string>
#include <utility>

#include "c_api/handles.hpp"

using namespace sluice;
using namespace sluice::c_api;

namespace {

detail::copy_end adopt(detail::copy_order& order, const sluice_memory& memory, extent shape,
                       pitch given, const std::string& name) {
  const pitch steps = detail::filled_in(given, shape, 1);
  const std::size_t reach = detail::reach_bytes(shape, steps, 1);
  if (reach == detail::overflowed) reject("the size of the copy overflows");
  if (const std::optional<file_range> file = as_file(memory, reach, name)) {
    if (steps != detail::filled_in({}, shape, 1)) reject(name + " is a file, and can have no gaps");
    return detail::adopt_file(order, *file, shape);
  }
  located found = locate(memory, reach, name);
  order.borrows = order.borrows || memory.buffer == nullptr;
  order.kept.push_back(std::move(found.kept.memory));
  return {found.data, shape, steps, detail::is_on_device(found.where)};
}

void add_box(detail::copy_order& order, const sluice_memory& to, const sluice_memory& from,
             const sluice_box& box, const std::string& label = {}) {
  const extent shape{box.width_bytes, box.height, box.depth};
  const detail::copy_piece piece{
      adopt(order, to, shape, {box.to_row_pitch, box.to_slice_pitch}, label + "to"),
      adopt(order, from, shape, {box.from_row_pitch, box.from_slice_pitch}, label + "from")};
  if (!piece.to.is_on_device && !piece.from.is_on_device) {
    reject("one end of a copy must be device memory");
  }
  order.pieces.push_back(piece);
}

/// Starts a copy of the pieces that `fill` adds.
template <class Fill>
sluice_status start_copy(sluice_runtime* runtime, const sluice_job_options* options,
                         sluice_job** job, const Fill& fill) {
  return start_job(runtime, options, job, [&](sluice::runtime& gpu, const job_options& how) {
    const copy_policy policy =
        enumerator(read_job_options(options).copy_policy, copy_policy::least_cpu, "copy_policy");
    detail::copy_order order;
    fill(order);
    return detail::submit_copy(gpu, how, std::move(order), policy);
  });
}

}  // namespace

sluice_status sluice_copy_box(sluice_runtime* runtime, const sluice_job_options* options,
                              const sluice_memory* to, const sluice_memory* from,
                              const sluice_box* box, sluice_job** job) {
  return start_copy(runtime, options, job, [&](detail::copy_order& order) {
    add_box(order, required(to, "to"), required(from, "from"), required(box, "box"));
  });
}

sluice_status sluice_copy_list(sluice_runtime* runtime, const sluice_job_options* options,
                               const sluice_piece* pieces, size_t piece_count, sluice_job** job) {
  return start_copy(runtime, options, job, [&](detail::copy_order& order) {
    if (piece_count != 0) required(pieces, "pieces");
    for (std::size_t i = 0; i < piece_count; ++i) {
      add_box(order, pieces[i].to, pieces[i].from,
              {.width_bytes = pieces[i].bytes, .height = 1, .depth = 1},
              "pieces[" + std::to_string(i) + "].");
    }
  });
}

sluice_status sluice_copy(sluice_runtime* runtime, const sluice_job_options* options,
                          const sluice_memory* to, const sluice_memory* from, size_t bytes,
                          sluice_job** job) {
  const sluice_box flat{.width_bytes = bytes, .height = 1, .depth = 1};
  return sluice_copy_box(runtime, options, to, from, &flat, job);
}

sluice_status sluice_job_progress(sluice_job* job, size_t* valid_bytes, size_t* total_bytes) {
  return guarded([&] {
    const copy_progress now = progress_of(required(job, "job").handle);
    required(valid_bytes, "valid_bytes") = now.valid_bytes;
    required(total_bytes, "total_bytes") = now.total_bytes;
  });
}
