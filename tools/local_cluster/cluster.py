"""FEs and BEs in three zones, with their data, logs and ports in one folder."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from local_cluster import CheckFailed, expect, wait_until
from local_cluster.node import Node, Ports, Role

ZONES = "abc"
REPLICAS = 3
QUIET_SECONDS = 3
QUIET_CORES = 0.25


@dataclass(frozen=True)
class Shape:
    frontends: int = 3
    backends: int = 3
    is_pinned: bool = False
    """Each BE has one core of its own."""

    @classmethod
    def parse(cls, text: str) -> Self:
        frontends, backends = map(int, text.split("x"))
        return cls(frontends, backends)

    def __post_init__(self) -> None:
        if min(self.frontends, self.backends) < 1:
            raise ValueError("a cluster needs an FE and a BE")
        if self.is_pinned and self.backends > len(os.sched_getaffinity(0)):
            raise ValueError(f"this machine has too few cores to pin {self.backends} BEs")

    def __str__(self) -> str:
        return f"{self.frontends}x{self.backends}{'-pinned' if self.is_pinned else ''}"


class Cluster:
    """Within `with`, every node is a live member. A folder that held a cluster of this shape resumes it."""

    def __init__(
        self,
        binary: Path,
        folder: Path,
        shape: Shape,
        flags: Sequence[str] = (),
        prepare: Callable[[Node], None] | None = None,
    ) -> None:
        """`flags` go to every node. `prepare` may change a node before it first starts."""
        self.binary, self.folder, self.shape, self.flags, self.prepare = binary, folder, shape, flags, prepare
        self.nodes: list[Node] = []
        self.created: Counter[Role] = Counter()

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            roles: list[Role] = ["fe"] * self.shape.frontends
            roles += ["be"] * self.shape.backends
            for role in roles:
                is_stored = (node := self.create(role)).data.exists()
                node.spawn()
                # Stored FEs are ready only once a majority of them runs.
                if not is_stored:
                    node.wait_until_ready()
            self.wait_until_healthy()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in reversed(self.nodes):
            node.stop()

    @property
    def frontends(self) -> list[Node]:
        return [node for node in self.nodes if node.role == "fe"]

    @property
    def backends(self) -> list[Node]:
        return [node for node in self.nodes if node.role == "be"]

    def create(self, role: Role, zone: str | None = None) -> Node:
        """The node is not started. Zones take turns unless one is given."""
        index = self.created[role]
        self.created[role] += 1
        name = f"{role}{index + 1}"
        zone = zone or ZONES[index % len(ZONES)]
        node = Node(self.binary, role, self.folder / name, self.kept_ports(name), zone, self.frontends, self.flags)
        if role == "be" and self.shape.is_pinned:
            node.prefix = ["taskset", "--cpu-list", str(sorted(os.sched_getaffinity(0))[index])]
        if self.prepare:
            self.prepare(node)
        self.nodes = [*self.nodes, node]
        return node

    def forget(self, node: Node) -> None:
        """Kills it for good. The cluster is not told."""
        self.nodes = [other for other in self.nodes if other is not node]
        node.kill()

    def kept_ports(self, name: str) -> Ports:
        file = self.folder / f"{name}.ports.json"
        if not file.exists():
            file.write_text(json.dumps(asdict(Ports())))
        return Ports(**json.loads(file.read_text()))

    def sql(self, statement: str) -> list[dict[str, Any]]:
        return next(node for node in self.frontends if node.is_running).client.sql(statement)

    def members(self, role: Role) -> list[dict[str, Any]]:
        return self.sql("SHOW BACKENDS" if role == "be" else "SHOW FRONTENDS")

    def member(self, node: Node) -> dict[str, Any]:
        """The node's row in `SHOW FRONTENDS` or `SHOW BACKENDS`."""
        for row in self.members(node.role):
            if int(row["HttpPort"]) == node.ports.http and row["Alive"] == "true":
                return row
        raise CheckFailed(f"{node} is not listed as alive")

    def leader(self) -> Node:
        ports = [int(row["HttpPort"]) for row in self.members("fe") if row["Role"] == "LEADER"]
        leaders = [node for node in self.frontends if node.ports.http in ports]
        expect(len(leaders) == 1, f"{len(leaders)} FEs are listed as the leader")
        return leaders[0]

    def replicas(self) -> list[dict[str, Any]]:
        return self.sql(
            "SELECT TABLE_SCHEMA, TABLE_NAME, BUCKET, BACKEND_ID, ZONE, STATE FROM information_schema.replicas"
        )

    def wait_until_healthy(self) -> float:
        for node in self.nodes:
            node.wait_until_ready()
        return wait_until("the cluster to be healthy", self.is_healthy, seconds=300)

    def is_healthy(self) -> bool:
        """Every node is alive, and every shard has all its replicas, sound and in as many zones as can be."""
        for node in self.nodes:
            self.member(node)
        wanted = min(REPLICAS, len(self.backends)), min(REPLICAS, len({node.zone for node in self.backends}))
        zones: dict[str, list[str]] = {}
        for replica in self.replicas():
            expect(replica["STATE"] == "OK", f"a replica is not OK: {replica}")
            shard = f"{replica['TABLE_SCHEMA']}.{replica['TABLE_NAME']} bucket {replica['BUCKET']}"
            zones.setdefault(shard, []).append(replica["ZONE"])
        for shard, held in zones.items():
            expect((len(held), len(set(held))) == wanted, f"{shard} has replicas in the zones {held}")
        return True

    def wait_until_quiet(self) -> None:
        """Waits until the cluster is healthy, and nothing is being flushed, compacted, copied or removed."""
        wait_until("the cluster to be quiet", lambda: self.is_healthy() and self.is_quiet(), seconds=3600)

    def is_quiet(self) -> bool:
        files = [node.stored_files() for node in self.backends]
        used = sum(node.processor_seconds() for node in self.nodes)
        time.sleep(QUIET_SECONDS)
        cores = (sum(node.processor_seconds() for node in self.nodes) - used) / QUIET_SECONDS
        return cores < QUIET_CORES and files == [node.stored_files() for node in self.backends]
