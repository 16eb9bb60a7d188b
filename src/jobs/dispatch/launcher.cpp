#include "jobs/dispatch/launcher.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "jobs/common/exit_watch.hpp"
#include "jobs/common/thread_role.hpp"
#include "jobs/dispatch/managed_arguments.hpp"
#include "jobs/dispatch/mapping_policy.hpp"
#include "system/failure.hpp"

namespace sluice::detail {
namespace {

bool is_fetched(const job_group::member& one) { return is_fetched_by_kernel(one.placement); }

void set_address(argument& each, std::byte* base) {
  each.on_device = each.way != route::none ? base + each.offset
                   : each.bytes != 0       ? each.data
                                           : nullptr;
}

bool suits_mapping(const job_group& jobs, std::size_t most_bytes) {
  if (jobs.kind().is_replayed || jobs.has_rows() || jobs.has_counted()) return false;
  return jobs.are_all_zero_copy() ||
         (jobs.is_all_in_slab() && jobs.layout().data_bytes() <= most_bytes &&
          has_proved_quick(jobs.kind().history, jobs.are_all_short()));
}

bool has_stage_left(const job_group::member& one) {
  return one.has_started() && !one.failure && one.stage < one.record->kind->stages;
}

}  // namespace

error launch_error(device_context& device, int code) {
  return device.call_failed(static_cast<status>(code), "its launch", errc::launch_failed);
}

bool has_thread_error(const device_context& device, const job_kind& kind) {
  return device.on_gpu() && kind.peek_last_error() != 0;
}

std::optional<error> launch_batch_kernel(device_context& device, const job_kind& kind,
                                         const batch_launch& batch, const std::string& name) {
  if (!name.empty()) device.driver().push_range(name.c_str());
  kind.launch_batch(batch);
  if (!name.empty()) device.driver().pop_range();
  const int code = kind.take_last_error();
  return code != 0 ? std::optional(launch_error(device, code)) : std::nullopt;
}

void launcher::enqueue_uploads(stream_slot& slot) {
  slot_ = &slot;
  is_download_enqueued_ = false;
  rows_ = 1;
  choose_addresses();
  try {
    if (jobs_.has_rows()) join_rows();
    if (jobs_.kind().is_replayed) find_graph();
  } catch (...) {
    jobs_.fail(current_error(errc::out_of_memory));
  }
  const auto upload = [this](slab_extent part) {
    enqueue_copy(jobs_.on_device() + part.offset, jobs_.pinned() + part.offset, part.bytes);
  };
  if (copies_slab() && jobs_.has_rows()) {
    for (const argument& each : all_rows_) {
      if (each.way == route::staged && reads(each.mode)) upload({each.offset, each.bytes});
    }
  } else if (copies_slab()) {
    upload(jobs_.layout().upload());
  }
  if (jobs_.is_all_in_slab()) return;
  for (const job_group::member& each : jobs_.members()) {
    if (!each.has_started() || jobs_.has_failed()) continue;
    note(fetch_managed(services_.device, each.record->arguments, slot.stream), "a prefetch");
  }
  if (jobs_.is_shared()) return;
  for (const argument& each : jobs_.arguments()) {
    if (each.way == route::direct && reads(each.mode)) {
      enqueue_copy(each.on_device, each.data, each.bytes);
    }
  }
}

void launcher::choose_addresses() {
  const job_kind& kind = jobs_.kind();
  const bool is_batch = kind.form == job_form::batch;
  is_mapped_ = is_batch
                   ? services_.device.on_gpu() && std::ranges::all_of(jobs_.members(), is_fetched)
                   : suits_mapping(jobs_, services_.options.mapped_job_bytes);
  if (jobs_.has_rows()) return;
  // A batch kernel copies mapped data to the device's slab before it works on it.
  std::byte* const slab = is_mapped_ && !is_batch ? jobs_.pinned() : jobs_.on_device();
  std::byte* table_entry = jobs_.pinned() + jobs_.layout().table_offset();
  for (job_group::member& each : jobs_.members()) {
    if (!each.has_started()) continue;
    for (argument& one : each.record->arguments) {
      set_address(one, one.way == route::staged ? slab : jobs_.on_device());
      if (one.counted_element_bytes != 0) one.count_on_device = slab + one.count_offset;
    }
    if (!is_batch) continue;
    if (is_mapped_ && jobs_.is_shared()) put_outputs_over_inputs(each.placement);
    each.record->pack(table_entry);
    std::memcpy(table_entry, &each.placement, sizeof(slab_placement));
    table_entry += kind.entry_bytes;
  }
}

// The first row lies at the start of each argument's section, even if its job was cancelled.
void launcher::join_rows() {
  const std::size_t rows = jobs_.members().size();
  rows_ = padded_rows(rows, first_started().row_options().pad_to, jobs_.row_capacity());
  all_rows_.assign(jobs_.arguments().begin(), jobs_.arguments().end());
  for (argument& each : all_rows_) {
    set_address(each, jobs_.on_device());
    if (each.way == route::staged && reads(each.mode)) {
      std::memset(jobs_.pinned() + each.offset + rows * each.bytes, 0, (rows_ - rows) * each.bytes);
    }
    if (each.way != route::none) each.bytes *= rows_;
  }
}

void launcher::find_graph() {
  const auto call = [this](const argument* arguments) {
    if (services_.device.on_gpu()) jobs_.kind().take_last_error();
    return call_function(first_started(), 0, arguments);
  };
  replayer_.prepare(first_started(), rows_, given(), slot_->stream, call);
}

bool launcher::copies_slab() const {
  return !is_mapped_ && (replayer_.graph() == nullptr || !replayer_.graph()->has_own_copies());
}

std::span<argument> launcher::given() { return jobs_.has_rows() ? all_rows_ : jobs_.arguments(); }

job& launcher::first_started() const {
  return *std::ranges::find_if(jobs_.members(), &job_group::member::has_started)->record;
}

job_resources& launcher::resources() {
  captured_graph* const capturing = replayer_.capturing();
  return capturing != nullptr ? capturing->resources() : resources_;
}

void launcher::enqueue_stage() {
  if (jobs_.has_failed()) return;
  job_kind& kind = jobs_.kind();
  // A callback may have left an error behind on this thread.
  if (services_.device.on_gpu()) kind.take_last_error();
  if (kind.form == job_form::batch) {
    launch_batch();
  } else {
    jobs_.has_rows() || replayer_.graph() != nullptr ? enqueue_once_for_all()
                                                     : call_each_function();
    if (!has_stages_left()) resources_.end_enqueuing();
  }
  note_launch_of(kind);
}

bool launcher::has_stages_left() const {
  return jobs_.kind().form != job_form::batch && !jobs_.has_failed() &&
         std::ranges::any_of(jobs_.members(), has_stage_left);
}

void launcher::call_each_function() {
  for (job_group::member& each : jobs_.members()) {
    if (!has_stage_left(each)) continue;
    job& record = *each.record;
    if (const auto failure = call_function(record, each.stage, record.arguments.data())) {
      job_group::fail(each, *failure);
    }
    if (!is_repeat_asked_) ++each.stage;
    if (jobs_.is_shared()) worker_pool::show_progress();
  }
}

void launcher::enqueue_once_for_all() {
  job& first = first_started();
  if (captured_graph* const graph = replayer_.graph()) {
    if (!first.name.empty()) services_.device.driver().push_range(first.name.c_str());
    note(graph->launch(given(), jobs_.pinned(), slot_->stream), "the launch of its graph");
    if (!first.name.empty()) services_.device.driver().pop_range();
  } else if (const auto failure = call_function(first, 0, given().data())) {
    jobs_.fail(*failure);
  } else if (is_repeat_asked_) {
    return;
  }
  for (job_group::member& each : jobs_.members()) ++each.stage;
}

std::optional<error> launcher::call_function(job& record, unsigned stage,
                                             const argument* arguments) noexcept {
  driver& gpu = services_.device.driver();
  if (!record.name.empty()) gpu.push_range(record.name.c_str());
  is_repeat_asked_ = false;
  std::optional<error> failure;
  int code = 0;
  try {
    const function_scope inside(record, jobs_.held());
    code = record.invoke(stage, job_context(*this), arguments);
  } catch (...) {
    failure = current_error(errc::job_threw, "its function threw: ");
  }
  const int last_error = services_.device.on_gpu() ? record.kind->take_last_error() : 0;
  if (code == 0 && static_cast<status>(last_error) != status::not_ready) code = last_error;
  if (code != 0 && (!failure || poisons_context(static_cast<status>(code)))) {
    failure = launch_error(services_.device, code);
  }
  if (!record.name.empty()) gpu.pop_range();
  return failure;
}

void launcher::launch_batch() {
  driver& gpu = services_.device.driver();
  std::byte* const mapped = is_mapped_ ? jobs_.pinned() : nullptr;
  std::byte* const table =
      (is_mapped_ ? mapped : jobs_.on_device()) + jobs_.layout().table_offset();
  if (!services_.device.on_gpu()) {
    const auto run = [this, table] { run_batch_on_host(table); };
    return note(without_throwing([&] { return gpu.enqueue_on_host(slot_->stream, run); }),
                "its launch");
  }
  const auto count = static_cast<unsigned>(
      std::ranges::count_if(jobs_.members(), &job_group::member::has_started));
  const batch_launch batch{table, mapped, jobs_.on_device(), count, jobs_.shape(), slot_->stream};
  const std::string& name = jobs_.members().front().record->name;
  if (const auto failure = launch_batch_kernel(services_.device, jobs_.kind(), batch, name)) {
    jobs_.fail(*failure);
  }
}

// On the host stream's thread, so it must not read what abandon() writes meanwhile.
void launcher::run_batch_on_host(const std::byte* table) {
  const std::size_t shared_bytes = jobs_.shape().shared_bytes;
  std::vector<std::max_align_t> shared;
  for (job_group::member& each : jobs_.members()) {
    if ((each.record->state.load(std::memory_order_relaxed) & job_state::started) == 0) continue;
    try {
      shared.resize(shared_bytes / sizeof(std::max_align_t) + 1);
      jobs_.kind().run_entry_on_host(table, shared.data(), shared_bytes);
    } catch (...) {
      job_group::fail(each, current_error(errc::job_threw, "its kernel threw: "));
    }
    table += jobs_.kind().entry_bytes;
  }
}

std::size_t launcher::enqueue_downloads() {
  if (std::exchange(is_download_enqueued_, true) || jobs_.has_failed()) return 0;
  // Only a launched job's failure is known by now: a batch kernel on the host may still be running.
  const bool is_launched = jobs_.kind().form == job_form::launched;
  if (!jobs_.is_shared() && is_launched && jobs_.members().front().failure) return 0;
  std::size_t total = 0;
  const auto download = [&](void* to, std::size_t offset, std::size_t bytes) {
    enqueue_copy(to, jobs_.on_device() + offset, bytes);
    total += bytes;
  };
  if (copies_slab() && jobs_.has_rows()) {
    for (const argument& each : all_rows_) {
      if (each.way != route::staged || !writes(each.mode)) continue;
      download(jobs_.pinned() + each.offset, each.offset, each.bytes);
    }
  } else if (copies_slab()) {
    slab_extent inout = jobs_.layout().inout();
    slab_extent out = jobs_.layout().out();
    if (inout.offset + inout.bytes == out.offset) inout.bytes += std::exchange(out.bytes, 0);
    download(jobs_.pinned() + inout.offset, inout.offset, inout.bytes);
    download(jobs_.pinned() + out.offset, out.offset, out.bytes);
  }
  if (jobs_.is_all_in_slab()) return total;
  for (const job_group::member& each : jobs_.members()) {
    if (!each.has_started() || jobs_.has_failed()) continue;
    note(return_managed(services_.device, each.record->arguments, slot_->stream, total),
         "a prefetch");
  }
  if (jobs_.is_shared()) return total;
  for (const argument& each : jobs_.arguments()) {
    if (each.way == route::direct && writes(each.mode))
      download(each.data, each.offset, each.bytes);
  }
  return total;
}

void launcher::collect_results() {
  if (replayer_.graph() == nullptr || jobs_.has_failed()) return;
  replayer_.graph()->collect(given(), jobs_.pinned());
}

void launcher::release_resources() noexcept {
  replayer_.release();
  resources_.clear();
}

void launcher::enqueue_copy(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0 || jobs_.has_failed()) return;
  note(services_.device.driver().copy(to, from, bytes, slot_->stream), "a copy");
}

void launcher::note(status result, const char* doing) {
  if (result != status::ok) jobs_.fail(services_.device.call_failed(result, doing));
}

}  // namespace sluice::detail
