//! Kernels for `+`, `-`, `*`, widening casts and cutting times.
//!
//! Where the operands' ranges prove that nothing overflows, the maths is plain 64-bit SIMD. Otherwise it is checked,
//! and a batch that trips the check goes to the stock expression, which has the last word and names the error.

use arrow::buffer::NullBuffer;
use datafusion::physical_expr::ScalarFunctionExpr;
use staffa_common::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_common::{DataType, Result, Value};

use super::logic::zip_with;
use super::{Kernel, Scope, cast_operand, constant_of, stock};
use crate::plan::Expr;
use crate::vector::{Kind, Shape, Values, Vector};

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Add,
    Subtract,
    Multiply,
}

pub fn compile(scope: &Scope, expr: &Expr) -> Result<Option<Kernel>> {
    if let Some(operand) = cast_operand(expr) {
        return compile_cast(scope, operand, scope.type_of(expr)?);
    }
    let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else { return Ok(None) };
    let operation = match call.name() {
        "add" => Operation::Add,
        "subtract" => Operation::Subtract,
        "multiply" => Operation::Multiply,
        "date_trunc" => return compile_date_trunc(scope, call.args()),
        _ => return Ok(None),
    };
    let [left, right] = call.args() else { return Ok(None) };
    let (types, result) = ([scope.type_of(left)?, scope.type_of(right)?], scope.type_of(expr)?);
    if result == DataType::Double && types.iter().all(|&own| own.is_float() || is_small_integer(own)) {
        return Ok(Some(float_kernel(
            operation,
            scope.compile(left)?,
            scope.compile(right)?,
            stock::compile(scope, expr)?,
        )));
    }
    if !is_exact(result) || !types.iter().all(|&own| is_exact(own)) {
        return Ok(None);
    }
    let factors = match operation {
        Operation::Multiply => (result.scale() == types[0].scale() + types[1].scale()).then_some((1, 1)),
        _ => scale_factor(types[0], result).zip(scale_factor(types[1], result)),
    };
    let Some(factors) = factors else { return Ok(None) };
    let (left, right) = (scope.compile(left)?, scope.compile(right)?);
    Ok(Some(match proved_range(operation, &left.shape, &right.shape, factors, result) {
        Some((min, max)) => {
            let shape = Shape::integer(result, min, max, left.shape.nullable || right.shape.nullable);
            unchecked_kernel(operation, scaled(left, factors.0), scaled(right, factors.1), shape)
        }
        None => checked_kernel(operation, left, right, factors, stock::compile(scope, expr)?),
    }))
}

fn is_exact(data_type: DataType) -> bool {
    data_type == DataType::Boolean || (data_type.is_numeric() && !data_type.is_float())
}

fn is_small_integer(data_type: DataType) -> bool {
    data_type.is_integer() && data_type != DataType::LargeInt
}

fn scale_factor(from: DataType, to: DataType) -> Option<i128> {
    10i128.checked_pow(to.scale().checked_sub(from.scale())?.into())
}

/// What a cast multiplies the stored value by, if that is all it does to a value in range.
pub fn cast_factor(from: DataType, to: DataType) -> Option<i128> {
    match (from, to) {
        (DataType::Date, DataType::DateTime) => Some(MICROS_PER_DAY.into()),
        _ if is_exact(from) && is_exact(to) && to != DataType::Boolean => scale_factor(from, to),
        _ => None,
    }
}

/// The range of `shape` times `factor`, if that fits 64 bits.
fn scaled_range(shape: &Shape, factor: i128) -> Option<(i64, i64)> {
    let ((min, max), factor) = (shape.range()?, i64::try_from(factor).ok()?);
    min.checked_mul(factor).zip(max.checked_mul(factor))
}

fn within(data_type: DataType, (min, max): (i64, i64)) -> Option<(i64, i64)> {
    let (lowest, highest) = data_type.integer_range()?;
    (lowest <= min.into() && highest >= max.into()).then_some((min, max))
}

fn proved_range(
    operation: Operation,
    left: &Shape,
    right: &Shape,
    factors: (i128, i128),
    result: DataType,
) -> Option<(i64, i64)> {
    let ((left_min, left_max), (right_min, right_max)) =
        (scaled_range(left, factors.0)?, scaled_range(right, factors.1)?);
    let (mut min, mut max) = (i64::MAX, i64::MIN);
    for (left, right) in [(left_min, right_min), (left_min, right_max), (left_max, right_min), (left_max, right_max)] {
        let corner = i64::try_from(apply_checked(operation, left.into(), right.into())?).ok()?;
        (min, max) = (min.min(corner), max.max(corner));
    }
    within(result, (min, max))
}

#[inline(always)]
fn apply_checked(operation: Operation, left: i128, right: i128) -> Option<i128> {
    match operation {
        Operation::Add => left.checked_add(right),
        Operation::Subtract => left.checked_sub(right),
        Operation::Multiply => multiply(left, right),
    }
}

