"""The command line of `tools/cluster`."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from local_cluster import CheckFailed, existing_file, unwind_on_terminate
from local_cluster.cluster import Cluster, Shape

RELEASE_BINARY = Path(__file__).resolve().parents[2] / "target" / "release" / "staffa"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/cluster", description="Runs a cluster on this machine until Ctrl-C.")
    add = parser.add_argument
    add("--frontends", type=int, default=3, help="default: 3")
    add("--backends", type=int, default=3, help="default: 3")
    add("--data-dir", type=Path, help="kept, and resumed by the next run (default: a temporary folder)")
    add("--binary", type=existing_file, default=str(RELEASE_BINARY), help="default: target/release/staffa")
    add("--pin", action="store_true", help="give each BE one core of its own")
    options = parser.parse_args()
    try:
        options.shape = Shape(options.frontends, options.backends, options.pin)
    except ValueError as error:
        parser.error(str(error))
    return options


def describe(cluster: Cluster) -> None:
    for node in cluster.nodes:
        assert node.process is not None
        mysql = f", mysql {node.host}:{node.ports.mysql}" if node.role == "fe" else ""
        print(f"{node}: zone {node.zone}, process {node.process.pid}, rpc {node.address}, {node.client.url}{mysql}")
    first = cluster.frontends[0]
    print(f"\nData and logs are in {cluster.folder}. Connect to any FE:\n")
    print(f"  mysql -h {first.host} -P {first.ports.mysql} -u root")
    print(f"  {cluster.binary} sql --url {first.client.url}")
    print("\nCtrl-C stops the cluster.", flush=True)


def watch(cluster: Cluster) -> None:
    """The cluster goes on when a node ends, since killing one is a fair thing to try."""
    running = cluster.nodes
    while running:
        time.sleep(0.5)
        ended = [node for node in running if not node.is_running]
        for node in ended:
            print(f"{node} has ended. Its log is {node.log}", flush=True)
        running = [node for node in running if node not in ended]


def main() -> None:
    options = parse_options()
    unwind_on_terminate()
    try:
        with suppress(KeyboardInterrupt), ExitStack() as resources:
            folder = options.data_dir or Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="staffa-")))
            cluster = resources.enter_context(Cluster(options.binary, folder.resolve(), options.shape))
            describe(cluster)
            watch(cluster)
    except CheckFailed as failure:
        sys.exit(str(failure))
