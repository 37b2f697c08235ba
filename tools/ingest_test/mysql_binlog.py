"""A sync's place in the binlog: whole transactions, copies beside writes, rotation, purging and failover."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from ingest_test.mysql_mirror import Mirror, numbered, repeating
from ingest_test.mysql_server import Source
from ingest_test.trial import wait_until_equal
from local_cluster import expect, wait_until

# With no key, a change that is applied twice shows.
LOG = ["CREATE TABLE log (n INT)", "INSERT log VALUES (0)"]
ACCOUNTS = 300
DELAY_SAMPLES = 30


def atomic(mirror: Mirror) -> None:
    chance, name = mirror.chance, mirror.name
    for table, key in [("checking", "PRIMARY KEY"), ("savings", "")]:
        mirror.write(
            f"CREATE TABLE {table} (id INT {key}, balance INT)", f"INSERT {table} {numbered(ACCOUNTS, '#, 0')}"
        )
    seen = set()

    def transfer() -> None:
        # The wide ones span several events.
        amount, count = chance.randrange(1, 100), chance.choice([1, 1, 1, ACCOUNTS])
        give = f"UPDATE checking SET balance = balance - {amount} WHERE id < {count}"
        take = f"UPDATE savings SET balance = balance + {amount} WHERE id < {count}"
        mirror.write("BEGIN", give, take, chance.choice(["COMMIT"] * 5 + ["ROLLBACK"]))

    def has_seen_enough() -> bool:
        sums = f"SELECT (SELECT sum(balance) FROM {name}.checking) AS a, (SELECT sum(balance) FROM {name}.savings) AS b"
        seen.update(mirror.staffa.rows(sums))
        return len(seen) > 15

    with repeating(transfer, 0.03):
        mirror.start()
        wait_until_equal("15 different totals", has_seen_enough, True, guard=mirror.expect_going)
    torn = [(given, taken) for given, taken in seen - {(None, None)} if given is None or taken != -given]
    expect(not torn, f"a reader saw part of a transaction: the tables summed to {torn}")
    mirror.expect_equal("after the transfers", "checking", "savings")


def delay(mirror: Mirror) -> None:
    mirror.write("CREATE TABLE ticks (id INT PRIMARY KEY)", "INSERT ticks VALUES (0)")
    mirror.start()
    mirror.expect_equal("after the copy", "ticks")
    delays = []
    with closing(mirror.source.session()) as session:
        for number in range(1, DELAY_SAMPLES + 1):
            session.run(f"INSERT {mirror.name}.ticks VALUES ({number})")
            committed = time.monotonic()
            while not mirror.staffa.sql(f"SELECT id FROM {mirror.name}.ticks WHERE id = {number}"):
                expect(time.monotonic() - committed < mirror.patience, f"row {number} did not arrive: {mirror.job()}")
                time.sleep(0.005)
            delays.append(1000 * (time.monotonic() - committed))
            time.sleep(mirror.chance.uniform(0, 0.1))
    print(f"  From commit to visible: median {statistics.median(delays):.0f} ms, at most {max(delays):.0f} ms")


def copy_online(mirror: Mirror) -> None:
    rows, chance = 3000, mirror.chance
    mirror.write(*LOG, "CREATE TABLE items (id INT PRIMARY KEY, n INT)", f"INSERT items {numbered(rows, '#, 0')}")
    mirror.start()
    mirror.expect_equal("after the copy", "items", "log")
    # Only a copy can bring this.
    mirror.write("SET sql_log_bin = 0", "UPDATE items SET n = -1")

    def write() -> None:
        update = f"UPDATE items SET n = n + 1 WHERE id = {chance.randrange(rows)}"
        mirror.write("BEGIN", update, f"INSERT log VALUES ({chance.randrange(9)})", "COMMIT")

    def read() -> None:
        count = mirror.staffa.rows(f"SELECT count(*) FROM {mirror.name}.items")
        expect(count == [(rows,)], f"during a copy the table had {count} rows in place of {rows}")

    with repeating(write), repeating(read, 0.05):
        for copied in ["TABLE items", "TABLE log", "ALL", "TABLE log"]:
            mirror.steer("ALTER", f"COPY {copied}")
            mirror.wait_for_copies()
            time.sleep(0.3)
    mirror.expect_equal("after the copies", "items", "log")


def rotation(mirror: Mirror) -> None:
    mirror.write(*LOG)
    mirror.start()
    mirror.expect_equal("after the copy", "log")
    for number in range(3):
        mirror.write(f"INSERT log VALUES ({number})", "FLUSH BINARY LOGS", "FLUSH BINARY LOGS", "INSERT log VALUES (9)")
        mirror.expect_equal("after a rotation", "log")
        mirror.steer("PAUSE")
        mirror.write("DELETE FROM log LIMIT 1", "FLUSH BINARY LOGS", "INSERT log VALUES (8)")
        mirror.steer("RESUME")
        mirror.expect_equal("after a rotation while paused", "log")
    purge(mirror.source, keeping=2)
    mirror.steer("PAUSE")
    mirror.write("INSERT log VALUES (7)")
    mirror.steer("RESUME")
    mirror.expect_equal("after files that it had read were purged", "log")
    is_by_file = mirror.job()["POSITION"].startswith("file")
    expect(is_by_file != mirror.source.flavor.has_gtids, f"the position is {mirror.job()['POSITION']}")


def compressed(mirror: Mirror) -> None:
    mirror.write("CREATE TABLE log (n INT, note TEXT)", "INSERT log VALUES (0, '')")
    mirror.start()
    mirror.expect_equal("after the copy", "log")
    insert = f"INSERT log {numbered(50, '#, REPEAT(#, 300)')}"
    if mirror.source.flavor.is_mariadb:
        mirror.write("SET GLOBAL log_bin_compress = ON", insert, "SET GLOBAL log_bin_compress = OFF")
        mirror.wait_for_state("PAUSED", "compress")
        mirror.steer("RESUME")
    else:
        mirror.write("SET binlog_transaction_compression = ON", insert, "DELETE FROM log LIMIT 9")
    mirror.expect_equal("after compressed events", "log")
    mirror.steer("PAUSE")
    mirror.write("INSERT log VALUES (1, '')")
    mirror.steer("RESUME")
    mirror.expect_equal("after RESUME", "log")


def purge(source: Source, keeping: int) -> None:
    """A server keeps a file while a connection reads it or its recovery needs it, so this may take several tries."""
    with closing(source.session()) as session:
        first = session.texts("SHOW BINARY LOGS")[-keeping][0]

        def is_purged() -> bool:
            session.run(f"PURGE BINARY LOGS TO '{first}'")
            return session.texts("SHOW BINARY LOGS")[0][0] == first

        wait_until("the source to purge its binlog", is_purged)


def purged(mirror: Mirror) -> None:
    mirror.write(*LOG)
    mirror.start()
    mirror.expect_equal("after the copy", "log")
    mirror.steer("PAUSE")
    mirror.write("INSERT log VALUES (1)", "FLUSH BINARY LOGS", "INSERT log VALUES (2)", "FLUSH BINARY LOGS")
    purge(mirror.source, keeping=1)
    mirror.write("INSERT log VALUES (3)")
    for _ in range(2):
        mirror.steer("RESUME")
        mirror.wait_for_state("PAUSED", "purged", "COPY ALL")
    rows = mirror.staffa.rows(f"SELECT n FROM {mirror.name}.log")
    expect(rows == [(0,)], f"the job skipped the purged binlog, and has {rows}")
    mirror.steer("ALTER", "COPY ALL")
    mirror.steer("RESUME")
    mirror.expect_equal("after COPY ALL", "log")
    mirror.write("INSERT log VALUES (4)")
    mirror.expect_equal("after a later write", "log")


def restart(mirror: Mirror) -> None:
    mirror.write(*LOG)
    mirror.start()
    mirror.expect_equal("after the copy", "log")
    mirror.write("INSERT log VALUES (1)")
    mirror.source.kill()
    try:
        mirror.wait_for_state("UNSTABLE")
    finally:
        mirror.source.start()
    mirror.write("INSERT log VALUES (2)")
    mirror.expect_equal("after the source's restart", "log")
    mirror.wait_for_state("RUNNING")


def failover(shared: Mirror) -> None:
    flavor, folder = shared.source.flavor, shared.trial.folder
    with (
        Source(flavor, folder / "primary") as primary,
        Source(flavor, folder / "replica") as replica,
        replace(shared, source=primary, name="two_hosts") as mirror,
    ):
        replica.replicate(primary)
        mirror.write(*LOG)
        mirror.start(host=f"{primary.address},{replica.address}")
        mirror.expect_equal("after the copy", "log")
        replica.run("STOP REPLICA")
        mirror.write("INSERT log VALUES (1)")
        mirror.expect_equal("while the replica lags", "log")
        primary.kill()
        mirror.wait_for_state("UNSTABLE", "lacks")

        # Once the replica has caught up, it will do.
        primary.start()
        mirror.write("INSERT log VALUES (2)")
        replica.run("START REPLICA")
        wait_until_equal("the replica", lambda: len(replica.run(f"SELECT * FROM {mirror.name}.log")), 3)
        primary.kill()
        replica.run("STOP REPLICA")
        mirror.source = replica
        mirror.write("INSERT log VALUES (3)", "DELETE FROM log WHERE n = 0")
        mirror.expect_equal("after the failover", "log")

        # The old primary is first in the list, and lacks the latest writes.
        primary.start()
        mirror.steer("PAUSE")
        mirror.write("INSERT log VALUES (4)")
        mirror.steer("RESUME")
        mirror.expect_equal("after the old primary came back", "log")
        mirror.write("TRUNCATE log", "INSERT log VALUES (5)")
        mirror.expect_equal("after the job copied its only table again", "log")
        mirror.steer("ALTER", "COPY ALL")
        mirror.source = primary
        mirror.expect_equal("after COPY ALL, which takes the first host", "log")


CHECKS: dict[str, Callable[[Mirror], None]] = {
    check.__name__: check for check in [atomic, delay, copy_online, rotation, compressed, purged, restart, failover]
}
