"""The comparison accepts every right answer and no wrong one."""

import unittest
from datetime import date, datetime
from decimal import Decimal

import duckdb

from benchmark.answers import Answer, Row, reference_answer, same_value


def answer(query: str) -> Answer:
    def run(text: str) -> tuple[list[str], list[Row]]:
        result = duckdb.connect().sql(text)
        return result.columns, list(result.fetchall())

    return reference_answer(query, run)


class Values(unittest.TestCase):
    def test_same(self) -> None:
        for expected, actual in [
            (Decimal("1.50"), "1.5"),
            (2 / 3, Decimal("0.6666")),
            (2 / 3, "0.666667"),
            (Decimal("0.3"), 0.1 + 0.2),
            (date(2026, 3, 1), "2026-03-01"),
            (datetime(2026, 3, 1, 5), "2026-03-01 05:00:00.000000"),
            (None, None),
        ]:
            self.assertTrue(same_value(expected, actual), (expected, actual))

    def test_different(self) -> None:
        for expected, actual in [
            (2**62, 2**62 + 1),
            (Decimal("123456789012.0001"), Decimal("123456789012.0002")),
            (3.5, 3),
            (2 / 3, Decimal("0.67")),
            (2 / 3, Decimal("0.666660")),
            (2 / 3, 0.6667),
            (1.0, "NaN"),
            (1, "one"),
            ("a", "a "),
            (0, None),
            (None, ""),
            (date(2026, 3, 1), "2026-03-01 00:00:01"),
        ]:
            self.assertFalse(same_value(expected, actual), (expected, actual))


class Rows(unittest.TestCase):
    def test_a_limit_may_keep_any_rows_that_tie_at_the_cut(self) -> None:
        ones = answer(
            "SELECT i, CASE WHEN i = 0 THEN 0 WHEN i < 99 THEN 1 ELSE 2 END AS k FROM range(100) t(i) "
            "ORDER BY k LIMIT 3"
        )
        self.assertIsNone(ones.fault_in([(0, 0), (98, 1), (40, 1)]))
        wrong_answers: list[list[Row]] = [
            [(0, 0), (98, 1), (98, 1)],
            [(0, 0), (98, 1), (99, 1)],
            [(0, 0), (98, 1), (99, 2)],
            [(98, 1), (0, 0), (40, 1)],
            [(0, 0), (98, 1)],
            [(0, 0), (98, 1), (40,)],
        ]
        for wrong in wrong_answers:
            self.assertIsNotNone(ones.fault_in(wrong), wrong)

    def test_only_the_final_order_counts(self) -> None:
        query = "SELECT i FROM (SELECT i FROM range(3) t(i) ORDER BY i LIMIT 2) t"
        self.assertIsNone(answer(query).fault_in([(1,), (0,)]))
        self.assertIsNotNone(answer(query + " ORDER BY 1").fault_in([(1,), (0,)]))
