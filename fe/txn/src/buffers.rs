//! A load's rows in memory, by tablet.
//!
//! Batches first gather in an inbox and are then scattered together, so that a load over many tablets still copies
//! long runs of rows. Scattering copies strings too: a view would keep its whole parent batch alive.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use foldhash::HashMap;
use staffa_common::Result;
use staffa_common::backend::SegmentLimits;
use staffa_common::rows::plain_bytes;
use staffa_common::value::with_own_bytes;

use crate::router::Slot;

pub(crate) const INBOX_BYTES: usize = 8 << 20;
const INBOX_BATCHES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tablet {
    pub slot: Slot,
    /// `None` if any bucket will do.
    pub bucket: Option<u32>,
}

/// Rows for one tablet that fit in one segment, in load order.
#[derive(Default)]
pub(crate) struct Buffer {
    pub batches: Vec<RecordBatch>,
    rows: usize,
    plain_bytes: usize,
    pub memory: usize,
}

pub(crate) struct Buffers {
    limits: SegmentLimits,
    inbox: Vec<RecordBatch>,
    inbox_bytes: usize,
    /// For each tablet, the batch and row of its rows in the inbox.
    inbox_rows: HashMap<Tablet, Vec<(usize, usize)>>,
    open: BTreeMap<Tablet, Buffer>,
    /// Buffers that can take no more, oldest first. They must be spilled before the open ones.
    pub full: Vec<(Tablet, Buffer)>,
    /// Of the open buffers.
    pub memory: usize,
    pub plain_bytes: usize,
}

impl Buffers {
    pub fn new(limits: SegmentLimits) -> Self {
        let (inbox, inbox_rows, open, full) = Default::default();
        Self { limits, inbox, inbox_bytes: 0, inbox_rows, open, full, memory: 0, plain_bytes: 0 }
    }

    pub fn push(&mut self, rows: RecordBatch, slots: &[Slot], buckets: Option<&[u32]>) -> Result<()> {
        let tablet_of = |row: usize| Tablet { slot: slots[row], bucket: buckets.map(|buckets| buckets[row]) };
        let mut row = 0;
        while row < slots.len() {
            let tablet = tablet_of(row);
            let end = (row + 1..slots.len()).find(|&next| tablet_of(next) != tablet).unwrap_or(slots.len());
            self.inbox_rows.entry(tablet).or_default().extend((row..end).map(|row| (self.inbox.len(), row)));
            row = end;
        }
        self.inbox_bytes += plain_bytes(rows.columns());
        self.inbox.push(rows);
        if self.inbox_bytes >= INBOX_BYTES.min(self.limits.plain_bytes) || self.inbox.len() >= INBOX_BATCHES {
            self.scatter()?;
        }
        Ok(())
    }

    /// Empties the inbox into the tablets' buffers.
    pub fn scatter(&mut self) -> Result<()> {
        let inbox = std::mem::take(&mut self.inbox);
        let inbox_bytes = std::mem::take(&mut self.inbox_bytes);
        let mut tablets: Vec<_> = self.inbox_rows.drain().collect();
        tablets.sort_unstable_by_key(|(tablet, _)| *tablet);
        if let [(tablet, _)] = tablets[..] {
            let memory: usize = inbox.iter().map(RecordBatch::get_array_memory_size).sum();
            let fits = inbox.iter().all(|batch| batch.num_rows() <= self.limits.rows);
            if fits && memory <= 2 * inbox_bytes + (64 << 10) {
                inbox.into_iter().for_each(|batch| self.append(tablet, batch));
                return Ok(());
            }
        }
        let inbox: Vec<_> = inbox.iter().collect();
        for (tablet, rows) in tablets {
            for rows in rows.chunks(self.limits.rows) {
                self.append(tablet, own_strings(interleave_record_batch(&inbox, rows)?)?);
            }
        }
        Ok(())
    }

    /// Moves the fullest buffers to `full` until the open ones, as `size` measures them, have shed `excess`.
    pub fn close_fullest(&mut self, mut excess: usize, size: fn(&Buffer) -> usize) {
        let mut tablets: Vec<_> = self.open.iter().map(|(tablet, buffer)| (size(buffer), *tablet)).collect();
        tablets.sort_unstable();
        while excess > 0
            && let Some((size, tablet)) = tablets.pop()
        {
            excess = excess.saturating_sub(size);
            self.close(tablet);
        }
    }

    pub fn take_open(&mut self) -> BTreeMap<Tablet, Buffer> {
        (self.memory, self.plain_bytes) = (0, 0);
        std::mem::take(&mut self.open)
    }

    fn append(&mut self, tablet: Tablet, mut batch: RecordBatch) {
        // Fills a segment to its last row, so that a large load leaves nothing for compaction to pack.
        let room = self.limits.rows - self.open.get(&tablet).map_or(0, |buffer| buffer.rows);
        let rest = (batch.num_rows() > room).then(|| batch.slice(room, batch.num_rows() - room));
        if rest.is_some() {
            batch = batch.slice(0, room);
        }
        let bytes = plain_bytes(batch.columns());
        if self.open.get(&tablet).is_some_and(|buffer| buffer.plain_bytes + bytes > self.limits.plain_bytes) {
            self.close(tablet);
        }
        let memory = batch.get_array_memory_size().max(bytes);
        let buffer = self.open.entry(tablet).or_default();
        buffer.rows += batch.num_rows();
        buffer.plain_bytes += bytes;
        buffer.memory += memory;
        buffer.batches.push(batch);
        self.plain_bytes += bytes;
        self.memory += memory;
        if buffer.rows == self.limits.rows {
            self.close(tablet);
        }
        if let Some(rest) = rest {
            self.append(tablet, rest);
        }
    }

    fn close(&mut self, tablet: Tablet) {
        if let Some(buffer) = self.open.remove(&tablet) {
            self.memory -= buffer.memory;
            self.plain_bytes -= buffer.plain_bytes;
            self.full.push((tablet, buffer));
        }
    }
}

impl Buffer {
    pub fn plain_bytes(&self) -> usize {
        self.plain_bytes
    }
}

fn own_strings(batch: RecordBatch) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(with_own_bytes).collect())?)
}
