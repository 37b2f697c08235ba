"""Sets up three FEs and three BEs with the flags for separate machines, and checks that they work as one."""

import argparse
import itertools
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from local_cluster import CheckFailed, existing_file, expect, unwind_on_terminate, wait_until
from local_cluster.client import RequestFailed
from local_cluster.cluster import Cluster, Shape
from local_cluster.node import Node
from namespace_check.network import Machine, enter_private_network

ROWS = 1000
SHOWN_LOG_CHARACTERS = 1500
JOIN = (
    "SELECT /*+ SET_VAR(distributed_min_rows = 0) */ count(*) AS pairs"
    " FROM spread.chain a JOIN spread.chain b ON a.next = b.id"
)


class Sites:
    def __init__(self, binary: Path, folder: Path, resources: ExitStack) -> None:
        self.folder, self.resources = folder, resources
        self.password = secrets.token_hex(8)
        for name, text in [
            ("secret", secrets.token_hex(32)),
            ("wrong", secrets.token_hex(32)),
            ("password", self.password),
        ]:
            (folder / name).write_text(f"{text}\n")
        self.numbers = itertools.count(1)
        self.machines: dict[Node, Machine] = {}
        self.loaded_rows = 0
        self.cluster = Cluster(binary, folder, Shape(), prepare=self.place)

    def place(self, node: Node) -> None:
        machine = self.machines[node] = Machine(next(self.numbers), self.resources)
        node.prefix, node.password = machine.prefix, self.password
        self.configure(node)

    def configure(self, node: Node, secret: str = "secret") -> None:
        node.host = self.machines[node].host
        # The guide has two ways to give a node its address.
        listen = ["0.0.0.0", "--advertise", node.host] if node.zone == "b" else [node.host]
        node.flags = ["--listen", *listen, "--cluster-secret-file", str(self.folder / secret)]
        if node.role == "fe":
            node.flags += ["--root-password-file", str(self.folder / "password")]

    def load_and_query(self, frontends: Sequence[Node]) -> None:
        """Loads through each FE, and then joins rows of different buckets through each."""
        for node in frontends:
            self.load(node)
        for node in frontends:
            rows = node.client.sql(JOIN)
            expect(rows == [{"pairs": self.loaded_rows - 1}], f"{node} gave {rows} for {self.loaded_rows} rows")

    def load(self, node: Node) -> None:
        body = "".join(f"{key}\t{key + 1}\n" for key in range(self.loaded_rows, self.loaded_rows + ROWS)).encode()

        def is_loaded() -> bool:
            reply = node.client.stream_load("spread.chain", f"rows-{self.loaded_rows}", body)
            expect(reply["Status"] == "Success" or reply.get("ExistingJobStatus") == "FINISHED", str(reply))
            return True

        wait_until(f"a load through {node}", is_loaded, seconds=30)
        self.loaded_rows += ROWS


def loads_and_queries_cross_machines(sites: Sites) -> None:
    sites.cluster.sql("CREATE DATABASE spread")
    sites.cluster.sql("CREATE TABLE spread.chain (id INT, next INT) DISTRIBUTED BY HASH (id) BUCKETS 6")
    sites.load_and_query(sites.cluster.frontends)
    sites.cluster.wait_until_healthy()


def members_are_listed_by_addresses_that_clients_reach(sites: Sites) -> None:
    for node in sites.cluster.nodes:
        row = sites.cluster.member(node)
        expect(row["IP"] == node.host, f"{node} is at {node.host}, but is listed as {row}")


def every_frontend_asks_for_the_password(sites: Sites) -> None:
    for node in sites.cluster.frontends:
        try:
            replace(node.client, password="").sql("SELECT 1")
        except RequestFailed as failure:
            expect(failure.kind == "AccessDenied", f"{node} answered an empty password with {failure}")
        else:
            expect(False, f"{node} took an empty password")


def a_node_with_another_secret_is_refused(sites: Sites) -> None:
    node = sites.cluster.create("be")
    sites.configure(node, secret="wrong")
    node.spawn()
    wait_until(f"{node} to name the secret as its trouble", lambda: "secret" in node.log.read_text(), seconds=30)
    expect(len(sites.cluster.members("be")) == sites.cluster.shape.backends, f"{node} has become a member")
    sites.cluster.forget(node)


def nodes_rejoin_at_new_addresses(sites: Sites) -> None:
    for node in (sites.cluster.backends[-1], sites.cluster.frontends[-1]):
        node.stop()
        sites.machines[node].renumber(next(sites.numbers))
        sites.configure(node)
        node.start()
        sites.cluster.wait_until_healthy()
        expect(len(sites.cluster.members(node.role)) == 3, f"{node} came back as another member")
    members_are_listed_by_addresses_that_clients_reach(sites)
    sites.load_and_query(sites.cluster.frontends)


def work_goes_on_with_the_leader_and_a_backend_unplugged(sites: Sites) -> None:
    lost = [sites.cluster.leader(), sites.cluster.backends[0]]
    for node in lost:
        sites.machines[node].unplug()
    sites.load_and_query([node for node in sites.cluster.frontends if node not in lost])
    for node in lost:
        sites.machines[node].plug_in()
    sites.cluster.wait_until_healthy()
    sites.load_and_query(sites.cluster.frontends)


STEPS = [
    loads_and_queries_cross_machines,
    members_are_listed_by_addresses_that_clients_reach,
    every_frontend_asks_for_the_password,
    a_node_with_another_secret_is_refused,
    nodes_rejoin_at_new_addresses,
    work_goes_on_with_the_leader_and_a_backend_unplugged,
]


def main() -> None:
    parser = argparse.ArgumentParser("tools/check-namespaces", description=__doc__)
    parser.add_argument("binary", type=existing_file, help="the staffa to check")
    binary = parser.parse_args().binary
    unwind_on_terminate()
    try:
        enter_private_network()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Nothing was checked: this machine does not let the check make network namespaces ({error})")
    with ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        sites = Sites(binary, folder, resources)
        try:
            with sites.cluster:
                for step in STEPS:
                    step(sites)
                    print(f"Passed: {step.__name__.replace('_', ' ')}", flush=True)
        except CheckFailed as failure:
            for log in sorted(folder.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text()[-SHOWN_LOG_CHARACTERS:]}", file=sys.stderr)
            sys.exit(f"Failed: {failure}")
