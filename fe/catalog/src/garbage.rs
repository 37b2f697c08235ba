//! Files that no manifest names any more. Only an entry puts a file here, and only a file here may be deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, Vector};
use serde::{Deserialize, Serialize};
use staffa_common::ids::FileId;
use staffa_common::manifest::{Commit, SegmentMeta, Step};

use crate::Snapshot;

const MAX_LISTED_PINS: usize = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Garbage {
    /// Each file, with the catalog version from which on nothing names it.
    retired: OrdMap<FileId, u64>,
    /// For the files that several shards name, how many do beyond the first.
    further_shards: OrdMap<FileId, u32>,
}

/// What one frontend's snapshots, present and future, may name. The default pins every file that was ever committed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pins {
    pub oldest_version: u64,
    /// A file retired after this version is pinned. One retired up to it is pinned if it is in `files`.
    listed_upto: u64,
    files: BTreeSet<FileId>,
}

impl Pins {
    /// `held` is oldest first, and ends with the current version.
    pub fn of(held: &[Snapshot]) -> Self {
        let (oldest_version, current) = (held[0].version, &held[held.len() - 1]);
        if held.len() > 1 {
            let pinned = current.garbage.retired.iter().filter(|(file, retired)| is_pinned(held, **file, **retired));
            let files: BTreeSet<_> = pinned.map(|(file, _)| *file).take(MAX_LISTED_PINS).collect();
            if files.len() < MAX_LISTED_PINS {
                return Self { oldest_version, listed_upto: current.version, files };
            }
        }
        Self { oldest_version, listed_upto: oldest_version, files: BTreeSet::new() }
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

    /// Notes that one shard no longer names these distinct files, from `version` on.
    pub fn release(&mut self, files: impl IntoIterator<Item = FileId>, version: u64) {
        for file in files {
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
            self.retired.remove(file);
        }
    }
}

pub(crate) fn files_of(base: &[SegmentMeta], commits: &Vector<Arc<Commit>>) -> impl Iterator<Item = FileId> {
    let steps = commits.iter().flat_map(|commit| &commit.steps);
    base.iter().flat_map(segment_files).flatten().chain(steps.flat_map(files_in))
}

pub(crate) fn files_in(step: &Step) -> impl Iterator<Item = FileId> {
    let files = match step {
        Step::LogBatch { batch, .. } => [Some(*batch), None],
        Step::Segment(segment) => segment_files(segment),
        Step::DeleteMarks(marks) => [Some(marks.file), None],
        Step::Clear(_) => [None, None],
    };
    files.into_iter().flatten()
}

fn segment_files(segment: &SegmentMeta) -> [Option<FileId>; 2] {
    [Some(segment.file), segment.delete_marks.map(|marks| marks.file)]
}
