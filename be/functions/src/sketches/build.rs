//! Functions that make a sketch of one value, or of none.

use arrow::array::{Array, ArrayRef, BinaryViewArray, make_view};
use arrow::buffer::NullBuffer;
use staffa_common::DataType::{Bitmap, Boolean, Double, Hll, LargeInt, Percentile};
use staffa_common::cast::decimal_to_float;
use staffa_common::sketch::{hll, percentile, write_item};
use staffa_common::text::parse_integer;
use staffa_common::value::{binary_array, byte_views, map_integers};
use staffa_common::{DataType, Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::bind::{Bound, Call, Function, function};
use crate::coercion::BINARY;
use crate::input::Input;
use crate::strings::encode::{MURMUR_SEED, murmur3};

pub static FUNCTIONS: &[Function] = &[
    function(&["to_bitmap"], 1..=1, to_bitmap),
    function(&["bitmap_hash"], 1..=1, |call| of_bytes(call, Bitmap, |bytes| murmur3(bytes, MURMUR_SEED).into())),
    function(&["bitmap_hash64"], 1..=1, |call| of_bytes(call, Bitmap, xxh3_64)),
    function(&["hll_hash"], 1..=1, |call| match call.data_type(0) {
        own if own.is_float() => of_number(call, Double, Hll),
        own if own.integer_range().is_some() => of_number(call, own, Hll),
        _ => of_bytes(call, Hll, hll::hash_bytes),
    }),
    // Doris's second argument only trades accuracy for memory.
    function(&["percentile_hash", "to_quantile_state"], 1..=2, |call| of_number(call, Double, Percentile)),
    function(&["bitmap_empty"], 0..=0, |call| empty(call, Bitmap)),
    function(&["hll_empty"], 0..=0, |call| empty(call, Hll)),
    function(&["percentile_empty", "quantile_state_empty"], 0..=0, |call| empty(call, Percentile)),
];

/// The item that `to_bitmap`, `hll_hash` or `percentile_hash` makes of a value held as an integer with this scale.
#[inline(always)]
pub fn integer_item(sketch: DataType, value: i128, scale: u8) -> Option<u64> {
    match sketch {
        Bitmap => value.try_into().ok(),
        Hll => Some(hll::hash_integer(value)),
        _ => percentile::item(decimal_to_float(value, scale)),
    }
}

/// The item that `hll_hash` or `percentile_hash` makes of a float.
#[inline(always)]
pub fn float_item(sketch: DataType, value: f64) -> Option<u64> {
    if sketch == Hll { Some(hll::hash_float(value)) } else { percentile::item(value) }
}

/// A row with no item gets the empty sketch. Every one of them fits inside its view.
fn sketches(data_type: DataType, items: impl Iterator<Item = Option<u64>>, nulls: Option<NullBuffer>) -> ArrayRef {
    let mut bytes = Vec::new();
    let view = |item| {
        bytes.clear();
        write_item(data_type, item, &mut bytes);
        make_view(&bytes, 0, 0)
    };
    binary_array(data_type, BinaryViewArray::new(items.map(view).collect(), Vec::new(), nulls))
}

fn empty(call: &Call, data_type: DataType) -> Result<Bound> {
    call.lenient(&[], data_type, move |_| Ok(sketches(data_type, [None].into_iter(), None)))
}

fn of_bytes(call: &Call, data_type: DataType, hash: fn(&[u8]) -> u64) -> Result<Bound> {
    call.lenient(&[BINARY], data_type, move |input| {
        Ok(sketches(data_type, byte_views(&input.arrays[0]).iter().map(|bytes| bytes.map(hash)), None))
    })
}

fn of_number(call: &Call, parameter: DataType, data_type: DataType) -> Result<Bound> {
    call.lenient(&[parameter, Double], data_type, move |input| {
        Ok(sketches(data_type, number_items(input, data_type).into_iter(), None))
    })
}

fn number_items(input: &Input, data_type: DataType) -> Vec<Option<u64>> {
    let (array, own) = (&input.arrays[0], input.types[0]);
    let mut items = if own == Double {
        let values = input.doubles(0);
        (0..array.len()).map(|row| float_item(data_type, values.at(row))).collect()
    } else {
        map_integers(array, |value| integer_item(data_type, value, own.scale()))
    };
    array.nulls().into_iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| items[row] = None));
    items
}

/// NULL for anything but a whole number from 0 to 2^64 - 1.
fn to_bitmap(call: &Call) -> Result<Bound> {
    let parameter = match call.data_type(0) {
        own if own.is_temporal() => return Err(Error::invalid(format!("argument 1 must be a number, not {own}"))),
        own if own.is_integer() || own == Boolean => own,
        _ => BINARY,
    };
    call.strict(&[parameter], Bitmap, move |input| {
        let read = |text: Option<&[u8]>| integer_item(Bitmap, parse_integer(text?, LargeInt, input.zone).ok()?, 0);
        let members = match parameter {
            BINARY => byte_views(&input.arrays[0]).iter().map(read).collect(),
            _ => number_items(input, Bitmap),
        };
        let nulls = members.contains(&None).then(|| members.iter().map(Option::is_some).collect());
        Ok(sketches(Bitmap, members.into_iter(), nulls))
    })
}
