//! Makes one level of many sorted segments. It works on a narrow range of keys at a time, which stays in the cache.

use std::sync::Arc;

use arrow::array::ArrayRef;
use staffa_common::rows::plain_bytes;
use staffa_common::schema::Column;
use staffa_common::{Result, Value};
use staffa_segment::encode_each;

use super::Upkeep;
use super::fold::{Formulas, concatenated};
use super::levels::{Finder, Level, Piece};
use crate::changes::{Selection, read};
use crate::rows::{Encoded, Rows, join};

const RANGE_ROWS: u64 = 1 << 15;
/// With fewer from each segment, most blocks would be unpacked for two ranges.
const PIECE_ROWS: u64 = 6144;
const SAMPLES_PER_PIECE: u64 = 4;

type Emit<'a> = &'a mut dyn FnMut(Encoded) -> Result<()>;

/// For each range of keys, the row of each piece at which it ends.
struct Ranges(Vec<Vec<u32>>);

impl Ranges {
    fn most_rows(&self) -> u64 {
        let sums = self.0.iter().map(|ends| ends.iter().copied().map(u64::from).sum::<u64>());
        sums.scan(0, |last, sum| Some(sum - std::mem::replace(last, sum))).max().unwrap_or(0)
    }
}

/// The rows of the next segment.
#[derive(Default)]
struct Waiting {
    /// The pieces of each column.
    columns: Vec<Vec<ArrayRef>>,
    rows: usize,
    plain_bytes: usize,
}

impl Waiting {
    fn add(&mut self, rows: Rows, plain_bytes: usize) {
        (self.rows, self.plain_bytes) = (self.rows + rows.len(), self.plain_bytes + plain_bytes);
        self.columns.resize(rows.arrays.len(), Vec::new());
        self.columns.iter_mut().zip(rows.arrays).for_each(|(pieces, array)| pieces.push(array));
    }

    fn encode(self, columns: &[Column], emit: Emit) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let bytes = encode_each(columns, self.rows, self.columns.into_iter().map(join))?;
        emit(Encoded { bytes, rows: self.rows as u32, plain_bytes: self.plain_bytes as u64 })
    }
}

