//! PERCENTILE: how often each value occurs. With too many distinct values, it drops as few low bits as it must.
//!
//! Values are rounded to odd: the lowest kept bit is set if any dropped bit was. Rounding that way twice is the same
//! as rounding once, and a union never has fewer values than its parts, so the order of unions cannot show.

use foldhash::HashMap;

use super::form::{HISTOGRAM, LONE_VALUE, take_varint, take_word, unreadable, write_varint};
use super::write_item;
use crate::{DataType, Result};

pub const MAX_VALUES: usize = 4096;
/// What is then left, a sign and an exponent, has only `MAX_VALUES` values.
const MAX_DROPPED_BITS: u8 = 52;
const SIGN: u64 = 1 << 63;

/// The item for a value. There is none for NaN or an infinity.
#[inline]
pub fn item(value: f64) -> Option<u64> {
    // Adding zero makes the two zeros one.
    value.is_finite().then(|| (value + 0.0).to_bits())
}

/// An integer that sorts as the float with these bits does.
#[inline]
fn rank(bits: u64) -> i64 {
    if bits & SIGN == 0 { bits as i64 } else { -((bits & !SIGN) as i64) }
}

fn bits_of(rank: i64) -> u64 {
    rank.unsigned_abs() | (rank as u64 & SIGN)
}

#[inline]
fn round_to_odd(bits: u64, dropped_bits: u8) -> u64 {
    let mask = (1 << dropped_bits) - 1;
    (bits | ((bits & mask) + mask)) & !mask
}

/// The value below which `fraction` of the values lie, or `None` if there are none.
/// Each value stands at the middle of its share, as in a t-digest, and the result is interpolated between two.
pub fn quantile(sketch: &[u8], fraction: f64) -> Result<Option<f64>> {
    let stored = Stored::read(sketch).ok_or_else(|| unreadable(DataType::Percentile, sketch))?;
    let last = stored.counts.iter().map(|&(_, count)| count as f64).sum::<f64>() - 1.0;
    if last < 0.0 {
        return Ok(None);
    }
    let value_at = |place: f64| {
        let mut passed = 0.0;
        let found = stored.counts.iter().find(|&&(_, count)| {
            passed += count as f64;
            passed > place
        });
        f64::from_bits(bits_of(match found {
            _ if place <= 0.0 => stored.least,
            Some(&(bits, _)) if place < last => rank(bits).min(stored.greatest).max(stored.least),
            _ => stored.greatest,
        }))
    };
    let place = (fraction * (last + 1.0) - 0.5).clamp(0.0, last);
    let (below, above, share) = (value_at(place.floor()), value_at(place.ceil()), place.fract());
    Ok(Some(if below == above { below } else { below * (1.0 - share) + above * share }))
}

struct Stored {
    dropped_bits: u8,
    /// The ranks of the extremes, which are never rounded.
    least: i64,
    greatest: i64,
    /// In rising order.
    counts: Vec<(u64, u64)>,
}

impl Stored {
    fn read(sketch: &[u8]) -> Option<Self> {
        let (dropped_bits, zero_bits, mut body) = match *sketch {
            [LONE_VALUE] => return Some(Self { dropped_bits: 0, least: i64::MAX, greatest: i64::MIN, counts: vec![] }),
            [LONE_VALUE, ref body @ ..] => {
                let bits = u64::from_le_bytes(body.try_into().ok()?);
                return Some(Self {
                    dropped_bits: 0,
                    least: rank(bits),
                    greatest: rank(bits),
                    counts: vec![(bits, 1)],
                });
            }
            [HISTOGRAM, dropped_bits @ ..=MAX_DROPPED_BITS, zero_bits @ ..64, ref body @ ..] => {
                (dropped_bits, zero_bits, body)
            }
            _ => return None,
        };
        let (least, greatest) = (take_word(&mut body)? as i64, take_word(&mut body)? as i64);
        let (mut counts, mut last) = (Vec::new(), rank(round_to_odd(bits_of(least), dropped_bits)));
        while !body.is_empty() {
            last = last.checked_add_unsigned(take_varint(&mut body)? << zero_bits)?;
            counts.push((bits_of(last), take_varint(&mut body)?));
        }
        Some(Self { dropped_bits, least, greatest, counts })
    }
}

