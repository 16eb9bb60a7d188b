"""load_file() and save_file() on the host back end, against the real safetensors and NumPy."""

import contextlib
import errno
import io
import json
import math
import os
import resource
import signal
import unittest
from unittest import mock

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from support import SEED, Case, entry, load, safetensors_bytes

import sluice

RANDOM = np.random.default_rng(SEED)
PLAIN = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8".split()
NARROW = {
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
SHAPES = [(), (0,), (3, 0, 2), (7,), (3, 5, 2)]


def noise(dtype, shape):
    count = math.prod(shape) * np.dtype(dtype).itemsize
    return RANDOM.integers(0, 2 if dtype == "?" else 256, count, "u1").view(dtype).reshape(shape)


def model():
    return {f"layer.{i}": noise("f4", (10, 25)) for i in range(5)}


class Formats(Case):
    def test_safetensors_reads_what_it_writes_and_the_reverse(self):
        tensors = {f"{dtype} {shape} é": noise(dtype, shape) for dtype in PLAIN for shape in SHAPES}
        tensors["large"] = noise("u1", (20_000_003,))
        sluice.save_file(tensors, self.path, {"format": "np"})
        self.assert_same(safetensors.numpy.load_file(self.path), tensors)
        with safetensors.safe_open(self.path, "np") as file:
            self.assertEqual(file.metadata(), {"format": "np"})
        safetensors.numpy.save_file(tensors, self.path)
        self.assert_same(load(self.path), tensors)
        self.assert_same(load(self.folder, keep_cached=True), tensors)

    def test_bfloat16_and_float8_have_the_names_that_safetensors_gives_them(self):
        tensors = {name: noise(dtype, (3, 5)) for name, dtype in NARROW.items()}
        sluice.save_file(tensors, self.path)
        stored = dict(safetensors.deserialize(self.path.read_bytes()))
        for name, tensor in tensors.items():
            self.assertEqual(
                (stored[name]["dtype"], stored[name]["data"]), (name, tensor.tobytes())
            )
        safetensors.numpy.save_file(tensors, self.path)
        self.assert_same(load(self.path), tensors)

    def test_every_tensor_is_written_aligned(self):
        sluice.save_file({dtype: noise(dtype, (3,)) for dtype in PLAIN}, self.path)
        data = self.path.read_bytes()
        length = int.from_bytes(data[:8], "little")
        for dtype, fields in json.loads(data[8 : 8 + length]).items():
            self.assertEqual((length + fields["data_offsets"][0]) % np.dtype(dtype).itemsize, 0)

    def test_a_checkpoint_may_be_empty(self):
        for path in (self.path, self.index):
            sluice.save_file({}, path)
            self.assertEqual(load(path), {})
        self.assertEqual(safetensors.numpy.load_file(self.path), {})

    def test_numpy_reads_what_it_writes_and_the_reverse(self):
        path = self.folder / "array.npy"
        for dtype, shape in zip([*PLAIN, "c16"], SHAPES * 3):
            array = noise(dtype, shape)
            sluice.save_file(array, path)
            self.assert_same(np.load(path), array)
            np.save(path, array)
            self.assert_same(load(path), array)

    def test_npy_of_every_version_and_order_loads(self):
        path, array = self.folder / "array.npy", noise("i2", (3, 4, 5))
        for version in ((1, 0), (2, 0), (3, 0)):
            for stored in (array, np.asfortranarray(array)):
                with path.open("wb") as file:
                    np.lib.format.write_array(file, stored, version)
                self.assert_same(load(path), array)

    def test_a_buffer_is_saved_with_its_dtype(self):
        sluice.save_file({"a": b"abcd", "b": memoryview(b"\1\0\2\0").cast("h")}, self.path)
        wanted = {"a": np.frombuffer(b"abcd", "u1"), "b": np.array([1, 2], "i2")}
        self.assert_same(safetensors.numpy.load_file(self.path), wanted)

    def test_a_path_may_be_relative_or_not_utf8(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        tensors, name = model(), os.fsdecode(b"\xff model.safetensors")
        sluice.save_file(tensors, name)
        self.assert_same(load(name), tensors)


class Shards(Case):
    def test_shards_keep_to_their_size_and_safetensors_reads_them(self):
        tensors = model() | {"large": noise("u1", (5000,))}
        sluice.save_file(tensors, self.index, max_shard_bytes=2000)
        index = json.loads(self.index.read_text())
        self.assertEqual(index["metadata"], {"total_size": 10000})
        self.assertEqual(
            list(index["weight_map"].values()),
            [f"model-0000{number}-of-00004.safetensors" for number in (1, 1, 2, 2, 3, 4)],
        )
        for name, shard in index["weight_map"].items():
            self.assert_same(safetensors.numpy.load_file(self.folder / shard)[name], tensors[name])
        self.assert_same(load(self.index), tensors)
        self.assert_same(load(self.folder), tensors)

    def test_saving_again_removes_the_old_shards_and_no_others(self):
        sluice.save_file({"x": b"x"}, self.folder / "base.safetensors")
        self.index.write_text(json.dumps({"weight_map": {"x": "base.safetensors"}}))
        for limit, count in ((2000, 3), (2000, 3), (2000, 3), (9000, 1)):
            tensors = model()
            sluice.save_file(tensors, self.index, max_shard_bytes=limit)
            self.assert_same(load(self.index), tensors)
            self.assertEqual(len(self.files()), count + 2)
        self.assertIn("base.safetensors", self.files())

    def test_a_shard_may_be_a_link_as_in_a_hugging_face_cache(self):
        tensors = model()
        sluice.save_file(tensors, self.folder / "blob")
        snapshot = self.folder / "snapshot"
        snapshot.mkdir()
        (snapshot / "a.safetensors").symlink_to("../blob")
        weight_map = dict.fromkeys(tensors, "a.safetensors")
        (snapshot / self.index.name).write_text(json.dumps({"weight_map": weight_map}))
        self.assert_same(load(snapshot), tensors)


class Progress(Case):
    def test_a_function_is_told_of_every_byte(self):
        for move in (lambda **how: sluice.save_file(model(), self.path, **how), self.load):
            seen = []
            move(progress=lambda *counts, seen=seen: seen.append(counts))
            self.assertEqual((seen, seen[-1]), (sorted(seen), (5000, 5000)))

    def test_a_bar_is_drawn_only_on_request(self):
        with contextlib.redirect_stderr(io.StringIO()) as shown:
            sluice.save_file(model(), self.path)
            self.assertEqual(shown.getvalue(), "")
            self.load(progress=True)
        self.assertRegex(shown.getvalue(), r"\rload_file 100% \[#{30}\] .* GB/s\n$")

    def load(self, **options):
        return load(self.path, **options)


def interrupt(*_):
    signal.raise_signal(signal.SIGINT)


class Failures(Case):
    def assert_save_changes_nothing(self, failure, **options):
        for path in (self.path, self.index):
            sluice.save_file(model(), path)
        before = self.files()
        larger = model() | {"large": noise("u1", (9_000_000,))}
        for path, more in ((self.path, {}), (self.index, {"max_shard_bytes": 5000})):
            with failure(path):
                sluice.save_file(larger, path, **options, **more)
            self.assertEqual(self.files(), before)

    def test_a_save_that_cannot_write_leaves_the_old_checkpoint(self):
        @contextlib.contextmanager
        def too_large(_):
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
            try:
                with self.assertRaises(OSError) as caught:
                    yield
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            self.assertEqual(caught.exception.errno, errno.EFBIG)
            self.assertRegex(str(caught.exception), r"File too large: '.*/model[^/]*safetensors'$")

        self.assert_save_changes_nothing(too_large)

    def test_a_save_that_is_interrupted_leaves_the_old_checkpoint(self):
        self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.assert_save_changes_nothing(
            lambda _: self.assertRaises(KeyboardInterrupt), progress=interrupt
        )

    def test_a_save_whose_last_rename_fails_leaves_the_old_checkpoint(self):
        @contextlib.contextmanager
        def last_rename_fails(path, rename=os.replace):
            def replace(old, new):
                if new == str(path):
                    raise OSError(errno.EIO, "refused")
                rename(old, new)

            with mock.patch("os.replace", replace), self.assertRaisesRegex(OSError, "refused"):
                yield

        self.assert_save_changes_nothing(last_rename_fails)

    def test_exit_waits_for_a_save_on_a_daemon_thread(self):
        program = """
            import threading, time, sluice
            from sluice._runtimes import is_exiting
            copied = threading.Event()

            def stall(done, total):
                if done == total:
                    copied.set()
                    while not is_exiting():
                        time.sleep(0.01)
                    time.sleep(0.1)

            def save():
                sluice.save_file({"a": b"12"}, "model.safetensors", progress=stall)

            threading.Thread(target=save, daemon=True).start()
            copied.wait()
        """
        self.output_of(program)
        self.assertEqual(list(self.files()), [self.path.name])
        self.assertEqual(load(self.path)["a"].tobytes(), b"12")

    def test_a_numpy_scalar_keeps_its_dtype_or_is_refused(self):
        scalars = {"loss": ml_dtypes.bfloat16(2), "step": np.int64(3)}
        sluice.save_file(scalars, self.path)
        self.assert_same(load(self.path), scalars)
        with self.assertRaisesRegex(TypeError, "its dtype, datetime64"):
            sluice.save_file({"a": np.datetime64("2020")}, self.path)
        self.assertRaisesRegex(ValueError, "read-only", sluice.copy, scalars["step"], bytes(8))

    def test_a_save_keeps_the_permissions(self):
        self.path.touch(0o600)
        sluice.save_file(model(), self.path)
        self.assertEqual(self.path.stat().st_mode & 0o777, 0o600)

    def test_what_cannot_be_saved_is_named_and_writes_nothing(self):
        good, npy = np.zeros((4, 4)), self.folder / "a.npy"
        for kind, text, tensors, path, options in (
            (ValueError, "'a': it is not contiguous", {"b": good, "a": good.T}, self.path, {}),
            (TypeError, "'a': its dtype, object", {"a": good.astype(object)}, self.path, {}),
            (TypeError, "big-endian", {"a": good.astype(">f4")}, self.path, {}),
            (TypeError, "mask", {"a": np.ma.array(good)}, self.path, {}),
            (TypeError, "'a': it is a list", {"a": [1]}, self.index, {}),
            (TypeError, "no complex128", {"a": good.astype("c16")}, self.index, {}),
            (TypeError, "needs a dict", good, self.path, {}),
            (TypeError, "metadata", {"a": good}, self.path, {"metadata": {"step": 1}}),
            (ValueError, "name of a tensor", {"__metadata__": good}, self.path, {}),
            (ValueError, "name of a tensor", {1: good}, self.path, {}),
            (TypeError, "one tensor", {"a": good}, npy, {}),
            (TypeError, "no bfloat16", good.astype(ml_dtypes.bfloat16), npy, {}),
            (ValueError, "needs a path", {"a": good}, self.path, {"max_shard_bytes": 1}),
            (ValueError, "positive", {"a": good}, self.index, {"max_shard_bytes": 0}),
            (ValueError, "positive", {"a": good}, self.index, {"max_shard_bytes": "5GB"}),
            (ValueError, "must end in", {"a": good}, self.folder / "config.json", {}),
            (ValueError, "not a regular file", {"a": good}, self.folder, {}),
            (FileNotFoundError, "absent/a", {"a": good}, self.folder / "absent/a", {}),
        ):
            with self.subTest(text), self.assertRaisesRegex(kind, text):
                sluice.save_file(tensors, path, **options)
        self.assertEqual(self.files(), {})

    def test_a_file_that_is_replaced_during_the_load_is_refused(self):
        sluice.save_file(model(), self.path)
        with self.assertRaisesRegex(sluice.CheckpointError, "changed while"):
            load(self.path, progress=lambda *_: sluice.save_file(model(), self.path))

    def test_a_dtype_that_the_framework_lacks_is_named_before_any_array_is_made(self):
        header = {"a": entry("U8", [1], 0, 1), "b": entry("F4", [2], 1, 2)}
        self.path.write_bytes(safetensors_bytes(header, b"12"))
        with mock.patch("numpy.empty") as empty:
            self.assertRaisesRegex(TypeError, "'b' of .*numpy has no float4", load, self.path)
        empty.assert_not_called()

    def test_a_wrong_device_or_framework_is_named(self):
        sluice.save_file(model(), self.path)
        for device, framework, text in (
            (-1, "torch", "not -1"),
            ("mps", "torch", "not 'mps'"),
            (0, "numpy", "numpy has no arrays on"),
            ("cpu", "cupy", "cupy has no arrays on"),
            (0, "pt", "one of torch"),
        ):
            self.assertRaisesRegex(ValueError, text, sluice.load_file, self.path, device, framework)


if __name__ == "__main__":
    unittest.main()
