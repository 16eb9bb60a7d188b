#!/usr/bin/env python3
"""The Python package with whichever of PyTorch, CuPy and JAX is installed, on a GPU.

The build copies this to tests/python_gpu_test. It tests an installed package if there is one, and
else the built tree's. With SLUICE_TEST_DEVICE=cpu it runs what needs no GPU, on the host.
It allocates no managed memory, and every kernel ends by itself within a second or so.
"""

import asyncio
import importlib.util
import json
import os
import random
import sys
import tempfile
import unittest
from pathlib import Path

from gpu_presence import has_gpu

if importlib.util.find_spec("sluice") is None:
    BUILD = Path(__file__).resolve().parents[1]
    sys.path.append(str(BUILD / "python"))
    os.environ.setdefault("SLUICE_PREFIX", str(BUILD))
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import sluice  # noqa: E402

ON_GPU = os.environ.get("SLUICE_TEST_DEVICE") != "cpu"
DEVICE = 0 if ON_GPU else "cpu"
SPIN_CYCLES = 1_000_000_000
PLAIN = {
    "BOOL": ("bool", 1),
    "C64": ("complex64", 8),
    **{f"I{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
}
NARROW = {
    "BF16": ("bfloat16", 2),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 1),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 1),
}
needs_gpu = unittest.skipUnless(ON_GPU, "needs a GPU")


def needs(name):
    return unittest.skipUnless(importlib.util.find_spec(name), f"{name} is not installed")


