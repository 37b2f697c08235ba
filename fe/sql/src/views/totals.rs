//! Answers an aggregate of a table's rows from a view's partial totals.

use datafusion::common::DFSchema;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams, Case, ScalarFunction};
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, lit};
use staffa_common::formula::{Operation, Term};
use staffa_common::schema::Fold;
use staffa_common::types::MAX_DECIMAL_PRECISION;
use staffa_common::{DataType, Value};
use staffa_exec::{Recipe, known_type, scalar_call, to_datafusion};

use super::block::{Block, Match, Mismatch};
use super::define::{label, negatives_of};
use crate::bind::{case, constant_of};
use crate::functions::{Reading, SketchAggregate, Total};

pub fn is_union(aggregate: &str) -> bool {
    matches!(aggregate, "bitmap_union" | "hll_union" | "percentile_union")
}

/// Wide enough that a view does not fail where only some queries of its table would.
pub fn stored_sum_type(argument: DataType) -> DataType {
    match argument {
        DataType::BigInt | DataType::Decimal { .. } => widest(argument),
        DataType::LargeInt => argument,
        DataType::Float | DataType::Double => DataType::Double,
        _ => DataType::BigInt,
    }
}

fn widest(exact: DataType) -> DataType {
    DataType::Decimal { precision: MAX_DECIMAL_PRECISION, scale: exact.scale() }
}

/// An expression, with its type. The columns of the new aggregation are in no schema yet.
type Typed = (Expr, DataType);

pub struct Totals<'a> {
    pub block: &'a Block<'a>,
    /// The columns below the aggregation, and the table's.
    pub schema: DFSchema,
    /// If so, every group has a row.
    pub has_keys: bool,
    /// The new aggregation's.
    pub calls: Vec<Expr>,
}

