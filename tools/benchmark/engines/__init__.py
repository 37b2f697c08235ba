"""What the benchmark asks of a database."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from benchmark.answers import Row
from benchmark.suites import Suite, Table


class Engine(ABC):
    """Keeps one suite's data in a folder of its own. Within `with`, it runs and has one open connection."""

    product: str

    def __init__(self, suite: Suite, store: str | None = None) -> None:
        """Engines with the same store share their data. It is named after the product unless one is given."""
        self.suite = suite
        self.name = self.store = store or self.product
        self.folder = suite.folder / self.store
        self.resources = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            self.open(resources)
            self.resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    def restart(self) -> None:
        self.__exit__()
        self.__enter__()

    @abstractmethod
    def open(self, resources: ExitStack) -> None: ...

    @abstractmethod
    def run(self, statement: str) -> Sequence[Row]:
        """Fetches every row into Python."""

    @abstractmethod
    def load(self, table: Table) -> None:
        """Creates and fills the table, and leaves it sorted, merged and on disk."""

    def recipe(self) -> str:
        """A kept store is loaded again when this changes."""
        return "".join(table.statement for table in self.suite.tables)

    def settle(self) -> None:  # noqa: B027
        """Waits until no work goes on in the background."""

    def bytes_on_disk(self) -> int:
        return sum(file.stat().st_size for file in self.folder.rglob("*") if file.is_file())


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"
