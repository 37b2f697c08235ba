//! The values that a column can hold, as a function of an index.
//! Columns of one type and spread share their values, so joins match and literals hit.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use staffa_common::text::format_value;
use staffa_common::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_common::{DataType, Value};

/// 2030-01-01.
const FIRST_DAY: i128 = 21_915;
/// Literals also take this many indexes that no row has.
const ABSENT_VALUES: u32 = 2;
const WORDS: [&str; 12] = ["a", "", "A", "ab", "a b", "é", "it's", "100%", "a_b", "NULL", "日本", "ab "];

pub const KEY_TYPES: [DataType; 13] = [
    DataType::Boolean,
    DataType::TinyInt,
    DataType::SmallInt,
    DataType::Int,
    DataType::BigInt,
    DataType::LargeInt,
    DataType::Decimal { precision: 9, scale: 2 },
    DataType::Decimal { precision: 18, scale: 4 },
    DataType::Decimal { precision: 38, scale: 10 },
    DataType::Char(8),
    DataType::Varchar(64),
    DataType::Date,
    DataType::DateTime,
];
pub const VALUE_TYPES: [DataType; 5] =
    [DataType::Float, DataType::Double, DataType::STRING, DataType::Varbinary(16), DataType::Json];

#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// Neighbouring values around zero; short strings.
    Dense,
    /// Far apart; long strings that differ late.
    Sparse,
    /// The ends of the type's range, then anything in it.
    Extreme,
}

/// Which types can be compared with each other.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Boolean,
    Exact,
    Float,
    Text,
    Binary,
    Temporal,
}

#[derive(Clone, Copy)]
pub struct Domain {
    pub data_type: DataType,
    pub spread: Spread,
    /// Rows use the indexes below this.
    pub size: u32,
}

pub fn pick<T: Clone>(random: &mut StdRng, choices: &[T]) -> T {
    choices.choose(random).unwrap().clone()
}

pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Domain {
    pub const fn dense(data_type: DataType, size: u32) -> Self {
        Self { data_type, spread: Spread::Dense, size }
    }

    pub fn random(random: &mut StdRng, data_type: DataType) -> Self {
        let spread = pick(random, &[Spread::Dense, Spread::Dense, Spread::Dense, Spread::Sparse, Spread::Extreme]);
        let size = pick(random, &[1, 2, 5, 12, 12, 40, 250, 300, 2000, 20_000]);
        match data_type {
            DataType::Boolean => Self::dense(data_type, size.min(2)),
            DataType::Char(_) => Self::dense(data_type, size),
            _ => Self { data_type, spread, size },
        }
    }

    pub fn class(self) -> Class {
        match self.data_type {
            DataType::Boolean => Class::Boolean,
            DataType::Varbinary(_) => Class::Binary,
            other if other.is_float() => Class::Float,
            other if other.is_text() => Class::Text,
            other if other.is_temporal() => Class::Temporal,
            _ => Class::Exact,
        }
    }

    /// The value as a load spells it.
    pub fn text(self, index: u32) -> String {
        match self.data_type {
            DataType::Boolean => (index % 2).to_string(),
            DataType::Json => format!("[{index}]"),
            DataType::Varbinary(_) => format!("{index:04x}"),
            DataType::Float | DataType::Double => self.float(index),
            DataType::Char(length) | DataType::Varchar(length) => self.string(index, length),
            other => format_value(&Value::Int(self.integer(index)), other),
        }
    }

    fn integer(self, index: u32) -> i128 {
        let (least, greatest) = self.data_type.integer_range().unwrap();
        let (day, second) = (i128::from(MICROS_PER_DAY), i128::from(MICROS_PER_SECOND));
        let (origin, step) = match (self.spread, self.data_type) {
            (Spread::Extreme, _) => {
                let ends = [greatest, least, 0, greatest - 1, least + 1, -1];
                let anything = || StdRng::seed_from_u64(index.into()).random_range(least..=greatest);
                return ends.get(index as usize).copied().unwrap_or_else(anything);
            }
            (Spread::Dense, DataType::Date) => (FIRST_DAY, 1),
            (Spread::Sparse, DataType::Date) => (-400, 37),
            (Spread::Dense, DataType::DateTime) => (FIRST_DAY * day, day / 4),
            (Spread::Sparse, DataType::DateTime) => (0, 7001 * second + 3),
            (Spread::Dense, other) => (0, (10i128.pow(other.scale().into()) / 4).max(1)),
            (Spread::Sparse, _) => (0, (greatest / 20_000).clamp(3, 1_000_000_007)),
        };
        (origin + (i128::from(index) - 3) * step).clamp(least, greatest)
    }

    /// Dense floats add up exactly and sparse ones are positive, so a sum's order moves only its last digits.
    fn float(self, index: u32) -> String {
        let largest = if self.data_type == DataType::Float { 38 } else { 308 };
        match self.spread {
            Spread::Dense => ((f64::from(index) - 3.0) / 4.0).to_string(),
            Spread::Sparse => format!("{}.{}1", index / 10, index % 10),
            Spread::Extreme => {
                let exponent = if index < 2 { largest } else { (index * 37 % (2 * largest) as u32) as i32 - largest };
                format!("{}1.5e{exponent}", if index.is_multiple_of(2) { "" } else { "-" })
            }
        }
    }

    fn string(self, index: u32, longest: u32) -> String {
        let word = WORDS[index as usize % WORDS.len()];
        match self.spread {
            Spread::Dense if (index as usize) < WORDS.len() => word.into(),
            Spread::Dense => format!("k{index:05}"),
            Spread::Sparse => format!("https://example.com/items/{index:06}/{word}"),
            Spread::Extreme => {
                let padding = [0, 3, 11, 12, 40, 300][index as usize % 6].min(longest - 20);
                format!(
                    "{}{word}{}{}",
                    "z".repeat(padding as usize),
                    ["\u{10FFFF}", "", "~"][index as usize / 6 % 3],
                    index / 36
                )
            }
        }
    }

    /// The value as a statement spells it.
    pub fn literal(self, index: u32) -> String {
        let text = self.text(index);
        match self.class() {
            Class::Boolean => (text == "1").to_string(),
            Class::Float if self.spread == Spread::Extreme => format!("CAST('{text}' AS {})", self.data_type),
            Class::Exact | Class::Float => text,
            Class::Text | Class::Temporal => quote(&text),
            Class::Binary => format!("x'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>()),
        }
    }

    pub fn random_index(self, random: &mut StdRng) -> u32 {
        // Skewed columns hold mostly their first values.
        let end = if random.random_ratio(1, 4) { self.size.min(4) } else { self.size + ABSENT_VALUES };
        random.random_range(0..end)
    }

    /// A bound on the size of an exact number, literals included.
    pub fn magnitude(self) -> f64 {
        if self.class() != Class::Exact {
            return 0.0;
        }
        let size_at = |index| (self.integer(index) as f64).abs() / 10f64.powi(self.data_type.scale().into());
        size_at(0).max(size_at(self.size + ABSENT_VALUES))
    }
}
