//! Finds the rows of one run that share a key with rows of another.
//!
//! A run's index is one sorted word for each row: the high bits of its key's hash, then the row number. Two indexes
//! are joined by walking them side by side, and the keys of the few pairs that result are then compared.
//! Indexes are built when first needed and kept within a budget. One that has to be built a second time is also saved
//! to a temporary file, of which a small write then reads only a few pages.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::take;
use bytemuck::{cast_slice, cast_slice_mut};
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use staffa_common::rows::hash_rows;
use staffa_common::schema::{Column, TableSchema};
use staffa_common::{Error, Result};
use staffa_segment::{MAX_SEGMENT_ROWS, Segment};
use xxhash_rust::xxh3::xxh3_64;

use crate::files::{Files, TemporaryFile};
use crate::run::Run;

const ROW_BITS: u32 = MAX_SEGMENT_ROWS.ilog2();
const ROW_MASK: u64 = (1 << ROW_BITS) - 1;
const PAGE_WORDS: usize = 512;

pub(crate) type KeyIndex = Arc<[u64]>;

pub(crate) struct KeyIndexes {
    /// Differs between processes, so that no input can be made to collide.
    seed: u64,
    cache: Cache<u64, KeyIndex, ByBytes>,
}

/// What a run remembers of its index.
#[derive(Default)]
pub(crate) struct IndexState {
    was_built: AtomicBool,
    saved: OnceLock<SavedIndex>,
}

struct SavedIndex {
    file: TemporaryFile,
    words: usize,
    /// Each page's first word and checksum.
    pages: Vec<(u64, u64)>,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<u64, KeyIndex> for ByBytes {
    fn weight(&self, _: &u64, index: &KeyIndex) -> u64 {
        size_of_val(&**index) as u64 + 64
    }
}

/// Pairs of rows with equal keys, in the order of the old rows.
#[derive(Default)]
pub(crate) struct Matches {
    pub old: Vec<u32>,
    pub new: Vec<u32>,
}

impl KeyIndexes {
    pub fn new(capacity_bytes: u64) -> Self {
        // One shard, so that the index of a full segment fits.
        let options =
            OptionsBuilder::new().shards(1).estimated_items_capacity(1024).weight_capacity(capacity_bytes).build();
        let options = options.expect("the options are complete");
        Self {
            seed: rand::random(),
            cache: Cache::with_options(options, ByBytes, Default::default(), Default::default()),
        }
    }

    /// The run's index, or a part of it that has every hash in `wanted`.
    pub fn of(&self, run: &Run, schema: &TableSchema, files: &Files, wanted: Option<&[u64]>) -> Result<KeyIndex> {
        if let Some(index) = self.cache.get(&run.id) {
            return Ok(index);
        }
        let index = match (run.index.saved.get(), wanted) {
            (Some(saved), Some(wanted)) if wanted.len() < saved.pages.len() / 2 => {
                return saved.read(files, saved.pages_holding(wanted));
            }
            (Some(saved), _) => saved.read(files, 0..saved.pages.len())?,
            (None, _) => {
                let index = self.build(run, schema)?;
                if run.index.was_built.swap(true, Ordering::Relaxed) && index.len() > PAGE_WORDS {
                    match SavedIndex::write(files, &index) {
                        Ok(saved) => _ = run.index.saved.set(saved),
                        Err(error) => tracing::warn!("cannot save a key index, so it may be built again: {error}"),
                    }
                }
                index
            }
        };
        self.cache.insert(run.id, index.clone());
        Ok(index)
    }

    fn build(&self, run: &Run, schema: &TableSchema) -> Result<KeyIndex> {
        let mut words = vec![0; run.segment.rows() as usize];
        for &id in &schema.key {
            // Columns are hashed apart, since a chain would give NULL and '' one hash and so let many keys collide.
            let column = run.segment.read(schema.column(id))?;
            let hashes = hash_rows(self.seed.wrapping_add(id.0.into()), std::slice::from_ref(&column));
            let nulls = column.nulls();
            for (row, (word, hash)) in words.iter_mut().zip(hashes).enumerate() {
                *word ^= if nulls.is_some_and(|nulls| nulls.is_null(row)) { 0 } else { hash };
            }
        }
        words.iter_mut().zip(0..).for_each(|(word, row): (&mut u64, u64)| *word = *word & !ROW_MASK | row);
        words.sort_unstable();
        Ok(words.into())
    }

