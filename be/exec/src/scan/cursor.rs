//! Reads one page of one part: tests each block, collects the rows that pass, and decodes them a batch at a time.

use std::sync::Arc;

use staffa_common::{Result, bits};
use staffa_segment::{BLOCK_ROWS, PAGE_ROWS, Page, Scratch};

use super::Scanner;
use super::columns::{ColumnPage, Rows};
use super::prune::Candidate;
use super::sieve::{PartTest, Test};
use crate::pipeline::Emit;
use crate::simd::compact;
use crate::vector::{Batch, Vector, gather};

/// An optional test that passes more than this is tried only on a page's first block, to see whether that changed.
const USEFUL_PASS_PERCENT: usize = 85;
/// From this many rows of a block on, decoding all and then dropping the others is quicker than picking them out.
const DENSE_ROWS: usize = BLOCK_ROWS * 3 / 8;
const BLOCK_WORDS: usize = BLOCK_ROWS / 64;

type BlockMask = [u64; BLOCK_WORDS];

pub struct Cursor<'a> {
    scanner: &'a Scanner,
    candidate: &'a Candidate,
    page: usize,
    /// The most selective set tests come first.
    tests: Vec<OpenTest<'a>>,
    /// The blocks that zone maps leave.
    blocks: Vec<usize>,
}

struct OpenTest<'a> {
    test: &'a Test,
    page: Arc<Page>,
    pass_percent: usize,
    tested: usize,
    passed: usize,
}

/// What a read reuses from block to block.
#[derive(Default)]
struct Buffers<'a> {
    scratch: Scratch,
    flags: Vec<u8>,
    values: Vec<i64>,
    /// The rows that passed so far, counted from the page's start.
    selection: Vec<u32>,
    /// Each column is opened when a row first needs it.
    columns: Vec<Option<ColumnPage<'a>>>,
}

impl<'a> Cursor<'a> {
    pub fn open(scanner: &'a Scanner, candidate: &'a Candidate, page: usize, tests: &'a [PartTest]) -> Result<Self> {
        let mut cursor = Self { scanner, candidate, page, tests: Vec::new(), blocks: Vec::new() };
        let part = candidate.part();
        cursor.blocks.extend(0..cursor.page_rows().div_ceil(BLOCK_ROWS));
        for own @ PartTest { stream, test, .. } in tests {
            let page = part.segment.page(own.column(&scanner.columns, part), *stream, page)?;
            cursor.blocks.retain(|&block| test.overlaps(page.block(block).range()));
            if cursor.blocks.is_empty() {
                break;
            }
            let pass_percent = if let Test::Keys(_, Some(rate)) = test { rate.percent() } else { 0 };
            cursor.tests.push(OpenTest { test, page, pass_percent, tested: 0, passed: 0 });
        }
        cursor.tests.sort_by_key(|open| open.pass_percent);
        Ok(cursor)
    }

    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    /// Keeps only the blocks for which `keep` says so.
    pub fn retain_blocks(&mut self, mut keep: impl FnMut() -> bool) {
        self.blocks.retain(|_| keep());
    }

    fn page_rows(&self) -> usize {
        PAGE_ROWS.min(self.candidate.part().segment.rows() as usize - self.page * PAGE_ROWS)
    }

    pub fn read(mut self, emit: Emit) -> Result<()> {
        if self.blocks.is_empty() {
            return Ok(());
        }
        let mut buffers = Buffers::default();
        buffers.columns.resize_with(self.scanner.columns.len(), || None);
        let deleted = self.candidate.part().deleted_in(self.page);
        for (turn, index) in std::mem::take(&mut self.blocks).into_iter().enumerate() {
            let rows = BLOCK_ROWS.min(self.page_rows() - index * BLOCK_ROWS);
            let mut mask: BlockMask =
                std::array::from_fn(|word| !u64::MAX.unbounded_shl(rows.saturating_sub(64 * word) as u32));
            if let Some(deleted) = &deleted {
                narrow(&mut mask, deleted[index * BLOCK_WORDS..].iter().map(|word| !word));
            }
            let is_dense = self.select(index, &mut mask, turn == 0, &mut buffers);
            if is_dense || buffers.selection.len() >= BLOCK_ROWS * 3 / 4 {
                self.flush(&mut buffers, emit)?;
            }
            if is_dense {
                let is_whole = bits::count(&mask) == rows;
                let rows = if is_whole { Rows::Block { index, rows } } else { Rows::Masked { index, mask: &mask } };
                self.materialise(rows, &mut buffers, emit)?;
            }
        }
        for open in &self.tests {
            if let Test::Keys(_, Some(rate)) = open.test {
                rate.record(open.tested, open.passed);
            }
        }
        self.flush(&mut buffers, emit)
    }

