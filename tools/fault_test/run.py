"""One scenario's cluster, proxy, clients and history, and the verdict on them."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

from fault_test import writes
from fault_test.checker import check
from fault_test.history import Attempt, Event, History, Read, read_history
from fault_test.proxy import Proxy
from fault_test.workload import RETRY_SECONDS, Workload
from local_cluster import expect, wait_until
from local_cluster.cluster import Cluster, Shape
from local_cluster.node import Node

HISTORY = "history.jsonl"
SHOWN_LINES = 10
FLAGS = ["--repair-after-seconds", "3", "--memory-limit-mb", "1024", "--log-level", "info"]


@dataclass(frozen=True)
class Run:
    cluster: Cluster
    proxy: Proxy
    history: History
    workload: Workload
    random: Random
    seconds: float
    """How long random faults go on."""

    def note(self, text: str) -> None:
        self.history.note(text)

    def commit_one(self, frontends: list[Node]) -> float:
        """The seconds that one client needs to get a new small load acknowledged, retrying by label."""
        write = writes.load(next(self.workload.ids), writes.KEYS)

        def is_acknowledged() -> bool:
            outcome, error = self.workload.attempt(write, self.random.choice(frontends))
            expect(outcome in ("committed", "label_used"), error)
            return True

        return wait_until("a write to commit", is_acknowledged, seconds=60, step=RETRY_SECONDS)

    def recover(self) -> None:
        """Ends every fault, and waits until writes commit again."""
        self.proxy.heal()
        for node in self.cluster.nodes:
            node.expect_alive()
            node.resume()
            if not node.is_running:
                node.spawn()
        for node in self.cluster.nodes:
            node.wait_until_ready()
        self.commit_one(self.cluster.frontends)

    def work_for(self, seconds: float) -> None:
        time.sleep(seconds)
        for node in self.cluster.nodes:
            node.expect_alive()

    def events(self) -> list[Event]:
        return read_history(self.cluster.folder / HISTORY)


@contextmanager
def checked_run(
    binary: Path, folder: Path, shape: Shape, flags: Sequence[str], seed: int, seconds: float
) -> Iterator[Run]:
    """On leaving, the cluster must be healthy and every table readable through every FE."""
    folder.mkdir(parents=True)
    with (
        (folder / HISTORY).open("w") as file,
        Proxy() as proxy,
        Cluster(binary, folder, shape, [*FLAGS, *flags], proxy.stand_before) as cluster,
    ):
        for statement in writes.SETUP:
            cluster.sql(statement)
        history = History(file)
        run = Run(cluster, proxy, history, Workload(cluster, history, seed), Random(seed), seconds)
        yield run
        run.note(f"every replica is healthy after {cluster.wait_until_healthy():.1f} s")
        run.workload.read_everything(cluster.frontends)
        for node in cluster.nodes:
            node.expect_alive()


def errors_in(events: Sequence[Event]) -> list[Attempt | Read]:
    """Leaves out the errors that malformed loads are meant to get."""
    requests = [event for event in events if isinstance(event, Attempt | Read) and event.error]
    return [each for each in requests if not (each.kind == writes.MALFORMED and "not a number" in each.error)]


def judge(folder: Path) -> list[str]:
    """Sums up a run's history, and returns what is wrong in it and in the nodes' logs."""
    events = read_history(folder / HISTORY)
    outcomes: Counter[str] = Counter(event.outcome for event in events if isinstance(event, Attempt))
    reads = Counter("failed" if event.error else "answered" for event in events if isinstance(event, Read))
    for name, counts in [("Tries of writes", outcomes), ("Reads", reads)]:
        print(f"  {name}: {', '.join(f'{count} {outcome}' for outcome, count in counts.most_common())}")
    errors = [each.error for each in errors_in(events)]
    for error, count in Counter(re.sub(r"\b[0-9a-f]*\d[0-9a-f]*\b", "N", each) for each in errors).most_common(
        SHOWN_LINES
    ):
        print(f"  {count:5} times: {error[:200]}")
    complaints = [str(violation) for violation in check(events)]
    complaints += [f"a client got {error}" for error in set(errors) if "internal error" in error]
    for log in sorted(folder.glob("*.log")):
        complaints += [f"{log.name}: {panic}" for panic in re.findall(r".*panicked at.*\n?.*", log.read_text())]
    return complaints
