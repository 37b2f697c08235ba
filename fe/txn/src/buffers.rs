//! A load's rows in memory, by tablet.
//!
//! Batches first gather in an inbox and are then scattered together, so that a load over many tablets still copies
//! long runs of rows. Scattering copies strings too: a view would keep its whole parent batch alive.

use std::collections::BTreeMap;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use foldhash::HashMap;
use staffa_common::Result;
use staffa_common::backend::SegmentLimits;
use staffa_common::rows::plain_bytes;
use staffa_common::value::with_own_bytes;

use crate::router::Slot;

pub(crate) const INBOX_BYTES: usize = 8 << 20;
const INBOX_BATCHES: usize = 64;
/// With this many rows for each tablet, the inbox is scattered while it is still in the cache.
const ENOUGH_ROWS: usize = 512;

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
    /// [`Buffers::taken_bytes`] as of its last rows.
    written_at: usize,
}

pub(crate) struct Buffers {
    limits: SegmentLimits,
    inbox: Vec<RecordBatch>,
    inbox_bytes: usize,
    inbox_length: usize,
    /// For each tablet, its rows in the inbox.
    inbox_rows: HashMap<Tablet, Vec<u32>>,
    open: BTreeMap<Tablet, Buffer>,
    /// Buffers that can take no more, oldest first. They must be spilled before the open ones.
    pub full: Vec<(Tablet, Buffer)>,
    /// Of the open buffers.
    pub memory: usize,
    pub plain_bytes: usize,
    /// Of all the rows so far.
    taken_bytes: usize,
}

impl Buffers {
    pub fn new(limits: SegmentLimits) -> Self {
        let (inbox, inbox_rows, open, full) = Default::default();
        Self {
            limits,
            inbox,
            inbox_bytes: 0,
            inbox_length: 0,
            inbox_rows,
            open,
            full,
            memory: 0,
            plain_bytes: 0,
            taken_bytes: 0,
        }
    }

    pub fn push(&mut self, rows: RecordBatch, slots: &[Slot], buckets: Option<&[u32]>) -> Result<()> {
        let tablet_of = |row: usize| Tablet { slot: slots[row], bucket: buckets.map(|buckets| buckets[row]) };
        let places = self.inbox_length as u32..(self.inbox_length + slots.len()) as u32;
        if buckets.is_none() && !slots.is_empty() && slots.iter().fold(true, |same, &slot| same & (slot == slots[0])) {
            self.inbox_rows.entry(tablet_of(0)).or_default().extend(places);
        } else {
            places.enumerate().for_each(|(row, place)| self.inbox_rows.entry(tablet_of(row)).or_default().push(place));
        }
        self.inbox_length += slots.len();
        self.inbox_bytes += plain_bytes(rows.columns());
        self.inbox.push(rows);
        let is_full = self.inbox_bytes >= INBOX_BYTES.min(self.limits.plain_bytes) || self.inbox.len() >= INBOX_BATCHES;
        if is_full || self.inbox_length >= ENOUGH_ROWS * self.inbox_rows.len() {
            self.scatter()?;
        }
        Ok(())
    }

    /// Empties the inbox into the tablets' buffers.
    pub fn scatter(&mut self) -> Result<()> {
        let inbox = std::mem::take(&mut self.inbox);
        let inbox_bytes = std::mem::take(&mut self.inbox_bytes);
        self.inbox_length = 0;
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
        let Some(first) = inbox.first() else { return Ok(()) };
        let inbox = concat_batches(first.schema_ref(), &inbox)?;
        for (tablet, rows) in tablets {
            for rows in rows.chunks(self.limits.rows) {
                self.append(tablet, own_strings(take_record_batch(&inbox, &UInt32Array::from(rows.to_vec()))?)?);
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

    /// Moves to `full` the buffers of `bytes` or more that took none of the last half of that, as when input that is in
    /// order of time has passed their partition.
    pub fn close_quiet(&mut self, bytes: usize) {
        let is_quiet =
            |buffer: &Buffer| buffer.plain_bytes >= bytes && self.taken_bytes - buffer.written_at > bytes / 2;
        let quiet = self.open.iter().filter(|(_, buffer)| is_quiet(buffer));
        Vec::from_iter(quiet.map(|(tablet, _)| *tablet)).into_iter().for_each(|tablet| self.close(tablet));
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
        self.taken_bytes += bytes;
        buffer.written_at = self.taken_bytes;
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
