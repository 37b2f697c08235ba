//! Grouping by hash, in tables that fit the cache.
//!
//! Each thread folds rows into a small table, and when that fills, sets its groups aside sorted by hash partition.
//! If folding removes few rows, it sets rows aside unfolded. Each partition is then finished alone.

use std::ops::Range;
use std::sync::Arc;

use staffa_common::{Result, prefetch};

use super::lanes::{Groups, Lane, Pending, sketch_bytes};
use super::{Grouping, MORSEL_SKETCH_BYTES};
use crate::execution::Execution;
use crate::keys::{KeyTable, Words, hash_keys};
use crate::memory::Charge;
use crate::pipeline::{Emit, Feed, Pipeline, Source};
use crate::vector::{Batch, MAX_BATCH_ROWS, Values};

const PARTITIONS: usize = 256;
const TABLE_GROUPS: usize = 1 << 16;
/// Unfolded rows are set aside this many at a time, and this many before folding is tried again.
const RUN_ROWS: usize = 1 << 15;
const UNFOLDED_ROWS: usize = 1 << 21;
/// Set-aside rows are folded again when they pass this and have doubled, so memory follows groups and not rows.
const REFOLD_ROWS: usize = 1 << 24;
const MORSEL_ROWS: usize = 1 << 14;

/// Rows or groups, each with what it adds to each lane.
struct Piece {
    keys: Words,
    addends: Vec<Pending>,
}

/// A piece in order of partition.
struct Run {
    piece: Piece,
    starts: Vec<u32>,
}

struct Table {
    keys: KeyTable,
    lanes: Vec<Lane>,
}

struct Local {
    table: Table,
    folded_rows: usize,
    /// How many more rows to set aside unfolded.
    unfolded_budget: usize,
    unfolded: Vec<Piece>,
    runs: Vec<Run>,
    run_rows: usize,
    /// The text and sketches in `runs`.
    run_text_bytes: usize,
    refold_at: usize,
    charge: Charge,
}

struct Finished {
    grouping: Arc<Grouping>,
    runs: Vec<Run>,
    partitions_per_morsel: usize,
    _charges: Vec<Charge>,
}

/// Also gives a bound on the number of groups.
pub fn aggregate(execution: &Arc<Execution>, input: &Pipeline, grouping: Arc<Grouping>) -> Result<(Feed, u64)> {
    let new_local = || Local {
        table: Table::new(&grouping),
        folded_rows: 0,
        unfolded_budget: 0,
        unfolded: Vec::new(),
        runs: Vec::new(),
        run_rows: 0,
        run_text_bytes: 0,
        refold_at: REFOLD_ROWS,
        charge: Charge::new(&execution.memory),
    };
    let shared = grouping.clone();
    let locals = input.drain(execution, new_local, move |local, _, batch| local.add(&shared, &batch))?;
    let (mut runs, mut charges, mut rows, mut text_bytes) = (Vec::new(), Vec::new(), 0, 0);
    for mut local in locals {
        let groups = local.take_groups(&grouping);
        local.set_aside(&grouping, &[groups])?;
        let unfolded = std::mem::take(&mut local.unfolded);
        local.set_aside(&grouping, &unfolded)?;
        rows += local.run_rows;
        text_bytes += local.run_text_bytes;
        runs.append(&mut local.runs);
        charges.push(local.charge);
    }
    let morsels = (rows / MORSEL_ROWS).max(text_bytes / MORSEL_SKETCH_BYTES).next_power_of_two().min(PARTITIONS);
    Ok((
        Feed::new(Finished { grouping, runs, partitions_per_morsel: PARTITIONS / morsels, _charges: charges }),
        rows as u64,
    ))
}

impl Piece {
    fn text_bytes(&self) -> usize {
        let bytes = |pending: &Pending| match pending {
            Pending::Values(Values::Text(_, dictionary)) => dictionary.memory_bytes(),
            _ => 0,
        };
        self.addends.iter().map(bytes).sum()
    }

    fn prefetch(&self, rows: Range<usize>) {
        const ROWS_IN_LINE: usize = 8;
        for row in rows.take(MAX_BATCH_ROWS / 8).step_by(ROWS_IN_LINE) {
            self.keys.iter().for_each(|word| prefetch(word, row));
            for values in &self.addends {
                if let Pending::Values(Values::Int(values)) = values {
                    prefetch(values, row);
                }
            }
        }
    }
}

