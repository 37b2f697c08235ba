//! Powers, logarithms, trigonometry and random numbers. A result that is not defined is NULL.

use std::f64::consts;
use std::sync::atomic::{AtomicU64, Ordering};

use rand::Rng;
use staffa_common::DataType::{BigInt, Double, TinyInt};
use staffa_common::Result;

use super::finite;
use super::operators::on_doubles;
use crate::bind::{Bound, Call, Function, function};
use crate::input::Checked;

pub static FUNCTIONS: &[Function] = &[
    function(&["sign"], 1..=1, |call| {
        call.strict(&[Double], TinyInt, |input| {
            input.map(input.doubles(0), |x| i32::from(x > 0.0) - i32::from(x < 0.0))
        })
    }),
    function(&["pow", "power", "dpow", "fpow"], 2..=2, |call| {
        binary(call, |base, exponent| if base == 0.0 && exponent < 0.0 { f64::NAN } else { base.powf(exponent) })
    }),
    function(&["sqrt", "dsqrt"], 1..=1, |call| unary(call, f64::sqrt)),
    function(&["cbrt"], 1..=1, |call| unary(call, f64::cbrt)),
    function(&["exp", "dexp"], 1..=1, |call| unary(call, f64::exp)),
    function(&["ln", "dlog1"], 1..=1, |call| unary(call, |x| positive(x).ln())),
    function(&["log"], 1..=2, |call| match call.arguments.len() {
        1 => unary(call, |x| positive(x).ln()),
        _ => binary(call, |base, x| positive(x).log2() / nonzero(positive(base).log2())),
    }),
    function(&["log2"], 1..=1, |call| unary(call, |x| positive(x).log2())),
    function(&["log10", "dlog10"], 1..=1, |call| unary(call, |x| positive(x).log10())),
    function(&["pi"], 0..=0, |call| constant(call, consts::PI)),
    function(&["e"], 0..=0, |call| constant(call, consts::E)),
    function(&["sin"], 1..=1, |call| unary(call, f64::sin)),
    function(&["cos"], 1..=1, |call| unary(call, f64::cos)),
    function(&["tan"], 1..=1, |call| unary(call, f64::tan)),
    function(&["cot"], 1..=1, |call| unary(call, |x| 1.0 / nonzero(x.tan()))),
    function(&["asin"], 1..=1, |call| unary(call, f64::asin)),
    function(&["acos"], 1..=1, |call| unary(call, f64::acos)),
    function(&["atan"], 1..=1, |call| unary(call, f64::atan)),
    function(&["atan2"], 2..=2, |call| binary(call, f64::atan2)),
    function(&["sinh"], 1..=1, |call| unary(call, f64::sinh)),
    function(&["cosh"], 1..=1, |call| unary(call, f64::cosh)),
    function(&["tanh"], 1..=1, |call| unary(call, f64::tanh)),
    function(&["degrees"], 1..=1, |call| unary(call, f64::to_degrees)),
    function(&["radians"], 1..=1, |call| unary(call, f64::to_radians)),
    function(&["rand", "random"], 0..=1, random).volatile(),
];

fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

fn nonzero(x: f64) -> f64 {
    if x == 0.0 { f64::NAN } else { x }
}

fn defined(result: f64, left: f64, right: f64) -> Checked<f64> {
    if result.is_nan() { Ok(None) } else { finite(result, left, right) }
}

fn constant(call: &Call, value: f64) -> Result<Bound> {
    call.strict(&[], Double, move |input| input.each(|_| Ok(Some(value))))
}

fn unary(call: &Call, compute: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Result<Bound> {
    call.strict(&[Double], Double, move |input| {
        let values = input.doubles(0);
        input.each_checked(|row| defined(compute(values.at(row)), values.at(row), 0.0))
    })
}

fn binary(call: &Call, compute: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Result<Bound> {
    on_doubles(call, Double, move |left, right| defined(compute(left, right), left, right))
}

/// A constant seed starts a sequence that runs across the rows. A seed that varies gives the first number of each.
fn random(call: &Call) -> Result<Bound> {
    let Some(seed) = call.arguments.first() else {
        return call.strict(&[], Double, |input| {
            let mut generator = rand::rng();
            input.each(|_| Ok(Some(generator.random::<f64>())))
        });
    };
    let step = u64::from(seed.constant.is_some());
    let rows_drawn = AtomicU64::new(0);
    call.strict(&[BigInt], Double, move |input| {
        let (seeds, first) = (input.bigints(0), rows_drawn.fetch_add(input.rows as u64, Ordering::Relaxed));
        input.each(|row| Ok(Some(split_mix(seeds.at(row) as u64, (first + row as u64) * step))))
    })
}

/// A number of the SplitMix64 sequence, which can start at any position, scaled to lie from 0 up to 1.
fn split_mix(seed: u64, position: u64) -> f64 {
    let mut bits = seed.wrapping_add((position + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((bits ^ (bits >> 31)) >> 11) as f64 / (1u64 << 53) as f64
}
