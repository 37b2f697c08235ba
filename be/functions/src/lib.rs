//! SQL scalar functions and operators, as Arrow kernels.
//!
//! A call has three steps. [`lookup`] finds the function by name. [`Function::bind`] checks the arguments' types,
//! settles the result's type and prepares what is constant. [`Bound::call`] then runs once for each batch.

mod bind;
mod coercion;
mod conditions;
mod dates;
mod formula;
mod input;
mod json;
mod numbers;
mod pattern;
mod sketches;
mod strings;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use bind::{Argument, Bound, Context, Function};
pub use coercion::{coerce, common_type, comparison_type};
pub use formula::{Evaluator, bind_call};
pub use numbers::decimal::{decimal_quotient_scale, divide_decimal};
pub use sketches::build::{float_item, integer_item};

/// Every function, once.
pub fn functions() -> impl Iterator<Item = &'static Function> {
    [
        conditions::FUNCTIONS,
        dates::arithmetic::FUNCTIONS,
        dates::format::FUNCTIONS,
        dates::parts::FUNCTIONS,
        json::FUNCTIONS,
        numbers::bits::FUNCTIONS,
        numbers::maths::FUNCTIONS,
        numbers::operators::FUNCTIONS,
        numbers::rounding::FUNCTIONS,
        sketches::FUNCTIONS,
        sketches::bitmaps::FUNCTIONS,
        sketches::build::FUNCTIONS,
        strings::build::FUNCTIONS,
        strings::encode::FUNCTIONS,
        strings::search::FUNCTIONS,
        strings::slice::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

/// Finds a function by its lower-case name or alias.
pub fn lookup(name: &str) -> Option<&'static Function> {
    static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
        functions().flat_map(|function| function.names.iter().map(move |&name| (name, function))).collect()
    });
    BY_NAME.get(name).copied()
}
