//! Maps the dialect's aggregates to the functions that compute them.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::functions_aggregate as stock;
use datafusion::logical_expr::expr::AggregateFunctionParams;
use datafusion::logical_expr::{AggregateUDF, Expr, lit};
use staffa_common::{DataType, Value};

use super::conversions::constant_of;
use super::sketches::is_sketch_aggregate;
use super::typing::case;
use super::{Binder, invalid};
use crate::functions::{DiscretePercentile, GroupConcat, Total};

#[derive(Clone, Copy)]
enum Family {
    Count,
    CountIf,
    CountDistinct,
    Total {
        is_average: bool,
    },
    /// Takes one argument of any type.
    Extreme(fn() -> Arc<AggregateUDF>),
    ValueAt {
        is_greatest: bool,
    },
    Concatenation,
    /// Takes this many doubles.
    Statistic(fn() -> Arc<AggregateUDF>, usize),
    Percentile {
        is_discrete: bool,
    },
    Grouping,
}

fn family(name: &str) -> Option<Family> {
    Some(match name {
        "count" => Family::Count,
        "count_if" => Family::CountIf,
        // The approximate ones come here only as window functions.
        "multi_distinct_count" | "bitmap_union_int" | "ndv" | "approx_count_distinct" => Family::CountDistinct,
        "sum" | "avg" => Family::Total { is_average: name == "avg" },
        "min" | "any_value" => Family::Extreme(stock::min_max::min_udaf),
        "max" => Family::Extreme(stock::min_max::max_udaf),
        "max_by" | "min_by" => Family::ValueAt { is_greatest: name == "max_by" },
        "group_concat" => Family::Concatenation,
        "stddev" | "stddev_pop" | "std" => Family::Statistic(stock::stddev::stddev_pop_udaf, 1),
        "stddev_samp" => Family::Statistic(stock::stddev::stddev_udaf, 1),
        "variance" | "var_pop" | "variance_pop" => Family::Statistic(stock::variance::var_pop_udaf, 1),
        "var_samp" | "variance_samp" => Family::Statistic(stock::variance::var_samp_udaf, 1),
        "median" => Family::Statistic(stock::median::median_udaf, 1),
        "corr" => Family::Statistic(stock::correlation::corr_udaf, 2),
        "covar_pop" => Family::Statistic(stock::covariance::covar_pop_udaf, 2),
        "covar_samp" => Family::Statistic(stock::covariance::covar_samp_udaf, 2),
        "percentile_cont" | "percentile_disc" => Family::Percentile { is_discrete: name == "percentile_disc" },
        "grouping" | "grouping_id" => Family::Grouping,
        _ => return None,
    })
}

pub fn is_aggregate(name: &str) -> bool {
    family(name).is_some() || is_sketch_aggregate(name)
}

