"""The scenario of random upserts into a large unique table, and of scans just after them."""

import argparse
import os
import statistics
import time

from benchmark.measure import ensure_loaded
from load_bench.checks import Reply, ask
from load_bench.stores import PlainStore
from load_bench.stream_load import stream_load
from load_bench.upsert_data import DUPLICATE, UNIQUE, UpsertData
from report_pages.figures import Figures
from report_pages.stores import Store

LEAST_RATE = 1_000_000
MOST_SLOWDOWN = 1.3
BATCHES_A_SECOND = 2
SCAN_RUNS = 3
SCANS = {
    "sum": "SELECT sum(id), sum(category), sum(quantity), sum(amount) FROM {}",
    "filter": "SELECT count(*), sum(amount) FROM {} WHERE quantity < 1000",
    "group by": "SELECT category, count(*), sum(amount) FROM {} GROUP BY category ORDER BY category",
}


def scan(staffa: Store) -> dict[str, list[Reply]]:
    """By query. The tables take turns, so that background work slows both alike."""
    queries = [query.format(table) for query in SCANS.values() for table in (UNIQUE, DUPLICATE)]
    replies: dict[str, list[Reply]] = {query: [] for query in queries}
    for query in queries * SCAN_RUNS:
        replies[query].append(ask(staffa, query))
    return replies


def upserts(options: argparse.Namespace, figures: Figures) -> None:
    data = UpsertData(options.keys, options.batch_rows, BATCHES_A_SECOND * options.seconds)
    data.suite.generate_once()
    files = data.files()
    ensure_loaded(store := PlainStore(data.suite, options.binary), options.reload)
    with store.scratch() as staffa:
        # A warm-up, or the duplicate table would be timed on its first reads.
        scan(staffa)
        for file in files:
            file.read_into_cache()
        os.sync()
        loads, used, start = 0, staffa.processor_seconds(), time.perf_counter()
        while time.perf_counter() - start < options.seconds:
            if options.rate:
                time.sleep(max(0, start + loads * options.batch_rows / options.rate - time.perf_counter()))
            stream_load(staffa, files[loads % len(files)])
            loads += 1
        count = ask(staffa, f"SELECT count(*) FROM {UNIQUE}")
        seconds, used = time.perf_counter() - start, staffa.processor_seconds() - used
        scans = scan(staffa)
        peak = staffa.nodes[0].memory_bytes("VmHWM")
        count.check([[options.keys]])
        for query, expected in data.answers(loads, list(scans)).items():
            for reply in scans[query]:
                reply.check(expected)
    rows = loads * options.batch_rows
    figures.add("upserts: rows a second", f"{rows / seconds:,.0f}", f"{LEAST_RATE:,}", rows / seconds >= LEAST_RATE)
    figures.add("upserts: loads, and the count after them", f"{loads} in {seconds:.1f} s, {count.seconds * 1e3:.0f} ms")
    figures.add("upserts: server CPU (µs/row)", f"{used / rows * 1e6:.2f}")
    figures.add("upserts: peak resident memory (MB)", f"{peak / 1e6:,.0f}")
    for name, query in SCANS.items():
        add_scan(figures, name, scans[query.format(UNIQUE)], scans[query.format(DUPLICATE)])


def add_scan(figures: Figures, name: str, *tables: list[Reply]) -> None:
    """The unique table's replies come first."""
    unique, duplicate = (statistics.median(reply.seconds for reply in replies) * 1e3 for replies in tables)
    figure = f"{unique:.1f} and {duplicate:.1f}: {unique / duplicate:.2f}x"
    is_met = unique <= MOST_SLOWDOWN * duplicate
    figures.add(f"upserts, {name}: unique and duplicate (ms)", figure, f"{MOST_SLOWDOWN}x", is_met)
    firsts = " and ".join(f"{replies[0].seconds * 1e3:.1f}" for replies in tables)
    figures.add(f"upserts, {name}: their first runs (ms)", firsts)
