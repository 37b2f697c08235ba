"""Checks which messages a routine load reads, and the rows that it makes of them."""

import json
from datetime import datetime, timedelta, timezone

from ingest_test.kafka_job import COMMAS, Site, bracketed, lines, pairs

CLICKS = "(id INT NOT NULL, ts DATETIME, day DATE, cost DECIMAL(9,2), note STRING) DUPLICATE KEY (id)"


def csv(site: Site) -> None:
    topic = site.topic(2)
    topic.send(["2024-03-01 10:00:00,1,150,plain", "2024-03-01 11:00:00,2,0,free", None, ""])
    topic.send(['2024-03-02 00:00:01,3,5,"a, ""b""\nc"\r\n2024-03-03 23:59:59,4,99,\\N\n'], 1)
    clauses = f"{COMMAS}, COLUMNS (ts, id, cents, note, day = date(ts), cost = cents / 100), WHERE cost > 0"
    job = site.table(topic, shape=CLICKS).create(clauses)
    job.catch_up(
        [
            (1, "2024-03-01 10:00:00", "2024-03-01", "1.50", "plain"),
            (3, "2024-03-02 00:00:01", "2024-03-02", "0.05", 'a, "b"\nc'),
            (4, "2024-03-03 23:59:59", "2024-03-03", "0.99", None),
        ]
    )
    job.expect(job.listed("jobs", "LOADED_ROWS, UNSELECTED_ROWS, REJECTED_ROWS"), [(3, 1, 0)])

    topic = site.topic(name="separators")
    topic.send(["1||w1;2||w2", "3||w3;"])
    job = site.table(topic, "separators").create("COLUMNS TERMINATED BY '||', ROWS TERMINATED BY ';'")
    job.catch_up(pairs([1, 2, 3]))


def json_rows(site: Site) -> None:
    def click(number: int) -> dict[str, object]:
        return {"ts": f"2024-03-0{number} 10:00:00", "id": number, "cost": number - 1.75, "note": "é\n"}

    topic = site.topic()
    topic.send([json.dumps(click(1)), json.dumps(click(2), indent=2), json.dumps([click(3), click(4)])])
    topic.send([f"{json.dumps(click(5))}\n{json.dumps(click(6))}"])
    clauses = 'COLUMNS (ts, id, cost, note, day = date(ts)), WHERE cost > 0 PROPERTIES ("format" = "json")'
    rows = [(n, f"2024-03-0{n} 10:00:00", f"2024-03-0{n}", n - 1.75, "é\n") for n in range(2, 7)]
    site.table(topic, shape=CLICKS).create(clauses).catch_up(rows)


def jsonpaths(site: Site) -> None:
    topic = site.topic()
    topic.send(json.dumps({"body": {"user": {"id": n}, "tags": ["x", f"W{n}"]}}) for n in range(5))
    for name, paths in [
        ("whole", {"jsonpaths": '["$.body.user.id", "$.body.tags[1]"]'}),
        ("rooted", {"jsonpaths": '["$.user.id", "$.tags[1]"]', "json_root": "$.body"}),
    ]:
        properties = bracketed({"format": "json"} | paths)
        job = site.table(topic, name).create(
            f"COLUMNS (id, tag, word = lower(tag)), WHERE id <> 2 PROPERTIES {properties}"
        )
        job.catch_up(pairs([0, 1, 3, 4]))


def compression(site: Site) -> None:
    topic = site.topic()
    job = site.table(topic).create()
    for index, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        # A producer leaves a batch plain unless it shrinks, so each needs many messages.
        producer = topic.producer({"compression.type": codec, "linger.ms": 500})
        topic.send(lines(range(500 * index, 500 * (index + 1))), producer=producer)
        job.catch_up(pairs(range(500 * (index + 1))))


