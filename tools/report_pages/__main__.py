"""The command line."""

import argparse
import resource
import sys

from benchmark import REPOSITORY, note
from benchmark.options import list_of, numbers
from local_cluster import CheckFailed, existing_file, unwind_on_terminate
from report_pages.scenarios import SCENARIOS
from report_pages.workbench import Workbench


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/dashboard", description="Measures report pages on Staffa and MariaDB.")
    add = parser.add_argument
    release = str(REPOSITORY / "target" / "release" / "staffa")
    add("--binary", type=existing_file, default=release, help="default: target/release/staffa, as it is")
    add("--only", type=list_of(SCENARIOS), default=list(SCENARIOS), help=f"some of {','.join(SCENARIOS)}")
    add("--rows", type=int, default=20_000_000, help="rows of ad_events (default: 20000000)")
    add("--seconds", type=int, default=10, help="the length of each timed run (default: 10)")
    add("--threads", type=int, default=16, help="sysbench's connections (default: 16)")
    add("--spread", action="store_true", help="date each small load's rows on all days, and not on the last")
    add("--scale", default="1", help="TPC-H's scale factor (default: 1)")
    add("--tpch-queries", type=numbers, default=[1, 18], help="those to loop, one at a time (default: 1,18)")
    add("--reload", action="store_true", help="load Staffa's stores again")
    options = parser.parse_args()
    if min(options.rows, options.seconds, options.threads) < 1:
        parser.error("--rows, --seconds and --threads must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    unwind_on_terminate()
    # For a thousand connections. The servers and sysbench inherit it.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    bench = Workbench(options)
    failures = []
    try:
        for name in options.only:
            note(f"Scenario {name}")
            try:
                SCENARIOS[name](bench)
            except CheckFailed as failure:
                failures.append(f"{name} failed: {failure}")
                note(failures[-1])
    finally:
        bench.figures.print()
    for line in failures:
        print(line)
    return 1 if failures else 0


sys.exit(main())
