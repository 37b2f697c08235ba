"""Work that goes on in the same server while the report pages are timed."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, Self

from benchmark.servers import connect
from local_cluster import expect
from local_cluster.node import Node
from report_pages.data import LAST_DAY, Batch

LOADS_A_SECOND = 20
LOADERS = 4


class Neighbour(ABC):
    """Within `with`, threads call `work`. Leaving raises what any of them raised."""

    def __init__(self, node: Node, database: str, threads: int) -> None:
        self.node, self.database, self.threads = node, database, threads
        self.stopping = threading.Event()
        self.seconds_each: list[float] = []

    def __enter__(self) -> Self:
        self.began = time.perf_counter()
        self.pool = ThreadPoolExecutor(self.threads)
        self.workers = [self.pool.submit(self.connect_and_work, number) for number in range(self.threads)]
        return self

    def __exit__(self, *_: object) -> None:
        self.rate = len(self.seconds_each) / (time.perf_counter() - self.began)
        self.stopping.set()
        self.pool.shutdown()
        for worker in self.workers:
            worker.result()

    def connect_and_work(self, thread: int) -> None:
        with closing(connect(self.node, self.database)) as connection:
            self.work(thread, connection.cursor())

    @abstractmethod
    def work(self, thread: int, cursor: Any) -> None: ...


class QueryLoop(Neighbour):
    def __init__(self, node: Node, database: str, query: str) -> None:
        super().__init__(node, database, threads=1)
        self.query = query

    def work(self, thread: int, cursor: Any) -> None:
        while not self.stopping.is_set():
            start = time.perf_counter()
            cursor.execute(self.query)
            cursor.fetchall()
            self.seconds_each.append(time.perf_counter() - start)


class Loads(Neighbour):
    """Sends each batch when it is due, or as soon after as a thread is free, and then looks for it in a report."""

    def __init__(self, node: Node, database: str, table: str, batches: list[Batch], stored: dict[int, int]) -> None:
        """`stored` is each advertiser's impressions before the loads."""
        super().__init__(node, database, LOADERS)
        self.table, self.batches, self.stored = table, batches, stored
        self.sent: list[Batch] = []
        self.acknowledged: list[Batch] = []

    def work(self, thread: int, cursor: Any) -> None:
        for number in range(thread, len(self.batches), self.threads):
            if self.stopping.wait(self.began + number / LOADS_A_SECOND - time.perf_counter()):
                return
            batch, start = self.batches[number], time.perf_counter()
            self.sent.append(batch)
            reply = self.node.client.stream_load(f"{self.database}.{self.table}", f"batch_{number}", batch.body)
            expect(reply["Status"] == "Success", f"load {number} failed: {reply}")
            self.seconds_each.append(time.perf_counter() - start)
            self.acknowledged.append(batch)
            self.expect_visible(number, cursor)

    def expect_visible(self, number: int, cursor: Any) -> None:
        """The report must hold every load that was acknowledged, and may hold those that are under way."""
        advertiser = next(iter(self.batches[number].impressions))
        least = self.total(advertiser, self.acknowledged)
        cursor.execute(
            f"SELECT sum(impressions) FROM {self.table}"
            f" WHERE advertiser_id = {advertiser} AND dt BETWEEN '2026-03-01' AND '{LAST_DAY}'"
        )
        [(seen,)] = cursor.fetchall()
        most = self.total(advertiser, self.sent)
        complaint = f"after load {number}, advertiser {advertiser} has {seen} impressions, not {least} to {most}"
        expect(least <= (seen or 0) <= most, complaint)

    def total(self, advertiser: int, batches: Iterable[Batch]) -> int:
        return self.stored.get(advertiser, 0) + sum(batch.impressions[advertiser] for batch in batches)