def starts(site: Site) -> None:
    topic = site.topic(2)
    noon = datetime.now(timezone(timedelta(hours=8))).replace(microsecond=0) - timedelta(hours=12)
    for hour in range(3):
        for partition in range(2):
            millis = int((noon + timedelta(hours=hour)).timestamp() * 1000)
            topic.send(lines([10 * partition + hour]), partition, millis=millis)

    def time(hours: float) -> str:
        return f"{noon + timedelta(hours=hours):%Y-%m-%d %H:%M:%S}"

    default = "property.kafka_default_offsets"
    cases = {
        "unsaid": ({}, []),
        "beginning": ({default: "OFFSET_BEGINNING"}, [0, 1, 2, 10, 11, 12]),
        "explicit": ({"kafka_partitions": "1,0", "kafka_offsets": "2,1"}, [1, 2, 12]),
        "mixed": ({"kafka_partitions": "0,1", "kafka_offsets": f"OFFSET_END, {time(0.5)}"}, [11, 12]),
        "timed": ({default: time(1)}, [1, 2, 11, 12]),
        "late": ({default: time(3)}, []),
    }
    clauses = f'{COMMAS} PROPERTIES ("timezone" = "+08:00")'
    jobs = [(site.table(topic, name).create(clauses, source), old) for name, (source, old) in cases.items()]
    chosen = site.table(topic, "chosen").create(source={"kafka_partitions": "1", "kafka_offsets": "OFFSET_BEGINNING"})
    topic.send(lines([3]), 0)
    topic.send(lines([13]), 1)
    for job, old in jobs:
        job.catch_up(pairs([*old, 3, 13]))
    chosen.catch_up(pairs([10, 11, 12, 13]), partitions=[1])

    unfit = site.table(topic, "unfit")
    for source, named in [
        ({"kafka_partitions": "2"}, "kafka_partitions"),
        ({"kafka_partitions": "0", "kafka_offsets": "99"}, "kafka_offsets"),
        ({"kafka_partitions": "0,1", "kafka_offsets": "0"}, "kafka_offsets"),
        ({"kafka_topic": "absent"}, "absent"),
        ({"kafka_topik": "x"}, "kafka_topik"),
    ]:
        assert named in (refusal := site.refusal(unfit.creation(source=source))), refusal


def transactions(site: Site) -> None:
    topic = site.topic(2)
    job, first, second = site.table(topic).create(), topic.transactional("a"), topic.transactional("b")
    for ids, ending in [([1, 2], first.commit_transaction), ([3, 4], first.abort_transaction)]:
        first.begin_transaction()
        for partition, number in enumerate(ids):
            topic.send(lines([number]), partition, first)
        ending()
    job.catch_up(pairs([1, 2]))

    # What is committed behind an open transaction waits for it.
    first.begin_transaction()
    topic.send(lines([5]), 0, first)
    second.begin_transaction()
    topic.send(lines([6]), 0, second)
    topic.send(lines([7]), 1, second)
    second.commit_transaction()
    job.wait_for_rows(pairs([1, 2, 7]))
    from_end = site.table(topic, "from_end").create(source={"kafka_partitions": "0"})
    job.expect_rows_stay(pairs([1, 2, 7]))
    first.commit_transaction()
    job.catch_up(pairs([1, 2, 5, 6, 7]))
    from_end.catch_up(pairs([5, 6]), partitions=[0])

    # A consumer that starts at an aborted tail gets no message, and must still pass it.
    job.steer("PAUSE")
    first.begin_transaction()
    topic.send(lines([8, 9]), 0, first)
    first.abort_transaction()
    job.steer("RESUME")
    job.catch_up(pairs([1, 2, 5, 6, 7]))
    job.expect(job.listed("jobs", "LAG_MESSAGES, LAG_SECONDS, LOADED_ROWS"), [(0, 0, 5)])


def new_partitions(site: Site) -> None:
    topic = site.topic()
    topic.send(lines([0]))
    job, paused = site.table(topic).create(source={}), site.table(topic, "paused").create(source={})
    chosen = site.table(topic, "chosen").create(source={"kafka_partitions": "0"})
    paused.steer("PAUSE")
    topic.grow(3)
    for partition in range(3):
        topic.send(lines([1 + partition]), partition)
    job.catch_up(pairs([1, 2, 3]))
    paused.steer("RESUME")
    paused.catch_up(pairs([1, 2, 3]))
    chosen.expect_rows_stay(pairs([1]))
