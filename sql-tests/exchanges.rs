//! Queries spread over three backends: which rows move, and that the answers are those of stock operators.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::client::Client;
use crate::process::wait_for;
use crate::server::Server;

/// Each table's rows, layout and properties. With one replica, a join is local only if the catalog makes it so.
const TABLES: [(&str, usize, &str, &str); 4] = [
    ("orders", 3000, "HASH(id) BUCKETS 6", ", 'colocate_with' = 'sales'"),
    ("items", 6000, "HASH(id) BUCKETS 6", ", 'colocate_with' = 'sales'"),
    ("visits", 5000, "RANDOM BUCKETS 3", ""),
    ("shops", 20, "HASH(name) BUCKETS 4", ""),
];
/// `sparse` makes Bloom filters, `mixed` does so on only some backends, and `wide` passes 64 bits on only some.
const KEYS: [&str; 7] = ["id", "small", "sparse", "mixed", "wide", "name", "ratio"];

fn shop() -> (Server, Client) {
    let server = Server::cluster(1, 3);
    let (mut client, mut random) = (server.new_database("test"), StdRng::seed_from_u64(1));
    for (table, rows, layout, more) in TABLES {
        client.run(&format!(
            "CREATE TABLE {table} (id INT, small BIGINT, sparse BIGINT, mixed BIGINT, wide LARGEINT, name STRING, \
             ratio DOUBLE, price DECIMAL(38, 2)) DISTRIBUTED BY {layout} PROPERTIES ('replication_num' = '1'{more})"
        ));
        let mut row = |index: usize| {
            let mut cell = |text: &dyn Fn(i128) -> String| match random.random_range(-40..4000) {
                ..0 => "\\N".to_owned(),
                value => text(value),
            };
            let rare = |value: i128, large: i128| (if index == 7 { large } else { value }).to_string();
            let cells = [
                cell(&|value| value.to_string()),
                cell(&|value| (value - 2000).to_string()),
                cell(&|value| (value << 40).to_string()),
                cell(&|value| rare(value, 1 << 60)),
                cell(&|value| rare(value, 1 << 100)),
                cell(&|value| format!("a name that is not inlined {value}")),
                cell(&|value| format!("{value}.5")),
                cell(&|value| format!("{value}{}.25", "0".repeat(index % 3 * 11))),
            ];
            cells.join("\t") + "\n"
        };
        // Each load of a randomly distributed table goes to one bucket.
        for load in 0..3 {
            server.ports.load(
                "test",
                table,
                &format!("{table}{load}"),
                &(0..rows / 3).map(&mut row).collect::<String>(),
            );
        }
    }
    client.run("SET distributed_min_rows = 0, enable_small_queries = false");
    (server, client)
}

