"""A runtime for each GPU and one for host memory, each made when first needed."""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Iterator
from ctypes import byref, c_void_p, sizeof

from . import _c_api as c

EXIT_GRACE_SECONDS = 10.0
# Only jobs that launch kernels take one of these streams, and the package has none.
_STREAMS = 8

_lock = threading.Lock()  # Guards the three below.
_runtimes: dict[int | None, c_void_p] = {}
_is_exiting = False
_delays: set[threading.Event] = set()


def runtime_for(gpu: int | None) -> c_void_p:
    """None is the host back end, to which any host memory can be given as device memory."""
    with _lock:
        if gpu not in _runtimes:
            options = c.RuntimeOptions(
                size=sizeof(c.RuntimeOptions),
                back_end=c.BACK_END_HOST if gpu is None else c.BACK_END_CUDA,
                device=gpu or 0,
                streams=_STREAMS,
                flags=c.RUNTIME_HOST_AS_DEVICE if gpu is None else 0,
            )
            made = c_void_p()
            c.check(c.library().sluice_runtime_create(options, byref(made)))
            _runtimes[gpu] = made
        return _runtimes[gpu]


def is_exiting() -> bool:
    """From then on, no thread of the library may be made to call Python."""
    return _is_exiting


@contextlib.contextmanager
def delaying_exit() -> Iterator[None]:
    """Lets a daemon thread finish the block, or clean up once its copies are cancelled."""
    ended = threading.Event()
    try:
        with _lock:
            _delays.add(ended)
        yield
    finally:
        ended.set()
        with _lock:
            _delays.discard(ended)


@atexit.register
def _finish() -> None:
    """Sees every callback return while the interpreter is whole.

    The runtimes are not destroyed, since a daemon thread may be inside one. An exit handler that
    runs later gets new ones.
    """
    global _is_exiting
    with _lock:
        _is_exiting = True
        runtimes = list(_runtimes.values())
        _runtimes.clear()
        delays = list(_delays)
    for runtime in runtimes:
        for mode in (c.SHUTDOWN_DRAIN, c.SHUTDOWN_CANCEL):
            c.library().sluice_runtime_shutdown(runtime, mode, EXIT_GRACE_SECONDS)
    deadline = time.monotonic() + EXIT_GRACE_SECONDS
    for ended in delays:
        ended.wait(deadline - time.monotonic())


def _forget_in_child() -> None:
    global _lock
    _lock = threading.Lock()
    _runtimes.clear()
    _delays.clear()


os.register_at_fork(after_in_child=_forget_in_child)
