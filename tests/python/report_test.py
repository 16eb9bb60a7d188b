"""report(), against what the command prints."""

import html.parser
import os
import shutil
import unittest
from pathlib import Path

from support import Case

import sluice

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
FILTER = FIXTURES / "recordings/filter.sluice"


class Reports(Case):
    def test_findings_and_the_account_are_objects(self):
        report = sluice.report(FILTER)
        worst = report.findings[0]
        self.assertEqual((worst.rule, worst.severity, worst.count), ("hidden-sync", "warning", 5))
        self.assertEqual((worst.site.line, worst.callers[0].line), (25, 28))
        self.assertEqual(len(report.findings), len(report.json["findings"]))
        self.assertIn(worst.message, str(report))
        self.assertEqual(report.runs[0].devices, ["NVIDIA H200"])
        account = report.account
        self.assertEqual((account.bound_by, account.loop.steps), ("kernels", 4))
        self.assertEqual(account.top_kernels[0].name, "spin")
        self.assertEqual([phase.phase for phase in account.phases], ["start", "loop", "end"])
        for phase in account.phases:
            self.assertAlmostEqual(sum(phase.parts.values()), phase.seconds)

    def test_several_processes_have_an_account_each(self):
        report = sluice.report(FILTER, FIXTURES / "faults")
        self.assertEqual(len(report.runs), len(report.json["runs"]))
        self.assertEqual(report.runs[0].account.bound_by, "kernels")
        self.assertRaisesRegex(ValueError, r"runs\[i\]", lambda: report.account)

    def test_a_notebook_gets_the_whole_page_in_one_frame(self):
        report, tags = sluice.report(FILTER), []
        parser = html.parser.HTMLParser()
        parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
        parser.feed(report._repr_html_())
        self.assertEqual([tag for tag, _ in tags], ["iframe"])
        self.assertIn("hidden-sync", report.html)
        self.assertTrue(tags[0][1]["srcdoc"].endswith(report.html.partition("<head>")[2]))

    def test_a_name_is_never_taken_for_a_flag(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        shutil.copy(FILTER, "--notes")
        self.assertEqual(sluice.report("--notes").runs[0].pid, 2098)

    def test_bad_input_raises_the_commands_message(self):
        self.assertRaises(FileNotFoundError, sluice.report, self.path)
        self.path.write_bytes(b"\1\2\3")
        self.assertRaisesRegex(ValueError, self.path.name, sluice.report, self.path)


if __name__ == "__main__":
    unittest.main()
