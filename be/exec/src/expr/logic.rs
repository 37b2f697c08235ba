//! Kernels for comparisons, `AND`, `OR`, `NOT`, `IS NULL` and `CASE`.

use std::sync::Arc;

use arrow::buffer::NullBuffer;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, IsNotNullExpr, IsNullExpr, NotExpr};
use staffa_common::{DataType, Result, Value};

use super::{Kernel, Scope, constant_of};
use crate::plan::Expr;
use crate::vector::{Kind, Shape, Values, Vector, dictionary_of, nulls_where};

pub fn compile(scope: &Scope, expr: &Expr) -> Result<Option<Kernel>> {
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        return compile_binary(scope, binary);
    }
    if let Some(case) = expr.downcast_ref::<CaseExpr>().filter(|case| case.expr().is_none()) {
        return compile_case(scope, case, scope.type_of(expr)?);
    }
    if let Some(not) = expr.downcast_ref::<NotExpr>() {
        let operand = scope.compile(not.arg())?;
        let shape = Shape::boolean(operand.shape.nullable);
        return Ok(Some(
            operand.then(shape, |flags| Vector::int(flags.ints().iter().map(|flag| flag ^ 1).collect(), flags.nulls)),
        ));
    }
    let is_null = expr.is::<IsNullExpr>();
    if is_null || expr.is::<IsNotNullExpr>() {
        return Ok(Some(scope.compile(expr.children()[0])?.then(Shape::boolean(false), move |operand| {
            let mut flags = vec![i64::from(!is_null); operand.rows()];
            operand.null_rows().for_each(|row| flags[row] ^= 1);
            Vector::int(flags, None)
        })));
    }
    Ok(None)
}

fn compile_binary(scope: &Scope, binary: &BinaryExpr) -> Result<Option<Kernel>> {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let operator = *binary.op();
    let is_text =
        |expr: &Expr| scope.type_of(expr).map(|data_type| matches!(Shape::of_type(data_type).kind, Kind::Text(_)));
    if !matches!(operator, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq) || is_text(binary.left())? {
        return Ok(None);
    }
    let (left, right) = (scope.compile(binary.left())?, scope.compile(binary.right())?);
    let shape = Shape::boolean(left.shape.nullable || right.shape.nullable);
    Ok(Some(Kernel::new(shape, left.can_fail || right.can_fail, move |batch| {
        let (left, right) = (left.evaluate(batch)?, right.evaluate(batch)?);
        let flags = match (operator, &left.values, &right.values) {
            (And | Or, ..) => return Ok(connect(&left, &right, operator == Or)),
            (_, Values::Wide(_), _) | (_, _, Values::Wide(_)) => compare(operator, &left.wides(), &right.wides()),
            _ => compare(operator, &left.ordered(), &right.ordered()),
        };
        Ok(Vector::int(flags, NullBuffer::union(left.nulls.as_ref(), right.nulls.as_ref())))
    })))
}

pub fn zip_with<A: Copy, B: Copy, R>(left: &[A], right: &[B], combine: impl Fn(A, B) -> R) -> Vec<R> {
    left.iter().zip(right).map(|(&left, &right)| combine(left, right)).collect()
}

fn compare<T: Copy + Ord>(operator: Operator, left: &[T], right: &[T]) -> Vec<i64> {
    match operator {
        Operator::Eq => zip_with(left, right, |left, right| i64::from(left == right)),
        Operator::NotEq => zip_with(left, right, |left, right| i64::from(left != right)),
        Operator::Lt => zip_with(left, right, |left, right| i64::from(left < right)),
        Operator::LtEq => zip_with(left, right, |left, right| i64::from(left <= right)),
        _ => compare(operator.swap().expect("comparisons can be swapped"), right, left),
    }
}

/// `OR` or `AND` in three-valued logic.
fn connect(left: &Vector, right: &Vector, is_or: bool) -> Vector {
    let (left_flags, right_flags) = (left.ints(), right.ints());
    let flags = if is_or {
        zip_with(left_flags, right_flags, |a, b| a | b)
    } else {
        zip_with(left_flags, right_flags, |a, b| a & b)
    };
    if left.nulls.is_none() && right.nulls.is_none() {
        return Vector::int(flags, None);
    }
    let deciding = i64::from(is_or);
    let is_known = |row: usize| match (left.is_valid(row), right.is_valid(row)) {
        (true, true) => true,
        (true, false) => left_flags[row] == deciding,
        (false, true) => right_flags[row] == deciding,
        (false, false) => false,
    };
    Vector::int(flags, nulls_where(left_flags.len(), is_known))
}

