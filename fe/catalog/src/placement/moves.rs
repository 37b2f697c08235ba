//! Changes a shard's replicas, along with those of the shards that are colocated with it.

use staffa_common::ids::{NodeId, TableId};
use staffa_common::{Error, Result};

use super::{Bucket, Move, Shard};
use crate::commit::conflict;
use crate::state::{CatalogState, Relation};

/// An error names at most this many tables.
const TABLES_NAMED: usize = 10;

impl CatalogState {
    pub(super) fn start_move(&mut self, planned: &Move) -> Result<()> {
        let Some(shard) = self.shard(planned.bucket) else { return Ok(()) };
        self.check_replicas(&planned.replicas)?;
        let next = if planned.replicas == shard.replicas { Vec::new() } else { planned.replicas.clone() };
        self.reassign(planned.bucket, shard.replicas.clone(), next);
        self.finish_move_if_ready(planned.bucket);
        Ok(())
    }

    pub(super) fn finish_move_if_ready(&mut self, bucket: Bucket) {
        if let Some(shard) = self.shard(bucket).filter(|_| self.can_finish_move(bucket)) {
            self.reassign(bucket, shard.next_replicas.clone(), Vec::new());
        }
    }

    /// A move ends once its joiners, and a majority of its replicas, hold every file, and one of those is alive.
    /// It never takes a live majority from a shard.
    pub(super) fn can_finish_move(&self, bucket: Bucket) -> bool {
        let is_ready = |shard: &Shard| {
            let is_whole = |node: NodeId| !shard.is_behind(node) && shard.unverified().all(|other| other != node);
            let mut whole = shard.next_replicas.iter().filter(|&&node| is_whole(node));
            whole.clone().count() * 2 > shard.next_replicas.len()
                && whole.any(|&node| self.is_live_backend(node))
                && shard.joiners().all(is_whole)
                && (self.has_live_majority(&shard.next_replicas) || !self.has_live_majority(&shard.replicas))
        };
        self.shard(bucket).is_some_and(Shard::is_moving)
            && self.colocated_buckets(bucket).into_iter().filter_map(|member| self.shard(member)).all(is_ready)
    }

    pub(super) fn force(&mut self, forced: &Move) -> Result<()> {
        self.check_replicas(&forced.replicas)?;
        self.reassign(forced.bucket, forced.replicas.clone(), Vec::new());
        Ok(())
    }

    pub(super) fn evict(&mut self, node: NodeId) -> Result<()> {
        let others = |shard: &Shard| shard.replicas.iter().copied().filter(|&other| other != node).collect::<Vec<_>>();
        let held = self.buckets().filter(|(_, shard)| shard.writers().any(|writer| writer == node));
        let (kept, lost): (Vec<_>, Vec<_>) =
            held.map(|(bucket, shard)| (bucket, others(shard), shard)).partition(|(_, others, shard)| {
                others.iter().any(|&other| shard.is_current(other) && self.is_live_backend(other))
            });
        if !lost.is_empty() {
            let mut tables: Vec<_> = lost.iter().map(|(bucket, ..)| bucket.table).collect();
            tables.dedup();
            let names: Vec<_> = tables.iter().take(TABLES_NAMED).map(|&table| self.table_name(table)).collect();
            return Err(Error::invalid(format!("no live backend but {node} has all the data of {}", names.join(", "))));
        }
        let kept: Vec<_> = kept.into_iter().map(|(bucket, others, _)| (bucket, others)).collect();
        kept.into_iter().for_each(|(bucket, others)| self.reassign(bucket, others, Vec::new()));
        Ok(())
    }

    /// `database.table`, for a message. It searches every name.
    pub fn table_name(&self, table: TableId) -> String {
        let mut names = self.databases.iter().flat_map(|(database, held)| {
            let named =
                held.relations.iter().filter(|(_, relation)| matches!(relation, Relation::Table(id) if *id == table));
            named.map(move |(name, _)| format!("{database}.{name}"))
        });
        names.next().unwrap_or_else(|| format!("table {table}"))
    }

    fn check_replicas(&self, replicas: &[NodeId]) -> Result<()> {
        if let Some(node) = replicas.iter().find(|node| !self.backends.contains_key(*node)) {
            return Err(conflict(format!("backend {node} has left the cluster")));
        }
        if replicas.is_empty() || (1..replicas.len()).any(|place| replicas[..place].contains(&replicas[place])) {
            return Err(Error::invalid("a shard needs at least one replica, and each on its own backend"));
        }
        Ok(())
    }

    fn colocated_buckets(&self, bucket: Bucket) -> Vec<Bucket> {
        self.colocated_tables(bucket.table).into_iter().map(|table| Bucket { table, ..bucket }).collect()
    }

    fn reassign(&mut self, bucket: Bucket, replicas: Vec<NodeId>, next_replicas: Vec<NodeId>) {
        for member in self.colocated_buckets(bucket) {
            let Some(before) = self.shard(member) else { continue };
            let mut after =
                Shard { replicas: replicas.clone(), next_replicas: next_replicas.clone(), ..before.clone() };
            let (old, new): (Vec<_>, Vec<_>) = (before.writers().collect(), after.writers().collect());
            after.behind.retain(|(node, _)| new.contains(node));
            let has_files = after.manifest.files().next().is_some();
            if after.next_replicas != before.next_replicas {
                let only_drops = has_files && after.joiners().next().is_none() && next_replicas.len() < replicas.len();
                let staying = next_replicas.iter().filter(|_| only_drops);
                after.unverified = staying.map(|&node| (node, self.version)).collect();
            }
            if has_files {
                new.iter().filter(|node| !old.contains(node)).for_each(|&node| after.fall_behind(node, self.version));
            }
            let left = before.destination().to_vec();
            self.placement.recount(&left, after.destination());
            for node in old.into_iter().filter(|node| !new.contains(node)) {
                self.placement.vacated_at.insert(node, self.version);
            }
            self.edit_shard(member, |shard| *shard = after);
        }
    }
}
