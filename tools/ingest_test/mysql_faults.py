"""A sync on a cluster, under random writes, while the source and the nodes are killed."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ingest_test.mysql_mirror import Mirror, numbered, repeating
from ingest_test.mysql_server import Flavor, Source, SqlFailed
from ingest_test.trial import PATIENCE_SECONDS, Trial
from local_cluster import expect

ACCOUNTS = 200
TABLES = [
    "CREATE TABLE accounts (id INT PRIMARY KEY, branch INT NOT NULL, balance BIGINT NOT NULL)",
    "CREATE TABLE ledger (account INT, amount INT)",
    "CREATE TABLE orders_1 (id INT PRIMARY KEY, note VARCHAR(20))",
    "CREATE TABLE orders_2 LIKE orders_1",
    "CREATE TABLE visits (account INT)",
    f"INSERT accounts {numbered(ACCOUNTS, '#, # % 7, 0')}",
    "INSERT ledger VALUES (0, 0)",
]
VIEWS = {
    "by_branch": "SELECT branch, count(*) AS n, sum(balance) AS total FROM shop.accounts GROUP BY branch",
    "by_account": "SELECT account, count(*) AS n, sum(amount) AS total FROM shop.ledger GROUP BY account",
}
GAP = "SELECT (SELECT sum(balance) FROM shop.accounts) - (SELECT sum(amount) FROM shop.ledger) AS gap"


def transaction(chance: random.Random) -> list[str]:
    """Keeps the sum of the balances equal to that of the ledger."""
    account, amount = chance.randrange(ACCOUNTS), chance.randrange(1, 4)
    orders, order = f"orders_{chance.randrange(1, 3)}", chance.randrange(50)
    others = [
        f"REPLACE {orders} VALUES ({order}, 'note {chance.randrange(1000)}')",
        f"DELETE FROM {orders} WHERE id = {order}",
        f"UPDATE IGNORE {orders} SET id = {chance.randrange(50)} WHERE id = {order}",
        f"UPDATE accounts SET branch = {chance.randrange(7)} WHERE id = {account}",
        f"UPDATE ledger SET account = {chance.randrange(9)} WHERE account = {account % 9} LIMIT 2",
        "INSERT ledger VALUES (0, 0), (0, 0)",
        "DELETE FROM ledger WHERE amount = 0 LIMIT 1",
    ]
    return [
        "BEGIN",
        f"UPDATE accounts SET balance = balance + {amount} WHERE id = {account}",
        *chance.sample(others, 3),
        f"INSERT visits VALUES ({account})",
        f"INSERT ledger VALUES ({account % 9}, {amount})",
        chance.choice(["COMMIT"] * 9 + ["ROLLBACK"]),
    ]


def faults_of(mirror: Mirror) -> dict[str, Callable[[float], None]]:
    """Each takes the seconds that it lasts."""

    def crash_source(seconds: float) -> None:
        mirror.source.kill()
        time.sleep(seconds)
        mirror.source.start()

    def pause(seconds: float) -> None:
        mirror.steer("PAUSE")
        time.sleep(seconds)
        mirror.steer("RESUME")

    return {
        "kill the source": crash_source,
        "kill a BE": partial(mirror.staffa.crash_backend, mirror.chance),
        "kill the leader": mirror.staffa.crash_leader,
        "pause the job": pause,
    }


def wait_for_more_rows(mirror: Mirror) -> float:
    """Returns the seconds that it took."""
    start, total = time.monotonic(), partial(mirror.staffa.rows, "SELECT sum(balance) FROM shop.accounts")
    before = total()
    mirror.wait_for_rows("more rows", lambda: total() != before, True)
    return time.monotonic() - start


def strike(mirror: Mirror) -> None:
    """In whole rounds, so that even a short run has every fault."""
    faults, chance, end = faults_of(mirror), mirror.chance, time.monotonic() + mirror.trial.seconds
    while True:
        for name in chance.sample(list(faults), len(faults)):
            time.sleep(chance.uniform(0, 2))
            # Only this table, since a copy would mend what a fault did to the others.
            if chance.random() < 0.3:
                mirror.steer("ALTER", "COPY TABLE visits")
                time.sleep(chance.uniform(0, 1))
            faults[name](chance.uniform(0, 1.5))
            # The next fault proves little unless rows are on their way.
            print(f"  {name}: rows came again {wait_for_more_rows(mirror):.1f} s after it ended", flush=True)
        if time.monotonic() >= end:
            return


def survives(flavor: Flavor, trial: Trial) -> None:
    with (
        Source(flavor, trial.folder / "source") as source,
        trial.cluster() as staffa,
        Mirror(trial, staffa, source, "shop", PATIENCE_SECONDS) as mirror,
    ):
        mirror.write(*TABLES)
        mirror.start("FROM shop.accounts, FROM shop.ledger, FROM shop.visits, FROM shop.`orders_*` INTO orders")
        mirror.expect_equal("after the copy", "accounts", "ledger")
        for view, query in VIEWS.items():
            staffa.sql(f"CREATE MATERIALIZED VIEW shop.{view} AS {query}")
            mirror.write(f"CREATE VIEW {view} AS {query}")
        chance = random.Random(trial.seed)

        def write() -> None:
            # Whether it committed does not matter, since the source is the judge.
            with suppress(SqlFailed):
                mirror.write(*transaction(chance))

        def read() -> None:
            gap = staffa.rows(GAP)
            expect(gap == [(0,)], f"a reader saw the balances and the ledger differ by {gap}")

        with repeating(write, 0.03), repeating(read, 0.3):
            strike(mirror)
        mirror.write(*transaction(chance)[:-1], "COMMIT")
        mirror.expect_equal("at the end", "accounts", "ledger", "visits", *VIEWS)
        mirror.expect_merged("at the end", "orders", ["shop.orders_1", "shop.orders_2"])
        for view, query in VIEWS.items():
            # A failed view would leave the table to give the right answer.
            plan = str(staffa.rows(f"EXPLAIN {query}"))
            expect(f"View {view} answers" in plan, f"the view {view} does not answer: {plan}")
        ((entries,),) = staffa.rows("SELECT count(*) FROM shop.ledger WHERE amount > 0")
        expect(entries > 10, f"only {entries} transactions committed on the source")
        print(f"  The tables and views equal the source's after {entries} transactions")
