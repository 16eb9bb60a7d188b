"""What must compile and what must not: misuse of the API, each header alone, the docs' samples."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "include"


def compile_with_cxx(source: str, *flags: str) -> subprocess.CompletedProcess[str]:
    command = [os.environ["CXX"], "-std=c++20", f"-I{INCLUDE}", *flags, "-xc++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


class Misuse(unittest.TestCase):
    # A statement, and what the compiler must say of it.
    CASES = {
        "in(static_cast<const std::vector<int>&&>(data));": "neither borrowed nor moved in",
        "out(std::as_const(data));": "an output cannot be const",
        "std::list<int> scattered; in(scattered);": "is a contiguous range",
        "std::vector<std::string> texts; in(texts);": "must be trivially copyable",
        'gpu.copy(data, file_range("f"));': "other end of a file must be device memory",
        "in(span<int>());": "sluice::span is for kernels",
        "device_buffer<int>().subspan(0, 0);": "deleted (member )?function",
        "gpu.submit([](job_context, auto) {}, data);": "wrap a range or buffer",
        "gpu.submit([](job_context, span<int>) {}, in(data));": "of const for in",
        "gpu.submit([](job_context) { return 1.5; });": "results come back through",
        "gpu.submit(batched([](span<int>) {}), inout(data));": "takes sluice::lanes",
        "gpu.submit(batched([data](lanes) {}));": "copied to the GPU",
        "in_each(std::vector<std::vector<int>>());": "a list is borrowed",
        "std::list<int> apart; in_each(apart);": "a list is a contiguous range",
        "std::vector<std::list<int>> chains; in_each(chains);": "an item of a list is contiguous",
        "std::vector<device_span<int>> far; in_each(far);": "an item of a list is in host memory",
        "gpu.submit([](job_context, auto) {}, in_each(data));": "for_each_item only",
        "for_each_item(gpu, batched([](lanes, int) {}), 1);": "needs a list",
        "for_each_item(gpu, batched([](auto...) {}), in_each(data), out<int>(1));": "beside lists",
        "replayed([&data](job_context) { data.clear(); });": "must not capture by reference",
        "dynamic_batch([data](job_context) {});": "told from others by its bytes",
        "gpu.submit([](job_context) {}).then([](int) {});": "takes the finished sluice::future",
    }
    PRELUDE = "#include <list>\n#include <sluice/sluice.hpp>\nusing namespace sluice;\n"

    def test_each_misuse_is_refused_with_advice(self) -> None:
        # One run of the compiler for all, since reading the headers is most of its time.
        source = self.PRELUDE + "".join(
            f"void misuse_{i}(runtime& gpu, std::vector<int>& data) {{ {statement} }}\n"
            for i, statement in enumerate(self.CASES)
        )
        result = compile_with_cxx(source, "-fsyntax-only", "-fmax-errors=0")
        errors = "\n".join(line for line in result.stderr.splitlines() if "error" in line)
        for statement, advice in self.CASES.items():
            with self.subTest(statement):
                self.assertRegex(errors, advice)

    def test_cpp17_gets_one_error(self) -> None:
        result = compile_with_cxx("#include <sluice/sluice.hpp>\n", "-std=c++17", "-fsyntax-only")
        self.assertEqual(result.stderr.count(" error: "), 1, result.stderr[:3000])
        self.assertIn("needs C++20", result.stderr)


class Headers(unittest.TestCase):
    def test_each_compiles_alone_and_includes_nothing_of_cuda(self) -> None:
        for header in sorted((INCLUDE / "sluice").glob("*.h*")):
            with self.subTest(header.name):
                result = compile_with_cxx(
                    f"#include <sluice/{header.name}>\n", "-fsyntax-only", "-H"
                )
                self.assertEqual(result.returncode, 0, result.stderr[-2000:])
                self.assertNotRegex(result.stderr, r"/(cuda(_runtime(_api)?)?|driver_types)\.h")

    def test_jobs_hpp_has_all_of_a_job_without_the_slowest_standard_headers(self) -> None:
        source = """#include <sluice/jobs.hpp>
            void use(sluice::runtime& gpu) {
              const auto make = [] { return 1; };
              gpu.submit([=](sluice::job_context job) {
                   job.cached<int>(1, make);
                   job.per_stream<int>(make);
                 }).then([](auto call) { call(); }, [](sluice::future<void>) {});
            }"""
        result = compile_with_cxx(source, "-fsyntax-only", "-H")
        self.assertEqual(result.returncode, 0, result.stderr[-2000:])
        self.assertNotRegex(result.stderr, r"/(ostream|memory|ranges)\n")

    def test_the_other_headers_bring_the_standard_ones_that_they_were_released_with(self) -> None:
        source = "#include <sluice/runtime.hpp>\nauto gpu = std::make_unique<sluice::runtime>();"
        result = compile_with_cxx(source, "-fsyntax-only")
        self.assertEqual(result.returncode, 0, result.stderr[-2000:])


class Samples(unittest.TestCase):
    def samples(self, language: str) -> list[tuple[str, str]]:
        pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
        found = [
            (f"{page.name}, sample {i + 1}", source)
            for page in pages
            for i, source in enumerate(
                re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
            )
        ]
        self.assertTrue(found)
        return found

    def test_cpp_samples_compile(self) -> None:
        for name, source in self.samples("cpp"):
            with self.subTest(name):
                result = compile_with_cxx(source, "-fsyntax-only")
                self.assertEqual(result.returncode, 0, result.stderr[:3000])

    @unittest.skipUnless("NVCC" in os.environ, "needs nvcc")
    def test_cuda_samples_compile(self) -> None:
        for name, source in self.samples("cuda"):
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                Path(folder, "sample.cu").write_text(source)
                # The device pass checks the host code too, and takes half the time of both.
                command = [os.environ["NVCC"], "-std=c++20", f"-I{INCLUDE}", "-ptx", "sample.cu"]
                result = subprocess.run(
                    command, cwd=folder, capture_output=True, text=True, check=False
                )
                self.assertEqual(result.returncode, 0, result.stderr[:3000])


if __name__ == "__main__":
    unittest.main()
