#!/usr/bin/env python3
"""Times a Python program's steady state with and without `sluice doctor`, in turns.

The program prints "STEADY MILLISECONDS" for one step of its loop. Before that it prints "READY" and
locks the file in GPU_LOCK, so that all copies import together and are then timed one at a time.
"""

import argparse
import fcntl
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO


class HeldRun:
    """One copy of the program, which waits for its turn."""

    def __init__(self, command: list[str], lock_path: Path) -> None:
        self.lock = lock_path.open("w")
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        self.process = subprocess.Popen(
            command,
            env={**os.environ, "GPU_LOCK": str(lock_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        assert self.process.stdout is not None
        self.output: IO[str] = self.process.stdout

    def wait_until_ready(self) -> None:
        if not any(line.startswith("READY") for line in self.output):
            sys.exit(f"{self.process.args!r} never printed READY")

    def time(self) -> float:
        self.lock.close()
        for line in self.output:
            if found := re.match(r"STEADY ([\d.]+)", line):
                return float(found[1])
        sys.exit(f"{self.process.args!r} never printed STEADY")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("sluice", help="the sluice command")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script and its arguments")
    options = parser.parse_args()
    plain = [sys.executable, *options.program]

    with tempfile.TemporaryDirectory() as scratch:
        reports = [Path(scratch, f"{turn}.json") for turn in range(options.rounds)]
        runs = []
        for report in reports:
            watched = [options.sluice, "doctor", "--json", str(report), "--", *plain]
            runs.append(HeldRun(plain, report.with_suffix(".plain")))
            runs.append(HeldRun(watched, report.with_suffix(".watched")))
        for run in runs:
            run.wait_until_ready()
        times = []
        for without, under in zip(runs[::2], runs[1::2], strict=True):
            times += [without.time(), under.time()]
            print(f"{times[-2]} ms plain, {times[-1]} ms under the doctor", file=sys.stderr)
        if any(run.process.wait() != 0 for run in runs):
            sys.exit("the program failed")
        # A doctor that saw nothing would be fast.
        for report in reports:
            found = json.loads(report.read_text())
            if not found["complete"] or not any(each["kernels"] for each in found["runs"]):
                sys.exit(f"the doctor missed events: {found['not_observed']}")

    ratio = statistics.median(times[1::2]) / statistics.median(times[::2])
    print(json.dumps({"ratio": ratio, "doctor_ms": times[1::2], "plain_ms": times[::2]}))


if __name__ == "__main__":
    main()