/// Evaluates every branch on every row, and blends them. That needs branches that cannot fail.
fn compile_case(scope: &Scope, case: &CaseExpr, data_type: DataType) -> Result<Option<Kernel>> {
    let results: Vec<Option<&Expr>> =
        case.when_then_expr().iter().map(|(_, then)| Some(then)).chain([case.else_expr()]).collect();
    let results = match Shape::of_type(data_type).kind {
        Kind::Text(_) => text_constants(&results, data_type),
        _ => {
            let compile = |result: &Option<&Expr>| {
                result.map_or_else(|| Ok(scope.constant(data_type, &Value::Null)), |result| scope.compile(result))
            };
            Some(results.iter().map(compile).collect::<Result<Vec<_>>>()?)
        }
    };
    let conditions = case.when_then_expr().iter().map(|(when, _)| scope.compile(when)).collect::<Result<Vec<_>>>()?;
    let Some(mut results) =
        results.filter(|results| !results.iter().chain(&conditions[1..]).any(|kernel| kernel.can_fail))
    else {
        return Ok(None);
    };
    let otherwise = results.pop().expect("ELSE was added last");
    let mut shape = Shape { data_type, ..otherwise.shape.clone() };
    for result in &results {
        shape.nullable |= result.shape.nullable;
        // Text branches share one dictionary.
        if !matches!(shape.kind, Kind::Text(_)) {
            shape.kind = shape.kind.union(&result.shape.kind);
        }
    }
    let kind = shape.kind.clone();
    Ok(Some(Kernel::new(shape, conditions[0].can_fail, move |batch| {
        let mut blended = otherwise.evaluate(batch)?.held_as(&kind);
        for (condition, result) in conditions.iter().zip(&results).rev() {
            blended = blend(&condition.evaluate(batch)?, &result.evaluate(batch)?.held_as(&kind), &blended);
        }
        Ok(blended)
    })))
}

/// Kernels over one dictionary, if every result is a constant.
fn text_constants(results: &[Option<&Expr>], data_type: DataType) -> Option<Vec<Kernel>> {
    let value_of = |result: &Option<&Expr>| result.map_or(Some(Value::Null), |result| Some(constant_of(result)?.1));
    let values = results.iter().map(value_of).collect::<Option<Vec<_>>>()?;
    let dictionary =
        dictionary_of(values.iter().map(|value| if let Value::Bytes(bytes) = value { &bytes[..] } else { &[] }));
    let kernel = |(code, value): (u32, &Value)| {
        let (dictionary, nullable) = (Arc::clone(&dictionary), *value == Value::Null);
        Kernel::new(
            Shape { data_type, kind: Kind::Text(Some([dictionary.clone()].into())), nullable },
            false,
            move |batch| {
                let values = Values::Text(vec![code; batch.rows].into(), dictionary.clone());
                Ok(Vector { values, nulls: nullable.then(|| NullBuffer::new_null(batch.rows)) })
            },
        )
    };
    Some((0..).zip(&values).map(kernel).collect())
}

fn blend(condition: &Vector, chosen: &Vector, otherwise: &Vector) -> Vector {
    fn select<T: Copy>(flags: &[i64], chosen: &[T], otherwise: &[T]) -> Vec<T> {
        let rows = flags.iter().zip(chosen).zip(otherwise);
        rows.map(|((&flag, &chosen), &otherwise)| std::hint::select_unpredictable(flag != 0, chosen, otherwise))
            .collect()
    }
    let mut flags = std::borrow::Cow::from(condition.ints());
    condition.null_rows().for_each(|row| flags.to_mut()[row] = 0);
    let values = match (&chosen.values, &otherwise.values) {
        (Values::Int(chosen), Values::Int(otherwise)) => Values::Int(select(&flags, chosen, otherwise).into()),
        (Values::Wide(chosen), Values::Wide(otherwise)) => Values::Wide(select(&flags, chosen, otherwise).into()),
        (Values::Text(chosen, dictionary), Values::Text(otherwise, _)) => {
            Values::Text(select(&flags, chosen, otherwise).into(), dictionary.clone())
        }
        _ => Values::Float(select(&flags, &chosen.floats(), &otherwise.floats()).into()),
    };
    let is_valid = |row: usize| if flags[row] != 0 { chosen.is_valid(row) } else { otherwise.is_valid(row) };
    let has_nulls = chosen.nulls.is_some() || otherwise.nulls.is_some();
    Vector { values, nulls: has_nulls.then(|| nulls_where(flags.len(), is_valid)).flatten() }
}
