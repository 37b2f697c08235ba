"""A small private MySQL or MariaDB server with a binlog, which can be killed and started again."""

import getpass
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, cast

import mysql.connector
from mysql.connector.connection import MySQLConnection

from ingest_test.trial import PATIENCE_SECONDS, WORK
from local_cluster import CheckFailed, expect, wait_until
from local_cluster.node import LOOPBACK, free_port

USER, PASSWORD = "staffa", "s3cret-of-the-sync"
PRIVILEGES = "SELECT, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT"
TIME_ZONE = "+05:30"
"""Of Staffa and of the test's sessions. The server has another, so that a sync which mixes them up is caught."""
SETTINGS = [
    "--character-set-server=utf8mb4",
    "--default-time-zone=-08:00",
    "--innodb-buffer-pool-size=32M",
    "--performance-schema=off",
]

Cells = tuple[bytes | None, ...]


class SqlFailed(CheckFailed):
    """A statement or a connection over MySQL's protocol failed."""


class Session:
    """Gives each value as the text that the server sent."""

    def __init__(self, port: int) -> None:
        with self.reporting("connecting"):
            self.connection = MySQLConnection(
                host=LOOPBACK, port=port, user="root", ssl_disabled=True, autocommit=True, read_timeout=PATIENCE_SECONDS
            )

    @contextmanager
    def reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except mysql.connector.Error as error:
            raise SqlFailed(f"{what:.300}: {error}") from error

    def run(self, *statements: str) -> list[Cells]:
        """The rows of the last."""
        rows: list[Cells] = []
        for statement in statements:
            with self.reporting(statement):
                self.connection.cmd_query(statement, raw=True)
                rows = cast(list[Cells], self.connection.get_rows(raw=True)[0]) if self.connection.unread_result else []
        return [tuple(None if cell is None else bytes(cell) for cell in row) for row in rows]

    def texts(self, query: str) -> list[list[str]]:
        return [[(cell or b"").decode() for cell in row] for row in self.run(query)]

    def close(self) -> None:
        self.connection.close()


def program(name: str, remedy: str) -> str:
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    expect(path, f"{name} is not installed. {remedy}")
    return str(path)


def mariadb_program(name: str) -> str:
    return program(name, "On Debian it is in the package mariadb-server")


def installed_mysqld() -> str:
    home = WORK / "mysql-server"
    if not (home / "bin" / "mysqld").exists():
        print(f"  Installing MySQL into {home}", flush=True)
        installer = program("micromamba", "It installs MySQL from conda-forge")
        subprocess.run([installer, "create", "-q", "-y", "-p", home, "-c", "conda-forge", "mysql-server"], check=True)
    return str(home / "bin" / "mysqld")


@dataclass(frozen=True)
class Flavor:
    is_mariadb: bool
    has_gtids: bool = True

    def command(self, data: Path, executable: str | None = None) -> list[str]:
        server = mariadb_program("mariadbd") if self.is_mariadb else installed_mysqld()
        sizes = ["--innodb-log-file-size=8M"] if self.is_mariadb else ["--innodb-redo-log-capacity=8M", "--mysqlx=off"]
        return [executable or server, "--no-defaults", f"--datadir={data}", f"--user={getpass.getuser()}", *sizes]

    def binlog_settings(self) -> list[str]:
        settings = ["--log-bin=binlog", "--relay-log=relay", "--sync-binlog=1"]
        if self.is_mariadb:
            return [*settings, "--binlog-format=ROW", "--log-slave-updates"]
        return [*settings, "--gtid-mode=ON" if self.has_gtids else "--gtid-mode=OFF", "--enforce-gtid-consistency=ON"]

    def empty_data(self) -> Path:
        """Made once and then copied, since making it takes longer than most checks."""
        folder = WORK / ("mariadb-empty" if self.is_mariadb else "mysql-empty")
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            if self.is_mariadb:
                command = self.command(draft, mariadb_program("mariadb-install-db"))
                command += ["--auth-root-authentication-method=normal", "--skip-test-db"]
            else:
                command = [*self.command(draft), "--initialize-insecure", "--skip-log-bin"]
            made = subprocess.run(command, capture_output=True, text=True)
            expect(made.returncode == 0, f"{command[0]} could not make a data folder: {made.stderr[-800:]}")
            # Each copy then gets its own server_uuid.
            (draft / "auto.cnf").unlink(missing_ok=True)
            draft.rename(folder)
        return folder


@dataclass
class Source:
    """Within `with`, it runs and has the sync's user. Its log lies next to its data folder."""

    flavor: Flavor
    data: Path
    settings: Sequence[str] = ()
    port: int = field(default_factory=free_port)
    process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        shutil.copytree(self.flavor.empty_data(), self.data)
        try:
            self.start()
            user = [f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}'", f"GRANT {PRIVILEGES} ON *.* TO {USER}"]
            self.run("SET sql_log_bin = 0", *user)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    def start(self) -> None:
        reach = [f"--bind-address={LOOPBACK}", f"--port={self.port}", "--socket=sock", f"--server-id={self.port}"]
        command = [*self.flavor.command(self.data), *reach, *SETTINGS, *self.flavor.binlog_settings(), *self.settings]
        with (log := self.data.with_suffix(".log")).open("a") as output:
            process = self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        wait_until("the source to start", lambda: process.poll() is not None or self.run("SELECT 1"))
        expect(process.poll() is None, f"the source did not start. Its log ends: {log.read_text()[-800:]}")

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def session(self) -> Session:
        session = Session(self.port)
        session.run(f"SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES', time_zone = '{TIME_ZONE}'")
        return session

    def run(self, *statements: str) -> list[Cells]:
        with closing(self.session()) as session:
            return session.run(*statements)

    def replicate(self, primary: "Source") -> None:
        place = f"@_HOST = '{LOOPBACK}', @_PORT = {primary.port}, @_USER = 'root', @_CONNECT_RETRY = 1"
        if self.flavor.is_mariadb:
            change = f"CHANGE MASTER TO {place.replace('@', 'MASTER')}, MASTER_USE_GTID = slave_pos"
        else:
            change = f"CHANGE REPLICATION SOURCE TO {place.replace('@', 'SOURCE')}, SOURCE_AUTO_POSITION = 1"
        self.run(change, "START REPLICA")
