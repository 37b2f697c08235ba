"""Routine loads from a real broker."""

import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ingest_test import kafka_envelopes, kafka_faults, kafka_reading, kafka_rejects, kafka_security, kafka_steering
from ingest_test.kafka_broker import Broker
from ingest_test.kafka_job import Site
from ingest_test.trial import Trial

# The checks mostly wait.
CHECKS_AT_ONCE = 4
CHECKS: dict[str, Callable[[Site], None]] = {
    check.__name__: check
    for check in [
        kafka_reading.csv,
        kafka_reading.json_rows,
        kafka_reading.jsonpaths,
        kafka_reading.compression,
        kafka_reading.starts,
        kafka_reading.transactions,
        kafka_reading.new_partitions,
        kafka_security.sasl,
        kafka_security.tls,
        kafka_security.wrong_password,
        kafka_security.untrusted,
        kafka_steering.pause,
        kafka_steering.stop,
        kafka_steering.alter,
        kafka_steering.expired,
        kafka_steering.group,
        kafka_rejects.bad_rows,
        kafka_rejects.error_budget,
        kafka_rejects.unclosed,
        kafka_envelopes.debezium,
        kafka_envelopes.debezium_schema,
        kafka_envelopes.canal,
        kafka_envelopes.envelope_table,
        kafka_envelopes.envelope_replay,
    ]
}


def passes(name: str, site: Site) -> bool:
    start = time.monotonic()
    try:
        try:
            CHECKS[name](site)
        finally:
            site.stop_jobs()
    except Exception as failure:
        frames = traceback.extract_tb(failure.__traceback__)
        lines = [frame.lineno for frame in frames if frame.name == name]
        print(f"  {name}: FAILED at line {lines}: {''.join(traceback.format_exception_only(failure))}", flush=True)
        return False
    print(f"  {name}: passed in {time.monotonic() - start:.0f} s", flush=True)
    return True


def checks(trial: Trial) -> None:
    names = list(trial.checks or CHECKS)
    with trial.serve() as staffa, Broker(trial.folder / "kafka") as broker:
        pool = ThreadPoolExecutor(CHECKS_AT_ONCE)
        try:
            outcomes = list(pool.map(lambda name: passes(name, Site(staffa, broker, f"of_{name}")), names))
        finally:
            pool.shutdown(cancel_futures=True)
    failed = [name for name, has_passed in zip(names, outcomes, strict=True) if not has_passed]
    assert not failed, f"these checks failed: {','.join(failed)}"


SCENARIOS: dict[str, Callable[[Trial], None]] = {"kafka": checks, "kafka-faults": kafka_faults.faults}
