//! Makes shards writable again on what survives, at the operator's command. It is the only code that gives up data.

use std::collections::BTreeSet;

use futures::future::join_all;
use staffa_backend::calls::{CheckDisks, Missing};
use staffa_catalog::placement::{Bucket, Move, PlacementChange, Shard};
use staffa_catalog::{CatalogState, Snapshot};
use staffa_common::ids::{FileId, NodeId};
use staffa_common::{Error, ErrorKind, Result};

use crate::Writer;

/// How often a shard is looked at again because it changed meanwhile.
const MAX_ATTEMPTS: usize = 16;

/// Stored rows that are gone. It has none if only deletions were lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// `database.table`
    pub table: String,
    pub partition: String,
    pub bucket: usize,
    pub rows: u64,
}

struct Recovery<'a> {
    writer: &'a Writer,
    given_up: BTreeSet<NodeId>,
    /// The other backends that answer.
    survivors: Vec<NodeId>,
}

impl Writer {
    /// Takes the `named` backends out of every shard, and drops the files of those shards that no other backend has.
    ///
    /// With none named, it gives up the dead backends, but only in the shards that have no live majority or that name
    /// a file of which no sound copy is left.
    pub async fn recover(&self, named: &[NodeId]) -> Result<Vec<Loss>> {
        let state = self.catalog.snapshot().await?;
        let others: Vec<_> = state.backends.keys().copied().filter(|node| !named.contains(node)).collect();
        let checks: Vec<_> = others.iter().map(|&node| self.backends.call(node, CheckDisks {})).collect();
        let mut recovery = Recovery { writer: self, given_up: named.iter().copied().collect(), survivors: Vec::new() };
        for (&node, answer) in others.iter().zip(join_all(checks).await) {
            match answer {
                Ok(_) => recovery.survivors.push(node),
                Err(error) if state.is_live_backend(node) => {
                    return Err(error.at(format_args!("backend {node} counts as alive, so it must answer first")));
                }
                Err(_) => recovery.given_up.extend(named.is_empty().then_some(node)),
            }
        }
        if recovery.survivors.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, "no backend is left to recover on; add one first"));
        }
        let is_concerned = |shard: &Shard| named.is_empty() || shard.writers().any(|node| named.contains(&node));
        let buckets: Vec<_> =
            state.buckets().filter(|(_, shard)| is_concerned(shard)).map(|(bucket, _)| bucket).collect();
        let releases_strays = named.is_empty() && state.placement.keeps_strays;
        drop(state);
        let mut losses = Vec::new();
        for bucket in buckets {
            recovery.recover(bucket, !named.is_empty(), &mut losses).await.map_err(|error| match losses.len() {
                0 => error,
                count => error.at(format_args!("the recovery stopped after {count} losses, which are in the log")),
            })?;
        }
        if releases_strays {
            let released = self.catalog.change_placement(PlacementChange::ReleaseStrays).await;
            released.map_err(|error| error.at("the recovery could not be closed; any losses are in the log"))?;
        }
        Ok(losses)
    }
}

impl Recovery<'_> {
    async fn recover(&self, bucket: Bucket, always: bool, losses: &mut Vec<Loss>) -> Result<()> {
        let mut outcome = Ok(());
        for _ in 0..MAX_ATTEMPTS {
            outcome = self.attempt(self.writer.catalog.snapshot().await?, bucket, always, losses).await;
            if !matches!(&outcome, Err(error) if error.kind == ErrorKind::Conflict) {
                break;
            }
        }
        outcome
    }

    async fn attempt(&self, state: Snapshot, bucket: Bucket, always: bool, losses: &mut Vec<Loss>) -> Result<()> {
        let (catalog, Some(shard)) = (&self.writer.catalog, state.shard(bucket)) else { return Ok(()) };
        let mut replicas: Vec<_> = shard.writers().filter(|node| !self.given_up.contains(node)).collect();
        let kept = replicas.len();
        let lost = self.search(shard, &mut replicas).await?;
        if !always && lost.is_empty() && replicas.len() == kept && shard.has_majority(&replicas) {
            return Ok(());
        }
        if !lost.is_empty() {
            if let Some(node) = replicas.iter().find(|node| !self.survivors.contains(node)) {
                let table = state.table_name(bucket.table);
                let message =
                    format!("backend {node} may have files of {table} that no other has; start it or give it up too");
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            let report = losses_of(&state, bucket, shard, &lost);
            let at = (shard.manifest.version(), shard.manifest.epoch);
            catalog.change_placement(PlacementChange::Discard { bucket, at, lost }).await?;
            report.iter().for_each(|loss| tracing::warn!("the recovery gave up {loss:?}"));
            losses.extend(report);
        }
        if replicas.is_empty() {
            replicas.extend(self.survivors.iter().min_by_key(|node| state.placement.replica_counts.get(*node)));
        }
        catalog.change_placement(PlacementChange::Force(Move { bucket, replicas })).await
    }

    /// The files that no survivor has. A backend with an old copy that has any of the rest is added to `replicas`.
    async fn search(&self, shard: &Shard, replicas: &mut Vec<NodeId>) -> Result<Vec<FileId>> {
        let mut lost: Vec<_> = shard.manifest.files().collect();
        let mut order = self.survivors.clone();
        order.sort_by_key(|node| !replicas.contains(node));
        for node in order {
            if !lost.is_empty() {
                let missing = self.writer.backends.call(node, Missing { files: lost.clone() }).await?;
                replicas.extend((missing.len() < lost.len() && !replicas.contains(&node)).then_some(node));
                lost = missing;
            }
        }
        Ok(lost)
    }
}

fn losses_of(state: &CatalogState, bucket: Bucket, shard: &Shard, lost: &[FileId]) -> Vec<Loss> {
    let (table, rows) = (state.table_name(bucket.table), shard.without(lost).1);
    let loss = |partition: &str, rows| Loss {
        table: table.clone(),
        partition: partition.to_owned(),
        bucket: bucket.index,
        rows,
    };
    let partitions = state.tables[&bucket.table].partitions.iter();
    let losses: Vec<_> =
        partitions.filter_map(|partition| Some(loss(&partition.name, *rows.get(&partition.id)?))).collect();
    if losses.is_empty() { vec![loss("", 0)] } else { losses }
}