impl Binder<'_> {
    /// Gives the function that computes `name`, and fits the typed arguments to it.
    pub(super) fn choose(&mut self, name: &str, call: &mut AggregateFunctionParams) -> Result<Arc<AggregateUDF>> {
        let family = family(name).ok_or_else(|| invalid(format!("{name} is not an aggregate function")))?;
        let arity = match family {
            Family::Count if call.distinct => 1..=usize::MAX,
            Family::Concatenation => 2..=usize::MAX,
            Family::ValueAt { .. } | Family::Percentile { .. } => 2..=2,
            Family::Statistic(_, count) => count..=count,
            Family::Grouping => 1..=31,
            _ => 1..=1,
        };
        if !arity.contains(&call.args.len()) {
            return Err(invalid(format!("{name} cannot take {} arguments", call.args.len())));
        }
        let mut arguments = std::mem::take(&mut call.args);
        let carried = match family {
            Family::Count if !call.distinct => 1,
            Family::ValueAt { .. } => 1,
            _ => 0,
        };
        let mut read = arguments[carried..].iter().chain(call.order_by.iter().map(|key| &key.expr));
        read.try_for_each(|argument| self.refuse_sketch(argument, name))?;
        let first_type = self.type_of(&arguments[0])?;
        let number = |binder: &Self, expr: Expr, to: DataType| match binder.type_of(&expr)? {
            own if own.is_temporal() => Err(invalid(format!("{name} needs a number, not {own}"))),
            _ => binder.convert(expr, to),
        };
        if first_type == DataType::Null && !matches!(family, Family::Grouping) {
            arguments[0] = self.convert(std::mem::take(&mut arguments[0]), DataType::TinyInt)?;
        }
        let function = match family {
            Family::Count | Family::CountDistinct => {
                call.distinct |= matches!(family, Family::CountDistinct);
                if arguments.len() > 1 {
                    arguments = vec![self.tuple_text(arguments)?];
                }
                stock::count::count_udaf()
            }
            Family::CountIf => {
                arguments = vec![case([(self.truth(arguments.remove(0))?, lit(true))], None)];
                stock::count::count_udaf()
            }
            Family::Total { is_average } => {
                let own = if matches!(first_type, DataType::Boolean | DataType::Null) {
                    DataType::TinyInt
                } else {
                    first_type
                };
                let is_exact = own.is_numeric() && !own.is_float();
                arguments = vec![number(self, arguments.remove(0), if is_exact { own } else { DataType::Double })?];
                match (is_exact, is_average) {
                    (true, _) => Total::function(is_average),
                    (false, true) => stock::average::avg_udaf(),
                    (false, false) => stock::sum::sum_udaf(),
                }
            }
            Family::Extreme(function) => {
                call.distinct = false;
                function()
            }
            Family::ValueAt { is_greatest } => {
                let key = arguments.remove(1);
                let has_key = self.repeat(&key)?.is_not_null();
                call.filter = Some(Box::new(call.filter.take().into_iter().fold(has_key, |all, own| all.and(*own))));
                call.order_by = vec![key.sort(!is_greatest, false)];
                stock::first_last::first_value_udaf()
            }
            Family::Concatenation => {
                let separator = self.convert(arguments.remove(arguments.len() - 1), DataType::STRING)?;
                let text = self.function("concat", arguments)?;
                let order = std::mem::take(&mut call.order_by);
                arguments = [self.convert(text, DataType::STRING)?, separator]
                    .into_iter()
                    .chain(order.iter().map(|key| key.expr.clone()))
                    .collect();
                let order = order.iter().map(|key| SortOptions { descending: !key.asc, nulls_first: key.nulls_first });
                GroupConcat::function(order.collect(), std::mem::take(&mut call.distinct))
            }
            Family::Percentile { is_discrete: true } => {
                let (fraction, own) = (self.fraction(name, arguments.remove(1))?, self.type_of(&arguments[0])?);
                if call.distinct || !(own.is_numeric() || own.is_temporal()) {
                    return Err(invalid(format!("{name} needs a number or a date, without DISTINCT")));
                }
                DiscretePercentile::function(own, fraction)
            }
            Family::Percentile { is_discrete: false } => {
                let fraction = self.fraction(name, arguments.remove(1))?;
                arguments = vec![number(self, arguments.remove(0), DataType::Double)?, lit(fraction)];
                stock::percentile_cont::percentile_cont_udaf()
            }
            Family::Statistic(function, _) => {
                arguments = arguments
                    .into_iter()
                    .map(|argument| number(self, argument, DataType::Double))
                    .collect::<Result<_>>()?;
                function()
            }
            Family::Grouping => stock::grouping::grouping_udaf(),
        };
        // Pipelines have no FILTER, and these functions skip NULLs.
        if matches!(
            family,
            Family::Count | Family::CountDistinct | Family::CountIf | Family::Total { .. } | Family::Extreme(_)
        ) && let Some(filter) = call.filter.take()
        {
            arguments = vec![case([(*filter, arguments.remove(0))], None)];
        }
        call.args = arguments;
        Ok(function)
    }

    /// Which percentile is asked for.
    pub(super) fn fraction(&self, name: &str, written: Expr) -> Result<f64> {
        match constant_of(&self.convert(written, DataType::Double)?) {
            _ if self.context.is_preparing => Ok(0.5),
            Some((_, Value::Float(fraction @ 0.0..=1.0))) => Ok(fraction),
            _ => Err(invalid(format!("{name} needs a constant from 0 to 1"))),
        }
    }

    /// Text that differs whenever the values do, and is NULL if any of them is.
    fn tuple_text(&mut self, values: Vec<Expr>) -> Result<Expr> {
        let mut parts = Vec::new();
        for value in values {
            let text = self.convert(value, DataType::STRING)?;
            let copy = self.repeat(&text)?;
            parts.extend([self.function("length", vec![copy])?, super::conversions::text(":"), text]);
        }
        self.function("concat", parts)
    }
}
