"""The command line."""

import argparse
import sys
from collections.abc import Callable

from benchmark import REPOSITORY, WORK, note
from benchmark.options import list_of
from load_bench import bulk, inserts, upserts
from load_bench.peers import PEERS
from local_cluster import CheckFailed, existing_file, unwind_on_terminate
from report_pages.figures import Figures

SCENARIOS: dict[str, Callable[[argparse.Namespace, Figures], None]] = {
    scenario.__name__: scenario
    for scenario in (bulk.csv, bulk.json, bulk.large, upserts.upserts, inserts.inserts, inserts.soak)
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/load-bench", description="Measures loads, upserts and inserts on Staffa.")
    add = parser.add_argument
    release = str(REPOSITORY / "target" / "release" / "staffa")
    usual = [name for name in SCENARIOS if name != "soak"]
    add("--binary", type=existing_file, default=release, help="default: target/release/staffa, as it is")
    add("--only", type=list_of(SCENARIOS), default=usual, help=f"some of {','.join(SCENARIOS)} (default: all but soak)")
    add("--rows", type=int, default=5_000_000, help="rows of ad_events (default: 5000000)")
    add("--runs", type=int, default=2, help="loads of each file, of which the fastest counts (default: 2)")
    add("--peers", type=list_of(PEERS), default=list(PEERS), help=f"'none' or some of {','.join(PEERS)} (default: all)")
    add("--keys", type=int, default=50_000_000, help="rows of the table that takes upserts (default: 50000000)")
    add("--batch-rows", type=int, default=1_000_000, help="upserts in each load (default: 1000000)")
    add("--rate", type=int, help="upserts a second to keep to (default: as many as it takes)")
    add("--reload", action="store_true", help="fill the kept store of upserts again")
    add("--seconds", type=int, default=20, help="the length of each run of upserts or inserts (default: 20)")
    add("--threads", type=int, default=64, help="sysbench's connections (default: 64)")
    add("--minutes", type=float, default=20, help="the length of soak (default: 20)")
    options = parser.parse_args()
    for name in ("rows", "runs", "keys", "batch_rows", "rate", "seconds", "threads", "minutes"):
        if (value := getattr(options, name)) is not None and value <= 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0")
    return options


def main() -> int:
    options = parse_options()
    unwind_on_terminate()
    figures = Figures(WORK / "load-bench-rates.json")
    failures = []
    try:
        for name in options.only:
            note(f"Scenario {name}")
            try:
                SCENARIOS[name](options, figures)
            except CheckFailed as failure:
                failures.append(f"{name} failed: {failure}")
                note(failures[-1])
    finally:
        figures.print()
    for line in failures:
        print(line)
    return 1 if failures else 0


sys.exit(main())
