//! Packs key columns into as few bits as their shapes allow, and unpacks them again.

use std::borrow::Cow;
use std::hint::select_unpredictable;
use std::sync::Arc;

use staffa_common::Result;
use staffa_segment::{Dictionary, join_halves, ordered_to_float};

use super::interner::{ABSENT, Interner};
use crate::memory::MemoryBudget;
use crate::vector::{Kind, Shape, Values, Vector, nulls_where};

/// Dictionaries of up to this many entries in all are interned at the start, which makes the key's range known.
const SMALL_TEXT_ENTRIES: usize = 1 << 14;

/// Encoded keys: one vector for each 64-bit word.
pub type Words = Vec<Vec<u64>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Group,
    /// Keys of another column will be looked up. With `null_is_key`, NULL finds NULL.
    Join {
        null_is_key: bool,
    },
}

/// Where a number of at most `max` lies in a key.
#[derive(Clone, Copy)]
struct Field {
    word: usize,
    shift: u32,
    max: u64,
}

enum Coding {
    Int {
        min: i64,
    },
    Float,
    Wide {
        high: Field,
    },
    /// The column has one dictionary with no repeats, so its codes already are ids.
    Codes(Arc<Dictionary>),
    Interned(Interner),
}

struct KeyColumn {
    coding: Coding,
    value: Field,
    null_flag: Option<Field>,
}

pub struct KeyEncoder {
    columns: Vec<KeyColumn>,
    /// The bits taken in each word.
    used_bits: Vec<u32>,
    /// The greatest value of the first word.
    max_first_word: u64,
}

impl Field {
    fn put(self, words: &mut Words, numbers: impl Iterator<Item = u64>) {
        words[self.word].iter_mut().zip(numbers).for_each(|(word, number)| *word |= number << self.shift);
    }

    fn mask(self) -> u64 {
        u64::MAX.checked_shr(self.max.leading_zeros()).unwrap_or(0)
    }

    fn get(self, words: &[Vec<u64>]) -> impl ExactSizeIterator<Item = u64> {
        let mask = self.mask();
        words[self.word].iter().map(move |word| word >> self.shift & mask)
    }
}

impl KeyEncoder {
    pub fn new(shapes: &[&Shape], purpose: Purpose, budget: &Arc<MemoryBudget>) -> Result<Self> {
        let mut encoder = Self { columns: Vec::new(), used_bits: vec![0], max_first_word: 0 };
        for shape in shapes {
            let (coding, max) = match &shape.kind {
                Kind::Int { min, max } => (Coding::Int { min: *min }, max.abs_diff(*min)),
                Kind::Float => (Coding::Float, u64::MAX),
                Kind::Wide => (Coding::Wide { high: encoder.allot(u64::MAX) }, u64::MAX),
                Kind::Text(known) => text_coding(known.as_deref(), purpose, budget)?,
            };
            let null_is_key = shape.nullable && purpose != Purpose::Join { null_is_key: false };
            let null_flag = null_is_key.then(|| encoder.allot(1));
            let value = encoder.allot(max);
            encoder.columns.push(KeyColumn { coding, value, null_flag });
        }
        Ok(encoder)
    }

    fn allot(&mut self, max: u64) -> Field {
        let bits = u64::BITS - max.leading_zeros();
        let word = self.used_bits.iter().position(|used| used + bits <= u64::BITS).unwrap_or_else(|| {
            self.used_bits.push(0);
            self.used_bits.len() - 1
        });
        let field = Field { word, shift: self.used_bits[word] % u64::BITS, max };
        self.used_bits[word] += bits;
        if word == 0 {
            self.max_first_word |= max << field.shift;
        }
        field
    }

    pub fn words(&self) -> usize {
        self.used_bits.len()
    }

    /// A bound on every key, if each is one word.
    pub fn domain(&self) -> Option<u64> {
        self.max_first_word.checked_add(1).filter(|_| self.words() == 1)
    }

    /// Whether the key is one text column, whose ids count up from 0 however wide their field is.
    pub fn is_dense(&self) -> bool {
        matches!(self.columns[..], [KeyColumn { coding: Coding::Interned(_), .. }])
    }

    /// Encodes rows of the shapes that this encoder was made for.
    pub fn encode(&self, vectors: &[&Vector], rows: usize) -> Result<Words> {
        self.encode_or_probe(vectors, rows, None)
    }

    /// Encodes rows of any shape, and zeroes the byte in `mask` of each that cannot equal an encoded row.
    pub fn probe(&self, vectors: &[&Vector], mask: &mut [u8]) -> Result<Words> {
        self.encode_or_probe(vectors, mask.len(), Some(mask))
    }

    fn encode_or_probe(&self, vectors: &[&Vector], rows: usize, mut mask: Option<&mut [u8]>) -> Result<Words> {
        let mut words = vec![vec![0; rows]; self.words()];
        for (column, vector) in self.columns.iter().zip(vectors) {
            let null_rows: Vec<usize> = vector.null_rows().collect();
            let mut fits = mask.is_some().then(|| vec![1u8; rows]);
            column.put_values(vector, &mut words, fits.as_deref_mut())?;
            let high = if let Coding::Wide { high } = column.coding { Some(high) } else { None };
            for field in [column.value].into_iter().chain(high) {
                null_rows.iter().for_each(|&row| words[field.word][row] &= !(field.mask() << field.shift));
            }
            if let Some(flag) = column.null_flag {
                null_rows.iter().for_each(|&row| words[flag.word][row] |= 1 << flag.shift);
            }
            if let Some((mask, mut fits)) = mask.as_deref_mut().zip(fits) {
                null_rows.iter().for_each(|&row| fits[row] = column.null_flag.is_some().into());
                mask.iter_mut().zip(fits).for_each(|(keep, fits)| *keep &= fits);
            }
        }
        Ok(words)
    }

