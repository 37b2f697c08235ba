//! Makes a load's rows durable on a majority of each shard's replicas, and gives them up if the load is dropped.
//!
//! Each piece goes to the replicas that the shard has then. Before the commit, the pieces follow a shard that moved.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use staffa_backend::calls::{StageBatches, StageMarks, StageSegment};
use staffa_catalog::CatalogState;
use staffa_catalog::state::{Shard, Table};
use staffa_common::backend::{DeleteMarks, NewBatch, TabletRows};
use staffa_common::ids::{FileId, NodeId, PartitionId, TxnId};
use staffa_common::manifest::{MergeRule, SegmentMeta, Step};
use staffa_common::schema::TableSchema;
use staffa_common::{Error, Result};
use tokio::task::JoinHandle;

use crate::Writer;
use crate::buffers::{Buffer, Tablet};
use crate::router::Slot;
use crate::writer::joined;

/// The memory for spills in flight is dealt in this many shares, so there are also no more spills than this.
pub(crate) const ENCODING_SHARES: usize = 16;

pub(crate) struct Staging {
    writer: Arc<Writer>,
    table: Arc<Table>,
    /// The table's, with the column of a merge condition to order the rows of one key.
    schema: Arc<TableSchema>,
    pub names: Arc<FileNames>,
    /// In load order.
    spills: VecDeque<JoinHandle<Result<Spilled>>>,
    /// Segments learn their partition's id at commit, when it is sure to have one.
    segments: Vec<(usize, Slot, SegmentMeta)>,
    /// By bucket.
    pub shards: BTreeMap<usize, StagedShard>,
    pub partitions: BTreeSet<PartitionId>,
    pub is_committed: bool,
}

#[derive(Default)]
pub(crate) struct StagedShard {
    /// The backends that were last asked for every file, and those of them that then held all.
    asked: Vec<NodeId>,
    pub holders: Vec<NodeId>,
    /// Those that hold any.
    sources: BTreeSet<NodeId>,
    pub steps: Vec<Step>,
}

/// Each attempt to write a file takes a new name, so a backend that answers late cannot hold other bytes under it.
pub(crate) struct FileNames {
    pub txn: TxnId,
    taken: AtomicU32,
}

impl FileNames {
    pub fn new(txn: TxnId) -> Arc<Self> {
        Arc::new(Self { txn, taken: AtomicU32::new(0) })
    }

    fn next(&self) -> FileId {
        FileId { txn: self.txn, sequence: self.taken.fetch_add(1, Ordering::Relaxed) }
    }

    fn all(&self) -> Vec<FileId> {
        (0..self.taken.load(Ordering::Relaxed)).map(|sequence| FileId { txn: self.txn, sequence }).collect()
    }
}

struct Spilled {
    bucket: usize,
    slot: Slot,
    segment: SegmentMeta,
    holders: Vec<NodeId>,
}

/// The shard as `state` places it. If its table was dropped, the commit will say so.
fn placed<'a>(state: &'a CatalogState, table: &'a Table, bucket: usize) -> &'a Shard {
    &state.tables.get(&table.id).map_or(table, |current| current).shards[bucket]
}

impl Staging {
    pub fn new(writer: Arc<Writer>, table: Arc<Table>, names: Arc<FileNames>, rule: Option<&MergeRule>) -> Self {
        let (spills, segments, shards, partitions) = Default::default();
        let mut schema = table.definition.schema.clone();
        if let Some(condition) = rule.and_then(|rule| rule.condition.as_ref()) {
            Arc::make_mut(&mut schema).sequence = Some(condition.id);
        }
        Self { writer, table, schema, names, spills, segments, shards, partitions, is_committed: false }
    }

