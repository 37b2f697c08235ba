//! Writes the aggregates of sketches as a union with scalar functions around it, which is the form that views match.

use datafusion::common::Result;
use datafusion::logical_expr::expr::AggregateFunctionParams;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, lit};
use staffa_common::DataType::{self, Bitmap, Hll, Percentile};
use staffa_exec::sql_type;
use staffa_parser::sqlparser::ast::WindowType;

use super::constant_of;
use super::typing::case;
use super::{Binder, invalid};
use crate::functions::{Reading, SketchAggregate};

/// The type that an aggregate merges, the function that makes one of its argument, and what it gives.
fn lowering(name: &str) -> Option<(DataType, Option<&'static str>, Reading)> {
    Some(match name {
        "bitmap_union" => (Bitmap, None, Reading::Union),
        "bitmap_agg" => (Bitmap, Some("to_bitmap"), Reading::Union),
        "bitmap_union_count" | "intersect_count" => (Bitmap, None, Reading::Count),
        "bitmap_intersect" => (Bitmap, None, Reading::Intersection),
        "hll_union" | "hll_raw_agg" => (Hll, None, Reading::Union),
        "hll_union_agg" => (Hll, None, Reading::Count),
        "ndv" | "approx_count_distinct" => (Hll, Some("hll_hash"), Reading::Count),
        "percentile_union" | "quantile_union" => (Percentile, None, Reading::Union),
        "percentile_approx" => (Percentile, Some("percentile_hash"), Reading::Quantile(0)),
        _ => return None,
    })
}

pub fn is_sketch_aggregate(name: &str) -> bool {
    lowering(name).is_some()
}

/// Sketches have no order, and equal bytes would not mean equal inputs.
pub fn refuse_sketch_keys(plan: &LogicalPlan) -> Result<()> {
    let refuse = |data_type: &arrow::datatypes::DataType, place: &str| match sql_type(data_type) {
        Some(own) if own.is_sketch() => Err(invalid(format!("a {own} cannot be in {place}"))),
        _ => Ok(()),
    };
    match plan {
        LogicalPlan::Aggregate(aggregate) => (aggregate.schema.fields().iter().take(aggregate.group_expr.len()))
            .try_for_each(|key| refuse(key.data_type(), "GROUP BY, DISTINCT or a set operation but UNION ALL")),
        LogicalPlan::RecursiveQuery(query) if query.is_distinct => {
            plan.schema().fields().iter().try_for_each(|key| refuse(key.data_type(), "a UNION without ALL"))
        }
        LogicalPlan::Sort(sort) => {
            sort.expr.iter().try_for_each(|key| refuse(&key.expr.get_type(sort.input.schema())?, "ORDER BY"))
        }
        _ => Ok(()),
    }
}

impl Binder<'_> {
    pub(super) fn refuse_sketch(&self, expr: &Expr, place: &str) -> Result<()> {
        match self.type_of(expr)? {
            own if own.is_sketch() => Err(invalid(format!("a {own} cannot be in {place}"))),
            _ => Ok(()),
        }
    }

    /// `None` if the call is not an aggregate of sketches.
    pub(super) fn sketch_call(
        &mut self,
        name: &str,
        call: &mut AggregateFunctionParams,
        over: Option<&WindowType>,
    ) -> Result<Option<Expr>> {
        let name = match (name, &call.args[..]) {
            ("count", [only]) if call.distinct => match self.type_of(only)? {
                Bitmap => "bitmap_union_count",
                Hll => "hll_union_agg",
                _ => name,
            },
            // An exact count can follow a moving frame, and is within any error that these promise.
            ("ndv" | "approx_count_distinct", _) if over.is_some() => return Ok(None),
            _ => name,
        };
        let Some((data_type, builder, mut reading)) = lowering(name) else { return Ok(None) };
        let arity = match name {
            // The third argument only trades accuracy for memory.
            "percentile_approx" => 2..=3,
            "intersect_count" => 3..=usize::MAX,
            _ => 1..=1,
        };
        if !arity.contains(&call.args.len()) {
            return Err(invalid(format!("{name} cannot take {} arguments", call.args.len())));
        }
        if std::mem::take(&mut call.distinct) && data_type == Percentile {
            return Err(invalid(format!("{name} cannot take DISTINCT")));
        }
        let mut rest = std::mem::take(&mut call.args);
        let sketch = match (builder, self.type_of(&rest[0])?, rest.remove(0)) {
            (Some(_), own, _) if own.is_sketch() => return Err(invalid(format!("{name} cannot take a {own}"))),
            (Some(_), own, _) if own.is_temporal() && data_type != Hll => {
                return Err(invalid(format!("{name} needs a number, not {own}")));
            }
            (Some(builder), _, value) => self.function(builder, vec![value])?,
            (None, own, sketch) if own == data_type || own == DataType::Null => self.convert(sketch, data_type)?,
            (None, own, _) => return Err(invalid(format!("{name} needs a {data_type}, not {own}"))),
        };
        // Pipelines have no FILTER, and these functions skip NULLs.
        let sketch = call.filter.take().into_iter().fold(sketch, |sketch, filter| case([(*filter, sketch)], None));
        if let Reading::Quantile(bits) = &mut reading {
            *bits = self.fraction(name, rest.remove(0))?.to_bits();
            if !rest.iter().all(|own| constant_of(own).is_some_and(|(data_type, _)| data_type.is_numeric())) {
                return Err(invalid(format!("the third argument of {name} must be a constant number")));
            }
        }
        let merged = |binder: &mut Self, sketch, reading| {
            let call = AggregateFunctionParams { args: vec![sketch], ..call.clone() };
            binder.placed_call(name, Some(SketchAggregate::function(data_type, reading)), call, over)
        };
        if name == "intersect_count" {
            let (dimension, mut unions) = (rest.remove(0), Vec::new());
            for wanted in rest {
                let (dimension, sketch) = (self.repeat(&dimension)?, self.repeat(&sketch)?);
                let chosen = case([(self.compare(dimension, Operator::Eq, wanted)?, sketch)], None);
                unions.push(merged(self, chosen, Reading::Union)?);
            }
            let counter = if unions.len() == 1 { "bitmap_count" } else { "bitmap_and_count" };
            return self.function(counter, unions).map(Some);
        }
        let (reader, arguments) = match reading {
            Reading::Count if over.is_none() && data_type == Bitmap => ("bitmap_count", None),
            Reading::Count if over.is_none() => ("hll_cardinality", None),
            Reading::Quantile(bits) if over.is_none() => ("percentile_approx_raw", Some(lit(f64::from_bits(bits)))),
            _ => return merged(self, sketch, reading).map(Some),
        };
        let union = merged(self, sketch, Reading::Union)?;
        self.function(reader, [union].into_iter().chain(arguments).collect()).map(Some)
    }
}
