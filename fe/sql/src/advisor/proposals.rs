//! Turns the log into proposals: leaves out what no view could or need answer, and merges what one view would.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use staffa_parser::{parse_query, quote_name};
use staffa_schema::ViewProposal;

use super::Shape;
use super::estimate::{Estimator, Grain};
use super::shape::{Needs, Role};
use super::statement::{Names, key_list, query_text};
use crate::context::QueryContext;
use crate::views::lacks_view;

/// A view with more of its table's rows saves too little to be worth its upkeep.
const MAX_SHARE_OF_ROWS: f64 = 0.5;

/// A shape that a view would serve, with the estimated size of the smallest such view.
struct Candidate<'a> {
    shape: Arc<Shape>,
    table: &'a str,
    view_rows: f64,
    table_rows: f64,
}

impl QueryContext {
    pub(crate) fn proposed_views(&self) -> Vec<ViewProposal> {
        let mut shapes: Vec<_> = self.engine.advisor.shapes.lock().values().cloned().collect();
        shapes.retain(|shape| self.snapshot.tables.contains_key(&shape.needs.table));
        let tables: Vec<_> =
            shapes.iter().map(|shape| shape.needs.table).collect::<BTreeSet<_>>().into_iter().collect();
        let mut estimator = Estimator::new(self.engine.execution(&tables, self, None));
        let mut candidates: Vec<_> =
            shapes.into_iter().filter_map(|shape| self.candidate(shape, &mut estimator)).collect();

        // The finest come first, and each later one joins the smallest view that has its keys.
        candidates.sort_by_cached_key(|own| (Reverse(fineness(&own.shape.needs)), own.shape.needs.clone()));
        let mut views: Vec<Vec<Candidate>> = Vec::new();
        for candidate in candidates {
            let able = views.iter_mut().filter(|served| served[0].shape.needs.has_keys_of(&candidate.shape.needs));
            match able.min_by_key(|served| served[0].view_rows as u64) {
                Some(served) => served.push(candidate),
                None => views.push(vec![candidate]),
            }
        }
        let mut names = Names::default();
        let mut proposals: Vec<_> = views.iter().map(|served| self.proposal(served, &mut names)).collect();
        proposals.sort_by_key(|proposal| Reverse(proposal.saving));
        proposals
    }
}

/// Greater for keys from which the other's can be worked out.
fn fineness(needs: &Needs) -> (usize, usize) {
    (needs.keys.keys().filter(|key| key.grain == Grain::Column).count(), needs.keys.len())
}

fn full_name(database: &str, table: &str) -> String {
    format!("{}.{}", quote_name(database), quote_name(table))
}

impl QueryContext {
    fn candidate(&self, shape: Arc<Shape>, estimator: &mut Estimator) -> Option<Candidate<'_>> {
        let Needs { table: id, database, keys, aggregates } = &shape.needs;
        let (table, schema) = (self.snapshot.name_in(database, *id)?, &self.snapshot.tables[id].definition.schema);
        let text = query_text(&full_name(database, table), schema, &Vec::from_iter(keys.keys()), aggregates);
        let exists = |id| schema.columns.iter().any(|column| column.id == id);
        if !keys.keys().flat_map(|key| &key.columns).copied().all(exists)
            || !lacks_view(&parse_query(&text).ok()?, self)
        {
            return None;
        }
        let (view_rows, table_rows) = estimator.rows(&shape.needs, schema).ok()?;
        (view_rows < table_rows * MAX_SHARE_OF_ROWS).then_some(Candidate { shape, table, view_rows, table_rows })
    }

    /// The first of `served` gives the view its keys.
    fn proposal(&self, served: &[Candidate], names: &mut Names) -> ViewProposal {
        let &Candidate { ref shape, table, view_rows, table_rows } = &served[0];
        let (database, schema) = (&shape.needs.database, &self.snapshot.tables[&shape.needs.table].definition.schema);
        let shapes = || served.iter().map(|candidate| &*candidate.shape);
        let mut keys: Vec<_> = shape.needs.keys.keys().collect();
        keys.sort_by_cached_key(|&key| {
            let in_role = |role| shapes().filter(move |own| own.needs.keys.get(key) == Some(&role));
            [Role::Equality, Role::Filter]
                .map(|role| Reverse(in_role(role).map(|own| own.runs.load(Relaxed)).sum::<u64>()))
        });
        let aggregates = shapes().flat_map(|own| own.needs.aggregates.iter().cloned()).collect();
        let is_taken = |name: &str| {
            self.snapshot.relation(database, name).is_ok()
                || self.snapshot.tables[&shape.needs.table].view_named(name).is_some()
        };
        let subject = if keys.is_empty() { "totals".to_owned() } else { format!("by {}", key_list(&keys)) };
        let name = names.next(&format!("{table} {subject}"), is_taken);
        let query = query_text(&full_name(database, table), schema, &keys, &aggregates);
        let time_spent = Duration::from_micros(shapes().map(|own| own.micros.load(Relaxed)).sum());
        ViewProposal {
            database: database.clone(),
            table: table.to_owned(),
            ddl: format!("CREATE MATERIALIZED VIEW {}.{name} AS {query}", quote_name(database)),
            runs: shapes().map(|own| own.runs.load(Relaxed)).sum(),
            time_spent,
            table_rows: table_rows as u64,
            view_rows: view_rows.round() as u64,
            // A query is taken to cost as much as the rows that it reads.
            saving: time_spent.mul_f64(1.0 - view_rows / table_rows),
        }
    }
}
