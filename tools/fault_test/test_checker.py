"""The checker accepts what a sound database may do, and names each fault."""

import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

from fault_test.checker import UPDATE, Fault, check
from fault_test.history import Attempt, Event, History, Outcome, Read, read_history

ROWS = 4


def write(number: int, start: float, outcome: Outcome = "committed", register: int | None = None) -> Attempt:
    return Attempt("t", number, ROWS, "load", "fe1", start, start + 1, outcome, register=register)


def read(start: float, *whole: int, seconds: float = 1) -> Read:
    return Read("t", "plain", "fe2", start, start + seconds, [(number, ROWS, sum(range(ROWS))) for number in whole])


def read_of(start: float, number: int, row_numbers: list[int]) -> Read:
    return replace(read(start), seen=[(number, len(row_numbers), sum(row_numbers))])


def faults(*events: Event) -> set[Fault]:
    return {violation.fault for violation in check(events)}


class SoundHistories(unittest.TestCase):
    def test_a_write_in_flight_may_show_or_not(self) -> None:
        self.assertEqual(faults(write(1, 0), read(0.5), read(0.6, 1), read(2, 1)), set())

    def test_an_unknown_outcome_may_show_late_or_never(self) -> None:
        writes = [write(1, 0), write(2, 0, "unknown"), write(3, 0, "unknown")]
        self.assertEqual(faults(*writes, read(2, 1), read(50, 1, 2)), set())

    def test_a_retry_may_commit_or_find_its_label_used(self) -> None:
        first = [write(1, 0, "failed"), write(1, 2)]
        second = [write(2, 0, "unknown"), write(2, 2, "failed"), write(2, 4, "label_used")]
        self.assertEqual(faults(*first, *second, read(6, 1, 2)), set())

    def test_an_upsert_replaces_the_earlier_ones_of_its_register(self) -> None:
        writes = [write(1, 0, register=0), write(2, 0, register=1), write(3, 4, register=0)]
        self.assertEqual(faults(*writes, read(2, 1, 2), read(6, 2, 3)), set())

    def test_a_read_that_failed_says_nothing(self) -> None:
        self.assertEqual(faults(write(1, 0), replace(read(2), error="refused"), read(4, 1)), set())


class FaultyHistories(unittest.TestCase):
    def test_lost_load(self) -> None:
        self.assertEqual(faults(write(1, 0), read(2, 1), read(4)), {Fault.LOST})

    def test_lost_load_whose_label_was_kept(self) -> None:
        self.assertEqual(faults(write(1, 0, "unknown"), write(1, 2, "label_used"), read(4)), {Fault.LOST})

    def test_lost_upsert(self) -> None:
        self.assertEqual(faults(write(1, 0, register=0), write(2, 2, register=0), read(4, 1)), {Fault.LOST})

    def test_lost_update(self) -> None:
        updates = [replace(write(number, 0), kind=UPDATE) for number in (1, 2)]
        self.assertEqual(faults(*updates, read(2, 2)), {Fault.LOST_UPDATE})

    def test_doubled_rows(self) -> None:
        self.assertEqual(faults(write(1, 0), read_of(2, 1, [0, 1, 2, 3] * 2)), {Fault.DOUBLED})

    def test_label_that_commits_twice(self) -> None:
        self.assertEqual(faults(write(1, 0), write(1, 2), read(4, 1)), {Fault.DOUBLED})

    def test_upsert_that_leaves_the_old_rows(self) -> None:
        self.assertEqual(faults(write(1, 0, register=0), write(2, 2, register=0), read(4, 1, 2)), {Fault.DOUBLED})

    def test_failed_load_visible(self) -> None:
        self.assertEqual(faults(write(1, 0), write(2, 0, "failed"), read(2, 1, 2)), {Fault.FAILED_VISIBLE})

    def test_failed_try_visible_before_the_retry(self) -> None:
        self.assertEqual(faults(write(1, 0, "failed"), read(2, 1), write(1, 4), read(6, 1)), {Fault.FAILED_VISIBLE})

    def test_failed_try_that_used_its_label(self) -> None:
        self.assertEqual(faults(write(1, 0, "failed"), write(1, 2, "label_used"), read(4, 1)), {Fault.FAILED_VISIBLE})

    def test_rows_that_nobody_wrote(self) -> None:
        self.assertEqual(faults(write(1, 0), read(2, 1, 7)), {Fault.INVENTED})

    def test_read_that_misses_an_acknowledged_load(self) -> None:
        self.assertEqual(faults(write(1, 0), read(2), read(4, 1)), {Fault.STALE})

    def test_read_of_a_replaced_upsert(self) -> None:
        writes = [write(1, 0, register=0), write(2, 2, register=0)]
        self.assertEqual(faults(*writes, read(4, 1), read(6, 2)), {Fault.STALE})

    def test_read_that_misses_what_an_earlier_read_held(self) -> None:
        self.assertEqual(faults(write(1, 0), write(2, 0, "unknown"), read(2, 1, 2), read(4, 1)), {Fault.STALE})

    def test_partial_read(self) -> None:
        self.assertEqual(faults(write(1, 0), read_of(0.5, 1, [1, 2, 3]), read(2, 1)), {Fault.PARTIAL})

    def test_one_bucket_read_twice_and_another_not_at_all(self) -> None:
        self.assertEqual(faults(write(1, 0), read_of(2, 1, [0, 1, 0, 1])), {Fault.PARTIAL})

    def test_reads_that_order_two_commits_differently(self) -> None:
        reads = [read(0, 1, seconds=2), read(0, 2, seconds=2), read(4, 1, 2)]
        self.assertEqual(faults(write(1, 0), write(2, 0), *reads), {Fault.FORKED})

    def test_histories_that_prove_nothing(self) -> None:
        self.assertEqual(faults(), {Fault.UNCHECKED})
        self.assertEqual(faults(write(1, 0, "failed"), read(2)), {Fault.UNCHECKED})
        self.assertEqual(faults(read(0), write(1, 2)), {Fault.UNCHECKED})

    def test_a_fault_survives_the_file(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "history.jsonl"
            with file.open("w") as output:
                history = History(output)
                history.record(write(1, 0))
                history.record(read(2, 1))
                history.record(read(4))
            self.assertEqual(faults(*read_history(file)), {Fault.LOST})
