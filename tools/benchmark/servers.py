"""One `staffa serve` or a cluster, and MySQL connections to either."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from mysql.connector.connection_cext import CMySQLConnection

from local_cluster.cluster import Cluster, Shape
from local_cluster.node import Node


def layout_name(shape: Shape | None) -> str:
    return f"staffa-{shape}" if shape else "staffa"


def start_servers(
    binary: Path, folder: Path, shape: Shape | None, resources: ExitStack
) -> tuple[list[Node], Cluster | None]:
    """The first node takes SQL. They stop when `resources` closes."""
    if shape is None:
        return [resources.enter_context(Node(binary, "serve", folder))], None
    cluster = resources.enter_context(Cluster(binary, folder, shape))
    return cluster.nodes, cluster


def connect(node: Node, database: str = "", timeout: int | None = None) -> CMySQLConnection:
    return connect_to(node.host, node.ports.mysql, database, timeout)


def connect_to(host: str, port: int, database: str = "", timeout: int | None = None) -> CMySQLConnection:
    return CMySQLConnection(
        host=host,
        port=port,
        user="root",
        database=database,
        ssl_disabled=True,
        autocommit=True,
        connection_timeout=timeout,
        read_timeout=timeout,
    )


def idle_bytes(binary: Path) -> int:
    """The resident memory of an empty server, a second after it starts."""
    with tempfile.TemporaryDirectory() as folder, Node(binary, "serve", Path(folder) / "data") as server:
        time.sleep(1)
        return server.memory_bytes("VmRSS")
