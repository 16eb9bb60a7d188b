#!/usr/bin/env python3
"""Times the steady state of a host-bound Python program with and without `sluice doctor`.

A shared host's speed drifts by more than the doctor costs. So all copies run together, and take
turns of 50 ms on one core while the others are stopped. Only a copy's own turns count as its time.

The program prints "READY" after its imports, and then locks the file in GPU_LOCK. As soon as its
loop has ended it prints "STEADY MILLISECONDS ... count=STEPS", with the time of one step.
"""

import argparse
import fcntl
import json
import os
import re
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

TURN_SECONDS = 0.05


class Copy:
    """One run of the program, in a process group of its own."""

    def __init__(self, command: list[str], lock_path: Path) -> None:
        self.lock = lock_path.open("w")
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        self.process = subprocess.Popen(
            command,
            env={**os.environ, "GPU_LOCK": str(lock_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert self.process.stdout is not None
        self.output = self.process.stdout
        self.python_pid = self.process.pid
        self.turns: list[tuple[float, float]] = []
        self.step_ms: float | None = None

    def send(self, number: signal.Signals) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def stop_when_ready(self, is_under_doctor: bool) -> None:
        if not any(line.startswith(b"READY") for line in self.output):
            sys.exit(f"{self.process.args!r} never printed READY")
        if is_under_doctor:
            pid = self.process.pid
            self.python_pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        self.send(signal.SIGSTOP)
        self.lock.close()

    def take_turn(self, cores: set[int]) -> None:
        # It only wakes on that core, so that the threads which it starts may use any.
        os.sched_setaffinity(self.python_pid, {max(cores)})
        began = time.perf_counter()
        self.send(signal.SIGCONT)
        os.sched_setaffinity(self.python_pid, cores)
        has_printed = select.select([self.output], [], [], TURN_SECONDS)[0]
        ended = time.perf_counter()
        line = self.output.readline() if has_printed else b"\n"
        self.send(signal.SIGSTOP)
        self.turns.append((began, ended))
        if not line:
            sys.exit(f"{self.process.args!r} never printed STEADY")
        if found := re.match(rb"STEADY ([\d.]+) .*count=(\d+)", line):
            steps = int(found[2])
            start = ended - float(found[1]) / 1e3 * steps
            own = sum(max(0.0, end - max(begin, start)) for begin, end in self.turns)
            self.step_ms = round(1e3 * own / steps, 4)


def time_in_turns(copies: list[Copy]) -> list[float]:
    cores = os.sched_getaffinity(0)
    while running := [each for each in copies if each.step_ms is None]:
        for each in running:
            each.take_turn(cores)
    for each in copies:
        each.send(signal.SIGCONT)
    if any(each.process.wait() != 0 for each in copies):
        sys.exit("the program failed")
    return [each.step_ms for each in copies if each.step_ms is not None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="copies of each kind (default 5)")
    parser.add_argument("sluice", help="the sluice command")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script and its arguments")
    options = parser.parse_args()
    plain = [sys.executable, *options.program]

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        reports = [Path(scratch, f"{turn}.json") for turn in range(options.rounds)]
        copies: list[Copy] = []
        for report in reports:
            watched = [options.sluice, "doctor", "--json", str(report), "--", *plain]
            for command in (plain, watched):
                copies.append(Copy(command, Path(scratch, f"{len(copies)}.lock")))
                cleanup.callback(copies[-1].send, signal.SIGKILL)
        for number, each in enumerate(copies):
            each.stop_when_ready(is_under_doctor=number % 2 == 1)
        times = time_in_turns(copies)
        # A doctor that saw nothing would be fast.
        for report in reports:
            found = json.loads(report.read_text())
            if not found["complete"] or not any(each["kernels"] for each in found["runs"]):
                sys.exit(f"the doctor missed events: {found['not_observed']}")

    ratio = statistics.median(times[1::2]) / statistics.median(times[::2])
    print(json.dumps({"ratio": ratio, "doctor_ms": times[1::2], "plain_ms": times[::2]}))


if __name__ == "__main__":
    main()