impl Table {
    fn new(grouping: &Grouping) -> Self {
        Self { keys: KeyTable::new(grouping.encoder.words()), lanes: grouping.totals.new_lanes(0) }
    }

    fn fold(&mut self, grouping: &Grouping, piece: &Piece, rows: Range<usize>) -> Result<()> {
        let groups = self.keys.insert(&piece.keys.iter().map(|word| &word[rows.clone()]).collect::<Vec<_>>());
        grouping.totals.resize(&mut self.lanes, self.keys.entries());
        grouping.fold(&mut self.lanes, Groups::Each(&groups), &piece.addends, rows)
    }

    fn of_partitions(grouping: &Grouping, runs: &[Run], partitions: Range<usize>) -> Result<Self> {
        let rows = |run: &Run| run.starts[partitions.start] as usize..run.starts[partitions.end] as usize;
        let mut table = Self::new(grouping);
        table.keys.reserve(runs.iter().map(|run| rows(run).len()).sum::<usize>().min(TABLE_GROUPS / 4));
        for (index, run) in runs.iter().enumerate() {
            // Each run gives only a few lines of memory, too few for the processor to see a stream in.
            runs.get(index + 1).into_iter().for_each(|next| next.piece.prefetch(rows(next)));
            let rows = rows(run);
            rows.clone()
                .step_by(MAX_BATCH_ROWS)
                .try_for_each(|start| table.fold(grouping, &run.piece, start..rows.end.min(start + MAX_BATCH_ROWS)))?;
        }
        Ok(table)
    }

    fn into_piece(self) -> Piece {
        Piece { keys: self.keys.into_keys(), addends: self.lanes.into_iter().map(Lane::into_pending).collect() }
    }
}

impl Local {
    fn take_groups(&mut self, grouping: &Grouping) -> Piece {
        std::mem::replace(&mut self.table, Table::new(grouping)).into_piece()
    }

    fn add(&mut self, grouping: &Grouping, batch: &Batch) -> Result<()> {
        let piece = Piece { keys: grouping.keys(batch)?, addends: grouping.totals.addends(batch) };
        if self.unfolded_budget > 0 {
            self.unfolded_budget = self.unfolded_budget.saturating_sub(batch.rows);
            self.unfolded.push(piece);
            if self.unfolded.iter().map(|piece| piece.keys[0].len()).sum::<usize>() >= RUN_ROWS {
                let unfolded = std::mem::take(&mut self.unfolded);
                self.set_aside(grouping, &unfolded)?;
            }
            return Ok(());
        }
        self.table.fold(grouping, &piece, 0..batch.rows)?;
        if grouping.totals.has_sketches() {
            self.update_charge(grouping)?;
        }
        self.folded_rows += batch.rows;
        if self.table.keys.entries() + MAX_BATCH_ROWS > TABLE_GROUPS {
            // A run has one dictionary for a lane of text, which unfolded rows would not.
            if std::mem::take(&mut self.folded_rows) < 2 * self.table.keys.entries() && !grouping.totals.has_text() {
                self.unfolded_budget = UNFOLDED_ROWS;
            }
            let groups = self.take_groups(grouping);
            self.table.keys.reserve(TABLE_GROUPS - 1);
            self.set_aside(grouping, &[groups])?;
        }
        Ok(())
    }

    fn update_charge(&mut self, grouping: &Grouping) -> Result<()> {
        let row_bytes = grouping.encoder.words() * 8 + grouping.totals.bytes_per_group();
        self.charge.set(self.run_rows * row_bytes + self.run_text_bytes + sketch_bytes(&mut self.table.lanes))
    }

