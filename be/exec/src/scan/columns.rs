//! A scan's columns: their shapes, and their vectors for the rows of one page.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use staffa_common::{DataType, Result, Value, bits};
use staffa_segment::{
    BLOCK_ROWS, Decoded, Dictionary, MAX_SEGMENT_ROWS, PAGE_ROWS, Page, Scratch, Stream, join_halves, ordered_to_float,
};

use super::prune::Candidate;
use crate::plan::ScanColumn;
use crate::recent::Recent;
use crate::vector::{Kind, Shape, Values, Vector, nulls_where};

/// Dictionaries of up to this many entries in all are read at the start, so that keys on them pack tightly.
const EAGER_DICTIONARY_ENTRIES: u64 = 1 << 14;
const ROW_BITS: u32 = MAX_SEGMENT_ROWS.ilog2();
const PART_BITS: u32 = 24;

/// A row's bucket, its part's place in the shard's view, and its place in the part, as one `BIGINT`.
pub fn pack_row_address(bucket: usize, part: usize, row: u32) -> i64 {
    ((bucket as i64) << PART_BITS | part as i64) << ROW_BITS | i64::from(row)
}

pub fn unpack_row_address(address: i64) -> (usize, u32, u32) {
    (
        (address >> (PART_BITS + ROW_BITS)) as usize,
        (address >> ROW_BITS) as u32 % (1 << PART_BITS),
        address as u32 % (1 << ROW_BITS),
    )
}

pub fn shape(column: &ScanColumn, candidates: &[Candidate]) -> Result<Shape> {
    let ScanColumn::Stored(column) = column else { return Ok(Shape::integer(DataType::BigInt, 0, i64::MAX, false)) };
    let general = Shape::of_type(column.data_type);
    let stored =
        || candidates.iter().map(|candidate| (&candidate.part().segment, candidate.part().segment.column(column.id)));
    let nullable = stored().any(|(_, meta)| meta.map_or(column.backfill == Value::Null, |meta| meta.summary.nulls > 0));
    let kind = match general.kind {
        Kind::Float => Kind::Float,
        Kind::Text(_) => {
            let entries: Option<u64> = stored().map(|(_, meta)| Some(u64::from(meta?.summary.distinct))).sum();
            let is_eager = entries.is_some_and(|entries| entries <= EAGER_DICTIONARY_ENTRIES || candidates.len() == 1);
            let dictionaries = stored().filter_map(|(segment, meta)| Some(segment.dictionary(meta?)));
            Kind::Text(is_eager.then(|| dictionaries.collect::<Result<_>>()).transpose()?)
        }
        Kind::Int { .. } | Kind::Wide => {
            let kinds = stored().map(|(_, meta)| {
                let (min, max) =
                    meta.map_or((&column.backfill, &column.backfill), |meta| (&meta.summary.min, &meta.summary.max));
                // A column of nothing but NULLs stores zeros.
                Kind::between(min.as_int().unwrap_or(0), max.as_int().unwrap_or(0))
            });
            kinds.reduce(|all, own| all.union(&own)).unwrap_or(Kind::between(0, 0))
        }
    };
    Ok(Shape { kind, nullable, ..general })
}

/// Which rows of a page to read.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Block {
        index: usize,
        rows: usize,
    },
    /// Those of a block that have a one in the mask. They are so many that all are decoded.
    Masked {
        index: usize,
        mask: &'a [u64],
    },
    /// Rising, and counted from the page's start.
    Listed(&'a [u32]),
}

impl<'a> Rows<'a> {
    pub fn count(self) -> usize {
        match self {
            Self::Block { rows, .. } => rows,
            Self::Masked { mask, .. } => bits::count(mask),
            Self::Listed(rows) => rows.len(),
        }
    }

