"""Decides whether rows are a right answer, given DuckDB's.

Rows that tie on ORDER BY may come in any order, and LIMIT may keep any of those that tie at the cut.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from itertools import groupby
from typing import Any

Row = Sequence[Any]

RELATIVE_TOLERANCE = 1e-9
FEWEST_QUOTIENT_DIGITS = 4
ENDING = re.compile(r"(?s)(?P<unlimited>.*?(?:ORDER BY (?P<order>[^()]+?))?)(?:\s+LIMIT (?P<limit>\d+))?")


@dataclass(frozen=True)
class Answer:
    row_count: int
    ties: list[list[Row]]
    """Runs of rows with equal sort keys. The last is whole, even where LIMIT cuts it."""

    def fault_in(self, rows: Sequence[Row]) -> str | None:
        if len(rows) != self.row_count:
            return f"{len(rows)} rows, expected {self.row_count}"
        start = 0
        for tied in self.ties:
            unused = list(tied)
            for number, row in enumerate(rows[start : start + len(tied)], start + 1):
                place = next((place for place, expected in enumerate(unused) if same_row(expected, row)), None)
                if place is None:
                    others = f" or one of {len(unused) - 1} that tie with it" if len(unused) > 1 else ""
                    return f"row {number} is {show(row)}, expected {show(unused[0])}{others}"
                del unused[place]
            start += len(tied)
        return None


def reference_answer(query: str, run: Callable[[str], tuple[list[str], Sequence[Row]]]) -> Answer:
    """`run` gives a query's column names and rows. The final ORDER BY must name or number output columns."""
    ending = ENDING.fullmatch(query)
    assert ending is not None
    limit = int(ending["limit"]) if ending["limit"] else None
    fetch = None if limit is None else 2 * limit
    while True:
        names, rows = run(query if fetch is None else f"{ending['unlimited']} LIMIT {fetch}")
        ties = group_ties(rows, names, ending["order"])
        if limit is None or fetch is None or len(rows) < fetch or len(rows) - len(ties[-1]) >= limit:
            return Answer(len(rows[:limit]), ties)
        fetch *= 8


def group_ties(rows: Sequence[Row], names: list[str], order: str | None) -> list[list[Row]]:
    terms = [term.split()[0] for term in order.split(",")] if order else []
    keys = [int(term) - 1 if term.isdigit() else names.index(term.split(".")[-1]) for term in terms]
    return [list(tied) for _, tied in groupby(rows, lambda row: [row[key] for key in keys])]


def same_row(expected: Row, actual: Row) -> bool:
    return len(expected) == len(actual) and all(map(same_value, expected, actual))


def same_value(expected: object, actual: object) -> bool:
    """`actual` may be the value's text, which is all that some interfaces give."""
    if expected is None or actual is None or isinstance(expected, str):
        return expected == actual
    try:
        if isinstance(expected, date):
            return datetime.fromisoformat(str(expected)) == datetime.fromisoformat(str(actual))
        exact, given = Decimal(str(expected)), Decimal(str(actual))
    except (ValueError, InvalidOperation):
        return False
    if not isinstance(expected, float) and not isinstance(actual, float):
        return exact == given
    # DuckDB divides decimals as floats. Others give a decimal, which is right to its last digit.
    exponent = given.as_tuple().exponent
    is_quotient = not isinstance(actual, float) and isinstance(exponent, int) and exponent <= -FEWEST_QUOTIENT_DIGITS
    last_digit = 10.0 ** int(exponent) if is_quotient else 0.0
    return math.isclose(exact, given, rel_tol=RELATIVE_TOLERANCE, abs_tol=last_digit)


def show(row: Row) -> str:
    return f"({', '.join('NULL' if value is None else str(value) for value in row)})"
