//! Statements that are cut short, overtaken or left unread.

use std::time::Duration;

use mysql_async::prelude::Queryable;

use crate::client::Client;
use crate::process::wait_for;
use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(
    a_table_made_from_a_query_is_unseen_until_it_is_full,
    a_query_that_nobody_reads_ends_at_its_timeout,
    an_update_runs_again_as_often_as_ddl_overtakes_it,
    compaction_is_a_write,
);

fn is_running(client: &mut Client, text: &str) -> bool {
    client.lines("SHOW FULL PROCESSLIST").iter().any(|line| line.contains(text))
}

fn a_table_made_from_a_query_is_unseen_until_it_is_full(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    let mut slow = server.ports.client_in("test");
    let kill = format!("KILL QUERY {}", slow.id());
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(slow.error("CREATE TABLE t AS SELECT sleep(200) AS x").code, 1317));
        wait_for("the statement runs", || is_running(&mut client, "sleep(200)").then_some(()));
        client.run("CREATE TABLE IF NOT EXISTS t AS SELECT 7 AS x");
        client.run(&kill);
    });
    client.run("CREATE TABLE IF NOT EXISTS t AS SELECT 8 AS x");
    assert_eq!(client.error("CREATE TABLE t AS SELECT 9 AS x").code, 1050);
    assert_eq!(client.lines("SELECT * FROM t"), ["7"]);
}

fn a_query_that_nobody_reads_ends_at_its_timeout(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE n (x BIGINT)");
    server.ports.load("test", "n", "numbers", &(0..10_000).map(|x| format!("{x}\n")).collect::<String>());
    let mut idle = server.ports.client_in("test");
    idle.run("SET query_timeout = 3");
    let sql = "SELECT a.x, repeat('unread', 500) FROM n a, n b";
    idle.driver(async |connection| connection.query_iter(sql).await.map(drop)).unwrap();
    wait_for("the query ends", || (!is_running(&mut client, "unread")).then_some(()));
}

fn an_update_runs_again_as_often_as_ddl_overtakes_it(shape: Shape) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (k INT, v INT)");
    client.run("INSERT INTO t VALUES (1, 1)");
    let mut updater = server.ports.client_in("test");
    std::thread::scope(|scope| {
        scope.spawn(|| updater.run("UPDATE t SET v = v + 1 WHERE sleep(1) IS NOT NULL"));
        for column in 0..8 {
            // Only spreads the changes over the reruns. The test holds however they fall.
            std::thread::sleep(Duration::from_millis(200));
            client.run(&format!("ALTER TABLE t ADD COLUMN c{column} INT"));
        }
    });
    assert_eq!(client.lines("SELECT v FROM t"), ["2"]);
}

fn compaction_is_a_write(shape: Shape) {
    let (_server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE t (k INT)");
    client.run("SET TRANSACTION READ ONLY");
    assert!(client.error("ALTER TABLE t COMPACT").message.contains("READ ONLY"));
}
