//! Which backends hold each shard, and which of them lack some of its files.
//!
//! A shard moves in two steps. One entry names its next replicas, and from then on writes go to the joining backends
//! too. The entry that reports the last of them current makes them the replicas.

mod moves;
mod new_tables;
mod plan;
mod properties;
mod salvage;
mod shard;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use staffa_common::Result;
use staffa_common::ids::{DatabaseId, FileId, NodeId, TableId, Version};

pub use plan::Move;
pub use properties::is_placement_property;
pub use shard::{ReplicaState, Shard};

use crate::state::{CatalogState, Table};

/// One shard, by its place in its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bucket {
    pub table: TableId,
    pub index: usize,
}

/// A colocation group's name holds within its database.
type GroupName = (DatabaseId, String);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    /// How many replicas each backend will have once the moves under way have finished.
    pub replica_counts: OrdMap<NodeId, usize>,
    /// The latest entry that took a shard from each backend. It permits deleting that copy.
    pub vacated_at: OrdMap<NodeId, u64>,
    /// The tables whose merges are so far behind that their writers should wait.
    pub backlogged: OrdSet<TableId>,
    /// From the recovery of a lost majority until the operator's search, any old copy may be the last one.
    pub keeps_strays: bool,
    groups: OrdMap<GroupName, OrdSet<TableId>>,
    group_of: OrdMap<TableId, GroupName>,
    /// The latest entry that changed each table's shards, and the same by entry.
    changed_at: OrdMap<TableId, u64>,
    changes: OrdSet<(u64, TableId)>,
}

/// The order of variants is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PlacementChange {
    /// Starts each move, in place of any that is under way. A move to the present replicas only cancels.
    Move(Vec<Move>),
    /// The backend holds every file that the shard named at this catalog version.
    CaughtUp {
        bucket: Bucket,
        node: NodeId,
        version: u64,
    },
    /// The backend has lost or damaged files of these shards.
    FellBehind {
        node: NodeId,
        buckets: Vec<Bucket>,
    },
    SetBacklogged(Vec<TableId>),
    /// Takes a backend out of every shard. Refused if that would leave one with no live, current replica.
    Evict(NodeId),
    /// Gives up files that no backend holds. A conflict unless the shard is at this version and epoch.
    Discard {
        bucket: Bucket,
        at: (Version, u64),
        lost: Vec<FileId>,
    },
    /// Sets the replicas at once, whatever they hold.
    Force(Move),
    /// Every shard has been searched for, so the copies that none uses may go.
    ReleaseStrays,
}

impl CatalogState {
    pub fn shard(&self, bucket: Bucket) -> Option<&Shard> {
        self.tables.get(&bucket.table)?.shards.get(bucket.index)
    }

    /// Every shard of every table.
    pub fn buckets(&self) -> impl Iterator<Item = (Bucket, &Shard)> {
        self.tables.values().flat_map(|table| table.buckets())
    }

    /// The tables whose equal buckets have the same replicas as this one's, itself included.
    pub fn colocated_tables(&self, table: TableId) -> Vec<TableId> {
        let members = self.placement.group_of.get(&table).map(|group| &self.placement.groups[group]);
        members.map_or_else(|| vec![table], |members| members.iter().copied().collect())
    }

    /// The tables whose shards an entry after `version` made or changed.
    pub fn tables_changed_after(&self, version: u64) -> impl Iterator<Item = &Table> {
        self.placement.changes.range((version + 1, TableId(0))..).map(|(_, table)| &*self.tables[table])
    }

    pub(crate) fn change_placement(&mut self, change: PlacementChange) -> Result<()> {
        match change {
            PlacementChange::Move(moves) => moves.iter().try_for_each(|planned| self.start_move(planned))?,
            PlacementChange::CaughtUp { bucket, node, version } => {
                self.edit_shard(bucket, |shard| shard.catch_up(node, version));
                self.finish_move_if_ready(bucket);
            }
            PlacementChange::FellBehind { node, buckets } => {
                let version = self.version;
                buckets
                    .into_iter()
                    .for_each(|bucket| self.edit_shard(bucket, |shard| shard.fall_behind(node, version)));
            }
            PlacementChange::SetBacklogged(tables) => self.placement.backlogged = tables.into(),
            PlacementChange::Evict(node) => self.evict(node)?,
            PlacementChange::Discard { bucket, at, lost } => self.discard(bucket, at, &lost)?,
            PlacementChange::Force(forced) => self.force(&forced)?,
            PlacementChange::ReleaseStrays => self.placement.keeps_strays = false,
        }
        Ok(())
    }

    /// The table, for a change to its shards.
    pub(crate) fn changed_table(&mut self, table: TableId) -> Result<&mut Table> {
        self.table_by_id(table)?;
        self.placement.note_change(table, Some(self.version));
        self.table_mut(table)
    }

    /// Does nothing if the table has been dropped.
    fn edit_shard(&mut self, bucket: Bucket, edit: impl FnOnce(&mut Shard)) {
        self.changed_table(bucket.table).ok().and_then(|table| table.shards.get_mut(bucket.index)).map(edit);
    }
}

impl Table {
    pub fn buckets(&self) -> impl Iterator<Item = (Bucket, &Shard)> {
        self.shards.iter().enumerate().map(|(index, shard)| (Bucket { table: self.id, index }, shard))
    }
}

impl Placement {
    /// `None` forgets a table that is dropped.
    fn note_change(&mut self, table: TableId, version: Option<u64>) {
        if let Some(before) = self.changed_at.remove(&table) {
            self.changes.remove(&(before, table));
        }
        if let Some(version) = version {
            self.changed_at.insert(table, version);
            self.changes.insert((version, table));
        }
    }

    /// Counts a shard as bound for `after` instead of `before`.
    fn recount(&mut self, before: &[NodeId], after: &[NodeId]) {
        after.iter().for_each(|&node| *self.replica_counts.entry(node).or_default() += 1);
        for node in before {
            self.replica_counts[node] -= 1;
            if self.replica_counts[node] == 0 {
                self.replica_counts.remove(node);
            }
        }
    }
}
