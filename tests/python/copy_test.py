"""copy() on the host back end, and what the package does at import, exit and fork."""

import array
import asyncio
import concurrent.futures
import unittest
import weakref
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np
from support import PATIENCE, Case

import sluice


class Exporter:
    """Offers an array through DLPack alone."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


class Copies(Case):
    def test_every_kind_of_array_can_be_either_end(self):
        kinds = (lambda each: each, Exporter, OldExporter, memoryview)
        for shape in ((), (0,), (5, 1, 3), (1000, 1001)):
            source = np.arange(1, np.prod(shape) + 1, dtype="i4").reshape(shape)
            for to_kind, source_kind in zip(kinds, reversed(kinds)):
                to = np.zeros_like(source)
                future = sluice.copy(to_kind(to), source_kind(source))
                self.assertIsNone(future.result(PATIENCE))
                self.assertEqual(future.progress(), (to.nbytes, to.nbytes))
                self.assertFalse(future.cancel())
                self.assert_same(to, source)

    def test_a_slice_leaves_its_neighbours_alone(self):
        to = np.zeros((3, 2), "f4")
        sluice.copy(Exporter(to[1]), array.array("f", [1, 2])).result(PATIENCE)
        self.assertEqual(to.tolist(), [[0, 0], [1, 2], [0, 0]])

    def test_plain_bytes_fit_any_array_of_their_size(self):
        to = np.zeros((2, 1), ml_dtypes.bfloat16)
        sluice.copy(to, b"\x80\x3f\x00\x40").result(PATIENCE)
        self.assertEqual(to.tolist(), [[1], [2]])

    def test_futures_can_be_awaited_and_waited_for_together(self):
        targets = [bytearray(100_000) for _ in range(40)]

        def start(part):
            return [sluice.copy(targets[i], bytes([i + 1]) * 100_000) for i in part]

        async def first_half():
            await asyncio.gather(*start(range(20)))

        asyncio.run(first_half())
        self.assertEqual(len(concurrent.futures.wait(start(range(20, 40)), PATIENCE).done), 20)
        self.assertEqual([set(each) for each in targets], [{i + 1} for i in range(40)])

    def test_a_task_that_is_cancelled_too_late_ends_only_with_its_copy(self):
        async def give_up():
            future = sluice.CopyFuture(SimpleNamespace(cancel=lambda: False))
            task = asyncio.ensure_future(future)
            await asyncio.sleep(0)
            task.cancel()
            self.assertFalse((await asyncio.wait([task], timeout=0.01))[0])
            future.set_result(None)
            await asyncio.wait([task], timeout=PATIENCE)
            self.assertTrue(task.cancelled())

        asyncio.run(give_up())

    def test_a_torch_tensor_that_passes_the_end_of_its_storage_is_refused(self):
        memory = np.array([1, 2, 3], "f4")

        class Tensor:
            """What PyTorch says of memory[1:]."""

            device, dtype, shape = SimpleNamespace(type="cpu"), "torch.float32", (2,)
            layout, storage_bytes = "strided", 12
            is_nested = is_cuda = requires_grad = False

            def __getattr__(self, name):
                return lambda: {
                    "data_ptr": memory[1:].ctypes.data,
                    "element_size": 4,
                    "is_contiguous": True,
                    "numel": 2,
                    "storage_offset": 1,
                    "untyped_storage": SimpleNamespace(nbytes=lambda: self.storage_bytes),
                }.get(name)

        to, tensor = np.zeros(2, "f4"), Tensor()
        torch = SimpleNamespace(Tensor=Tensor, strided="strided")
        with mock.patch.dict("sys.modules", torch=torch):
            sluice.copy(to, tensor).result(PATIENCE)
            self.assertEqual(to.tolist(), [2, 3])
            for storage_bytes in (0, 11):
                tensor.storage_bytes = storage_bytes
                self.assertRaisesRegex(ValueError, "freed or shrunk", sluice.copy, to, tensor)

    def test_a_future_that_is_done_holds_neither_array(self):
        to, source = bytearray(8), np.ones(8, "u1")
        future = sluice.copy(to, Exporter(source))
        source = weakref.ref(source)
        future.result(PATIENCE)
        self.assertIsNone(source())
        to.append(2)
        self.assertEqual(to, b"\1" * 8 + b"\2")

    def test_what_cannot_be_copied_is_named_at_once(self):
        to, ones = np.zeros((4, 4)), np.ones((4, 4))
        frozen = np.zeros((4, 4))
        frozen.flags.writeable = False
        for kind, text, target, source in (
            (ValueError, "target: it is read-only", frozen, ones),
            (ValueError, "target: it is read-only", Exporter(frozen), ones),
            (ValueError, "target: it is read-only", bytes(128), ones),
            (ValueError, "target: it is not contiguous", to.T, ones),
            (ValueError, "source: it is not contiguous", to, Exporter(ones.T)),
            (ValueError, "source: it is not contiguous", to, memoryview(ones[::-1])),
            (ValueError, r"shape is \(4, 4\), and the source's \(16,\)", to, ones.ravel()),
            (ValueError, "128 bytes, and the source 3", to, b"abc"),
            (TypeError, "float64, and the source int64", to, ones.astype("i8")),
            (TypeError, "source: its dtype, object", to, ones.astype(object)),
            (TypeError, "source: its format, >d", to, memoryview(ones.astype(">f8"))),
            (TypeError, "source: it is a list", to, [1]),
        ):
            with self.subTest(text):
                self.assertRaisesRegex(kind, text, sluice.copy, target, source)
        self.assertFalse(to.any() or frozen.any())

    def test_ends_that_overlap_fail_the_future(self):
        both = np.arange(10)
        with self.assertRaisesRegex(ValueError, "overlaps"):
            sluice.copy(both[1:], both[:-1]).result(PATIENCE)
        self.assertEqual(both.tolist(), list(range(10)))


class Processes(Case):
    def test_it_imports_no_framework(self):
        program = """
            import sys, sluice
            from sluice import *
            copy(bytearray(1), b"a").result()
            print(*{"numpy", "torch", "cupy", "jax"} & sys.modules.keys())
        """
        self.assertEqual(self.output_of(program), [])

    def test_a_missing_library_is_named(self):
        program = """
            import os, sluice
            os.environ["SLUICE_PREFIX"] = "nowhere"
            try:
                sluice.copy(bytearray(1), b"a")
            except sluice.Error as error:
                print(error.status, "nowhere/lib/libsluice.so.0" in str(error))
        """
        self.assertEqual(self.output_of(program), ["not_installed", "True"])

    def test_exit_finishes_dropped_copies_and_later_handlers_still_work(self):
        program = """
            import atexit

            @atexit.register
            def last():
                print(all(each == source for each in targets))
                sluice.save_file({"a": b"1"}, "last.safetensors")
                print(sluice.copy(bytearray(1), b"a").result())

            import sluice
            source = b"x" * 4_000_000
            targets = [bytearray(len(source)) for _ in range(20)]
            for each in targets:
                sluice.copy(each, source)
        """
        self.assertEqual(self.output_of(program), ["True", "None"])
        self.assertIn("last.safetensors", self.files())

    def test_a_daemon_thread_may_be_copying_at_exit(self):
        program = """
            import threading, sluice
            began = threading.Event()

            def work(to=bytearray(4_000_000), source=bytes(4_000_000)):
                while True:
                    sluice.copy(to, source).exception()
                    began.set()

            threading.Thread(target=work, daemon=True).start()
            print(began.wait())
        """
        self.assertEqual(self.output_of(program), ["True"])

    def test_forked_workers_make_their_own_copies_and_exit_with_some_pending(self):
        program = """
            import multiprocessing, os, sys, sluice
            source = b"x" * 4_000_000

            def work():
                to = bytearray(len(source))
                sluice.copy(to, source).result()
                sluice.copy(bytearray(len(source)), source)
                sys.exit(to != source)

            pending = [sluice.copy(bytearray(len(source)), source) for _ in range(10)]
            if (child := os.fork()) == 0:
                work()
            worker = multiprocessing.get_context("fork").Process(target=work)
            worker.start()
            worker.join()
            print(worker.exitcode, os.waitpid(child, 0)[1], *{each.result() for each in pending})
        """
        self.assertEqual(self.output_of(program), ["0", "0", "None"])


if __name__ == "__main__":
    unittest.main()
