"""The command line: runs each query on both engines and reports where they differ."""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import cast

import duckdb
import mysql.connector
from mysql.connector.abstracts import MySQLCursorAbstract
from mysql.connector.errorcode import ER_NOT_SUPPORTED_YET

from benchmark.answers import Answer, Row
from benchmark.servers import connect
from local_cluster import existing_file, seed_range
from local_cluster.node import Node
from planner_check.generator import queries
from planner_check.tables import SETUP

QUERY_SECONDS = 30


class Outcome(StrEnum):
    RIGHT = "right"
    REFUSED = "refused as not supported"
    UNCHECKED = "that DuckDB cannot run"
    WRONG = "wrong"
    FAILED = "failed"


FAULTS = [Outcome.WRONG, Outcome.FAILED]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/check-planner", description="Compares Staffa with DuckDB.")
    add = parser.add_argument
    add("binary", type=existing_file, help="the staffa to check")
    add("--seeds", type=seed_range, default="0..4", metavar="FIRST..END", help="END is left out (default: 0..4)")
    add("--queries", type=int, default=250, help="for each seed (default: 250)")
    options = parser.parse_args()
    if options.queries <= 0:
        parser.error("there is nothing to check")
    return options


def open_staffa(binary: Path, resources: ExitStack) -> MySQLCursorAbstract:
    folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
    server = resources.enter_context(Node(binary, "serve", folder / "data"))
    cursor = resources.enter_context(closing(connect(server))).cursor()
    for statement in ["CREATE DATABASE tiny", "USE tiny", f"SET query_timeout = {QUERY_SECONDS}", *SETUP]:
        cursor.execute(statement)
    return cursor


def open_duckdb(resources: ExitStack) -> duckdb.DuckDBPyConnection:
    connection = resources.enter_context(duckdb.connect())
    for statement in ["SET threads = 1", "SET default_null_order = 'nulls_first_on_asc_last_on_desc'", *SETUP]:
        connection.execute(statement)
    return connection


def compare(query: str, staffa: MySQLCursorAbstract, reference: duckdb.DuckDBPyConnection) -> tuple[Outcome, str]:
    """The text says what went wrong, for a fault."""
    try:
        expected = reference.execute(query).fetchall()
    except duckdb.FatalException:
        # DuckDB would refuse every later query, and nothing more would be checked.
        raise
    except duckdb.Error:
        return Outcome.UNCHECKED, ""
    try:
        staffa.execute(query)
        rows = cast(list[Row], staffa.fetchall())
    except mysql.connector.Error as error:
        return Outcome.REFUSED if error.errno == ER_NOT_SUPPORTED_YET else Outcome.FAILED, str(error)
    fault = Answer(len(expected), ties=[list(expected)]).fault_in(rows)
    return (Outcome.WRONG, fault) if fault else (Outcome.RIGHT, "")


def main() -> int:
    options = parse_options()
    counts: Counter[Outcome] = Counter()
    for seed in options.seeds:
        # Fresh engines, so that a seed repeats alone and a crash spoils no other.
        with ExitStack() as resources:
            staffa, reference = open_staffa(options.binary, resources), open_duckdb(resources)
            for number, query in enumerate(islice(queries(seed), options.queries), 1):
                outcome, detail = compare(query, staffa, reference)
                counts[outcome] += 1
                if outcome in FAULTS:
                    print(f"Seed {seed}, query {number} {outcome}: {detail}\n  {query}", flush=True)
    print(f"{counts.total()} queries: {', '.join(f'{counts[outcome]} {outcome}' for outcome in Outcome)}.")
    return int(any(counts[outcome] for outcome in FAULTS))


sys.exit(main())
