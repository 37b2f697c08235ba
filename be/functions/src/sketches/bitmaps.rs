//! Functions that read, combine and cut bitmaps.

use std::io::Write;
use std::ops::Range;

use arrow::array::ArrayRef;
use base64::prelude::{BASE64_STANDARD, Engine};
use roaring::RoaringTreemap as Set;
use staffa_common::DataType::{BigInt, Bitmap, Boolean, LargeInt};
use staffa_common::sketch::bitmap;
use staffa_common::{DataType, Result};

use super::exchange::{export, import};
use crate::bind::{Bound, Call, Function, MANY, function};
use crate::coercion::BINARY;
use crate::input::{Binaries, Input, check_length};

type Operation = fn(&mut Set, &Set);
const AND: Operation = |left, right| *left &= right;
const OR: Operation = |left, right| *left |= right;
const XOR: Operation = |left, right| *left ^= right;
const AND_NOT: Operation = |left, right| *left -= right;

pub static FUNCTIONS: &[Function] = &[
    function(&["bitmap_and"], 2..=MANY, |call| combine(call, AND)),
    function(&["bitmap_or"], 2..=MANY, |call| combine(call, OR)),
    function(&["bitmap_xor"], 2..=MANY, |call| combine(call, XOR)),
    function(&["bitmap_andnot", "bitmap_and_not", "bitmap_not"], 2..=2, |call| combine(call, AND_NOT)),
    function(&["bitmap_and_count"], 2..=MANY, |call| count_combined(call, AND)),
    function(&["bitmap_or_count"], 2..=MANY, |call| count_combined(call, OR)),
    function(&["bitmap_xor_count"], 2..=MANY, |call| count_combined(call, XOR)),
    function(&["bitmap_andnot_count", "bitmap_and_not_count"], 2..=2, |call| count_combined(call, AND_NOT)),
    function(&["bitmap_has_any"], 2..=2, |call| relate(call, |left, right| !left.is_disjoint(right))),
    function(&["bitmap_has_all"], 2..=2, |call| relate(call, Set::is_superset)),
    function(&["bitmap_contains"], 2..=2, |call| {
        call.strict(&[Bitmap, LargeInt], Boolean, |input| {
            let (mut sets, members) = (Sets::of(input, 0), input.unscaled(1));
            input.each(|row| {
                let set = sets.at(row)?;
                Ok(Some(u64::try_from(members.at(row)).is_ok_and(|member| set.contains(member))))
            })
        })
    }),
    function(&["bitmap_min"], 1..=1, |call| extreme(call, Set::min)),
    function(&["bitmap_max"], 1..=1, |call| extreme(call, Set::max)),
    function(&["bitmap_remove"], 2..=2, |call| {
        call.strict(&[Bitmap, LargeInt], Bitmap, |input| {
            let (mut sets, members) = (Sets::of(input, 0), input.unscaled(1));
            build_bitmaps(input, |row| {
                let mut set = sets.at(row)?.clone();
                u64::try_from(members.at(row)).into_iter().for_each(|member| _ = set.remove(member));
                Ok(Some(set))
            })
        })
    }),
    function(&["sub_bitmap"], 3..=3, |call| {
        subset(call, |set, offset, length| {
            let start = if offset < 0 { offset + i128::from(set.len()) } else { offset };
            if start < 0 { 0..0 } else { start..start.saturating_add(length) }
        })
    }),
    function(&["bitmap_subset_in_range"], 3..=3, |call| {
        subset(call, |set, start, end| members_below(set, start)..members_below(set, end))
    }),
    function(&["bitmap_subset_limit"], 3..=3, |call| {
        subset(call, |set, start, limit| {
            let (first, end) = (members_below(set, start), members_below(set, start.max(0).saturating_add(1)));
            if limit < 0 { end + limit..end } else { first..first.saturating_add(limit) }
        })
    }),
    function(&["bitmap_to_string"], 1..=1, |call| {
        write_each(call, DataType::STRING, |set, text| {
            for member in set {
                let separator = if text.is_empty() { "" } else { "," };
                write!(text, "{separator}{member}")?;
                check_length(text.len())?;
            }
            Ok(())
        })
    }),
    function(&["bitmap_from_string"], 1..=1, |call| {
        read_each(call, |text| {
            let parts = str::from_utf8(text).ok().map(|text| text.split(',').map(str::trim));
            Ok(parts
                .and_then(|parts| parts.filter(|part| !part.is_empty()).map(|part| part.parse::<u64>().ok()).collect()))
        })
    }),
    function(&["bitmap_to_binary"], 1..=1, |call| write_each(call, BINARY, export)),
    function(&["bitmap_from_binary"], 1..=1, |call| read_each(call, import)),
    function(&["bitmap_to_base64"], 1..=1, |call| {
        write_each(call, DataType::STRING, |set, text| {
            let mut bytes = Vec::new();
            export(set, &mut bytes).map(|()| text.extend(BASE64_STANDARD.encode(bytes).into_bytes()))
        })
    }),
    function(&["base64_to_bitmap", "bitmap_from_base64"], 1..=1, |call| {
        read_each(call, |text| BASE64_STANDARD.decode(text).map_or(Ok(None), |bytes| import(&bytes)))
    }),
];