class AnyFramework:
    """Subclasses give `name`, `dtypes`, and `bytes_of`, which uses the framework alone."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.path = self.folder / "model.safetensors"

    def write(self, tensors):
        header, end = {}, 0
        for name, (dtype, shape, data) in tensors.items():
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
            end += len(data)
        text = json.dumps(header).encode()
        data = b"".join(data for _, _, data in tensors.values())
        self.path.write_bytes(len(text).to_bytes(8, "little") + text + data)

    def load(self, path=None):
        return sluice.load_file(path or self.path, DEVICE, self.name)

    def test_every_dtype_and_shape_loads_and_saves(self):
        chance, tensors = random.Random(1), {}
        for dtype, (_, size) in self.dtypes.items():
            for i, (shape, count) in enumerate((([], 1), ([], 1), ([0, 2], 0), ([3, 5], 15))):
                data = bytes(chance.randrange(2 if dtype == "BOOL" else 64) for _ in range(count))
                tensors[f"{dtype}.{i}"] = (dtype, shape, data * size)
        for i in range(3):
            tensors[f"large.{i}"] = ("U8", [30_000_001], chance.randbytes(30_000_001))
        self.write(tensors)
        index = self.folder / "again.safetensors.index.json"
        first = self.load()
        sluice.save_file(first, index, max_shard_bytes=40_000_000)
        for loaded in (first, self.load(index)):
            self.assertEqual(loaded.keys(), tensors.keys())
            for name, (dtype, shape, data) in tensors.items():
                tensor = loaded[name]
                self.assertEqual(str(tensor.dtype).removeprefix("torch."), self.dtypes[dtype][0])
                self.assertEqual((list(tensor.shape), self.is_on_gpu(tensor)), (shape, ON_GPU))
                self.assertTrue(self.bytes_of(tensor) == data, name)

    def test_npy_in_either_order(self):
        import numpy as np

        array, path = np.arange(60, dtype="f4").reshape(3, 4, 5), self.folder / "a.npy"
        for stored in (np.asfortranarray(array), array):
            np.save(path, stored)
            self.assertEqual((self.load(path) + 1).tolist(), (array + 1).tolist())
        sluice.save_file(self.load(path) + 1, path)
        self.assertEqual(np.load(path).tolist(), (array + 1).tolist())

    def test_a_result_that_is_still_being_computed_can_be_awaited(self):
        self.write({"a": ("U8", [50_000_000], bytes(50_000_000))})
        tensor, to = self.load()["a"], bytearray(50_000_000)

        async def download():
            await sluice.copy(to, tensor + 3 + 4)

        asyncio.run(download())
        self.assertEqual(to.count(7), len(to))

    def assert_ordered(self, tensor, stream, spin, fill):
        """Twice, since the first use of a kernel or of pinned memory may wait for the GPU."""
        for value in (1, 2):
            down = bytearray(len(tensor))
            with stream:
                spin()
                fill(value)
                future = sluice.copy(down, tensor)
                was_pending = not future.done()
                future.result(30)
                self.assertEqual(down.count(value), len(down))
                spin()
                fill(value)
                sluice.copy(tensor, b"\x09" * len(down)).result(30)
                self.assertEqual(self.bytes_of(tensor).count(9), len(down))
        self.assertTrue(was_pending)


@needs("torch")
class Torch(AnyFramework, unittest.TestCase):
    name, dtypes = "torch", PLAIN | NARROW

    @classmethod
    def setUpClass(cls):
        global torch
        import torch

    def is_on_gpu(self, tensor):
        return tensor.is_cuda

    def bytes_of(self, tensor):
        return tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes()

    @needs("safetensors")
    def test_safetensors_agrees_and_tensors_share_no_storage(self):
        import safetensors.torch

        kinds = [name for name, _ in NARROW.values()] + ["float8_e8m0fnu", "float4_e2m1fn_x2"]
        noise = torch.randint(256, (4, 6), dtype=torch.uint8)
        tensors = {k: noise.clone().view(getattr(torch, k)) for k in kinds if hasattr(torch, k)}
        safetensors.torch.save_file(tensors, self.path)
        loaded = self.load()
        self.assertEqual({each.untyped_storage().nbytes() for each in loaded.values()}, {24})
        sluice.save_file(loaded, self.path)
        for got in (loaded, safetensors.torch.load_file(self.path)):
            for name, each in tensors.items():
                self.assertEqual((got[name].dtype, got[name].shape), (each.dtype, each.shape))
                self.assertEqual(self.bytes_of(got[name]), self.bytes_of(each))

    def test_parameters_are_written_only_without_gradients(self):
        weight = torch.nn.Parameter(torch.zeros(4, device=DEVICE))
        self.assertRaisesRegex(ValueError, "gradient", sluice.copy, weight, torch.ones(4))
        with torch.no_grad():
            sluice.copy(weight, torch.ones(4)).result(30)
        sluice.save_file({"weight": weight}, self.path)
        self.assertEqual(self.load()["weight"].tolist(), [1] * 4)

    def test_tensors_whose_memory_is_not_their_values_are_refused(self):
        square = torch.ones(2, 2, device=DEVICE)
        for text, tensor in (
            ("not contiguous", square.T),
            ("sparse", square.to_sparse()),
            ("lazy view", square.to(torch.complex64).conj()),
            ("device meta", square.to("meta")),
        ):
            self.assertRaisesRegex(ValueError, text, sluice.save_file, {"a": tensor}, self.path)

    @needs_gpu
    def test_copies_follow_the_current_stream(self):
        tensor = torch.zeros(20_000_000, dtype=torch.uint8, device=0)
        torch.cuda.synchronize()
        for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
            scope = torch.cuda.stream(stream)
            self.assert_ordered(tensor, scope, lambda: torch.cuda._sleep(SPIN_CYCLES), tensor.fill_)

    @needs_gpu
    def test_a_load_asks_the_driver_for_memory_once(self):
        self.write({f"w{i}": ("U8", [20_000_000], bytes(20_000_000)) for i in range(8)})
        torch.cuda.empty_cache()
        before = torch.cuda.memory_stats().get("segment.all.allocated", 0)
        self.load()
        self.assertLessEqual(torch.cuda.memory_stats()["segment.all.allocated"] - before, 1)


@needs("cupy")
@needs_gpu
class CuPy(AnyFramework, unittest.TestCase):
    name, dtypes = "cupy", PLAIN

    @classmethod
    def setUpClass(cls):
        global cupy
        import cupy

    def is_on_gpu(self, tensor):
        return isinstance(tensor, cupy.ndarray)

    def bytes_of(self, tensor):
        return tensor.get().tobytes()

    def test_narrow_floats_load_or_are_refused_by_name(self):
        for dtype, (name, size) in NARROW.items():
            self.write({"a": (dtype, [3], b"abc" * size)})
            try:
                self.assertEqual(self.bytes_of(self.load()["a"]), b"abc" * size)
            except TypeError as refusal:
                self.assertIn(f"cupy has no {name}", str(refusal))

    def test_copies_follow_the_current_stream(self):
        kernel = cupy.RawKernel(
            'extern "C" __global__ void spin() {'
            f"  for (long long began = clock64(); clock64() - began < {SPIN_CYCLES}LL;) {{}}"
            "}",
            "spin",
        )
        tensor = cupy.empty(20_000_000, "u1")
        for stream in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.null):
            self.assert_ordered(tensor, stream, lambda: kernel((1,), (1,), ()), tensor.fill)


@needs("jax")
class Jax(AnyFramework, unittest.TestCase):
    name, dtypes = "jax", PLAIN | NARROW

    def setUp(self):
        global jax
        import jax

        super().setUp()
        jax.config.update("jax_enable_x64", True)

    def is_on_gpu(self, tensor):
        return {device.platform for device in tensor.devices()} == {"gpu"}

    def bytes_of(self, tensor):
        return jax.device_get(tensor).tobytes()

    def test_wide_dtypes_are_never_narrowed(self):
        self.write({"a": ("I64", [1], bytes(8))})
        jax.config.update("jax_enable_x64", False)
        self.assertRaisesRegex(TypeError, "jax_enable_x64", self.load)

    def test_an_array_is_no_target(self):
        self.assertRaisesRegex(ValueError, "read-only", sluice.copy, jax.numpy.zeros(1, "u1"), b"a")


if __name__ == "__main__":
    if ON_GPU and not has_gpu():
        print("skipped: there is no GPU")
        sys.exit(77)
    # tools/gpu-check gives every test program GoogleTest's flags.
    unittest.main(argv=[each for each in sys.argv if not each.startswith("--gtest")])
