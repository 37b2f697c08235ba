//! Materialized views and cached plans must never change an answer.
//!
//! The random test changes tables and their views, and after each step compares queries with the rewrite on, with it
//! off and on stock operators. `VIEW_SEEDS` is one seed or a range, and `VIEW_STEPS` the count of steps for each.

mod changes;
mod concurrent;
mod definitions;
mod prepared;
mod shapes;

use std::collections::{BTreeSet, VecDeque};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::client::{Client, SqlError, TextRow};
use crate::differential::tables::MODELS;
use crate::differential::{compare_rows, seeds};
use crate::server::{Server, Shape, in_each_shape};
use changes::Subject;
use shapes::{DIMENSIONS, Instance, QueryShape};

const NEW_SHAPES_IN_A_STEP: usize = 2;
const LITERALS_FOR_A_SHAPE: usize = 3;
/// Earlier shapes run again after each step, since their plans may be cached.
const REMEMBERED_SHAPES: usize = 2;

/// The names of the views that answer, by the text of an `EXPLAIN`.
pub fn answering_views(plan: &str) -> BTreeSet<&str> {
    let names = plan.lines().filter_map(|line| line.strip_prefix("View ")?.split_once(" answers for "));
    names.map(|(name, _)| name).collect()
}

#[derive(Debug, Default)]
struct Tally {
    shapes: usize,
    shapes_from_views: usize,
    queries: usize,
    queries_with_rows: usize,
    mismatched: usize,
}

in_each_shape!(rewritten_queries_agree_with_their_tables);

fn rewritten_queries_agree_with_their_tables(shape: Shape) {
    let mut server = Server::start(shape);
    let steps = std::env::var("VIEW_STEPS").map_or(10, |text| text.parse().unwrap());
    let mut tally = Tally::default();
    // Seeds take the key models in turn.
    for seed in seeds("VIEW_SEEDS", 0..MODELS.len() as u64) {
        run_seed(&mut server, seed, steps, &mut tally);
    }
    eprintln!("{tally:?}");
    assert_eq!(tally.mismatched, 0, "each mismatch is printed above");
    assert!(tally.queries_with_rows * 3 > tally.queries, "too few queries had rows to compare");
    assert!(tally.shapes_from_views * 3 > tally.shapes, "views answered too few queries");
}

fn run_seed(server: &mut Server, seed: u64, steps: usize, tally: &mut Tally) {
    eprintln!("seed {seed}");
    let (database, mut random) = (format!("seed_{seed}"), StdRng::seed_from_u64(seed));
    let mut client = server.new_database(&database);
    for statement in DIMENSIONS {
        client.run(statement);
    }
    let mut subject = Subject::create(&mut random, &database, MODELS[seed as usize % MODELS.len()], steps, &mut client);
    let mut sessions = Sessions::open(server, &database);
    let mut recent = VecDeque::new();
    let restart_step = random.random_range(0..steps);
    for step in 0..steps {
        subject.step(&mut random, server.frontends[server.frontends.len() / 2].ports);
        if step == restart_step {
            server.restart();
            subject.history.push("-- Restart".into());
            sessions = Sessions::open(server, &database);
        }
        recent.retain(|shape: &QueryShape| shape.named_view.as_ref().is_none_or(|name| subject.has_view(name)));
        let mut instances: Vec<Instance> = recent.iter().map(|shape| shape.instance(&mut random)).collect();
        for _ in 0..NEW_SHAPES_IN_A_STEP {
            let shape = QueryShape::random(&mut random, &subject);
            instances.extend((0..LITERALS_FOR_A_SHAPE).map(|_| shape.instance(&mut random)));
            // A query that cannot be explained fails below too, where it is reported in full.
            let plan = sessions.rewriting.explain(&instances.last().unwrap().text).unwrap_or_default();
            tally.shapes += 1;
            tally.shapes_from_views += usize::from(!answering_views(&plan).is_empty());
            recent.push_front(shape);
        }
        recent.truncate(REMEMBERED_SHAPES);
        for instance in instances {
            tally.queries += 1;
            match sessions.compare(&instance) {
                Ok(rows) => tally.queries_with_rows += usize::from(rows.iter().flatten().any(holds_something)),
                Err(difference) => {
                    tally.mismatched += 1;
                    subject.history.drain(..).for_each(|line| eprintln!("{line}"));
                    let plan = sessions.rewriting.explain(&instance.text).unwrap_or_else(|error| error.to_string());
                    eprintln!("\nVIEW_SEEDS={seed}, step {step}: {difference}\n{};\n{plan}\n", instance.text);
                    assert_eq!(server.crash(), None);
                }
            }
        }
    }
    sessions.stock.run(&format!("DROP DATABASE {database}"));
}

/// Aggregates of no rows do not.
fn holds_something(cell: &Option<String>) -> bool {
    cell.as_ref().is_some_and(|text| text != "0")
}

struct Sessions {
    rewriting: Client,
    in_pipelines: Client,
    not_rewriting: Client,
    stock: Client,
}

impl Sessions {
    fn open(server: &Server, database: &str) -> Self {
        let [rewriting, mut in_pipelines, mut not_rewriting] = [(); 3].map(|()| server.ports.client_in(database));
        let mut stock = server.frontends[0].ports.client_in(database);
        not_rewriting.run("SET enable_materialized_view_rewrite = false");
        in_pipelines.run("SET enable_small_queries = false, distributed_min_rows = 0");
        stock.run("SET enable_fast_paths = false");
        Self { rewriting, in_pipelines, not_rewriting, stock }
    }

    fn compare(&mut self, query: &Instance) -> Result<Vec<TextRow>, String> {
        let as_text = |client: &mut Client| client.try_run(&query.text).map(|reply| reply.rows);
        let expected = as_text(&mut self.stock).map_err(|error| format!("on stock operators, {error}"))?;
        let check = |how: &str, rows: Result<Vec<TextRow>, SqlError>| {
            rows.map_err(|error| error.to_string())
                .and_then(|rows| compare_rows(&rows, &expected, query.exact_columns))
                .map_err(|difference| format!("{how}, {difference}"))
        };
        check("with the rewrite off", as_text(&mut self.not_rewriting))?;
        check("with the rewrite on", as_text(&mut self.rewriting))?;
        check("in pipelines", as_text(&mut self.in_pipelines))?;
        check("prepared", self.rewriting.try_execute(&query.prepared, query.parameters.clone()))?;
        Ok(expected)
    }
}