    /// Starts writing a segment, once there is memory for it. One replica encodes it and the others copy it.
    pub async fn spill(&mut self, tablet: Tablet, buffer: Buffer) -> Result<()> {
        let share = (2 * self.writer.options.buffer_bytes).div_ceil(ENCODING_SHARES);
        // More large spills than there are cores to encode them would only hold memory.
        let cores = std::thread::available_parallelism().map_or(1, usize::from) * self.table.shards.len();
        let least = if buffer.memory > share { ENCODING_SHARES / cores } else { 0 };
        let shares = buffer.memory.div_ceil(share).max(least).clamp(1, ENCODING_SHARES / 2) as u32;
        let permit = self.writer.encoding.clone().acquire_many_owned(shares).await.map_err(Error::internal)?;
        let bucket = tablet.bucket.map_or_else(|| self.any_bucket(), |bucket| bucket as usize);
        let (writer, table, names) = (self.writer.clone(), self.table.clone(), self.names.clone());
        let schema = self.schema.clone();
        self.spills.push_back(self.writer.spawn(async move {
            // While this is held, no backend that it names is taken for drained.
            let state = writer.catalog.current();
            let (backends, shard) = (&writer.backends, placed(&state, &table, bucket));
            // The last replica to be asked takes the only copy, so it can free each column as it sorts it.
            let copies = Mutex::new(vec![buffer.batches; shard.replicas.len()]);
            let stage = |node| {
                let batches = copies.lock().pop().expect("each replica is asked once");
                let (file, rows) = (names.next(), TabletRows { partition: PartitionId::default(), batches });
                let call = StageSegment { schema: schema.clone(), file, rows };
                async move { Ok((backends.call(node, call).await?, vec![file])) }
            };
            let (segment, holders) =
                backends.replicate(shard, backends.rank(shard, &shard.replicas), None, stage).await?;
            drop(permit);
            Ok(Spilled { bucket, slot: tablet.slot, segment, holders })
        }));
        while self.spills.front().is_some_and(JoinHandle::is_finished) {
            self.finish_oldest_spill().await?;
        }
        Ok(())
    }

    /// Waits for every spill. True if there was any.
    pub async fn finish_spills(&mut self) -> Result<bool> {
        while !self.spills.is_empty() {
            self.finish_oldest_spill().await?;
        }
        Ok(!self.segments.is_empty())
    }

    /// Stages what was not spilled as one append to each node's log, and lists every shard's steps.
    pub async fn finish(
        &mut self,
        rest: BTreeMap<Tablet, Buffer>,
        marks: BTreeMap<usize, DeleteMarks>,
        planned_ids: &[PartitionId],
    ) -> Result<()> {
        for (bucket, slot, segment) in std::mem::take(&mut self.segments) {
            let partition = self.partition(slot, planned_ids);
            self.shard(bucket).steps.push(Step::Segment(SegmentMeta { partition, ..segment }));
        }
        let mut batches = BTreeMap::new();
        for (bucket, marks) in marks {
            if marks.values().map(|rows| rows.serialized_size()).sum::<usize>() > self.writer.options.small_load_bytes {
                self.stage_marks(bucket, marks).await?;
            } else {
                self.batch(&mut batches, bucket).marks = marks;
            }
        }
        let mut any_bucket = None;
        for (tablet, buffer) in rest {
            let bucket = match tablet.bucket {
                Some(bucket) => bucket as usize,
                None => *any_bucket.get_or_insert_with(|| self.any_bucket()),
            };
            let partition = self.partition(tablet.slot, planned_ids);
            self.batch(&mut batches, bucket).tablets.push(TabletRows { partition, batches: buffer.batches });
        }
        self.stage_batches(batches).await
    }

    /// Has the backends that each shard has now copy what they lack: it may have moved, or a disk failed, meanwhile.
    /// A shard with only a log batch, which has just been appended, needs that only after a move.
    pub async fn confirm(&mut self, current: &Table) -> Result<()> {
        let (backends, mut copies) = (&self.writer.backends, Vec::new());
        for (&bucket, staged) in self.shards.iter_mut().filter(|(_, staged)| !staged.steps.is_empty()) {
            let shard = &current.shards[bucket];
            if shard.has_majority(&staged.holders) && shard.writers().all(|node| staged.asked.contains(&node)) {
                continue;
            }
            copies.push(async move {
                let files = staged.steps.iter().filter_map(Step::file).collect();
                staged.holders = backends.spread(shard, files, staged.sources.iter().copied().collect()).await?;
                staged.asked = shard.writers().collect();
                staged.sources.extend(&staged.holders);
                Ok::<_, Error>(())
            });
        }
        try_join_all(copies).await.map(drop)
    }

