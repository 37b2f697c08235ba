"""The tables, and the writes to them. Every write spans several buckets, and its rows carry its id."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fault_test.checker import UPDATE
from fault_test.history import Outcome
from local_cluster.client import NO_REPLY, Client, RequestFailed

DATABASE = "faults"
KEYS = 12
LARGE_ROWS = 3000
LARGE_COPIES = 80
"""Makes a large load about 2 MB, which is too much for the write log."""
BUCKETS = "DISTRIBUTED BY HASH (line) BUCKETS 6"
PADDING = "repeat(concat({id}, ':', line, ';'), {copies})"

SETUP = [
    f"CREATE DATABASE {DATABASE}",
    f"CREATE TABLE {DATABASE}.events (id BIGINT, line INT, copies INT, padding STRING) DUPLICATE KEY (id) {BUCKETS}",
    f"CREATE TABLE {DATABASE}.registers (register INT, line INT, id BIGINT) PRIMARY KEY (register, line) {BUCKETS}",
    f"CREATE TABLE {DATABASE}.trails (line INT, trail STRING) PRIMARY KEY (line) {BUCKETS}",
    f"CREATE TABLE {DATABASE}.numbers (line INT, same INT) DUPLICATE KEY (line) DISTRIBUTED BY HASH (same) BUCKETS 4",
    f"INSERT INTO {DATABASE}.trails VALUES " + ", ".join(f"({line}, '')" for line in range(KEYS)),
    f"INSERT INTO {DATABASE}.numbers VALUES " + ", ".join(f"({line}, {line})" for line in range(LARGE_ROWS)),
]

MALFORMED = "malformed load"
Reply = tuple[Outcome, str]


@dataclass(frozen=True)
class Write:
    table: str
    id: int
    rows: int
    kind: str
    send: Callable[[Client], Reply]
    register: int | None = None

    def attempt(self, client: Client) -> Reply:
        try:
            return self.send(client)
        except RequestFailed as failure:
            if failure.kind == "LabelExists" and "[PREPARE]" not in failure.message:
                return "label_used", ""
            is_unknown = failure.kind in (NO_REPLY, "OutcomeUnknown")
            return "unknown" if is_unknown else "failed", str(failure)


def label(number: int) -> str:
    return f"write_{number}"


def stream_load(table: str, number: int, body: str, client: Client) -> Reply:
    reply = client.stream_load(f"{DATABASE}.{table}", label(number), body.encode())
    match reply["Status"], reply.get("ExistingJobStatus"):
        case "Success", _:
            return "committed", ""
        case "Label Already Exists", "FINISHED":
            return "label_used", ""
        case "Outcome Unknown", _:
            return "unknown", reply["Message"]
        case _:
            return "failed", reply["Message"]


def statement(text: str, client: Client) -> Reply:
    client.sql(text)
    return "committed", ""


def insert_into(table: str, number: int, source: str) -> Callable[[Client], Reply]:
    return partial(statement, f"INSERT INTO {DATABASE}.{table} WITH LABEL {label(number)} {source}")


def event_rows(number: int, rows: int) -> str:
    copies = copies_for(rows)
    return "".join(f"{number}\t{line}\t{copies}\t{f'{number}:{line};' * copies}\n" for line in range(rows))


def copies_for(rows: int) -> int:
    return LARGE_COPIES if rows >= LARGE_ROWS else 1


def load(number: int, rows: int) -> Write:
    return Write("events", number, rows, "load", partial(stream_load, "events", number, event_rows(number, rows)))


def malformed_load(number: int, rows: int) -> Write:
    """Fails on its last row."""
    body = event_rows(number, rows) + f"{number}\tnot a number\t0\t\n"
    return Write("events", number, rows, MALFORMED, partial(stream_load, "events", number, body))


def insert_values(number: int, rows: int) -> Write:
    values = ", ".join(f"({number}, {line}, 1, '{number}:{line};')" for line in range(rows))
    return Write("events", number, rows, "insert", insert_into("events", number, f"VALUES {values}"))


def insert_select(number: int, rows: int) -> Write:
    copies = copies_for(rows)
    padding = PADDING.format(id=number, copies=copies)
    query = f"SELECT {number}, line, {copies}, {padding} FROM {DATABASE}.numbers WHERE line < {rows}"
    return Write("events", number, rows, "insert select", insert_into("events", number, query))


def upsert_by_load(number: int, register: int) -> Write:
    body = "".join(f"{register}\t{line}\t{number}\n" for line in range(KEYS))
    return Write("registers", number, KEYS, "upsert load", partial(stream_load, "registers", number, body), register)


def upsert_by_insert(number: int, register: int) -> Write:
    values = "VALUES " + ", ".join(f"({register}, {line}, {number})" for line in range(KEYS))
    return Write("registers", number, KEYS, "upsert", insert_into("registers", number, values), register)


def update(number: int) -> Write:
    """Appends its id to what each row holds, so an update that overwrites another leaves a gap."""
    text = f"UPDATE {DATABASE}.trails SET trail = concat(trail, ' {number}') WHERE line >= 0"
    return Write("trails", number, KEYS, UPDATE, partial(statement, text))
