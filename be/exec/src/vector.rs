//! Columns in flight. Every SQL type is held in one of four ways, so each kernel is written at most four times.

use std::sync::Arc;

use arrow::array::{Array, BinaryViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use staffa_common::{DataType, Value};
use staffa_segment::{Dictionary, float_to_ordered};

/// No batch is longer.
pub const MAX_BATCH_ROWS: usize = 4096;

#[derive(Clone)]
pub enum Values {
    /// Booleans, integers, dates, and decimals that fit.
    Int(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Float(ScalarBuffer<f64>),
    /// Codes into a dictionary, whose entries may repeat.
    Text(ScalarBuffer<u32>, Arc<Dictionary>),
}

/// The slot of a NULL holds a value within the column's [`Shape`], so kernels need not step around it.
#[derive(Clone)]
pub struct Vector {
    pub values: Values,
    pub nulls: Option<NullBuffer>,
}

/// What holds for every vector of a column, in one run.
#[derive(Clone)]
pub struct Shape {
    pub data_type: DataType,
    pub kind: Kind,
    pub nullable: bool,
}

#[derive(Clone)]
pub enum Kind {
    Int {
        min: i64,
        max: i64,
    },
    Wide,
    Float,
    /// Every dictionary that the column uses, if they are known.
    Text(Option<Arc<[Arc<Dictionary>]>>),
}

#[derive(Clone)]
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<Vector>,
}

/// Applies one expression to the buffer of any [`Values`].
macro_rules! map_buffer {
    ($values:expr, $buffer:ident => $body:expr) => {
        match $values {
            Values::Int($buffer) => Values::Int($body),
            Values::Wide($buffer) => Values::Wide($body),
            Values::Float($buffer) => Values::Float($body),
            Values::Text($buffer, dictionary) => Values::Text($body, dictionary.clone()),
        }
    };
}

pub fn gather<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}

/// `None` if every row is valid.
pub fn nulls_where(rows: usize, is_valid: impl FnMut(usize) -> bool) -> Option<NullBuffer> {
    Some(NullBuffer::new(BooleanBuffer::collect_bool(rows, is_valid))).filter(|nulls| nulls.null_count() > 0)
}

impl Kind {
    /// The narrowest way to hold integers between two bounds.
    pub fn between(min: i128, max: i128) -> Self {
        match (i64::try_from(min), i64::try_from(max)) {
            (Ok(min), Ok(max)) => Self::Int { min, max },
            _ => Self::Wide,
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Int { min, max }, Self::Int { min: other_min, max: other_max }) => {
                Self::Int { min: *min.min(other_min), max: *max.max(other_max) }
            }
            (Self::Int { .. } | Self::Wide, _) => Self::Wide,
            (Self::Float, _) => Self::Float,
            (Self::Text(Some(left)), Self::Text(Some(right))) => Self::Text(Some([&left[..], right].concat().into())),
            (Self::Text(_), _) => Self::Text(None),
        }
    }
}

impl Shape {
    /// The shape of a column of which only the type is known.
    pub fn of_type(data_type: DataType) -> Self {
        let kind = match data_type.integer_range() {
            Some((min, max)) => Kind::between(min, max),
            None if data_type == DataType::Null => Kind::Int { min: 0, max: 0 },
            None if data_type.is_float() => Kind::Float,
            None => Kind::Text(None),
        };
        Self { data_type, kind, nullable: true }
    }

    pub fn integer(data_type: DataType, min: i64, max: i64, nullable: bool) -> Self {
        Self { data_type, kind: Kind::Int { min, max }, nullable }
    }

    pub fn boolean(nullable: bool) -> Self {
        Self::integer(DataType::Boolean, 0, 1, nullable)
    }

    pub fn range(&self) -> Option<(i64, i64)> {
        if let Kind::Int { min, max } = self.kind { Some((min, max)) } else { None }
    }

    /// A bound on the different values, NULL among them.
    pub fn most_values(&self) -> u64 {
        match &self.kind {
            Kind::Int { min, max } => max.abs_diff(*min).saturating_add(2),
            Kind::Text(Some(known)) => known.iter().map(|own| own.entries() as u64).sum::<u64>() + 1,
            _ => u64::MAX,
        }
    }

    /// The same, but with any dictionaries.
    pub fn with_any_text(&self) -> Self {
        let kind = if let Kind::Text(_) = self.kind { Kind::Text(None) } else { self.kind.clone() };
        Self { kind, ..*self }
    }

    pub fn union(&self, other: &Self) -> Self {
        Self {
            data_type: self.data_type,
            kind: self.kind.union(&other.kind),
            nullable: self.nullable || other.nullable,
        }
    }

    /// `rows` copies of a value that suits this shape.
    pub fn repeat(&self, value: &Value, rows: usize) -> Vector {
        let values = match (&self.kind, value) {
            (Kind::Int { min, .. }, _) => Values::Int(vec![value.as_int().map_or(*min, |int| int as i64); rows].into()),
            (Kind::Wide, _) => Values::Wide(vec![value.as_int().unwrap_or(0); rows].into()),
            (Kind::Float, Value::Float(float)) => Values::Float(vec![*float; rows].into()),
            (Kind::Float, _) => Values::Float(vec![0.0; rows].into()),
            (Kind::Text(_), Value::Bytes(bytes)) => Values::Text(vec![0; rows].into(), dictionary_of([bytes])),
            (Kind::Text(known), _) => {
                let usable = known.iter().flat_map(|known| known.iter()).find(|dictionary| dictionary.entries() > 0);
                Values::Text(vec![0; rows].into(), usable.cloned().unwrap_or_else(|| dictionary_of([b""])))
            }
        };
        Vector { values, nulls: (*value == Value::Null).then(|| NullBuffer::new_null(rows)) }
    }
}

