"""Tables with and without keys, merged shards, and changes to the source's tables."""

from collections.abc import Callable

from ingest_test.mysql_mirror import Mirror, numbered
from local_cluster import expect

ITEMS = ["CREATE TABLE items (id INT PRIMARY KEY, n INT, note VARCHAR(20))", f"INSERT items {numbered(5, '#, #, #')}"]


def keyless(mirror: Mirror) -> None:
    mirror.write(
        "CREATE TABLE log (n INT, note VARCHAR(9))", "INSERT log VALUES (1, 'a'), (1, 'a'), (1, 'a'), (2, NULL)"
    )
    mirror.start()
    mirror.expect_equal("after the copy", "log")
    for statements in [
        ["DELETE FROM log WHERE n = 1 LIMIT 1"],
        ["INSERT log VALUES (2, NULL), (2, NULL), (NULL, NULL), (NULL, NULL), (1, 'A'), (1, 'a ')"],
        ["UPDATE log SET note = 'b' WHERE n = 2 LIMIT 2"],
        ["DELETE FROM log WHERE n IS NULL LIMIT 1"],
        ["BEGIN", "INSERT log VALUES (7, 'x'), (7, 'x'), (7, 'x')", "DELETE FROM log WHERE n = 7 LIMIT 2", "COMMIT"],
        ["BEGIN", "DELETE FROM log WHERE n = 7", "INSERT log VALUES (7, 'x'), (7, 'x')", "COMMIT"],
        ["UPDATE log SET n = n + 1", "UPDATE log SET n = n + 1"],
        ["DELETE FROM log"],
    ]:
        mirror.write(*statements)
        mirror.expect_equal(f"after {statements}", "log")


def key_changes(mirror: Mirror) -> None:
    mirror.write(*ITEMS, "CREATE TABLE pairs (n INT, b CHAR(3), a INT, PRIMARY KEY (a, b))")
    mirror.start()
    mirror.expect_equal("after the copy", "items")
    swap = [f"UPDATE items SET id = {new} WHERE id = {old}" for old, new in [(1, -1), (2, 1), (-1, 2)]]
    for statements in [
        ["UPDATE items SET id = id + 1 ORDER BY id DESC"],
        ["BEGIN", *swap, "COMMIT"],
        ["BEGIN", "DELETE FROM items WHERE id = 3", "INSERT items VALUES (3, 33, 'back')", "COMMIT"],
        ["REPLACE items VALUES (4, 44, 'new')", "INSERT items VALUES (5, 0, '') ON DUPLICATE KEY UPDATE id = 50"],
        ["BEGIN", "DELETE FROM items", "ROLLBACK", "INSERT pairs VALUES (1, 'a', 1), (2, 'b', 1), (3, 'a', 2)"],
        ["BEGIN", "UPDATE items SET n = 9", "SAVEPOINT s", "DELETE FROM items", "ROLLBACK TO s", "COMMIT"],
        ["UPDATE pairs SET b = 'A' WHERE b = 'a'", "UPDATE pairs, items SET a = a + 10, items.n = a WHERE id = a"],
    ]:
        mirror.write(*statements)
        mirror.expect_equal(f"after {statements}", "items", "pairs")


def start_shards(mirror: Mirror) -> list[str]:
    """Each has the same keys."""
    shards = [f"{mirror.name}_{database}.orders_{table}" for database, table in [(1, 1), (1, 2), (2, 1)]]
    for shard in shards:
        create_shard(mirror, shard)
    mirror.start(f"FROM `{mirror.name}_*`.`orders_*` INTO orders")
    mirror.expect_merged("after the copy", "orders", shards)
    return shards


def create_shard(mirror: Mirror, shard: str) -> None:
    mirror.write(
        f"CREATE DATABASE IF NOT EXISTS {shard.partition('.')[0]}",
        f"CREATE TABLE {shard} (id INT PRIMARY KEY, n INT)",
        f"INSERT {shard} {numbered(4, f'#, {mirror.chance.randrange(1000)}')}",
    )


def merged(mirror: Mirror) -> None:
    shards = first, second, third = start_shards(mirror)
    mirror.write(f"DELETE FROM {first} WHERE id = 1", f"UPDATE {second} SET n = -1", f"UPDATE {third} SET id = id + 9")
    mirror.expect_merged("after writes", "orders", shards)
    create_shard(mirror, late := f"{mirror.name}_3.orders_7")
    mirror.expect_merged("after a new shard", "orders", [late, *shards])
    mirror.write(f"TRUNCATE {second}", f"INSERT {late} VALUES (9, 9)")
    mirror.expect_merged("after TRUNCATE", "orders", [second, late, first, third])
    mirror.write(f"DROP TABLE {third}")
    mirror.wait_for_state("PAUSED", "dropped")
    mirror.steer("RESUME")
    count = f"SELECT count(*) FROM {mirror.name}.orders"
    mirror.wait_for_rows("the rows of the shards that are left", lambda: mirror.staffa.rows(count), [(8,)])


