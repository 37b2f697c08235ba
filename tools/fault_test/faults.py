"""The faults that a seed picks from. Each returns while it is in force, and `Run.recover` ends it."""

import shutil
from collections.abc import Callable
from pathlib import Path

from fault_test.run import Run
from local_cluster import wait_until
from local_cluster.node import Node


def names(nodes: list[Node]) -> str:
    return ", ".join(map(str, nodes))


def current_leader(run: Run) -> Node:
    leaders: list[Node] = []

    def is_found() -> bool:
        leaders.append(run.cluster.leader())
        return True

    wait_until("a leader", is_found)
    return leaders[0]


def victims(run: Run) -> list[Node]:
    """Mostly a minority. Safety must hold for any set, so at times it is any set."""
    frontend, backend = run.random.choice(run.cluster.frontends), run.random.choice(run.cluster.backends)
    several = run.random.sample(run.cluster.nodes, run.random.randint(2, len(run.cluster.nodes) - 1))
    leader = current_leader(run)
    return run.random.choice([[leader], [frontend], [backend], [backend], [leader, backend], several])


def kill(run: Run, nodes: list[Node]) -> None:
    run.note(f"kill -9 {names(nodes)}")
    for node in nodes:
        node.kill()


def stop(run: Run, nodes: list[Node]) -> None:
    run.note(f"stop {names(nodes)}")
    for node in nodes:
        node.stop()


def pause(run: Run, nodes: list[Node]) -> None:
    run.note(f"pause {names(nodes)}")
    for node in nodes:
        node.pause()


def cut_off(run: Run, nodes: list[Node]) -> None:
    run.note(f"cut off {names(nodes)}")
    run.proxy.cut(nodes)


def kill_all(run: Run) -> None:
    kill(run, run.cluster.nodes)


def two_at_once(run: Run) -> None:
    """The second comes while the cluster deals with the first."""
    for nodes in [victims(run), victims(run)]:
        run.random.choice([kill, pause, cut_off])(run, nodes)
        run.work_for(run.random.uniform(0, 6))


def cut_one_link(run: Run) -> None:
    """Both ends still reach every other node, so the nodes disagree about who is up."""
    one, other = run.random.sample(run.cluster.nodes, 2)
    run.note(f"cut the link between {one} and {other}")
    run.proxy.cut([one], [other])


def wipe(run: Run, node: Node) -> None:
    """The node comes back empty at its old address."""
    # A commit may be on only two replicas. Losing a second before the first is rebuilt is more than three survive.
    run.cluster.wait_until_healthy()
    run.note(f"wipe {node}")
    node.kill()
    shutil.rmtree(node.data)
    node.join = [other for other in run.cluster.frontends if other is not node]
    node.start()
    run.note(f"{node} has joined; every replica is healthy after {run.cluster.wait_until_healthy():.1f} s")


def flip_byte(run: Run, file: Path) -> None:
    with file.open("r+b") as content:
        place = int(run.random.random() * file.stat().st_size)
        content.seek(place)
        byte = content.read(1)[0]
        content.seek(place)
        content.write(bytes([byte ^ 0xFF]))
    run.note(f"flip byte {place} of {file.relative_to(run.cluster.folder)}")


def rot(run: Run) -> None:
    """Damages files of one BE, and restarts it so that its cache cannot hide them."""
    run.cluster.wait_until_healthy()
    node = run.random.choice(run.cluster.backends)
    kill(run, [node])
    files = sorted(node.stored_files())
    for file in run.random.sample(files, min(3, len(files))):
        flip_byte(run, file)
    node.start()


def on_victims(fault: Callable[[Run, list[Node]], None]) -> Callable[[Run], None]:
    return lambda run: fault(run, victims(run))


FAULTS: list[Callable[[Run], None]] = [
    *[on_victims(fault) for fault in (kill, kill, stop, pause, pause, cut_off, cut_off)],
    two_at_once,
    two_at_once,
    kill_all,
    cut_one_link,
    lambda run: wipe(run, run.random.choice(run.cluster.backends)),
    lambda run: wipe(run, run.random.choice(run.cluster.frontends)),
    rot,
]
