//! Works out a stored [`Formula`] on Arrow arrays, where there is no query engine: for views, and small queries.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, Scalar, UInt32Array, new_null_array};
use arrow::compute::kernels::{cmp, comparison};
use arrow::compute::{and_kleene, cast, interleave, is_not_null, is_null, not, or_kleene, take};
use arrow::datatypes::{DataType as ArrowType, Float32Type, Float64Type};
use staffa_common::cast::cast_or_null_in;
use staffa_common::formula::{Comparison, Formula, Operation, Term};
use staffa_common::ids::ColumnId;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};

use crate::input::broadcast;
use crate::{Argument, Bound, Context, Function, coerce, lookup};

pub struct Evaluator(Node);

enum Node {
    Column(usize),
    /// One row, which stands for all.
    Constant(ArrayRef),
    Call(Bound, Vec<Node>),
    Apply(Operation, Vec<Node>, TimeZone),
}

/// Binds the function of this name. Each argument has its type and, if it is constant, its value.
pub fn bind_call(
    name: &str,
    arguments: &[(DataType, Option<Value>)],
    time_zone: TimeZone,
) -> Result<(&'static Function, Bound)> {
    let unknown = || Error::new(ErrorKind::Unsupported, format!("Unknown function '{name}'"));
    let function = lookup(name).ok_or_else(unknown)?;
    let arguments = arguments.iter().cloned().map(|(data_type, constant)| Argument { data_type, constant });
    Ok((function, function.bind(&arguments.collect::<Vec<_>>(), &Context { time_zone })?))
}

impl Evaluator {
    /// `position_of` gives a column's place among the arrays that will be passed.
    pub fn new(formula: &Formula, zone: TimeZone, position_of: impl Fn(ColumnId) -> usize) -> Result<Self> {
        let node = |term: &Term, operands| {
            Ok(match term {
                Term::Column(id) => Node::Column(position_of(*id)),
                Term::Constant(data_type, value) => Node::Constant(value.repeat(*data_type, 1)),
                Term::Apply(Operation::Call { name, arguments }, _) => {
                    Node::Call(bind_call(name, arguments, zone)?.1, operands)
                }
                Term::Apply(operation, _) => Node::Apply(operation.clone(), operands, zone),
            })
        };
        formula.build(node).map(Self)
    }

    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        broadcast(&self.0.evaluate(&Input { columns, picked: None, rows })?, rows)
    }

    /// Where a condition is true, and not false or NULL.
    pub fn holds(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanArray> {
        self.evaluate(columns, rows).map(|flags| without_nulls(flags.as_boolean()))
    }
}

struct Input<'a> {
    columns: &'a [ArrayRef],
    /// The rows that a branch of `CASE` sees.
    picked: Option<UInt32Array>,
    rows: usize,
}

impl Input<'_> {
    fn only(&self, places: &[u32]) -> Self {
        let row = |&place: &u32| self.picked.as_ref().map_or(place, |picked| picked.value(place as usize));
        Self {
            columns: self.columns,
            picked: Some(UInt32Array::from_iter_values(places.iter().map(row))),
            rows: places.len(),
        }
    }
}

fn without_nulls(flags: &BooleanArray) -> BooleanArray {
    BooleanArray::new(
        flags.nulls().map_or_else(|| flags.values().clone(), |nulls| flags.values() & nulls.inner()),
        None,
    )
}

impl Node {
    /// Gives a value for each row, or one for all.
    fn evaluate(&self, input: &Input) -> Result<ArrayRef> {
        let all =
            |operands: &[Self]| operands.iter().map(|operand| operand.evaluate(input)).collect::<Result<Vec<_>>>();
        match self {
            Self::Column(position) => match &input.picked {
                Some(picked) => Ok(take(&input.columns[*position], picked, None)?),
                None => Ok(input.columns[*position].clone()),
            },
            Self::Constant(value) => Ok(value.clone()),
            Self::Call(function, operands) => function.call(&all(operands)?, input.rows),
            Self::Apply(Operation::Case, operands, _) => case(operands, input),
            Self::Apply(operation, operands, zone) => apply(operation, &all(operands)?, input.rows, *zone),
        }
    }
}

