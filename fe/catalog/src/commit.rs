//! Changes to data: a commit adds to shards' manifests, and a rewrite settles one into a new base.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staffa_common::backend::MAX_CONCURRENT_COMMITS;
use staffa_common::ids::{DatabaseId, NodeId, PartitionId, ShardId, TableId, TxnId, Version, ViewId};
use staffa_common::manifest::{Commit, SegmentMeta, Step, StoredView};
use staffa_common::{Error, ErrorKind, Result};

use crate::placement::Shard;
use crate::state::{CatalogState, Relation, Table};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommitRequest {
    pub txn: TxnId,
    pub database: DatabaseId,
    /// A client's label. A generated one needs no record.
    pub label: Option<String>,
    pub tables: Vec<TableCommit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableCommit {
    pub table: TableId,
    pub schema_version: u32,
    /// The partitions written to, which must still exist.
    pub partitions: Vec<PartitionId>,
    /// Shards that must still be at this version and epoch. Any entry here makes the commit conditional.
    pub unchanged: Vec<(ShardId, Version, u64)>,
    pub shards: Vec<ShardCommit>,
    /// The database and name that an unnamed table takes along with its rows.
    pub name: Option<(String, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShardCommit {
    pub shard: ShardId,
    /// The backends on which the steps' files are durable.
    pub holders: Vec<NodeId>,
    /// Shards of one request may name the same file. It becomes garbage when the last of them lets go.
    pub steps: Vec<Step>,
    /// The version at which the shard's sums were found to have room for these steps.
    pub headroom_at: Option<Version>,
}

/// The result of a flush or compaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rewrite {
    pub txn: TxnId,
    pub table: TableId,
    pub shard: ShardId,
    /// The epoch that was read.
    pub epoch: u64,
    /// The version that `base` stands for.
    pub upto: Version,
    /// May keep files of the old base and of the commits up to `upto`.
    pub base: Vec<BasePiece>,
    pub views: Vec<StoredView>,
    /// The backends on which the files that the job wrote are durable.
    pub holders: Vec<NodeId>,
    /// Whether conditional commits on this shard name rows by their place, which a rewrite changes.
    pub positional: bool,
}

/// Part of a new base. What did not change is named by its place, so that an entry does not grow with its shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BasePiece {
    /// These segments of the old base.
    Kept(Range<usize>),
    New(SegmentMeta),
}

impl BasePiece {
    /// The pieces that make `new` from `old`.
    pub fn between(old: &[SegmentMeta], new: Vec<SegmentMeta>) -> Vec<Self> {
        let places: HashMap<_, _> = old.iter().map(|segment| segment.file).zip(0..).collect();
        let mut pieces = Vec::new();
        for segment in new {
            let place: Option<usize> = places.get(&segment.file).copied();
            match (place.filter(|&place| old[place] == segment), pieces.last_mut()) {
                (Some(place), Some(Self::Kept(kept))) if kept.end == place => kept.end += 1,
                (Some(place), _) => pieces.push(Self::Kept(place..place + 1)),
                (None, _) => pieces.push(Self::New(segment)),
            }
        }
        pieces
    }

    fn segments<'a>(&'a self, old: &'a [SegmentMeta]) -> Result<&'a [SegmentMeta]> {
        match self {
            Self::Kept(kept) => {
                old.get(kept.clone()).ok_or_else(|| Error::invalid(format!("the base has no segments {kept:?}")))
            }
            Self::New(segment) => Ok(std::slice::from_ref(segment)),
        }
    }
}

impl CatalogState {
    pub(crate) fn commit(&mut self, request: CommitRequest) -> Result<()> {
        let txn = request.txn;
        let is_prepared = self.prepared(txn).is_some();
        if !is_prepared {
            self.check_label(&request)?;
            self.note_shared_files(&request);
        }
        self.transactions.commit(txn)?;
        for change in request.tables {
            let version = self.version;
            let table = self.changed_table(change.table)?;
            table.check_unchanged(&change)?;
            table.count_emptying(change.shards.iter().flat_map(|shard| &shard.steps));
            for ShardCommit { shard, holders, steps, headroom_at } in change.shards {
                let bucket = table.bucket_of(shard)?;
                let shard = &mut table.shards[bucket];
                headroom_at.map_or(Ok(()), |checked| shard.check_headroom(checked))?;
                if is_prepared {
                    shard.manifest.prepared.retain(|commit| commit.txn != txn);
                } else if steps.iter().any(|step| step.file().is_some()) {
                    shard.take_write(&holders, version)?;
                }
                shard.manifest.pending.push_back(Arc::new(Commit { txn, steps }));
                if !change.unchanged.is_empty() {
                    shard.last_conditional = shard.manifest.version();
                }
            }
            if let Some((database, name)) = change.name {
                self.bind(&database, name, Relation::Table(change.table))?;
                self.definitions_version += 1;
            }
        }
        Ok(())
    }

    pub(crate) fn check_label(&self, request: &CommitRequest) -> Result<()> {
        match request.label.as_ref().and_then(|label| Some((label, self.prepared_under(request.database, label)?))) {
            Some((label, holder)) => Err(Error::new(
                ErrorKind::LabelExists,
                format!("label '{label}' is held by prepared transaction {holder}"),
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn note_shared_files(&mut self, request: &CommitRequest) {
        let shards = request.tables.iter().flat_map(|table| &table.shards);
        self.garbage.note_shared(
            shards.flat_map(|shard| shard.steps.iter().filter_map(Step::file).collect::<BTreeSet<_>>()).collect(),
        );
    }

    pub(crate) fn rewrite(&mut self, rewrite: Rewrite) -> Result<()> {
        let Rewrite { txn, table, shard: id, epoch, upto, base, views, holders, positional } = rewrite;
        // One job may rewrite several shards. The epoch keeps it from rewriting one twice.
        if !self.transactions.is_committed(txn) {
            self.transactions.commit(txn)?;
        }
        let version = self.version;
        let table = self.changed_table(table)?;
        let bucket = table.bucket_of(id)?;
        let shard = &mut table.shards[bucket];
        if shard.manifest.epoch != epoch {
            return Err(conflict(format!("shard {id} was rewritten by another job")));
        }
        if positional && shard.last_conditional > upto {
            return Err(conflict(format!("a commit after version {upto} names rows of shard {id} by their place")));
        }
        shard.take_write(&holders, version)?;
        let manifest = &mut shard.manifest;
        if !(manifest.base_version..=manifest.version()).contains(&upto) {
            return Err(Error::invalid(format!("epoch {epoch} of shard {id} has no version {upto}")));
        }
        let base = base.iter().map(|piece| piece.segments(&manifest.base)).collect::<Result<Vec<_>>>()?.concat();
        let mut released: BTreeSet<_> = manifest.files().collect();
        let has_news = !outcomes(&views).eq(outcomes(&manifest.views));
        manifest.pending = manifest.pending.skip((upto.0 - manifest.base_version.0) as usize);
        manifest.epoch += 1;
        manifest.base_version = upto;
        manifest.base = Arc::new(base);
        manifest.views = Arc::new(views);
        manifest.files().for_each(|kept| _ = released.remove(&kept));
        let writers = Vec::from_iter(shard.writers());
        self.garbage.release(released, &writers, self.version);
        // Plans are made again, with the views that can answer now.
        self.definitions_version += u64::from(has_news);
        Ok(())
    }

    /// Removes every row of `partitions`, as a commit of its own to each shard.
    pub(crate) fn clear(&mut self, table: TableId, partitions: Vec<PartitionId>) -> Result<()> {
        let commit = Arc::new(Commit { txn: self.transactions.commit_new(), steps: vec![Step::Clear(partitions)] });
        let table = self.changed_table(table)?;
        let is_emptied = table.count_emptying(&commit.steps);
        let (mut released, mut has_mended_view) = (Vec::new(), false);
        for shard in table.shards.iter_mut() {
            let (writers, manifest) = (Vec::from_iter(shard.writers()), &mut shard.manifest);
            manifest.pending.push_back(commit.clone());
            // Settled here, with no flush, so that it works whatever is damaged or missing.
            if is_emptied {
                let before: BTreeSet<_> = manifest.files().collect();
                (manifest.epoch, manifest.base_version) = (manifest.epoch + 1, manifest.version());
                (manifest.base, manifest.pending) = Default::default();
                let emptied = |view: &StoredView| StoredView { id: view.id, levels: Vec::new(), failure: None };
                has_mended_view |= manifest.views.iter().any(|view| view.failure.is_some());
                manifest.views = Arc::new(manifest.views.iter().map(emptied).collect());
                released.push((&before - &manifest.files().collect(), writers));
            }
        }
        released.into_iter().for_each(|(files, writers)| self.garbage.release(files, &writers, self.version));
        self.definitions_version += u64::from(has_mended_view);
        Ok(())
    }
}

fn outcomes(views: &[StoredView]) -> impl Iterator<Item = (ViewId, bool)> {
    views.iter().map(|view| (view.id, view.failure.is_some()))
}

impl Table {
    /// True if the steps empty every partition.
    fn count_emptying<'a>(&mut self, steps: impl IntoIterator<Item = &'a Step>) -> bool {
        let is_whole = |cleared: &[PartitionId]| {
            // A statement may name a partition twice.
            let known: BTreeSet<_> = cleared.iter().filter(|id| self.partition_ids.contains(*id)).collect();
            known.len() == self.partitions.len()
        };
        let is_emptied = steps.into_iter().any(|step| matches!(step, Step::Clear(cleared) if is_whole(cleared)));
        self.times_emptied += u64::from(is_emptied);
        is_emptied
    }

    pub(crate) fn check_unchanged(&self, change: &TableCommit) -> Result<()> {
        if self.definition.schema.version != change.schema_version {
            return Err(conflict("the table's columns changed during the write"));
        }
        if let Some(id) = change.partitions.iter().find(|id| !self.partition_ids.contains(*id)) {
            return Err(conflict(format!("partition {id} was dropped during the write")));
        }
        for &(shard, version, epoch) in &change.unchanged {
            let manifest = &self.shards[self.bucket_of(shard)?].manifest;
            if (manifest.version(), manifest.epoch) != (version, epoch) {
                return Err(conflict(format!("shard {shard} changed after the statement read it")));
            }
        }
        Ok(())
    }
}

impl Shard {
    /// The room that was found allows for only so many small sums, and for no large one. Those are conditional.
    pub fn check_headroom(&self, checked: Version) -> Result<()> {
        let since = self.manifest.version().0.saturating_sub(checked.0);
        if self.last_conditional > checked || since >= u64::from(MAX_CONCURRENT_COMMITS) {
            return Err(conflict(format!("the sums of shard {} changed after they were checked", self.manifest.id)));
        }
        Ok(())
    }
}

pub(crate) fn conflict(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Conflict, message)
}
