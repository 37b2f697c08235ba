"""Runs sysbench against a server on this machine."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from benchmark.answers import Row
from benchmark.suites import WORKLOADS
from local_cluster import CheckFailed, expect
from local_cluster.node import LOOPBACK
from report_pages.queries import Draw, sample

WARM_UP_SECONDS = 2
REPLAYED_QUERIES = 100_000
Script = Sequence[str]
"""A Lua file and its options."""


@dataclass(frozen=True)
class Server:
    port: int
    database: str
    tables: dict[str, str]
    """What the queries' `by_day` and `by_unit` are called here."""
    run: Callable[[str], Sequence[Row]]
    processor_seconds: Callable[[], float]


@dataclass(frozen=True)
class Throughput:
    rate: float
    p99_ms: float
    server_microseconds: float
    """The server's processor time, on whatever it did, for each query."""


def dashboard(server: Server) -> Script:
    return [str(WORKLOADS / "dashboard.lua"), *(f"--{role}={table}" for role, table in server.tables.items())]


@contextmanager
def replay(server: Server, draw: Draw, is_prepared: bool = False, count: int = REPLAYED_QUERIES) -> Iterator[Script]:
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{query.on(server.tables).line()}\n" for query in sample(draw, count))
        file.flush()
        yield [str(WORKLOADS / "replay.lua"), f"--queries={file.name}", f"--prepared={'on' if is_prepared else 'off'}"]


def measure(
    server: Server, script: Script, threads: int, seconds: int, beside: AbstractContextManager[object] | None = None
) -> Throughput:
    """`beside` is entered after the warm-up, and left when the timed run ends."""
    run(server, script, threads, min(seconds, WARM_UP_SECONDS))
    with beside or nullcontext():
        return run(server, script, threads, seconds)


def run(server: Server, script: Script, threads: int, seconds: int) -> Throughput:
    address = [f"--mysql-host={LOOPBACK}", f"--mysql-port={server.port}", f"--mysql-db={server.database}"]
    pace = [f"--threads={threads}", f"--time={seconds}", "--percentile=99"]
    used = server.processor_seconds()
    done = subprocess.run(
        ["sysbench", *script, *address, "--mysql-user=root", *pace, "run"], capture_output=True, text=True
    )
    used = server.processor_seconds() - used

    def figure(name: str) -> float:
        found = re.search(rf"{name}:\s+([\d.]+)", done.stdout)
        if done.returncode != 0 or found is None:
            raise CheckFailed(f"sysbench failed: {(done.stdout + done.stderr)[-1000:]}")
        return float(found[1])

    expect(figure("ignored errors") == 0, "some of sysbench's queries failed")
    queries = figure("total number of events")
    return Throughput(queries / figure("total time"), figure("99th percentile"), used / queries * 1e6)
