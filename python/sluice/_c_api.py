"""The part of <sluice/sluice.h> that the package uses. Every call releases the GIL."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_double, c_int32, c_size_t, c_uint32, c_void_p

from ._errors import Error
from ._prefix import installed

OK, NOT_READY = 0, -1
INVALID_ARGUMENT, OUT_OF_MEMORY, CANCELLED, FILE_ERROR = 1, 5, 9, 17
BACK_END_CUDA, BACK_END_HOST = 1, 2
RUNTIME_HOST_AS_DEVICE = 1
MEMORY_HOST, MEMORY_DEVICE, MEMORY_FILE, MEMORY_CACHED_FILE = 0, 1, 3, 4
SHUTDOWN_DRAIN, SHUTDOWN_CANCEL = 0, 1
STREAM_LEGACY = 1  # cudaStreamLegacy, which DLPack numbers alike.


class RuntimeOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("back_end", c_int32),
        ("device", c_int32),
        ("context", c_void_p),
        ("device_budget_bytes", c_size_t),
        ("pinned_budget_bytes", c_size_t),
        ("max_jobs", c_size_t),
        ("streams", c_uint32),
        ("workers", c_uint32),
        ("max_threads", c_uint32),
        ("wait", c_int32),
        ("flags", ctypes.c_uint64),
    )


class JobOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("after", POINTER(c_void_p)),
        ("after_count", c_size_t),
        ("timeout_seconds", c_double),
        ("flags", c_uint32),
        ("copy_policy", c_int32),
    )


class Memory(ctypes.Structure):
    _fields_ = (
        ("buffer", c_void_p),
        ("pointer", c_char_p),  # Takes an address, or a path that the structure keeps alive.
        ("offset", c_size_t),
        ("kind", c_int32),
    )


class Piece(ctypes.Structure):
    _fields_ = (("to", Memory), ("source", Memory), ("bytes", c_size_t))


Callback = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(installed("lib/libsluice.so.0"))
    status, handle, new_handle = c_int32, c_void_p, POINTER(c_void_p)
    options, count = POINTER(JobOptions), POINTER(c_size_t)
    signatures: dict[str, tuple[type | None, list[type]]] = {
        "status_name": (c_char_p, [status]),
        "last_error": (c_char_p, []),
        "last_errno": (c_int32, []),
        "runtime_create": (status, [POINTER(RuntimeOptions), new_handle]),
        "runtime_shutdown": (status, [handle, c_int32, c_double]),
        "copy_list": (status, [handle, options, POINTER(Piece), c_size_t, new_handle]),
        "when_done": (status, [handle, options, c_void_p, new_handle]),
        "when_idle": (status, [handle, options, c_void_p, new_handle]),
        "job_wait": (status, [handle, c_double]),
        "job_progress": (status, [handle, count, count]),
        "job_cancel": (c_int32, [handle]),
        "job_then": (status, [handle, Callback, c_void_p]),
        "job_release": (None, [handle]),
    }
    for name, (result, parameters) in signatures.items():
        function = getattr(loaded, f"sluice_{name}")
        function.restype, function.argtypes = result, parameters
    return loaded


def exception_for(status: int, message: bytes, errno: int = 0) -> Exception:
    text = message.decode(errors="replace")
    if status == INVALID_ARGUMENT:
        return ValueError(text)
    if status == OUT_OF_MEMORY:
        return MemoryError(text)
    if status == FILE_ERROR:
        return OSError(errno, text) if errno else OSError(text)
    return Error(text, library().sluice_status_name(status).decode())


def check(status: int) -> None:
    """Raises what this thread's last call failed with, if it did."""
    if status != OK:
        raise exception_for(status, library().sluice_last_error(), library().sluice_last_errno())