/// Two 64-bit values multiply in one instruction, and cannot overflow.
#[inline(always)]
fn multiply(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// The scaled range must have been proved to fit.
fn scaled(kernel: Kernel, factor: i128) -> Kernel {
    let (min, max) = scaled_range(&kernel.shape, factor).expect("the range was proved");
    let shape = Shape { kind: Kind::Int { min, max }, ..kernel.shape.clone() };
    match factor as i64 {
        1 => kernel,
        _ if min == max => kernel.then(shape, move |values| Vector::int(vec![min; values.rows()], values.nulls)),
        factor => kernel.then(shape, move |values| {
            Vector::int(values.ints().iter().map(|value| value.wrapping_mul(factor)).collect(), values.nulls)
        }),
    }
}

fn unchecked_kernel(operation: Operation, left: Kernel, right: Kernel, shape: Shape) -> Kernel {
    let fits_32_bits = |kernel: &Kernel| kernel.shape.range().and_then(|range| within(DataType::Int, range)).is_some();
    // AVX2 multiplies 32-bit halves in one instruction, and 64-bit values in seven.
    let is_narrow = fits_32_bits(&left) && fits_32_bits(&right);
    Kernel::new(shape, left.can_fail || right.can_fail, move |batch| {
        let (left, right) = (left.evaluate(batch)?, right.evaluate(batch)?);
        let values = match operation {
            Operation::Add => zip_with(left.ints(), right.ints(), i64::wrapping_add),
            Operation::Subtract => zip_with(left.ints(), right.ints(), i64::wrapping_sub),
            Operation::Multiply if is_narrow => {
                zip_with(left.ints(), right.ints(), |a, b| i64::from(a as i32) * i64::from(b as i32))
            }
            Operation::Multiply => zip_with(left.ints(), right.ints(), i64::wrapping_mul),
        };
        Ok(Vector::int(values, NullBuffer::union(left.nulls.as_ref(), right.nulls.as_ref())))
    })
}

fn checked_kernel(operation: Operation, left: Kernel, right: Kernel, factors: (i128, i128), stock: Kernel) -> Kernel {
    let shape = Shape { nullable: left.shape.nullable || right.shape.nullable, ..stock.shape.clone() };
    let (min, max) = shape.data_type.integer_range().expect("the result is an exact number");
    Kernel::new(shape, true, move |batch| {
        let (left, right) = (left.evaluate(batch)?, right.evaluate(batch)?);
        let mut is_exact = true;
        let apply = |(&left, &right): (&i128, &i128)| {
            let operands = multiply(left, factors.0).zip(multiply(right, factors.1));
            let result = operands.and_then(|(left, right)| apply_checked(operation, left, right));
            is_exact &= result.is_some_and(|result| min <= result && result <= max);
            result.unwrap_or(0)
        };
        let values: Vec<i128> = left.wides().iter().zip(&right.wides()).map(apply).collect();
        let nulls = NullBuffer::union(left.nulls.as_ref(), right.nulls.as_ref());
        if is_exact {
            Ok(Vector { values: Values::Wide(values.into()), nulls }.held_as(&stock.shape.kind))
        } else {
            stock.evaluate(batch)
        }
    })
}

fn float_kernel(operation: Operation, left: Kernel, right: Kernel, stock: Kernel) -> Kernel {
    Kernel::new(stock.shape.clone(), true, move |batch| {
        let (left, right) = (left.evaluate(batch)?, right.evaluate(batch)?);
        let values = match operation {
            Operation::Add => zip_with(&left.floats(), &right.floats(), |a, b| a + b),
            Operation::Subtract => zip_with(&left.floats(), &right.floats(), |a, b| a - b),
            Operation::Multiply => zip_with(&left.floats(), &right.floats(), |a, b| a * b),
        };
        if !values.iter().fold(true, |all, value| all & value.is_finite()) {
            return stock.evaluate(batch);
        }
        Ok(Vector {
            values: Values::Float(values.into()),
            nulls: NullBuffer::union(left.nulls.as_ref(), right.nulls.as_ref()),
        })
    })
}

fn compile_cast(scope: &Scope, operand: &Expr, to: DataType) -> Result<Option<Kernel>> {
    let from = scope.type_of(operand)?;
    if to == DataType::Double && (from.is_float() || is_small_integer(from)) {
        let operand = scope.compile(operand)?;
        let shape = Shape { data_type: to, kind: Kind::Float, nullable: operand.shape.nullable };
        return Ok(Some(
            operand.then(shape, |values| Vector { values: Values::Float(values.floats()), nulls: values.nulls }),
        ));
    }
    let Some(factor) = cast_factor(from, to) else { return Ok(None) };
    let operand = scope.compile(operand)?;
    Ok(scaled_range(&operand.shape, factor).and_then(|range| within(to, range)).map(|_| {
        let mut kernel = scaled(operand, factor);
        kernel.shape.data_type = to;
        kernel
    }))
}

fn compile_date_trunc(scope: &Scope, arguments: &[Expr]) -> Result<Option<Kernel>> {
    fn cut<const UNIT: i64>(values: &[i64]) -> Vec<i64> {
        values.iter().map(|value| value - value.rem_euclid(UNIT)).collect()
    }
    let (Some((_, Value::Bytes(unit))), [_, time]) = (arguments.first().and_then(constant_of), arguments) else {
        return Ok(None);
    };
    // A constant divisor becomes a multiplication.
    let cut: fn(&[i64]) -> Vec<i64> = match &unit.to_ascii_lowercase()[..] {
        _ if scope.type_of(time)? != DataType::DateTime => return Ok(None),
        b"minute" => cut::<{ 60 * MICROS_PER_SECOND }>,
        b"hour" => cut::<{ 3600 * MICROS_PER_SECOND }>,
        b"day" => cut::<MICROS_PER_DAY>,
        _ => return Ok(None),
    };
    let time = scope.compile(time)?;
    Ok(time.shape.range().map(|(min, max)| {
        let shape = Shape::integer(DataType::DateTime, cut(&[min])[0], max, time.shape.nullable);
        time.then(shape, move |times| Vector::int(cut(times.ints()), times.nulls))
    }))
}
