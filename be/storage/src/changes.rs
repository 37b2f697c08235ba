//! The rows that differ between two versions of a shard.
//!
//! Runs that both versions have differ only in their marks. The others may hold the same rows in new places, since a
//! flush or compaction may lie between. So, a partition at a time, rows that left and rows that came are fingerprinted,
//! and equal ones cancel.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use roaring::RoaringBitmap;
use staffa_common::Result;
use staffa_common::ids::PartitionId;
use staffa_common::schema::TableSchema;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::resolve::MarkedRun;
use crate::run::Run;

const BATCH_ROWS: usize = 16_384;

/// Rows of one partition. An update is its old row and its new row.
#[derive(Debug)]
pub enum Change {
    Removed(PartitionId, RecordBatch),
    Added(PartitionId, RecordBatch),
}

/// Within a partition, every removed row comes before any added row. Reading blocks.
pub struct Changes {
    schema: TableSchema,
    partitions: BTreeMap<PartitionId, Sides>,
    most_rows: (u64, u64),
    ready: VecDeque<(MakeChange, Selection)>,
}

type MakeChange = fn(PartitionId, RecordBatch) -> Change;
pub(crate) type Selection = (Arc<Run>, RoaringBitmap);

#[derive(Default)]
struct Sides {
    removed: Vec<Selection>,
    added: Vec<Selection>,
}

impl Changes {
    /// Gives the columns of `schema`, which may be only some of the table's.
    pub(crate) fn new(from: &[MarkedRun], to: &[MarkedRun], schema: &TableSchema) -> Self {
        let mut partitions = BTreeMap::<_, Sides>::new();
        for selection in only_in(from, to) {
            partitions.entry(selection.0.partition).or_default().removed.push(selection);
        }
        for selection in only_in(to, from) {
            partitions.entry(selection.0.partition).or_default().added.push(selection);
        }
        let count = |side: fn(&Sides) -> &[Selection]| partitions.values().flat_map(side).map(|own| own.1.len()).sum();
        let most_rows = (count(|sides| &sides.removed), count(|sides| &sides.added));
        Self { schema: schema.clone(), partitions, most_rows, ready: VecDeque::new() }
    }

    /// The rows removed and added, before equal ones cancel.
    pub(crate) fn most_rows(&self) -> (u64, u64) {
        self.most_rows
    }

    /// The rows that came, if none left.
    pub(crate) fn only_added(&self) -> Option<Vec<&Selection>> {
        (self.most_rows.0 == 0).then(|| self.partitions.values().flat_map(|sides| &sides.added).collect())
    }

    fn advance(&mut self) -> Result<Option<Change>> {
        loop {
            if let Some((change, (run, rows))) = self.ready.front_mut() {
                let batch: Vec<u32> = rows.iter().take(BATCH_ROWS).collect();
                rows.remove_smallest(batch.len() as u64);
                if !batch.is_empty() {
                    return Ok(Some(change(run.partition, read(&self.schema, run, &batch)?)));
                }
                self.ready.pop_front();
            } else if let Some((_, mut sides)) = self.partitions.pop_first() {
                sides.cancel_equal_rows(&self.schema)?;
                self.ready.extend(sides.removed.into_iter().map(|rows| (Change::Removed as _, rows)));
                self.ready.extend(sides.added.into_iter().map(|rows| (Change::Added as _, rows)));
            } else {
                return Ok(None);
            }
        }
    }
}

impl Iterator for Changes {
    type Item = Result<Change>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

impl Sides {
    fn cancel_equal_rows(&mut self, schema: &TableSchema) -> Result<()> {
        if self.removed.is_empty() || self.added.is_empty() {
            return Ok(());
        }
        let seed = rand::random();
        let (removed, added) = (fingerprints(schema, &self.removed, seed)?, fingerprints(schema, &self.added, seed)?);
        let mut added = added.into_iter().peekable();
        for (fingerprint, selection, row) in removed {
            while added.next_if(|other| other.0 < fingerprint).is_some() {}
            if let Some((_, other_selection, other_row)) = added.next_if(|other| other.0 == fingerprint) {
                self.removed[selection as usize].1.remove(row);
                self.added[other_selection as usize].1.remove(other_row);
            }
        }
        Ok(())
    }
}

/// The rows that are visible in `these` and not, in the same place, in `those`.
fn only_in(these: &[MarkedRun], those: &[MarkedRun]) -> Vec<Selection> {
    let visible = |marked: &MarkedRun| match &marked.hidden {
        Some(hidden) => marked.run.all_rows() - &**hidden,
        None => marked.run.all_rows(),
    };
    let those: HashMap<_, _> = those.iter().map(|marked| (marked.run.id, marked)).collect();
    let select = |marked: &MarkedRun| {
        let rows = match those.get(&marked.run.id) {
            Some(other) if other.hidden == marked.hidden => RoaringBitmap::new(),
            Some(other) => visible(marked) - visible(other),
            None => visible(marked),
        };
        (!rows.is_empty()).then(|| (marked.run.clone(), rows))
    };
    these.iter().filter_map(select).collect()
}

/// Each row's 128-bit fingerprint, selection and row number, sorted.
fn fingerprints(schema: &TableSchema, selections: &[Selection], seed: u64) -> Result<Vec<([u8; 16], u32, u32)>> {
    let converter = RowConverter::new(schema.columns.iter().map(|c| SortField::new(c.data_type.arrow())).collect())?;
    let mut fingerprints = Vec::new();
    for ((run, rows), selection) in selections.iter().zip(0..) {
        for rows in rows.iter().collect::<Vec<_>>().chunks(BATCH_ROWS) {
            let encoded = converter.convert_columns(read(schema, run, rows)?.columns())?;
            let hashes = encoded.iter().map(|bytes| xxh3_128_with_seed(bytes.as_ref(), seed).to_le_bytes());
            fingerprints.extend(hashes.zip(rows).map(|(hash, &row)| (hash, selection, row)));
        }
    }
    fingerprints.sort_unstable();
    Ok(fingerprints)
}

pub(crate) fn read(schema: &TableSchema, run: &Run, rows: &[u32]) -> Result<RecordBatch> {
    let columns = schema.columns.iter().map(|column| run.segment.take(column, rows)).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema.arrow(), columns)?)
}
