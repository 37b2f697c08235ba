"""The command line."""

import argparse
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

from benchmark import REPOSITORY, note, suites
from benchmark.answers import reference_answer
from benchmark.engines import Engine
from benchmark.engines.peers import PEERS, DuckDb
from benchmark.engines.staffa import INTERFACES, Staffa
from benchmark.measure import Results, ensure_loaded, measure
from benchmark.options import list_of, numbers
from benchmark.report import print_report, print_speed_up
from benchmark.servers import idle_bytes
from benchmark.small_requests import report_small_requests
from benchmark.transfer import report_transfer
from local_cluster import unwind_on_terminate
from local_cluster.cluster import Shape

STORES = [Staffa.product, *PEERS]
SUITES: dict[str, Callable[[argparse.Namespace], suites.Suite]] = {
    "tpch": lambda options: suites.tpch(Decimal(str(options.scale))),
    "ssb": lambda options: suites.ssb("ssb", Decimal(str(options.scale))),
    "ssb_flat": lambda options: suites.ssb("ssb_flat", Decimal(str(options.scale))),
    "ad_events": lambda options: suites.ad_events(options.rows),
    "nycflights13": lambda _: suites.nycflights13(),
}


def shapes(text: str) -> list[Shape | None]:
    return [None if each == "serve" else Shape.parse(each) for each in dict.fromkeys(text.split(","))]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/bench", description="Checks and times Staffa against its peers.")
    add = parser.add_argument
    add("--suite", nargs="+", action="extend", choices=SUITES, help="default: tpch ad_events; tpch with --scaling")
    add("--scale", type=float, default=1, help="the scale factor of tpch, ssb and ssb_flat (default: 1)")
    add("--rows", type=int, default=20_000_000, help="rows of ad_events (default: 20000000)")
    add("--peers", type=list_of(PEERS), help=f"some of {','.join(PEERS)}, or none (default: all; none with --scaling)")
    add(
        "--via",
        type=list_of(INTERFACES),
        default=["text"],
        help=f"some of {','.join(INTERFACES)} (default: text), or none to leave Staffa out",
    )
    add(
        "--cluster",
        type=shapes,
        metavar="SHAPES",
        help="FEs by BEs, or serve for one node, such as 3x3 or serve,3x3 (default: serve; serve,3x3 with --small)",
    )
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--scaling", action="store_true", help="compare one BE with two, each pinned to a core of its own")
    mode(
        "--small",
        type=float,
        nargs="?",
        const=5,
        metavar="SECONDS",
        help="time small loads and point queries, and no suite (default: 5 s each)",
    )
    mode("--transfer", action="store_true", help="time sending half the rows of ad_events to a client, and no suite")
    add("--set", nargs="+", action="extend", choices=suites.QUERY_SETS, help="of queries (default: standard)")
    add("--queries", type=numbers, help="their numbers in each set, such as 1,6 (default: all)")
    add("--runs", type=int, default=3, help="timed runs of each query, after one warm-up (default: 3)")
    add(
        "--reload",
        type=list_of(STORES),
        nargs="?",
        const=STORES,
        default=[],
        metavar="STORES",
        help=f"load again: all, or some of {','.join(STORES)}",
    )
    add("--binary", type=Path, help="use this staffa, and do not build")
    add("--no-build", action="store_true", help="use target/release/staffa as it is")
    options = parser.parse_args()
    if options.scaling:
        if options.cluster or len(options.via) != 1:
            parser.error("--scaling takes no --cluster, and one interface")
        options.cluster = [Shape(1, backends, is_pinned=True) for backends in (1, 2)]
    if options.small is not None and (options.small <= 0 or not options.via):
        parser.error("--small needs a time above 0, and Staffa")
    options.cluster = options.cluster or shapes("serve,3x3" if options.small else "serve")
    if options.peers is None:
        options.peers = [] if options.scaling else list(PEERS)
    if min(options.scale, options.rows, options.runs) <= 0:
        parser.error("--scale, --rows and --runs must be above 0")
    if not options.via and not options.peers:
        parser.error("there is nothing to time")
    return options


