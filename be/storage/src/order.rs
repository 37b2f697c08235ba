//! Orders rows by some of their columns, with NULL first.
//!
//! Every column becomes one or more digits: unsigned integers, as narrow as its range allows, that order as its values
//! do. A string's digit is its rank. Digits are packed with the row number into a machine word, so a plain sort of
//! words is a stable sort of rows. A key too wide for one word takes several passes, from its last digits to its first.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN};
use arrow::datatypes::{DataType as ArrowType, Float32Type, Float64Type};
use foldhash::HashMap;
use staffa_common::value::{byte_views, map_integers};
use staffa_segment::float_to_ordered;

const RUN_ROWS: usize = 64;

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
                    // The stable sort merges runs that are in order already, and is slower without them.
                    let falls = words.iter().zip(&words[1..]).filter(|(left, right)| left > right).count();
                    if falls < self.rows / RUN_ROWS {
                        words.sort()
                    } else {
                        words.sort_unstable()
                    }
                    words.iter().map(|word| order[(word & ((1 << row_bits) - 1)) as usize]).collect()
                }};
            }
            order = if bits <= u64::BITS { sort_as!(u64) } else { sort_as!(u128) };
            digits = &digits[..first];
        }
        Some(order)
    }

    /// Cuts `order`, which lists rows in key order, wherever the key changes.
    pub fn ties<'a>(&self, order: &'a [u32]) -> Vec<&'a [u32]> {
        let mut differs = vec![false; order.len()];
        for Digit { values, .. } in &self.digits {
            let mut last = values[order[0] as usize];
            for (differs, &row) in differs.iter_mut().zip(order) {
                *differs |= std::mem::replace(&mut last, values[row as usize]) != last;
            }
        }
        // With no branch, which would be taken at random.
        let (mut starts, mut count) = (vec![0u32; order.len() + 1], 1);
        for (place, differs) in (0..).zip(differs) {
            starts[count] = place;
            count += usize::from(differs);
        }
        starts.truncate(count);
        starts.extend((!order.is_empty()).then_some(order.len() as u32));
        starts.windows(2).map(|pair| &order[pair[0] as usize..pair[1] as usize]).collect()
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
    let (mut short, mut long, mut distinct) = (HashMap::default(), HashMap::default(), Vec::new());
    let code_of = |(row, &view): (usize, &u128)| {
        let add = || {
            distinct.push((prefix(strings.value(row)), strings.value(row), distinct.len()));
            distinct.len() as u64 - 1
        };
        // Short text is all in its view, which is quicker to hash.
        match view as u32 <= MAX_INLINE_VIEW_LEN {
            true => *short.entry(view).or_insert_with(add),
            false => *long.entry(strings.value(row)).or_insert_with(add),
        }
    };
    let mut values: Vec<u64> = strings.views().iter().enumerate().map(code_of).collect();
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
