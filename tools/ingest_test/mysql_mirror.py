"""What a check of a sync works with: a database on the source, one of that name in Staffa, and the job between."""

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ingest_test.mysql_rows import Column, Row, columns_of, source_rows, staffa_rows
from ingest_test.mysql_server import PASSWORD, USER, Cells, Session, Source
from ingest_test.trial import PATIENCE_SECONDS, Staffa, Trial, wait_until_equal
from local_cluster import CheckFailed, expect, wait_until
from local_cluster.client import RequestFailed

SETTLED_SECONDS = 40


@dataclass
class Mirror:
    """Within `with`, both databases exist. The job is `name.job`."""

    trial: Trial
    staffa: Staffa
    source: Source
    name: str
    patience: float = SETTLED_SECONDS
    chance: random.Random = field(init=False)

    def __enter__(self) -> "Mirror":
        self.chance = random.Random(f"{self.name} {self.trial.seed}")
        self.source.run(f"CREATE DATABASE {self.name}")
        self.staffa.sql(f"CREATE DATABASE {self.name}")
        return self

    def __exit__(self, *_: object) -> None:
        for row in self.staffa.sql(f"SHOW SYNC FROM {self.name}"):
            self.staffa.sql(f"STOP SYNC {self.name}.{row['Name']}")

    def write(self, *statements: str) -> list[Cells]:
        """Runs them in one session on the source."""
        return self.source.run(f"USE {self.name}", *statements)

    def creation(self, channels: str = "", job: str = "job", **properties: str) -> str:
        properties = {"host": self.source.address, "user": USER, "password": PASSWORD} | properties
        listed = ", ".join(f'"{name}" = "{value}"' for name, value in properties.items())
        return f"CREATE SYNC {self.name}.{job} ({channels or f'FROM {self.name}.*'}) FROM MYSQL ({listed})"

    def start(self, channels: str = "", job: str = "job", **properties: str) -> None:
        self.staffa.sql(self.creation(channels, job, **properties))

    def steer(self, verb: str, rest: str = "") -> None:
        self.staffa.sql(f"{verb} SYNC {self.name}.job {rest}")

    def job(self) -> dict[str, Any]:
        query = f"SELECT * FROM information_schema.jobs WHERE DB_NAME = '{self.name}' AND JOB_NAME = 'job' ORDER BY ID"
        return self.staffa.sql(query)[-1]

    def expect_going(self) -> None:
        job = self.job()
        expect(job["STATE"] in ("RUNNING", "UNSTABLE"), f"the job is {job['STATE']}: {job['REASON']}")

    def wait_for_state(self, state: str, *words: str) -> None:
        """The reason must hold the words."""

        def standing() -> object:
            job = self.job()
            if job["STATE"] == state and all(word in job["REASON"] for word in words):
                return state
            return f"{job['STATE']}: {job['REASON']}"

        def guard() -> None:
            with suppress(CheckFailed):
                self.expect_going()
                return
            expect((now := standing()) == state, f"the job should be {state} for {words}, but is {now}")

        wait_until_equal(f"the job to be {state} for {words}", standing, state, self.patience, guard)

    def wait_for_copies(self) -> None:
        copying = f"SELECT 1 FROM information_schema.job_progress WHERE DB_NAME = '{self.name}' AND STATE = 'COPYING'"
        wait_until("the copies to commit", lambda: not self.staffa.sql(copying), PATIENCE_SECONDS)
        self.expect_going()

    def read(self, relation: str, columns: Sequence[Column]) -> list[Row]:
        with closing(Session(self.staffa.frontends[0].ports.mysql)) as session:
            return staffa_rows(session, f"{self.name}.{relation}", columns)

    def wait_for_rows(self, what: str, read: Callable[[], object], expected: object) -> None:
        try:
            wait_until_equal(what, read, expected, self.patience, self.expect_going)
        except CheckFailed as failure:
            job = self.job()
            raise CheckFailed(f"{failure} [{what}; {job['STATE']} at {job['POSITION']} {job['REASON']}]") from failure

    def expect_equal(self, when: str, *tables: str) -> None:
        """Waits until each table has the rows of its namesake on the source."""
        for table in tables:
            self.expect_relation(f"{table} {when}", table, f"{self.name}.{table}")

    def expect_merged(self, when: str, table: str, sources: Sequence[str], prefix: str = "") -> None:
        for source in sources:
            self.expect_relation(f"{source} in {table} {when}", f"{table} WHERE _source = '{prefix}{source}'", source)

    def expect_relation(self, what: str, relation: str, source_table: str) -> None:
        with closing(self.source.session()) as session:
            columns = columns_of(session, source_table)
            expected = source_rows(session, source_table, columns)
        self.wait_for_rows(what, partial(self.read, relation, columns), expected)

    def refusal(self, statement: str, *words: str) -> None:
        """Staffa must refuse it with these words, and without the password."""
        try:
            self.staffa.frontends[0].client.sql(statement)
        except RequestFailed as failure:
            is_fit = all(word in failure.message for word in words) and PASSWORD not in failure.message
            expect(is_fit, f"{statement} should be refused for {words}, but got {failure}")
        else:
            raise CheckFailed(f"{statement} should be refused for {words}, but succeeded")


@contextmanager
def repeating(step: Callable[[], object], pause_seconds: float = 0.01) -> Iterator[None]:
    """Repeats the step on a thread. If it raises, the block's end does too."""
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.wait(pause_seconds):
            step()

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
        outcome.result()


def numbered(count: int, row: str, first: int = 0) -> str:
    """`VALUES`, with each `#` in the row replaced by its number."""
    return "VALUES " + ", ".join(f"({row.replace('#', str(number))})" for number in range(first, first + count))
