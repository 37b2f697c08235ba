"""Clients that write and read through every FE, each on its own thread, and record what they see."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, Self, cast

import mysql.connector
from mysql.connector.connection_cext import CMySQLConnection

from benchmark.servers import connect
from fault_test import writes
from fault_test.checker import UPDATE
from fault_test.history import Attempt, History, Read
from fault_test.reads import EVERY_BYTE, QUERIES, Query
from fault_test.writes import DATABASE, LARGE_ROWS, MALFORMED, Reply, Write
from local_cluster import expect
from local_cluster.cluster import Cluster
from local_cluster.node import Node

REQUEST_SECONDS = 30
RETRY_SECONDS = 0.1
GIVE_UP_SECONDS = 180
READS_ON_A_CONNECTION = 8
SPREAD = "SET distributed_min_rows = 0"


class Workload:
    """Runs within `with`."""

    def __init__(self, cluster: Cluster, history: History, seed: int) -> None:
        self.cluster, self.history = cluster, history
        self.seeds = Random(seed)
        self.ids = itertools.count(1)
        self.stopping = threading.Event()

    def __enter__(self) -> Self:
        clients: list[tuple[Callable[[Random], None], float]] = [
            *[(self.small_load, 0.3)] * 2,
            (self.large_load, 5),
            *[(partial(self.upsert, register), 0.5) for register in range(2)],
            *[(self.update, 1)] * 2,
            *[(self.session, 0.3)] * 3,
        ]
        self.pool = ThreadPoolExecutor(len(clients))
        self.clients = [self.pool.submit(self.repeat, *client, Random(self.seeds.random())) for client in clients]
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.stopping.set()
        self.pool.shutdown()
        if failure is None:
            for client in self.clients:
                client.result()

    def repeat(self, step: Callable[[Random], None], mean_pause: float, random: Random) -> None:
        while not self.stopping.wait(random.uniform(0, 2 * mean_pause)):
            step(random)

    def small_load(self, random: Random) -> None:
        kinds = [writes.load, writes.insert_values, writes.insert_select, writes.malformed_load]
        (kind,) = random.choices(kinds, [5, 3, 1, 1])
        self.deliver(kind(next(self.ids), random.randint(1, 30)), random)

    def large_load(self, random: Random) -> None:
        (kind,) = random.choices([writes.load, writes.insert_select, writes.malformed_load], [3, 2, 1])
        self.deliver(kind(next(self.ids), LARGE_ROWS), random)

    def upsert(self, register: int, random: Random) -> None:
        self.deliver(random.choice([writes.upsert_by_load, writes.upsert_by_insert])(next(self.ids), register), random)

    def update(self, random: Random) -> None:
        self.deliver(writes.update(next(self.ids)), random)

    def deliver(self, write: Write, random: Random) -> None:
        """Retries by label while the outcome is unknown. Some writes that failed are left so, and must never show."""
        deadline = time.monotonic() + GIVE_UP_SECONDS
        is_in_doubt = False
        while True:
            outcome, error = self.attempt(write, random.choice(self.cluster.frontends))
            if write.kind in (UPDATE, MALFORMED):
                return
            if outcome in ("committed", "label_used"):
                # As a client does whose reply was lost.
                if random.random() < 0.1:
                    self.attempt(write, random.choice(self.cluster.frontends))
                return
            is_in_doubt |= outcome == "unknown"
            if (not is_in_doubt and random.random() < 0.2) or self.stopping.wait(RETRY_SECONDS):
                return
            expect(time.monotonic() < deadline, f"{write.kind} {write.id} failed for {GIVE_UP_SECONDS} s: {error}")

    def attempt(self, write: Write, node: Node) -> Reply:
        start = self.history.now()
        outcome, error = write.attempt(replace(node.client, timeout=REQUEST_SECONDS))
        times = start, self.history.now()
        self.history.record(
            Attempt(write.table, write.id, write.rows, write.kind, str(node), *times, outcome, error, write.register)
        )
        return outcome, error

    def session(self, random: Random) -> None:
        queries = random.choices(QUERIES, k=READS_ON_A_CONNECTION)
        self.read(random.choice(self.cluster.frontends), queries, random.random() < 0.5, pause=random.uniform(0, 0.5))

    def read_everything(self, frontends: list[Node]) -> None:
        """Every read must succeed."""
        for node, is_spread in itertools.product(frontends, [False, True]):
            error = self.read(node, [*QUERIES, EVERY_BYTE], is_spread)
            expect(not error, f"a read through {node} failed: {error}")

    def read(self, node: Node, queries: list[Query], is_spread: bool, pause: float = 0) -> str:
        """Runs the queries on one connection, and returns the error that stopped them."""
        query, start = queries[0], self.history.now()
        prefix = "spread " if is_spread else ""
        try:
            with closing(connect(node, database=DATABASE, timeout=REQUEST_SECONDS)) as connection:
                if is_spread:
                    connection.cmd_query(SPREAD)
                for query in queries:
                    time.sleep(pause)
                    start = self.history.now()
                    rows = fetch(connection, query.text)
                    end = self.history.now()
                    self.history.record(Read(query.table, prefix + query.kind, str(node), start, end, query.seen(rows)))
        except mysql.connector.Error as error:
            end = self.history.now()
            self.history.record(Read(query.table, prefix + query.kind, str(node), start, end, [], str(error)))
            return str(error)
        return ""


def fetch(connection: CMySQLConnection, query: str) -> list[tuple[Any, ...]]:
    cursor = connection.cursor()
    cursor.execute(query)
    return cast(list[tuple[Any, ...]], cursor.fetchall())
