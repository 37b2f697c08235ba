"""Staffa's stores for this tool, and the suites that describe them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmark.engines.staffa import Staffa
from benchmark.suites import Suite, Table, parse_table
from report_pages.stores import Store


@dataclass(frozen=True)
class InlineSuite(Suite):
    """It carries its own statements, in place of a schema file."""

    schema: tuple[str, ...]

    @cached_property
    def tables(self) -> list[Table]:
        return [parse_table(statement, self.folder / "parquet") for statement in self.schema]


class PlainStore(Store):
    """It has no views."""

    def __init__(self, suite: Suite, binary: Path) -> None:
        Staffa.__init__(self, suite, binary, "text", None)
        self.views = []

    def load(self, table: Table) -> None:
        Staffa.load(self, table)


@contextmanager
def fresh_server(suite: Suite, binary: Path) -> Iterator[Store]:
    """With the suite's first table, empty."""
    suite.folder.mkdir(parents=True, exist_ok=True)
    with PlainStore(suite, binary).scratch(is_empty=True) as staffa:
        staffa.run(suite.tables[0].statement)
        yield staffa
