//! What a shard holds. The catalog keeps one manifest for each shard, and a read names the one it wants.
//!
//! A manifest is a settled base plus the commits since. The rows it stands for are a pure function of it,
//! so any replica that has its files gives the same answer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{ColumnId, FileId, PartitionId, ShardId, TxnId, Version, ViewId};
use crate::schema::Column;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShardManifest {
    pub id: ShardId,
    /// Rises when a flush or compaction replaces the base. Row addresses hold only within one epoch.
    pub epoch: u64,
    /// The version that `base` stands for.
    pub base_version: Version,
    /// Resolved rows: on keyed tables, no key is live twice.
    pub base: Arc<Vec<SegmentMeta>>,
    /// The commits after `base_version`, oldest first, one version each.
    pub pending: imbl::Vector<Arc<Commit>>,
    /// The materialized views that have been built. Their segments stand for `base_version` too.
    pub views: Arc<Vec<StoredView>>,
    /// What prepared transactions will add if they commit. No reader sees it, but it moves and is repaired like the rest.
    pub prepared: imbl::Vector<Arc<Commit>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredView {
    pub id: ViewId,
    /// Each level is one sorted run of segments. The oldest is first.
    pub levels: Vec<Vec<SegmentMeta>>,
    /// Why the view holds nothing and is not kept up, as when one of its expressions fails on a row.
    pub failure: Option<String>,
}

impl StoredView {
    pub fn segments(&self) -> impl Iterator<Item = &SegmentMeta> {
        self.levels.iter().flatten()
    }
}

/// Tells a manifest from every other, so that a backend which has read it need not be sent it again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub shard: ShardId,
    epoch: u64,
    version: Version,
    /// A dry run's last commit may never be made.
    last: Option<TxnId>,
}

impl ShardManifest {
    pub fn stamp(&self) -> Stamp {
        let last = self.pending.back().map(|commit| commit.txn);
        Stamp { shard: self.id, epoch: self.epoch, version: self.version(), last }
    }

    pub fn version(&self) -> Version {
        Version(self.base_version.0 + self.pending.len() as u64)
    }

    /// Every file and log batch that a replica of this manifest needs.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        let steps = self.pending.iter().chain(&self.prepared).flat_map(|commit| &commit.steps);
        let segments = self.base.iter().chain(self.views.iter().flat_map(StoredView::segments));
        segments.flat_map(SegmentMeta::files).chain(steps.filter_map(Step::file))
    }

    pub fn view(&self, id: ViewId) -> Option<&StoredView> {
        self.views.iter().find(|view| view.id == id)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SegmentMeta {
    pub file: FileId,
    pub partition: PartitionId,
    pub rows: u32,
    pub bytes: u64,
    /// What the rows take once decoded, which bounds the memory of a merge.
    pub plain_bytes: u64,
    pub delete_marks: Option<DeleteMarksMeta>,
}

impl SegmentMeta {
    pub fn files(&self) -> impl Iterator<Item = FileId> + use<> {
        std::iter::once(self.file).chain(self.delete_marks.map(|marks| marks.file))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeleteMarksMeta {
    pub file: FileId,
    pub rows: u32,
}

/// What one transaction did to one shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub txn: TxnId,
    /// Applied in order, except that delete marks go first: they address the rows from before the commit.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Rows or delete marks in the write log. `partitions` says how the rows divide.
    LogBatch { batch: FileId, rows: u32, bytes: u64, partitions: Vec<(PartitionId, u32)> },
    /// Rows of a large load.
    Segment(SegmentMeta),
    /// Delete marks of a large statement.
    DeleteMarks(DeleteMarksMeta),
    /// Every row of these partitions goes: `TRUNCATE`, `DROP PARTITION` or an overwrite.
    Clear(Vec<PartitionId>),
    /// How the commit's rows meet older rows of their keys.
    Merge(Arc<MergeRule>),
}

/// For a unique or primary key table, in place of plain replacement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MergeRule {
    /// The columns that the rows give, if not all. The older row keeps its others.
    pub given: Option<Vec<ColumnId>>,
    /// A column that is not given has no default and cannot be NULL, so every key must have an older row.
    pub needs_old_row: bool,
    /// A row applies only if this is at least the older row's.
    pub condition: Option<Column>,
}

impl MergeRule {
    pub fn gives(&self, column: ColumnId) -> bool {
        self.given.as_ref().is_none_or(|given| given.contains(&column))
    }
}

impl Commit {
    pub fn rule(&self) -> Option<&MergeRule> {
        Step::rule_among(&self.steps)
    }
}

impl Step {
    /// A step's segment has no delete marks, so a step names one file at most.
    pub fn file(&self) -> Option<FileId> {
        match self {
            Self::LogBatch { batch, .. } => Some(*batch),
            Self::Segment(segment) => Some(segment.file),
            Self::DeleteMarks(marks) => Some(marks.file),
            Self::Clear(_) | Self::Merge(_) => None,
        }
    }

    pub fn rule_among(steps: &[Self]) -> Option<&MergeRule> {
        steps.iter().find_map(|step| if let Self::Merge(rule) = step { Some(&**rule) } else { None })
    }
}

/// Where a row lies in one epoch of its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowAddress {
    pub shard: ShardId,
    /// The part's place in the shard's view at the statement's snapshot.
    pub part: u32,
    pub row: u32,
}