    pub fn shard(&mut self, bucket: usize) -> &mut StagedShard {
        self.shards.entry(bucket).or_default()
    }

    async fn finish_oldest_spill(&mut self) -> Result<()> {
        let outcome = joined(&mut self.spills[0]).await;
        self.spills.pop_front();
        let Spilled { bucket, slot, segment, holders } = outcome?;
        self.segments.push((bucket, slot, segment));
        self.shard(bucket).sources.extend(holders);
        Ok(())
    }

    async fn stage_marks(&mut self, bucket: usize, marks: DeleteMarks) -> Result<()> {
        let state = self.writer.catalog.current();
        let (backends, shard) = (&self.writer.backends, placed(&state, &self.table, bucket));
        let stage = |node| {
            let (file, marks) = (self.names.next(), marks.clone());
            async move { Ok((backends.call(node, StageMarks { file, marks }).await?, vec![file])) }
        };
        let (meta, holders) = backends.replicate(shard, backends.rank(shard, &shard.replicas), None, stage).await?;
        let staged = self.shards.entry(bucket).or_default();
        staged.steps.push(Step::DeleteMarks(meta));
        staged.sources.extend(holders);
        Ok(())
    }

    async fn stage_batches(&mut self, batches: BTreeMap<usize, NewBatch>) -> Result<()> {
        let state = self.writer.catalog.current();
        let shards: Vec<_> = batches.keys().map(|&bucket| placed(&state, &self.table, bucket)).collect();
        let mut calls = BTreeMap::new();
        for (shard, batch) in shards.iter().zip(batches.values()) {
            let empty = || StageBatches { schema: self.schema.clone(), batches: Vec::new() };
            shard.writers().for_each(|node| calls.entry(node).or_insert_with(empty).batches.push(batch.clone()));
        }
        let replies = self.writer.backends.on_majorities(&shards, calls).await?;
        let mut steps: BTreeMap<_, _> = replies.values().flatten().map(|step| (step.file(), step)).collect();
        for (shard, (bucket, batch)) in shards.into_iter().zip(batches) {
            let step = steps.remove(&Some(batch.batch)).ok_or_else(|| Error::internal("a backend left out a batch"))?;
            let staged = self.shards.entry(bucket).or_default();
            let holders: Vec<_> = shard.writers().filter(|node| replies.contains_key(node)).collect();
            staged.sources.extend(&holders);
            if staged.steps.is_empty() {
                (staged.asked, staged.holders) = (shard.writers().collect(), holders);
            }
            staged.steps.push(step.clone());
        }
        Ok(())
    }

    fn batch<'a>(&self, batches: &'a mut BTreeMap<usize, NewBatch>, bucket: usize) -> &'a mut NewBatch {
        let empty = || NewBatch { batch: self.names.next(), marks: DeleteMarks::new(), tablets: Vec::new() };
        batches.entry(bucket).or_insert_with(empty)
    }

    /// The slot's partition, which is noted as written to.
    fn partition(&mut self, slot: Slot, planned_ids: &[PartitionId]) -> PartitionId {
        let existing = &self.table.partitions;
        let id =
            existing.get(slot as usize).map_or_else(|| planned_ids[slot as usize - existing.len()], |known| known.id);
        self.partitions.insert(id);
        id
    }

    fn any_bucket(&self) -> usize {
        match self.table.shards.len() {
            1 => 0,
            count => self.writer.next_bucket.fetch_add(1, Ordering::Relaxed) as usize % count,
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.is_committed || self.spills.is_empty() && self.names.all().is_empty() {
            return;
        }
        let (writer, names, spills) = (self.writer.clone(), self.names.clone(), std::mem::take(&mut self.spills));
        self.writer.spawn(async move {
            // Until they end, they may take more names.
            join_all(spills).await;
            writer.abort(names.txn, names.all()).await;
        });
    }
}
