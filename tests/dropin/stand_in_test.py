"""The hooks and remedies, on the stand-in driver. BUILD names the built tree."""

import os
import unittest
from pathlib import Path

from dropin.differential import DifferentialTest, Runner

BUILD = Path(os.environ["BUILD"])
RUNNER = Runner(BUILD, 2, LD_LIBRARY_PATH=str(BUILD / "tests/stand-in"), SCENARIO_GATE_SECONDS="120")


class StandInTest(DifferentialTest):
    def compare(self, way_and_groups, settings="", **environment):
        return self.same(RUNNER.both(RUNNER.scenarios(way_and_groups), settings, **environment))

    def under_sluice(self, way_and_groups, settings="", **environment):
        return self.sound(RUNNER.run(RUNNER.scenarios(way_and_groups), settings, **environment))


class Copies(StandInTest):
    def test_order_and_statuses_hold(self):
        run = self.compare("per-thread order")
        self.assertEqual(run.remarks, {"the other copy got past": 1})
        self.assert_staged(run)

    def test_a_staged_copy_is_one_blocking_operation(self):
        self.assert_staged(self.compare("dlsym whole_copies"))

    def test_small_downloads_that_meet_are_staged(self):
        copies = self.compare("linked small_downloads").remedies["copies"]
        if "no second core" not in copies.get("reason", ""):
            self.assertGreater(copies["downloads_staged"], 0)

    def test_managed_memory_passes_through(self):
        remedies = self.compare("linked managed").remedies
        self.assertFalse(remedies["copies"]["engaged"] or remedies["pool"]["engaged"])

    def test_without_pinned_memory_the_driver_copies(self):
        copies = self.under_sluice("linked plain_copy", STAND_IN_NO_PINNED="1").remedies["copies"]
        self.assertEqual(copies["uploads_staged"], 0)
        self.assertRegex(copies["reason"], "no pinned memory|no second core")

    def test_ranks_share_the_cores(self):
        run = self.under_sluice("linked plain_copy", LOCAL_WORLD_SIZE=str(os.cpu_count()))
        self.assertIn("no second core", run.remedies["copies"]["reason"])


class Waits(StandInTest):
    def test_an_event_that_is_recorded_unseen_is_left_to_the_driver(self):
        self.assertEqual(self.compare("linked shared_event").remedies["waits"]["waits_slept"], 0)

    def test_long_waits_sleep(self):
        self.assertGreater(self.compare("dlsym waits").remedies["waits"]["waits_slept"], 0)

    def test_a_program_that_chose_to_spin_is_left_alone(self):
        waits = self.under_sluice("linked spinning").remedies["waits"]
        self.assertEqual(waits["waits_slept"], 0)
        self.assertIn("chose to spin", waits["reason"])


class Pool(StandInTest):
    def test_kept_things_look_freed_and_reused_ones_new(self):
        pool = self.compare("linked pool alone").remedies["pool"]
        self.assertGreater(pool["blocks_reused"], 0)
        self.assertGreater(pool["streams_reused"], 0)

    def test_nothing_is_freed_behind_work_that_the_program_has_yet_to_release(self):
        self.compare("linked stalls other_contexts")

    def test_kept_memory_makes_no_kernel_fail_to_load(self):
        self.compare("linked loading")

    def test_captures_are_undisturbed(self):
        self.compare("proc-address capture")


class Lifetimes(StandInTest):
    def test_contexts_and_processes_may_end_at_any_time(self):
        self.assert_staged(self.compare("dlsym contexts process"))

    def test_a_fault_shows_in_every_call(self):
        self.compare("proc-address fault")


class Random(StandInTest):
    def test_random_calls_give_the_same(self):
        seed = os.environ.get("SLUICE_TEST_SEED", "1")
        self.assert_staged(self.compare("proc-address random", SLUICE_TEST_SEED=seed))


class Choices(StandInTest):
    def test_every_way_in_reaches_the_hooks(self):
        for way in ("linked", "dlsym", "proc-address", "per-thread"):
            with self.subTest(way):
                self.assert_staged(self.under_sluice(f"{way} plain_copy"))

    def test_each_default_remedy_can_be_turned_off(self):
        remedies = self.under_sluice("linked waits exit", "-copies,-waits,-pool").remedies
        self.assertEqual([name for name, each in remedies.items() if each["engaged"]], [])

    def test_an_unknown_driver_gets_every_call(self):
        remedies = self.under_sluice("linked exit", STAND_IN_VERSION="14000").remedies
        self.assertEqual(remedies["pool"]["allocations"], 0)
        self.assertIn("not one for CUDA 12 or 13", remedies["pool"]["reason"])

    def test_without_threads_the_driver_gets_the_calls(self):
        remedies = self.compare("linked no_threads").remedies
        self.assertEqual(remedies["copies"]["uploads_staged"], 0)
        self.assertIn("no thread could be started", remedies["pool"]["reason"])

    def test_the_optional_remedies_are_off_by_default(self):
        self.assertEqual(self.under_sluice("linked optional").remarks["is the primary one"], 0)

    def test_the_optional_remedies(self):
        everything = "deferred-free,one-context,release-in-children"
        run = self.under_sluice("linked deferred optional", everything)
        self.assertEqual(run.remarks["is the primary one"], 1)
        self.assertEqual(run.remarks["the earlier ones are"], 1)
        self.assertEqual(run.remedies["release-in-children"]["children_released"], 1)
        self.assertGreater(run.remedies["deferred-free"]["frees_deferred"], 0)


if __name__ == "__main__":
    unittest.main()
