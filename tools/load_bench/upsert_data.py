"""The tables that upserts are measured on, the loads into one of them, and what it must then hold.

Every value follows from a key and the number of the upsert that wrote it, so DuckDB can work out the end state
without the files.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import duckdb

from benchmark.answers import Row
from benchmark.suites import Suite
from load_bench.files import CSV, TextFile, write_once
from load_bench.stores import InlineSuite

UNIQUE, DUPLICATE = "unique_rows", "duplicate_rows"
SCHEMA = tuple(
    f"CREATE TABLE {name} (id BIGINT NOT NULL, category INT, quantity INT, amount BIGINT)"
    f" {kind} KEY (id) DISTRIBUTED BY HASH (id)"
    for name, kind in ((UNIQUE, "UNIQUE"), (DUPLICATE, "DUPLICATE"))
)
NO_UPSERT = -1


def with_values(versions: str) -> str:
    """`versions` is a query for `id` and `upsert`."""
    return (
        "SELECT id, CAST(bits % 100 AS INTEGER) AS category, CAST((bits >> 16) % 10000 AS INTEGER) AS quantity,"
        " CAST((bits >> 32) % 1000000000 AS BIGINT) AS amount"
        f" FROM (SELECT id, hash(hash(id) // 4 + CAST(upsert + 1 AS UBIGINT)) AS bits FROM ({versions}))"
    )


@dataclass(frozen=True)
class UpsertData:
    keys: int
    batch_rows: int
    batches: int
    """After the last, the loads start again from the first."""

    @property
    def suite(self) -> Suite:
        def write_files(suite: Suite) -> None:
            first, second = suite.tables
            with duckdb.connect() as connection:
                connection.sql(self.filled()).write_parquet(str(first.parquet))
            second.parquet.hardlink_to(first.parquet)

        return InlineSuite("upserts", f"upserts-{self.keys}", write_files, {}, SCHEMA)

    def filled(self) -> str:
        return with_values(f"SELECT id, {NO_UPSERT} AS upsert FROM range({self.keys}) t(id)")

    def sent(self, first_load: int, end_load: int) -> str:
        """Each upsert of those loads, with its place among all that were sent."""
        places = f"range({first_load * self.batch_rows}, {end_load * self.batch_rows}) t(place)"
        upsert = f"place % {self.batches * self.batch_rows}"
        return f"SELECT place, {upsert} AS upsert, CAST(hash(upsert) % {self.keys} AS BIGINT) AS id FROM {places}"

    def files(self) -> list[TextFile]:
        folder = self.suite.folder / f"loads-{self.batch_rows}"
        return [
            write_once(folder / str(number), CSV, with_values(self.sent(number, number + 1)))
            for number in range(self.batches)
        ]

    def answers(self, loads: int, queries: Sequence[str]) -> dict[str, Sequence[Row]]:
        """By query, after that many loads. A key's last upsert wins, also within one load."""
        last_round = self.sent(max(0, loads - self.batches), loads)
        latest = f"SELECT id, arg_max(upsert, place) AS upsert FROM ({last_round}) GROUP BY id"
        versions = (
            f"SELECT id, coalesce(upsert, {NO_UPSERT}) AS upsert"
            f" FROM range({self.keys}) t(id) LEFT JOIN ({latest}) USING (id)"
        )
        with duckdb.connect(config={"temp_directory": str(self.suite.folder / "spill")}) as connection:
            connection.execute("SET enable_progress_bar = false")
            connection.execute(f"CREATE TABLE {UNIQUE} AS {with_values(versions)}")
            connection.execute(f"CREATE VIEW {DUPLICATE} AS {self.filled()}")
            return {query: connection.execute(query).fetchall() for query in queries}
