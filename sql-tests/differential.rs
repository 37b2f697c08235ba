//! Random queries over random tables must give the same rows with fast paths on and off.
//!
//! `DIFFERENTIAL_SEEDS` is one seed or a range, such as `100..150`. `DIFFERENTIAL_QUERIES` is the count for each seed.

pub mod domain;
pub mod expressions;
mod queries;
pub mod tables;

use std::ops::Range;
use std::sync::Mutex;

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::client::{CONNECTION_LOST, Client, Reply, SqlError, TextRow};
use crate::server::{Server, Shape, in_each_shape};
use queries::{Generator, Query};

const OVERFLOW: u16 = 1690;
const FLOAT_TOLERANCE: f64 = 1e-9;
const WORKERS: usize = 2;

pub fn seeds(variable: &str, default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var(variable) else { return default };
    let number = |text: &str| text.parse::<u64>().unwrap_or_else(|_| panic!("{variable} is a number or a range"));
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[derive(Debug, Default)]
struct Tally {
    with_rows: usize,
    empty: usize,
    overflowed: usize,
    mismatched: usize,
}

in_each_shape!(fast_paths_agree_with_stock_operators);

fn fast_paths_agree_with_stock_operators(shape: Shape) {
    let server = Mutex::new(Server::start(shape));
    let query_count = std::env::var("DIFFERENTIAL_QUERIES").map_or(50, |text| text.parse().unwrap());
    let (seeds, tally) = (Mutex::new(seeds("DIFFERENTIAL_SEEDS", 0..6)), Mutex::new(Tally::default()));
    let next_seed = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| std::iter::from_fn(next_seed).for_each(|seed| run_seed(&server, seed, query_count, &tally)));
        }
    });
    let tally = tally.into_inner().unwrap();
    eprintln!("{tally:?}");
    assert_eq!(tally.mismatched, 0, "each mismatch is printed above");
    assert!(tally.with_rows * 2 > tally.empty + tally.overflowed, "too few queries had rows to compare");
}

fn run_seed(server: &Mutex<Server>, seed: u64, query_count: usize, tally: &Mutex<Tally>) {
    let database = format!("seed_{seed}");
    let mut fast = server.lock().unwrap().new_database(&database);
    let frontends: Vec<_> = server.lock().unwrap().frontends.iter().map(|node| node.ports).collect();
    // In a cluster, loads and each side of the comparison use a frontend of their own.
    let (mut stock, loader) = (frontends[0].client_in(&database), frontends[frontends.len() / 2]);
    fast.run("SET distributed_min_rows = 0");
    stock.run("SET enable_fast_paths = false");
    eprintln!("seed {seed}");
    let mut random = StdRng::seed_from_u64(seed);
    let (tables, history) = tables::create(&mut random, loader, &database, &mut fast);
    let mut history = Some(history);
    let mut generator = Generator::new(random, tables);
    for number in 0..query_count {
        let query = generator.query();
        let outcome = compare(&query, &mut fast, &mut stock);
        let mut tally = tally.lock().unwrap();
        match outcome {
            Ok(None) => tally.overflowed += 1,
            Ok(Some(0)) => tally.empty += 1,
            Ok(Some(_)) => tally.with_rows += 1,
            Err(difference) => {
                tally.mismatched += 1;
                if let Some(history) = history.take() {
                    eprintln!("\nthe tables of seed {seed}:\n{}", history.join("\n"));
                }
                eprintln!("\nDIFFERENTIAL_SEEDS={seed}, query {number}: {difference}\n{};", query.sql);
                if [&mut fast, &mut stock].into_iter().any(is_lost) {
                    eprintln!("{}", server.lock().unwrap().crash().unwrap_or("the connection is lost".into()));
                    return;
                }
            }
        }
    }
    fast.run(&format!("DROP DATABASE {database}"));
}

fn is_lost(client: &mut Client) -> bool {
    matches!(client.try_run("SELECT 1"), Err(SqlError { code: CONNECTION_LOST, .. }))
}

/// Gives the number of rows, or `None` if both sides overflowed.
fn compare(query: &Query, fast: &mut Client, stock: &mut Client) -> Result<Option<usize>, String> {
    let expected = stock.try_run(&query.sql);
    let mut attempt = |is_small: bool| {
        fast.run(&format!("SET enable_small_queries = {is_small}"));
        let given = fast.try_run(&query.sql);
        compare_replies(query, given, expected.clone())
            .map_err(|fault| format!("with small queries {is_small}, {fault}"))
    };
    attempt(false).and_then(|_| attempt(true))
}

fn compare_replies(
    query: &Query,
    fast: Result<Reply, SqlError>,
    stock: Result<Reply, SqlError>,
) -> Result<Option<usize>, String> {
    let (mut fast, mut stock) = match (fast, stock) {
        (Ok(fast), Ok(stock)) => (fast.rows, stock.rows),
        (Err(fast), Err(stock)) if query.may_overflow && fast.code == OVERFLOW && stock.code == OVERFLOW => {
            return Ok(None);
        }
        (fast, stock) => return Err(format!("fast gave {}; stock gave {}", summary(fast), summary(stock))),
    };
    if !query.ordered {
        // Inexact columns come after a group's keys, so they never decide the order.
        fast.sort();
        stock.sort();
    }
    compare_rows(&fast, &stock, query.exact_columns).map(|()| Some(fast.len()))
}

/// The columns after `exact_columns` may differ in a float's last digits.
pub fn compare_rows(fast: &[TextRow], stock: &[TextRow], exact_columns: usize) -> Result<(), String> {
    let same = |row: usize| fast.get(row).zip(stock.get(row)).is_some_and(|(a, b)| same_row(a, b, exact_columns));
    match (0..fast.len().max(stock.len())).find(|&row| !same(row)) {
        None => Ok(()),
        Some(row) => Err(format!(
            "fast gave {} rows and stock {}; row {row} differs\n  fast:  {:?}\n  stock: {:?}",
            fast.len(),
            stock.len(),
            fast.get(row),
            stock.get(row)
        )),
    }
}

fn summary(result: Result<Reply, SqlError>) -> String {
    result.map_or_else(|error| error.to_string(), |reply| format!("{} rows", reply.rows.len()))
}

fn same_row(fast: &TextRow, stock: &TextRow, exact_columns: usize) -> bool {
    let number = |cell: &Option<String>| cell.as_ref()?.parse::<f64>().ok();
    let close = |(a, b): (f64, f64)| (a - b).abs() <= FLOAT_TOLERANCE * a.abs().max(b.abs());
    let same_cell =
        |(column, (a, b))| a == b || (column >= exact_columns && number(a).zip(number(b)).is_some_and(close));
    fast.len() == stock.len() && fast.iter().zip(stock).enumerate().all(same_cell)
}
