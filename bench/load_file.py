#!/usr/bin/env python3
"""Races sluice.load_file against the other loaders that are installed. It needs PyTorch.

Each loader gets a new process in each round, and loads one safetensors file from the page cache
several times. Its first load includes its import, but not the making of the CUDA context. Every
load is checked. The exit status is 1 if a loader fails.
"""

import argparse
import importlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

TENSORS = 128
LOADS = 4
KVIKIO_THREADS = 8
Tensors = dict[str, Any]
use = importlib.import_module


def with_sluice(path: str, device: str) -> Tensors:
    return dict(use("sluice").load_file(path, device))


def with_safetensors(path: str, device: str) -> Tensors:
    return dict(use("safetensors.torch").load_file(path, device=device))


def with_instanttensor(path: str, device: str) -> Tensors:
    with use("instanttensor").safe_open(path, framework="pt", device=0) as opened:
        return dict(opened.tensors())


def with_fastsafetensors(path: str, device: str) -> Tensors:
    opener = use("fastsafetensors").fastsafe_open
    with opener(filenames=[path], nogds=True, device=device) as opened:
        # Its tensors end with the file.
        return {name: opened.get_tensor(name).clone() for name in opened.keys()}


def with_kvikio(path: str, device: str) -> Tensors:
    """It knows no format, so it reads the whole file into one block, and the tensors are views."""
    torch = use("torch")
    use("kvikio.defaults").set({"num_threads": KVIKIO_THREADS})
    block = torch.empty(os.path.getsize(path), dtype=torch.uint8, device=device)
    with use("kvikio").CuFile(path) as opened, open(path, "rb") as file:
        reading = opened.pread(block)
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        words = block[file.tell() :].view(torch.int32)
        ranges = {name: fields["data_offsets"] for name, fields in header.items()}
        tensors = {name: words[begin // 4 : end // 4] for name, (begin, end) in ranges.items()}
        reading.get()
    return tensors


LOADERS: dict[str, Callable[[str, str], Tensors]] = {
    "sluice": with_sluice,
    "safetensors": with_safetensors,
    "instanttensor": with_instanttensor,
    "kvikio": with_kvikio,
    "fastsafetensors": with_fastsafetensors,
}


def write_checkpoint(path: str, mebibytes: int) -> None:
    """Tensors of two sizes in turn, as in a transformer. Each is full of its own number."""
    quarter = (mebibytes << 20) // (2 * TENSORS) // 4
    counts = [quarter * (1 if number % 2 else 3) for number in range(TENSORS)]
    header, end = {}, 0
    for number, count in enumerate(counts):
        offsets = [end, end := end + 4 * count]
        header[str(number + 1)] = {"dtype": "I32", "shape": [count], "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for number, count in enumerate(counts):
            file.write((number + 1).to_bytes(4, "little") * count)
        file.flush()
        os.fsync(file.fileno())
    # Linux moves a page between its lists at its first two reads, which would slow one loader.
    for _ in range(2):
        with open(path, "rb", buffering=0) as written:
            part = bytearray(1 << 20)
            while written.readinto(part):
                pass


def measure(loader: str, path: str, device: str) -> list[float]:
    """The rate of each load, in GB/s."""
    torch = use("torch")
    torch.zeros(1, device=device).item()
    rates = []
    for _ in range(LOADS):
        began = time.perf_counter()
        tensors = LOADERS[loader](path, device)
        if device != "cpu":
            torch.cuda.synchronize()
        rates.append(os.path.getsize(path) / 1e9 / (time.perf_counter() - began))
        if len(tensors) != TENSORS or any((t != int(name)).any() for name, t in tensors.items()):
            sys.exit(f"{loader} loaded wrong values")
        # The next load may get the same memory, and must not pass on what this one left there.
        for name in tensors:
            tensors[name].zero_()
        if device != "cpu":
            torch.cuda.synchronize()
        del tensors
    return rates


def race(loaders: list[str], path: str, device: str, rounds: int) -> dict[str, list[list[float]]]:
    """A loader that fails is left out."""
    rates: dict[str, list[list[float]]] = {name: [] for name in loaders}
    for turn in range(rounds):
        for name in list(rates)[:: -1 if turn % 2 else 1]:
            command = [sys.executable, __file__, "--device", device, "--measure", name, path]
            ran = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
            if ran.returncode == 0:
                rates[name].append(json.loads(ran.stdout.splitlines()[-1]))
            else:
                print(f"{name} failed with status {ran.returncode}")
                del rates[name]
    return rates


def print_results(rates: dict[str, list[list[float]]]) -> None:
    for label, loads in (("first load", slice(1)), ("later loads", slice(1, None))):
        print(f"{label}, GB/s: median (range)")
        medians = {}
        for name, processes in rates.items():
            values = [rate for process in processes for rate in process[loads]]
            medians[name] = statistics.median(values)
            print(f"  {name:16}{medians[name]:6.1f} ({min(values):.1f}-{max(values):.1f})")
        ours = medians.pop("sluice", None)
        if ours and medians:
            print(f"  sluice over the fastest other: {ours / max(medians.values()):.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=4096, help="the file's size (default 4096)")
    parser.add_argument("--folder", default="/dev/shm", help="where it goes (default /dev/shm)")
    parser.add_argument("--rounds", type=int, default=3, help="processes a loader (default 3)")
    parser.add_argument(
        "--device", choices=("cuda:0", "cpu"), default="cuda:0", help="cpu only tries the script"
    )
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        loader, path = arguments.measure
        print(json.dumps(measure(loader, path, arguments.device)))
        return 0
    if arguments.mib < 1 or arguments.rounds < 1:
        parser.error("--mib and --rounds must be positive")
    for needed in ("torch", "sluice"):
        if importlib.util.find_spec(needed) is None:
            parser.error(f"{needed} cannot be imported")

    wanted = list(LOADERS) if arguments.device != "cpu" else ["sluice", "safetensors"]
    loaders = [name for name in wanted if importlib.util.find_spec(name)]
    absent = ", ".join(name for name in wanted if name not in loaders) or "none"
    print(f"{arguments.mib} MiB, {len(os.sched_getaffinity(0))} cores; not installed: {absent}")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        path = os.path.join(folder, "model.safetensors")
        write_checkpoint(path, arguments.mib)
        rates = race(loaders, path, arguments.device, arguments.rounds)
    print_results(rates)
    return int(len(rates) != len(loaders))


if __name__ == "__main__":
    sys.exit(main())
