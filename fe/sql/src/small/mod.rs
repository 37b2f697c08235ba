//! The small-query path: plans that need no pipeline, and where they run.

mod access;
mod translate;

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{RecordBatch, RecordBatchOptions};
use staffa_catalog::state::Shard;
use staffa_common::ids::NodeId;
use staffa_common::value::array_of;
use staffa_common::{Error, ErrorKind, Result, Value};
use staffa_lookup::plan::Lookup;
use staffa_lookup::{Held, Request, Rows, SmallQuery, TableShards};

pub use self::translate::small_query;
use crate::advisor::Shape;
use crate::context::QueryContext;
use crate::dispatch::in_turn;
use crate::engine::Engine;
use crate::template::Instance;

/// A query that may read more buckets is not small.
const MAX_BUCKETS: usize = 256;

/// A bucket that a query may read, with its lookup's place.
type Read<'a> = (usize, usize, &'a Shard);

impl Engine {
    /// The result, if the query is small and this process holds all that it reads in memory. Never blocks.
    pub fn run_at_once(&self, instance: &Instance, context: &QueryContext) -> Attempt {
        let Some(query) = instance.template.small_in(context) else { return Attempt::NotSmall };
        let shard = |place: usize, bucket: usize| {
            let lookup: &Lookup = &query.lookups[place];
            let storage = self.storage.as_ref().ok_or_else(Error::would_block)?;
            lookup.remembered(storage, context.snapshot.tables[&lookup.table].shards[bucket].manifest.stamp())
        };
        if self.storage.is_none() && !query.lookups.is_empty() {
            return Attempt::NeedsCall;
        }
        let start = instance.template.shape.as_ref().map(|shape| (shape, Instant::now()));
        match query.run(&instance.values, &shard, false) {
            Ok(rows) => self.finish(rows, instance, start).map_or(Attempt::NotSmall, Attempt::Done),
            Err(error) if error.kind == ErrorKind::WouldBlock => Attempt::NeedsCall,
            Err(_) => Attempt::NotSmall,
        }
    }

    /// The result from one backend. `None` if the query is not small after all, or fails: pipelines then run it.
    pub async fn run_in_one_call(&self, instance: &Instance, context: &QueryContext) -> Option<RecordBatch> {
        let (query, parameters) = (instance.template.small.as_ref()?, &instance.values);
        let start = instance.template.shape.as_ref().map(|shape| (shape, Instant::now()));
        let reads = reads_of(query, parameters, context)?;
        let node = self.holder_of(&reads, context)?;
        let mut outcome: Result<Rows> = Err(Error::would_block());
        if node != self.network.node() {
            let stamps = reads.iter().map(|&(place, bucket, shard)| (place, bucket, shard.manifest.stamp())).collect();
            let request = Request { query: query.id, parameters: parameters.clone(), stamps };
            outcome = self.courier.send(&self.network, node, request).await;
        }
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::WouldBlock) {
            let table = |(place, lookup): (usize, &Lookup)| {
                let own = reads.iter().filter(|read| read.0 == place);
                let manifests = own.map(|&(_, bucket, shard)| (bucket, shard.manifest.clone())).collect();
                TableShards { schema: context.snapshot.tables[&lookup.table].definition.schema.clone(), manifests }
            };
            let tables = query.lookups.iter().enumerate().map(table).collect();
            let held = Held { query: query.clone(), parameters: parameters.clone(), tables };
            outcome = Box::pin(self.network.call(node, held)).await.map_err(Error::from);
        }
        self.finish(outcome.ok()?, instance, start)
    }

    fn finish(&self, rows: Rows, instance: &Instance, start: Option<(&Arc<Shape>, Instant)>) -> Option<RecordBatch> {
        start.into_iter().for_each(|(shape, start)| self.advisor.record(shape, start.elapsed()));
        batch_of(rows, instance)
    }

    /// A live backend that is current in every shard: this process's own if it can be.
    fn holder_of(&self, reads: &[Read], context: &QueryContext) -> Option<NodeId> {
        let is_fit = |&node: &NodeId| {
            reads.iter().all(|(.., shard)| shard.is_current(node)) && context.snapshot.is_live_backend(node)
        };
        let others = || {
            let replicas = reads.first()?.2.replicas.iter().copied();
            in_turn(&Vec::from_iter(replicas.filter(|node| is_fit(node) && !self.network.is_down(*node))))
        };
        Some(self.network.node()).filter(|own| self.storage.is_some() && is_fit(own)).or_else(others)
    }
}

pub enum Attempt {
    Done(RecordBatch),
    /// Another process, or a thread that may block, has to run it.
    NeedsCall,
    NotSmall,
}

fn reads_of<'a>(query: &Arc<SmallQuery>, parameters: &[Value], context: &'a QueryContext) -> Option<Vec<Read<'a>>> {
    let mut reads = Vec::new();
    for (place, lookup) in query.lookups.iter().enumerate() {
        let shards = &context.snapshot.tables[&lookup.table].shards;
        reads.extend(lookup.reach(parameters).into_iter().map(|bucket| (place, bucket, &shards[bucket])));
    }
    (reads.len() <= MAX_BUCKETS).then_some(reads)
}

fn batch_of(rows: Rows, instance: &Instance) -> Option<RecordBatch> {
    let template = &instance.template;
    let arrays = rows
        .columns
        .iter()
        .zip(template.columns.iter())
        .map(|(values, column)| array_of(column.data_type, values.iter()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.count)).with_match_field_names(false);
    RecordBatch::try_new_with_options(template.schema.clone(), arrays.collect(), &options).ok()
}