impl Totals<'_> {
    /// What stands for `call` above the new aggregation.
    pub fn answer(&mut self, call: &Expr) -> Match<Expr> {
        let lacking = || Mismatch(format!("it cannot give {}", label(call)));
        let Expr::AggregateFunction(AggregateFunction { func, params }) = call else { return Err(lacking()) };
        let (name, data_type) = (func.name(), self.type_of(call)?);
        let ignores_repeats = params.distinct || matches!(name, "min" | "max" | "bitmap_union" | "hll_union");
        match self.block.over_keys(call) {
            Ok(same) if ignores_repeats || !self.block.view.derivation.is_grouped() => {
                return Ok(self.block.give(&mut self.calls, same));
            }
            Err(mismatch) if !self.block.view.derivation.is_grouped() => return Err(mismatch),
            _ => {}
        }
        let AggregateFunctionParams { args, distinct, filter: None, order_by, .. } = params else {
            return Err(lacking());
        };
        let ([argument], []) = (&args[..], &order_by[..]) else { return Err(lacking()) };
        let same_over =
            |totals: &mut Self, fold| Some(totals.aggregate(func.clone(), totals.partial_pick(fold, argument)?));
        let answer = match (name, distinct) {
            ("count", true) => self.distinct_count(argument),
            ("count", false) => self.count(argument),
            ("sum", false) => self.sum(argument),
            ("avg", false) => self.average(argument),
            ("min", _) => same_over(self, Fold::Min),
            ("max", _) => same_over(self, Fold::Max),
            _ if is_union(name) => same_over(self, Fold::Union),
            _ => None,
        };
        answer.and_then(|answer| self.convert(answer, data_type)).ok_or_else(lacking)
    }

    fn type_of(&self, expr: &Expr) -> Match<DataType> {
        Ok(known_type(&expr.get_type(&self.schema)?).map_err(to_datafusion)?)
    }

    fn stored(&self, measure: usize) -> Typed {
        let view = &self.block.view.derivation;
        (self.block.columns[view.keys.len() + measure].clone(), view.measures[measure].column.data_type)
    }

    fn measure(&self, fold: Fold, argument: &Expr) -> Option<Typed> {
        let (formula, mut measures) = (self.block.formula(argument)?, self.block.view.derivation.measures.iter());
        let place =
            measures.position(|own| own.column.fold == Some(fold) && !own.counts_nulls && own.formula == formula);
        place.map(|place| self.stored(place))
    }

    fn aggregate(&mut self, function: std::sync::Arc<AggregateUDF>, argument: Expr) -> Typed {
        let call = function.call(vec![argument]);
        let data_type = self.type_of(&call).unwrap_or(DataType::Null);
        (self.block.give(&mut self.calls, call), data_type)
    }

    fn total(&mut self, (partial, data_type): Typed) -> Typed {
        self.aggregate(if data_type.is_float() { sum_udaf() } else { Total::function(false) }, partial)
    }

    fn sum(&mut self, argument: &Expr) -> Option<Typed> {
        self.partial_sum(argument).map(|partial| self.total(partial))
    }

    /// How many of the query's rows one row of the view stands for.
    fn weight(&self) -> Typed {
        if self.block.is_padded { (or_else(self.stored(0).0, lit(1i64)), DataType::BigInt) } else { self.stored(0) }
    }

    /// A `CASE` that the view's keys decide, with `partial` of each result.
    fn by_branch(&self, argument: &Expr, partial: impl Fn(&Expr) -> Option<Expr>) -> Option<Expr> {
        let Expr::Case(Case { expr: None, when_then_expr, else_expr }) = argument else { return None };
        let branch = |(when, then): &(Box<Expr>, Box<Expr>)| Some((self.block.over_keys(when).ok()?, partial(then)?));
        let otherwise = else_expr.as_deref().map_or(Some(None), |otherwise| partial(otherwise).map(Some))?;
        Some(case(when_then_expr.iter().map(branch).collect::<Option<Vec<_>>>()?, otherwise))
    }

    /// The least, the greatest or the union of `argument` over the rows that one row of the view stands for.
    fn partial_pick(&self, fold: Fold, argument: &Expr) -> Option<Expr> {
        let ignores_repeats = self.type_of(argument).ok()? != DataType::Percentile;
        let stored = self.measure(fold, argument).map(|(stored, _)| stored);
        stored
            .or_else(|| self.block.over_keys(argument).ok().filter(|_| ignores_repeats))
            .or_else(|| self.by_branch(argument, |result| self.partial_pick(fold, result)))
    }

    /// The sum of `argument` over the rows that one row of the view stands for.
    fn partial_sum(&self, argument: &Expr) -> Option<Typed> {
        if let Some(stored) = self.measure(Fold::Sum, argument) {
            return Some(stored);
        }
        let own = self.type_of(argument).ok()?;
        let wide = if own.is_float() || own == DataType::LargeInt { own } else { widest(own) };
        let widened = |part: &Expr| self.convert(self.partial_sum(part)?, wide);
        let partial = match (self.block.over_keys(argument), argument) {
            (Ok(same), _) if is_nothing(&same) => self.convert((same, own), wide)?,
            (Ok(same), _) if !own.is_float() => {
                let same = self.convert((same, own), wide)?;
                self.convert(self.call("multiply", [(same, wide), self.weight()])?, wide)?
            }
            (_, Expr::Cast(widening)) if !own.is_float() => widened(&widening.expr)?,
            (_, Expr::ScalarFunction(call)) if !own.is_float() => self.convert(self.linear(call, own)?, wide)?,
            _ => match defaulted(argument).filter(|(_, default)| is_nothing(default)) {
                Some((value, default)) => or_else(widened(value)?, widened(default)?),
                None => self.by_branch(argument, widened)?,
            },
        };
        Some((partial, wide))
    }

    /// The partial sum of exact arithmetic that rounds nothing, from those of its operands.
    fn linear(&self, call: &ScalarFunction, result: DataType) -> Option<Typed> {
        let [left, right] = &call.args[..] else { return None };
        let scale_of =
            |operand| self.type_of(operand).ok().filter(|own| own.is_numeric() && !own.is_float()).map(DataType::scale);
        let scales = (scale_of(left)?, scale_of(right)?);
        let wide = |operand| {
            self.partial_sum(operand).and_then(|sum| Some((self.convert(sum.clone(), widest(sum.1))?, widest(sum.1))))
        };
        let scaled = |measure, factor| {
            self.call("multiply", [wide(measure)?, (self.block.over_keys(factor).ok()?, self.type_of(factor).ok()?)])
        };
        // A row with one NULL operand adds nothing of the other.
        let are_never_null =
            !self.block.is_padded && [left, right].into_iter().all(|own| self.block.table.is_never_null(own));
        let partial = match call.name() {
            "multiply" if result.scale() == scales.0 + scales.1 => scaled(left, right).or_else(|| scaled(right, left)),
            "add" | "subtract" if are_never_null && result.scale() == scales.0.max(scales.1) => {
                self.call(call.name(), [wide(left)?, wide(right)?])
            }
            _ => None,
        };
        partial.filter(|(_, own)| result != DataType::LargeInt && own.scale() == result.scale())
    }

    /// How many of the rows that one row of the view stands for have a value of `argument`. NULL means none.
    fn partial_count(&self, argument: &Expr) -> Option<Expr> {
        let nulls = self.block.formula(argument).and_then(|own| self.block.view.derivation.nulls_of(&own));
        Some(match (nulls, argument) {
            (_, Expr::Literal(value, _)) if !value.is_null() => self.weight().0,
            _ if self.block.table.is_never_null(argument) => self.stored(0).0,
            (Some(nulls), _) => self.call("subtract", [self.stored(0), self.stored(nulls)])?.0,
            _ => match (self.block.over_keys(argument), argument) {
                (Ok(same), _) => case([(same.is_not_null(), self.weight().0)], Some(lit(0i64))),
                (_, Expr::Cast(widening)) => self.partial_count(&widening.expr)?,
                _ => self.by_branch(argument, |result| self.partial_count(result))?,
            },
        })
    }

    fn count(&mut self, argument: &Expr) -> Option<Typed> {
        let count = self.total((self.partial_count(argument)?, DataType::BigInt));
        let has_value =
            self.has_keys && !self.block.is_padded && matches!(argument, Expr::Column(_) | Expr::Literal(..));
        Some(if has_value { count } else { or_zero(count.0) })
    }

    fn average(&mut self, argument: &Expr) -> Option<Typed> {
        let (mut sum, count) = (self.sum(argument)?, self.count(argument)?);
        if self.type_of(argument).ok()?.is_integer() {
            sum = (self.convert(sum, DataType::Double)?, DataType::Double);
        }
        self.call("divide", [sum, count])
    }

    fn distinct_count(&mut self, argument: &Expr) -> Option<Typed> {
        let (formula, measures) = (self.block.formula(argument)?, &self.block.view.derivation.measures);
        let is_of_argument = |last: &Term| matches!(last, Term::Apply(Operation::Call { .. }, 1));
        let bitmaps = measures.iter().enumerate().find_map(|(place, own)| {
            own.formula.0.split_last().filter(|(last, operand)| is_of_argument(last) && *operand == formula.0)?;
            let negatives = negatives_of(&own.formula)?;
            Some([place, measures.iter().position(|other| other.formula == negatives)?])
        })?;
        let mut count = |place| {
            let union =
                self.aggregate(SketchAggregate::function(DataType::Bitmap, Reading::Union), self.stored(place).0);
            Some(or_zero(self.call("bitmap_count", [union])?.0))
        };
        let counts = [count(bitmaps[0])?, count(bitmaps[1])?];
        self.call("add", counts)
    }

    fn call<const COUNT: usize>(&self, name: &str, operands: [Typed; COUNT]) -> Option<Typed> {
        let describe = |(expr, data_type): &Typed| (*data_type, constant_of(expr).map(|(_, value)| value));
        let (arguments, zone) = (Vec::from_iter(operands.iter().map(describe)), self.block.zone);
        let data_type = staffa_functions::bind_call(name, &arguments, zone).ok()?.1.return_type;
        let recipe = Recipe::Library { name: name.to_owned(), arguments, zone };
        Some((scalar_call(recipe, operands.map(|(expr, _)| expr).into()).ok()?, data_type))
    }

    fn convert(&self, typed: Typed, to: DataType) -> Option<Expr> {
        self.block.convert(typed, to)
    }
}

