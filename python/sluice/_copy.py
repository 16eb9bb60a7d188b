"""copy(), and its future."""

import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Generator
from typing import Any

from . import _c_api as c
from ._arrays import Array
from ._errors import Error
from ._frameworks import blaming, describe
from ._jobs import Job
from ._runtimes import is_exiting


class CopyFuture(concurrent.futures.Future[None]):
    """A copy on its way. It keeps both arrays alive until it ends, so it may be dropped.

    Callbacks of add_done_callback() run on a thread of the library.
    """

    __module__ = "sluice"

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def __await__(self) -> Generator[Any, None, None]:
        """However the wait ends, the copy has ended too, so its arrays may be used again."""
        import asyncio  # Slow to import, and already there if anything awaits.

        try:
            yield from asyncio.wrap_future(self).__await__()
        except asyncio.CancelledError:
            if not self.cancel():
                with contextlib.suppress(Exception):
                    yield from asyncio.wrap_future(self).__await__()
            raise

    def cancel(self) -> bool:
        """Stops the copy unless it is too late. After True, no more bytes are written."""
        if not self.done() and self._job.cancel():
            self._job.wait()
            super().cancel()
        return self.cancelled()

    def progress(self) -> tuple[int, int]:
        """The bytes that have arrived, in order, and how many there are in all."""
        return self._job.progress()

    def _end(self, status: int, message: bytes) -> None:
        self._job.close()
        if status == c.CANCELLED or self.cancelled():
            super().cancel()
            self.set_running_or_notify_cancel()
        elif status == c.OK:
            self.set_result(None)
        else:
            self.set_exception(c.exception_for(status, message))


# The futures whose callback is still to come, by id().
_pending: dict[int, CopyFuture] = {}


def _end_pending(status: int, message: bytes, key: int) -> None:
    try:
        _pending[key]._end(status, message)
    finally:
        del _pending[key]


_on_end = c.Callback(_end_pending)


def _fail_in_child() -> None:
    """The futures stay in `_pending`, since a child must not free its parent's GPU arrays."""
    for future in _pending.values():
        future._condition = threading.Condition()  # One of the parent's threads may have held it.
        if not future.done():
            concurrent.futures.Future.__init__(future)  # Its callbacks are the parent's.
            future.set_exception(Error("the copy belongs to the parent process", "forked"))


os.register_at_fork(after_in_child=_fail_in_child)


def _is_plain_bytes(array: Array) -> bool:
    return array.dtype.name == "uint8" and len(array.shape) == 1


def _check_match(to: Array, source: Array) -> None:
    if not to.is_writable:
        raise ValueError("the target: it is read-only, or requires a gradient")
    if _is_plain_bytes(to) or _is_plain_bytes(source):
        if to.bytes != source.bytes:
            raise ValueError(f"the target has {to.bytes} bytes, and the source {source.bytes}")
    elif to.dtype != source.dtype:
        raise TypeError(f"the target is {to.dtype.name}, and the source {source.dtype.name}")
    elif to.shape != source.shape:
        raise ValueError(f"the target's shape is {to.shape}, and the source's {source.shape}")
    if None not in (to.gpu, source.gpu) and to.gpu != source.gpu:
        raise ValueError(f"the target is on GPU {to.gpu}, and the source on GPU {source.gpu}")


def copy(to: Any, source: Any) -> CopyFuture:
    """Starts to copy `source` into `to`, after the work so far on the framework's current stream.

    Both are contiguous, in host memory or on one GPU, and of one dtype and shape. If either is a
    flat array of bytes, only their sizes must agree. Until the future is done, neither use `to`
    nor change `source`, on the host or on any stream.
    """
    with blaming("the target"):
        target = describe(to)
    with blaming("the source"):
        origin = describe(source)
    _check_match(target, origin)
    gpu = origin.gpu if target.gpu is None else target.gpu

    def end_of(array: Array) -> c.Memory:
        kind = c.MEMORY_DEVICE if array.gpu == gpu else c.MEMORY_HOST
        return c.Memory(pointer=array.address, kind=kind)

    arrays = (target, origin)
    job = Job(arrays)
    future = CopyFuture(job)
    try:
        job.start_copy("copy", gpu, [c.Piece(end_of(target), end_of(origin), target.bytes)], arrays)
    except BaseException:
        job.close()
        raise
    # So that they can be resized as soon as the future is done.
    del target, origin, arrays
    if is_exiting():
        future._end(job.wait(), c.library().sluice_last_error())
    else:
        _pending[id(future)] = future
        c.check(c.library().sluice_job_then(job.handle, _on_end, id(future)))
    return future
