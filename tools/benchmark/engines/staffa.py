"""Staffa, through each of its interfaces."""

import json
import re
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, closing
from decimal import Decimal
from http.client import HTTPConnection
from pathlib import Path
from typing import cast

from benchmark.answers import Row
from benchmark.engines import Engine
from benchmark.servers import connect, layout_name, start_servers
from benchmark.suites import Suite, Table
from local_cluster.cluster import Shape

INTERFACES = ["text", "prepared", "http", "cli"]
ESCAPES = {"t": "\t", "n": "\n", "0": "\0"}


class Staffa(Engine):
    product = "staffa"

    def __init__(self, suite: Suite, binary: Path, interface: str, shape: Shape | None) -> None:
        """With no `shape` it is one `staffa serve`."""
        super().__init__(suite, layout_name(shape))
        self.binary, self.interface, self.shape = binary, interface, shape
        self.name = self.store if interface == "text" else f"{self.store}:{interface}"

    def open(self, resources: ExitStack) -> None:
        self.nodes, self.cluster = start_servers(self.binary, self.folder, self.shape, resources)
        self.client = self.nodes[0].client
        connection = resources.enter_context(closing(connect(self.nodes[0])))
        self.cursors = {"text": connection.cursor(), "prepared": connection.cursor(prepared=True)}
        self.http = resources.enter_context(closing(HTTPConnection(self.client.host, self.client.port)))
        if [self.suite.name] not in map(list, self.over_mysql("SHOW DATABASES")):
            self.over_mysql(f"CREATE DATABASE {self.suite.name}")
        self.over_mysql(f"USE {self.suite.name}")

    def load(self, table: Table) -> None:
        self.over_mysql(table.statement)
        self.command("load", str(table.parquet), "--table", f"{self.suite.name}.{table.name}")
        self.over_mysql(f"ALTER TABLE {table.name} COMPACT")

    def settle(self) -> None:
        if self.cluster:
            self.cluster.wait_until_quiet()

    def run(self, statement: str) -> Sequence[Row]:
        match self.interface:
            case "http":
                return self.over_http(statement)
            case "cli":
                return self.over_command_line(statement)
            case protocol:
                return self.over_mysql(statement, protocol)

    def over_mysql(self, statement: str, protocol: str = "text") -> Sequence[Row]:
        """A statement is prepared when it first runs, and then only executed."""
        cursor = self.cursors[protocol]
        cursor.execute(statement)
        return cast(list[Row], cursor.fetchall()) if cursor.description else []

    def over_http(self, statement: str) -> Sequence[Row]:
        request = json.dumps({"query": statement, "database": self.suite.name})
        self.http.request("POST", "/api/sql", request.encode(), self.client.login)
        reply = self.http.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"HTTP {reply.status}: {reply.read().decode()}")
        return cast(list[Row], json.load(reply, parse_float=Decimal)["rows"])

    def over_command_line(self, statement: str) -> Sequence[Row]:
        """Into a pipe, the client prints a header and then rows of tab-separated values."""
        lines = self.command("sql", "--database", self.suite.name, "-e", statement).split("\n")[1:-1]
        return [[None if field == "NULL" else unescape(field) for field in line.split("\t")] for line in lines]

    def command(self, *arguments: str) -> str:
        done = subprocess.run([self.binary, *arguments, "--url", self.client.url], capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"staffa {arguments[0]}: {done.stderr.strip()}")
        return done.stdout


def unescape(field: str) -> str:
    return re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[1]), field)
