"""What is done to a cluster, and what it must do besides keeping a sound history."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from fault_test import faults, writes
from fault_test.run import Run, errors_in
from fault_test.writes import DATABASE, LARGE_ROWS
from local_cluster import expect, wait_until
from local_cluster.cluster import Shape
from local_cluster.node import Node

WARM_UP_SECONDS = 5
RESUME_SECONDS = 5
REFUSAL_SECONDS = 20
MOST_ABANDONED_CHUNKS = 200


def random_faults(run: Run) -> None:
    """Goes through the faults in a shuffled order, so that a long enough run has every one."""
    deck: list[Callable[[Run], None]] = []
    with run.workload:
        run.work_for(WARM_UP_SECONDS)
        while run.history.now() < run.seconds:
            deck = deck or run.random.sample(faults.FAULTS, len(faults.FAULTS))
            deck.pop()(run)
            run.work_for(run.random.uniform(0.5, 10))
            run.note("recover")
            run.recover()
            run.work_for(run.random.uniform(0, 2))


def lose_leader(run: Run) -> None:
    slow = []
    with run.workload:
        for fault in (faults.kill, faults.pause, faults.cut_off):
            run.work_for(WARM_UP_SECONDS)
            leader = faults.current_leader(run)
            fault(run, [leader])
            seconds = run.commit_one([node for node in run.cluster.frontends if node is not leader])
            run.note(f"writes resumed after {seconds:.2f} s")
            if seconds >= RESUME_SECONDS:
                slow.append(f"{seconds:.2f} s after {fault.__name__}")
            run.work_for(2)
            run.recover()
            run.cluster.wait_until_healthy()
    expect(not slow, f"writes must resume within {RESUME_SECONDS} s, and took {' and '.join(slow)}")


def lose_backend(run: Run) -> None:
    with run.workload:
        for fault in (faults.kill, faults.pause, faults.cut_off):
            run.work_for(WARM_UP_SECONDS)
            fault(run, [run.random.choice(run.cluster.backends)])
            run.work_for(2 * WARM_UP_SECONDS)
            run.recover()
            run.cluster.wait_until_healthy()
    expect_no_errors(run)


def expect_no_errors(run: Run) -> None:
    errors = errors_in(run.events())
    expect(not errors, f"no request may fail, and {len(errors)} did: {errors[:3]}")


def lose_majority(run: Run) -> None:
    unclear = []
    with run.workload:
        for nodes in (run.cluster.frontends, run.cluster.backends):
            for fault in (faults.kill, faults.cut_off):
                run.work_for(WARM_UP_SECONDS)
                lost = run.random.sample(nodes, 2)
                fault(run, lost)
                frontend = run.random.choice([node for node in run.cluster.frontends if node not in lost])
                for kind in (writes.load, writes.insert_values):
                    write, start = kind(next(run.workload.ids), writes.KEYS), time.monotonic()
                    outcome, error = run.workload.attempt(write, frontend)
                    seconds = time.monotonic() - start
                    run.note(reply := f"{write.kind} on {frontend}: {outcome} after {seconds:.1f} s: {error}")
                    if outcome not in ("failed", "unknown") or "majority" not in error or seconds > REFUSAL_SECONDS:
                        unclear.append(reply)
                run.recover()
                run.cluster.wait_until_healthy()
    expect(not unclear, f"without a majority, a write must say so within {REFUSAL_SECONDS} s: {unclear}")


def scale(run: Run) -> None:
    def replicas_on(backend: object) -> int:
        return sum((replica["BACKEND_ID"], replica["STATE"]) == (backend, "OK") for replica in run.cluster.replicas())

    with run.workload:
        run.work_for(2 * WARM_UP_SECONDS)
        old = run.random.choice(run.cluster.backends)
        new = run.cluster.create("be", old.zone)
        run.note(f"add {new}")
        new.start()
        old_id, new_id = (run.cluster.member(node)["BackendId"] for node in (old, new))
        seconds = wait_until(f"{new} to get replicas", lambda: 2 * replicas_on(new_id) >= replicas_on(old_id), step=1)
        run.note(f"{new} holds {replicas_on(new_id)} replicas after {seconds:.1f} s; decommission {old}")
        run.cluster.sql(f'ALTER SYSTEM DECOMMISSION BACKEND "{old.address}"')
        run.note(f"{old} has left after {wait_until(f'{old} to leave', lambda: not old.is_running):.1f} s")
        run.cluster.forget(old)
        run.work_for(WARM_UP_SECONDS)
    expect_no_errors(run)


def lose_zone(run: Run) -> None:
    """The zone has two BEs, so a shard would lose its majority if its replicas were placed with no regard to zones."""
    with run.workload:
        run.work_for(2 * WARM_UP_SECONDS)
        zone = run.cluster.backends[-1].zone
        lost = [node for node in run.cluster.nodes if node.zone == zone]
        run.note(f"destroy zone {zone}: {faults.names(lost)}")
        for node in lost:
            run.cluster.forget(node)
        for node in lost:
            shutil.rmtree(node.data)
        run.note(f"writes resumed after {run.commit_one(run.cluster.frontends):.2f} s")
        run.workload.read_everything(run.cluster.frontends)
        run.note(f"start a new FE and BE in zone {zone}")
        run.cluster.create("fe", zone).start()
        run.cluster.create("be", zone).start()
        run.work_for(WARM_UP_SECONDS)


def settle(run: Run) -> None:
    """Fills the tables, and leaves their files as they will stay."""
    with run.workload:
        run.work_for(2 * WARM_UP_SECONDS)
    for table in ("events", "registers", "trails", "numbers"):
        run.cluster.sql(f"ALTER TABLE {DATABASE}.{table} COMPACT")
    run.cluster.wait_until_quiet()


def scrub(run: Run) -> None:
    """No table is read meanwhile, so only the scrub can find the damage."""
    settle(run)
    file = run.random.choice(sorted(run.random.choice(run.cluster.backends).stored_files()))
    sound = file.read_bytes()
    faults.flip_byte(run, file)
    run.note(f"mended after {wait_until(f'the scrub to mend {file}', lambda: content_of(file) == sound):.1f} s")


def content_of(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return None


def abandon_load(run: Run) -> None:
    """An FE dies for good in the middle of a load that has put files on the BEs."""

    def stored_files() -> set[Path]:
        return {file for node in run.cluster.backends for file in node.stored_files()}

    settle(run)
    before = stored_files()
    frontend: Node = run.random.choice(run.cluster.frontends)
    write = writes.load(next(run.workload.ids), LARGE_ROWS)
    is_killed = threading.Event()

    def endless_body() -> Iterator[bytes]:
        chunk = writes.event_rows(write.id, write.rows).encode()
        for _ in range(MOST_ABANDONED_CHUNKS):
            if stored_files() - before:
                break
            yield chunk
        is_killed.wait()

    with ThreadPoolExecutor() as pool:
        pool.submit(frontend.client.stream_load, f"{DATABASE}.events", writes.label(write.id), endless_body())
        try:
            wait_until("the load to write files", lambda: stored_files() - before)
        finally:
            faults.kill(run, [frontend])
            is_killed.set()
    run.note(f"its load left {len(stored_files() - before)} files")
    run.note(f"they are gone after {wait_until('the files to go', lambda: stored_files() <= before):.1f} s")
    reply = run.workload.attempt(write, next(node for node in run.cluster.frontends if node.is_running))
    expect(reply[0] == "committed", f"the abandoned load's label must be free, but a new load got {reply}")
    run.recover()


@dataclass(frozen=True)
class Scenario:
    play: Callable[[Run], None]
    shape: Shape = field(default_factory=Shape)
    flags: Sequence[str] = ()


FREQUENT_SCRUB = ["--scrub-hours", "0.003"]
SCENARIOS = {
    "random": Scenario(random_faults, flags=FREQUENT_SCRUB),
    # With spare BEs, replicas move away from those that are down and back again, so faults strike in mid-move.
    "moving": Scenario(random_faults, Shape(backends=5), FREQUENT_SCRUB),
    "leader": Scenario(lose_leader),
    "backend": Scenario(lose_backend),
    "majority": Scenario(lose_majority),
    "scale": Scenario(scale),
    "zone": Scenario(lose_zone, Shape(backends=4)),
    "scrub": Scenario(scrub, flags=FREQUENT_SCRUB),
    "abandoned": Scenario(abandon_load),
}
