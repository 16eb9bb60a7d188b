#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "sluice/buffer.hpp"
#include "sluice/detail/length_history.hpp"
#include "sluice/detail/standard.hpp"
#include "sluice/job_context.hpp"
#include "sluice/job_forms.hpp"
#include "sluice/job_options.hpp"

// The untyped record of a job, through which the templates and the compiled library meet.

namespace sluice::detail {

class scheduler;
class dispatch;
class task;
class worker_pool;
struct batch_launch;

enum class access : unsigned char { in = 1, out = 2, inout = 3 };

constexpr bool reads(access mode) { return mode != access::out; }
constexpr bool writes(access mode) { return mode != access::in; }

/// Where an argument's memory is.
enum class place : unsigned char {
  value,           ///< Nowhere: a plain value.
  host,            ///< Host memory, pageable for all that its type tells.
  pinned,          ///< A host_buffer.
  device,          ///< A device_buffer.
  foreign_device,  ///< Device memory whose life the job cannot prolong.
  scratch,
  managed,          ///< A managed_buffer.
  foreign_managed,  ///< A managed_span.
  file,             ///< The argument's `data` is a file_range.
};

constexpr bool is_managed(place where) {
  return where == place::managed || where == place::foreign_managed;
}

/// How an argument gets to the GPU and back.
enum class route : unsigned char {
  none,     ///< It is there already, or empty.
  staged,   ///< Through the dispatch's pinned slab.
  direct,   ///< Pinned: one driver copy on the job's stream.
  bulk,     ///< Through the mover, which shares the link fairly.
  scratch,  ///< Device memory only.
};

/// The shape of a host_view, whose rows are packed on their way to the GPU.
struct row_gaps {
  std::size_t width_bytes = 0;
  std::size_t rows = 0;
  std::size_t slices = 0;
  std::size_t row_pitch = 0;
  std::size_t slice_pitch = 0;
};

struct argument {
  void* data = nullptr;
  std::size_t bytes = 0;
  access mode = access::in;
  place where = place::value;
  bool is_new = false;  ///< Made once the job is admitted.
  device_id device = any_device;
  bool stays_on_device = false;  ///< Managed memory that is not prefetched back.
  bool is_owned = false;         ///< Nobody else can see it while the job has it.
  bool is_raw_pointer = false;   ///< Only the driver can tell whether it is host memory.
  /// Not 0 for an output that is **counted**: the kernel says how many elements it has written.
  std::uint32_t counted_element_bytes = 0;
  const row_gaps* gaps = nullptr;  ///< Lasts until the job is concluded.

  // Set by the runtime.
  route way = route::none;
  std::size_t offset = 0;
  void* on_device = nullptr;
  std::size_t count_offset = 0;  ///< In the slab.
  void* count_on_device = nullptr;
};

/// Makes a job's new buffers out of the budget that it was admitted with.
class output_source {
 public:
  virtual block take(memory_kind kind, std::size_t bytes) = 0;

 protected:
  ~output_source() = default;
};

/// What the runtime has learnt of one kind of job. These are only hints, so all access is relaxed.
struct kind_history {
  length_history lengths;
  std::atomic<std::int32_t> quick_runs{0};
  std::atomic<bool> has_run{false};
  /// The most that a job submitted by such a job's function has needed.
  std::atomic<std::size_t> nested_device_bytes{0};
  std::atomic<std::size_t> nested_pinned_bytes{0};
};

enum class job_form : unsigned char {
  launched,  ///< Its function enqueues work on a stream.
  batch,
  custom,  ///< It drives itself once admitted, as a copy does.
};

/// One for each combination of function and argument types.
struct job_kind {
  job_form form = job_form::launched;
  unsigned stages = 1;
  bool is_replayed = false;
  bool takes_rows = false;  ///< Its function is a dynamic_batch().
  /// Whether job::conclude() runs no destructor of the user's, and so cannot block.
  bool ends_without_user_code = false;
  /// cudaGetLastError and cudaPeekAtLastError of the CUDA runtime that the job's code uses.
  int (*take_last_error)() = nullptr;
  int (*peek_last_error)() = nullptr;

  std::size_t entry_bytes = 0;
  void (*launch_batch)(const batch_launch&) = nullptr;  ///< Null unless built by nvcc.
  /// For for_each_item(): how many blocks all its launches should have on the current GPU, if each
  /// takes several jobs. 0 if that loop takes more registers than a block has.
  unsigned (*striding_blocks)(batch_shape) = nullptr;
  void (*run_entry_on_host)(const void* entry, void* shared, std::size_t shared_bytes) = nullptr;

