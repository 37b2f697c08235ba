"""Checks change events in the forms that Debezium and Canal write."""

import json
from base64 import b64encode

from ingest_test.kafka_job import Site, bracketed, pairs

KEYED_PAIRS = "(id INT NOT NULL, word STRING) PRIMARY KEY (id)"
ORDERS = "(id INT NOT NULL, day DATE, milli DATETIME, micro DATETIME, price DECIMAL(20,2)) PRIMARY KEY (id)"

Row = dict[str, object]


def enveloped(kind: str, **others: str) -> str:
    return f"PROPERTIES {bracketed({'format': 'json', 'envelope': kind} | others)}"


def pair(number: int, word: str | None = None) -> Row:
    return {"id": number, "word": word or f"w{number}"}


def debezium_event(op: str, before: Row | None, after: Row | None, table: str = "shop.words") -> str:
    database, name = table.split(".")
    source = {"connector": "mysql", "db": database, "table": name, "snapshot": "false", "gtid": None, "pos": 4}
    return json.dumps({"before": before, "after": after, "source": source, "op": op, "ts_ms": 1, "transaction": None})


def canal_event(kind: str, data: list[Row] | None, old: list[Row] | None = None, table: str = "shop.words") -> str:
    def quoted(rows: list[Row] | None) -> list[Row] | None:
        return rows and [{name: None if value is None else str(value) for name, value in row.items()} for row in rows]

    database, name = table.split(".")
    types = data and {"id": "int(11)", "word": "varchar(20)"}
    event = {"data": quoted(data), "old": quoted(old), "type": kind, "isDdl": data is None, "mysqlType": types}
    return json.dumps(event | {"database": database, "table": name, "es": 1, "ts": 2, "pkNames": ["id"], "sql": ""})


def debezium(site: Site) -> None:
    topic = site.topic()
    topic.send(debezium_event("r" if number < 3 else "c", None, pair(number)) for number in range(1, 6))
    topic.send([debezium_event("d", pair(5), None), None])
    job = site.table(topic, shape=KEYED_PAIRS).create(f"WHERE word <> 'hidden' {enveloped('debezium')}")
    job.catch_up(pairs([1, 2, 3, 4]))
    topic.send(
        [
            debezium_event("u", pair(1), pair(1, "new")),
            debezium_event("u", pair(2), pair(20)),
            debezium_event("u", pair(3), pair(3, "hidden")),
            debezium_event("d", pair(4), None),
            None,
            debezium_event("c", None, pair(5, "back")),
            debezium_event("u", None, pair(6)),
        ]
    )
    rows = [(1, "new"), (20, "w20"), (5, "back"), (6, "w6")]
    job.catch_up(rows)

    topic.send([truncation := debezium_event("t", None, None)])
    job.wait_for_pause()
    job.expect_rejected([(0, 14, truncation.encode())])
    job.expect_rows(rows)


def debezium_schema(site: Site) -> None:
    decimal = {"scale": "2", "connect.decimal.precision": "20"}
    columns = [
        {"field": "id", "type": "int32", "optional": False},
        {"field": "day", "type": "int32", "name": "io.debezium.time.Date", "version": 1},
        {"field": "milli", "type": "int64", "name": "io.debezium.time.Timestamp"},
        {"field": "micro", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": decimal},
    ]
    images = [{"field": image, "type": "struct", "fields": columns} for image in ["before", "after"]]
    schema = {"type": "struct", "name": "db.shop.orders.Envelope", "fields": [*images, {"field": "op"}]}

    def event(op: str, before: Row | None, after: Row | None) -> str:
        return json.dumps({"schema": schema, "payload": json.loads(debezium_event(op, before, after))})

    def order(number: int, days: int, cents: int) -> Row:
        price = b64encode(cents.to_bytes(cents.bit_length() // 8 + 1, signed=True)).decode()
        millis = days * 86_400_000 + 1000
        return {"id": number, "day": days, "milli": millis, "micro": millis * 1000 + 123_456, "price": price}

    topic = site.topic()
    empty: Row = {"id": 4, "day": None, "milli": None, "micro": None, "price": None}
    topic.send(event("c", None, row) for row in [order(1, 0, 1), order(2, -1, -129), order(3, 0, 0), empty])
    topic.send([event("u", order(1, 0, 1), order(1, 19_782, 12345678901234567891)), event("d", order(3, 0, 0), None)])
    topic.send([None, '{"schema": null, "payload": null}'])
    job = site.table(topic, shape=ORDERS).create(enveloped("debezium"))
    job.catch_up(
        [
            (1, "2024-02-29", "2024-02-29 00:00:01", "2024-02-29 00:00:01.123456", "123456789012345678.91"),
            (2, "1969-12-31", "1969-12-31 00:00:01", "1969-12-31 00:00:01.123456", "-1.29"),
            (4, None, None, None, None),
        ]
    )


def canal(site: Site) -> None:
    topic = site.topic()
    topic.send([canal_event("CREATE", None), canal_event("INSERT", [pair(number) for number in range(1, 7)])])
    job = site.table(topic, shape=KEYED_PAIRS).create(enveloped("canal"))
    job.catch_up(pairs(range(1, 7)))
    topic.send(
        [
            canal_event("UPDATE", [pair(1, "new"), {"id": 2, "word": None}], [{"word": "w1"}, {"word": "w2"}]),
            canal_event("UPDATE", [pair(30, "w3")], [{"id": 3}]),
            canal_event("ALTER", None),
            canal_event("DELETE", [pair(4), pair(5)]),
        ]
    )
    rows = [(1, "new"), (2, None), (30, "w3"), (6, "w6")]
    job.catch_up(rows)

    topic.send([truncation := canal_event("TRUNCATE", None)])
    job.wait_for_pause()
    job.expect_rejected([(0, 6, truncation.encode())])
    job.expect_rows(rows)


def envelope_table(site: Site) -> None:
    tables = list(enumerate(["shop.words", "shop.others", "crm.words"]))
    for kind, events in [
        ("debezium", [debezium_event("c", None, pair(number), table) for number, table in tables]),
        ("canal", [canal_event("INSERT", [pair(number)], table=table) for number, table in tables]),
    ]:
        topic = site.topic(name=kind)
        topic.send(events)
        for name, wanted, ids in [("qualified", "shop.words", [0]), ("bare", "words", [0, 2])]:
            job = site.table(topic, f"{kind}_{name}", KEYED_PAIRS).create(enveloped(kind, envelope_table=wanted))
            job.catch_up(pairs(ids))


def envelope_replay(site: Site) -> None:
    """A replayed delete must still delete."""
    topic = site.topic()
    job = site.table(topic, shape=KEYED_PAIRS).create(enveloped("debezium", max_error_number="9"))
    topic.send([debezium_event("c", None, pair(1)), debezium_event("c", None, pair(2))])
    topic.send([debezium_event("d", pair(1) | {"id": "#1"}, None), debezium_event("c", None, pair(3) | {"id": "#3"})])
    job.catch_up(pairs([1, 2]))
    own = f"database_name = '{site.database}'"
    site.staffa.sql(f"UPDATE _system.rejected_rows SET raw = replace(CAST(raw AS STRING), '#', '') WHERE {own}")
    job.replay()
    job.expect_rows(pairs([2, 3]))
    job.expect_rejected([])
