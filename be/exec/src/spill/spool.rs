//! Rows in a temporary file, dealt into partitions.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use staffa_common::{Error, Result};

use crate::memory::MemoryBudget;
use crate::packing::{Known, pack, unpack};
use crate::pipeline::{Emit, Layout, Pipeline, Source};
use crate::relation::join_pieces;
use crate::scatter::rows_by_owner;
use crate::vector::{Batch, MAX_BATCH_ROWS};

/// Rows are dealt this many at a time, so that each partition's share makes a fair batch.
const DEALT_ROWS: usize = 1 << 15;
const PIECES_PER_MORSEL: usize = 16;

/// Gives each row's partition.
pub type Dealer = Box<dyn Fn(&Batch) -> Vec<u32> + Send + Sync>;

pub struct Spool {
    /// It has no name, so it goes with the process.
    file: File,
    length: AtomicU64,
    pub layout: Layout,
    dealer: Dealer,
    waiting: Mutex<(Vec<Batch>, usize)>,
    partitions: Vec<Mutex<Vec<Piece>>>,
}

#[derive(Clone, Copy)]
struct Piece {
    offset: u64,
    bytes: usize,
    checksum: u32,
    rows: usize,
}

fn failure(error: std::io::Error) -> Error {
    Error::from(error).at("cannot spill a query's rows to disk")
}

impl Spool {
    pub fn new(memory: &MemoryBudget, layout: &Layout, partitions: usize, dealer: Dealer) -> Result<Arc<Self>> {
        let layout = layout.with_any_text();
        let file = tempfile::tempfile_in(memory.spill_dir()).map_err(failure)?;
        let partitions = (0..partitions).map(|_| Mutex::default()).collect();
        Ok(Arc::new(Self { file, length: 0.into(), layout, dealer, waiting: Mutex::default(), partitions }))
    }

    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    pub fn push(&self, batch: Batch) -> Result<()> {
        let mut waiting = self.waiting.lock();
        waiting.1 += batch.rows;
        waiting.0.push(batch);
        let full = (waiting.1 >= DEALT_ROWS).then(|| std::mem::take(&mut *waiting));
        drop(waiting);
        full.map_or(Ok(()), |full| self.write(full))
    }

    fn write(&self, (batches, rows): (Vec<Batch>, usize)) -> Result<()> {
        let column = |position: usize| {
            let pieces = Vec::from_iter(batches.iter().map(|batch| batch.columns[position].clone()));
            join_pieces(&pieces, &self.layout.0[position].1, rows)
        };
        let all =
            self.layout.hold(Batch { rows, columns: (0..self.layout.0.len()).map(column).collect::<Result<_>>()? });
        for (pieces, rows) in self.partitions.iter().zip(rows_by_owner(&(self.dealer)(&all), self.partitions())) {
            for rows in rows.chunks(MAX_BATCH_ROWS) {
                let mut uncounted = rows.len();
                pack(&all.take(rows), &Known::default(), &mut |packed| {
                    let offset = self.length.fetch_add(packed.len() as u64, Relaxed);
                    let (checksum, rows) = (crc32fast::hash(&packed), std::mem::take(&mut uncounted));
                    pieces.lock().push(Piece { offset, bytes: packed.len(), checksum, rows });
                    self.file.write_all_at(&packed, offset).map_err(failure)
                })?;
            }
        }
        Ok(())
    }

    /// Nothing may be pushed afterwards.
    pub fn read(self: &Arc<Self>, partition: usize) -> Result<Pipeline> {
        self.sample(partition, usize::MAX)
    }

    /// Up to about `pieces` of the partition's batches, from all over it.
    pub fn sample(self: &Arc<Self>, partition: usize, pieces: usize) -> Result<Pipeline> {
        let rest = std::mem::take(&mut *self.waiting.lock());
        if rest.1 > 0 {
            self.write(rest)?;
        }
        let all = self.partitions[partition].lock();
        let rows = all.iter().map(|piece| piece.rows as u64).sum();
        let pieces = all.iter().step_by(all.len().div_ceil(pieces).max(1)).copied().collect();
        Ok(Pipeline::new(Reader { spool: self.clone(), pieces }, self.layout.clone(), rows))
    }
}

struct Reader {
    spool: Arc<Spool>,
    pieces: Vec<Piece>,
}

impl Source for Reader {
    fn morsels(&self) -> usize {
        self.pieces.len().div_ceil(PIECES_PER_MORSEL)
    }

    fn read(&self, morsel: usize, emit: Emit) -> Result<()> {
        let mut bytes = Vec::new();
        for piece in self.pieces[morsel * PIECES_PER_MORSEL..].iter().take(PIECES_PER_MORSEL) {
            bytes.resize(piece.bytes, 0);
            self.spool.file.read_exact_at(&mut bytes, piece.offset).map_err(failure)?;
            if crc32fast::hash(&bytes) != piece.checksum {
                return Err(failure(std::io::Error::other("they fail their checksum")));
            }
            unpack(&bytes, &Known::default(), &mut |batch| emit(self.spool.layout.hold(batch)))?;
        }
        Ok(())
    }
}
