"""Loads an engine unless it is loaded already, and times its queries."""

import hashlib
import json
import shutil
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal

from benchmark import note
from benchmark.answers import Answer
from benchmark.engines import Engine
from benchmark.engines.staffa import Staffa

Queries = dict[int, tuple[str, Answer]]


@dataclass(frozen=True)
class Fault:
    kind: Literal["wrong", "failed"]
    detail: str


@dataclass
class Results:
    engine: Engine
    load_seconds: float
    bytes_on_disk: int
    restart_seconds: float | None
    queries: dict[int, float | Fault]
    """Warm seconds, for the queries that were answered rightly."""

    @property
    def faults(self) -> dict[int, Fault]:
        return {number: fault for number, fault in self.queries.items() if isinstance(fault, Fault)}


def ensure_loaded(engine: Engine, reload: bool) -> float:
    """Returns the seconds that the load took, now or in the run that made the store."""
    receipt = engine.folder.with_suffix(".json")
    schema = hashlib.sha256(engine.recipe().encode()).hexdigest()
    if not reload and receipt.exists() and engine.folder.exists():
        kept = json.loads(receipt.read_text())
        if kept["schema"] == schema:
            return float(kept["seconds"])
    note(f"Loading {engine.suite.label} into {engine.store}")
    receipt.unlink(missing_ok=True)
    shutil.rmtree(engine.folder, ignore_errors=True)
    engine.folder.mkdir()
    with engine:
        start = time.perf_counter()
        for table in engine.suite.tables:
            engine.load(table)
        seconds = time.perf_counter() - start
        engine.settle()
        note_peak_memory(engine)
    receipt.write_text(json.dumps({"schema": schema, "seconds": seconds}))
    return seconds


def measure(
    engines: list[Engine], load_seconds: dict[str, float], sets: dict[str, Queries], runs: int
) -> list[dict[str, Results]]:
    """Starts the engines once for all the sets. They take turns at each query, so a slow spell falls on all alike."""
    note(f"Timing {', '.join(engine.name for engine in engines)}")
    with ExitStack() as running:
        restarts = [start(engine, running) for engine in engines]
        times: list[dict[str, dict[int, float | Fault]]] = [{name: {} for name in sets} for _ in engines]
        for name, queries in sets.items():
            for number, (query, answer) in queries.items():
                for engine, own in zip(engines, times, strict=True):
                    own[name][number] = try_query(engine, query, answer, runs)
        for engine in engines:
            note_peak_memory(engine)
        return [
            {
                name: Results(engine, load_seconds[engine.store], engine.bytes_on_disk(), restart, own[name])
                for name in sets
            }
            for engine, restart, own in zip(engines, restarts, times, strict=True)
        ]


def start(engine: Engine, running: ExitStack) -> float | None:
    """For Staffa, returns the seconds until its first answer."""
    restart_seconds, began = None, time.perf_counter()
    running.enter_context(engine)
    if isinstance(engine, Staffa):
        engine.over_mysql(f"SELECT * FROM {engine.suite.tables[0].name} LIMIT 1")
        restart_seconds = time.perf_counter() - began
    engine.settle()
    return restart_seconds


def note_peak_memory(engine: Engine) -> None:
    if isinstance(engine, Staffa):
        peaks = (f"{node} {node.memory_bytes('VmHWM') / 1e6:.0f}" for node in engine.nodes)
        note(f"Peak resident memory in MB: {', '.join(peaks)}")


def try_query(engine: Engine, query: str, answer: Answer, runs: int) -> float | Fault:
    try:
        return time_query(engine, query, answer, runs)
    except Exception as error:
        # The failure may have taken the connection or the server with it.
        engine.restart()
        return Fault("failed", str(error))


def time_query(engine: Engine, query: str, answer: Answer, runs: int) -> float | Fault:
    """The median after a warm-up. Every answer is checked, since a cached plan may differ from a fresh one."""
    seconds = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        rows = engine.run(query)
        seconds.append(time.perf_counter() - start)
        if fault := answer.fault_in(rows):
            return Fault("wrong", fault)
    return statistics.median(seconds[1:])
