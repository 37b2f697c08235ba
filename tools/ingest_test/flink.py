"""The StarRocks and Doris Flink connectors load exactly once, while their job and Staffa's nodes are killed."""

import json
import random
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from ingest_test.trial import WORK, Staffa, Trial, wait_until_equal
from local_cluster import expect

PROJECT = Path(__file__).with_name("flink_job")
BUILD = WORK / "flink"
JAVA = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
JAVA += [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("lang", "util")]
JAVA += ["-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS"]

DATABASE = "shop"
TABLES = {"events": "DUPLICATE KEY", "accounts": "PRIMARY KEY"}
LINES_PER_SECOND = 200
ACCOUNTS = 1000
CHECKPOINTS = "checkpoints/*/chk-*"
SECONDS_PER_KILL = 5
RECOVERY_SECONDS = 180
NOTES = [None, "", "tea", 'a "quoted", word', "naïve 茶"]
TOTALS = "SELECT shop, count(*) AS n, sum(amount) AS total, max(seq) AS latest FROM {table} GROUP BY shop"

Options = dict[str, str]


class Row(NamedTuple):
    id: int
    seq: int
    shop: int
    amount: Decimal
    moment: str
    note: str | None


Change = tuple[str, Row]
"""The name of one of Flink's row kinds, and the row."""


def starrocks_options(staffa: Staffa, table: str, body_format: str) -> Options:
    return {
        "connector": "starrocks",
        "jdbc-url": "jdbc:mysql://" + ",".join(f"{node.host}:{node.ports.mysql}" for node in staffa.frontends),
        "load-url": ";".join(f"{node.host}:{node.ports.http}" for node in staffa.frontends),
        "database-name": DATABASE,
        "table-name": table,
        "sink.semantic": "exactly-once",
        "sink.properties.format": body_format,
    }


def doris_options(staffa: Staffa, table: str, body_format: str) -> Options:
    return {
        "connector": "doris",
        "fenodes": ",".join(f"{node.host}:{node.ports.http}" for node in staffa.frontends),
        "table.identifier": f"{DATABASE}.{table}",
        "sink.enable-2pc": "true",
        "sink.properties.format": body_format,
    } | ({"sink.properties.read_json_by_line": "true"} if body_format == "json" else {})


CONNECTORS = {"starrocks": starrocks_options, "doris": doris_options}


def build(connector: str) -> str:
    """Returns the class path."""
    jars = BUILD / f"{connector}.classpath"
    command = ["mvn", "--batch-mode", "--quiet", f"-P{connector}", f"-Dmaven.repo.local={BUILD / 'repository'}"]
    subprocess.run(
        [*command, "compile", "dependency:build-classpath", f"-Dmdep.outputFile={jars}"], cwd=PROJECT, check=True
    )
    return f"{BUILD / 'classes'}:{jars.read_text()}"


