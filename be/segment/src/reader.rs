//! An open segment. Pages are read, checked and cached when first asked for.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, Float32Array, Float64Array};
use arrow::buffer::NullBuffer;
use foldhash::HashMap;
use staffa_common::fs::FileSystem;
use staffa_common::ids::ColumnId;
use staffa_common::schema::Column;
use staffa_common::value::integer_array;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};

use crate::block::{Decoded, Scratch};
use crate::cache::{BlockCache, Cached};
use crate::dictionary::Dictionary;
use crate::footer::{
    ColumnMeta, ColumnSummary, Extent, FORMAT_VERSION, Footer, HEADER_BYTES, MAGIC, Stream, TRAILER_BYTES,
};
use crate::page::{PAGE_ROWS, Page};
use crate::{join_halves, ordered_to_float};

thread_local! {
    /// Clearing a new one takes as long as reading a block.
    static SCRATCH: Cell<Option<Scratch>> = const { Cell::new(None) };
}

pub struct Segment {
    footer: Footer,
    source: Source,
}

enum Source {
    /// Everything, by its offset.
    Memory(HashMap<u64, Cached>),
    /// The file is opened for each read, so that many segments need no file descriptors.
    Disk { fs: Arc<dyn FileSystem>, path: PathBuf, cache: Arc<BlockCache>, id: u64 },
}

/// Fills a buffer from an offset of the file.
type ReadAt<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result<()>;

#[derive(Clone, Copy)]
enum Content {
    Page { rows: usize },
    Dictionary { entries: usize },
}

/// Whether a read that misses the cache adds to it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caching {
    Keep,
    Bypass,
    /// It fails instead.
    Only,
}

impl Segment {
    pub fn in_memory(bytes: Vec<u8>) -> Result<Self> {
        let read_at = reader_of(&bytes);
        let footer = read_footer(&read_at, bytes.len() as u64)?;
        let loaded = contents(&footer).map(|(extent, content)| Ok((extent.offset, load(&read_at, extent, content)?)));
        Ok(Self { source: Source::Memory(loaded.collect::<Result<_>>()?), footer })
    }

    /// Checks every checksum of a whole file, and decodes nothing.
    pub fn verify(bytes: &[u8]) -> Result<()> {
        let footer = read_footer(&reader_of(bytes), bytes.len() as u64)?;
        contents(&footer)
            .try_for_each(|(extent, _)| check(extent, slice_of(bytes, extent.offset, extent.stored_bytes as usize)?))
    }

