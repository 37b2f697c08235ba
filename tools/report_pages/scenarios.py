"""Each scenario starts its servers, checks their answers and adds its figures."""

import re
import statistics
import time
from collections.abc import Callable
from decimal import Decimal

from benchmark import suites
from benchmark.engines.staffa import Staffa
from local_cluster import expect
from local_cluster.cluster import Shape
from report_pages import queries, sysbench
from report_pages.figures import Share
from report_pages.neighbours import LOADS_A_SECOND, Loads, QueryLoop
from report_pages.queries import SHAPES, Draw, Query, report, sample
from report_pages.stores import Store
from report_pages.sysbench import Server, Throughput
from report_pages.workbench import Workbench, server_of

PEER, BASE, AGGREGATE = "mariadb", "base", "aggregate"
CHECKED_PAGES = 300
CHECKED_OTHERS = 50
CONNECTIONS = 1000
PROTOCOLS = {"": False, ", prepared": True}
# The last few loads of a run are still under way when it ends.
LEAST_LOAD_RATE = 0.97 * LOADS_A_SECOND


def select_one(bench: Workbench, server: Server) -> Throughput:
    return bench.measure_replay(server, lambda _: Query("SELECT 1"))


def mariadb(bench: Workbench) -> None:
    with bench.mariadb() as server:
        bench.check_answers(server, report, CHECKED_PAGES)
        bench.figures.add_throughput(PEER, bench.measure(server))
        bench.figures.add_throughput(f"{PEER}, prepared", bench.measure_replay(server, report, is_prepared=True))
        bench.figures.add_throughput(f"{PEER}, SELECT 1", select_one(bench, server))


def check_pages(bench: Workbench, name: str, staffa: Store, draw: Draw, count: int) -> None:
    server = server_of(staffa)
    bench.check_answers(server, draw, count)
    answered = sum(staffa.is_answered_by_view(query.on(server.tables).text()) for query in sample(draw, count))
    bench.figures.add(f"{name}: queries that a view answers", f"{answered} of {count}")


def report_pages(bench: Workbench, name: str, store: Store, share: Share) -> None:
    bench.figures.add(f"{name}: creating the views (s)", f"{float(store.view_seconds_file.read_text()):.1f}")
    with store.scratch() as staffa:
        check_pages(bench, name, staffa, report, CHECKED_PAGES)
        bench.figures.add_throughput(name, bench.measure(server_of(staffa)), share)


def base(bench: Workbench) -> None:
    report_pages(bench, BASE, bench.events_store(), Share(PEER, 3))


def prepared(bench: Workbench) -> None:
    with bench.events_store().scratch() as staffa:
        measured = bench.measure_replay(server_of(staffa), report, is_prepared=True)
        bench.figures.add_throughput(f"{BASE}, prepared", measured, Share(f"{PEER}, prepared"))
        bench.figures.add_throughput("SELECT 1", select_one(bench, server_of(staffa)), Share(f"{PEER}, SELECT 1"))


def add_load_figures(bench: Workbench, name: str, done: Loads) -> None:
    bench.figures.add(f"{name}: loads a second", f"{done.rate:.1f}", str(LOADS_A_SECOND), done.rate >= LEAST_LOAD_RATE)
    times = f"{statistics.median(done.seconds_each) * 1e3:.1f} and {max(done.seconds_each) * 1e3:.1f}"
    bench.figures.add(f"{name}: median and longest load (ms)", times)
    bench.figures.add(f"{name}: loads, each seen by the next query", str(len(done.acknowledged)))


def loads(bench: Workbench) -> None:
    name = "loads, over all days" if bench.options.spread else "loads"
    with bench.events_store().scratch() as staffa:
        loader = bench.loads_into(staffa)
        bench.figures.add_throughput(name, bench.measure(server_of(staffa), beside=loader), Share(BASE, 0.7), 10)
        add_load_figures(bench, name, loader)


def connections(bench: Workbench) -> None:
    with bench.events_store().scratch() as staffa:
        server = server_of(staffa)
        measured = sysbench.measure(server, sysbench.dashboard(server), CONNECTIONS, bench.options.seconds)
        bench.figures.add_throughput(f"{CONNECTIONS:,} connections", measured, Share(BASE), 50)
        # What sysbench and the kernel take by themselves.
        with sysbench.replay(server, lambda _: Query("SELECT 1"), count=CONNECTIONS) as script:
            measured = sysbench.measure(server, script, CONNECTIONS, bench.options.seconds)
        bench.figures.add_throughput(f"{CONNECTIONS:,} connections, SELECT 1", measured)


