"""The text files that are loaded. Each is written once and kept."""

import os
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmark import note
from benchmark.engines import quoted

BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Format:
    """What each engine calls it."""

    name: str
    stream_load_headers: tuple[str, ...]
    duckdb_writing: str
    duckdb_reading: str
    clickhouse_name: str


# An empty field is NULL and "" is the empty string, which DuckDB tells apart only when asked to.
CSV = Format(
    "csv",
    ("column_separator: ,",),
    "FORMAT csv, HEADER false",
    "FORMAT csv, HEADER false, ALLOW_QUOTED_NULLS false",
    "CSV",
)
JSON = Format("json", ("format: json", "read_json_by_line: true"), "FORMAT json", "FORMAT json", "JSONEachRow")


@dataclass(frozen=True)
class TextFile:
    path: Path
    format: Format

    @property
    def megabytes(self) -> float:
        return self.path.stat().st_size / 1e6

    def read_into_cache(self) -> None:
        with self.path.open("rb", buffering=0) as file:
            while file.read(BLOCK_BYTES):
                pass


def write_once(stem: Path, text_format: Format, query: str) -> TextFile:
    path = stem.with_suffix(f".{text_format.name}")
    if not path.exists():
        note(f"Writing {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with duckdb.connect() as connection:
            connection.execute(f"COPY ({query}) TO {quoted(partial)} ({text_format.duckdb_writing})")
        # Or the disk would still be busy with it during a timed load.
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.rename(path)
    return TextFile(path, text_format)
