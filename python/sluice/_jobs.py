"""The library's jobs, each with the Python objects whose memory it borrows."""

from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_void_p, sizeof

from . import _c_api as c
from ._arrays import Array
from ._frameworks import events_before
from ._runtimes import runtime_for

# Python handles a signal only between two calls, so no wait is longer than this.
_WAIT_SLICE_SECONDS = 0.05


class Job:
    def __init__(self, borrowed: object) -> None:
        self.handle = c_void_p()
        self._library = c.library()
        self._borrowed = borrowed
        self._after: list[Job] = []

    def __del__(self) -> None:
        # A second Ctrl-C may have cut close() short, and the job must end before `_borrowed` goes.
        if self.handle:
            self._library.sluice_job_cancel(self.handle)
            self._library.sluice_job_wait(self.handle, -1.0)
            self._library.sluice_job_release(self.handle)

    def start_copy(
        self, name: str, gpu: int | None, pieces: Sequence[c.Piece], arrays: Sequence[Array]
    ) -> None:
        """The copy begins after the work that is queued for the arrays by now."""
        runtime = runtime_for(gpu)
        for event in events_before(arrays):
            gate = Job(event)
            self._after.append(gate)
            if event is None:
                start, awaited = self._library.sluice_when_idle, c.STREAM_LEGACY
            else:
                start, awaited = self._library.sluice_when_done, event.handle
            c.check(start(runtime, None, awaited, byref(gate.handle)))
        options = c.JobOptions(
            size=sizeof(c.JobOptions),
            name=name.encode(),
            after=(c_void_p * len(self._after))(*(gate.handle for gate in self._after)),
            after_count=len(self._after),
        )
        listed = (c.Piece * len(pieces))(*pieces)
        c.check(
            self._library.sluice_copy_list(
                runtime, options, listed, len(pieces), byref(self.handle)
            )
        )

    def wait(self, meanwhile: Callable[[], None] = lambda: None) -> int:
        """Returns the status that the job ended with."""
        while True:
            status: int = self._library.sluice_job_wait(self.handle, _WAIT_SLICE_SECONDS)
            if status != c.NOT_READY:
                return status
            meanwhile()

    def progress(self) -> tuple[int, int]:
        valid, total = c_size_t(), c_size_t()
        self._library.sluice_job_progress(self.handle, byref(valid), byref(total))
        return valid.value, total.value

    def cancel(self) -> bool:
        return bool(self._library.sluice_job_cancel(self.handle))

    def close(self) -> None:
        """Stops the job if it still runs, and lets go of what it borrowed."""
        if self.handle:
            self.cancel()
            self.wait()
        for gate in self._after:
            gate.close()
        self._borrowed = None