def tpch(bench: Workbench) -> None:
    suite = suites.tpch(Decimal(bench.options.scale))
    suite.generate_once()
    chosen = {number: suite.queries("standard")[number] for number in bench.options.tpch_queries}
    with bench.events_store().scratch() as staffa:
        for statement in (f"CREATE DATABASE {suite.name}", f"USE {suite.name}"):
            staffa.over_mysql(statement)
        for table in suite.tables:
            if any(re.search(rf"\b{table.name}\b", query) for query in chosen.values()):
                staffa.over_mysql(table.statement)
                staffa.command("load", str(table.parquet), "--table", f"{suite.name}.{table.name}")
                staffa.over_mysql(f"ALTER TABLE {table.name} COMPACT")
        staffa.settle()
        for number, query in chosen.items():
            alone = statistics.median(seconds_of(staffa, query) for _ in range(3))
            name, loop = f"beside TPC-H Q{number}", QueryLoop(staffa.nodes[0], suite.name, query)
            bench.figures.add_throughput(name, bench.measure(server_of(staffa), beside=loop), Share(BASE), 20)
            times = f"{alone * 1e3:.0f} and {statistics.median(loop.seconds_each) * 1e3:.0f}"
            bench.figures.add(f"TPC-H Q{number} alone and beside the pages (ms)", times)


def seconds_of(staffa: Staffa, query: str) -> float:
    start = time.perf_counter()
    staffa.run(query)
    return time.perf_counter() - start


def cluster(bench: Workbench) -> None:
    report_pages(bench, "one FE and one BE", bench.events_store(Shape(1, 1)), Share(BASE, 0.5))


def aggregate(bench: Workbench) -> None:
    report_pages(bench, AGGREGATE, bench.totals_store(), Share(PEER, 3))


def flexible(bench: Workbench) -> None:
    with bench.reference() as duckdb:
        rows = duckdb.run("SELECT advertiser_id FROM ad_events USING SAMPLE reservoir(100000 ROWS) REPEATABLE (1)")
    draw = queries.flexible([row[0] for row in rows])
    with bench.totals_store().scratch() as staffa, sysbench.replay(server := server_of(staffa), draw) as script:
        check_pages(bench, "flexible", staffa, draw, 2 * CHECKED_OTHERS)
        loader = bench.loads_into(staffa)
        bench.figures.add_throughput("flexible, during loads", bench.measure(server, script, loader), p99_under_ms=100)
        add_load_figures(bench, "flexible", loader)


def bulk(bench: Workbench) -> None:
    store = bench.totals_store(is_loaded=False)
    table = store.suite.tables[0]
    times = []
    for has_views in (False, True):
        with store.scratch(is_empty=True) as staffa:
            staffa.over_mysql(table.statement)
            if has_views:
                staffa.create_views()
            start = time.perf_counter()
            staffa.command("load", str(table.parquet), "--table", f"{store.suite.name}.{table.name}")
            loaded = time.perf_counter() - start
            times.append((loaded, staffa.end_of_background_work() - start))
            for groups in ("ad_type", "unit_id", "creative_id", "gender") if has_views else ():
                query = f"SELECT {groups}, sum(cost) FROM {table.name} WHERE advertiser_id = 1 GROUP BY {groups}"
                expect(staffa.is_answered_by_view(query, "EXPLAIN ANALYZE"), f"no view answers {query}")
    stages = ("the load itself", "until background work ends")
    for stage, without, with_views in zip(stages, *times, strict=True):
        figure = f"{without:.1f} and {with_views:.1f}: {with_views / without:.2f}x"
        bench.figures.add(f"bulk, {stage}: without and with views (s)", figure, "1.5x", with_views <= 1.5 * without)


def shapes(bench: Workbench) -> None:
    def measure_each(server: Server, prefix: str) -> None:
        for shape, draw in SHAPES.items():
            bench.check_answers(server, draw, CHECKED_OTHERS)
            for protocol, is_prepared in PROTOCOLS.items():
                share = None if prefix else Share(f"{PEER}, {shape}{protocol}")
                measured = bench.measure_replay(server, draw, is_prepared)
                bench.figures.add_throughput(f"{prefix}{shape}{protocol}", measured, share)

    with bench.mariadb() as peer:
        measure_each(peer, f"{PEER}, ")
    with bench.events_store().scratch() as staffa:
        measure_each(server_of(staffa), "")


def http(bench: Workbench) -> None:
    """One Python client waits for each reply, so the rate says less than the latency and the server's time."""
    with bench.events_store().scratch() as staffa:
        tables = server_of(staffa).tables
        for name, draw in {"report pages": report, "key lookup": queries.lookup, "join": queries.join}.items():
            bench.check_answers_over_http(staffa, draw, CHECKED_OTHERS)
            texts = [query.on(tables).text() for query in sample(draw, sysbench.REPLAYED_QUERIES)]
            times: list[float] = []
            used, began = staffa.processor_seconds(), time.perf_counter()
            while (start := time.perf_counter()) - began < bench.options.seconds:
                staffa.over_http(texts[len(times) % len(texts)])
                times.append(time.perf_counter() - start)
            used, p99 = staffa.processor_seconds() - used, statistics.quantiles(times, n=100)[-1]
            measured = Throughput(len(times) / sum(times), p99 * 1e3, used / len(times) * 1e6)
            bench.figures.add_throughput(f"HTTP, one client, {name}", measured)


SCENARIOS: dict[str, Callable[[Workbench], None]] = {
    scenario.__name__: scenario
    for scenario in (
        mariadb,
        base,
        prepared,
        loads,
        connections,
        tpch,
        cluster,
        aggregate,
        flexible,
        bulk,
        shapes,
        http,
    )
}
