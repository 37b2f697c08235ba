//! The values of one column that a filter can let through.

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr};
use staffa_common::{DataType, Value};
use staffa_segment::{float_to_ordered, ordered_to_float};

use crate::arrays::sql_type;
use crate::expr::{cast_factor, cast_operand, constant_of};
use crate::plan::{Expr, Slot};

/// Both ends are included. `Null` is below every value, and `None` above.
pub type Interval = (Value, Option<Value>);

/// Never lets NULL through. For numbers and dates it is exact; for text it may be too wide at its ends.
#[derive(Clone, Debug)]
pub struct Domain {
    /// In order, and apart from each other.
    intervals: Vec<Interval>,
}

fn reaches(high: &Option<Value>, value: &Value) -> bool {
    high.as_ref().is_none_or(|high| high >= value)
}

impl Domain {
    fn new(mut intervals: Vec<Interval>) -> Self {
        intervals.retain(|(low, high)| reaches(high, low));
        intervals.sort();
        intervals.dedup_by(|(low, high), (_, earlier_high)| {
            let overlaps = reaches(earlier_high, low);
            if overlaps && earlier_high.as_ref().is_some_and(|earlier| reaches(high, earlier)) {
                *earlier_high = high.take();
            }
            overlaps
        });
        Self { intervals }
    }

    /// The column that `filter` restricts, if it restricts one and only compares it with constants.
    pub fn of(filter: &Expr, slots: &SchemaRef) -> Option<(Slot, Self)> {
        if let Some(list) = filter.downcast_ref::<InListExpr>().filter(|list| !list.negated()) {
            let (slot, factor) = scaled_column(list.expr(), slots)?;
            let points = list.list().iter().map(|item| compared(Operator::Eq, constant_of(item)?.1, factor));
            return Some((slot, Self::new(points.collect::<Option<Vec<_>>>()?.concat())));
        }
        let binary = filter.downcast_ref::<BinaryExpr>()?;
        if let operator @ (Operator::And | Operator::Or) = binary.op() {
            let ((slot, left), (other, right)) = (Self::of(binary.left(), slots)?, Self::of(binary.right(), slots)?);
            let both = if *operator == Operator::And {
                left.intersect(&right)
            } else {
                Self::new([left.intervals, right.intervals].concat())
            };
            return (slot == other).then_some((slot, both));
        }
        let (column, operator, (_, constant)) = match constant_of(binary.right()) {
            Some(constant) => (binary.left(), *binary.op(), constant),
            None => (binary.right(), binary.op().swap()?, constant_of(binary.left())?),
        };
        let (slot, factor) = scaled_column(column, slots)?;
        Some((slot, Self::new(compared(operator, constant, factor)?)))
    }

    pub fn intersect(&self, other: &Self) -> Self {
        let common = self.intervals.iter().flat_map(|(low, high)| {
            let overlapping = other.from(low).take_while(|(other_low, _)| reaches(high, other_low));
            overlapping.map(move |(other_low, other_high)| {
                (low.max(other_low).clone(), high.iter().chain(other_high).min().cloned())
            })
        });
        Self::new(common.collect())
    }

    /// The intervals that are not wholly below `value`.
    fn from(&self, value: &Value) -> impl Iterator<Item = &Interval> + use<'_> {
        self.intervals[self.intervals.partition_point(|(_, high)| !reaches(high, value))..].iter()
    }

    /// The least value from `low` on that might pass.
    pub fn first_from<'a>(&'a self, low: &'a Value) -> Option<&'a Value> {
        self.from(low).next().map(|(own, _)| own.max(low))
    }

    pub fn overlaps(&self, min: &Value, max: &Value) -> bool {
        *max != Value::Null && self.first_from(min).is_some_and(|first| first <= max)
    }

    /// Each value, if the domain is a list of values.
    pub fn points(&self) -> Option<Vec<&Value>> {
        self.intervals.iter().map(|(low, high)| (high.as_ref() == Some(low)).then_some(low)).collect()
    }

    /// The intervals among 64-bit stored values. Not for text.
    pub fn stored_ranges(&self) -> Vec<(i64, i64)> {
        let stored = |value: &Value| match value {
            Value::Float(float) => float_to_ordered(*float).into(),
            other => other.as_int().unwrap_or(i128::MIN),
        };
        let range = |(low, high): &Interval| {
            let (low, high) =
                (stored(low).max(i64::MIN.into()), high.as_ref().map_or(i128::MAX, stored).min(i64::MAX.into()));
            (low <= high).then_some((low as i64, high as i64))
        };
        self.intervals.iter().filter_map(range).collect()
    }
}

/// The column that `filter` keeps from passing some integer, and that integer.
pub fn upper_bound(filter: &Expr, slots: &SchemaRef) -> Option<(Slot, i128)> {
    let (slot, domain) = Domain::of(filter, slots)?;
    Some((slot, domain.intervals.last()?.1.as_ref()?.as_int()?))
}

/// A column, and what the lossless casts around it multiply it by.
fn scaled_column(expr: &Expr, slots: &SchemaRef) -> Option<(Slot, i128)> {
    let Some(operand) = cast_operand(expr) else { return Some((expr.downcast_ref::<Column>()?.index(), 1)) };
    let type_of = |expr: &Expr| -> Option<DataType> { sql_type(&expr.data_type(slots).ok()?) };
    let (from, to) = (type_of(operand)?, type_of(expr)?);
    let (factor, (min, max), (lowest, highest)) = (cast_factor(from, to)?, from.integer_range()?, to.integer_range()?);
    let (slot, inner) = scaled_column(operand, slots)?;
    (min.checked_mul(factor)? >= lowest && max.checked_mul(factor)? <= highest)
        .then_some((slot, inner.checked_mul(factor)?))
}

/// The values for which `value * factor <operator> constant` holds.
fn compared(operator: Operator, constant: Value, factor: i128) -> Option<Vec<Interval>> {
    // The greatest values that are below and not above the constant, and the least that are not below and above it.
    let [below, at_most, at_least, above] = match constant {
        Value::Null => {
            return matches!(operator, Operator::Eq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
                .then(Vec::new);
        }
        Value::Int(int) => {
            let (floor, ceiling) =
                (int.div_euclid(factor), int.div_euclid(factor) + i128::from(int.rem_euclid(factor) != 0));
            [ceiling.checked_sub(1)?, floor, ceiling, floor.checked_add(1)?].map(Value::Int)
        }
        Value::Float(float) if float.is_finite() => {
            [-1, 0, 0, 1].map(|step| Value::Float(ordered_to_float(float_to_ordered(float) + step)))
        }
        Value::Float(_) => return None,
        text => [(); 4].map(|()| text.clone()),
    };
    Some(vec![match operator {
        Operator::Eq => (at_least, Some(at_most)),
        Operator::Lt => (Value::Null, Some(below)),
        Operator::LtEq => (Value::Null, Some(at_most)),
        Operator::Gt => (above, None),
        Operator::GtEq => (at_least, None),
        _ => return None,
    }])
}