def merged_dropped(mirror: Mirror) -> None:
    shards = start_shards(mirror)
    mirror.staffa.sql(f"DROP TABLE {mirror.name}.orders")
    mirror.write(f"INSERT {shards[0]} VALUES (9, 9)")
    mirror.wait_for_state("PAUSED", "dropped")
    mirror.steer("RESUME")
    mirror.expect_merged("after it was dropped here", "orders", shards)


def shard_columns(mirror: Mirror) -> None:
    shards = start_shards(mirror)
    for number, shard in enumerate(shards):
        mirror.write(f"ALTER TABLE {shard} ADD COLUMN tax INT NOT NULL DEFAULT 7 AFTER id")
        mirror.write(*(f"INSERT {each} (id, n) VALUES ({10 + number}, 1)" for each in shards))
        mirror.write(f"UPDATE {shard} SET tax = 8 WHERE id = 2")
        mirror.expect_merged(f"after ADD COLUMN on {shard}", "orders", shards)


def shard_names(mirror: Mirror) -> None:
    mirror.write(*ITEMS)
    mirror.start(shard_name="east")
    mirror.refusal(mirror.creation(job="other"), "shard_name")
    mirror.start(job="other", shard_name="west")
    for when in ["after the copy", "after a delete"]:
        for prefix in ["east/", "west/"]:
            mirror.expect_merged(when, "items", [f"{mirror.name}.items"], prefix)
        mirror.write("DELETE FROM items LIMIT 1")


def new_tables(mirror: Mirror) -> None:
    mirror.write(*ITEMS)
    mirror.start()
    mirror.expect_equal("after the copy", "items")
    mirror.write("CREATE TABLE later (id INT PRIMARY KEY)", "INSERT later VALUES (1)", "UPDATE items SET n = 0")
    mirror.write("CREATE TABLE twin LIKE items", "INSERT twin SELECT * FROM items")
    mirror.write("CREATE TABLE picked AS SELECT n, note FROM items", "INSERT picked VALUES (0, '1')")
    mirror.expect_equal("after they were made", "later", "twin", "picked", "items")
    mirror.write("INSERT later VALUES (2)", "DELETE FROM twin LIMIT 1", "DELETE FROM picked LIMIT 1")
    mirror.expect_equal("after writes", "later", "twin", "picked")


def created_if_missing(mirror: Mirror) -> None:
    create = ITEMS[0].replace("TABLE", "TABLE IF NOT EXISTS")
    mirror.write(*ITEMS)
    mirror.start()
    mirror.expect_equal("after the copy", "items")
    loaded = int(mirror.job()["LOADED_ROWS"])
    mirror.write(create, "INSERT items VALUES (7, 7, '')")
    mirror.expect_equal("after a statement that made nothing", "items")
    loaded = int(mirror.job()["LOADED_ROWS"]) - loaded
    expect(loaded == 1, f"one row was written, but {loaded} were loaded")
    mirror.write("CREATE TABLE IF NOT EXISTS later (id INT)", "INSERT later VALUES (1)")
    mirror.expect_equal("after it was made", "later")
    mirror.steer("PAUSE")
    mirror.write("DROP TABLE items", create, "INSERT items VALUES (8, 8, '')")
    mirror.steer("RESUME")
    mirror.expect_equal("after it was made anew", "items")


