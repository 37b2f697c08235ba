"""Staffa's kept stores, with their views, and the copies of them that scenarios run on and may change."""

import copy
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmark import note
from benchmark.engines.staffa import Staffa
from benchmark.servers import layout_name
from benchmark.suites import Suite, Table, statements
from local_cluster import expect
from local_cluster.cluster import QUIET_CORES, QUIET_SECONDS, Shape

POLL_SECONDS = 0.1
LONGEST_SETTLING_SECONDS = 1800


class Store(Staffa):
    def __init__(self, suite: Suite, binary: Path, views_file: str, shape: Shape | None = None) -> None:
        """The views are those of the suite's first table."""
        super().__init__(suite, binary, "text", shape)
        self.name = self.store = f"views-{layout_name(shape)}"
        self.folder = suite.folder / self.store
        self.views = statements(views_file)
        self.view_seconds_file = self.folder.with_suffix(".seconds")

    def recipe(self) -> str:
        return super().recipe() + "".join(self.views)

    def load(self, table: Table) -> None:
        super().load(table)
        if table == self.suite.tables[0]:
            start = time.perf_counter()
            self.create_views()
            self.view_seconds_file.write_text(str(time.perf_counter() - start))

    def create_views(self) -> None:
        for view in self.views:
            self.over_mysql(view)

    def settle(self) -> None:
        super().settle()
        self.end_of_background_work()

    def end_of_background_work(self) -> float:
        """Waits until the nodes have been idle, with the same files, for a while. Gives the time when that began."""
        began = last_busy = time.perf_counter()
        files, used = self.stored_files(), self.processor_seconds()
        while time.perf_counter() - last_busy < QUIET_SECONDS:
            expect(last_busy - began < LONGEST_SETTLING_SECONDS, "Staffa's background work does not end")
            time.sleep(POLL_SECONDS)
            files_before, used_before = files, used
            files, used = self.stored_files(), self.processor_seconds()
            if files != files_before or used - used_before > QUIET_CORES * POLL_SECONDS:
                last_busy = time.perf_counter()
        return last_busy

    def stored_files(self) -> list[set[Path]]:
        return [node.stored_files() for node in self.nodes]

    def processor_seconds(self) -> float:
        return sum(node.processor_seconds() for node in self.nodes)

    def is_answered_by_view(self, query: str, explain: str = "EXPLAIN") -> bool:
        return any(" answers for " in row[0] for row in self.over_mysql(f"{explain} {query}"))

    @contextmanager
    def scratch(self, is_empty: bool = False) -> Iterator["Store"]:
        """Runs on a copy, or on a new folder. After a failure it stays until the next run."""
        running = copy.copy(self)
        running.folder = self.suite.folder / "scratch"
        shutil.rmtree(running.folder, ignore_errors=True)
        if not is_empty:
            shutil.copytree(self.folder, running.folder, copy_function=link_or_copy)
        with running:
            for node in running.nodes:
                note(f"{node.role} is process {node.process and node.process.pid}, with its log in {node.log}")
            yield running
        shutil.rmtree(running.folder)


def link_or_copy(source: str, target: str) -> None:
    """Segments never change, so a copy of a store can share them."""
    if Path(source).match("storage/files/*-*"):
        os.link(source, target)
    else:
        shutil.copy2(source, target)
