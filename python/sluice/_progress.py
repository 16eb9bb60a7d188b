"""The `progress` argument of load_file() and save_file()."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

Progress = bool | Callable[[int, int], object]

_BAR_COLUMNS = 30


@contextlib.contextmanager
def reporting(progress: Progress, label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with the bytes that are done."""
    if callable(progress):
        yield lambda done: progress(done, total)
        return
    if not progress:
        yield lambda done: None
        return
    began = time.perf_counter()
    shown = -1

    def draw(done: int) -> None:
        nonlocal shown
        percent = 100 * done // total if total else 100
        if percent == shown:
            return
        shown = percent
        bar = "#" * (_BAR_COLUMNS * percent // 100)
        rate = done / 1e9 / max(time.perf_counter() - began, 1e-9)
        line = f"{label} {percent:3}% [{bar:{_BAR_COLUMNS}}] {total / 1e9:.2f} GB, {rate:5.1f} GB/s"
        print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield draw
    finally:
        print(file=sys.stderr)
