"""Times small loads and point queries, which show what a commit and a snapshot cost."""

import itertools
import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from statistics import quantiles

from benchmark import WORK, note
from benchmark.report import print_table
from benchmark.servers import connect, layout_name, start_servers
from local_cluster import expect
from local_cluster.cluster import Shape
from local_cluster.node import Node

LOAD_ROWS = 10
KEYS = 100_000
MANY_CLIENTS = 16
SETUP = [
    "CREATE DATABASE small",
    "CREATE TABLE small.events (id BIGINT, amount BIGINT) DUPLICATE KEY (id) DISTRIBUTED BY HASH (id)",
    "CREATE TABLE small.items (id BIGINT, amount BIGINT) PRIMARY KEY (id) DISTRIBUTED BY HASH (id)",
]

Request = Callable[[int], None]
"""Takes a number that no other request has, and checks its reply."""
Opener = Callable[[Node, ExitStack], Request]


def rows_from(first: int, count: int) -> bytes:
    return "".join(f"{key}\t{3 * key}\n" for key in range(first, first + count)).encode()


def expect_loaded(reply: dict[str, object]) -> None:
    expect(reply.get("Status") == "Success", f"a load failed: {reply}")


def open_loader(node: Node, resources: ExitStack) -> Request:
    connection = resources.enter_context(closing(HTTPConnection(node.host, node.ports.http)))
    login = node.client.login

    def load(number: int) -> None:
        headers = login | {"label": f"load-{number}"}
        connection.request("PUT", "/api/small/events/_stream_load", rows_from(number * LOAD_ROWS, LOAD_ROWS), headers)
        expect_loaded(json.load(connection.getresponse()))

    return load


def open_reader(node: Node, resources: ExitStack) -> Request:
    cursor = resources.enter_context(closing(connect(node, "small"))).cursor()
    random = Random(0)

    def look_up(_: int) -> None:
        key = random.randrange(KEYS)
        cursor.execute(f"SELECT amount FROM items WHERE id = {key}")
        expect((rows := cursor.fetchall()) == [(3 * key,)], f"key {key} gave {rows}")

    return look_up


CASES: dict[str, tuple[Opener, int]] = {
    "point queries, 1 client": (open_reader, 1),
    "loads, 1 client": (open_loader, 1),
    f"loads, {MANY_CLIENTS} clients": (open_loader, MANY_CLIENTS),
}
FIGURES = ["a second", "median (ms)", "99th percentile (ms)"]


def time_case(node: Node, opener: Opener, clients: int, seconds: float, numbers: "itertools.count[int]") -> list[str]:
    """Each client sends its next request when the last is answered."""

    def repeat(request: Request) -> list[float]:
        latencies: list[float] = []
        while (sent := time.perf_counter()) < start + seconds or len(latencies) < 2:
            request(next(numbers))
            latencies.append(time.perf_counter() - sent)
        return latencies

    with ExitStack() as resources, ThreadPoolExecutor(clients) as pool:
        requests = [opener(node, resources) for _ in range(clients)]
        for request in requests:
            request(next(numbers))
        start = time.perf_counter()
        latencies = list(itertools.chain.from_iterable(pool.map(repeat, requests)))
        rate = len(latencies) / (time.perf_counter() - start)
    percentiles = quantiles(latencies, n=100, method="inclusive")
    return [f"{rate:.0f}", f"{percentiles[49] * 1e3:.2f}", f"{percentiles[98] * 1e3:.2f}"]


def time_layout(binary: Path, shape: Shape | None, seconds: float) -> dict[str, list[str]]:
    """A column for the one node, or one each for the leader and a follower."""
    name = layout_name(shape)
    note(f"Timing {name}")
    with ExitStack() as resources:
        # On the disk that the suites use: a temporary folder may be in memory, where a sync costs nothing.
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(dir=WORK)))
        nodes, cluster = start_servers(binary, folder / name, shape, resources)
        client = nodes[0].client
        for statement in SETUP:
            client.sql(statement)
        expect_loaded(client.stream_load("small.items", "items", rows_from(0, KEYS)))
        client.sql("ALTER TABLE small.items COMPACT")
        entries = {name: nodes[0]}
        if cluster:
            leader = cluster.leader()
            followers = [node for node in cluster.frontends if node is not leader]
            entries = dict(zip([f"{name} leader", f"{name} follower"], [leader, *followers], strict=False))
        numbers = itertools.count()
        columns: dict[str, list[str]] = {title: [] for title in entries}
        for case, (title, node) in itertools.product(CASES.values(), entries.items()):
            if cluster:
                cluster.wait_until_quiet()
            columns[title] += time_case(node, *case, seconds, numbers)
        return columns


def report_small_requests(binary: Path, shapes: list[Shape | None], seconds: float) -> None:
    columns = {"small requests": [f"{case}: {figure}" for case in CASES for figure in FIGURES]}
    for shape in shapes:
        columns |= time_layout(binary, shape, seconds)
    print_table([list(columns), *map(list, zip(*columns.values(), strict=True))])
