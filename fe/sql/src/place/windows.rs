//! Which window functions pipelines can run, and in what form.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunctionParams};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFrame, WindowFrameBound, WindowFrameUnits};
use staffa_common::Value;
use staffa_exec::plan::{AggregateFunction, Bound, Frame, Ranking, WindowFunction};
use staffa_exec::{scalar_of, sql_type};

use super::support::{kernel_of, without_aliases};

pub struct WindowCall<'a> {
    pub window: &'a WindowFunctionParams,
    pub name: &'a str,
    pub argument: Option<&'a Expr>,
    /// Its argument's slot is still to be filled in.
    pub function: WindowFunction,
}

pub fn window_call<'a>(call: &'a Expr, input: &LogicalPlan) -> Option<WindowCall<'a>> {
    let Expr::WindowFunction(call) = without_aliases(call) else { return None };
    let (window, name) = (&call.params, call.fun.name());
    if window.distinct || window.filter.is_some() || window.null_treatment == Some(NullTreatment::IgnoreNulls) {
        return None;
    }
    let constant = |index: usize, absent: Value| {
        window.args.get(index).map_or(Some(absent), |own| Some(scalar_of(own.as_literal()?)?.1))
    };
    let pick = |frame, is_last, default| {
        Some((WindowFunction::Pick { argument: 0, frame, is_last, default }, Some(window.args.first()?)))
    };
    let (function, argument) = match name {
        "row_number" => (WindowFunction::Ranking(Ranking::RowNumber), None),
        "rank" => (WindowFunction::Ranking(Ranking::Rank), None),
        "dense_rank" => (WindowFunction::Ranking(Ranking::DenseRank), None),
        "first_value" | "last_value" => pick(frame_of(&window.window_frame)?, name == "last_value", Value::Null)?,
        "lag" | "lead" => {
            let rows = constant(1, Value::Int(1))?.as_int()?;
            let row = Bound::Rows(i64::try_from(if name == "lag" { -rows } else { rows }).ok()?);
            pick(Frame { start: row, end: row }, false, constant(2, Value::Null)?)?
        }
        _ => {
            let (function, argument) = kernel_of(name, &window.args)?;
            let data_type = sql_type(&window.args[0].get_type(input.schema()).ok()?)?;
            if function != AggregateFunction::Count && !data_type.is_float() && data_type.integer_range().is_none() {
                return None;
            }
            (WindowFunction::Aggregate { function, argument: None, frame: frame_of(&window.window_frame)? }, argument)
        }
    };
    Some(WindowCall { window, name, argument, function })
}

/// `None` for a `RANGE` or `GROUPS` frame with a distance.
fn frame_of(frame: &WindowFrame) -> Option<Frame> {
    let counts_rows = frame.units == WindowFrameUnits::Rows;
    let bound = |bound: &WindowFrameBound| match bound {
        _ if bound.is_unbounded() => Some(Bound::Partition),
        WindowFrameBound::CurrentRow => Some(if counts_rows { Bound::Rows(0) } else { Bound::Peers }),
        WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows))) if counts_rows => {
            Some(Bound::Rows(-i64::try_from(*rows).ok()?))
        }
        WindowFrameBound::Following(ScalarValue::UInt64(Some(rows))) if counts_rows => {
            Some(Bound::Rows(i64::try_from(*rows).ok()?))
        }
        _ => None,
    };
    Some(Frame { start: bound(&frame.start_bound)?, end: bound(&frame.end_bound)? })
}
