"""What the tests of the Python package share."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

import sluice

SEED = int(os.environ.get("SLUICE_TEST_SEED", "1"))
PATIENCE = 60  # Seconds until a wait for what must happen fails the test.


def load(path, **options):
    return sluice.load_file(path, framework="numpy", **options)


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.path = self.folder / "model.safetensors"
        self.index = self.folder / "model.safetensors.index.json"

    def assert_same(self, got, wanted):
        """Of NumPy's arrays or dicts of them, bit for bit."""
        if isinstance(wanted, dict):
            self.assertEqual(got.keys(), wanted.keys())
            for name in wanted:
                self.assert_same(got[name], wanted[name])
            return
        self.assertEqual((got.dtype, got.shape), (wanted.dtype, wanted.shape))
        self.assertTrue(got.tobytes() == wanted.tobytes(), f"the {got.dtype} bytes differ")

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}

    def output_of(self, program):
        """Runs it in the test's folder. It must end well, and write nothing to standard error."""
        paths = [str(Path(sluice.__file__).parents[1]), str(Path(__file__).resolve().parent)]
        ran = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(program)],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        self.assertEqual((ran.returncode, ran.stderr), (0, ""))
        return ran.stdout.split()
