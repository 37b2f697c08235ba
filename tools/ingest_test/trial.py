"""What each scenario is given: the nodes that it tests, and the means to ask them and to kill them."""

import random
import reprlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from local_cluster import CheckFailed, expect, wait_until
from local_cluster.client import NO_REPLY, NOT_SENT, RequestFailed
from local_cluster.cluster import Cluster, Shape
from local_cluster.node import Node

WORK = Path(__file__).resolve().parents[1] / ".work"
"""Installed servers are kept here between runs."""
PATIENCE_SECONDS = 120
PASSING_FAULTS = {NOT_SENT, NO_REPLY, "Unavailable", "Timeout"}
SHORT = reprlib.Repr()
SHORT.maxtuple, SHORT.maxstring, SHORT.maxother, SHORT.maxlong = 30, 120, 120, 60


@dataclass(frozen=True)
class Staffa:
    """A running cluster, or a single node."""

    nodes: Sequence[Node]

    @property
    def frontends(self) -> list[Node]:
        return [node for node in self.nodes if node.role != "be"]

    @property
    def backends(self) -> list[Node]:
        return [node for node in self.nodes if node.role == "be"]

    def sql(self, statement: str) -> list[dict[str, Any]]:
        """Tries each live FE in turn while the cluster has a fault, so the statement may run twice."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            fault = "no FE is running"
            for node in self.frontends:
                try:
                    if node.is_running:
                        return node.client.sql(statement)
                except RequestFailed as failure:
                    if failure.kind not in PASSING_FAULTS:
                        raise
                    fault = str(failure)
            self.expect_alive()
            expect(time.monotonic() < deadline, f"{statement} failed for {PATIENCE_SECONDS} s: {fault}")
            time.sleep(0.25)

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        """The columns need distinct names."""
        return [tuple(row.values()) for row in self.sql(statement)]

    def leader(self) -> Node:
        leaders: list[Node] = []

        def is_elected() -> bool:
            ports = [int(row["HttpPort"]) for row in self.sql("SHOW FRONTENDS") if row["Role"] == "LEADER"]
            leaders[:] = [node for node in self.frontends if node.ports.http in ports]
            return len(leaders) == 1

        wait_until("a leader", is_elected, PATIENCE_SECONDS)
        return leaders[0]

    def crash_leader(self, down_seconds: float = 1) -> None:
        crash(self.leader(), down_seconds)

    def crash_backend(self, chance: random.Random, down_seconds: float = 1) -> None:
        crash(chance.choice(self.backends), down_seconds)

    def expect_alive(self) -> None:
        for node in self.nodes:
            node.expect_alive()

    def expect_sound(self) -> None:
        self.expect_alive()
        for node in self.nodes:
            panic = node.log.read_text(errors="replace").partition("panicked at")[2]
            expect(not panic, f"{node} panicked at{panic[:400]}")


@dataclass(frozen=True)
class Trial:
    binary: Path
    seed: int
    seconds: float
    """How long a scenario with random faults goes on."""
    folder: Path
    """The scenario's own. It starts empty, and is kept after a failure."""
    checks: Sequence[str] = ()
    """In a scenario of several checks, the only ones to run."""

    @contextmanager
    def cluster(self, flags: Sequence[str] = ()) -> Iterator[Staffa]:
        """Three FEs and three BEs, none of which may panic or exit by itself."""
        with Cluster(self.binary, self.folder / "cluster", Shape(3, 3), flags) as cluster:
            yield (staffa := Staffa(cluster.nodes))
            staffa.expect_sound()

    @contextmanager
    def serve(self, flags: Sequence[str] = ()) -> Iterator[Staffa]:
        with Node(self.binary, "serve", self.folder / "serve", flags=flags) as node:
            yield (staffa := Staffa([node]))
            staffa.expect_sound()


def crash(node: Node, down_seconds: float = 1) -> None:
    """Kills it with SIGKILL, and returns once it takes requests again."""
    node.expect_alive()
    node.kill()
    time.sleep(down_seconds)
    node.start()


def wait_until_equal(
    what: str,
    read: Callable[[], object],
    expected: object,
    seconds: float = PATIENCE_SECONDS,
    guard: Callable[[], object] = lambda: None,
) -> None:
    """A read that fails is tried again. A `guard` that raises ends the wait at once."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if (got := read()) == expected:
                return
            complaint = difference(expected, got)
        except CheckFailed as failure:
            complaint = str(failure)
        guard()
        expect(time.monotonic() < deadline, f"waited {seconds} s for {what}: {complaint}")
        time.sleep(0.2)


def difference(expected: object, got: object) -> str:
    if isinstance(expected, list) and isinstance(got, list):
        missing, extra = ours_only(expected, got), ours_only(got, expected)
        counts = f"expected {len(expected)} rows, got {len(got)}"
        return f"{counts}; missing {SHORT.repr(missing)}; extra {SHORT.repr(extra)}"
    return f"expected {expected!r:.600}, got {got!r:.600}"


def ours_only(ours: list[object], theirs: list[object]) -> list[object]:
    """The first few, counting copies."""
    left, found = list(theirs), list[object]()
    for row in ours:
        if row in left:
            left.remove(row)
        elif len(found) < 5:
            found.append(row)
    return found
