"""The scenarios in which many clients send single-row INSERTs."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmark.report import print_table
from benchmark.suites import WORKLOADS
from load_bench.checks import Reply, ask
from load_bench.stores import InlineSuite, fresh_server
from report_pages import sysbench
from report_pages.figures import Figures, append
from report_pages.stores import Store
from report_pages.workbench import server_of

LEAST_RATE = 20_000
LOW_KEY = 10
SOAK_STAGES = 10
CLICKS = (
    "CREATE TABLE clicks (advertiser_id INT NOT NULL, event_time DATETIME NOT NULL, ad_type VARCHAR(16),"
    " user_id BIGINT, cost INT) DUPLICATE KEY (advertiser_id, event_time) DISTRIBUTED BY HASH (advertiser_id)"
)
SUITE = InlineSuite("inserts", "inserts", lambda _: None, {}, (CLICKS,))


@dataclass(frozen=True)
class Inserts:
    staffa: Store
    script: sysbench.Script
    tally: Path

    def check(self) -> tuple[Reply, Reply]:
        """The table must hold just what was acknowledged. Gives the replies of a key range and of the count."""
        threads = [map(int, line.split()) for line in self.tally.read_text().splitlines()]
        rows, cost, low_rows = map(sum, zip(*threads, strict=True))
        key_range = ask(self.staffa, f"SELECT count(*) FROM clicks WHERE advertiser_id BETWEEN 1 AND {LOW_KEY}")
        count = ask(self.staffa, "SELECT count(*) FROM clicks")
        count.check([[rows]])
        key_range.check([[low_rows]])
        ask(self.staffa, "SELECT sum(cost) FROM clicks").check([[cost]])
        return key_range, count


@contextmanager
def fresh_inserts(binary: Path, is_prepared: bool) -> Iterator[Inserts]:
    with fresh_server(SUITE, binary) as staffa, tempfile.NamedTemporaryFile() as tally:
        flags = [f"--tally={tally.name}", f"--low_key={LOW_KEY}", f"--prepared={'on' if is_prepared else 'off'}"]
        yield Inserts(staffa, [str(WORKLOADS / "inserts.lua"), *flags], Path(tally.name))


def add_rate(figures: Figures, name: str, rate: float) -> None:
    figures.add(name, f"{rate:,.0f}", f"{LEAST_RATE:,}", rate >= LEAST_RATE)


def inserts(options: argparse.Namespace, figures: Figures) -> None:
    for name, is_prepared in {"inserts": False, "inserts, prepared": True}.items():
        with fresh_inserts(options.binary, is_prepared) as run:
            measured = sysbench.measure(server_of(run.staffa), run.script, options.threads, options.seconds)
            run.check()
        add_rate(figures, f"{name}: commits a second", measured.rate)
        figures.add(f"{name}: p99 (ms)", f"{measured.p99_ms:.2f}")
        figures.add(f"{name}: server CPU (µs/insert)", f"{measured.server_microseconds:.0f}")


def soak(options: argparse.Namespace, figures: Figures) -> None:
    seconds = max(1, round(options.minutes * 60 / SOAK_STAGES))
    table: list[list[str]] = []
    append(table, ["soak (s)", "commits/s", "p99 (ms)", "resident (MB)", "files", "key range (ms)", "count (ms)"])
    rates = []
    try:
        with fresh_inserts(options.binary, is_prepared=False) as run:
            node = run.staffa.nodes[0]
            for stage in range(1, SOAK_STAGES + 1):
                measured = sysbench.run(server_of(run.staffa), run.script, options.threads, seconds)
                rates.append(measured.rate)
                megabytes = node.memory_bytes("VmRSS") / 1e6
                files = sum(path.is_file() for path in node.data.rglob("*"))
                times = (f"{reply.seconds * 1e3:.1f}" for reply in run.check())
                pace = [f"{measured.rate:,.0f}", f"{measured.p99_ms:.2f}"]
                append(table, [str(stage * seconds), *pace, f"{megabytes:,.0f}", str(files), *times])
    finally:
        print_table(table)
    add_rate(figures, "soak: commits a second in the slowest tenth", min(rates))
    for column in range(3, len(table[0])):
        halfway, end = table[SOAK_STAGES // 2][column], table[-1][column]
        figures.add(f"soak: {table[0][column]}, halfway and at the end", f"{halfway} and {end}", "level")
