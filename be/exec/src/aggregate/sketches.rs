//! The lane of `bitmap_union`, `hll_union` and `percentile_union`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BinaryViewBuilder;
use staffa_common::sketch::Union;
use staffa_common::{DataType, Result};
use staffa_functions::{float_item, integer_item};
use staffa_segment::Dictionary;

use super::lanes::{Groups, NO_TEXT};
use crate::vector::{Values, Vector};

/// What an item, or a byte of a stored sketch, is taken to add until the lane is next measured.
const BYTES_PER_ITEM: usize = 32;
const BYTES_PER_STORED_BYTE: usize = 4;

/// What rows add to a sketch, without a sketch being made of each.
pub struct Items {
    values: Vec<u64>,
    /// Which rows have an item, unless all do.
    present: Option<Vec<bool>>,
}

impl Items {
    /// `vector` holds numbers of this scale.
    pub fn of(vector: &Vector, scale: u8, sketch: DataType) -> Self {
        let narrow = |sketch| move |value: i64| integer_item(sketch, value.into(), scale);
        match (&vector.values, sketch) {
            // Each of these loops is compiled for its own type of sketch.
            (Values::Int(values), DataType::Bitmap) => Self::collect(vector, values, narrow(DataType::Bitmap)),
            (Values::Int(values), DataType::Hll) => Self::collect(vector, values, narrow(DataType::Hll)),
            (Values::Int(values), _) => Self::collect(vector, values, narrow(DataType::Percentile)),
            (Values::Wide(values), _) => Self::collect(vector, values, |value| integer_item(sketch, value, scale)),
            (Values::Float(values), _) => Self::collect(vector, values, |value| float_item(sketch, value)),
            (Values::Text(..), _) => unreachable!("text is sketched by its function, once for each distinct value"),
        }
    }

    #[inline(always)]
    fn collect<T: Copy>(vector: &Vector, numbers: &[T], item: impl Fn(T) -> Option<u64>) -> Self {
        let mut is_whole = vector.nulls.is_none();
        let values = numbers.iter().map(|&number| {
            let item = item(number);
            is_whole &= item.is_some();
            item.unwrap_or(0)
        });
        let values = values.collect();
        let is_present = |(row, &number)| vector.is_valid(row) && item(number).is_some();
        Self { values, present: (!is_whole).then(|| numbers.iter().enumerate().map(is_present).collect()) }
    }

    pub fn slice(&self, rows: Range<usize>) -> (&[u64], Option<&[bool]>) {
        (&self.values[rows.clone()], self.present.as_ref().map(|present| &present[rows]))
    }
}

#[derive(Clone)]
pub struct Sketches {
    pub data_type: DataType,
    pub unions: Vec<Union>,
    measured_bytes: usize,
    /// A guess at the growth since then.
    added_bytes: usize,
}

impl Sketches {
    pub fn new(data_type: DataType) -> Self {
        Self { data_type, unions: Vec::new(), measured_bytes: 0, added_bytes: 0 }
    }

    /// What the unions have allocated. They are measured seldom enough for that to cost little for each row.
    pub fn heap_bytes(&mut self) -> usize {
        if self.added_bytes > (self.measured_bytes / 4).max(self.unions.len() * 2 * BYTES_PER_ITEM) {
            (self.measured_bytes, self.added_bytes) = (self.unions.iter().map(Union::heap_bytes).sum(), 0);
        }
        self.measured_bytes + self.added_bytes
    }

    pub fn add_items(&mut self, groups: Groups, items: &[u64], present: Option<&[bool]>) {
        let (data_type, unions) = (self.data_type, &mut self.unions[..]);
        self.added_bytes += items.len() * BYTES_PER_ITEM;
        match (groups, present) {
            (Groups::One(_), None) => {
                let union = &mut unions[0];
                items.iter().for_each(|&item| union.insert(data_type, item));
            }
            (Groups::Each(groups), None) => {
                groups.iter().zip(items).for_each(|(&group, &item)| unions[group as usize].insert(data_type, item));
            }
            _ => {
                for (row, &item) in items.iter().enumerate() {
                    let union = &mut unions[groups.of_row(row)];
                    if present.is_none_or(|present| present[row]) {
                        union.insert(data_type, item);
                    } else if data_type != DataType::Bitmap {
                        // `to_bitmap` makes NULL of such a row, and the other two an empty sketch.
                        union.merge_empty();
                    }
                }
            }
        }
    }

    pub fn add_stored(&mut self, groups: Groups, codes: &[u32], dictionary: &Dictionary) -> Result<()> {
        for (row, &code) in codes.iter().enumerate().filter(|&(_, &code)| code != NO_TEXT) {
            let stored = dictionary.values().value(code as usize);
            self.added_bytes += stored.len() * BYTES_PER_STORED_BYTE;
            self.unions[groups.of_row(row)].merge(self.data_type, stored)?;
        }
        Ok(())
    }

    pub fn add_unions(&mut self, groups: Groups, others: &[Union]) {
        others
            .iter()
            .enumerate()
            .for_each(|(row, other)| self.unions[groups.of_row(row)].absorb(self.data_type, other));
    }

    /// The stored form of each group, with the code [`NO_TEXT`] for NULL.
    pub fn into_values(self) -> Values {
        let codes = self.unions.iter().zip(0..).map(|(union, code)| if union.is_null() { NO_TEXT } else { code });
        let (codes, mut stored, mut bytes) =
            (codes.collect(), BinaryViewBuilder::with_capacity(self.unions.len()), Vec::new());
        for mut union in self.unions {
            bytes.clear();
            union.write(self.data_type, &mut bytes);
            stored.append_value(&bytes);
        }
        Values::Text(codes, Arc::new(Dictionary::new(stored.finish(), false)))
    }
}
