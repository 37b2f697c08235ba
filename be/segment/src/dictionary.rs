//! The strings that a column's codes stand for.
//!
//! On disk a dictionary is the lengths of its entries and their bytes end to end, compressed with FSST.
//! In memory the bytes are plain, so that a search runs over them in one pass.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use fsst::{Compressor, Decompressor, Symbol};
use serde::{Deserialize, Serialize};
use staffa_common::DataType;
use staffa_common::byte_view::view_at;
use staffa_common::value::binary_array;

use crate::block::Scratch;
use crate::codes::Entries;
use crate::page::{PAGE_ROWS, Page};
use crate::symbols::compress;

/// Below this, finding the symbols takes longer than all the rest of a small load.
const FSST_MIN_BYTES: usize = 64 << 10;
const FSST_SYMBOLS: usize = 255;

pub struct Dictionary {
    id: u64,
    values: BinaryViewArray,
    distinct: bool,
    /// Where each entry ends in the one data buffer, if the entries lie there in order.
    ends: Option<Vec<u32>>,
}

impl Dictionary {
    /// `distinct` promises that no two entries are equal. The array's NULLs count as ordinary entries.
    pub fn new(values: BinaryViewArray, distinct: bool) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), values, distinct, ends: None }
    }

    /// Differs between any two dictionaries of this process.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn values(&self) -> &BinaryViewArray {
        &self.values
    }

    pub fn entries(&self) -> usize {
        self.values.len()
    }

    pub fn is_distinct(&self) -> bool {
        self.distinct
    }

    /// All entries end to end, and where each ends.
    pub fn contiguous(&self) -> Option<(&[u8], &[u32])> {
        Some((self.values.data_buffers().first()?.as_slice(), self.ends.as_deref()?))
    }

    pub fn memory_bytes(&self) -> usize {
        self.values.get_buffer_memory_size() + self.ends.as_ref().map_or(0, |ends| ends.len() * 4)
    }

    /// The entries at `codes`, sharing this dictionary's bytes.
    pub fn gather(&self, codes: &[u32], nulls: Option<NullBuffer>) -> BinaryViewArray {
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == codes.len()));
        let views = self.values.views();
        let views: Vec<u128> = codes.iter().map(|&code| views[code as usize]).collect();
        // SAFETY: each view comes from a valid array over these same buffers. Checking them again costs a cache miss each.
        unsafe { BinaryViewArray::new_unchecked(views.into(), self.values.clone().into_parts().1, nulls) }
    }

    /// As `gather`, in the Arrow type of the text or binary column that the entries come from.
    pub fn array(&self, codes: &[u32], nulls: Option<NullBuffer>, data_type: DataType) -> ArrayRef {
        let bytes = self.gather(codes, nulls);
        // SAFETY: text is checked to be UTF-8 when it enters, and checksummed on disk. Checking it again would read
        // every byte of every string that a filter, a result or a compaction only passes along.
        if data_type.is_text() {
            Arc::new(unsafe { bytes.to_string_view_unchecked() })
        } else {
            binary_array(data_type, bytes)
        }
    }

    pub(crate) fn encode(entries: &Entries, scratch: &mut Scratch) -> Vec<u8> {
        let lengths: Vec<i64> = (0..entries.entries()).map(|code| entries.entry(code).len() as i64).collect();
        let lengths: Vec<Page> = lengths.chunks(PAGE_ROWS).map(|page| Page::encode(page, scratch)).collect();
        let mut bytes = Cow::from(&entries.bytes);
        let mut symbols = Vec::new();
        if bytes.len() >= FSST_MIN_BYTES {
            // Entries are compressed as one text, so the sample is cut from that text too.
            let compressor = Compressor::train(&bytes.chunks(512).collect());
            let compressed = compress(&compressor, &bytes);
            if compressed.len() < bytes.len() / 10 * 9 {
                let table = compressor.symbol_table().iter().map(|symbol| symbol.to_u64());
                symbols = table.zip(compressor.symbol_lengths().iter().copied()).collect();
                bytes = compressed.into();
            }
        }
        let head = StoredHead { lengths: lengths.iter().map(Page::bytes).collect(), symbols };
        let mut stored = postcard::to_stdvec(&head).expect("writing to memory cannot fail");
        stored.extend_from_slice(&bytes);
        stored
    }

    /// `None` unless `stored` is a well-formed dictionary of `entries` entries.
    pub(crate) fn decode(stored: &[u8], entries: usize) -> Option<Self> {
        let (head, body) = postcard::take_from_bytes::<StoredHead>(stored).ok()?;
        let mut ends: Vec<u32> = Vec::with_capacity(entries);
        let mut scratch = Scratch::default();
        for page in &head.lengths {
            let rows = PAGE_ROWS.min(entries - ends.len());
            Page::from_words(bytemuck::pod_collect_to_vec(page), rows)?.decode(&mut scratch, &mut ends);
        }
        let mut total = 0u32;
        for end in &mut ends {
            total = total.checked_add(*end)?;
            *end = total;
        }
        let bytes = if head.symbols.is_empty() { body.to_vec() } else { decompress(&head.symbols, body)? };
        if ends.len() != entries || bytes.len() != total as usize {
            return None;
        }
        let starts = std::iter::once(&0).chain(&ends);
        let views: Vec<u128> =
            starts.zip(&ends).map(|(&start, &end)| view_at(&bytes[start as usize..end as usize], 0, start)).collect();
        let values = BinaryViewArray::try_new(views.into(), vec![Buffer::from_vec(bytes)], None).ok()?;
        Some(Self { ends: Some(ends), ..Self::new(values, true) })
    }
}

#[derive(Serialize, Deserialize)]
struct StoredHead<'a> {
    #[serde(borrow)]
    lengths: Vec<&'a [u8]>,
    /// Each FSST symbol and its length; none if the bytes are plain.
    symbols: Vec<(u64, u8)>,
}

fn decompress(table: &[(u64, u8)], compressed: &[u8]) -> Option<Vec<u8>> {
    let mut symbols = [Symbol::from_u8(0); FSST_SYMBOLS];
    let mut lengths = [0; FSST_SYMBOLS];
    for (code, &(symbol, length)) in table.iter().enumerate() {
        *symbols.get_mut(code)? = Symbol::from_slice(&symbol.to_le_bytes());
        lengths[code] = (length <= 8).then_some(length)?;
    }
    let mut bytes = Decompressor::new(&symbols, &lengths).decompress(compressed);
    bytes.shrink_to_fit();
    Some(bytes)
}
