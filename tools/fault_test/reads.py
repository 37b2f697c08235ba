"""The queries, each of which tells which writes a table holds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fault_test.writes import PADDING


@dataclass(frozen=True)
class Query:
    table: str
    kind: str
    text: str

    def seen(self, rows: Sequence[Sequence[Any]]) -> list[tuple[int, int, int]]:
        if self.table != "trails":
            return [(int(number), int(count), int(total)) for number, count, total in rows]
        lines: defaultdict[int, list[int]] = defaultdict(list)
        for line, trail in rows:
            for number in trail.split():
                lines[int(number)].append(line)
        return [(number, len(held), sum(held)) for number, held in lines.items()]


def grouped(table: str, kind: str, rest: str = "") -> Query:
    return Query(table, kind, f"SELECT t.id, count(*), sum(t.line) FROM {table} t {rest} GROUP BY t.id")


QUERIES = [
    grouped("events", "plain"),
    grouped("events", "joined", "JOIN numbers n ON t.line = n.line"),
    grouped("events", "self-joined", "JOIN events u ON t.id * 10000 + t.line = u.id * 10000 + u.line"),
    grouped("registers", "plain"),
    grouped("registers", "self-joined", "JOIN registers u ON t.line = u.line AND t.id = u.id"),
    Query("trails", "plain", "SELECT line, trail FROM trails"),
]
EVERY_BYTE = grouped("events", "every-byte", f"WHERE padding = {PADDING.format(id='id', copies='copies')}")
"""Too slow to run all the time. A garbled row drops out of it."""
