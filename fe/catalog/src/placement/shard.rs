//! One shard: its manifest, its replicas, and which of them missed a write.

use std::fmt;

use serde::{Deserialize, Serialize};
use staffa_common::ids::{NodeId, ShardId, Version};
use staffa_common::manifest::ShardManifest;
use staffa_common::{Error, ErrorKind, Result};

use crate::commit::conflict;
use crate::state::CatalogState;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shard {
    /// A write needs a majority of these, and any that is current can serve a read.
    pub replicas: Vec<NodeId>,
    pub manifest: ShardManifest,
    /// The version made by the latest conditional commit, which may name rows by their place.
    pub(crate) last_conditional: Version,
    /// The replicas that the move under way will leave. Empty if there is none.
    pub(super) next_replicas: Vec<NodeId>,
    /// The backends that may lack files, each with the latest catalog version that named one which it missed.
    pub(super) behind: Vec<(NodeId, u64)>,
    /// In a move that only drops copies, the next replicas that have not read theirs back since this catalog version.
    pub(super) unverified: Vec<(NodeId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaState {
    Ok,
    /// It missed a write, or has lost or damaged a file.
    Behind,
    /// It is being filled, and is not a replica yet.
    Joining,
    /// It still serves, until the move under way ends.
    Leaving,
    Dead,
}

impl fmt::Display for ReplicaState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_uppercase())
    }
}

impl CatalogState {
    /// `node` is one of the shard's [`Shard::writers`].
    pub fn replica_state(&self, shard: &Shard, node: NodeId) -> ReplicaState {
        match node {
            _ if !self.is_live_backend(node) => ReplicaState::Dead,
            _ if !shard.replicas.contains(&node) => ReplicaState::Joining,
            _ if !shard.is_current(node) => ReplicaState::Behind,
            _ if !shard.destination().contains(&node) => ReplicaState::Leaving,
            _ => ReplicaState::Ok,
        }
    }

    pub fn is_live_backend(&self, node: NodeId) -> bool {
        self.backends.get(&node).is_some_and(|info| info.is_alive)
    }

    pub fn has_live_majority(&self, replicas: &[NodeId]) -> bool {
        replicas.iter().filter(|&&node| self.is_live_backend(node)).count() * 2 > replicas.len()
    }
}

impl Shard {
    pub(super) fn empty(id: ShardId, replicas: Vec<NodeId>, next_replicas: Vec<NodeId>) -> Self {
        let (base, pending, views, prepared, behind, unverified) = Default::default();
        let manifest = ShardManifest { id, epoch: 0, base_version: Version(0), base, pending, views, prepared };
        Self { replicas, manifest, last_conditional: Version(0), next_replicas, behind, unverified }
    }

    /// Whether the backend is a replica that holds every file of the manifest, as far as the catalog knows.
    pub fn is_current(&self, node: NodeId) -> bool {
        self.replicas.contains(&node) && !self.is_behind(node)
    }

    /// The backends that writes go to: the replicas, then any that are joining.
    pub fn writers(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().copied().chain(self.joiners())
    }

    /// The replicas and joiners that need filling.
    pub fn lagging(&self) -> impl Iterator<Item = NodeId> {
        self.behind.iter().map(|(node, _)| *node)
    }

    /// The replicas that must read their files back, and then be filled, before the other copies go.
    pub fn unverified(&self) -> impl Iterator<Item = NodeId> {
        self.unverified.iter().map(|(node, _)| *node)
    }

    pub fn is_moving(&self) -> bool {
        !self.next_replicas.is_empty()
    }

    /// The replicas once any move has finished.
    pub fn destination(&self) -> &[NodeId] {
        if self.is_moving() { &self.next_replicas } else { &self.replicas }
    }

    pub fn has_majority(&self, holders: &[NodeId]) -> bool {
        self.replicas.iter().filter(|replica| holders.contains(replica)).count() * 2 > self.replicas.len()
    }

    /// Takes new files that are on `holders`, in the entry with this catalog version.
    pub(crate) fn take_write(&mut self, holders: &[NodeId], version: u64) -> Result<()> {
        let (id, replicas) = (self.manifest.id, self.replicas.len());
        if holders.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, format!("no replica of shard {id} holds the write")));
        }
        if !self.has_majority(holders) {
            return Err(conflict(format!("the write is not on a majority of the {replicas} replicas of shard {id}")));
        }
        let missed: Vec<_> = self.writers().filter(|node| !holders.contains(node)).collect();
        missed.into_iter().for_each(|node| self.fall_behind(node, version));
        Ok(())
    }

    pub(super) fn joiners(&self) -> impl Iterator<Item = NodeId> {
        self.next_replicas.iter().copied().filter(|node| !self.replicas.contains(node))
    }

    pub(super) fn is_behind(&self, node: NodeId) -> bool {
        self.lagging().any(|lagging| lagging == node)
    }

    pub(super) fn fall_behind(&mut self, node: NodeId, version: u64) {
        if self.writers().any(|writer| writer == node) {
            self.behind.retain(|&(other, _)| other != node);
            self.behind.push((node, version));
        }
    }

    /// The backend is current only if it missed nothing while it was being filled.
    pub(super) fn catch_up(&mut self, node: NodeId, filled_to: u64) {
        for marks in [&mut self.behind, &mut self.unverified] {
            marks.retain(|&(other, marked_at)| other != node || marked_at > filled_to);
        }
    }
}
