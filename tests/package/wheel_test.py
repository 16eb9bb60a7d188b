"""What pip installs, in empty environments outside the checkout.

It installs the sources from a git URL, and then the wheel that pip made of them. With WHEEL set to
a file, such as that of tools/portable-wheel, it tests that one and builds nothing. BUILD names the
built tree, whose programs stand in for the driver and CUPTI.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
STAND_INS = Path(os.environ["BUILD"]).resolve() / "tests"
RECORDING = SOURCE / "tests/fixtures/recordings/demo.sluice"
GIVEN_WHEEL = os.environ.get("WHEEL") and Path(os.environ["WHEEL"]).resolve()

USE_THE_MODULE = """
import sys, numpy, sluice
assert sluice.__file__.startswith(sys.prefix), sluice.__file__
values = numpy.arange(1 << 20, dtype="float32")
sluice.save_file({"values": values}, "saved.safetensors")
loaded = sluice.load_file("saved.safetensors", framework="numpy")["values"]
copied = numpy.zeros_like(values)
sluice.copy(copied, loaded).result()
print((copied == values).all(), *(each.rule for each in sluice.report(sys.argv[1]).findings))
"""

# As the driver does when a program starts CUDA.
LOAD_THE_RECORDER = """
import ctypes, os
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line})
"""


def run(*command, status=0, **options):
    ran = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if ran.returncode != status:
        raise AssertionError(f"{command} ended with {ran.returncode}:\n{ran.stdout}{ran.stderr}")
    return ran


def pip(environment, *arguments, **variables):
    return run(
        environment / "bin/pip",
        "--disable-pip-version-check",
        *arguments,
        cwd=environment,
        env=os.environ | variables,
    )


def commit_sources(folder):
    """A repository of the sources as they are now, whether committed or not. Gives its URL."""
    for name in ("cmake", "docs", "include", "python", "src"):
        shutil.copytree(SOURCE / name, folder / name)
    for (
        name
    ) in ".gitignore CMakeLists.txt CMakePresets.json LICENSE README.md pyproject.toml".split():
        shutil.copy(SOURCE / name, folder)
    settings = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false"]
    git = ["git", "-C", folder, *(word for each in settings for word in ("-c", each))]
    run(*git, "init")
    run(*git, "add", "--all")
    run(*git, "commit", "--message", "Sources")
    return f"git+file://{folder}@{run(*git, 'rev-parse', 'HEAD').stdout.strip()}"


def setUpModule():
    global work, build_log, wheel
    work = Path(tempfile.mkdtemp(prefix="sluice-wheel-")).resolve()
    unittest.addModuleCleanup(shutil.rmtree, work)
    run(sys.executable, "-m", "venv", work / "from-wheel")
    try:
        pip(work / "from-wheel", "install", "--retries=1", "--no-compile", "numpy")
    except AssertionError:
        if os.environ.get("CI"):
            raise
        shutil.rmtree(work)
        print("skipped: pip cannot install packages", flush=True)
        os._exit(77)

    wheel = GIVEN_WHEEL
    if not wheel:
        run(sys.executable, "-m", "venv", work / "from-git")
        # pip keeps what it builds from a commit. In a folder as deep as build/release, ccache has
        # all the objects but those that include CUDA's headers.
        build_log = pip(
            work / "from-git",
            *("install", "--verbose", "--no-compile", "--cache-dir", work / "cache"),
            *(commit_sources(work / "origin"), "numpy"),
            SKBUILD_BUILD_DIR="build/wheel",
            CMAKE_BUILD_PARALLEL_LEVEL=str(len(os.sched_getaffinity(0))),
        ).stderr
        [wheel] = (work / "cache").rglob("sluice_cuda-*.whl")
        shutil.rmtree(work / "origin")
    pip(work / "from-wheel", "install", f"{wheel}[cu13]")


class Installed:
    def setUp(self):
        self.root = work / self.folder
        [self.package] = self.root.glob("lib/*/site-packages/sluice")

    def user_runs(self, *command, status=0, **variables):
        environment = {"PATH": f"{self.root}/bin:/usr/bin:/bin", **variables}
        return run(*command, status=status, cwd=self.root, env=environment)

    def test_report_reads_a_recording(self):
        self.assertIn(
            "warning[pageable-copy]", self.user_runs("sluice", "report", RECORDING).stdout
        )

    def test_run_reuses_a_programs_blocks(self):
        self.user_runs(
            *"sluice run --json statistics.json --".split(),
            *(STAND_INS / "dropin_scenarios", "linked", "pool", "alone"),
            LD_LIBRARY_PATH=str(STAND_INS / "stand-in"),
        )
        [process] = json.loads((self.root / "statistics.json").read_text())["sluice_run"]
        self.assertGreater(process["remedies"]["pool"]["blocks_reused"], 0)

    def test_the_doctor_records_with_the_programs_cupti_and_names_lines(self):
        report = self.user_runs("sluice", "doctor", STAND_INS / "fake_program", "cancelled").stderr
        self.assertIn("10,000 CUDA calls", report)
        self.assertRegex(report, r"program\.cpp:\d+")

    def test_the_module_saves_loads_copies_and_reports(self):
        printed = self.user_runs("python", "-c", USE_THE_MODULE, RECORDING).stdout.split()
        self.assertEqual(printed[0], "True")
        self.assertIn("pageable-copy", printed)


@unittest.skipIf(GIVEN_WHEEL, "nothing is built")
class FromGit(Installed, unittest.TestCase):
    folder = "from-git"

    def test_the_headers_are_pips_and_no_toolkit_is_used(self):
        self.assertRegex(build_log, r"Using the CUDA headers in .*pip-build-env.*/nvidia/cu13")
        self.assertNotIn("CUDA compiler", build_log)


class FromWheel(Installed, unittest.TestCase):
    folder = "from-wheel"

    def test_one_wheel_serves_every_python_and_has_the_commands_version(self):
        version = self.user_runs("python", "-m", "sluice", "--version").stdout.split()[1]
        self.assertRegex(wheel.name, rf"^sluice_cuda-{version}-py3-none-(many)?linux")

    def test_the_extra_gives_cupti_to_a_program_without_it(self):
        loaded = self.user_runs("sluice", "doctor", "python", "-c", LOAD_THE_RECORDER).stdout
        self.assertEqual(loaded, f"{self.package.parent}/nvidia/cu13/lib/libcupti.so.13\n")

    def test_python_leaves_no_trace_in_the_program(self):
        signals = ("grep", "^Sig[BI]", "/proc/self/status")
        self.assertEqual(
            self.user_runs("sluice", "run", *signals).stdout, self.user_runs(*signals).stdout
        )
        for locale in ({}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}):
            native, through_python = (
                sorted(self.user_runs(command, "run", "env", **locale).stdout.splitlines())
                for command in (self.package / "bin/sluice", "sluice")
            )
            self.assertEqual(through_python, native)
        self.user_runs("sluice", "run", "sh", "-c", "exit 7", status=7)

    def test_a_missing_command_is_named(self):
        ran = self.user_runs("sluice", "--version", status=2, SLUICE_PREFIX="/nowhere")
        self.assertIn("cannot run /nowhere/bin/sluice", ran.stderr)

    def test_what_goes_into_programs_needs_only_the_c_library(self):
        for name in ("libsluice.so.0", "sluice/libsluice-recorder.so", "sluice/libsluice-run.so"):
            dynamic = run("readelf", "-d", self.package / "lib" / name).stdout
            needed = set(re.findall(r"NEEDED.*\[(ld|lib[^.]+)", dynamic))
            self.assertIn("libc", needed)
            self.assertLessEqual(
                needed, set("ld libc libm libdl librt libpthread libgcc_s".split())
            )


if __name__ == "__main__":
    unittest.main()
