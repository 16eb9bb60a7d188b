#!/usr/bin/env python3
"""The differential tests of `sluice run` on a GPU. The build copies this to tests/dropin_gpu_test.

With SLUICE_TEST_FRAMEWORKS=1 it also runs whichever of PyTorch, JAX, CuPy and Numba is installed.
With SLUICE_TEST_SHARED_GPU=1 it leaves out the tests that fill the GPU's memory.
"""

import importlib.util
import json
import os
import sys
import tempfile
import unittest
from concurrent.futures import wait
from pathlib import Path

from dropin_differential import NO_GPU, DifferentialTest, Runner
from gpu_presence import has_gpu

BUILD = Path(__file__).resolve().parents[1]
RUNNER = Runner(BUILD, max(2, len(os.sched_getaffinity(0)) * 2))
SEED = int(os.environ.get("SLUICE_TEST_SEED", "1"))
RUNS = {}


def setUpModule():
    """Starts all that may share the GPU, since most of the time goes on making contexts."""
    if os.environ.get("SLUICE_TEST_FRAMEWORKS") == "1":
        for name in ("torch", "jax", "cupy", "numba"):
            if importlib.util.find_spec(name):
                RUNS[name] = RUNNER.both([sys.executable, BUILD / "tests/dropin_frameworks.py", name])
    for name, way_and_groups in {
        "order": "proc-address order waits",
        "pool": "linked pool capture mapped",
        "stalls": "linked stalls",
        "small": "linked small_downloads",
        "lifetimes": "dlsym contexts process",
    }.items():
        RUNS[name] = RUNNER.both(RUNNER.scenarios(way_and_groups))
    for name, way, seed in (("random", "per-thread", SEED), ("more random", "linked", SEED + 1)):
        RUNS[name] = RUNNER.both(RUNNER.scenarios(f"{way} random fault"), SLUICE_TEST_SEED=str(seed))
    for name in ("static", "shared"):
        RUNS[name] = RUNNER.both([BUILD / f"tests/dropin_runtime_{name}"])
    RUNS["optional"] = [
        RUNNER.threads.submit(
            RUNNER.run,
            RUNNER.scenarios("linked deferred optional"),
            "deferred-free,one-context,release-in-children",
        )
    ]


class Defaults(DifferentialTest):
    def test_copies_and_waits(self):
        plain = RUNS["order"][0].result()
        run = self.same(RUNS["order"])
        self.assert_staged(run)
        self.assertGreater(run.remedies["waits"]["waits_slept"], 0)
        got_past = "the other copy got past"
        self.assertGreaterEqual(run.remarks[got_past], plain.remarks[got_past])

    def test_small_downloads_that_meet_are_staged(self):
        self.assertGreater(self.same(RUNS["small"]).remedies["copies"]["downloads_staged"], 0)

    def test_the_pool_and_captures(self):
        self.assertGreater(self.same(RUNS["pool"]).remedies["pool"]["blocks_reused"], 0)

    def test_nothing_is_freed_behind_running_work(self):
        self.assert_staged(self.same(RUNS["stalls"]))

    def test_contexts_and_processes(self):
        self.assert_staged(self.same(RUNS["lifetimes"]))

    def test_random_calls_and_a_fault(self):
        for name in ("random", "more random"):
            with self.subTest(name):
                self.assert_staged(self.same(RUNS[name]))

    def test_the_static_and_the_shared_runtime(self):
        for name in ("static", "shared"):
            with self.subTest(name):
                run = self.same(RUNS[name])
                self.assert_staged(run)
                self.assertGreater(run.remedies["pool"]["blocks_reused"], 0)


class Doctor(DifferentialTest):
    @unittest.skipUnless((BUILD / "lib/libsluice-recorder.so").exists(), "needs the recorder")
    def test_it_sees_the_programs_calls_and_none_of_sluices(self):
        sluice = BUILD / "bin/sluice"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "report.json")
            program = [sluice, "run", "--", BUILD / "tests/dropin_runtime_static", "churn"]
            self.sound(RUNNER.run([sluice, "doctor", "--json", path, "--", *program], None))
            findings = json.loads(path.read_text())["findings"]
        self.assertEqual([each for each in findings if each["rule"] in ("leak", "cuda-error")], [])
        self.assertNotIn("libsluice-run", json.dumps(findings))
        sites = [each["site"]["file"] for each in findings if each["rule"] == "hidden-sync"]
        self.assertEqual([Path(each).name for each in sites], ["runtime_program.cu"])


class Frameworks(DifferentialTest):
    def test_each_gives_the_same_results(self):
        for name in ("torch", "jax", "cupy", "numba"):
            with self.subTest(name):
                if name not in RUNS:
                    self.skipTest("not asked for, or not installed")
                run = self.same(RUNS[name])
                # A process reports only if its calls went through the hooks.
                self.assertIn("copies", run.remedies)
                if name != "jax":  # It stages its copies itself.
                    self.assert_staged(run)


class Optional(DifferentialTest):
    def test_the_optional_remedies(self):
        remarks = self.sound(RUNS["optional"][0].result()).remarks
        self.assertEqual((remarks["is the primary one"], remarks["the child has let go"]), (1, 1))


class WholeGpu(DifferentialTest):
    @unittest.skipIf(os.environ.get("SLUICE_TEST_SHARED_GPU") == "1", "others use the GPU")
    def test_kept_memory_counts_as_free_and_is_released(self):
        wait([each for runs in RUNS.values() for each in runs])
        command = RUNNER.scenarios("linked alone")
        plain, run = (self.sound(RUNNER.run(command, settings)) for settings in (None, ""))
        self.assertEqual(plain.lines, run.lines)


if __name__ == "__main__":
    if not has_gpu():
        sys.exit(NO_GPU)
    unittest.main(argv=[each for each in sys.argv if not each.startswith("--gtest")])