    /// The kinds of the vectors that `decode` gives. Nothing may be encoded afterwards.
    pub fn decoded_kind(&self, column: usize, encoded: &Kind) -> Kind {
        match &self.columns[column].coding {
            Coding::Interned(interner) => Kind::Text(Some([interner.dictionary()].into())),
            _ => encoded.clone(),
        }
    }

    pub fn decode(&self, column: usize, words: &[Vec<u64>]) -> Vector {
        let KeyColumn { coding, value, null_flag } = &self.columns[column];
        let numbers = value.get(words);
        let values = match coding {
            Coding::Int { min } => Values::Int(numbers.map(|number| min.wrapping_add(number as i64)).collect()),
            Coding::Float => Values::Float(numbers.map(|number| ordered_to_float(number as i64)).collect()),
            Coding::Wide { high } => Values::Wide(
                high.get(words).zip(numbers).map(|(high, low)| join_halves(high as i64, low as i64)).collect(),
            ),
            Coding::Codes(dictionary) => Values::Text(numbers.map(|code| code as u32).collect(), dictionary.clone()),
            Coding::Interned(interner) => Values::Text(numbers.map(|id| id as u32).collect(), interner.dictionary()),
        };
        let nulls =
            null_flag.and_then(|flag| nulls_where(words[0].len(), |row| words[flag.word][row] >> flag.shift & 1 == 0));
        Vector { values, nulls }
    }
}

impl KeyColumn {
    /// With `fits`, values may lie outside the field. They are marked there and stored as its greatest number.
    fn put_values(&self, vector: &Vector, words: &mut Words, fits: Option<&mut [u8]>) -> Result<()> {
        let field = self.value;
        match (&self.coding, &vector.values, fits) {
            (Coding::Int { min }, Values::Int(values), fits) => {
                let numbers = values.iter().map(|value| value.wrapping_sub(*min) as u64);
                match fits {
                    Some(fits) => put_probed(field, words, numbers, fits),
                    None => field.put(words, numbers),
                }
            }
            (Coding::Int { min }, _, fits) => {
                let values = vector.wides();
                let narrow =
                    |value: &i128| u64::try_from(value.checked_sub((*min).into())?).ok().filter(|n| *n <= field.max);
                fits.into_iter()
                    .flatten()
                    .zip(&values)
                    .for_each(|(fits, value)| *fits = narrow(value).is_some().into());
                field.put(words, values.iter().map(|value| narrow(value).unwrap_or(0)));
            }
            (Coding::Float, ..) => field.put(words, vector.ordered().iter().map(|&value| value as u64)),
            (Coding::Wide { high }, ..) => {
                let values = vector.wides();
                high.put(words, values.iter().map(|value| (value >> 64) as u64));
                field.put(words, values.iter().map(|&value| value as u64));
            }
            (Coding::Codes(_), ..) => field.put(words, vector.text().0.iter().map(|&code| code.into())),
            (Coding::Interned(interner), _, fits) => {
                let (codes, dictionary) = vector.text();
                let mut codes = Cow::from(codes);
                // The slots of NULLs may hold any number of strings, which no key needs.
                if let Some(nulls) = vector.nulls.as_ref().filter(|nulls| nulls.null_count() > 0) {
                    let filler = nulls.valid_indices().next().map_or(codes[0], |row| codes[row]);
                    let filled =
                        codes.iter().zip(nulls).map(|(&code, is_valid)| select_unpredictable(is_valid, code, filler));
                    codes = filled.collect();
                }
                let ids = interner.ids(&codes, dictionary, fits.is_none())?;
                // The slot of a NULL may name a string that was not interned at the start.
                let numbers = ids.iter().map(|&id| u64::from(id));
                match fits {
                    Some(fits) => put_probed(field, words, numbers, fits),
                    None => field.put(words, numbers.map(|number| number.min(field.max))),
                }
            }
        }
        Ok(())
    }
}

fn put_probed(field: Field, words: &mut Words, numbers: impl Iterator<Item = u64> + Clone, fits: &mut [u8]) {
    fits.iter_mut().zip(numbers.clone()).for_each(|(fits, number)| *fits = (number <= field.max).into());
    field.put(words, numbers.map(|number| number.min(field.max)));
}

/// A text column's coding and its greatest id.
fn text_coding(
    known: Option<&[Arc<Dictionary>]>,
    purpose: Purpose,
    budget: &Arc<MemoryBudget>,
) -> Result<(Coding, u64)> {
    if let (Some([only]), Purpose::Group) = (known, purpose)
        && only.is_distinct()
    {
        return Ok((Coding::Codes(only.clone()), only.entries().saturating_sub(1) as u64));
    }
    let interner = Interner::new(budget);
    let entries = |known: &&[Arc<Dictionary>]| known.iter().map(|dictionary| dictionary.entries()).sum::<usize>();
    let Some(small) = known.filter(|known| entries(known) <= SMALL_TEXT_ENTRIES) else {
        return Ok((Coding::Interned(interner), (ABSENT - 1).into()));
    };
    for dictionary in small {
        interner.ids(&(0..dictionary.entries() as u32).collect::<Vec<_>>(), dictionary, true)?;
    }
    let max = interner.id_bound().saturating_sub(1).into();
    Ok((Coding::Interned(interner), max))
}
