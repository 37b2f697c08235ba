"""The peer: a private MariaDB server that holds its tables in memory and reads them by primary key."""

import getpass
import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import cast

import duckdb

from benchmark.answers import Row
from benchmark.engines import Engine, quoted
from benchmark.servers import connect_to
from benchmark.suites import Table
from local_cluster import expect, wait_until
from local_cluster.node import LOOPBACK, free_port, processor_seconds

SETTINGS = [
    "--innodb-buffer-pool-size=4G",
    "--innodb-buffer-pool-load-at-startup=off",
    "--innodb-buffer-pool-dump-at-shutdown=off",
    "--query-cache-type=0",
    "--query-cache-size=0",
    "--skip-name-resolve",
    "--socket=mariadb.sock",
]


def program(name: str) -> str:
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    expect(path, f"{name} is not installed. On Debian it is in the package mariadb-server-core")
    return str(path)


class MariaDb(Engine):
    product = "mariadb"

    def open(self, resources: ExitStack) -> None:
        data, log_file = self.folder / "data", self.folder.with_suffix(".log")
        private = ["--no-defaults", f"--datadir={data}", f"--user={getpass.getuser()}"]
        log = resources.enter_context(log_file.open("w"))
        if not data.exists():
            install = [program("mariadb-install-db"), *private, "--auth-root-authentication-method=normal"]
            subprocess.run([*install, "--skip-test-db"], stdout=log, stderr=log, check=True)
        self.port = free_port()
        reach = [f"--bind-address={LOOPBACK}", f"--port={self.port}", f"--secure-file-priv={self.folder}"]
        command = [program("mariadbd"), *private, *reach, *SETTINGS]
        self.process = resources.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        resources.callback(self.process.terminate)
        wait_until("MariaDB", lambda: self.process.poll() is not None or "ready for conn" in log_file.read_text())
        expect(self.process.poll() is None, f"MariaDB did not start; see {log_file}")
        self.cursor = resources.enter_context(closing(connect_to(LOOPBACK, self.port))).cursor()
        self.run(f"CREATE DATABASE IF NOT EXISTS {self.suite.name}")
        self.run(f"USE {self.suite.name}")

    def run(self, statement: str) -> Sequence[Row]:
        self.cursor.execute(statement)
        return cast(list[Row], self.cursor.fetchall()) if self.cursor.description else []

    def load(self, table: Table) -> None:
        columns = table.statement.rpartition(")\nPRIMARY KEY")[0]
        self.run(f"{columns}, PRIMARY KEY ({table.sort_key})) ENGINE = InnoDB")
        text = self.folder / "rows.tsv"
        with duckdb.connect() as connection:
            rows = connection.read_parquet(str(table.parquet)).order(table.sort_key)
            rows.write_csv(str(text), sep="\t", header=False)
        self.run(f"LOAD DATA INFILE {quoted(text)} INTO TABLE {table.name}")
        self.run(f"ANALYZE TABLE {table.name}")
        text.unlink()

    def read_into_memory(self) -> None:
        for table in self.suite.tables:
            self.run(f"SELECT count(*) FROM {table.name}")
        evicted = self.run("SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_pages_LRU_freed'")[0][1]
        expect(int(evicted) == 0, "MariaDB's buffer pool does not hold all its tables")

    def processor_seconds(self) -> float:
        return processor_seconds(Path(f"/proc/{self.process.pid}/stat"))