/// The lines of a plan that say where it runs.
fn moves(client: &mut Client, sql: &str) -> String {
    let lines = client.lines(&format!("EXPLAIN {sql}"));
    let is_move = |line: &&str| ["On ", "Gather", "Broadcast", "Shuffle"].iter().any(|word| line.starts_with(word));
    lines.iter().map(|line| line.trim()).filter(is_move).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_fewest_rows_move() {
    let (_server, mut client) = shop();
    for (sql, expected) in [
        ("SELECT sum(small) FROM items WHERE id = 5", "On 1 backend"),
        ("SELECT o.name FROM orders o JOIN items i USING (id) WHERE o.id = 5 AND i.id = 5", "On 1 backend"),
        ("SELECT name FROM items", "On 3 backends"),
        ("SELECT id, sum(small) FROM items GROUP BY id", "On 3 backends"),
        ("SELECT name, sum(small) FROM items GROUP BY name", "On 3 backends, Shuffle by name"),
        ("SELECT name FROM items ORDER BY small LIMIT 3", "On 3 backends, Gather"),
        ("SELECT o.name, i.name FROM orders o FULL JOIN items i USING (id)", "On 3 backends"),
        ("SELECT s.name, i.name FROM items i JOIN shops s USING (small)", "On 3 backends, Broadcast"),
        ("SELECT v.name, i.name FROM items i JOIN visits v USING (id)", "On 3 backends, Shuffle by id"),
        ("SELECT v.id FROM items i JOIN visits v USING (name)", "On 3 backends, Shuffle by name, Shuffle by name"),
    ] {
        assert_eq!(moves(&mut client, sql), expected, "{sql}");
    }
}

#[test]
fn a_joins_filter_reaches_scans_on_other_backends() {
    let (_server, mut client) = shop();
    // The kept side is held, so it cannot be broadcast.
    let sql = "SELECT s.id, v.id FROM shops s LEFT JOIN visits v ON s.small = v.small";
    assert_eq!(moves(&mut client, sql), "On 3 backends, Shuffle by small, Shuffle by small");
    let matches = client.lines("SELECT count(*) FROM visits WHERE small IN (SELECT small FROM shops)").remove(0);
    let plan = client.lines(&format!("EXPLAIN ANALYZE {sql}"));
    let rows = plan.iter().find_map(|line| line.split_once("Scan test.visits [rows=")?.1.split_once(' ')).unwrap().0;
    let nulls = client.lines("SELECT count(*) FROM visits WHERE small IS NULL").remove(0);
    let [rows, matches, nulls] = [rows, &matches, &nulls].map(|count| count.parse::<usize>().unwrap());
    assert!((matches..=matches + nulls).contains(&rows), "{plan:#?}");
}

#[test]
fn answers_are_those_of_stock_operators() {
    let (server, mut spread) = shop();
    let (mut stock, mut random) = (server.ports.client_in("test"), StdRng::seed_from_u64(2));
    stock.run("SET enable_fast_paths = false");
    let mut queries = Vec::new();
    for key in KEYS {
        for kind in ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"] {
            let [a, b, c] = [(); 3].map(|()| TABLES[random.random_range(0..TABLES.len())].0);
            let other = KEYS[random.random_range(0..KEYS.len())];
            let shown = if kind.contains(' ') { "a" } else { "b" };
            queries.push(format!(
                "SELECT {shown}.{key}, count(*), sum(a.small), min(c.name) FROM {a} a {kind} JOIN {b} b \
                 ON a.{key} = b.{key} AND b.small < 0 LEFT JOIN {c} c ON c.{other} = a.{other} GROUP BY 1"
            ));
        }
        queries.extend([
            format!(
                "SELECT {key}, avg(price), sum(wide), avg(small), round(var_samp(ratio), 2) FROM visits GROUP BY 1"
            ),
            format!("SELECT count(DISTINCT {key}), sum(price), avg(wide), round(stddev(ratio), 6) FROM items"),
            format!("SELECT id FROM items WHERE {key} NOT IN (SELECT {key} FROM visits WHERE {key} IS NOT NULL)"),
            format!("SELECT id, rank() OVER (PARTITION BY {key} ORDER BY small) r FROM visits QUALIFY r <= 1"),
            format!("SELECT count(*) FROM (SELECT a.id FROM visits a RIGHT JOIN orders b USING ({key}) LIMIT 9) few"),
        ]);
    }
    for sql in queries {
        let [mut ours, mut theirs] = [&mut spread, &mut stock].map(|client| client.lines(&sql));
        ours.sort();
        theirs.sort();
        assert!(ours == theirs, "{sql}: {:?}", ours.iter().zip(&theirs).find(|(own, other)| own != other));
    }
}

#[test]
fn a_sum_may_overflow_on_one_backend_if_the_total_fits() {
    let server = Server::cluster(1, 3);
    let mut client = server.new_database("test");
    client.run("CREATE TABLE t (side INT, n LARGEINT) DISTRIBUTED BY HASH(side) BUCKETS 6");
    let rows = (0..48).map(|row| format!("({}, {})", row % 24, if row % 24 < 12 { i128::MAX } else { -i128::MAX }));
    client.run(&format!("INSERT INTO t VALUES {}, (0, 5)", rows.collect::<Vec<_>>().join(", ")));
    client.run("SET distributed_min_rows = 0, enable_small_queries = false");
    assert_eq!(client.lines("SELECT sum(n) FROM t"), ["5"]);
    assert!(client.error("SELECT sum(n) FROM t WHERE side < 13").message.contains("overflow"));
}