    /// Returns true if many of the masked rows pass, and leaves them in the mask. Otherwise adds them to the selection.
    fn select(&mut self, index: usize, mask: &mut BlockMask, is_first: bool, buffers: &mut Buffers) -> bool {
        let Buffers { scratch, flags, values, selection, .. } = buffers;
        let (first, start) = ((index * BLOCK_ROWS) as u32, selection.len());
        let rows = BLOCK_ROWS.min(self.page_rows() - first as usize);
        flags.clear();
        for open in self.tests.iter().filter(|open| !matches!(open.test, Test::Keys(..))) {
            let (block, (low, high)) = (open.page.block(index), open.test.hull());
            if block.range().0 < low || block.range().1 > high {
                flags.resize(rows, 1);
                block.mask_range(low, high, scratch, flags);
            }
        }
        narrow(mask, bits::of_flags(flags));
        let list_if_sparse = |mask: &BlockMask, selection: &mut Vec<u32>| {
            let passed = bits::count(mask);
            if passed < DENSE_ROWS.min(rows) {
                bits::append_positions(mask, first, selection);
            }
            passed
        };
        let mut passed = list_if_sparse(mask, selection);
        let mut is_dense = passed >= DENSE_ROWS.min(rows);
        for open in self.tests.iter_mut().filter(|open| is_first || open.pass_percent <= USEFUL_PASS_PERCENT) {
            let Test::Keys(keys, _) = open.test else { continue };
            open.tested += passed;
            values.clear();
            if is_dense {
                open.page.block(index).decode(scratch, values);
                keys.test(values, flags);
                narrow(mask, bits::of_flags(flags));
                passed = list_if_sparse(mask, selection);
                is_dense = passed >= DENSE_ROWS.min(rows);
            } else {
                open.page.block(index).gather(&selection[start..], scratch, values);
                keys.test(values, flags);
                passed = compact(&mut selection[start..], flags);
                selection.truncate(start + passed);
            }
            open.passed += passed;
        }
        is_dense
    }

    fn flush(&self, buffers: &mut Buffers<'a>, emit: Emit) -> Result<()> {
        let mut selection = std::mem::take(&mut buffers.selection);
        if !selection.is_empty() {
            self.materialise(Rows::Listed(&selection), buffers, emit)?;
        }
        selection.clear();
        buffers.selection = selection;
        Ok(())
    }

    /// Applies the residual filters, decoding each column only when it is needed and for the rows then left.
    fn materialise(&self, rows: Rows, buffers: &mut Buffers<'a>, emit: Emit) -> Result<()> {
        let mut decoded: Vec<Option<Vector>> = vec![None; self.scanner.columns.len()];
        let mut narrowed: Option<Vec<u32>> = None;
        for residual in &self.scanner.sieve.residuals {
            let rows = narrowed.as_deref().map_or(rows, Rows::Listed);
            let kept =
                residual.kernel.evaluate(&self.batch(&residual.columns, rows, &mut decoded, buffers)?)?.true_rows();
            if kept.is_empty() {
                return Ok(());
            }
            if kept.len() < rows.count() {
                for (position, vector) in decoded.iter_mut().enumerate() {
                    *vector = vector
                        .take()
                        .filter(|_| self.scanner.output.contains(&position))
                        .map(|vector| vector.take(&kept));
                }
                narrowed = Some(gather(&rows.listed(), &kept));
            }
        }
        emit(self.batch(&self.scanner.output, narrowed.as_deref().map_or(rows, Rows::Listed), &mut decoded, buffers)?)
    }

    fn batch(
        &self,
        positions: &[usize],
        rows: Rows,
        decoded: &mut [Option<Vector>],
        buffers: &mut Buffers<'a>,
    ) -> Result<Batch> {
        let scanner = self.scanner;
        let mut columns = Vec::with_capacity(positions.len());
        for &position in positions {
            let shape = &scanner.layout.0[position].1;
            let page = match &mut buffers.columns[position] {
                Some(page) => page,
                unopened => unopened.insert(ColumnPage::open(
                    &scanner.columns[position],
                    shape,
                    &scanner.dictionaries[position],
                    self.candidate,
                    self.page,
                )?),
            };
            columns.push(decoded[position].get_or_insert_with(|| page.read(shape, rows, &mut buffers.scratch)).clone());
        }
        Ok(Batch { rows: rows.count(), columns })
    }
}

#[inline]
fn narrow(mask: &mut BlockMask, kept: impl Iterator<Item = u64>) {
    mask.iter_mut().zip(kept).for_each(|(word, kept)| *word &= kept);
}