fn apply(operation: &Operation, operands: &[ArrayRef], rows: usize, zone: TimeZone) -> Result<ArrayRef> {
    let [first, rest @ ..] = operands else { return Err(Error::corrupt("an operation has no operand")) };
    let flags =
        |array: &ArrayRef| Ok::<_, Error>(cast(&broadcast(array, rows)?, &ArrowType::Boolean)?.as_boolean().clone());
    let negated_if = |negated: bool, flags: BooleanArray| if negated { not(&flags) } else { Ok(flags) };
    Ok(Arc::new(match (operation, rest) {
        (&Operation::Widen(to), []) => return Ok(cast(first, &to.arrow())?),
        (&Operation::Convert { to, is_explicit: true }, []) => return cast_or_null_in(first, to, zone),
        (&Operation::Convert { to, .. }, []) => return coerce(first, to, zone),
        (Operation::IsNull, []) => is_null(first)?,
        (Operation::IsNotNull, []) => is_not_null(first)?,
        (Operation::Not, []) => not(&flags(first)?)?,
        (Operation::And, [second]) => and_kleene(&flags(first)?, &flags(second)?)?,
        (Operation::Or, [second]) => or_kleene(&flags(first)?, &flags(second)?)?,
        (&Operation::Compare(comparison), [second]) => compare(comparison, first, second, rows)?,
        (&Operation::Like { negated }, [pattern]) => {
            negated_if(negated, comparison::like(&broadcast(first, rows)?, &*datum(pattern.clone()))?)?
        }
        (&Operation::In { negated }, list) => {
            let any = |found, item| Ok::<_, Error>(or_kleene(&found, &compare(Comparison::Equal, first, item, rows)?)?);
            negated_if(negated, list.iter().try_fold(BooleanArray::from(vec![false; rows]), any)?)?
        }
        _ => return Err(Error::corrupt(format!("{operation:?} has the wrong number of operands"))),
    }))
}

fn datum(array: ArrayRef) -> Box<dyn Datum> {
    if array.len() == 1 { Box::new(Scalar::new(array)) } else { Box::new(array) }
}

fn compare(comparison: Comparison, left: &ArrayRef, right: &ArrayRef, rows: usize) -> Result<BooleanArray> {
    // Arrow orders negative zero below zero.
    let unsigned_zeros = |array: &ArrayRef| -> ArrayRef {
        match array.data_type() {
            ArrowType::Float32 => {
                Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(|own| own + 0.0))
            }
            ArrowType::Float64 => {
                Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(|own| own + 0.0))
            }
            _ => array.clone(),
        }
    };
    let kernel = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::AtMost => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::AtLeast => cmp::gt_eq,
        Comparison::Distinct => cmp::distinct,
        Comparison::NotDistinct => cmp::not_distinct,
    };
    Ok(kernel(&broadcast(&unsigned_zeros(left), rows)?, &*datum(unsigned_zeros(right)))?)
}

/// Each branch sees only the rows that reach it, so that no other can make it fail.
fn case(operands: &[Node], input: &Input) -> Result<ArrayRef> {
    let mut waiting: Vec<u32> = (0..input.rows as u32).collect();
    let (mut results, mut sources) = (Vec::new(), vec![(0, 0); input.rows]);
    let mut take_result = |result: ArrayRef, rows: &[u32]| {
        for (place, &row) in rows.iter().enumerate() {
            sources[row as usize] = (results.len(), place.min(result.len() - 1));
        }
        results.push(result);
    };
    let mut data_type = ArrowType::Null;
    for branch in operands.chunks(2) {
        let mut taken = std::mem::take(&mut waiting);
        if let [condition, _] = branch {
            let flags = broadcast(&condition.evaluate(&input.only(&taken))?, taken.len())?;
            let flags = without_nulls(cast(&flags, &ArrowType::Boolean)?.as_boolean());
            let mut flags = flags.values().iter();
            (taken, waiting) = taken.into_iter().partition(|_| flags.next() == Some(true));
        }
        let result = branch[branch.len() - 1].evaluate(&input.only(&taken))?;
        data_type = result.data_type().clone();
        take_result(result, &taken);
    }
    take_result(new_null_array(&data_type, 1), &waiting);
    Ok(interleave(&results.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &sources)?)
}