@dataclass
class Job:
    """One JVM with a whole Flink cluster. Within `with`, it runs."""

    class_path: str
    folder: Path
    process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def log(self) -> Path:
        return self.folder / "flink.log"

    def checkpoints(self) -> dict[int, Path]:
        """The complete ones that are retained, by number. A restored job counts on from its checkpoint."""
        found = self.folder.glob(f"{CHECKPOINTS}/_metadata")
        return {int(file.parent.name.removeprefix("chk-")): file.parent for file in found}

    def start(self) -> None:
        # A killed JVM leaves its temporary files behind.
        (scratch := self.folder / "scratch").mkdir(exist_ok=True)
        settings = {
            "parallelism.default": 1,
            "execution.checkpointing.interval": "1 s",
            "execution.checkpointing.dir": (self.folder / "checkpoints").as_uri(),
            "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
            "restart-strategy.type": "fixed-delay",
            "restart-strategy.fixed-delay.attempts": 1_000_000,
            "rest.address": "127.0.0.1",
            "rest.bind-address": "127.0.0.1",
            "jobmanager.bind-host": "127.0.0.1",
            "taskmanager.bind-host": "127.0.0.1",
        }
        if checkpoints := self.checkpoints():
            settings["execution.state-recovery.path"] = checkpoints[max(checkpoints)].as_uri()
        # JSON is also YAML.
        (self.folder / "config.yaml").write_text(json.dumps(settings))
        command = [*JAVA, f"-Djava.io.tmpdir={scratch}", "-cp", self.class_path]
        command += ["Job", str(self.folder), str(LINES_PER_SECOND)]
        with self.log.open("a") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def crash(self) -> None:
        self.expect_alive()
        self.kill()
        self.start()

    def expect_alive(self) -> None:
        if self.process and (status := self.process.poll()) is not None:
            expect(False, f"Flink exited with status {status}. {self.last_failure()}")

    def last_failure(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        causes = [line for line in lines if line.startswith(("Caused by", "Exception", "java.", "com.", "org."))]
        return f"The last exception in {self.log}: {causes[-1] if causes else 'none':.600}"

    def wait_until(self, what: str, condition: Callable[[], bool], step: float = 0.25) -> None:
        deadline = time.monotonic() + RECOVERY_SECONDS
        while not condition():
            self.expect_alive()
            if time.monotonic() > deadline:
                expect(False, f"waited {RECOVERY_SECONDS} s for {what}. {self.last_failure()}")
            time.sleep(step)

    def wait_for_checkpoint(self) -> None:
        """Returns as the next one completes, which is when the sinks begin to commit."""
        latest = max(self.checkpoints(), default=0)
        self.wait_until("a checkpoint", lambda: max(self.checkpoints(), default=0) > latest, step=0.005)

    def wait_for_weak_moment(self, chance: random.Random) -> None:
        """The StarRocks sink has a transaction only around a checkpoint, so a kill at just any time would miss it."""
        self.wait_for_checkpoint()
        if chance.random() < 0.6:
            # A checkpoint's folder appears as it begins. How long the sinks then load and prepare depends on the build.
            known = set(self.folder.glob(CHECKPOINTS))
            self.wait_until("a checkpoint", lambda: not known.issuperset(self.folder.glob(CHECKPOINTS)), step=0.005)
            time.sleep(chance.choice([0.01, 0.03, 0.1, 0.3]))


def draw_changes(chance: random.Random, count: int) -> tuple[list[Change], list[Row]]:
    """Also returns the accounts that are left. There are few, so each is deleted and inserted again often."""
    changes: list[Change] = []
    accounts: dict[int, Row] = {}
    while len(changes) < count:
        key, seq = chance.randrange(ACCOUNTS), len(changes)
        amount = Decimal(chance.randint(-100_000, 100_000)).scaleb(-2)
        moment = str(datetime(2024, 2, 28) + timedelta(minutes=seq, seconds=chance.randrange(60)))
        row = Row(key, seq, chance.randrange(10), amount, moment, chance.choice(NOTES))
        old = accounts.pop(key, None)
        if old and chance.random() < 0.3:
            changes.append(("DELETE", old))
        else:
            changes += [("UPDATE_BEFORE", old), ("UPDATE_AFTER", row)] if old else [("INSERT", row)]
            accounts[key] = row
    return changes, list(accounts.values())


def write_changes(file: Path, changes: Sequence[Change]) -> None:
    lines = ("\t".join([kind, *(r"\N" if value is None else str(value) for value in row)]) for kind, row in changes)
    file.write_text("\n".join(lines), encoding="utf-8")


def create_tables(staffa: Staffa) -> None:
    staffa.sql(f"CREATE DATABASE {DATABASE}")
    for table, model in TABLES.items():
        staffa.sql(
            f"CREATE TABLE {DATABASE}.{table} (id BIGINT NOT NULL, seq BIGINT, shop INT, amount DECIMAL(12, 2),"
            f" moment DATETIME, note VARCHAR(100)) {model} (id) DISTRIBUTED BY HASH (id) BUCKETS 3"
        )
        staffa.sql(
            f"CREATE MATERIALIZED VIEW {DATABASE}.{table}_by_shop AS {TOTALS.format(table=f'{DATABASE}.{table}')}"
        )


def sink_statement(table: str, options: Options) -> str:
    options = options | {"username": "root", "password": "", "sink.label-prefix": "job", "sink.parallelism": "2"}
    key = ", PRIMARY KEY (id) NOT ENFORCED" if TABLES[table] == "PRIMARY KEY" else ""
    pairs = ", ".join(f"'{name}' = '{value}'" for name, value in options.items())
    return (
        f"CREATE TABLE {table} (id BIGINT, seq BIGINT, shop INT, amount DECIMAL(12, 2),"
        f" moment TIMESTAMP(0), note STRING{key}) WITH ({pairs})"
    )


def expect_rows(staffa: Staffa, table: str, rows: Sequence[Row], seconds: float) -> None:
    name = f"{DATABASE}.{table}"
    read = partial(staffa.rows, f"SELECT * FROM {name} ORDER BY seq")
    wait_until_equal(table, read, sorted(rows, key=lambda row: row.seq), seconds)

    totals: list[tuple[Any, ...]] = []
    for shop in sorted({row.shop for row in rows}):
        group = [row for row in rows if row.shop == shop]
        totals.append((shop, len(group), sum(row.amount for row in group), max(row.seq for row in group)))
    query = f"{TOTALS.format(table=name)} ORDER BY shop"
    wait_until_equal(f"the view of {table}", partial(staffa.rows, query), totals, seconds=0)
    # A failed view would leave the table to give the right answer.
    plan = str(staffa.rows(f"EXPLAIN {query}"))
    expect(f"View {table}_by_shop answers" in plan, f"the view of {table} does not answer: {plan}")


def count_events(staffa: Staffa) -> int:
    return int(staffa.sql(f"SELECT count(*) AS n FROM {DATABASE}.events")[0]["n"])


def has_events(staffa: Staffa, count: int) -> bool:
    return count_events(staffa) >= count


def run(connector: str, trial: Trial) -> None:
    chance = random.Random(trial.seed)
    class_path = build(connector)
    changes, accounts = draw_changes(chance, int(trial.seconds * LINES_PER_SECOND))
    write_changes(trial.folder / "changes.tsv", changes)

    with trial.cluster() as staffa:
        create_tables(staffa)
        formats = zip(TABLES, ["csv", "json"] if trial.seed % 2 else ["json", "csv"], strict=True)
        sinks = [sink_statement(table, CONNECTORS[connector](staffa, table, body)) for table, body in formats]
        (trial.folder / "sinks.sql").write_text("\n".join(sinks))

        with Job(class_path, trial.folder) as job:
            kills: dict[str, Callable[[], None]] = {
                "Flink": job.crash,
                "a BE": partial(staffa.crash_backend, chance),
                "the leader": staffa.crash_leader,
            }
            rounds = max(1, round(trial.seconds / SECONDS_PER_KILL / len(kills)))
            victims = chance.sample(list(kills) * rounds, len(kills) * rounds)
            # Kills go by progress and not by the clock, so that on a slow machine too they meet traffic.
            for number, victim in enumerate(victims):
                count = 1 + number * len(changes) // (len(victims) + 1)
                job.wait_until(f"{count} events", partial(has_events, staffa, count))
                print(f"  killing {victim} after {count_events(staffa)} of {len(changes)} events", flush=True)
                job.wait_for_weak_moment(chance)
                kills[victim]()

            job.wait_until(f"all {len(changes)} events", partial(has_events, staffa, len(changes)))
            # Time for the other sink to commit, and for a doubled load to show.
            for _ in range(3):
                job.wait_for_checkpoint()
            expect_rows(staffa, "accounts", accounts, RECOVERY_SECONDS)
            expect_rows(staffa, "events", [row for _, row in changes], seconds=0)


SCENARIOS: dict[str, Callable[[Trial], None]] = {f"flink-{name}": partial(run, name) for name in CONNECTORS}
