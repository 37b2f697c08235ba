"""The command line: plays each scenario, and keeps the folders of those that fail."""

import argparse
import shutil
import sys
import time
import traceback

from ingest_test import flink, kafka_scenarios, mysql_scenarios
from ingest_test.trial import WORK, Trial
from local_cluster import CheckFailed, existing_file, unwind_on_terminate

SCENARIOS = mysql_scenarios.SCENARIOS | kafka_scenarios.SCENARIOS | flink.SCENARIOS
CHECKS = {name: list(checks) for name, checks in mysql_scenarios.CHECKS_OF.items()}
CHECKS["kafka"] = list(kafka_scenarios.CHECKS)


def selection(text: str) -> dict[str, list[str]]:
    """The checks that are named for each scenario. With none, it runs them all."""
    chosen: dict[str, list[str]] = {}
    for item in text.split(","):
        name, _, check = item.partition(":")
        if name not in SCENARIOS or (check and check not in CHECKS.get(name, [])):
            raise argparse.ArgumentTypeError(f"there is no scenario or check {item}; see --help")
        chosen.setdefault(name, []).extend([check] if check else [])
    return chosen


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/ingest",
        description="Follows real MySQL, MariaDB, Kafka and Flink into Staffa, also while they fail.",
        epilog=f"Scenarios: {', '.join(SCENARIOS)}. "
        + " ".join(f"Checks of {name}: {', '.join(checks)}." for name, checks in CHECKS.items()),
    )
    add = parser.add_argument
    add("binary", type=existing_file, help="the staffa to check")
    add("--only", type=selection, metavar="NAME,...", help="scenarios, or checks as SCENARIO:CHECK (default: all)")
    add("--seed", type=int, default=0, help="default: 0")
    add("--seconds", type=float, default=30, help="of random faults in each scenario that has them (default: 30)")
    return parser.parse_args()


def passes(name: str, checks: list[str], options: argparse.Namespace) -> bool:
    print(f"Scenario {name}, seed {options.seed}", flush=True)
    folder, start = WORK / "ingest" / f"{name}-{options.seed}", time.monotonic()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        SCENARIOS[name](Trial(options.binary, options.seed, options.seconds, folder, checks))
    except Exception as failure:
        print(f"  FAULT {failure if isinstance(failure, CheckFailed) else traceback.format_exc()}")
        print(f"  The logs and data are in {folder}", flush=True)
        return False
    shutil.rmtree(folder)
    print(f"  Passed in {time.monotonic() - start:.0f} s", flush=True)
    return True


def main() -> int:
    options = parse_options()
    unwind_on_terminate()
    chosen: dict[str, list[str]] = options.only or {name: [] for name in SCENARIOS}
    failed = [name for name, checks in chosen.items() if not passes(name, checks, options)]
    print(f"{len(chosen) - len(failed)} of {len(chosen)} scenarios passed.", *(f"Failed: {name}." for name in failed))
    return int(bool(failed))


sys.exit(main())
