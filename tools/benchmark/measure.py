"""Loads an engine unless it is loaded already, and times its queries."""

import hashlib
import json
import shutil
import statistics
import time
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
    schema = hashlib.sha256("".join(table.statement for table in engine.suite.tables).encode()).hexdigest()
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


def measure(engine: Engine, load_seconds: float, sets: dict[str, Queries], runs: int) -> dict[str, Results]:
    """Starts the engine once for all the sets."""
    note(f"Timing {engine.name}")
    restart_seconds = None
    start = time.perf_counter()
    with engine:
        if isinstance(engine, Staffa):
            engine.over_mysql(f"SELECT * FROM {engine.suite.tables[0].name} LIMIT 1")
            restart_seconds = time.perf_counter() - start
        engine.settle()
        times = {name: time_queries(engine, queries, runs) for name, queries in sets.items()}
        bytes_on_disk = engine.bytes_on_disk()
        note_peak_memory(engine)
    return {name: Results(engine, load_seconds, bytes_on_disk, restart_seconds, times[name]) for name in sets}


def note_peak_memory(engine: Engine) -> None:
    if isinstance(engine, Staffa):
        peaks = (f"{node} {node.memory_bytes('VmHWM') / 1e6:.0f}" for node in engine.nodes)
        note(f"Peak resident memory in MB: {', '.join(peaks)}")


def time_queries(engine: Engine, queries: Queries, runs: int) -> dict[int, float | Fault]:
    times: dict[int, float | Fault] = {}
    for number, (query, answer) in queries.items():
        try:
            times[number] = time_query(engine, query, answer, runs)
        except Exception as error:
            times[number] = Fault("failed", str(error))
            # The failure may have taken the connection or the server with it.
            engine.restart()
    return times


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
