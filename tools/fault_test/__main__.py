"""The command line: plays each scenario with each seed, and keeps the folders of those that fail."""

import argparse
import shutil
import sys

from benchmark import WORK
from fault_test.run import SHOWN_LINES, checked_run, judge
from fault_test.scenarios import SCENARIOS
from local_cluster import CheckFailed, existing_file, seed_range, unwind_on_terminate


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/faults", description="Checks a cluster under load while its nodes fail.")
    add = parser.add_argument
    add("binary", type=existing_file, help="the staffa to check")
    add("--scenario", nargs="+", action="extend", choices=SCENARIOS, help="default: all")
    add("--seeds", type=seed_range, default="0..1", metavar="FIRST..END", help="END is left out (default: 0..1)")
    add("--seconds", type=float, default=120, help="of random faults for each seed (default: 120)")
    add("--keep", action="store_true", help="keep the history, logs and data of runs that pass, too")
    return parser.parse_args()


def passes(name: str, seed: int, options: argparse.Namespace) -> bool:
    print(f"Scenario {name}, seed {seed}", flush=True)
    scenario, folder = SCENARIOS[name], WORK / "faults" / f"{name}-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    complaints = []
    try:
        with checked_run(options.binary, folder, scenario.shape, scenario.flags, seed, options.seconds) as run:
            scenario.play(run)
    except CheckFailed as failure:
        complaints.append(str(failure))
    complaints += judge(folder)
    for complaint in complaints[:SHOWN_LINES]:
        print(f"  FAULT {complaint}")
    if complaints or options.keep:
        print(f"  {len(complaints)} faults. The history, logs and data are in {folder}", flush=True)
    else:
        shutil.rmtree(folder)
    return not complaints


def main() -> int:
    options = parse_options()
    unwind_on_terminate()
    runs = [(name, seed) for seed in options.seeds for name in options.scenario or SCENARIOS]
    failed = [f"{name} with seed {seed}" for name, seed in runs if not passes(name, seed, options)]
    print(f"{len(runs) - len(failed)} of {len(runs)} runs passed.", *(f"Failed: {each}." for each in failed))
    return int(bool(failed))


sys.exit(main())
