//! Files that no manifest names any more. Only an entry puts a file here, and only a file here may be deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use staffa_common::ids::{FileId, NodeId};

use crate::{CatalogState, Snapshot};

const MAX_LISTED_PINS: usize = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Garbage {
    /// Each file, with the catalog version from which on nothing names it.
    retired: OrdMap<FileId, u64>,
    /// For the files that several shards name, how many do beyond the first.
    further_shards: OrdMap<FileId, u32>,
    /// The backends of the shards that released each file.
    holders: OrdMap<FileId, Vec<NodeId>>,
}

/// What one frontend's snapshots, present and future, may name. The default pins every file that was ever committed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pins {
    pub oldest_version: u64,
    pub current_version: u64,
    /// A file retired after this version is pinned. One retired up to it is pinned if it is in `files`.
    listed_upto: u64,
    files: BTreeSet<FileId>,
}

impl Pins {
    /// `held` is oldest first, and ends with the current version.
    pub fn of(held: &[Snapshot]) -> Self {
        let (oldest_version, current) = (held[0].version, &held[held.len() - 1]);
        let current_version = current.version;
        if held.len() > 1 {
            let pinned = current.garbage.retired.iter().filter(|(file, retired)| is_pinned(held, **file, **retired));
            let files: BTreeSet<_> = pinned.map(|(file, _)| *file).take(MAX_LISTED_PINS).collect();
            if files.len() < MAX_LISTED_PINS {
                return Self { oldest_version, current_version, listed_upto: current_version, files };
            }
        }
        Self { oldest_version, current_version, listed_upto: oldest_version, files: BTreeSet::new() }
    }
}

fn is_pinned(held: &[Snapshot], file: FileId, retired: u64) -> bool {
    // A file is first named when its transaction commits. The outcome of a fenced one may be forgotten.
    let latest_before = held[..held.partition_point(|state| state.version < retired)].last();
    latest_before.is_some_and(|state| state.is_committed(file.txn) || state.is_fenced(file.txn))
}

impl Garbage {
    /// Takes a commit's files, each once for every shard that names it.
    pub fn note_shared(&mut self, mut files: Vec<FileId>) {
        files.sort_unstable();
        for same in files.chunk_by(FileId::eq).filter(|same| same.len() > 1) {
            self.further_shards.insert(same[0], same.len() as u32 - 1);
        }
    }

    /// Notes that one shard, on `holders`, no longer names these distinct files, from `version` on.
    pub fn release(&mut self, files: impl IntoIterator<Item = FileId>, holders: &[NodeId], version: u64) {
        for file in files {
            let known = self.holders.entry(file).or_default();
            known.extend(holders);
            known.sort_unstable();
            known.dedup();
            match self.further_shards.remove(&file) {
                None => _ = self.retired.insert(file, version),
                Some(1) => {}
                Some(further) => _ = self.further_shards.insert(file, further - 1),
            }
        }
    }

    /// The retired files that neither the `held` snapshots, oldest first, nor other frontends can name.
    pub fn unpinned(&self, held: &[Snapshot], elsewhere: &[Arc<Pins>]) -> Vec<FileId> {
        let is_free = |file: FileId, retired: u64| {
            !is_pinned(held, file, retired)
                && elsewhere.iter().all(|pins| retired <= pins.listed_upto && !pins.files.contains(&file))
        };
        self.retired.iter().filter(|(file, retired)| is_free(**file, **retired)).map(|(file, _)| *file).collect()
    }

    pub fn forget(&mut self, files: &[FileId]) {
        for file in files {
            if self.retired.remove(file).is_some() {
                self.holders.remove(file);
            }
        }
    }
}

impl CatalogState {
    /// Whether any file awaits removal, pinned or not.
    pub fn has_garbage(&self) -> bool {
        !self.garbage.retired.is_empty()
    }

    /// Whether a shard on the backend named this retired file. One that no shard ever named may be anywhere.
    pub fn may_hold_garbage(&self, node: NodeId, file: FileId) -> bool {
        self.garbage.holders.get(&file).is_some_and(|holders| holders.is_empty() || holders.contains(&node))
    }
}
