"""The table of figures and their goals. Rates are kept, so that a later run can be compared with them."""

import json
from dataclasses import dataclass
from pathlib import Path

from benchmark import note
from benchmark.report import print_table
from report_pages.sysbench import Throughput


@dataclass(frozen=True)
class Share:
    """A rate over another, and the least that it should be."""

    of: str
    least: float | None = None


class Figures:
    def __init__(self, kept: Path) -> None:
        self.kept = kept
        self.earlier_rates: dict[str, float] = json.loads(kept.read_text()) if kept.exists() else {}
        self.rates: dict[str, float] = {}
        self.throughputs = [["", "queries/s", "p99 (ms)", "server CPU (µs/query)", "compared", "goal", "met"]]
        self.others = [["", "figure", "goal", "met"]]

    def add_throughput(
        self, name: str, measured: Throughput, share: Share | None = None, p99_under_ms: int | None = None
    ) -> None:
        self.rates[name] = measured.rate
        known = self.earlier_rates | self.rates
        self.kept.write_text(json.dumps(known))
        compared = ""
        goals: dict[str, bool | None] = {}
        if share:
            ratio = measured.rate / known[share.of] if share.of in known else None
            if ratio is not None:
                compared = f"{ratio:.2f}x {share.of}{'' if share.of in self.rates else ' (earlier run)'}"
            if share.least:
                goals[f"{share.least:g}x {share.of}"] = None if ratio is None else ratio >= share.least
        if p99_under_ms:
            goals[f"p99 < {p99_under_ms}"] = measured.p99_ms < p99_under_ms
        figures = [f"{measured.rate:,.0f}", f"{measured.p99_ms:.2f}", f"{measured.server_microseconds:.0f}"]
        append(self.throughputs, [name, *figures, compared, ", ".join(goals), ", ".join(map(verdict, goals.values()))])

    def add(self, name: str, figure: str, goal: str = "", is_met: bool | None = None) -> None:
        append(self.others, [name, figure, goal, verdict(is_met) if goal else ""])

    def print(self) -> None:
        for table in (self.throughputs, self.others):
            if len(table) > 1:
                print_table(table)


def verdict(is_met: bool | None) -> str:
    return {True: "yes", False: "NO", None: "unknown"}[is_met]


def append(table: list[list[str]], row: list[str]) -> None:
    table.append(row)
    note(" | ".join(filter(None, row)))
