//! Functions that choose among their arguments.

use arrow::array::{ArrayRef, BooleanArray, Datum};
use arrow::compute::kernels::cmp;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, nullif};
use arrow::error::ArrowError;
use staffa_common::{DataType, Result};

use crate::bind::{Bound, Call, Function, MANY, function};
use crate::input::Input;
use crate::{coerce, common_type, comparison_type};

pub static FUNCTIONS: &[Function] = &[
    function(&["coalesce"], 1..=MANY, coalesce),
    function(&["ifnull", "nvl"], 2..=2, coalesce),
    function(&["nullif"], 2..=2, null_if_equal),
    function(&["greatest"], 1..=MANY, |call| extreme(call, cmp::gt_eq)),
    function(&["least"], 1..=MANY, |call| extreme(call, cmp::lt_eq)),
];

fn coalesce(call: &Call) -> Result<Bound> {
    let result = call.arguments.iter().try_fold(DataType::Null, |so_far, next| common_type(so_far, next.data_type))?;
    call.lenient(&[result], result, |input| {
        let mut chosen = input.full(0)?;
        for index in 1..input.arrays.len() {
            if chosen.null_count() > 0 {
                chosen = zip(&is_not_null(&chosen)?, &chosen, &input.full(index)?)?;
            }
        }
        Ok(chosen)
    })
}

fn null_if_equal(call: &Call) -> Result<Bound> {
    let result = call.data_type(0);
    let compared = comparison_type(result, call.data_type(1), true)?;
    call.lenient(&[result, call.data_type(1)], result, move |input| {
        let side = |index| coerce(&input.full(index)?, compared, input.zone);
        Ok(nullif(&input.full(0)?, &cmp::eq(&side(0)?, &side(1)?)?)?)
    })
}

type Comparison = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

fn extreme(call: &Call, keeps_left: Comparison) -> Result<Bound> {
    let result =
        call.arguments.iter().map(|argument| argument.data_type).try_fold(DataType::Null, |so_far, next| {
            if so_far.is_text() == next.is_text() && !next.is_sketch() {
                common_type(so_far, next)
            } else {
                comparison_type(so_far, next, false)
            }
        })?;
    call.strict(&[result], result, move |input| {
        let mut chosen = input.full(0)?;
        for index in 1..input.arrays.len() {
            let next = input.full(index)?;
            chosen = zip(&keeps_left(&chosen, &next)?, &chosen, &next)?;
        }
        with_argument_nulls(input, chosen)
    })
}

fn with_argument_nulls(input: &Input, array: ArrayRef) -> Result<ArrayRef> {
    let Some(nulls) = &input.nulls else { return Ok(array) };
    Ok(nullif(&array, &BooleanArray::new(!nulls.inner(), None))?)
}
