"""Ordinary work in one framework, which prints a digest of each result."""

import hashlib
import os
import sys
import tempfile

import numpy as np

ELEMENTS = 12_000_017


def show(name, array):
    print(name, hashlib.sha256(np.ascontiguousarray(array)).hexdigest()[:16], flush=True)


def sample():
    return (np.arange(ELEMENTS) % 1009).astype(np.float32)


def double_shared(tensor):
    import torch

    tensor *= 2
    torch.cuda.synchronize()


def use_torch():
    import torch
    import torch.distributed as distributed
    import torch.multiprocessing as multiprocessing
    from torch.utils.data import DataLoader, TensorDataset

    host = torch.from_numpy(sample())
    data = host.to("cuda")
    shared = data[:100_000].clone()
    child = multiprocessing.get_context("spawn").Process(target=double_shared, args=(shared,))
    child.start()
    for _ in range(3):
        show("round trip", (host.to("cuda") * 3).cpu())
        torch.cuda.empty_cache()

    rows = TensorDataset(host[: 64 * 4096].view(64, 4096))
    loader = DataLoader(rows, batch_size=8, num_workers=2, pin_memory=True)
    show("loader", torch.stack([x.to("cuda", non_blocking=True) + 1 for (x,) in loader]).cpu())

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = data * 2 + 1
    for step in range(2):
        data.copy_(host + step)
        graph.replay()
        show("graph", result.cpu())

    with tempfile.TemporaryDirectory() as folder:
        store = distributed.FileStore(f"{folder}/store", 1)
        distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        distributed.all_reduce(data)
        show("reduced", data.cpu())
        distributed.destroy_process_group()

    child.join()
    show(f"shared, status {child.exitcode}", shared.cpu())
    show("compiled", torch.compile(lambda x: (x * 2).relu() - 5)(data).cpu())


def use_jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    @jax.jit
    def slow(x):
        return jax.lax.fori_loop(0, 2000, lambda _, y: (y * 3 + 1) % 1009, x)

    for step in range(3):
        show("loop", np.asarray(slow(jax.device_put(sample() + step))))


def use_cupy():
    import cupy

    data = cupy.empty(ELEMENTS, cupy.float32)
    for step in range(3):
        with cupy.cuda.Stream(non_blocking=step == 1):
            data.set(sample() + step)
            show("round trip", (data * 2).get())
        cupy.get_default_memory_pool().free_all_blocks()


def use_numba():
    # Importing numba-cuda needs aliases that NumPy 2.5 no longer has.
    for old, new in (("row_stack", "vstack"), ("trapz", "trapezoid"), ("in1d", "isin")):
        if old not in vars(np) and new in vars(np):
            setattr(np, old, getattr(np, new))
    from numba import cuda

    @cuda.jit
    def increment(values):
        i = cuda.grid(1)
        if i < values.size:
            values[i] += 1

    host = sample()
    for _ in range(3):
        data = cuda.to_device(host)
        increment[ELEMENTS // 256 + 1, 256](data)
        host = data.copy_to_host()
        show("round trip", host)


if __name__ == "__main__":
    {"torch": use_torch, "jax": use_jax, "cupy": use_cupy, "numba": use_numba}[sys.argv[1]]()
    print("the end")
