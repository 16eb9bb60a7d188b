"""The paths for GPU arrays, on the CUDA back end over a stand-in for the driver.

A kernel holds a stream while the test shows what waits for it, and what does not.
"""

import asyncio
import concurrent.futures
import os
import signal
import threading
import unittest
import weakref

import numpy as np
import safetensors.numpy
import stand_in_cupy as cupy
from support import PATIENCE, Case

import sluice

BYTES = 100_000


class Exporter:
    """A GPU array of an unknown framework."""

    def __init__(self, array):
        self.array, self.stream = array, None

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream, max_version):
        self.stream = stream
        return self.array.seen.__dlpack__(max_version=max_version)


class StandIn(Case):
    def setUp(self):
        super().setUp()
        self.on_gpu, self.on_host = cupy.empty((BYTES,), "u1"), bytearray(BYTES)

    def hold_then_fill(self, stream):
        release = stream.hold()
        self.addCleanup(release)
        stream.fill(self.on_gpu, 7)
        return release

    def let_a_later_copy_pass(self):
        with cupy.Stream():
            sluice.copy(bytearray(BYTES), cupy.empty((BYTES,), "u1")).result(PATIENCE)

    def test_a_checkpoint_goes_to_the_gpu_and_back_beside_host_arrays(self):
        tensors = {"a": np.arange(3e6), "b": np.ones((3, 5), "i2"), "c": np.zeros(0, "f4")}
        safetensors.numpy.save_file(tensors, self.path)
        for device in (None, 0, "cuda", "cuda:0"):
            cupy.requests.clear()
            loaded = sluice.load_file(self.path, device, "cupy")
            self.assert_same({name: each.seen for name, each in loaded.items()}, tensors)
            first = next(filter(None, cupy.requests))
            self.assertGreater(first, sum(each.nbytes for each in tensors.values()))
        sluice.save_file(loaded | {"d": tensors["b"]}, self.path)
        self.assert_same(safetensors.numpy.load_file(self.path), tensors | {"d": tensors["b"]})

    def test_a_gpu_that_is_not_there_is_an_error(self):
        sluice.save_file({"a": b"1"}, self.path)
        with self.assertRaises(sluice.Error) as caught:
            sluice.load_file(self.path, 5, "cupy")
        self.assertEqual(caught.exception.status, "no_device")

    def test_copies_go_up_across_and_down(self):
        source, other = os.urandom(BYTES), cupy.empty((BYTES,), "u1")
        for ends in ((self.on_gpu, source), (other, self.on_gpu), (self.on_host, other)):
            sluice.copy(*ends).result(PATIENCE)
        self.assertTrue(self.on_host == source)

    def test_a_copy_follows_the_earlier_work_of_the_current_stream_and_not_the_later(self):
        with cupy.Stream() as stream:
            release = self.hold_then_fill(stream)
            future = sluice.copy(self.on_host, self.on_gpu)
            self.addCleanup(stream.hold())
        self.let_a_later_copy_pass()
        self.assertFalse(future.done())
        release()
        future.result(PATIENCE / 2)
        self.assertEqual((set(self.on_host), stream.done), ({7}, False))

    def test_an_array_from_dlpack_is_awaited_on_the_legacy_stream(self):
        release, exporter = self.hold_then_fill(cupy.legacy), Exporter(self.on_gpu)
        future = sluice.copy(self.on_host, exporter)
        self.let_a_later_copy_pass()
        self.assertEqual((exporter.stream, future.done()), (1, False))
        release()
        future.result(PATIENCE)
        self.assertEqual(set(self.on_host), {7})

    def test_a_save_follows_the_current_stream_and_lets_other_threads_run(self):
        with cupy.Stream() as stream:
            release = threading.Timer(0.2, self.hold_then_fill(stream))
            release.start()
            sluice.save_file({"a": self.on_gpu}, self.path)
        self.assertEqual(set(safetensors.numpy.load_file(self.path)["a"]), {7})

    def test_a_dropped_copy_keeps_its_arrays(self):
        with cupy.Stream() as stream:
            release, source = self.hold_then_fill(stream), np.full(BYTES, 9, "u1")
            ended = threading.Event()
            sluice.copy(self.on_gpu, source).add_done_callback(lambda _: ended.set())
        source = weakref.ref(source)
        self.assertIsNotNone(source())
        release()
        self.assertTrue(ended.wait(PATIENCE))
        self.assertEqual((set(self.on_gpu.seen), source()), ({9}, None))

    def test_a_cancelled_copy_writes_nothing_and_lets_go_of_its_event(self):
        async def give_up(future):
            with self.assertRaises(asyncio.TimeoutError):
                await asyncio.wait_for(future, 0.01)

        with cupy.Stream() as stream:
            release = self.hold_then_fill(stream)
            futures = [sluice.copy(self.on_host, self.on_gpu) for _ in range(2)]
        self.assertTrue(futures[0].cancel())
        asyncio.run(give_up(futures[1]))
        self.assertFalse(concurrent.futures.wait(futures, PATIENCE / 2).not_done)
        self.assertEqual([each.cancelled() for each in futures], [True, True])
        self.assertEqual(len(cupy.Event.alive), 0)
        release()
        self.let_a_later_copy_pass()
        self.assertEqual(set(self.on_host), {0})

    def test_ctrl_c_gets_through_a_save_a_load_and_a_wait(self):
        self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sluice.save_file({"a": b"old"}, self.path)
        before = self.files()
        with cupy.Stream() as stream:
            release = self.hold_then_fill(stream)
            future = sluice.copy(self.on_host, self.on_gpu)
            for wait in (
                lambda: sluice.save_file({"a": self.on_gpu}, self.path),
                lambda: sluice.load_file(self.path, framework="cupy"),
                future.result,
            ):
                with self.assertRaises(KeyboardInterrupt):
                    arguments = (threading.get_ident(), signal.SIGINT)
                    threading.Timer(0.1, signal.pthread_kill, arguments).start()
                    wait()
        self.assertEqual((self.files(), stream.done), (before, False))
        release()
        future.result(PATIENCE)

    def test_a_forked_child_is_told_that_the_copy_is_its_parents(self):
        program = """
            import os, sys, sluice, stand_in_cupy as cupy
            on_gpu, release = cupy.empty((8,), "u1"), cupy.legacy.hold()
            future = sluice.copy(on_gpu, b"12345678")
            if os.fork() == 0:
                print(future.exception().status, future.cancel())
                try:
                    sluice.copy(on_gpu, b"12345678")
                except sluice.Error as error:
                    sys.exit(print(error.status))
            print(os.wait()[1])
            release()
            print(future.result(), on_gpu.seen.tobytes().decode())
        """
        wanted = ["forked", "False", "forked", "0", "None", "12345678"]
        self.assertEqual(self.output_of(program), wanted)

    def test_exit_gives_up_on_a_copy_behind_a_kernel_that_does_not_end(self):
        program = """
            import sluice, stand_in_cupy as cupy
            sluice._runtimes.EXIT_GRACE_SECONDS = 0.5
            cupy.legacy.hold(600)
            future = sluice.copy(cupy.empty((8,), "u1"), b"12345678")
            future.add_done_callback(lambda _: print("ended"))
        """
        self.assertEqual(self.output_of(program), ["ended"])


if __name__ == "__main__":
    unittest.main()