#[test]
fn a_query_that_fails_or_times_out_frees_every_backend() {
    let (server, mut client) = shop();
    let error = client.error("SELECT name, max(mixed * 1024) FROM items GROUP BY name");
    assert!(error.message.to_lowercase().contains("overflow"), "{error}");
    client.run("SET query_timeout = 1");
    assert_eq!(client.error("SELECT count(*) FROM items a, items b, items c WHERE a.id + b.id = c.id - 1").code, 3024);
    for backend in &server.backends {
        wait_for("a backend to rest", || {
            let before = backend.process.processor_ticks();
            std::thread::sleep(std::time::Duration::from_millis(500));
            (backend.process.processor_ticks() - before < 3).then_some(())
        });
    }
}

#[test]
fn the_replicas_of_a_lone_bucket_share_its_scan() {
    let server = Server::cluster(1, 3);
    let mut client = server.new_database("test");
    client.run("CREATE TABLE t (n INT) DISTRIBUTED BY HASH(n) BUCKETS 1");
    server.ports.load("test", "t", "numbers", &(0..200_000).map(|n| format!("{}\n", n / 2)).collect::<String>());
    client.run("SET distributed_min_rows = 0, enable_small_queries = false");
    let sql = "SELECT count(*), sum(n), min(copies) FROM (SELECT n, count(*) AS copies FROM t GROUP BY n) pairs";
    wait_for("every replica", || (moves(&mut client, sql) == "On 3 backends, Gather, Shuffle by n").then_some(()));
    assert_eq!(moves(&mut client, "SELECT count(*) FROM t WHERE n = 5"), "On 1 backend");
    client.run("DELETE FROM t WHERE n % 2 = 1");
    for fast in [true, false] {
        client.run(&format!("SET enable_fast_paths = {fast}"));
        assert_eq!(client.lines(sql), ["50000 2499950000 2"]);
    }
}

#[test]
fn state_that_spans_rows_is_the_same_as_on_one_node() {
    let (_server, mut client) = shop();
    assert_eq!(
        client.lines("SELECT count(*), count(DISTINCT r) FROM (SELECT rand(7) AS r FROM items) drawn"),
        ["6000 6000"]
    );
    let first = "SELECT max(rand(7)) FROM shops a JOIN shops b ON a.id = b.id AND rand(3) < 2";
    let drawn = client.lines(first);
    (0..4).for_each(|_| assert_eq!(client.lines(first), drawn));
    assert_eq!(
        client.lines("SELECT var_pop(if(id > 9999, 1e0, 0.1e0)), stddev_samp(if(id > 9999, 1, NULL)) FROM items"),
        ["0 NULL"]
    );
}

#[test]
fn a_lost_backend_fails_only_the_queries_that_need_it() {
    let (mut server, mut client) = shop();
    client.run("CREATE TABLE n (x BIGINT) DISTRIBUTED BY HASH(x) BUCKETS 3");
    server.ports.load("test", "n", "numbers", &(0..1001).map(|x| format!("{x}\n")).collect::<String>());
    // The median is taken on the frontend, which has had rows by the time that the backend dies.
    let slow = "SELECT median(a.x * b.x * 0 + a.x) FROM n a, n b, (SELECT x FROM n WHERE x < 3) c";
    let idle = server.backends[0].process.processor_ticks();
    std::thread::scope(|scope| {
        let query = scope.spawn(|| client.lines(slow));
        wait_for("the query", || {
            (query.is_finished() || server.backends[0].process.processor_ticks() > idle + 30).then_some(())
        });
        server.backends[0].process.kill();
        assert_eq!(query.join().unwrap(), ["500"]);
    });
    assert!(client.error("SELECT count(*) FROM items").message.contains("no replica can serve"));
    let is_served = |id: &i32| client.try_run(&format!("SELECT 1 FROM items WHERE id = {id}")).is_ok();
    let id = (0..100).find(is_served).unwrap();
    client.run(&format!("SELECT count(*) FROM items JOIN n ON small = x WHERE id = {id}"));
}
