"""Durable loads of a text file into DuckDB and ClickHouse."""

import shutil
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from benchmark.engines import Engine, quoted
from benchmark.engines.peers import ClickHouse, DuckDb, create_table
from benchmark.suites import Suite, Table
from load_bench.files import TextFile


class Peer(Engine):
    @abstractmethod
    def create(self, table: Table) -> None: ...

    @abstractmethod
    def load_text(self, table: Table, file: TextFile) -> None:
        """Returns once the rows are synced to disk."""


class DuckDbPeer(DuckDb, Peer):
    def create(self, table: Table) -> None:
        self.run(create_table(table, {}))

    def load_text(self, table: Table, file: TextFile) -> None:
        self.run(f"COPY {table.name} FROM {quoted(file.path)} ({file.format.duckdb_reading})")
        self.run("CHECKPOINT")


class ClickHousePeer(ClickHouse, Peer):
    def create(self, table: Table) -> None:
        create = create_table(table, {r"VARCHAR.*": "String", "DATETIME": "DateTime64(6, 'UTC')"})
        durable = "fsync_after_insert = 1, fsync_part_directory = 1"
        self.run(f"{create} ENGINE = MergeTree ORDER BY ({table.sort_key}) SETTINGS {durable}")
        # The file is parsed straight into the table's types, with none inferred.
        self.run("SET use_structure_from_insertion_table_in_table_functions = 1")

    def load_text(self, table: Table, file: TextFile) -> None:
        self.run(f"INSERT INTO {table.name} SELECT * FROM file({quoted(file.path)}, {file.format.clickhouse_name})")


PEERS: dict[str, type[Peer]] = {"duckdb": DuckDbPeer, "chdb": ClickHousePeer}


@contextmanager
def fresh_peer(name: str, suite: Suite) -> Iterator[Peer]:
    """With the suite's first table, empty."""
    peer = PEERS[name](suite, f"scratch-{name}")
    shutil.rmtree(peer.folder, ignore_errors=True)
    peer.folder.mkdir()
    with peer:
        peer.create(suite.tables[0])
        yield peer
    shutil.rmtree(peer.folder)
