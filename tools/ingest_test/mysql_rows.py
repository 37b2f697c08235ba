"""Reads a table from a source and from Staffa, in one form, by the manual's rules for types."""

import json
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Context, Decimal

from ingest_test.mysql_server import Session

Row = tuple[object, ...]
BINARY_TYPES = {"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "point", "geometry"}


def single(text: bytes) -> object:
    return struct.unpack("f", struct.pack("f", float(text)))[0]


def moment(text: bytes) -> object:
    """Python has no year 0, so the date stays text."""
    day, _, clock = text.decode().partition(" ")
    return f"{day} {datetime.fromisoformat(f'2000-01-01 {clock or 0:0>2}').time()}"


def document(text: bytes) -> object:
    """Keys may come in any order, and a number in any spelling of the same value."""
    parsed = json.loads(text, parse_float=Decimal, parse_int=Decimal)
    return json.dumps(parsed, sort_keys=True, default=lambda number: f"#{number.normalize(Context(prec=400))}")


READERS: dict[str, Callable[[bytes], object]] = {
    **dict.fromkeys(["tinyint", "smallint", "mediumint", "int", "bigint", "bit", "year"], int),
    **dict.fromkeys(["date", "datetime", "timestamp"], moment),
    "decimal": lambda text: Decimal(text.decode()),
    "float": single,
    "double": float,
    "json": document,
}


@dataclass(frozen=True)
class Column:
    name: str
    data_type: str
    is_key: bool

    def at_source(self) -> str:
        name = f"`{self.name}`"
        if self.data_type in BINARY_TYPES and self.is_key:
            return f"HEX({name})"
        # A FLOAT is sent with only six digits.
        return {"bit": f"{name} + 0", "float": f"CAST({name} AS DOUBLE)"}.get(self.data_type, name)

    def value(self, text: bytes | None) -> object:
        return None if text is None else READERS.get(self.data_type, bytes)(text)

    def expected(self, text: bytes | None) -> object:
        if text and READERS.get(self.data_type) is moment:
            try:
                datetime.fromisoformat(text.decode())
            except ValueError:
                return moment(b"0000-01-01") if self.is_key else None
        return self.value(text)


def columns_of(source: Session, table: str) -> list[Column]:
    query = (
        "SELECT COLUMN_NAME, DATA_TYPE, COLUMN_KEY FROM information_schema.COLUMNS "
        "WHERE TABLE_SCHEMA = '{}' AND TABLE_NAME = '{}' ORDER BY ORDINAL_POSITION"
    )
    return [Column(name, kind, key == "PRI") for name, kind, key in source.texts(query.format(*table.split(".")))]


def source_rows(source: Session, table: str, columns: Sequence[Column]) -> list[Row]:
    rows = source.run(f"SELECT {', '.join(column.at_source() for column in columns)} FROM {table}")
    return sorted((tuple(map(Column.expected, columns, row)) for row in rows), key=repr)


def staffa_rows(staffa: Session, relation: str, columns: Sequence[Column]) -> list[Row]:
    rows = staffa.run(f"SELECT {', '.join(f'`{column.name}`' for column in columns)} FROM {relation}")
    return sorted((tuple(map(Column.value, columns, row)) for row in rows), key=repr)
