//! Resource groups: who belongs to one, its queue, its memory and its share of the cores.

use std::thread::{JoinHandle, spawn};

use mysql_async::prelude::Queryable;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::client::{Client, SqlError};
use crate::process::wait_for;
use crate::server::{Server, Shape, in_each_shape};

in_each_shape!(a_group_bounds_its_queries_memory);

/// Holds its place until it is killed.
const SLEEPER: &str = "SELECT sleep(600) FROM n WHERE x = 0";
const SMALL: &str = "SELECT x FROM n WHERE x = 7";
const INTERRUPTED: u16 = 1317;

fn numbers(server: &Server, count: usize) -> Client {
    let mut client = server.new_database("test");
    client.run("CREATE TABLE n (x BIGINT)");
    server.ports.load("test", "n", "numbers", &(0..count).map(|x| format!("{x}\n")).collect::<String>());
    client
}

fn member(server: &Server, group: &str) -> Client {
    let mut client = server.ports.client_in("test");
    client.run(&format!("SET resource_group = '{group}', distributed_min_rows = 0, enable_small_queries = false"));
    client
}

/// A statement that runs on a thread of its own.
struct Pending {
    id: u32,
    outcome: JoinHandle<Result<usize, SqlError>>,
}

impl Pending {
    /// Returns once the process list shows the statement in this state and group.
    fn start(mut client: Client, sql: &'static str, watcher: &mut Client, state_and_group: &str) -> Self {
        let pending =
            Self { id: client.id(), outcome: spawn(move || client.try_run(sql).map(|reply| reply.rows.len())) };
        pending.await_state(watcher, state_and_group);
        pending
    }

    fn await_state(&self, watcher: &mut Client, expected: &str) {
        let query = format!("SELECT state, resource_group FROM information_schema.processlist WHERE id = {}", self.id);
        wait_for(expected, || (watcher.lines(&query) == [expected]).then_some(()));
    }

    fn kill(self, killer: &mut Client) {
        killer.run(&format!("KILL QUERY {}", self.id));
        assert_eq!(self.outcome.join().unwrap().unwrap_err().code, INTERRUPTED);
    }
}

#[track_caller]
fn assert_fails(client: &mut Client, sql: &str, message: &str) {
    let error = client.error(sql);
    assert!(error.message.contains(message), "{sql}: {error}");
}

#[test]
fn statements_over_the_limit_queue_in_order() {
    let server = Server::start(Shape::Alone);
    let admin = &mut numbers(&server, 10);
    admin.run("CREATE RESOURCE GROUP g WITH ('concurrency_limit' = '1', 'max_queue_size' = '3')");
    let counts = "SELECT running_query_num, waiting_query_num FROM information_schema.workload_groups";
    // By now this query's plan is cached, and it must queue all the same.
    let mut frequent = member(&server, "g");
    (0..3).for_each(|_| assert_eq!(frequent.lines(SMALL), ["7"]));

    let first = Pending::start(member(&server, "g"), SLEEPER, admin, "running g");
    let leaver = Pending::start(member(&server, "g"), "INSERT INTO n VALUES (7)", admin, "queued g");
    let second = Pending::start(member(&server, "g"), SLEEPER, admin, "queued g");
    let third = Pending::start(frequent, SMALL, admin, "queued g");
    let mut late = member(&server, "g");
    assert_fails(&mut late, SMALL, "resource group 'g' is full");
    assert_eq!(late.lines(counts), ["1 3"]);
    assert_eq!(admin.lines(SMALL), ["7"]);

    leaver.kill(admin);
    first.kill(admin);
    second.await_state(admin, "running g");
    assert_eq!(admin.lines(counts), ["1 1"]);
    admin.run("ALTER WORKLOAD GROUP g PROPERTIES ('queue_timeout' = '50')");
    assert_fails(&mut late, SMALL, "longer than the queue_timeout of resource group 'g' (50 ms)");
    admin.run("ALTER RESOURCE GROUP g WITH ('concurrency_limit' = '2')");
    assert_eq!(third.outcome.join().unwrap(), Ok(1));

    admin.run("ALTER WORKLOAD GROUP g PROPERTIES ('max_concurrency' = '1', 'queue_timeout' = '600000')");
    let last = Pending::start(late, SMALL, admin, "queued g");
    admin.run("DROP RESOURCE GROUP g");
    assert_eq!(last.outcome.join().unwrap(), Ok(1));
    second.kill(admin);
}

