//! Makes a load's rows durable on a majority of each shard's replicas, and gives them up if the load is dropped.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::join_all;
use parking_lot::Mutex;
use staffa_catalog::state::Table;
use staffa_common::backend::{Backend, DeleteMarks, NewBatch, TabletRows};
use staffa_common::ids::{FileId, NodeId, PartitionId, TxnId};
use staffa_common::manifest::{SegmentMeta, Step};
use staffa_common::{Error, Result};
use tokio::task::JoinHandle;

use crate::Writer;
use crate::buffers::{Buffer, Tablet};
use crate::replicas::{Failures, Holders};
use crate::router::Slot;
use crate::writer::joined;

/// The memory for spills in flight is dealt in this many shares, so there are also no more spills than this.
pub(crate) const ENCODING_SHARES: usize = 16;

pub(crate) struct Staging {
    writer: Arc<Writer>,
    table: Arc<Table>,
    pub txn: TxnId,
    files: u32,
    /// In load order.
    spills: VecDeque<JoinHandle<Result<Spilled>>>,
    /// Segments learn their partition's id at commit, when it is sure to have one.
    segments: Vec<(usize, Slot, SegmentMeta)>,
    /// By bucket.
    pub shards: BTreeMap<usize, StagedShard>,
    pub partitions: BTreeSet<PartitionId>,
    pub is_committed: bool,
}

pub(crate) struct StagedShard {
    pub holders: Holders,
    pub steps: Vec<Step>,
}

struct Spilled {
    bucket: usize,
    slot: Slot,
    segment: SegmentMeta,
    failures: Failures,
}

impl Staging {
    pub fn new(writer: Arc<Writer>, table: Arc<Table>, txn: TxnId) -> Self {
        let (spills, segments, shards, partitions) = Default::default();
        Self { writer, table, txn, files: 0, spills, segments, shards, partitions, is_committed: false }
    }

    /// Starts writing a segment, once there is memory for it. One replica encodes it and the others copy it.
    pub async fn spill(&mut self, tablet: Tablet, buffer: Buffer) -> Result<()> {
        let share = (2 * self.writer.options.buffer_bytes).div_ceil(ENCODING_SHARES);
        let shares = buffer.memory.div_ceil(share).clamp(1, ENCODING_SHARES / 2) as u32;
        let permit = self.writer.encoding.clone().acquire_many_owned(shares).await.map_err(Error::internal)?;
        let bucket = tablet.bucket.map_or_else(|| self.any_bucket(), |bucket| bucket as usize);
        let (writer, schema, file) = (self.writer.clone(), self.table.definition.schema.clone(), self.next_file());
        let replicas = self.table.shards[bucket].replicas.clone();
        self.spills.push_back(self.writer.spawn(async move {
            // The last replica to be asked takes the only copy, so it can free each column as it sorts it.
            let copies = Mutex::new(vec![buffer.batches; replicas.len()]);
            let stage = |backend: Arc<dyn Backend>| {
                let batches = copies.lock().pop().expect("each replica is asked once");
                let (schema, rows) = (schema.clone(), TabletRows { partition: PartitionId::default(), batches });
                async move { Ok((backend.stage_segment(schema, file, rows).await?, vec![file])) }
            };
            let (segment, failures) = writer.backends.replicate(&replicas, None, stage).await?;
            drop(permit);
            Ok(Spilled { bucket, slot: tablet.slot, segment, failures })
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

    pub fn shard(&mut self, bucket: usize) -> &mut StagedShard {
        let holders = || Holders::all(&self.table.shards[bucket].replicas);
        self.shards.entry(bucket).or_insert_with(|| StagedShard { holders: holders(), steps: Vec::new() })
    }

    async fn finish_oldest_spill(&mut self) -> Result<()> {
        let outcome = joined(&mut self.spills[0]).await;
        self.spills.pop_front();
        let Spilled { bucket, slot, segment, failures } = outcome?;
        self.segments.push((bucket, slot, segment));
        self.shard(bucket).holders.lose_all(failures)
    }

    async fn stage_marks(&mut self, bucket: usize, marks: DeleteMarks) -> Result<()> {
        let (file, marks) = (self.next_file(), &marks);
        let (backends, replicas) = (&self.writer.backends, &self.table.shards[bucket].replicas);
        let stage = |backend: Arc<dyn Backend>| async move {
            Ok((backend.stage_marks(file, marks.clone()).await?, vec![file]))
        };
        let (meta, failures) = backends.replicate(replicas, None, stage).await?;
        let shard = self.shard(bucket);
        shard.steps.push(Step::DeleteMarks(meta));
        shard.holders.lose_all(failures)
    }

    async fn stage_batches(&mut self, batches: BTreeMap<usize, NewBatch>) -> Result<()> {
        let mut buckets_of = BTreeMap::<NodeId, Vec<usize>>::new();
        for &bucket in batches.keys() {
            self.shard(bucket).holders.nodes.iter().for_each(|&node| buckets_of.entry(node).or_default().push(bucket));
        }
        let (backends, schema) = (&self.writer.backends, &self.table.definition.schema);
        let appends = buckets_of.iter().map(|(&node, buckets)| {
            let batches = buckets.iter().map(|bucket| batches[bucket].clone()).collect();
            async move { backends.get(node)?.stage_batches(schema.clone(), batches).await }
        });
        let outcomes = join_all(appends.collect::<Vec<_>>()).await;
        let mut steps = BTreeMap::new();
        for ((node, buckets), outcome) in buckets_of.into_iter().zip(outcomes) {
            match outcome {
                Ok(staged) => steps.extend(buckets.into_iter().zip(staged)),
                Err(error) => buckets.iter().try_for_each(|&b| self.shard(b).holders.lose(node, error.clone()))?,
            }
        }
        steps.into_iter().for_each(|(bucket, step)| self.shard(bucket).steps.push(step));
        Ok(())
    }

    fn batch<'a>(&mut self, batches: &'a mut BTreeMap<usize, NewBatch>, bucket: usize) -> &'a mut NewBatch {
        let empty = || NewBatch { batch: self.next_file(), marks: DeleteMarks::new(), tablets: Vec::new() };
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

    fn next_file(&mut self) -> FileId {
        self.files += 1;
        FileId { txn: self.txn, sequence: self.files - 1 }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.is_committed || self.files == 0 {
            return;
        }
        let (writer, txn, spills) = (self.writer.clone(), self.txn, std::mem::take(&mut self.spills));
        let files = (0..self.files).map(|sequence| FileId { txn, sequence }).collect();
        self.writer.spawn(async move {
            // A file that appeared after its removal would stay for good.
            join_all(spills).await;
            writer.abort(txn, files).await;
        });
    }
}