def find_binary(options: argparse.Namespace) -> Path:
    binary: Path = options.binary or REPOSITORY / "target" / "release" / "staffa"
    if options.via and not options.binary and not options.no_build:
        subprocess.run(["cargo", "build", "--release"], cwd=REPOSITORY, check=True)
    if options.via and not binary.is_file():
        sys.exit(f"{binary} does not exist")
    return binary.resolve()


def choose_queries(suite: suites.Suite, query_set: str, wanted: list[int] | None) -> dict[int, str]:
    texts = suite.queries(query_set)
    if unknown := set(wanted or []) - set(texts):
        sys.exit(f"{suite.name} has no {query_set} query {min(unknown)}")
    return {number: texts[number] for number in wanted or texts}


def choose_sets(suite: suites.Suite, options: argparse.Namespace) -> dict[str, dict[int, str]]:
    """Leaves out the sets that the suite lacks, so that one run can ask for every set of every suite."""
    wanted = options.set or ["standard"]
    chosen = {name: choose_queries(suite, name, options.queries) for name in wanted if suite.queries(name)}
    if not chosen:
        sys.exit(f"{suite.name} has no {' or '.join(wanted)} queries")
    return chosen


def load_engines(
    suite: suites.Suite, binary: Path, options: argparse.Namespace
) -> tuple[DuckDb, list[Engine], dict[str, float]]:
    """Gives the reference, the engines to time, and the seconds that each store took to load."""
    suite.generate_once()
    reference = DuckDb(suite)
    engines: list[Engine] = [Staffa(suite, binary, via, shape) for shape in options.cluster for via in options.via]
    engines += [PEERS[peer](suite) for peer in options.peers]
    stores = {engine.store: engine for engine in [reference, *engines]}
    load_seconds = {store: ensure_loaded(engine, engine.product in options.reload) for store, engine in stores.items()}
    return reference, engines, load_seconds


def run_suite(suite: suites.Suite, binary: Path, options: argparse.Namespace) -> list[Results]:
    chosen = choose_sets(suite, options)
    reference, engines, load_seconds = load_engines(suite, binary, options)
    note("Working out the answers")
    with reference:
        sets = {
            name: {number: (text, reference_answer(text, reference.run_with_names)) for number, text in texts.items()}
            for name, texts in chosen.items()
        }
    groups = [engines] if options.scaling else [[engine] for engine in engines]
    measured = [results for group in groups for results in measure(group, load_seconds, sets, options.runs)]
    for name in sets:
        print_report(f"{suite.label} {name}", [by_set[name] for by_set in measured])
        if options.scaling:
            print_speed_up(measured[0][name], measured[1][name])
    return [results for by_set in measured for results in by_set.values()]


def main() -> int:
    options = parse_options()
    binary = find_binary(options)
    unwind_on_terminate()
    print(f"{os.cpu_count()} cores, {platform.machine()}.")
    if options.small:
        report_small_requests(binary, options.cluster, options.small)
        return 0
    print(f"Median of {options.runs} warm runs.")
    if options.transfer:
        reference, engines, _ = load_engines(suites.ad_events(options.rows), binary, options)
        return int(not report_transfer(reference, engines, options.runs))
    if options.via:
        print(f"Staffa, empty and idle: {idle_bytes(binary) / 1e6:.1f} MB resident.")
    chosen = [
        SUITES[name](options) for name in options.suite or (["tpch"] if options.scaling else ["tpch", "ad_events"])
    ]
    results = [each for suite in chosen for each in run_suite(suite, binary, options)]
    # A peer that lacks some SQL is no fault of ours. One that disagrees puts the reference in doubt.
    faults = [(each.engine, fault) for each in results for fault in each.faults.values()]
    return int(any(fault.kind == "wrong" or isinstance(engine, Staffa) for engine, fault in faults))


sys.exit(main())