/// A bitmap argument. One that row after row repeats, as a constant or a joined value does, is decoded once.
struct Sets {
    stored: Binaries,
    last: Option<(*const [u8], Set)>,
}

impl Sets {
    fn of(input: &Input, index: usize) -> Self {
        Self { stored: input.binaries(index), last: None }
    }

    fn at(&mut self, row: usize) -> Result<&Set> {
        let stored = self.stored.at(row);
        self.last.take_if(|(known, _)| !std::ptr::eq(*known, stored));
        Ok(match &mut self.last {
            Some((_, set)) => set,
            unknown => &unknown.insert((stored, bitmap::read(stored)?)).1,
        })
    }
}

fn build_bitmaps(input: &Input, mut make: impl FnMut(usize) -> Result<Option<Set>>) -> Result<ArrayRef> {
    input.build(|row, bytes| Ok(make(row)?.map(|set| bitmap::write(&set, bytes)).is_some()))
}

/// Gives a row's arguments combined from left to right, or `None` if one is NULL.
fn combiner(input: &Input, operation: Operation) -> impl FnMut(usize) -> Result<Option<Set>> {
    let mut arguments: Vec<Sets> = (0..input.arrays.len()).map(|index| Sets::of(input, index)).collect();
    move |row| {
        if arguments.iter().any(|sets| sets.stored.non_null(row).is_none()) {
            return Ok(None);
        }
        let mut result = arguments[0].at(row)?.clone();
        for sets in &mut arguments[1..] {
            operation(&mut result, sets.at(row)?);
        }
        Ok(Some(result))
    }
}

fn combine(call: &Call, operation: Operation) -> Result<Bound> {
    call.strict(&[Bitmap], Bitmap, move |input| build_bitmaps(input, combiner(input, operation)))
}

fn count_combined(call: &Call, operation: Operation) -> Result<Bound> {
    call.lenient(&[Bitmap], BigInt, move |input| {
        let mut combined = combiner(input, operation);
        input.each(|row| Ok(Some(combined(row)?.map_or(0, |set| set.len() as i64))))
    })
}

fn relate(call: &Call, holds: fn(&Set, &Set) -> bool) -> Result<Bound> {
    call.strict(&[Bitmap], Boolean, move |input| {
        let (mut left, mut right) = (Sets::of(input, 0), Sets::of(input, 1));
        input.each(|row| Ok(Some(holds(left.at(row)?, right.at(row)?))))
    })
}

fn extreme(call: &Call, find: fn(&Set) -> Option<u64>) -> Result<Bound> {
    call.strict(&[Bitmap], LargeInt, move |input| {
        let mut sets = Sets::of(input, 0);
        input.each(|row| Ok(find(sets.at(row)?).map(i128::from)))
    })
}

fn members_below(set: &Set, bound: i128) -> i128 {
    if bound <= 0 { 0 } else { set.rank(u64::try_from(bound - 1).unwrap_or(u64::MAX)).into() }
}

/// The members at some places in rising order, or NULL if there are none.
fn subset(call: &Call, places: fn(&Set, i128, i128) -> Range<i128>) -> Result<Bound> {
    call.strict(&[Bitmap, LargeInt], Bitmap, move |input| {
        let (mut sets, firsts, seconds) = (Sets::of(input, 0), input.unscaled(1), input.unscaled(2));
        build_bitmaps(input, |row| {
            let set = sets.at(row)?;
            let places = places(set, firsts.at(row), seconds.at(row));
            let member_at = |place: i128| set.select(place.max(0).try_into().ok()?);
            let Some(first) = member_at(places.start).filter(|_| places.end > places.start.max(0)) else {
                return Ok(None);
            };
            let mut kept = set.clone();
            kept.remove_range(..first);
            member_at(places.end).into_iter().for_each(|end| _ = kept.remove_range(end..));
            Ok(Some(kept))
        })
    })
}

fn write_each(call: &Call, result: DataType, write: fn(&Set, &mut Vec<u8>) -> Result<()>) -> Result<Bound> {
    call.strict(&[Bitmap], result, move |input| {
        let mut sets = Sets::of(input, 0);
        input.build(|row, bytes| write(sets.at(row)?, bytes).map(|()| true))
    })
}

fn read_each(call: &Call, read: fn(&[u8]) -> Result<Option<Set>>) -> Result<Bound> {
    call.strict(&[BINARY], Bitmap, move |input| {
        let texts = input.binaries(0);
        build_bitmaps(input, |row| read(texts.at(row)))
    })
}
