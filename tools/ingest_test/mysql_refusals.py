"""What a sync refuses, and what it keeps to itself."""

from collections.abc import Callable
from dataclasses import replace

from ingest_test.mysql_mirror import Mirror
from ingest_test.mysql_server import PASSWORD, PRIVILEGES, Source
from local_cluster import expect
from local_cluster.node import LOOPBACK, free_port

ITEMS = ["CREATE TABLE items (id INT PRIMARY KEY)", "INSERT items VALUES (1)"]


def refusals(mirror: Mirror) -> None:
    name = mirror.name
    mirror.write(*ITEMS, "CREATE TABLE heap (id INT) ENGINE = MyISAM")
    items, closed = f"FROM {name}.items", f"{LOOPBACK}:{free_port()}"
    mirror.refusal(mirror.creation(items, password=f"not-{PASSWORD}"), "Access denied")
    mirror.refusal(mirror.creation(items, host=closed), closed)
    mirror.refusal(mirror.creation(items, pasword=PASSWORD), "pasword")
    mirror.refusal(mirror.creation(items, ssl_mode="maybe"), "ssl_mode")
    mirror.refusal(mirror.creation(f"FROM {name}.missing"), "missing")
    mirror.refusal(mirror.creation(f"FROM {name}.heap"), "heap", "InnoDB")
    if mirror.source.flavor.is_mariadb:
        mirror.write("CREATE TABLE ids (id UUID)")
        mirror.refusal(mirror.creation(f"FROM {name}.ids"), "uuid")
    for setting, unfit, fit in [("binlog_format", "MIXED", "ROW"), ("binlog_row_image", "MINIMAL", "FULL")]:
        mirror.write(f"SET GLOBAL {setting} = '{unfit}'")
        try:
            mirror.refusal(mirror.creation(items), setting)
        finally:
            mirror.write(f"SET GLOBAL {setting} = '{fit}'")
    left = mirror.staffa.sql(f"SHOW TABLES FROM {name}") + mirror.staffa.sql(f"SHOW ALL SYNC FROM {name}")
    expect(not left, f"refused statements left {left}")

    mirror.staffa.sql(f"CREATE TABLE {name}.items (id INT, PRIMARY KEY (id))")
    mirror.staffa.sql(f"INSERT INTO {name}.items VALUES (5)")
    mirror.refusal(mirror.creation(items), "has rows")
    mirror.staffa.sql(f"TRUNCATE TABLE {name}.items")
    mirror.start(items)
    mirror.expect_equal("in a table that was made first", "items")
    mirror.refusal(mirror.creation(f"{items} INTO other"), "job")
    mirror.refusal(f"ALTER SYNC {name}.job COPY TABLE missing", "missing")


def silent_replica(shared: Mirror) -> None:
    flavor, folder = shared.source.flavor, shared.trial.folder
    setting = "log_slave_updates" if flavor.is_mariadb else "log_replica_updates"
    with (
        Source(flavor, folder / "loud") as primary,
        Source(flavor, folder / "silent", [f"--{setting}=OFF"]) as source,
        replace(shared, source=source, name="silent") as mirror,
    ):
        mirror.write(*ITEMS)
        mirror.start()
        mirror.expect_equal("while the source is no replica", "items")
        source.replicate(primary)
        mirror.refusal(mirror.creation(f"FROM {mirror.name}.items INTO other", job="other"), setting)
        mirror.steer("PAUSE")
        mirror.steer("RESUME")
        mirror.wait_for_state("PAUSED", setting)


def binlog_filters(shared: Mirror) -> None:
    for setting, listed in [("binlog_do_db", "kept_binlog_do_db"), ("binlog_ignore_db", "unlogged")]:
        with (
            Source(shared.source.flavor, shared.trial.folder / setting, [f"--{setting}={listed}"]) as source,
            replace(shared, source=source, name=f"kept_{setting}") as mirror,
        ):
            mirror.write(*ITEMS, "CREATE DATABASE unlogged", "USE unlogged", *ITEMS)
            mirror.refusal(mirror.creation("FROM `unlog*`.items"), setting, "unlogged")
            mirror.start()
            mirror.expect_equal("after the copy", "items")
            mirror.write("INSERT items VALUES (2)")
            mirror.expect_equal("after a change", "items")