    pub fn open(fs: Arc<dyn FileSystem>, path: PathBuf, cache: Arc<BlockCache>) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let read = || {
            let file = fs.open(&path)?;
            read_footer(&|offset, buffer| Ok(file.read_at(offset, buffer)?), file.size()?)
        };
        let footer = read().map_err(|error| error.at(path.display()))?;
        Ok(Self { footer, source: Source::Disk { fs, path, cache, id: NEXT_ID.fetch_add(1, Ordering::Relaxed) } })
    }

    /// `None` for a segment in memory.
    pub fn path(&self) -> Option<&Path> {
        if let Source::Disk { path, .. } = &self.source { Some(path) } else { None }
    }

    pub fn rows(&self) -> u32 {
        self.footer.rows
    }

    /// `None` if the column was added after this segment was written.
    pub fn column(&self, id: ColumnId) -> Option<&ColumnMeta> {
        self.footer.columns.iter().find(|column| column.id == id)
    }

    /// The column, if its one stream holds its values as they are.
    pub fn plain_integers(&self, column: &Column) -> Option<&ColumnMeta> {
        self.column(column.id).filter(|meta| meta.is_plain() && !column.data_type.is_float())
    }

    pub fn summary(&self, column: &Column) -> ColumnSummary {
        self.column(column.id).map(|meta| meta.summary.clone()).unwrap_or_else(|| {
            let nulls = if column.backfill == Value::Null { self.rows() } else { 0 };
            ColumnSummary { min: column.backfill.clone(), max: column.backfill.clone(), nulls, distinct: 1 }
        })
    }

    pub fn page(&self, column: &ColumnMeta, stream: Stream, index: usize) -> Result<Arc<Page>> {
        self.fetch_page(column, stream, index, Caching::Keep)
    }

    /// The dictionary of a text column.
    pub fn dictionary(&self, column: &ColumnMeta) -> Result<Arc<Dictionary>> {
        self.fetch_dictionary(column, Caching::Keep)
    }

    /// Decodes a whole column. What it reads is not cached, so that a compaction evicts nothing.
    pub fn read(&self, column: &Column) -> Result<ArrayRef> {
        self.array(column, None)
    }

    /// Decodes the given rows, which must not fall.
    pub fn take(&self, column: &Column, rows: &[u32]) -> Result<ArrayRef> {
        self.array(column, Some(rows))
    }

    fn array(&self, column: &Column, rows: Option<&[u32]>) -> Result<ArrayRef> {
        let data_type = column.data_type;
        let Some(meta) = self.column(column.id) else {
            return Ok(column.backfill.repeat(data_type, rows.map_or(self.rows() as usize, <[u32]>::len)));
        };
        let validity = self.stream::<u32>(meta, Stream::Validity, rows)?;
        let nulls = (!validity.is_empty()).then(|| validity.iter().map(|&valid| valid != 0).collect::<NullBuffer>());
        if meta.dictionary.is_some() {
            let dictionary = self.fetch_dictionary(meta, rows.map_or(Caching::Bypass, |_| Caching::Keep))?;
            return Ok(dictionary.array(&self.stream(meta, Stream::Values, rows)?, nulls, data_type));
        }
        let values = self.stream::<i64>(meta, Stream::Values, rows)?.into_iter();
        let high = self.stream::<i64>(meta, Stream::High, rows)?;
        Ok(match data_type {
            DataType::Float => Arc::new(Float32Array::new(values.map(|v| ordered_to_float(v) as f32).collect(), nulls)),
            DataType::Double => Arc::new(Float64Array::new(values.map(ordered_to_float).collect(), nulls)),
            _ if high.is_empty() => integer_array(data_type, values.map(i128::from), nulls),
            _ => {
                integer_array(data_type, high.into_iter().zip(values).map(|(high, low)| join_halves(high, low)), nulls)
            }
        })
    }

    /// Empty for a stream that the column lacks.
    pub fn stream<T: Decoded>(&self, column: &ColumnMeta, stream: Stream, rows: Option<&[u32]>) -> Result<Vec<T>> {
        let pages = column.pages(stream).len();
        if pages == 0 {
            return Ok(Vec::new());
        }
        let mut scratch = SCRATCH.take().unwrap_or_default();
        let mut values = Vec::with_capacity(rows.map_or(self.rows() as usize, <[u32]>::len));
        let page_of = |row: u32| row as usize / PAGE_ROWS;
        match rows {
            Some(rows) => {
                for rows in rows.chunk_by(|&left, &right| page_of(left) == page_of(right)) {
                    self.page(column, stream, page_of(rows[0]))?.gather(rows, &mut scratch, &mut values);
                }
            }
            None => {
                for index in 0..pages {
                    self.fetch_page(column, stream, index, Caching::Bypass)?.decode(&mut scratch, &mut values);
                }
            }
        }
        SCRATCH.set(Some(scratch));
        Ok(values)
    }

    pub(crate) fn fetch_page(
        &self,
        column: &ColumnMeta,
        stream: Stream,
        index: usize,
        caching: Caching,
    ) -> Result<Arc<Page>> {
        match self.fetch(column.pages(stream)[index].extent, page_content(&self.footer, index), caching)? {
            Cached::Page(page) => Ok(page),
            Cached::Dictionary(_) => Err(Error::corrupt("a page lies where a dictionary does")),
        }
    }

    pub(crate) fn fetch_dictionary(&self, column: &ColumnMeta, caching: Caching) -> Result<Arc<Dictionary>> {
        let meta = column.dictionary.as_ref().ok_or_else(|| Error::corrupt("a text column has no dictionary"))?;
        match self.fetch(meta.extent, Content::Dictionary { entries: meta.entries as usize }, caching)? {
            Cached::Dictionary(dictionary) => Ok(dictionary),
            Cached::Page(_) => Err(Error::corrupt("a dictionary lies where a page does")),
        }
    }

    fn fetch(&self, extent: Extent, content: Content, caching: Caching) -> Result<Cached> {
        match &self.source {
            Source::Memory(loaded) => Ok(loaded[&extent.offset].clone()),
            Source::Disk { fs, path, cache, id } => {
                let read_at = |offset, buffer: &mut [u8]| Ok(fs.open(path)?.read_at(offset, buffer)?);
                let read = || load(&read_at, extent, content).map_err(|error| error.at(path.display()));
                match caching {
                    Caching::Keep => cache.get_or_load((*id, extent.offset), read),
                    Caching::Bypass => cache.peek((*id, extent.offset)).map_or_else(read, Ok),
                    Caching::Only => cache.get((*id, extent.offset)).ok_or_else(Error::would_block),
                }
            }
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if let Source::Disk { cache, id, .. } = &self.source {
            contents(&self.footer).for_each(|(extent, _)| cache.remove((*id, extent.offset)));
        }
    }
}