    pub fn forget(&self, run: u64) {
        self.cache.remove(&run);
    }
}

impl SavedIndex {
    fn write(files: &Files, index: &[u64]) -> Result<Self> {
        let pages = index.chunks(PAGE_WORDS).map(|page| (page[0], xxh3_64(cast_slice(page)))).collect();
        Ok(Self { file: files.write_temporary(cast_slice(index))?, words: index.len(), pages })
    }

    fn pages_holding(&self, wanted: &[u64]) -> BTreeSet<usize> {
        let page_of = |word: u64| self.pages.partition_point(|&(first, _)| first <= word).saturating_sub(1);
        wanted.iter().flat_map(|word| page_of(word & !ROW_MASK)..=page_of(word | ROW_MASK)).collect()
    }

    fn read(&self, files: &Files, pages: impl IntoIterator<Item = usize>) -> Result<KeyIndex> {
        let file = files.fs.open(&self.file.path)?;
        let mut words = Vec::new();
        for page in pages {
            let (start, first) = (words.len(), page * PAGE_WORDS);
            words.resize(start + PAGE_WORDS.min(self.words - first), 0u64);
            let bytes = cast_slice_mut(&mut words[start..]);
            file.read_at((first * size_of::<u64>()) as u64, bytes)?;
            if xxh3_64(bytes) != self.pages[page].1 {
                return Err(Error::corrupt(format!("{}: a key index fails its checksum", self.file.path.display())));
            }
        }
        Ok(words.into())
    }
}

impl Matches {
    /// `is_current` passes the old rows that still count.
    pub fn find(
        schema: &TableSchema,
        (old, old_index): (&Segment, &[u64]),
        (new, new_index): (&Segment, &[u64]),
        is_current: impl Fn(u32) -> bool,
    ) -> Result<Self> {
        let mut pairs = Vec::new();
        if old_index.len() < new_index.len() {
            join(old_index, new_index, |old, new| pairs.push((old, new)));
        } else {
            join(new_index, old_index, |new, old| pairs.push((old, new)));
        }
        pairs.retain(|&(old, _)| is_current(old));
        pairs.sort_unstable();
        let (old_rows, new_rows) = pairs.into_iter().unzip();
        let mut matches = Self { old: old_rows, new: new_rows };
        for column in schema.key.iter().map(|&id| schema.column(id)) {
            if !matches.old.is_empty() {
                let is_equal = not_distinct(&old.take(column, &matches.old)?, &gather(new, column, &matches.new)?)?;
                matches = matches.filtered(&is_equal);
            }
        }
        Ok(matches)
    }

    pub fn filtered(&self, keep: &BooleanArray) -> Self {
        let (old, new) = keep.values().set_indices().map(|pair| (self.old[pair], self.new[pair])).unzip();
        Self { old, new }
    }
}

/// As [`Segment::take`], for rows in any order.
pub(crate) fn gather(segment: &Segment, column: &Column, rows: &[u32]) -> Result<ArrayRef> {
    if rows.is_sorted() {
        return segment.take(column, rows);
    }
    let mut rising: Vec<(u32, u32)> = rows.iter().copied().zip(0..).collect();
    rising.sort_unstable();
    let mut places = vec![0; rows.len()];
    rising.iter().zip(0..).for_each(|(&(_, wanted), place)| places[wanted as usize] = place);
    let values = segment.take(column, &rising.iter().map(|&(row, _)| row).collect::<Vec<_>>())?;
    Ok(take(&values, &UInt32Array::from(places), None)?)
}

/// Reports each pair of rows with equal hashes.
fn join(shorter: &[u64], mut longer: &[u64], mut report: impl FnMut(u32, u32)) {
    let is_sparse = longer.len() / 16 > shorter.len();
    for &word in shorter {
        let hash = word & !ROW_MASK;
        let is_before = |other: &u64| *other < hash;
        let skipped = if is_sparse {
            longer.partition_point(is_before)
        } else {
            longer.iter().take_while(|w| is_before(w)).count()
        };
        longer = &longer[skipped..];
        for other in longer.iter().take_while(|&other| other & !ROW_MASK == hash) {
            report((word & ROW_MASK) as u32, (other & ROW_MASK) as u32);
        }
    }
}
