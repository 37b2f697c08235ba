//! Functions of BITMAP, HLL and PERCENTILE values.

pub mod bitmaps;
pub mod build;
mod exchange;

use staffa_common::DataType::{BigInt, Bitmap, Double, Hll, Percentile};
use staffa_common::sketch::{bitmap, hll, percentile};
use staffa_common::{DataType, Error, Result};

use crate::bind::{Bound, Call, Function, function};

pub static FUNCTIONS: &[Function] = &[
    function(&["bitmap_count"], 1..=1, |call| count(call, Bitmap, bitmap::count)),
    function(&["hll_cardinality"], 1..=1, |call| count(call, Hll, hll::count)),
    function(&["percentile_approx_raw", "quantile_percent"], 2..=2, |call| {
        call.strict(&[Percentile, Double], Double, |input| {
            let (sketches, fractions) = (input.binaries(0), input.doubles(1));
            input.each(|row| match fractions.at(row) {
                fraction @ 0.0..=1.0 => percentile::quantile(sketches.at(row), fraction),
                other => Err(Error::invalid(format!("the percentile must be from 0 to 1, not {other}"))),
            })
        })
    }),
];

/// NULL counts as 0, which is what a distinct count of no rows gives.
fn count(call: &Call, data_type: DataType, count: fn(&[u8]) -> Result<u64>) -> Result<Bound> {
    call.lenient(&[data_type], BigInt, move |input| {
        let sketches = input.binaries(0);
        input.each(|row| Ok(Some(sketches.non_null(row).map_or(Ok(0), count)? as i64)))
    })
}
