"""The scenarios that send ad_events as one load."""

import argparse
import os
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb

from benchmark import suites
from benchmark.engines import Engine, quoted
from load_bench.checks import ask
from load_bench.files import CSV, JSON, Format, write_once
from load_bench.peers import fresh_peer
from load_bench.stores import fresh_server
from load_bench.stream_load import stream_load
from report_pages.figures import Figures

LEAST_SPEED_UP = 2
LARGE_COPIES = 10
MOST_MEGABYTES = 2000
MOST_MEMORY_GROWTH = 1.25
# Each adds up over copies of the file.
CHECKSUMS = (
    "SELECT count(*), sum(advertiser_id), sum(day(dt)), sum(hour(event_time) * 60 + second(event_time)),"
    " sum(creative_id), sum(user_id % 1000003), sum(length(city)), sum(length(url)), count(search_term),"
    " sum(length(search_term)), sum(cost), count(dwell_ms), sum(dwell_ms) FROM ad_events"
)


@dataclass(frozen=True, order=True)
class Load:
    seconds: float
    processor_seconds: float
    peak_megabytes: float


class Events:
    """ad_events as a text file, and its loads, each into an empty store and then checked."""

    def __init__(self, rows: int, text_format: Format) -> None:
        self.suite = suites.ad_events(rows)
        self.suite.generate_once()
        self.table = self.suite.tables[0]
        source = f"FROM {quoted(self.table.parquet)}"
        self.file = write_once(self.suite.folder / "text" / self.table.name, text_format, source)
        with duckdb.connect() as connection:
            [self.checksums] = connection.execute(f"WITH ad_events AS ({source}) {CHECKSUMS}").fetchall()

    def start_clock(self) -> float:
        """The file is in the page cache, and nothing from an earlier load waits to be written."""
        self.file.read_into_cache()
        os.sync()
        return time.perf_counter()

    def check(self, engine: Engine, copies: int = 1) -> None:
        ask(engine, CHECKSUMS).check([[total and total * copies for total in self.checksums]])

    def into_staffa(self, binary: Path, copies: int = 1) -> Load:
        with fresh_server(self.suite, binary) as staffa:
            start, used = self.start_clock(), staffa.processor_seconds()
            stream_load(staffa, self.file, copies)
            seconds, used = time.perf_counter() - start, staffa.processor_seconds() - used
            load = Load(seconds, used, staffa.nodes[0].memory_bytes("VmHWM") / 1e6)
            self.check(staffa, copies)
        return load

    def seconds_into_peer(self, name: str) -> float:
        with fresh_peer(name, self.suite) as peer:
            start = self.start_clock()
            peer.load_text(self.table, self.file)
            seconds = time.perf_counter() - start
            self.check(peer)
        return seconds

    def speed(self, seconds: float, copies: int = 1) -> str:
        return f"{seconds:.2f} s, {self.file.megabytes * copies / seconds:.0f} MB/s"


def against_peers(options: argparse.Namespace, figures: Figures, text_format: Format) -> None:
    name, events = text_format.name, Events(options.rows, text_format)
    loads = []
    peer_seconds: dict[str, list[float]] = {peer: [] for peer in options.peers}
    # The engines take turns, so a slow spell falls on all alike.
    for _ in range(options.runs):
        loads.append(events.into_staffa(options.binary))
        for peer, seconds in peer_seconds.items():
            seconds.append(events.seconds_into_peer(peer))
    best, peak = min(loads), max(load.peak_megabytes for load in loads)
    figures.add(f"{name}: the file", f"{options.rows:,} rows, {events.file.megabytes:,.0f} MB")
    figures.add(f"{name}: staffa", events.speed(best.seconds))
    for peer, seconds in peer_seconds.items():
        figures.add(f"{name}: {peer}", events.speed(min(seconds)))
    if peer_seconds:
        ratio = min(map(min, peer_seconds.values())) / best.seconds
        figures.add(
            f"{name}: speed over the faster peer", f"{ratio:.2f}x", f"{LEAST_SPEED_UP}x", ratio >= LEAST_SPEED_UP
        )
    figures.add(f"{name}: server CPU (s)", f"{best.processor_seconds:.2f}")
    add_peak(figures, name, peak)


def add_peak(figures: Figures, name: str, megabytes: float) -> None:
    goal = f"< {MOST_MEGABYTES:,}"
    figures.add(f"{name}: peak resident memory (MB)", f"{megabytes:,.0f}", goal, megabytes < MOST_MEGABYTES)


def csv(options: argparse.Namespace, figures: Figures) -> None:
    against_peers(options, figures, CSV)


def json(options: argparse.Namespace, figures: Figures) -> None:
    against_peers(options, figures, JSON)


def large(options: argparse.Namespace, figures: Figures) -> None:
    events = Events(options.rows, CSV)
    one, many = events.into_staffa(options.binary), events.into_staffa(options.binary, LARGE_COPIES)
    figures.add(f"large: {LARGE_COPIES} copies of the CSV file", events.speed(many.seconds, LARGE_COPIES))
    figures.add("large: server CPU (s)", f"{many.processor_seconds:.2f}")
    add_peak(figures, "large", many.peak_megabytes)
    growth = many.peak_megabytes / one.peak_megabytes
    figure = f"{growth:.2f}x {one.peak_megabytes:,.0f} MB"
    figures.add("large: that peak over one copy's", figure, f"{MOST_MEMORY_GROWTH}x", growth <= MOST_MEMORY_GROWTH)
