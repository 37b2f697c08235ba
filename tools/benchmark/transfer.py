"""Times one large result on its way to a client."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from benchmark import note
from benchmark.answers import Row
from benchmark.engines import Engine
from benchmark.engines.peers import DuckDb
from benchmark.engines.staffa import Staffa
from benchmark.measure import note_peak_memory
from benchmark.report import print_table

# The first 15 of the 30 days hold half of the rows.
QUERY = (
    "SELECT advertiser_id, event_time, user_id, search_term, cost, dwell_ms FROM ad_events"
    " WHERE dt <= DATE '2026-03-15'"
)


@dataclass(frozen=True)
class Digest:
    """The same for the same rows in any order, whether values come typed or as text. It holds within one process."""

    rows: int
    checksum: int

    @staticmethod
    def of(rows: Sequence[Row]) -> "Digest":
        return Digest(len(rows), sum(map(row_hash, rows)))


@dataclass(frozen=True)
class Transfer:
    seconds: float
    client_seconds: float
    """Processor time, like the server's. That is known only for Staffa."""
    server_seconds: float | None


def row_hash(row: Row) -> int:
    advertiser, moment, user, term, cost, dwell = row
    dwell = None if dwell is None else int(dwell)
    return hash((int(advertiser), datetime.fromisoformat(str(moment)), int(user), term, Decimal(cost), dwell))


def report_transfer(reference: DuckDb, engines: list[Engine], runs: int) -> bool:
    """The engines are loaded with ad_events. Returns whether all of them sent the right rows."""
    with reference:
        expected = Digest.of(reference.run(QUERY))
    table = [[f"Sending {expected.rows:,} rows", "time (s)", "rows a second", "client CPU (s)", "server CPU (s)"]]
    is_right = True
    for engine in engines:
        note(f"Timing {engine.name}")
        with engine:
            engine.settle()
            if Digest.of(engine.run(QUERY)) != expected:
                is_right = False
                table.append([engine.name, "WRONG", "", "", ""])
                continue
            timed = sorted((transfer(engine) for _ in range(runs)), key=lambda each: each.seconds)
            note_peak_memory(engine)
        median = timed[runs // 2]
        pace = [f"{median.seconds:.2f}", f"{expected.rows / median.seconds:,.0f}"]
        server = "" if median.server_seconds is None else f"{median.server_seconds:.2f}"
        table.append([engine.name, *pace, f"{median.client_seconds:.2f}", server])
    print_table(table)
    return is_right


def transfer(engine: Engine) -> Transfer:
    nodes = engine.nodes if isinstance(engine, Staffa) else []
    server = sum(node.processor_seconds() for node in nodes)
    start, client = time.perf_counter(), time.process_time()
    rows = engine.run(QUERY)
    seconds, client = time.perf_counter() - start, time.process_time() - client
    # Freeing millions of rows is slow, so they are held until the clock has stopped.
    del rows
    return Transfer(seconds, client, sum(node.processor_seconds() for node in nodes) - server if nodes else None)
