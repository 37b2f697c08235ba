"""A suite is a schema, queries and a way to make its data as one Parquet file for each table."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Literal

import duckdb

from benchmark import REPOSITORY, TOOLS, WORK, note

WORKLOADS = TOOLS / "workloads"
QUERY_SETS = {"standard": "queries", "further": "further", "holdout": "holdout"}
"""Each set's word in the names of the workload files."""


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    nullable: bool


@dataclass(frozen=True)
class Table:
    """What the peers need of a CREATE TABLE in Staffa's dialect."""

    name: str
    statement: str
    columns: list[Column]
    sort_key: str
    parquet: Path


@dataclass(frozen=True)
class Suite:
    name: str
    label: str
    """The name and the size."""
    write_files: Callable[["Suite"], None]
    parameters: dict[str, str]

    @property
    def folder(self) -> Path:
        return WORK / self.label

    @cached_property
    def tables(self) -> list[Table]:
        """The largest is first."""
        return [parse_table(text, self.folder / "parquet") for text in statements(f"{self.name}.schema.sql")]

    def queries(self, query_set: str) -> dict[int, str]:
        """By number, from 1. Empty if the suite has no such set."""
        file = f"{self.name}.{QUERY_SETS[query_set]}.sql"
        texts = statements(file) if (WORKLOADS / file).exists() else []
        return {number: Template(text).substitute(self.parameters) for number, text in enumerate(texts, 1)}

    def generate_once(self) -> None:
        files = self.folder / "parquet"
        if not (files / "complete").exists():
            note(f"Generating {self.label}")
            shutil.rmtree(self.folder, ignore_errors=True)
            files.mkdir(parents=True)
            self.write_files(self)
            (files / "complete").touch()


def tpch(scale: Decimal) -> Suite:
    def write_files(suite: Suite) -> None:
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "parquet", "-s", str(scale), "-o", suite.folder / "parquet"], check=True)

    fraction = round(Decimal("0.0001") / scale, 10).normalize()
    return Suite("tpch", f"tpch-sf{scale.normalize():f}", write_files, {"fraction": f"{fraction:f}"})


def ssb(name: Literal["ssb", "ssb_flat"], scale: Decimal) -> Suite:
    """Both hold the same sales, as a star or as one wide table."""
    return Suite(name, f"{name}-sf{scale.normalize():f}", from_views("ssb.gen.sql", "scale", float(scale)), {})


def ad_events(rows: int) -> Suite:
    return Suite("ad_events", f"ad_events-{rows}", from_views("ad_events.gen.sql", "row_count", rows), {})


def from_views(script: str, variable: str, size: float) -> Callable[[Suite], None]:
    """The script is for DuckDB. It reads its size from the variable, and defines a view for each table."""

    def write_files(suite: Suite) -> None:
        with duckdb.connect() as connection:
            connection.execute(f"SET VARIABLE {variable} = ?", [size])
            connection.execute((WORKLOADS / script).read_text())
            for table in suite.tables:
                connection.table(table.name).write_parquet(str(table.parquet))

    return write_files


def nycflights13() -> Suite:
    def write_files(suite: Suite) -> None:
        with duckdb.connect() as connection:
            for table in suite.tables:
                source = REPOSITORY / "data" / "nycflights13" / f"{table.name}.csv*"
                types = {column.name: column.type for column in table.columns}
                rows = connection.read_csv(str(source), header=True, na_values="NA", dtype=types)
                rows.write_parquet(str(table.parquet))

    return Suite("nycflights13", "nycflights13", write_files, {})


def statements(file: str) -> list[str]:
    """The workload files have comments only on lines of their own, and a semicolon only after each statement."""
    text = re.sub(r"(?m)^--.*$", "", (WORKLOADS / file).read_text())
    return [statement.strip() for statement in text.split(";") if statement.strip()]


def parse_table(statement: str, files: Path) -> Table:
    parts = re.match(r"(?s)CREATE TABLE (\w+) \((.*)\)\s+\w+ KEY \((.*?)\)", statement)
    if parts is None:
        raise ValueError(f"not a CREATE TABLE with a key: {statement}")
    name, body, sort_key = parts.groups()
    fields = re.findall(r"(\w+) (\w+(?:\([\d, ]+\))?)( NOT NULL)?", body)
    columns = [Column(column, type_name, nullable=not required) for column, type_name, required in fields]
    return Table(name, statement, columns, sort_key, files / f"{name}.parquet")
