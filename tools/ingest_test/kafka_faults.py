"""Kills the broker and the nodes under two routine loads, whose tables and views must end equal to their topics."""

import json
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import KafkaException

from ingest_test.kafka_broker import Broker
from ingest_test.kafka_envelopes import Row, debezium_event, enveloped
from ingest_test.kafka_job import Job, Site
from ingest_test.kafka_topic import Topic
from ingest_test.trial import PATIENCE_SECONDS, Trial, wait_until_equal

PARTITIONS = 3
# Enough that a lost change is seldom hidden by a later one.
KEYS = 5000
COLUMNS = "(id BIGINT NOT NULL, shop INT, amount BIGINT)"
BUCKETS = "DISTRIBUTED BY HASH (id) BUCKETS 3"
TOTALS = "SELECT shop, count(*) AS n, sum(amount) AS total, max(amount) AS most FROM {} GROUP BY shop"

Sale = tuple[int, int, int]


def produce(appends: Topic, changes: Topic, chance: random.Random, is_over: threading.Event) -> None:
    """Each transaction writes to both topics, and one in five is aborted."""
    producer, serial = appends.transactional("steady"), 0
    while not is_over.wait(0.05):
        try:
            producer.begin_transaction()
            for _ in range(chance.randint(1, 150)):
                serial += 1
                sale = f"{serial},{chance.randrange(10)},{chance.randrange(1000)}"
                producer.produce(appends.name, sale, partition=chance.randrange(PARTITIONS))
                key = chance.randrange(KEYS)
                row: Row = {"id": key, "shop": chance.randrange(10), "amount": serial}
                created, updated = debezium_event("c", None, row), debezium_event("u", row | {"amount": 0}, row)
                choices: list[list[str | None]] = [[created], [updated], [debezium_event("d", row, None), None]]
                for event in chance.choice(choices):
                    producer.produce(changes.name, event, partition=key % PARTITIONS)
            producer.flush(PATIENCE_SECONDS)
            (producer.abort_transaction if chance.random() < 0.2 else producer.commit_transaction)(PATIENCE_SECONDS)
        except KafkaException:
            # Either outcome will do, since the topics are read back.
            producer = appends.transactional("steady")


def appended(topic: Topic) -> list[Sale]:
    fields = (payload.split(b",") for payload in topic.committed_payloads())
    return [(int(number), int(shop), int(amount)) for number, shop, amount in fields]


def changed(topic: Topic) -> list[Sale]:
    events = map(json.loads, topic.committed_payloads())
    latest = {(event["after"] or event["before"])["id"]: event["after"] for event in events}
    return [(row["id"], row["shop"], row["amount"]) for row in latest.values() if row]


def totals(sales: Iterable[Sale]) -> list[tuple[int, ...]]:
    shops = defaultdict(list)
    for _, shop, amount in sales:
        shops[shop].append(amount)
    return [(shop, len(amounts), sum(amounts), max(amounts)) for shop, amounts in shops.items()]


def disturb(site: Site, jobs: list[Job], chance: random.Random, seconds: float) -> None:
    """Each fault happens at least once, however long that takes."""

    def crash_broker() -> None:
        site.broker.kill()
        time.sleep(chance.uniform(0, 2))
        site.broker.start()

    def pause_jobs() -> None:
        for verb in ["PAUSE", "RESUME"]:
            for job in jobs:
                job.steer(verb)
                time.sleep(chance.uniform(0, 0.5))

    faults: dict[str, Callable[[], None]] = {
        "kill the broker": crash_broker,
        "kill a BE": lambda: site.staffa.crash_backend(chance, chance.uniform(0, 2)),
        "kill the leader": lambda: site.staffa.crash_leader(chance.uniform(0, 2)),
        "pause and resume": pause_jobs,
    }
    start, count = time.monotonic(), 0
    while True:
        for name in chance.sample(list(faults), len(faults)):
            if count >= len(faults) and time.monotonic() - start > seconds:
                return
            # A fault proves little unless rows are on their way.
            for job in jobs:
                wait_for_commit(job)
            time.sleep(chance.uniform(0, 1.5))
            print(f"  {time.monotonic() - start:5.1f} s: {name}", flush=True)
            faults[name]()
            count += 1


def wait_for_commit(job: Job) -> None:
    before = int(job.status()["COMMITS"])
    wait_until_equal(f"{job} to commit", lambda: int(job.status()["COMMITS"]) > before, True, guard=job.expect_live)


def faults(trial: Trial) -> None:
    with Broker(trial.folder / "kafka") as broker, trial.cluster() as staffa:
        site, is_over = Site(staffa, broker, "faults"), threading.Event()
        appends = site.table(site.topic(PARTITIONS, "appends"), "appends", f"{COLUMNS} DUPLICATE KEY (id) {BUCKETS}")
        changes = site.table(site.topic(PARTITIONS, "changes"), "changes", f"{COLUMNS} PRIMARY KEY (id) {BUCKETS}")
        jobs = [appends.create(), changes.create(enveloped("debezium"))]
        for job in jobs:
            staffa.sql(f"CREATE MATERIALIZED VIEW {job}_totals AS {TOTALS.format(job)}")
        with ThreadPoolExecutor(1) as pool:
            production = pool.submit(produce, appends.topic, changes.topic, random.Random(f"{trial.seed}"), is_over)
            try:
                disturb(site, jobs, random.Random(trial.seed), trial.seconds)
                for job in jobs:
                    wait_for_commit(job)
            finally:
                is_over.set()
            production.result()

        for job, sales in [(appends, appended(appends.topic)), (changes, changed(changes.topic))]:
            job.catch_up(sales)
            job.expect(f"SELECT * FROM {job}_totals", totals(sales))
            job.expect(TOTALS.format(job), totals(sales))
            plan = str(staffa.sql(f"EXPLAIN {TOTALS.format(job)}"))
            assert f"View {job.name}_totals answers" in plan, plan
            print(f"  {job} and its view match {len(sales)} rows, after {job.status()['COMMITS']} commits", flush=True)
        appends.expect(f"SELECT count(*) FROM {appends}", [(appends.status()["LOADED_ROWS"],)])