/// A sketch in the making.
#[derive(Clone)]
pub struct Histogram {
    dropped_bits: u8,
    least: i64,
    greatest: i64,
    counts: HashMap<u64, u64>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { dropped_bits: 0, least: i64::MAX, greatest: i64::MIN, counts: HashMap::default() }
    }
}

impl Histogram {
    #[inline(always)]
    pub(super) fn insert(&mut self, bits: u64) {
        (self.least, self.greatest) = (self.least.min(rank(bits)), self.greatest.max(rank(bits)));
        self.add(bits, 1);
    }

    #[inline(always)]
    fn add(&mut self, bits: u64, count: u64) {
        let total = self.counts.entry(round_to_odd(bits, self.dropped_bits)).or_default();
        *total = total.saturating_add(count);
        if self.counts.len() > MAX_VALUES {
            self.coarsen();
        }
    }

    #[inline(never)]
    fn coarsen(&mut self) {
        let mut values: Vec<u64> = self.counts.keys().copied().collect();
        values.sort_unstable();
        let fits = |&bits: &u8| {
            values.chunk_by(|&left, &right| round_to_odd(left, bits) == round_to_odd(right, bits)).count() <= MAX_VALUES
        };
        self.drop_bits((self.dropped_bits + 1..MAX_DROPPED_BITS).find(fits).unwrap_or(MAX_DROPPED_BITS));
    }

    fn drop_bits(&mut self, dropped_bits: u8) {
        if dropped_bits > self.dropped_bits {
            self.dropped_bits = dropped_bits;
            self.counts.drain().collect::<Vec<_>>().into_iter().for_each(|(bits, count)| self.add(bits, count));
        }
    }

    fn add_all(&mut self, dropped_bits: u8, (least, greatest): (i64, i64), counts: impl Iterator<Item = (u64, u64)>) {
        (self.least, self.greatest) = (self.least.min(least), self.greatest.max(greatest));
        self.drop_bits(dropped_bits);
        counts.for_each(|(bits, count)| self.add(bits, count));
    }

    pub(super) fn merge(&mut self, sketch: &[u8]) -> Option<()> {
        let Stored { dropped_bits, least, greatest, counts } = Stored::read(sketch)?;
        self.add_all(dropped_bits, (least, greatest), counts.into_iter());
        Some(())
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        let counts = other.counts.iter().map(|(&bits, &count)| (bits, count));
        self.add_all(other.dropped_bits, (other.least, other.greatest), counts);
    }

    pub(super) fn write(&self, bytes: &mut Vec<u8>) {
        let mut counts: Vec<(i64, u64)> = self.counts.iter().map(|(&bits, &count)| (rank(bits), count)).collect();
        counts.sort_unstable();
        let mut last = match counts[..] {
            [] | [(_, 1)] => {
                return write_item(DataType::Percentile, counts.first().map(|only| bits_of(only.0)), bytes);
            }
            [(first, _), ..] => first,
        };
        // Whole numbers end in many zero bits, which the gaps between them need not repeat.
        let zero_bits = counts.iter().fold(i64::MIN, |all, (rank, _)| all | rank).trailing_zeros() as u8;
        bytes.extend([HISTOGRAM, self.dropped_bits, zero_bits]);
        bytes.extend([self.least, self.greatest].into_iter().flat_map(i64::to_le_bytes));
        for (rank, count) in counts {
            write_varint(rank.abs_diff(std::mem::replace(&mut last, rank)) >> zero_bits, bytes);
            write_varint(count, bytes);
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + 20 * self.counts.capacity()
    }
}