#[test]
fn the_heaviest_classifier_or_the_session_picks_the_group() {
    let mut server = Server::start(Shape::Alone);
    let mut client = numbers(&server, 10);
    // Such a group turns every statement away, and so names itself.
    let closed = "WITH ('max_concurrency' = '0', 'max_queue_size' = '0')";
    let group_of = |client: &mut Client, sql: &str| {
        client.try_run(sql).err().map(|error| error.message.split('\'').nth(1).unwrap().to_owned()).unwrap_or_default()
    };
    for (name, classifiers, of_read, of_write) in [
        ("others", "(user = 'ann'), (source_ip = '10.0.0.0/8'), (db = 'elsewhere'), (source_ip = '::1')", "", ""),
        ("writers", "(query_type IN ('insert'))", "", "writers"),
        ("local", "(user = 'root', source_ip = '127.0.0.0/8')", "local", "local"),
        ("near", "(user = 'root', source_ip = '127.0.0.1')", "near", "near"),
        ("wide", "(user = 'root', source_ip = '0.0.0.0/0')", "near", "near"),
        ("readers", "(db = 'elsewhere, test', query_type IN ('select'))", "readers", "near"),
    ] {
        client.run(&format!("CREATE RESOURCE GROUP {name} TO {classifiers} {closed}"));
        assert_eq!(group_of(&mut client, SMALL), of_read, "{name}");
        assert_eq!(group_of(&mut client, "DELETE FROM n WHERE x = 1"), of_write, "{name}");
        assert_eq!(client.lines("SELECT 1"), ["1"]);
    }
    server.restart();
    let mut client = server.ports.client();
    assert_eq!(group_of(&mut client, "EXPLAIN ANALYZE SELECT * FROM test.n"), "readers");
    assert_eq!(group_of(&mut client, "SELECT /*+ SET_VAR(resource_group = 'wide') */ * FROM test.n"), "wide");
    client.run("SET workload_group = others");
    assert_eq!(group_of(&mut client, "SELECT * FROM test.n"), "others");
    client.run("DROP WORKLOAD GROUP others");
    client.run("ALTER RESOURCE GROUP readers DROP ALL");
    assert_eq!(group_of(&mut client, "SELECT * FROM test.n"), "near");

    let shown = client.lines("SHOW RESOURCE GROUP near").remove(0);
    assert!(shown.ends_with("user=root, source_ip=127.0.0.1/32)"), "{shown}");
    let id = shown.split(['=', ',']).nth(1).unwrap();
    client.run(&format!("ALTER RESOURCE GROUP near DROP ({id})"));
    assert_eq!(group_of(&mut client, "SELECT * FROM test.n"), "local");
    client.run("ALTER RESOURCE GROUP wide ADD (db = 'test')");
    assert_eq!(group_of(&mut client, "CREATE TABLE test.m AS SELECT 1 a"), "wide");
}

#[test]
fn definitions_are_checked_and_shown() {
    let (_server, mut client) = Server::with_database(Shape::Alone);
    client.run("CREATE RESOURCE GROUP a WITH ('cpu_core_limit' = '4', 'mem_limit' = '0.07', 'type' = 'normal')");
    client.run(
        "CREATE WORKLOAD GROUP b PROPERTIES ('cpu_share' = '10', 'memory_limit' = '30%', 'max_concurrency' = '5')",
    );
    client.run("CREATE WORKLOAD GROUP IF NOT EXISTS b PROPERTIES ('cpu_share' = '11')");
    client.run("DROP RESOURCE GROUP IF EXISTS c");
    for (sql, message) in [
        ("CREATE RESOURCE GROUP a", "'a' already exists"),
        ("DROP RESOURCE GROUP c", "Unknown resource group 'c'"),
        ("SET resource_group = 'c'", "Unknown resource group 'c'"),
        ("ALTER RESOURCE GROUP a DROP (999)", "has no classifier 999"),
        ("ALTER RESOURCE GROUP a ADD (role = 'r')", "classifying by 'role' is not supported"),
        ("ALTER RESOURCE GROUP a ADD (source_ip = '10.0.0.0/33')", "is not an address"),
        (
            "ALTER RESOURCE GROUP a WITH ('cpu_weight' = '2', 'exclusive_cpu_cores' = '1')",
            "'exclusive_cpu_cores' = '1' is not",
        ),
        ("ALTER RESOURCE GROUP a WITH ('cpu_weight' = '0')", "from 1 to 10000"),
        ("ALTER RESOURCE GROUP a WITH ('mem_limit' = 'NaN%')", "above 0% and at most 100%"),
    ] {
        assert_fails(&mut client, sql, message);
    }
    let listed =
        "SELECT name, cpu_weight, cpu_share, memory_limit, max_concurrency FROM information_schema.workload_groups";
    assert_eq!(client.lines(listed), ["a 4 NULL 7% NULL", "b NULL 10 30% 5"]);
    assert_eq!(client.lines("SHOW RESOURCE GROUPS ALL").len(), 2);
    assert_eq!(client.lines("SHOW WORKLOAD GROUPS LIKE 'b'").len(), 1);
}

