//! Clusters that form, change and lose nodes.

mod joining;
mod leaving;
mod recovery;
mod trust;

use std::collections::BTreeMap;

use mysql_async::Row;
use mysql_async::prelude::Queryable;

use crate::client::Client;
use crate::process::wait_for;

const ROWS: usize = 600;

/// Makes the table `name` with six buckets, and the numbers up to `ROWS` in it.
fn fill(client: &mut Client, name: &str, properties: &str) {
    client.run(&format!("CREATE TABLE {name} (n INT) DISTRIBUTED BY HASH(n) BUCKETS 6 {properties}"));
    let rows: Vec<String> = (0..ROWS).map(|n| format!("({n})")).collect();
    client.run(&format!("INSERT INTO {name} VALUES {}", rows.join(", ")));
}

const ONE_REPLICA: &str = "PROPERTIES ('replication_num' = '1')";

#[track_caller]
fn assert_whole(client: &mut Client, table: &str) {
    let expected = format!("{ROWS} {}", (0..ROWS).sum::<usize>());
    assert_eq!(client.lines(&format!("SELECT count(*), sum(n) FROM {table}")), [expected]);
}

/// Each row's cells by the names of their columns. NULL is empty.
#[track_caller]
fn listing(client: &mut Client, sql: &str) -> Vec<BTreeMap<String, String>> {
    let rows: Vec<Row> = client.driver(async |connection| connection.query(sql).await).unwrap();
    let cells = |row: &Row| {
        let cell = |index| row.get::<Option<String>, _>(index).flatten().unwrap_or_default();
        row.columns_ref().iter().enumerate().map(|(index, column)| (column.name_str().into(), cell(index))).collect()
    };
    rows.iter().map(cells).collect()
}

/// Waits until a column of a listing has these values, in any order.
fn await_column(client: &mut Client, sql: &str, column: &str, expected: &[&str]) {
    let mut expected = expected.to_vec();
    expected.sort_unstable();
    wait_for(&format!("{column} of {sql} to be {expected:?}"), || {
        let mut values: Vec<String> = listing(client, sql).into_iter().map(|row| row[column].clone()).collect();
        values.sort();
        (values == expected).then_some(())
    });
}

/// Waits until the table has so many replicas in all, each of them healthy.
fn await_replicas(client: &mut Client, table: &str, count: usize) {
    let sql = format!("SELECT state FROM information_schema.replicas WHERE table_name = '{table}'");
    await_column(client, &sql, "state", &vec!["OK"; count]);
}

fn await_three_voters(client: &mut Client) {
    await_column(client, "SHOW FRONTENDS", "Role", &["LEADER", "FOLLOWER", "FOLLOWER"]);
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} does not say {part:?}");
}
