//! Cuts a stream of text into chunks of whole rows.

use std::io::Read;
use std::ops::Range;

use staffa_common::{Error, ErrorKind, Result};

use crate::MAX_ROW_BYTES;

/// Small enough that a chunk and its cells stay in a core's cache.
pub const CHUNK_BYTES: usize = 512 << 10;
pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// How many rows of `columns` columns to convert at once. Short rows can fill a wide table, so bytes are no bound.
pub fn rows_per_chunk(columns: usize) -> usize {
    ((1 << 20) / columns.max(1)).clamp(1, 1 << 16)
}

pub struct Chunk {
    pub text: Vec<u8>,
    pub first_line: u64,
    pub(crate) cut: Cut,
}

/// The whole rows at the start of some text.
#[derive(Default)]
pub struct Cut {
    pub(crate) length: usize,
    /// How many line ends those bytes hold.
    pub(crate) lines: u64,
    pub(crate) rows: usize,
    /// For JSON, where each row lies and its line.
    pub(crate) objects: Vec<(Range<usize>, u64)>,
    /// Objects in which no row was found.
    pub(crate) rejections: crate::Rejections,
}

/// Finds where a format's rows end.
pub trait Cutter {
    /// `text` starts where the last cut ended, on `line`. With `is_last`, no more text follows it.
    fn cut(&mut self, text: &[u8], line: u64, is_last: bool, max_rows: usize) -> Result<Cut>;
}

pub struct Chunks<R, C> {
    input: R,
    cutter: C,
    pub(crate) max_rows: usize,
    chunk_bytes: usize,
    buffer: Vec<u8>,
    line: u64,
    started: bool,
    exhausted: bool,
}

impl<R: Read, C: Cutter> Chunks<R, C> {
    pub fn new(input: R, cutter: C, chunk_bytes: usize, max_rows: usize) -> Self {
        let chunk_bytes = chunk_bytes.max(BYTE_ORDER_MARK.len());
        Self { input, cutter, max_rows, chunk_bytes, buffer: Vec::new(), line: 1, started: false, exhausted: false }
    }

    fn fill(&mut self, length: usize) -> Result<()> {
        let missing = length.saturating_sub(self.buffer.len());
        if !self.exhausted {
            self.exhausted = self.input.by_ref().take(missing as u64).read_to_end(&mut self.buffer)? < missing;
        }
        if !std::mem::replace(&mut self.started, true) && self.buffer.starts_with(BYTE_ORDER_MARK) {
            self.buffer.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(())
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let mut wanted = self.chunk_bytes;
        loop {
            self.fill(wanted)?;
            let cut = self.cutter.cut(&self.buffer, self.line, self.exhausted, self.max_rows)?;
            let first_line = self.line;
            self.line += cut.lines;
            if cut.rows > 0 {
                let mut rest = Vec::with_capacity(if self.exhausted { 0 } else { self.chunk_bytes });
                rest.extend_from_slice(&self.buffer[cut.length..]);
                self.buffer.truncate(cut.length);
                return Ok(Some(Chunk { text: std::mem::replace(&mut self.buffer, rest), first_line, cut }));
            } else if cut.length > 0 {
                self.buffer.drain(..cut.length);
            } else if self.exhausted {
                return Ok(None);
            } else if self.buffer.len() >= MAX_ROW_BYTES {
                let message = format!(
                    "line {first_line}: the row is longer than {} MiB; check the row delimiter, and look for a quote \
                     or brace that is not closed",
                    MAX_ROW_BYTES >> 20
                );
                return Err(Error::new(ErrorKind::LimitExceeded, message));
            } else {
                // Doubling keeps the rescans of a long row linear.
                wanted = (2 * wanted.max(self.buffer.len())).min(MAX_ROW_BYTES);
            }
        }
    }
}

impl<R: Read, C: Cutter> Iterator for Chunks<R, C> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_chunk().transpose()
    }
}
