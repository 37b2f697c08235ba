//! Views that come and go while loads and queries run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use mysql_async::Value;

use super::answering_views;
use crate::node::Ports;
use crate::process::wait_for;
use crate::server::{Server, Shape, in_each_shape};

const ROUNDS: usize = 4;
const ROWS_IN_A_LOAD: usize = 20;
const SHOPS: usize = 4;
const REPORT: &str = "SELECT count(*), sum(amount), min(amount), max(amount) FROM t WHERE shop = ?";
const WHOLE: &str = "SELECT count(*), max(amount) FROM t";

in_each_shape!(each_append_shows_in_the_next_query, each_upsert_shows_in_the_next_query);

fn each_append_shows_in_the_next_query(shape: Shape) {
    run(shape, "DUPLICATE", |loads| (1..=loads).collect());
}

fn each_upsert_shows_in_the_next_query(shape: Shape) {
    run(shape, "PRIMARY", |loads| vec![loads]);
}

/// Load `n` has the same ids as every other, in other shops, with the amount `n`. `kept` gives the loads whose rows remain.
fn run(shape: Shape, model: &str, kept: fn(usize) -> Vec<usize>) {
    let (server, mut client) = Server::with_database(shape);
    client.run(&format!(
        "CREATE TABLE t (id INT NOT NULL, shop INT, amount BIGINT) {model} KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 3"
    ));
    let (loading, querying) = (server.frontends[0].ports, server.ports);
    let acknowledged = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        // The others run for as long as this lives, so a failure on any thread ends the test.
        let running = Arc::new(());
        let (for_loader, for_reader) = (Arc::downgrade(&running), Arc::downgrade(&running));
        let acknowledged = &acknowledged;
        let loader = scope.spawn(move || {
            let mut client = querying.client_in("test");
            for number in (1..).take_while(|_| for_loader.strong_count() > 0) {
                load(loading, number);
                acknowledged.store(number, SeqCst);
                let (amounts, shop, each) = (kept(number), number % SHOPS, ROWS_IN_A_LOAD / SHOPS);
                let total = amounts.iter().sum::<usize>() * each;
                let expected = [format!("{} {total} {} {number}", amounts.len() * each, amounts[0])];
                assert_eq!(client.lines(&REPORT.replace('?', &shop.to_string())), expected);
                assert_eq!(client.prepared_lines(REPORT, &[Value::from(shop)]), expected);
            }
        });
        let reader = scope.spawn(move || {
            let mut client = querying.client_in("test");
            while for_reader.strong_count() > 0 {
                let before = acknowledged.load(SeqCst);
                let line = client.lines(WHOLE).remove(0);
                let (rows, last) = line.split_once(' ').unwrap();
                let last = if last == "NULL" { 0 } else { last.parse().unwrap() };
                assert!(last >= before, "a query saw load {last} after load {before} was acknowledged");
                let whole_loads = if last == 0 { 0 } else { kept(last).len() };
                assert_eq!(rows, (whole_loads * ROWS_IN_A_LOAD).to_string(), "up to load {last}");
            }
        });
        let await_loads = || {
            let wanted = acknowledged.load(SeqCst) + 2;
            wait_for("more loads", || {
                assert!(!loader.is_finished() && !reader.is_finished(), "a thread failed");
                (acknowledged.load(SeqCst) >= wanted).then_some(())
            });
        };
        for round in 0..ROUNDS {
            await_loads();
            client.run(
                "CREATE MATERIALIZED VIEW by_shop AS SELECT shop, count(*) AS sales, sum(amount) AS total, \
                 min(amount) AS least, max(amount) AS most FROM t GROUP BY shop",
            );
            let plan = client.explain(&REPORT.replace('?', "1")).unwrap();
            assert!(answering_views(&plan).contains("by_shop"), "{plan}");
            await_loads();
            if round % 2 == 1 {
                client.run("ALTER TABLE t COMPACT");
                await_loads();
            }
            client.run("DROP MATERIALIZED VIEW by_shop");
        }
        await_loads();
    });
}

fn load(ports: Ports, number: usize) {
    let rows: String = (0..ROWS_IN_A_LOAD).map(|id| format!("{id}\t{}\t{number}\n", (id + number) % SHOPS)).collect();
    ports.load("test", "t", &format!("load_{number}"), &rows);
}
