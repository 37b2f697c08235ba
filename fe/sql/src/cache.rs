//! Plans by their statement's text. Results are never kept, and each run binds its own snapshot and pruning.

use std::sync::Arc;

use quick_cache::sync::Cache;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Value};

use crate::context::QueryContext;
use crate::dispatch::stored_rows;
use crate::planned::Planned;

const PLANS: usize = 1024;
/// A longer statement is seldom sent twice, and its plan is large.
const MAX_TEXT_BYTES: usize = 16 << 10;

/// Everything that a reusable plan depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    text: String,
    parameters: Vec<(DataType, Value)>,
    database: Option<String>,
    user: Arc<str>,
    time_zone: TimeZone,
    pipes_as_concat: bool,
    definitions_version: u64,
}

/// A plan, and the rows that each of its tables had when its joins were ordered.
type Entry = (Arc<Planned>, Arc<[u64]>);

pub struct PlanCache(Cache<Key, Entry>);

impl Default for PlanCache {
    fn default() -> Self {
        Self(Cache::new(PLANS))
    }
}

fn key(text: &str, context: &QueryContext) -> Option<Key> {
    let parameter_bytes: usize =
        context.parameters.iter().map(|own| if let Value::Bytes(bytes) = &own.value { bytes.len() } else { 16 }).sum();
    (context.variables.enable_fast_paths() && text.len() + parameter_bytes <= MAX_TEXT_BYTES).then(|| Key {
        text: text.to_owned(),
        parameters: context.parameters.iter().map(|own| (own.data_type, own.value.clone())).collect(),
        database: context.database.clone(),
        user: context.user.clone(),
        time_zone: context.variables.time_zone(),
        pipes_as_concat: context.variables.pipes_as_concat(),
        definitions_version: context.snapshot.definitions_version,
    })
}

fn table_rows<'a>(planned: &'a Planned, context: &'a QueryContext) -> impl Iterator<Item = u64> + 'a {
    // One table has no join order to go stale.
    planned.tables.iter().filter(|_| planned.tables.len() > 1).map(|table| {
        context.snapshot.tables[table].shards.iter().map(|shard| stored_rows(&shard.manifest, |_| true)).sum()
    })
}

impl PlanCache {
    pub fn get(&self, text: &str, context: &QueryContext) -> Option<Arc<Planned>> {
        let (planned, rows) = self.0.get(&key(text, context)?)?;
        let is_current =
            table_rows(&planned, context).zip(&*rows).all(|(now, &then)| now.max(then) <= 2 * now.min(then));
        is_current.then_some(planned)
    }

    pub fn insert(&self, text: &str, context: &QueryContext, planned: &Arc<Planned>) {
        if let Some(key) = key(text, context).filter(|_| planned.is_reusable) {
            self.0.insert(key, (planned.clone(), table_rows(planned, context).collect()));
        }
    }
}
