//! The layout of a segment file: a header, pages and dictionaries, the footer, then the footer's length and checksum.

use serde::{Deserialize, Serialize};
use staffa_common::Value;
use staffa_common::ids::ColumnId;

use crate::sketch::DistinctSketch;

pub(crate) const MAGIC: &[u8; 4] = b"STFS";
pub(crate) const FORMAT_VERSION: u32 = 1;
/// The magic bytes and the format version.
pub(crate) const HEADER_BYTES: usize = 8;
/// The footer's length and its CRC-32.
pub(crate) const TRAILER_BYTES: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Footer {
    pub rows: u32,
    pub columns: Vec<ColumnMeta>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ColumnMeta {
    pub id: ColumnId,
    pub summary: ColumnSummary,
    pub sketch: DistinctSketch,
    /// The pages of each [`Stream`]; none for a stream that the column does not need.
    pub(crate) streams: [Vec<PageMeta>; 3],
    pub(crate) dictionary: Option<DictionaryMeta>,
}

impl ColumnMeta {
    pub fn pages(&self, stream: Stream) -> &[PageMeta] {
        &self.streams[stream as usize]
    }

    /// Whether it has numbers of 64 bits, and no NULL.
    pub(crate) fn is_plain(&self) -> bool {
        self.dictionary.is_none() && self.summary.nulls == 0 && self.pages(Stream::High).is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Values or codes. A NULL's slot repeats a neighbour, so that it widens no zone map.
    Values,
    /// The upper halves, if any value needs more than 64 bits.
    High,
    /// 1 for a value and 0 for NULL, if there are NULLs.
    Validity,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnSummary {
    /// Bounds on the values that are not NULL, or `Null` if there are none. Long text is cut to a looser bound.
    pub min: Value,
    pub max: Value,
    pub nulls: u32,
    /// Exact for text, otherwise an estimate.
    pub distinct: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PageMeta {
    pub(crate) extent: Extent,
    pub min: i64,
    pub max: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DictionaryMeta {
    pub extent: Extent,
    pub entries: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub offset: u64,
    pub stored_bytes: u32,
    /// Differs from `stored_bytes` if the extent is compressed with LZ4.
    pub plain_bytes: u32,
    /// CRC-32 of the stored bytes.
    pub checksum: u32,
}
