"""DuckDB, ClickHouse and Hyper, each with its own on-disk format and the sort key of Staffa's table.

ClickHouse and Hyper are imported only when they are used, since loading them is slow.
"""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from decimal import Decimal

import duckdb

from benchmark.answers import Row
from benchmark.engines import Engine, quoted
from benchmark.suites import Table


def create_table(table: Table, types: dict[str, str]) -> str:
    """`types` maps patterns of Staffa's types to the peer's."""
    columns = []
    for column in table.columns:
        type_name = column.type
        for pattern, replacement in types.items():
            type_name = re.sub(pattern, replacement, type_name)
        columns.append(f'"{column.name}" {type_name} {"NULL" if column.nullable else "NOT NULL"}')
    return f"CREATE TABLE {table.name} ({', '.join(columns)})"


class DuckDb(Engine):
    product = "duckdb"

    def open(self, resources: ExitStack) -> None:
        self.connection = resources.enter_context(duckdb.connect(self.folder / "data.duckdb"))
        self.connection.execute("SET enable_progress_bar = false")

    def run(self, statement: str) -> Sequence[Row]:
        return self.connection.execute(statement).fetchall()

    def run_with_names(self, query: str) -> tuple[list[str], Sequence[Row]]:
        result = self.connection.sql(query)
        return result.columns, result.fetchall()

    def load(self, table: Table) -> None:
        self.run(create_table(table, {}))
        self.run(f"INSERT INTO {table.name} FROM read_parquet({quoted(table.parquet)}) ORDER BY {table.sort_key}")
        self.run("CHECKPOINT")


class ClickHouse(Engine):
    product = "chdb"

    def open(self, resources: ExitStack) -> None:
        from chdb.session import Session

        self.session = resources.enter_context(closing(Session(str(self.folder))))
        # Standard SQL's NULLs and set operations, and numbers printed in full.
        self.run(
            "SET join_use_nulls = 1, group_by_use_nulls = 1, aggregate_functions_null_for_empty = 1,"
            " intersect_default_mode = 'DISTINCT', except_default_mode = 'DISTINCT',"
            " session_timezone = 'UTC', output_format_decimal_trailing_zeros = 1,"
            " output_format_json_quote_64bit_integers = 0"
        )
        self.run("CREATE DATABASE IF NOT EXISTS bench")
        self.run("USE bench")

    def run(self, statement: str) -> Sequence[Row]:
        output = self.session.query(statement, "JSONCompact").bytes()
        return json.loads(output, parse_float=Decimal)["data"] if output else []

    def load(self, table: Table) -> None:
        create = create_table(table, {r"VARCHAR.*": "String", "DATETIME": "DateTime64(6, 'UTC')"})
        self.run(f"{create} ENGINE = MergeTree ORDER BY ({table.sort_key})")
        self.run(f"INSERT INTO {table.name} SELECT * FROM file({quoted(table.parquet)}, Parquet)")
        self.run(f"OPTIMIZE TABLE {table.name} FINAL")

    def bytes_on_disk(self) -> int:
        """Leaves out the parts that a merge replaced, which ClickHouse keeps for some minutes."""
        return int(self.run("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = 'bench'")[0][0])


class Hyper(Engine):
    product = "hyper"

    def open(self, resources: ExitStack) -> None:
        from tableauhyperapi import Connection, CreateMode, HyperProcess, Telemetry

        settings = {"log_config": ""}
        process = HyperProcess(Telemetry.DO_NOT_SEND_USAGE_DATA_TO_TABLEAU, parameters=settings)
        endpoint = resources.enter_context(process).endpoint
        connection = Connection(endpoint, self.folder / "data.hyper", CreateMode.CREATE_IF_NOT_EXISTS)
        self.connection = resources.enter_context(connection)

    def run(self, statement: str) -> Sequence[Row]:
        rows: list[Row] = self.connection.execute_list_query(statement)
        return rows

    def load(self, table: Table) -> None:
        self.run(create_table(table, {r"VARCHAR.*": "TEXT", "DATETIME": "TIMESTAMP", "DOUBLE": "DOUBLE PRECISION"}))
        self.run(f"INSERT INTO {table.name} SELECT * FROM external({quoted(table.parquet)}) ORDER BY {table.sort_key}")


PEERS: dict[str, type[Engine]] = {peer.product: peer for peer in (DuckDb, ClickHouse, Hyper)}
