/* The C API. Its ABI is stable: later versions only add functions, constants, and fields at the end
 * of structs that begin with their size.
 *
 * Any thread may call any function, though not on an object that another is destroying. A function
 * that fails returns its status, sets its output handle to NULL, and leaves a message for
 * sluice_last_error(). Functions that destroy or release accept NULL. */

#ifndef SLUICE_SLUICE_H
#define SLUICE_SLUICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SLUICE_C_API __attribute__((visibility("default")))

/* Errors */

typedef int32_t sluice_status;
enum {
  SLUICE_OK = 0,
  /* These mean what the members of sluice::errc mean, and have their numbers. */
  SLUICE_INVALID_ARGUMENT = 1,
  SLUICE_NO_DEVICE = 2,
  SLUICE_UNSUPPORTED = 3,
  SLUICE_TOO_LARGE = 4,
  SLUICE_OUT_OF_MEMORY = 5,
  SLUICE_LAUNCH_FAILED = 6,
  SLUICE_JOB_THREW = 7,
  SLUICE_CALLBACK_THREW = 8,
  SLUICE_CANCELLED = 9,
  SLUICE_DEPENDENCY_FAILED = 10,
  SLUICE_DEADLINE_EXCEEDED = 11,
  SLUICE_SHUT_DOWN = 12,
  SLUICE_DEVICE_LOST = 13,
  SLUICE_DRIVER_ERROR = 14,
  SLUICE_FORKED = 15,
  SLUICE_NO_THREAD = 16,
  SLUICE_FILE_ERROR = 17,
  /* A wait ran out of time. */
  SLUICE_NOT_READY = -1
};

/* A time limit that never comes. So does any other negative number of seconds. */
#define SLUICE_FOREVER (-1.0)

/* Such as "0.1.0". */
SLUICE_C_API const char* sluice_version(void);
/* Such as "too_large". */
SLUICE_C_API const char* sluice_status_name(sluice_status status);
/* The message of this thread's last failed call, until its next one. Never NULL. */
SLUICE_C_API const char* sluice_last_error(void);
/* The CUresult or cudaError_t behind that failure, or 0. */
SLUICE_C_API int32_t sluice_last_driver_status(void);
/* The errno behind that failure, or 0. */
SLUICE_C_API int32_t sluice_last_errno(void);

/* Runtimes */

typedef struct sluice_runtime sluice_runtime;

enum { SLUICE_BACK_END_AUTOMATIC = 0, SLUICE_BACK_END_CUDA = 1, SLUICE_BACK_END_HOST = 2 };
enum { SLUICE_WAIT_ADAPTIVE = 0, SLUICE_WAIT_SPIN = 1, SLUICE_WAIT_SLEEP = 2 };
enum { SLUICE_SHUTDOWN_DRAIN = 0, SLUICE_SHUTDOWN_CANCEL = 1 };
/* Only with SLUICE_BACK_END_HOST: any host memory may be given as SLUICE_MEMORY_DEVICE, unchecked.
 * So copies can go between files and host memory, or within it. */
enum { SLUICE_RUNTIME_HOST_AS_DEVICE = 1 };

/* As sluice::runtime_options. Set `size` to sizeof the struct; any other field that is 0 has its
 * default. */
typedef struct sluice_runtime_options {
  size_t size;
  int32_t back_end;
  int32_t device;
  void* context; /* A CUcontext. */
  size_t device_budget_bytes;
  size_t pinned_budget_bytes;
  size_t max_jobs;
  uint32_t streams;
  uint32_t workers;
  uint32_t max_threads;
  int32_t wait;
  uint64_t flags;
} sluice_runtime_options;

/* Set `size` to sizeof the struct, and sluice_runtime_describe() fills in the rest. */
typedef struct sluice_runtime_info {
  size_t size;
  int32_t back_end; /* Never SLUICE_BACK_END_AUTOMATIC. */
  int32_t device;
  const char* device_name; /* Lives as long as the runtime. */
  size_t device_live_bytes;
  size_t device_cached_bytes;
  size_t pinned_live_bytes;
  size_t pinned_cached_bytes;
  size_t jobs_in_flight;
  size_t jobs_waiting;
  uint64_t jobs_succeeded;
  uint64_t jobs_failed;
} sluice_runtime_info;

