//! `KILL` and `query_timeout` stop a query that is waiting and one that is computing.

use std::sync::mpsc;
use std::time::Duration;

use crate::client::{CONNECTION_LOST, Client, SqlError};
use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(
    kill_query_ends_the_query_and_keeps_the_connection,
    kill_connection_closes_it,
    query_timeout_ends_the_query_and_keeps_the_connection,
);

const LONG_QUERIES: [&str; 2] =
    ["SELECT sleep(60)", "SELECT count(*) FROM n a, n b, n c WHERE (a.x * b.x + c.x) % 1000003 = 7"];

/// Gives `check` each long query with a new client, with fast paths on and off.
fn for_each_long_query(shape: Shape, check: impl Fn(&Server, &mut Client, &str)) {
    let (server, mut client) = Server::with_database(shape);
    client.run("CREATE TABLE n (x BIGINT)");
    server.ports.load("test", "n", "numbers", &(0..10_000).map(|x| format!("{x}\n")).collect::<String>());
    for fast in [true, false] {
        for sql in LONG_QUERIES {
            let mut victim = server.ports.client_in("test");
            victim.run(&format!(
                "SET enable_fast_paths = {fast}, distributed_min_rows = 0, enable_small_queries = false"
            ));
            check(&server, &mut victim, sql);
            assert_eq!(client.lines("SELECT count(*) FROM n"), ["10000"]);
        }
    }
}

/// Repeats `kill` until the query ends, since one that arrives before the query does nothing.
fn killed(server: &Server, victim: &mut Client, sql: &str, kill: &str) -> SqlError {
    let (kill, mut killer) = (format!("{kill} {}", victim.id()), server.ports.client());
    let (finished, waiting) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while waiting.recv_timeout(Duration::from_millis(500)) == Err(mpsc::RecvTimeoutError::Timeout) {
                // The victim may have gone since the last try.
                assert!(matches!(killer.try_run(&kill), Ok(_) | Err(SqlError { code: 1094, .. })));
            }
        });
        let _finished = finished;
        victim.error(sql)
    })
}

fn kill_query_ends_the_query_and_keeps_the_connection(shape: Shape) {
    for_each_long_query(shape, |server, victim, sql| {
        assert_eq!(killed(server, victim, sql, "KILL QUERY").code, 1317, "{sql}");
        server.ports.client().run(&format!("KILL QUERY {}", victim.id()));
        assert_eq!(victim.lines("SELECT max(x) FROM n"), ["9999"]);
    });
}

fn kill_connection_closes_it(shape: Shape) {
    for_each_long_query(shape, |server, victim, sql| {
        let error = killed(server, victim, sql, "KILL CONNECTION");
        assert!(matches!(error.code, 1317 | CONNECTION_LOST), "{error}");
        assert_eq!(victim.error("SELECT 1").code, CONNECTION_LOST);
        assert_eq!(server.ports.client().error("KILL 999999").code, 1094);
    });
}

fn query_timeout_ends_the_query_and_keeps_the_connection(shape: Shape) {
    for_each_long_query(shape, |_, victim, sql| {
        victim.run("SET query_timeout = 1");
        assert_eq!(victim.error(sql).code, 3024, "{sql}");
        victim.run("SET query_timeout = 300");
        assert_eq!(victim.lines("SELECT max(x) FROM n"), ["9999"]);
    });
}