    fn set_aside(&mut self, grouping: &Grouping, pieces: &[Piece]) -> Result<()> {
        let rows: usize = pieces.iter().map(|piece| piece.keys[0].len()).sum();
        if rows == 0 {
            return Ok(());
        }
        self.run_rows += rows;
        self.run_text_bytes += pieces.iter().map(Piece::text_bytes).sum::<usize>();
        self.update_charge(grouping)?;
        self.runs.push(Run::new(pieces, rows));
        if self.run_rows >= self.refold_at {
            let refold = |partition: usize| {
                let piece = Table::of_partitions(grouping, &self.runs, partition..partition + 1)?.into_piece();
                let rows = piece.keys[0].len() as u32;
                Ok(Run {
                    piece,
                    starts: (0..=PARTITIONS).map(|boundary| if boundary > partition { rows } else { 0 }).collect(),
                })
            };
            self.runs = (0..PARTITIONS).map(refold).collect::<Result<_>>()?;
            self.run_text_bytes = self.runs.iter().map(|run| run.piece.text_bytes()).sum();
            self.run_rows = self.runs.iter().map(|run| run.piece.keys[0].len()).sum();
            self.refold_at = REFOLD_ROWS.max(self.run_rows * 3);
        }
        Ok(())
    }
}

impl Run {
    /// A counting sort by the top byte of each key's hash.
    fn new(pieces: &[Piece], rows: usize) -> Self {
        fn scatter<'a, T: Copy + Default + 'a>(places: &[u32], pieces: impl Iterator<Item = &'a [T]>) -> Vec<T> {
            let mut sorted = vec![T::default(); places.len()];
            let mut start = 0;
            for values in pieces {
                values.iter().zip(&places[start..]).for_each(|(&value, &place)| sorted[place as usize] = value);
                start += values.len();
            }
            sorted
        }
        let mut partitions: Vec<u8> = Vec::with_capacity(rows);
        pieces.iter().for_each(|piece| partitions.extend(hash_keys(&piece.keys).iter().map(|hash| (hash >> 56) as u8)));
        let mut next = [0u32; PARTITIONS];
        partitions.iter().for_each(|&partition| next[usize::from(partition)] += 1);
        let mut starts = vec![0];
        for next in &mut next {
            let start = starts[starts.len() - 1];
            starts.push(start + std::mem::replace(next, start));
        }
        let mut take_place = |partition: u8| {
            next[usize::from(partition)] += 1;
            next[usize::from(partition)] - 1
        };
        let places: Vec<u32> = partitions.iter().map(|&partition| take_place(partition)).collect();
        let keys =
            (0..pieces[0].keys.len()).map(|word| scatter(&places, pieces.iter().map(|piece| &piece.keys[word][..])));
        macro_rules! scatter_lane {
            ($lane:expr, $values:ident in $kind:pat) => {{
                let values = pieces
                    .iter()
                    .filter_map(|piece| if let $kind = &piece.addends[$lane] { Some(&$values[..]) } else { None });
                scatter(&places, values)
            }};
        }
        let addends = pieces[0].addends.iter().enumerate().map(|(lane, pending)| match pending {
            Pending::Ones => Pending::Ones,
            Pending::Items(_) => unreachable!("a sketch's items are always folded"),
            Pending::Moments(_) => Pending::Moments(scatter_lane!(lane, own in Pending::Moments(own))),
            Pending::Values(values) => Pending::Values(match values {
                Values::Int(_) => Values::Int(scatter_lane!(lane, own in Pending::Values(Values::Int(own))).into()),
                Values::Wide(_) => Values::Wide(scatter_lane!(lane, own in Pending::Values(Values::Wide(own))).into()),
                Values::Float(_) => {
                    Values::Float(scatter_lane!(lane, own in Pending::Values(Values::Float(own))).into())
                }
                Values::Text(codes, dictionary) => {
                    Values::Text(scatter(&places, [&codes[..]].into_iter()).into(), dictionary.clone())
                }
            }),
        });
        Self { piece: Piece { keys: keys.collect(), addends: addends.collect() }, starts }
    }
}

impl Source for Finished {
    fn morsels(&self) -> usize {
        PARTITIONS / self.partitions_per_morsel
    }

    fn read(&self, morsel: usize, emit: Emit) -> Result<()> {
        let first = morsel * self.partitions_per_morsel;
        let Table { keys, lanes } =
            Table::of_partitions(&self.grouping, &self.runs, first..first + self.partitions_per_morsel)?;
        self.grouping.emit(&keys.into_keys(), lanes, emit)
    }
}
