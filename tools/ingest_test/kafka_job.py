"""Makes routine loads, steers them and waits for what they should do."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ingest_test.kafka_broker import Broker
from ingest_test.kafka_topic import Topic
from ingest_test.trial import Staffa, wait_until_equal
from local_cluster.client import RequestFailed

PAIRS = "(id INT NOT NULL, word STRING) DUPLICATE KEY (id)"
COMMAS = "COLUMNS TERMINATED BY ','"
FROM_BEGINNING = {"property.kafka_default_offsets": "OFFSET_BEGINNING"}
WAIT_SECONDS = 60
# Longer than the period in which a job asks the brokers for news.
QUIET_SECONDS = 4

Properties = dict[str, str]


def bracketed(properties: Properties) -> str:
    return f"({', '.join(f'{json.dumps(name)} = {json.dumps(value)}' for name, value in properties.items())})"


def lines(ids: Iterable[int]) -> list[str]:
    """Messages for a table of `PAIRS`."""
    return [f"{number},w{number}" for number in ids]


def pairs(ids: Iterable[int]) -> list[tuple[int, str]]:
    return [(number, f"w{number}") for number in ids]


def as_text(rows: Iterable[Sequence[object]]) -> list[tuple[str, ...]]:
    return sorted(tuple("NULL" if value is None else str(value) for value in row) for row in rows)


@dataclass(frozen=True)
class Site:
    """One check's database. Its topics' names start with the database's."""

    staffa: Staffa
    broker: Broker
    database: str

    def topic(self, partitions: int = 1, name: str = "in") -> Topic:
        return Topic(self.broker, f"{self.database}-{name}", partitions)

    def table(self, topic: Topic, name: str = "t", shape: str = PAIRS) -> "Job":
        """The job is not yet created."""
        self.staffa.sql(f"CREATE DATABASE IF NOT EXISTS {self.database}")
        self.staffa.sql(f"CREATE TABLE {self.database}.{name} {shape}")
        return Job(self.staffa, topic, self.database, name)

    def stop_jobs(self) -> None:
        live = f"DB_NAME = '{self.database}' AND STATE NOT IN ('STOPPED', 'CANCELLED')"
        for (name,) in self.staffa.rows(f"SELECT JOB_NAME FROM information_schema.jobs WHERE {live}"):
            self.staffa.sql(f"STOP ROUTINE LOAD FOR {self.database}.{name}")

    def refusal(self, statement: str) -> str:
        """It is sent once, since a broker's refusal looks like a fault that may pass."""
        try:
            self.staffa.frontends[0].client.sql(statement)
        except RequestFailed as failure:
            return failure.message
        raise AssertionError(f"this was not refused: {statement}")


@dataclass(frozen=True)
class Job:
    """It has the name of its table."""

    staffa: Staffa
    topic: Topic
    database: str
    name: str

    def __str__(self) -> str:
        return f"{self.database}.{self.name}"

    def creation(self, clauses: str = COMMAS, source: Properties = FROM_BEGINNING) -> str:
        source = {"kafka_broker_list": self.topic.broker.address(), "kafka_topic": self.topic.name} | source
        return f"CREATE ROUTINE LOAD {self} ON {self.name} {clauses} FROM KAFKA {bracketed(source)}"

    def create(self, clauses: str = COMMAS, source: Properties = FROM_BEGINNING) -> "Job":
        self.staffa.sql(self.creation(clauses, source))
        return self

    def steer(self, verb: str, rest: str = "") -> None:
        self.staffa.sql(f"{verb} ROUTINE LOAD FOR {self} {rest}")

    def listed(self, table: str, columns: str = "*") -> str:
        own = f"DB_NAME = '{self.database}' AND JOB_NAME = '{self.name}'"
        return f"SELECT {columns} FROM information_schema.{table} WHERE {own}"

    def status(self) -> dict[str, Any]:
        """Of the latest job with this name."""
        return self.staffa.sql(f"{self.listed('jobs')} ORDER BY ID")[-1]

    def shown(self) -> dict[str, Any]:
        [row] = self.staffa.sql(f"SHOW ROUTINE LOAD FOR {self}")
        return row

    def expect_live(self) -> None:
        status = self.status()
        assert status["STATE"] in ("RUNNING", "UNSTABLE"), f"{self} is {status['STATE']}: {status['REASON']}"

    def wait(self, what: str, read: Callable[[], object], expected: object, is_live: bool = True) -> None:
        """With `is_live`, it fails as soon as the job pauses."""
        try:
            wait_until_equal(what, read, expected, WAIT_SECONDS, self.expect_live if is_live else lambda: None)
        except Exception as failure:
            status = self.status()
            failure.add_note(f"{self} is {status['STATE']} at {status['POSITION']}: {status['REASON']}")
            raise

    def wait_for(self, query: str, rows: Iterable[Sequence[object]], is_live: bool = True) -> None:
        self.wait(query, lambda: as_text(self.staffa.rows(query)), as_text(rows), is_live)

    def expect(self, query: str, rows: Iterable[Sequence[object]]) -> None:
        wait_until_equal(query, lambda: as_text(self.staffa.rows(query)), as_text(rows), seconds=0)

    def expect_rows(self, rows: Iterable[Sequence[object]]) -> None:
        self.expect(f"SELECT * FROM {self}", rows)

    def expect_rows_stay(self, rows: Iterable[Sequence[object]]) -> None:
        time.sleep(QUIET_SECONDS)
        self.expect_rows(rows)

    def wait_for_rows(self, rows: Iterable[Sequence[object]]) -> None:
        self.wait_for(f"SELECT * FROM {self}", rows)

    def catch_up(self, rows: Iterable[Sequence[object]], partitions: Sequence[int] | None = None) -> None:
        """Once the job is at the topic's end, the table must have these rows."""
        ends = self.topic.settled_ends()
        progress = self.listed("job_progress", "KAFKA_PARTITION, NEXT_OFFSET, END_OFFSET, LAG_MESSAGES")
        at_end = [(number, ends[number], ends[number], 0) for number in partitions or range(len(ends))]
        self.wait_for(f"{progress} AND STATE = 'RUNNING'", at_end)
        self.expect_rows(rows)

    def wait_for_pause(self) -> str:
        """Gives the reason."""
        self.wait("the job to pause", lambda: self.status()["STATE"], "PAUSED", is_live=False)
        return str(self.status()["REASON"])

    def expect_rejected(self, rows: Iterable[tuple[int, int, bytes]]) -> None:
        """Each as its partition, offset and raw bytes."""
        columns = "source_name, kafka_topic, kafka_partition, source_offset, upper(hex(raw)) AS bytes"
        own = f"database_name = '{self.database}' AND table_name = '{self.name}' AND reason <> ''"
        expected = [(self.name, self.topic.name, number, offset, raw.hex().upper()) for number, offset, raw in rows]
        self.expect(f"SELECT {columns} FROM _system.rejected_rows WHERE {own}", expected)

    def replay(self) -> None:
        self.staffa.sql(f"REPLAY REJECTED ROWS INTO {self} WHERE source_name = '{self.name}'")