  alignas(64) kind_history history{};
};

/// Told once that a job has ended. It then disposes of itself.
class listener {
 public:
  explicit listener(bool user_code) : runs_user_code(user_code) {}
  virtual void notify() noexcept = 0;
  /// Only the job's finish is left. Returns whether a thread that waits for the job is expected to
  /// do that, in which case the dispatch has been scheduled for it.
  virtual bool expect_finish(task& /*finishing*/, worker_pool& /*workers*/) noexcept {
    return false;
  }

  listener* next = nullptr;
  const bool runs_user_code;

 protected:
  ~listener() = default;
};

class SLUICE_API job {
 public:
  job(job_kind& of_kind, const job_options& options);
  job(const job&) = delete;
  job& operator=(const job&) = delete;
  virtual ~job();

  /// Fills `arguments`, once the jobs in `after` have succeeded.
  virtual void describe() {}
  /// Fills their places and sizes, as far as those can be foreseen before then.
  virtual void describe_ahead() {}
  /// Makes the arguments that are new.
  virtual void provide(output_source& /*source*/) {}
  /// Calls the function and returns its CUDA status. `given` stands in for `arguments`.
  virtual int invoke(unsigned /*stage*/, job_context /*context*/, const argument* /*given*/) {
    return 0;
  }
  /// Appends the bytes of the function and of the plain arguments, for a kind that is replayed or
  /// takes rows.
  virtual void write_identity(std::string& /*identity*/) {}
  /// For a kind that takes rows.
  virtual dynamic_batch_options row_options() const { return {}; }
  /// Makes an argument that is counted hold `count` elements, and sets its `data`.
  virtual void fit_counted(std::size_t /*argument*/, std::size_t /*count*/) {}
  /// Writes the job's part of its entry in a batch's table.
  virtual void pack(void* /*entry*/) const {}
  /// Keeps the results if it succeeded, and destroys the function and arguments. Called once.
  virtual void conclude(bool succeeded) noexcept = 0;

  /// The bit of `state` that publishes `failure` and the result.
  static constexpr std::uint32_t done = 1;
  bool is_done() const noexcept { return (state.load(std::memory_order_acquire) & done) != 0; }

  /// Adds to `inherited` those of `after`, from that one on, that borrow.
  void inherit_borrowers(std::size_t first);

  /// Has `who` notified once the job has ended: never on this thread if it runs user code, unless
  /// the runtime is gone.
  void listen(listener& who) noexcept;
  /// Reports the exception that is being handled as thrown by this job's callback.
  void report_callback_error() const noexcept;

  std::atomic<std::uint32_t> state{0};
  std::atomic<std::uint32_t> references{1};
  std::atomic<listener*> listeners{nullptr};
  std::atomic<dispatch*> current_dispatch{nullptr};
  std::exception_ptr failure;
  std::span<argument> arguments;

  // Constant once submitted.
  job_kind* kind;
  shared_owner<scheduler> owner;
  std::chrono::steady_clock::time_point deadline;
  batch_shape shape;
  priority urgency;
  bool is_short;
  bool is_zero_copy;
  bool borrows = false;  ///< Dropping its future must wait.
  /// How many job functions, one within the other, have submitted it or wait for it. It only rises.
  std::atomic<unsigned> nesting{0};
  std::size_t result_bytes = 0;  ///< Of the ranges and buffers that it will return.
  source_site site;
  std::string name;

  /// Emptied when the job starts to wait for them.
  std::vector<job_handle> after;
  /// Those of them that borrow and whose futures it has taken over. It cannot end before they do.
  std::vector<job_handle> inherited;
};

template <class T>
class job_of : public job {
 public:
  using job::job;

  std::optional<T> value;
};

template <>
class job_of<void> : public job {
 public:
  using job::job;
};

/// Returns what a job function returned if it is a cudaError_t or a CUresult. For another library's
/// status, whose numbers mean something else, it throws. `signature` is cuda_status_of's.
SLUICE_API int as_cuda_status(int value, const char* signature);

// The type is told by its name, since these headers include none of CUDA's.
template <class Status>
int cuda_status_of(Status returned) {
  const int value = static_cast<int>(returned);
  return value == 0 ? 0 : as_cuda_status(value, __PRETTY_FUNCTION__);
}

}  // namespace sluice::detail