def added_columns(mirror: Mirror) -> None:
    mirror.write(*ITEMS, "CREATE TABLE log AS SELECT * FROM items")
    mirror.start()
    mirror.expect_equal("after the copy", "items", "log")
    changes = {
        "ADD COLUMN a INT": True,
        "ADD b VARCHAR(9) DEFAULT 'it''s' AFTER id": True,
        "ADD c INT NOT NULL FIRST": True,
        "ADD d DECIMAL(6, 2) NOT NULL DEFAULT -1.5, ADD e ENUM('x', 'y') DEFAULT 'y' AFTER n": True,
        "ADD INDEX by_n (n)": True,
        "ADD f DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP": False,
        "ADD g ENUM('p', 'q') NOT NULL, ADD h DOUBLE DEFAULT 0.1": False,
        "MODIFY note VARCHAR(300) FIRST": False,
    }
    for number, (change, needs_no_copy) in enumerate(changes.items()):
        loaded = int(mirror.job()["LOADED_ROWS"])
        for table in ["items", "log"]:
            insert = f"INSERT {table} (id, n) VALUES ({10 + number}, 1)"
            mirror.write(insert, f"ALTER TABLE {table} {change}", f"UPDATE {table} SET n = n + 1 WHERE id = 2")
        mirror.expect_equal(f"after {change}", "items", "log")
        loaded = int(mirror.job()["LOADED_ROWS"]) - loaded
        expect(loaded <= 6 or not needs_no_copy, f"{change} needs no copy, but {loaded} rows were loaded")


def changes_while_paused(mirror: Mirror) -> None:
    """The job reads each statement when the source's table has long had another shape."""
    mirror.write(*ITEMS)
    mirror.start()
    mirror.expect_equal("after the copy", "items")
    mirror.steer("PAUSE")
    for number, change in enumerate(["ADD a INT DEFAULT 1 FIRST", "ADD b CHAR(3) AFTER id", "MODIFY a INT AFTER n"]):
        mirror.write(f"ALTER TABLE items {change}", f"INSERT items (id, n, a) VALUES ({10 + number}, 2, 3)")
    mirror.steer("RESUME")
    mirror.expect_equal("after RESUME", "items")


def copied_again(mirror: Mirror) -> None:
    mirror.write(*ITEMS)
    mirror.start()
    mirror.expect_equal("after the copy", "items")
    for statements in [
        ["TRUNCATE items"],
        [ITEMS[1], "TRUNCATE TABLE items", "INSERT items VALUES (7, 7, 'after')"],
        ["SET binlog_format = 'STATEMENT'", "UPDATE items SET n = n + 1"],
    ]:
        mirror.write(*statements)
        mirror.expect_equal(f"after {statements}", "items")


def swapped(mirror: Mirror) -> None:
    """As tools for online schema changes do it."""
    mirror.write(*ITEMS)
    mirror.start(f"FROM {mirror.name}.items")
    mirror.expect_equal("after the copy", "items")
    mirror.write("CREATE TABLE ghost LIKE items", "ALTER TABLE ghost ADD a INT FIRST")
    mirror.write("INSERT ghost SELECT 7, items.* FROM items WHERE id > 0", "RENAME TABLE items TO old, ghost TO items")
    mirror.write("DROP TABLE old", "UPDATE items SET a = 8 WHERE id = 2")
    mirror.expect_equal("after the swap", "items")


def pauses(mirror: Mirror) -> None:
    mirror.write(*ITEMS)
    mirror.start()
    mirror.expect_equal("after the copy", "items")
    for number, (word, statements) in enumerate(
        [
            ("`note`", ["ALTER TABLE items DROP COLUMN note"]),
            ("binlog_row_image", ["SET binlog_row_image = 'MINIMAL'", "UPDATE items SET n = 5"]),
            ("XA", ["XA START 'x'", "UPDATE items SET n = 6", "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'"]),
            ("`n`", ["ALTER TABLE items RENAME COLUMN n TO m"]),
        ]
    ):
        mirror.write(*statements)
        mirror.wait_for_state("PAUSED", word)
        mirror.write(f"INSERT items VALUES ({10 + number}, 1)")
        mirror.steer("RESUME")
        mirror.expect_equal(f"after {statements} and RESUME", "items")


def unfit_type(mirror: Mirror) -> None:
    mirror.write(*ITEMS)
    mirror.start()
    mirror.expect_equal("after the copy", "items")
    mirror.write("ALTER TABLE items MODIFY n VARCHAR(9)", "INSERT items VALUES (9, 'nine', '')")
    mirror.wait_for_state("PAUSED", "`n`", "drop the table")
    mirror.steer("RESUME")
    mirror.wait_for_state("PAUSED", "`n`", "drop the table")
    mirror.staffa.sql(f"DROP TABLE {mirror.name}.items")
    mirror.steer("RESUME")
    mirror.expect_equal("after it was dropped here", "items")


CHECKS: dict[str, Callable[[Mirror], None]] = {
    check.__name__: check
    for check in [
        keyless,
        key_changes,
        merged,
        merged_dropped,
        shard_columns,
        shard_names,
        new_tables,
        created_if_missing,
        added_columns,
        changes_while_paused,
        copied_again,
        swapped,
        pauses,
        unfit_type,
    ]
}