SLUICE_C_API sluice_status sluice_device_count(int32_t back_end, int32_t* count);
SLUICE_C_API sluice_status sluice_device_for_local_rank(int32_t back_end, int32_t* device);
/* As sluice::release_device_in_children(). */
SLUICE_C_API sluice_status sluice_release_device_in_children(void);

/* `options` may be NULL. */
SLUICE_C_API sluice_status sluice_runtime_create(const sluice_runtime_options* options,
                                                 sluice_runtime** runtime);
/* Drains first, unless a shutdown has run out of time. Jobs and buffers may be released before or
 * after. */
SLUICE_C_API void sluice_runtime_destroy(sluice_runtime* runtime);
/* SLUICE_DEADLINE_EXCEEDED if the time ran out. */
SLUICE_C_API sluice_status sluice_runtime_shutdown(sluice_runtime* runtime, int32_t mode,
                                                   double seconds);
/* SLUICE_OK while jobs can run; else SLUICE_DEVICE_LOST, SLUICE_SHUT_DOWN or SLUICE_FORKED. */
SLUICE_C_API sluice_status sluice_runtime_health(sluice_runtime* runtime);
SLUICE_C_API sluice_status sluice_runtime_describe(sluice_runtime* runtime,
                                                   sluice_runtime_info* info);
SLUICE_C_API sluice_status sluice_runtime_trim(sluice_runtime* runtime);

/* Buffers */

typedef struct sluice_buffer sluice_buffer;

enum {
  SLUICE_MEMORY_HOST = 0,
  SLUICE_MEMORY_DEVICE = 1,
  SLUICE_MEMORY_PINNED = 2,
  /* As sluice::file_range, without and with keep_cached(). */
  SLUICE_MEMORY_FILE = 3,
  SLUICE_MEMORY_CACHED_FILE = 4
};

/* Uninitialised memory from a pool: SLUICE_MEMORY_DEVICE or SLUICE_MEMORY_PINNED. */
SLUICE_C_API sluice_status sluice_buffer_create(sluice_runtime* runtime, int32_t kind, size_t bytes,
                                                sluice_buffer** buffer);
/* Never blocks. Jobs that were given the buffer keep its memory until they end. */
SLUICE_C_API void sluice_buffer_destroy(sluice_buffer* buffer);
SLUICE_C_API void* sluice_buffer_data(const sluice_buffer* buffer);
SLUICE_C_API size_t sluice_buffer_size(const sluice_buffer* buffer);

/* Where the bytes of a job or copy begin: `offset` bytes into `buffer`, or into the memory of that
 * `kind` at `pointer`. Give one of the two. Memory at a pointer is borrowed until the job ends.
 * For a file, `pointer` is its path, which is copied, and `offset` counts from the file's start. */
typedef struct sluice_memory {
  sluice_buffer* buffer;
  void* pointer;
  size_t offset;
  int32_t kind; /* Only for a pointer, and not SLUICE_MEMORY_PINNED. */
} sluice_memory;

/* Jobs */

typedef struct sluice_job sluice_job;

enum { SLUICE_JOB_HIGH_PRIORITY = 1, SLUICE_JOB_SHORT = 2 };
enum { SLUICE_COPY_AUTOMATIC = 0, SLUICE_COPY_FASTEST = 1, SLUICE_COPY_LEAST_CPU = 2 };

/* As sluice::job_options. Set `size` to sizeof the struct; any other field may be 0. */
typedef struct sluice_job_options {
  size_t size;
  const char* name;
  sluice_job* const* after; /* Jobs that must succeed first. */
  size_t after_count;
  double timeout_seconds; /* 0 or SLUICE_FOREVER for none. */
  uint32_t flags;
  int32_t copy_policy; /* Only for copies. */
} sluice_job_options;

enum { SLUICE_IN = 1, SLUICE_OUT = 2, SLUICE_INOUT = 3, SLUICE_SCRATCH = 4 };