impl Block<'_> {
    pub fn convert(&self, (expr, from): Typed, to: DataType) -> Option<Expr> {
        if from.arrow() == to.arrow() {
            return Some(expr);
        }
        scalar_call(Recipe::Conversion { to, is_explicit: false, zone: self.zone }, vec![expr]).ok()
    }
}

fn or_else(value: Expr, default: Expr) -> Expr {
    case([(value.clone().is_not_null(), value)], Some(default))
}

fn or_zero(count: Expr) -> Typed {
    (or_else(count, lit(0i64)), DataType::BigInt)
}

/// The two arguments of `ifnull`, as the binder writes it.
fn defaulted(expr: &Expr) -> Option<(&Expr, &Expr)> {
    let Expr::Case(Case { expr: None, when_then_expr, else_expr: Some(default) }) = expr else { return None };
    let [(when, value)] = &when_then_expr[..] else { return None };
    let tested = if let Expr::Cast(widening) = &**value { &widening.expr } else { value };
    matches!(&**when, Expr::IsNotNull(own) if own == tested).then_some((value, default))
}

/// Whether any number of it add up to itself.
fn is_nothing(expr: &Expr) -> bool {
    constant_of(expr).is_some_and(|(_, value)| [Value::Null, Value::Int(0), Value::Float(0.0)].contains(&value))
}
