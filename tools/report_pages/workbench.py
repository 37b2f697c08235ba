"""What the scenarios share: the data, the servers, the right answers and the figures."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from benchmark import suites
from benchmark.answers import reference_answer
from benchmark.engines import Engine
from benchmark.engines.peers import DuckDb
from benchmark.measure import ensure_loaded
from benchmark.suites import Suite
from local_cluster import expect
from local_cluster.cluster import Shape
from report_pages import sysbench
from report_pages.data import batches, derived
from report_pages.figures import Figures
from report_pages.mariadb import MariaDb
from report_pages.neighbours import LOADS_A_SECOND, Loads, Neighbour
from report_pages.queries import Draw, sample
from report_pages.stores import Store
from report_pages.sysbench import Script, Server, Throughput

SPARE_LOAD_SECONDS = 5


def both_from(table: str) -> dict[str, str]:
    return {"by_day": table, "by_unit": table}


def server_of(staffa: Store) -> Server:
    tables = both_from(staffa.suite.tables[0].name)
    return Server(staffa.nodes[0].ports.mysql, staffa.suite.name, tables, staffa.over_mysql, staffa.processor_seconds)


class Workbench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.events = suites.ad_events(options.rows)
        self.events.generate_once()
        self.figures = Figures(self.events.folder / "dashboard-rates.json")
        self.loaded: set[str] = set()

    def ready(self, engine: Engine) -> None:
        """Loads the store if it is missing, or if it is Staffa's and has yet to be reloaded."""
        engine.suite.generate_once()
        ensure_loaded(
            engine, self.options.reload and isinstance(engine, Store) and str(engine.folder) not in self.loaded
        )
        self.loaded.add(str(engine.folder))

    def events_store(self, shape: Shape | None = None) -> Store:
        store = Store(self.events, self.options.binary, "dashboard.views.sql", shape)
        self.ready(store)
        return store

    @cached_property
    def totals(self) -> Suite:
        return derived("ad_totals", self.events, is_summed=False)

    def totals_store(self, is_loaded: bool = True) -> Store:
        self.totals.generate_once()
        store = Store(self.totals, self.options.binary, "ad_totals.views.sql")
        if is_loaded:
            self.ready(store)
        return store

    @contextmanager
    def mariadb(self) -> Iterator[Server]:
        peer = MariaDb(derived("ad_summaries", self.events, is_summed=True))
        self.ready(peer)
        with peer:
            peer.read_into_memory()
            tables = {name: name for name in ("by_day", "by_unit")}
            yield Server(peer.port, peer.suite.name, tables, peer.run, peer.processor_seconds)

    @contextmanager
    def reference(self) -> Iterator[DuckDb]:
        self.ready(duckdb := DuckDb(self.events))
        with duckdb:
            yield duckdb

    def check_answers(self, server: Server, draw: Draw, count: int) -> None:
        """Against DuckDB's from the events themselves."""
        with self.reference() as duckdb:
            for query in sample(draw, count, seed=1):
                answer = reference_answer(query.on(both_from("ad_events")).text(), duckdb.run_with_names)
                text = query.on(server.tables).text()
                fault = answer.fault_in(server.run(text))
                expect(fault is None, f"a wrong answer: {fault}, for {text}")

    def check_answers_over_http(self, staffa: Store, draw: Draw, count: int) -> None:
        self.check_answers(replace(server_of(staffa), run=staffa.over_http), draw, count)

    def measure(self, server: Server, script: Script | None = None, beside: Neighbour | None = None) -> Throughput:
        """The script is dashboard.lua unless one is given."""
        script = script or sysbench.dashboard(server)
        return sysbench.measure(server, script, self.options.threads, self.options.seconds, beside)

    def measure_replay(self, server: Server, draw: Draw, is_prepared: bool = False) -> Throughput:
        with sysbench.replay(server, draw, is_prepared) as script:
            return self.measure(server, script)

    def loads_into(self, staffa: Store) -> Loads:
        table = staffa.suite.tables[0]
        with self.reference() as duckdb:
            stored = duckdb.run("SELECT advertiser_id, sum(impressions) FROM ad_events GROUP BY ALL")
        bodies = batches(table, (self.options.seconds + SPARE_LOAD_SECONDS) * LOADS_A_SECOND, self.options.spread)
        return Loads(staffa.nodes[0], staffa.suite.name, table.name, bodies, {row[0]: row[1] for row in stored})
