//! `ALTER TABLE` on columns and names.

use std::time::Duration;

use staffa_common::Value;

use crate::Server;

#[tokio::test]
async fn a_column_that_is_added_again_is_a_new_column() {
    let server = Server::start().await;
    let last = || server.table("t").definition.schema.columns.last().unwrap().clone();
    server.run("CREATE TABLE t (id INT)").await;
    server.run("ALTER TABLE t ADD COLUMN tag VARCHAR(8) DEFAULT 'old'").await;
    let old = last();
    server.run("ALTER TABLE t DROP COLUMN tag").await;
    server.run("ALTER TABLE t ADD COLUMN tag VARCHAR(8) DEFAULT 'new'").await;
    assert!(last().id > old.id);
    assert_eq!((old.backfill, last().backfill), (Value::text("old"), Value::text("new")));

    server.clock.advance(Duration::from_secs(90));
    server.run("ALTER TABLE t ADD COLUMN at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP").await;
    assert_eq!(last().backfill, Value::Int(90_000_000));
    assert_eq!(server.show("SHOW ALTER TABLE COLUMN", "TableName, State"), ["t|FINISHED"]);
}

#[tokio::test]
async fn the_sort_key_keeps_only_what_stored_rows_are_sorted_by() {
    let server = Server::start().await;
    server.run("CREATE TABLE t (a INT, b INT, c INT)").await;
    server.run("ALTER TABLE t ADD COLUMN x INT AFTER a, RENAME COLUMN c TO z, ADD (y INT, w INT)").await;
    assert_eq!(server.show("DESC t", "Field"), ["a", "x", "b", "z", "y", "w"]);
    assert!(
        server.round_trip("t").await.ends_with("KEY(`a`)\nDISTRIBUTED BY RANDOM BUCKETS 1\nORDER BY(`a`, `b`, `z`)")
    );
    server.run("ALTER TABLE t DROP COLUMN b").await;
    assert!(server.round_trip("t").await.ends_with("KEY(`a`)\nDISTRIBUTED BY RANDOM BUCKETS 1"));
    server.run("ALTER TABLE t DROP a").await;
    assert!(server.round_trip("t").await.ends_with("ORDER BY()"));
}

#[tokio::test]
async fn changes_that_would_break_the_table_change_nothing() {
    let server = Server::start().await;
    server
        .run("CREATE TABLE u (k INT, s INT, v INT) UNIQUE KEY (k) PROPERTIES ('function_column.sequence_col' = 's')")
        .await;
    server.run("CREATE TABLE t (p INT, b INT) PARTITION BY (p) DISTRIBUTED BY HASH (b)").await;
    server.run("CREATE TABLE a (k INT, v INT SUM)").await;
    server.run("CREATE TABLE one (k INT)").await;
    let version = server.catalog.current().definitions_version;
    for (change, message) in [
        ("u DROP COLUMN v, DROP COLUMN k", "it is in the key"),
        ("u DROP COLUMN s", "it is the sequence column"),
        ("t DROP COLUMN p", "it is a partition column"),
        ("t DROP COLUMN b", "it is a bucket column"),
        ("one DROP COLUMN k", "only column"),
        ("u DROP COLUMN z", "Unknown column 'z'"),
        ("u ADD COLUMN V INT", "Duplicate column name 'V'"),
        ("u RENAME COLUMN v s", "Duplicate column name 's'"),
        ("u ADD COLUMN z INT NOT NULL", "need a DEFAULT"),
        ("u ADD COLUMN z INT FIRST", "must come after the key columns"),
        ("u ADD COLUMN z INT KEY", "adding a key column is not supported"),
        ("a ADD COLUMN z INT", "needs an aggregate"),
        ("u RENAME e.u", "another database"),
        ("u SET ('partition_live_number' = '3')", "not supported"),
    ] {
        server.refuses(&format!("ALTER TABLE {change}"), message).await;
    }
    assert_eq!(server.catalog.current().definitions_version, version);
    server.run("ALTER TABLE u RENAME COLUMN s TO seq").await;
    server.run("ALTER TABLE u RENAME w").await;
    assert!(server.round_trip("w").await.contains(r#"sequence_col" = "seq""#));
}

#[tokio::test]
async fn changes_made_at_once_all_land() {
    let server = Server::start().await;
    server.run("CREATE TABLE t (a INT)").await;
    tokio::join!(server.run("ALTER TABLE t ADD b INT"), server.run("ALTER TABLE t ADD c INT"));
    assert_eq!(server.show("DESC t", "Field"), ["a", "b", "c"]);
}
