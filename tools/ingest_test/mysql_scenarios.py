"""The scenarios of the MySQL sync. Checks share a source and a node, and each has its own databases."""

import time
from collections.abc import Callable
from functools import partial

from ingest_test import mysql_binlog, mysql_refusals, mysql_tables, mysql_types
from ingest_test.mysql_faults import survives
from ingest_test.mysql_mirror import Mirror
from ingest_test.mysql_server import TIME_ZONE, Flavor, Source
from ingest_test.trial import Trial
from local_cluster import CheckFailed, expect

Checks = dict[str, Callable[[Mirror], None]]

MYSQL, MYSQL_BY_FILE, MARIADB = Flavor(False), Flavor(False, has_gtids=False), Flavor(True)
CHECKS: Checks = mysql_types.CHECKS | mysql_tables.CHECKS | mysql_refusals.CHECKS | mysql_binlog.CHECKS
BY_FILE = ["new_tables", "added_columns", "copied_again", *(name for name in mysql_binlog.CHECKS if name != "failover")]
CHECKS_OF = {"mysql": CHECKS, "mysql-by-file": {name: CHECKS[name] for name in BY_FILE}, "mariadb": CHECKS}


def run_checks(flavor: Flavor, checks: Checks, trial: Trial) -> None:
    failed = []
    with Source(flavor, trial.folder / "source") as source, trial.serve([f"--time-zone={TIME_ZONE}"]) as staffa:
        print(f"  The source is {(source.run('SELECT version()')[0][0] or b'').decode()}", flush=True)
        for name in trial.checks or checks:
            start = time.monotonic()
            try:
                with Mirror(trial, staffa, source, f"db_{name}") as mirror:
                    checks[name](mirror)
                print(f"  {name}: passed in {time.monotonic() - start:.1f} s", flush=True)
            except CheckFailed as failure:
                print(f"  {name}: FAULT {failure}", flush=True)
                failed.append(name)
                staffa.expect_alive()
    expect(not failed, f"these checks failed: {', '.join(failed)}")


SCENARIOS: dict[str, Callable[[Trial], None]] = {
    "mysql": partial(run_checks, MYSQL, CHECKS_OF["mysql"]),
    "mysql-by-file": partial(run_checks, MYSQL_BY_FILE, CHECKS_OF["mysql-by-file"]),
    "mariadb": partial(run_checks, MARIADB, CHECKS_OF["mariadb"]),
    "mysql-faults": partial(survives, MYSQL),
    "mariadb-faults": partial(survives, MARIADB),
}