impl Upkeep<'_> {
    /// Gives the segments of one level that holds all of `levels`.
    pub(super) fn merge(&self, levels: &[Level], emit: Emit) -> Result<()> {
        let pieces: Vec<_> = levels.iter().flatten().collect();
        let ranges = self.ranges(&pieces, &self.stored.columns[..self.key_count()])?;
        self.sweep(&pieces, ranges, |selections| self.read(selections), emit)
    }

    /// The level for these rows of the table, if the view is sorted like the table for long enough to make it in one pass.
    pub(super) fn in_one_pass(&self, added: &[&Selection]) -> Result<Option<Level>> {
        let keys = self
            .view
            .keys
            .iter()
            .zip(&self.table.sort_key)
            .take_while(|(key, id)| key.formula.as_column() == Some(**id));
        let columns: Vec<Column> = keys.map(|(_, &id)| self.table.column(id).clone()).collect();
        let piece = |(run, rows): &&Selection| {
            let hidden = Some(run.all_rows() - rows).filter(|hidden| !hidden.is_empty()).map(Arc::new);
            Piece { segment: run.segment.clone(), hidden, plain_bytes: run.plain_bytes, stored: None }
        };
        let pieces: Vec<_> = added.iter().map(piece).collect();
        let pieces: Vec<_> = pieces.iter().collect();
        if columns.is_empty() || pieces.iter().map(|piece| piece.live_rows()).sum::<u64>() <= self.range_rows(&pieces) {
            return Ok(None);
        }
        let ranges = self.ranges(&pieces, &columns)?;
        if ranges.most_rows() > self.segment_rows(&pieces) {
            return Ok(None);
        }
        // A count of NULLs that is zero throughout is left out, and reads as its backfill.
        let lacks_nulls = |id| pieces.iter().all(|piece| piece.segment.summary(self.table.column(id)).nulls == 0);
        let mut view = self.view.clone();
        view.measures
            .retain(|own| own.column.backfill != Value::Int(0) || !own.formula.as_column().is_some_and(lacks_nulls));
        let lean = Upkeep::new(self.storage, self.table, &view, self.limits);
        let formulas = Formulas::new(&lean)?;
        let derive = |selections: &[(&Piece, Vec<u32>)]| {
            let selections = selections.iter().zip(added).filter(|((_, rows), _)| !rows.is_empty());
            let batches = selections
                .map(|((_, rows), (run, _))| formulas.apply(run.partition, read(&formulas.input, run, rows)?));
            let batches = batches.collect::<Result<Vec<_>>>()?;
            (!batches.is_empty()).then(|| concatenated(batches)).transpose()
        };
        let mut level = Vec::new();
        lean.sweep(&pieces, ranges, derive, &mut |encoded| {
            self.unstored_piece(encoded).map(|piece| level.push(piece))
        })?;
        Ok(Some(level))
    }

    /// `read` gives the view's columns for some rows of each piece.
    fn sweep(
        &self,
        pieces: &[&Piece],
        ranges: Ranges,
        read: impl Fn(&[(&Piece, Vec<u32>)]) -> Result<Option<Rows>>,
        emit: Emit,
    ) -> Result<()> {
        let mut starts = vec![0; pieces.len()];
        let mut waiting = Waiting::default();
        for ends in ranges.0 {
            let spans = std::mem::replace(&mut starts, ends.clone()).into_iter().zip(ends);
            let selections: Vec<_> =
                pieces.iter().zip(spans).map(|(&piece, (start, end))| (piece, piece.live_within(start..end))).collect();
            let Some(folded) = read(&selections)?.map(|rows| self.folded(rows)).transpose()? else { continue };
            for start in (0..folded.len()).step_by(self.limits.rows) {
                let slice = folded.slice(start, self.limits.rows.min(folded.len() - start));
                let bytes = plain_bytes(&slice.arrays);
                if !self.limits.admit(waiting.rows + slice.len(), waiting.plain_bytes + bytes) {
                    std::mem::take(&mut waiting).encode(&self.stored.columns, emit)?;
                }
                waiting.add(slice, bytes);
            }
        }
        waiting.encode(&self.stored.columns, emit)
    }

    /// How many rows like those of `pieces` fill a segment.
    fn segment_rows(&self, pieces: &[&Piece]) -> u64 {
        let rows: u64 = pieces.iter().map(|piece| u64::from(piece.segment.rows())).sum();
        let row_bytes = pieces.iter().map(|piece| piece.plain_bytes).sum::<u64>() / rows.max(1);
        (self.limits.rows as u64).min(self.limits.plain_bytes as u64 / row_bytes.max(1))
    }

    fn range_rows(&self, pieces: &[&Piece]) -> u64 {
        RANGE_ROWS.max(PIECE_ROWS * pieces.len() as u64).min(self.segment_rows(pieces) / 2).max(1)
    }

    /// `columns` sort every piece. Rows that agree in them fall in one range.
    fn ranges(&self, pieces: &[&Piece], columns: &[Column]) -> Result<Ranges> {
        let (wanted, all_rows) =
            (self.range_rows(pieces), Vec::from_iter(pieces.iter().map(|piece| piece.segment.rows())));
        if all_rows.iter().copied().map(u64::from).sum::<u64>() <= wanted {
            return Ok(Ranges(vec![all_rows]));
        }
        let mut finders: Vec<_> = pieces.iter().map(|piece| Finder::new(&piece.segment, columns)).collect();
        let (stride, mut samples) = ((wanted / (SAMPLES_PER_PIECE * pieces.len() as u64)).max(1), Vec::new());
        for (finder, &rows) in finders.iter_mut().zip(&all_rows) {
            (0..rows).step_by(stride as usize).try_for_each(|row| finder.key_at(row).map(|key| samples.push(key)))?;
        }
        samples.sort_unstable();
        let mut ranges = Vec::new();
        for key in samples.iter().step_by((wanted / stride) as usize).skip(1) {
            ranges.push(finders.iter_mut().map(|finder| Ok(finder.find(key)?.start)).collect::<Result<_>>()?);
        }
        ranges.push(all_rows);
        Ok(Ranges(ranges))
    }
}