fn slice_of(bytes: &[u8], offset: u64, length: usize) -> Result<&[u8]> {
    let slice = bytes.get(offset as usize..).and_then(|rest| rest.get(..length));
    slice.ok_or_else(|| Error::corrupt("the segment is cut short"))
}

fn reader_of(bytes: &[u8]) -> impl Fn(u64, &mut [u8]) -> Result<()> {
    |offset, buffer| slice_of(bytes, offset, buffer.len()).map(|slice| buffer.copy_from_slice(slice))
}

fn damaged(extent: Extent, how: &str) -> Error {
    Error::corrupt(format!("the segment's data at offset {} {how}", extent.offset))
}

fn check(extent: Extent, stored: &[u8]) -> Result<()> {
    if crc32fast::hash(stored) == extent.checksum { Ok(()) } else { Err(damaged(extent, "fails its checksum")) }
}

fn page_content(footer: &Footer, index: usize) -> Content {
    Content::Page { rows: PAGE_ROWS.min((footer.rows as usize).saturating_sub(index * PAGE_ROWS)) }
}

fn contents(footer: &Footer) -> impl Iterator<Item = (Extent, Content)> {
    footer.columns.iter().flat_map(|column| {
        let pages = column.streams.iter().flat_map(|pages| pages.iter().enumerate());
        let dictionary = column.dictionary.iter();
        pages
            .map(|(index, page)| (page.extent, page_content(footer, index)))
            .chain(dictionary.map(|meta| (meta.extent, Content::Dictionary { entries: meta.entries as usize })))
    })
}

fn read_footer(read_at: ReadAt, size: u64) -> Result<Footer> {
    let body_bytes = size.checked_sub((HEADER_BYTES + TRAILER_BYTES) as u64);
    let body_bytes = body_bytes.ok_or_else(|| Error::corrupt("the segment is cut short"))?;
    let read_pair = |offset: u64| {
        let mut pair = [[0; 4]; 2];
        read_at(offset, pair.as_flattened_mut()).map(|()| pair)
    };
    let [magic, version] = read_pair(0)?;
    let version = u32::from_le_bytes(version);
    if magic != *MAGIC {
        return Err(Error::corrupt("this is not a segment file"));
    }
    if version != FORMAT_VERSION {
        let message =
            format!("the segment has format version {version}, and this binary reads version {FORMAT_VERSION}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let [length, checksum] = read_pair(size - TRAILER_BYTES as u64)?.map(u32::from_le_bytes);
    let damaged = || Error::corrupt("the segment's footer fails its checksum");
    let offset = HEADER_BYTES as u64 + body_bytes.checked_sub(length.into()).ok_or_else(damaged)?;
    let mut footer = vec![0; length as usize];
    read_at(offset, &mut footer)?;
    (crc32fast::hash(&footer) == checksum).then(|| postcard::from_bytes(&footer).ok()).flatten().ok_or_else(damaged)
}

fn load(read_at: ReadAt, extent: Extent, content: Content) -> Result<Cached> {
    fn bytes_of(words: &mut [u64], length: u32) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(words)[..length as usize]
    }
    let mut words = vec![0u64; (extent.stored_bytes as usize).div_ceil(8)];
    let stored = bytes_of(&mut words, extent.stored_bytes);
    read_at(extent.offset, stored)?;
    check(extent, stored)?;
    if extent.plain_bytes != extent.stored_bytes {
        let mut plain = vec![0u64; (extent.plain_bytes as usize).div_ceil(8)];
        lz4_flex::decompress_into(stored, bytes_of(&mut plain, extent.plain_bytes))
            .map_err(|_| damaged(extent, "is malformed"))?;
        words = plain;
    }
    let cached = match content {
        Content::Page { rows } => Page::from_words(words, rows).map(Arc::new).map(Cached::Page),
        Content::Dictionary { entries } => {
            Dictionary::decode(bytes_of(&mut words, extent.plain_bytes), entries).map(Arc::new).map(Cached::Dictionary)
        }
    };
    cached.ok_or_else(|| damaged(extent, "is malformed"))
}