typedef struct sluice_argument {
  sluice_memory memory; /* Unused for SLUICE_SCRATCH. */
  size_t bytes;
  int32_t access;
} sluice_argument;

/* A 2D or 3D block. A pitch is the bytes from the start of one row, or slice, to the start of the
 * next; 0 means that there is no gap. */
typedef struct sluice_box {
  size_t width_bytes;
  size_t height;
  size_t depth; /* 1 for an image. */
  size_t to_row_pitch;
  size_t to_slice_pitch;
  size_t from_row_pitch;
  size_t from_slice_pitch;
} sluice_box;

/* One of the copies that sluice_copy_list() makes. */
typedef struct sluice_piece {
  sluice_memory to;
  sluice_memory from;
  size_t bytes;
} sluice_piece;

/* Enqueues work on `stream`, a cudaStream_t, with a device pointer for each argument. It returns 0,
 * or the CUDA status of the call that failed: after <<<>>>, return cudaGetLastError(). On the host
 * back end `stream` is NULL, and the function does the work itself before it returns. */
typedef int32_t (*sluice_job_function)(void* stream, void* const* arguments, void* user);
/* `message` is "" for SLUICE_OK, and lasts until the callback returns. */
typedef void (*sluice_job_callback)(sluice_status status, const char* message, void* user);

/* The functions that start a job sleep while a budget is full, and copy `options`, which may be
 * NULL. They fail only for a malformed call; every other failure is the job's. */

SLUICE_C_API sluice_status sluice_submit(sluice_runtime* runtime, const sluice_job_options* options,
                                         sluice_job_function function, void* user,
                                         const sluice_argument* arguments, size_t argument_count,
                                         sluice_job** job);
/* Copies between the device and the host or a file, or within the device, as a job. */
SLUICE_C_API sluice_status sluice_copy(sluice_runtime* runtime, const sluice_job_options* options,
                                       const sluice_memory* to, const sluice_memory* from,
                                       size_t bytes, sluice_job** job);
/* A file's end has no gaps, so its pitches are 0. */
SLUICE_C_API sluice_status sluice_copy_box(sluice_runtime* runtime,
                                           const sluice_job_options* options,
                                           const sluice_memory* to, const sluice_memory* from,
                                           const sluice_box* box, sluice_job** job);
/* Many pieces that go the same way, as one copy. `pieces` is copied. */
SLUICE_C_API sluice_status sluice_copy_list(sluice_runtime* runtime,
                                            const sluice_job_options* options,
                                            const sluice_piece* pieces, size_t piece_count,
                                            sluice_job** job);
/* A job that ends once the caller's cudaEvent_t has completed. */
SLUICE_C_API sluice_status sluice_when_done(sluice_runtime* runtime,
                                            const sluice_job_options* options, void* event,
                                            sluice_job** job);
/* A job that ends once the caller's cudaStream_t is empty. */
SLUICE_C_API sluice_status sluice_when_idle(sluice_runtime* runtime,
                                            const sluice_job_options* options, void* stream,
                                            sluice_job** job);

/* The status that the job ended with, or SLUICE_NOT_READY. 0 seconds polls. */
SLUICE_C_API sluice_status sluice_job_wait(sluice_job* job, double seconds);
/* How many bytes of a copy have arrived, in order, and how many it has in all. Never blocks. */
SLUICE_C_API sluice_status sluice_job_progress(sluice_job* job, size_t* valid_bytes,
                                               size_t* total_bytes);
/* 1 if the job will end as SLUICE_CANCELLED, else 0. */
SLUICE_C_API int32_t sluice_job_cancel(sluice_job* job);
/* Has a worker call `callback` once the job has ended. From here on the caller must keep borrowed
 * memory alive until that call. */
SLUICE_C_API sluice_status sluice_job_then(sluice_job* job, sluice_job_callback callback,
                                           void* user);
/* Waits if the job borrows memory and has no callback; otherwise the job runs on. */
SLUICE_C_API void sluice_job_release(sluice_job* job);

#ifdef __cplusplus
}
#endif

#endif