def cascades(mirror: Mirror) -> None:
    mirror.write(*ITEMS)
    for table, rule in {"parts": "ON DELETE CASCADE", "notes": "ON UPDATE SET NULL", "plain": ""}.items():
        create = f"CREATE TABLE {table} (id INT, FOREIGN KEY (id) REFERENCES items (id) {rule})"
        mirror.write(create, f"INSERT {table} VALUES (1)")
    for table in ["parts", "notes"]:
        mirror.refusal(mirror.creation(f"FROM {mirror.name}.{table}"), table, "ignore_cascades")
    mirror.start(f"FROM {mirror.name}.plain", job="other")
    mirror.start(f"FROM {mirror.name}.parts", ignore_cascades="true")
    mirror.expect_equal("after the copy", "plain", "parts")


def large_value(mirror: Mirror) -> None:
    mirror.write("CREATE TABLE files (id INT PRIMARY KEY, body LONGBLOB)", "INSERT files VALUES (1, 'small')")
    mirror.start()
    mirror.expect_equal("after the copy", "files")
    mirror.write(f"INSERT files VALUES (2, REPEAT('x', {2**20}))")
    mirror.expect_equal("with a value of 1 MiB", "files")
    mirror.write(f"INSERT files VALUES (3, REPEAT('x', {2**20 + 1}))")
    mirror.wait_for_state("PAUSED", "body")
    mirror.write("UPDATE files SET body = 'mended' WHERE id = 3")
    mirror.steer("RESUME")
    mirror.expect_equal("after the value was mended", "files")


def tls(mirror: Mirror) -> None:
    """MySQL makes itself an authority and a certificate that names no host. MariaDB has none."""
    mirror.write(*ITEMS)
    if mirror.source.flavor.is_mariadb:
        mirror.refusal(mirror.creation(ssl_mode="required"), mirror.source.address)
        return
    mirror.write(f"CREATE USER tls IDENTIFIED BY '{PASSWORD}' REQUIRE SSL", f"GRANT {PRIVILEGES} ON *.* TO tls")
    authority = (mirror.source.data / "ca.pem").read_text()
    mirror.refusal(mirror.creation(user="tls"), "Access denied")
    mirror.refusal(mirror.creation(user="tls", ssl_mode="verify_ca"), "verify_identity")
    mirror.refusal(mirror.creation(user="tls", ssl_mode="verify_identity"), "certificate")
    mirror.refusal(mirror.creation(user="tls", ssl_ca_pem=authority), "certificate")
    mirror.start(user="tls", ssl_mode="required")
    mirror.expect_equal("after the copy", "items")
    mirror.write("INSERT items VALUES (2)")
    mirror.expect_equal("after a change", "items")


def passwords(mirror: Mirror) -> None:
    changed = f"new-{PASSWORD}"
    mirror.write(*ITEMS, f"CREATE USER rotated IDENTIFIED BY '{PASSWORD}'", f"GRANT {PRIVILEGES} ON *.* TO rotated")
    mirror.start(user="rotated")
    mirror.expect_equal("after the copy", "items")
    mirror.steer("PAUSE")
    mirror.write(f"ALTER USER rotated IDENTIFIED BY '{changed}'", "INSERT items VALUES (2)")
    mirror.steer("RESUME")
    mirror.wait_for_state("UNSTABLE", "Access denied")
    expect_no_password(mirror)
    mirror.steer("ALTER", f'FROM MYSQL ("password" = "{changed}")')
    mirror.expect_equal("with the new password", "items")
    expect_no_password(mirror)


def expect_no_password(mirror: Mirror) -> None:
    listings = [f"SHOW ALL SYNC FROM {mirror.name}", "SHOW FULL PROCESSLIST"]
    tables = mirror.staffa.rows("SHOW TABLES FROM information_schema")
    for query in listings + [f"SELECT * FROM information_schema.`{table}`" for (table,) in tables]:
        expect(PASSWORD not in str(mirror.staffa.sql(query)), f"{query} shows the password")
    for node in mirror.staffa.nodes:
        expect(PASSWORD not in node.log.read_text(), f"the log of {node} holds the password")


CHECKS: dict[str, Callable[[Mirror], None]] = {
    check.__name__: check for check in [refusals, silent_replica, binlog_filters, cascades, large_value, tls, passwords]
}