/// Text in which each row has its own dictionary entry.
pub fn identity_coded(entries: BinaryViewArray) -> Values {
    Values::Text((0..entries.len() as u32).collect(), Arc::new(Dictionary::new(entries, false)))
}

pub fn dictionary_of(entries: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Arc<Dictionary> {
    Arc::new(Dictionary::new(BinaryViewArray::from_iter_values(entries), false))
}

impl Vector {
    pub fn int(values: Vec<i64>, nulls: Option<NullBuffer>) -> Self {
        Self { values: Values::Int(values.into()), nulls }
    }

    pub fn rows(&self) -> usize {
        match &self.values {
            Values::Int(values) => values.len(),
            Values::Wide(values) => values.len(),
            Values::Float(values) => values.len(),
            Values::Text(codes, _) => codes.len(),
        }
    }

    /// Without its dictionary, which is shared.
    pub fn memory_bytes(&self) -> usize {
        self.rows()
            * match self.values {
                Values::Text(..) => 4,
                Values::Int(_) | Values::Float(_) => 8,
                Values::Wide(_) => 16,
            }
    }

    pub fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    pub fn ints(&self) -> &[i64] {
        match &self.values {
            Values::Int(values) => values,
            _ => unreachable!("the column's shape says that it holds 64-bit integers"),
        }
    }

    pub fn wides(&self) -> ScalarBuffer<i128> {
        match &self.values {
            Values::Wide(values) => values.clone(),
            _ => self.ints().iter().map(|&value| i128::from(value)).collect(),
        }
    }

    /// Floats as they are, and integers converted.
    pub fn floats(&self) -> ScalarBuffer<f64> {
        match &self.values {
            Values::Float(values) => values.clone(),
            _ => self.ints().iter().map(|&value| value as f64).collect(),
        }
    }

    /// Integers as they are, and floats as integers of the same order.
    pub fn ordered(&self) -> ScalarBuffer<i64> {
        match &self.values {
            Values::Int(values) => values.clone(),
            _ => self.floats().iter().map(|&value| float_to_ordered(value)).collect(),
        }
    }

    pub fn text(&self) -> (&[u32], &Arc<Dictionary>) {
        match &self.values {
            Values::Text(codes, dictionary) => (codes, dictionary),
            _ => unreachable!("the column's shape says that it holds text"),
        }
    }

    pub fn bytes(&self, row: usize) -> &[u8] {
        let (codes, dictionary) = self.text();
        dictionary.values().value(codes[row] as usize)
    }

    /// The same values, holding on to no text but their own.
    pub fn detached(self) -> Self {
        let Values::Text(codes, dictionary) = &self.values else { return self };
        Self { values: identity_coded(dictionary.gather(codes, None).gc()), nulls: self.nulls }
    }

    /// The same values, held as `kind` asks. They must fit.
    pub fn held_as(self, kind: &Kind) -> Self {
        let values = match (&self.values, kind) {
            (Values::Int(_), Kind::Wide) => Values::Wide(self.wides()),
            (Values::Wide(values), Kind::Int { .. }) => Values::Int(values.iter().map(|&value| value as i64).collect()),
            _ => return self,
        };
        Self { values, nulls: self.nulls }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let nulls =
            self.nulls.as_ref().and_then(|nulls| nulls_where(rows.len(), |at| nulls.is_valid(rows[at] as usize)));
        Self { values: map_buffer!(&self.values, buffer => gather(buffer, rows).into()), nulls }
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        let nulls = self.nulls.as_ref().map(|nulls| nulls.slice(start, rows));
        Self { values: map_buffer!(&self.values, buffer => buffer.slice(start, rows)), nulls }
    }

    /// The rows where a boolean is true.
    pub fn true_rows(&self) -> Vec<u32> {
        let mut mask: Vec<u8> = self.ints().iter().map(|&value| value as u8).collect();
        self.mask_nulls(&mut mask);
        crate::simd::set_rows(&mask)
    }

    /// Zeroes the byte of each NULL row.
    pub fn mask_nulls(&self, mask: &mut [u8]) {
        self.null_rows().for_each(|row| mask[row] = 0);
    }

    pub fn null_rows(&self) -> impl Iterator<Item = usize> + use<> {
        let rows: Vec<usize> =
            self.nulls.as_ref().map_or_else(Vec::new, |nulls| (!nulls.inner()).set_indices().collect());
        rows.into_iter()
    }
}

impl Batch {
    pub fn take(&self, rows: &[u32]) -> Self {
        Self { rows: rows.len(), columns: self.columns.iter().map(|column| column.take(rows)).collect() }
    }

    /// As `take`, for rows that rise strictly: keeping them all costs nothing.
    pub fn keep(self, rows: &[u32]) -> Self {
        if rows.len() == self.rows { self } else { self.take(rows) }
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        Self { rows, columns: self.columns.iter().map(|column| column.slice(start, rows)).collect() }
    }

    pub fn select(&self, positions: &[usize]) -> Self {
        Self { rows: self.rows, columns: positions.iter().map(|&position| self.columns[position].clone()).collect() }
    }

    /// Cuts a run of any length into batches.
    pub fn split(&self) -> impl Iterator<Item = Self> {
        const ROWS: usize = MAX_BATCH_ROWS / 2;
        (0..self.rows).step_by(ROWS).map(|start| self.slice(start, ROWS.min(self.rows - start)))
    }
}
