//! A page: up to 32 blocks of one stream, as their headers followed by their packed words.

use crate::block::{BLOCK_ROWS, Block, BlockHeader, Decoded, HEADER_WORDS, Scratch, encode_block};

pub const PAGE_ROWS: usize = 32 * BLOCK_ROWS;

pub struct Page {
    words: Vec<u64>,
    blocks: usize,
}

impl Page {
    pub(crate) fn encode(values: &[i64], scratch: &mut Scratch) -> Self {
        let mut packed = Vec::new();
        let headers: Vec<_> =
            values.chunks(BLOCK_ROWS).map(|block| encode_block(block, scratch, &mut packed).to_words()).collect();
        Self { words: [headers.as_flattened(), &packed[..]].concat(), blocks: headers.len() }
    }

    /// `None` unless `words` is a well-formed page of `rows` rows.
    pub(crate) fn from_words(words: Vec<u64>, rows: usize) -> Option<Self> {
        let page = Self { words, blocks: rows.div_ceil(BLOCK_ROWS) };
        let packed_words = page.words.len().checked_sub(page.blocks * HEADER_WORDS)?;
        let is_sound = |(index, header): (usize, BlockHeader)| {
            usize::from(header.rows) == BLOCK_ROWS.min(rows - index * BLOCK_ROWS)
                && header.width <= 64
                && header.offset as usize + header.words() <= packed_words
        };
        let is_sound = page.headers().enumerate().all(is_sound);
        is_sound.then_some(page)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    pub(crate) fn headers(&self) -> impl Iterator<Item = BlockHeader> {
        (0..self.blocks).map(|index| self.header(index))
    }

    #[inline]
    fn header(&self, index: usize) -> BlockHeader {
        BlockHeader::from_words(self.words.as_chunks().0[..self.blocks][index])
    }

    #[inline]
    pub fn block(&self, index: usize) -> Block<'_> {
        let header = self.header(index);
        Block { header, packed: &self.words[self.blocks * HEADER_WORDS + header.offset as usize..][..header.words()] }
    }

    /// In a sorted page, how many blocks end in a value that `is_passed`.
    pub(crate) fn blocks_before(&self, is_passed: impl Fn(i64) -> bool) -> usize {
        self.words.as_chunks().0[..self.blocks].partition_point(|&words| is_passed(BlockHeader::from_words(words).max))
    }

    /// Appends every value.
    pub fn decode<T: Decoded>(&self, scratch: &mut Scratch, out: &mut Vec<T>) {
        (0..self.blocks).for_each(|index| self.block(index).decode(scratch, out));
    }

    /// Appends the values at `rows`, which rise and count from any multiple of [`PAGE_ROWS`].
    pub fn gather<T: Decoded>(&self, mut rows: &[u32], scratch: &mut Scratch, out: &mut Vec<T>) {
        while let Some(&first) = rows.first() {
            let block = first as usize / BLOCK_ROWS;
            let (here, rest) = rows.split_at(rows.partition_point(|&row| row as usize / BLOCK_ROWS == block));
            self.block(block % (PAGE_ROWS / BLOCK_ROWS)).gather(here, scratch, out);
            rows = rest;
        }
    }
}