fn a_group_bounds_its_queries_memory(shape: Shape) {
    let server = Server::start(shape);
    let mut admin = numbers(&server, 100_000);
    let hungry = "SELECT count(*) FROM (SELECT concat('key number ', x) FROM n GROUP BY 1) groups";
    admin.run("CREATE RESOURCE GROUP g WITH ('mem_limit' = '0.0001%')");
    let mut client = member(&server, "g");
    assert_fails(&mut client, hungry, "mem_limit of resource group 'g'");
    assert_eq!(admin.lines(hungry), ["100000"]);
    admin.run("ALTER RESOURCE GROUP g WITH ('mem_limit' = '50%', 'big_query_mem_limit' = '50000')");
    assert_fails(&mut client, hungry, "big_query_mem_limit of resource group 'g'");
    admin.run("ALTER RESOURCE GROUP g WITH ('big_query_mem_limit' = '0')");
    assert_eq!(client.lines(hungry), ["100000"]);
}

/// With equal shares the light group's query would end first, since it starts first and has a quarter of the work.
#[test]
fn the_heavier_group_gets_a_backends_cores() {
    const ENDLESS: &str = "SELECT count(*) FROM n a, n b, n c WHERE (a.x * b.x + c.x) % 1000003 = 7";
    const SHORT: &str = "SELECT count(*) FROM n a, n b WHERE a.x < 500 AND (a.x * b.x) % 1000003 = 7";
    const LONG: &str = "SELECT count(*) FROM n a, n b WHERE (a.x * b.x) % 1000003 = 7";
    let server = Server::cluster(1, 1);
    let admin = &mut numbers(&server, 2000);
    admin.run("CREATE WORKLOAD GROUP light PROPERTIES ('cpu_share' = '1')");
    admin.run("CREATE WORKLOAD GROUP heavy PROPERTIES ('cpu_share' = '10000')");
    let threads = std::thread::available_parallelism().unwrap().get() + 1;
    let hogs: Vec<_> =
        (0..threads).map(|_| Pending::start(member(&server, "heavy"), ENDLESS, admin, "running heavy")).collect();
    // The backend has had the hogs for as long as this takes.
    member(&server, "heavy").run(SHORT);

    let light = Pending::start(member(&server, "light"), SHORT, admin, "running light");
    member(&server, "heavy").run(LONG);
    assert!(!light.outcome.is_finished());
    hogs.into_iter().for_each(|hog| hog.kill(admin));
    assert_eq!(light.outcome.join().unwrap(), Ok(1));
}

#[test]
fn a_thousand_connections_are_served_at_once() {
    let server = Server::start(Shape::Alone);
    let mut client = numbers(&server, 10);
    // For this side of the sockets.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let answers = client.driver(async |first| {
        let mut connections = Vec::new();
        for _ in 0..1000 {
            connections.push(mysql_async::Conn::new(first.opts().clone()).await?);
        }
        let mut queries = tokio::task::JoinSet::new();
        for mut connection in connections {
            queries.spawn(async move { connection.query_first::<i64, _>("SELECT x FROM test.n WHERE x = 7").await });
        }
        queries.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()
    });
    assert_eq!(answers.unwrap(), [Some(7); 1000]);
}
