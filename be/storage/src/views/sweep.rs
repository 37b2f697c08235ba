//! Makes one level of many sorted segments. It works on a narrow range of keys at a time, which stays in the cache.

use std::sync::Arc;

use arrow::array::ArrayRef;
use staffa_common::rows::plain_bytes;
use staffa_common::schema::Column;
use staffa_common::{Result, Value};

use super::Upkeep;
use super::fold::{Formulas, concatenated};
use super::levels::{Finder, Level, Piece};
use crate::changes::{Selection, read};
use crate::rows::{Encoded, Rows};

const RANGE_ROWS: u64 = 1 << 15;
/// Reading fewer from a segment costs as much.
const PIECE_ROWS: u64 = 2048;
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
        let (mut waiting, mut rows, mut bytes): (Vec<Vec<ArrayRef>>, _, _) = (Vec::new(), 0, 0);
        for ends in ranges.0 {
            let spans = std::mem::replace(&mut starts, ends.clone()).into_iter().zip(ends);
            let selections: Vec<_> =
                pieces.iter().zip(spans).map(|(&piece, (start, end))| (piece, piece.live_within(start..end))).collect();
            let Some(folded) = read(&selections)?.map(|rows| self.folded(rows)).transpose()? else { continue };
            let own_bytes = plain_bytes(&folded.arrays);
            if !waiting.is_empty() && !self.limits.admit(rows + folded.len(), bytes + own_bytes) {
                self.encode(concatenated(std::mem::take(&mut waiting))?, emit)?;
                (rows, bytes) = (0, 0);
            }
            (rows, bytes) = (rows + folded.len(), bytes + own_bytes);
            waiting.push(folded.arrays);
        }
        if waiting.is_empty() { Ok(()) } else { self.encode(concatenated(waiting)?, emit) }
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