    /// Counted from the page's start.
    pub fn listed(self) -> Cow<'a, [u32]> {
        match self {
            Self::Block { index, rows } => ((index * BLOCK_ROWS) as u32..).take(rows).collect(),
            Self::Masked { index, mask } => {
                let mut rows = Vec::new();
                bits::append_positions(mask, (index * BLOCK_ROWS) as u32, &mut rows);
                rows.into()
            }
            Self::Listed(rows) => rows.into(),
        }
    }

    fn decode<T: Decoded>(self, page: &Page, scratch: &mut Scratch) -> Vec<T> {
        let mut values = Vec::with_capacity(if let Self::Listed(rows) = self { rows.len() } else { BLOCK_ROWS });
        match self {
            Self::Block { index, .. } => page.block(index).decode(scratch, &mut values),
            Self::Masked { index, mask } => {
                page.block(index).decode(scratch, &mut values);
                bits::retain(&mut values, mask);
            }
            Self::Listed(rows) => page.gather(rows, scratch, &mut values),
        }
        values
    }
}

/// One column's dictionaries for the parts being read, since the cache may have no room for them.
pub type HeldDictionaries = Recent<OnceLock<Result<Arc<Dictionary>>>>;

/// One page of one column.
pub enum ColumnPage<'a> {
    Stored {
        values: Arc<Page>,
        high: Option<Arc<Page>>,
        validity: Option<Arc<Page>>,
        dictionary: Option<Arc<Dictionary>>,
    },
    Backfill(&'a Value),
    RowAddress {
        first: i64,
    },
}

impl<'a> ColumnPage<'a> {
    pub fn open(
        column: &'a ScanColumn,
        shape: &Shape,
        held: &HeldDictionaries,
        candidate: &Candidate,
        page: usize,
    ) -> Result<Self> {
        let ScanColumn::Stored(column) = column else {
            return Ok(Self::RowAddress {
                first: pack_row_address(candidate.bucket, candidate.index, (page * PAGE_ROWS) as u32),
            });
        };
        let segment = &candidate.part().segment;
        let Some(meta) = segment.column(column.id) else { return Ok(Self::Backfill(&column.backfill)) };
        let optional = |stream| (!meta.pages(stream).is_empty()).then(|| segment.page(meta, stream, page)).transpose();
        let dictionary = match &shape.kind {
            // The cache may since have dropped the dictionary that the shape names, and a second read is another one.
            Kind::Text(Some(known)) if known.len() == 1 => Some(known[0].clone()),
            Kind::Text(_) => {
                let part = pack_row_address(candidate.bucket, candidate.index, 0) as u64;
                Some(held.get(part, OnceLock::new).get_or_init(|| segment.dictionary(meta)).clone()?)
            }
            _ => None,
        };
        let values = segment.page(meta, Stream::Values, page)?;
        Ok(Self::Stored { values, high: optional(Stream::High)?, validity: optional(Stream::Validity)?, dictionary })
    }

    pub fn read(&self, shape: &Shape, rows: Rows, scratch: &mut Scratch) -> Vector {
        let (values, high, validity, dictionary) = match self {
            Self::Stored { values, high, validity, dictionary } => (values, high, validity, dictionary),
            Self::Backfill(value) => return shape.repeat(value, rows.count()),
            Self::RowAddress { first } => {
                return Vector::int(rows.listed().iter().map(|&row| first + i64::from(row)).collect(), None);
            }
        };
        let nulls = validity.as_ref().and_then(|validity| {
            let flags = rows.decode::<u32>(validity, scratch);
            nulls_where(flags.len(), |row| flags[row] != 0)
        });
        if let Some(dictionary) = dictionary {
            return Vector {
                values: Values::Text(rows.decode::<u32>(values, scratch).into(), dictionary.clone()),
                nulls,
            };
        }
        let low = rows.decode::<i64>(values, scratch);
        let values = match (&shape.kind, high) {
            (Kind::Float, _) => Values::Float(low.into_iter().map(ordered_to_float).collect::<Vec<_>>().into()),
            (_, Some(high)) => Values::Wide(
                rows.decode(high, scratch).into_iter().zip(low).map(|(high, low)| join_halves(high, low)).collect(),
            ),
            (_, None) => Values::Int(low.into()),
        };
        Vector { values, nulls }.held_as(&shape.kind)
    }
}
