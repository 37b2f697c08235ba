"""Times queries and checks their answers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from benchmark.answers import Answer, Row
from benchmark.engines import Engine
from local_cluster import expect


@dataclass(frozen=True)
class Reply:
    product: str
    query: str
    rows: Sequence[Row]
    seconds: float

    def check(self, expected: Sequence[Row]) -> None:
        """The rows must come in the order given."""
        fault = Answer(len(expected), [[row] for row in expected]).fault_in(self.rows)
        expect(fault is None, f"a wrong answer from {self.product}: {fault}, for {self.query}")


def ask(engine: Engine, query: str) -> Reply:
    start = time.perf_counter()
    rows = engine.run(query)
    return Reply(engine.product, query, rows, time.perf_counter() - start)
