"""Moves arrays to or from their places in files, with one copy list for each device."""

import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from . import _c_api as c
from ._arrays import Array
from ._jobs import Job
from ._progress import Progress, reporting


class Placed(NamedTuple):
    array: Array
    path: str
    offset: int


def absolute(path: str | os.PathLike[str]) -> str:
    """The library opens a file later, and by then the working folder may be another."""
    name = os.fsdecode(path)
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def read(placed: Sequence[Placed], progress: Progress, keep_cached: bool) -> None:
    _move(placed, progress, c.MEMORY_CACHED_FILE if keep_cached else c.MEMORY_FILE, is_read=True)


def write(placed: Sequence[Placed], progress: Progress) -> None:
    _move(placed, progress, c.MEMORY_FILE, is_read=False)


def _move(placed: Sequence[Placed], progress: Progress, file_kind: int, is_read: bool) -> None:
    """However it ends, no byte moves afterwards."""

    def piece_for(each: Placed) -> c.Piece:
        memory = c.Memory(None, each.array.address, 0, c.MEMORY_DEVICE)
        file = c.Memory(None, os.fsencode(each.path), each.offset, file_kind)
        ends = (memory, file) if is_read else (file, memory)
        return c.Piece(*ends, each.array.bytes)

    by_gpu: dict[int | None, list[Placed]] = {}
    for each in placed:
        if each.array.bytes:
            by_gpu.setdefault(each.array.gpu, []).append(each)
    name = "load_file" if is_read else "save_file"
    total = sum(each.array.bytes for each in placed)
    jobs: list[Job] = []
    with contextlib.ExitStack() as cleanup:
        show = cleanup.enter_context(reporting(progress, name, total))
        for gpu, group in by_gpu.items():
            arrays = [each.array for each in group]
            jobs.append(Job(arrays))
            cleanup.callback(jobs[-1].close)
            jobs[-1].start_copy(name, gpu, [piece_for(each) for each in group], arrays)

        def show_sum() -> None:
            show(sum(job.progress()[0] for job in jobs))

        show_sum()
        for job in jobs:
            c.check(job.wait(show_sum))
        show(total)
