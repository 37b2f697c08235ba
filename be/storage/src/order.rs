//! Orders rows by some of their columns, with NULL first.
//!
//! Every column becomes one or more digits: unsigned integers, as narrow as its range allows, that order as its values
//! do. A string's digit is its rank. Digits are packed with the row number into a machine word, so a plain sort of
//! words is a stable sort of rows. A key too wide for one word takes several passes, from its last digits to its first.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType as ArrowType, Float32Type, Float64Type};
use foldhash::HashMap;
use staffa_common::value::{byte_views, map_integers};
use staffa_segment::float_to_ordered;

pub(crate) struct SortKey {
    rows: usize,
    /// The most significant first. A column with one value has none.
    digits: Vec<Digit>,
}

struct Digit {
    values: Vec<u64>,
    bits: u32,
}

impl SortKey {
    pub fn new<'a>(rows: usize, columns: impl IntoIterator<Item = &'a ArrayRef>) -> Self {
        let mut key = Self { rows, digits: Vec::new() };
        columns.into_iter().filter(|_| rows > 1).for_each(|column| key.add_column(column));
        key
    }

    pub fn compare(&self, left: u32, right: u32) -> Ordering {
        let mut orderings =
            self.digits.iter().map(|digit| digit.values[left as usize].cmp(&digit.values[right as usize]));
        orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// The rows in key order, ties in their own order. `None` if they are in order already.
    pub fn order(&self) -> Option<Vec<u32>> {
        if self.digits.is_empty() || (1..self.rows as u32).all(|row| self.compare(row - 1, row).is_le()) {
            return None;
        }
        let row_bits = bits_of(self.rows as u64 - 1);
        let mut order: Vec<u32> = (0..self.rows as u32).collect();
        let mut digits = &self.digits[..];
        while !digits.is_empty() {
            let (mut first, mut bits) = (digits.len(), row_bits);
            while first > 0 && bits + digits[first - 1].bits <= u128::BITS {
                first -= 1;
                bits += digits[first].bits;
            }
            macro_rules! sort_as {
                ($word:ty) => {{
                    let mut words: Vec<$word> = vec![0; self.rows];
                    for digit in &digits[first..] {
                        for (word, &row) in words.iter_mut().zip(&order) {
                            *word = *word << digit.bits | digit.values[row as usize] as $word;
                        }
                    }
                    words.iter_mut().zip(0..).for_each(|(word, place): (_, $word)| *word = *word << row_bits | place);
                    words.sort_unstable();
                    words.iter().map(|word| order[(word & ((1 << row_bits) - 1)) as usize]).collect()
                }};
            }
            order = if bits <= u64::BITS { sort_as!(u64) } else { sort_as!(u128) };
            digits = &digits[..first];
        }
        Some(order)
    }

    fn add_column(&mut self, column: &ArrayRef) {
        if let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) {
            self.digits.push(Digit { values: nulls.iter().map(u64::from).collect(), bits: 1 });
        }
        let unsigned = |value: i64| (value ^ i64::MIN) as u64;
        let float = |value: f64| unsigned(float_to_ordered(value));
        let values = match column.data_type() {
            ArrowType::Utf8View | ArrowType::BinaryView => ranks(column),
            ArrowType::Float32 => {
                column.as_primitive::<Float32Type>().values().iter().map(|&v| float(v.into())).collect()
            }
            ArrowType::Float64 => column.as_primitive::<Float64Type>().values().iter().map(|&v| float(v)).collect(),
            _ => {
                let mut is_wide = false;
                let narrow = map_integers(column, |value| {
                    is_wide |= value != i128::from(value as i64);
                    unsigned(value as i64)
                });
                if is_wide {
                    self.add_digit(column, map_integers(column, |value| unsigned((value >> 64) as i64)));
                    map_integers(column, |value| value as u64)
                } else {
                    narrow
                }
            }
        };
        self.add_digit(column, values);
    }

    fn add_digit(&mut self, column: &ArrayRef, mut values: Vec<u64>) {
        if let Some(nulls) = column.nulls() {
            // What lies under a NULL is arbitrary. A real value in its place widens nothing.
            let filler = nulls.valid_indices().next().map_or(0, |row| values[row]);
            (!nulls.inner()).set_indices().for_each(|row| values[row] = filler);
        }
        let (least, greatest) = values.iter().fold((u64::MAX, 0), |(low, high), &v| (low.min(v), high.max(v)));
        if least < greatest {
            values.iter_mut().for_each(|value| *value -= least);
            self.digits.push(Digit { values, bits: bits_of(greatest - least) });
        }
    }
}

fn bits_of(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

fn ranks(column: &ArrayRef) -> Vec<u64> {
    let strings = byte_views(column);
    let (mut codes, mut distinct) = (HashMap::default(), Vec::new());
    let mut code_of = |bytes| {
        *codes.entry(bytes).or_insert_with(|| {
            distinct.push((prefix(bytes), bytes, distinct.len()));
            distinct.len() as u64 - 1
        })
    };
    let mut values: Vec<u64> = strings.iter().map(|bytes| code_of(bytes.unwrap_or_default())).collect();
    distinct.sort_unstable();
    let mut rank_of = vec![0; distinct.len()];
    distinct.iter().zip(0..).for_each(|(&(_, _, code), rank)| rank_of[code] = rank);
    values.iter_mut().for_each(|value| *value = rank_of[*value as usize]);
    values
}

/// Settles most comparisons without a visit to the string.
fn prefix(bytes: &[u8]) -> u64 {
    let (mut word, length) = ([0; 8], bytes.len().min(8));
    word[..length].copy_from_slice(&bytes[..length]);
    u64::from_be_bytes(word)
}
