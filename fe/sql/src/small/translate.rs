//! From an optimized plan to a small query's steps.

use std::cell::RefCell;

use datafusion::common::{DFSchema, NullEquality};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, FetchType, JoinType, LogicalPlan, SkipType};
use staffa_common::formula::{Operation, Term};
use staffa_common::ids::ColumnId;
use staffa_common::{DataType, Value};
use staffa_exec::plan::AggregateFunction;
use staffa_exec::sql_type;
use staffa_lookup::SmallQuery;
use staffa_lookup::plan::{Computed, Function, Input, JoinKind, Lookup, Order, Output, Step, Total};

use super::access::Fitness;
use crate::context::QueryContext;
use crate::formulas::{Restriction, formula_of, parameter_of};
use crate::place::aggregate_call;

/// Steps run by recursion, on the connection's stack.
const MAX_STEPS: usize = 48;
/// These bound what one formula can make of the rows that were read.
const MAX_JOINED_TERMS: usize = 32;
const MAX_CONSTANT_BYTES: usize = 1024;
/// The functions of text whose results are about as long as their arguments. No budget could stop another in time.
const MODEST_FUNCTIONS: [&str; 17] = [
    "coalesce",
    "concat",
    "date_format",
    "dayname",
    "from_unixtime",
    "get_json_string",
    "ifnull",
    "left",
    "lower",
    "monthname",
    "nullif",
    "right",
    "split_part",
    "substring",
    "substring_index",
    "trim",
    "upper",
];

pub struct Translator<'a> {
    pub context: &'a QueryContext,
    pub lookups: Vec<Lookup>,
    steps: usize,
}

/// `None` if the plan has an operator that small queries lack, or is sure to read many rows.
pub fn small_query(plan: &LogicalPlan, context: &QueryContext) -> Option<SmallQuery> {
    let mut translator = Translator { context, lookups: Vec::new(), steps: 0 };
    let root = translator.step(plan)?;
    let is_small = translator.lookups.iter().all(|lookup| translator.fitness(lookup) > Fitness::Long);
    is_small.then(|| SmallQuery { id: uuid::Uuid::new_v4().as_u128(), lookups: translator.lookups, root })
}

fn type_of(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    let arrow = expr.get_type(schema).ok()?;
    sql_type(&arrow).filter(|own| own.arrow() == arrow)
}

/// The places of some expressions among an operator's columns, which are computed below it where need be.
struct Operands<'a> {
    schema: &'a DFSchema,
    computed: Vec<Output>,
}

impl<'a> Operands<'a> {
    fn over(plan: &'a LogicalPlan) -> Self {
        Self { schema: plan.schema(), computed: Vec::new() }
    }

    fn width(&self) -> usize {
        self.schema.fields().len() + self.computed.len()
    }

    fn under(self, input: Step) -> Box<Step> {
        if self.computed.is_empty() {
            return input.into();
        }
        let outputs = (0..self.schema.fields().len()).map(Output::Column).chain(self.computed);
        Step::Project(input.into(), outputs.collect()).into()
    }
}

fn select(input: Step, columns: impl Iterator<Item = usize>) -> Step {
    Step::Project(input.into(), columns.map(Output::Column).collect())
}

impl Translator<'_> {
    fn count_steps(&mut self, more: usize) -> Option<()> {
        self.steps += more;
        (self.steps <= MAX_STEPS).then_some(())
    }

    fn step(&mut self, plan: &LogicalPlan) -> Option<Step> {
        self.count_steps(1)?;
        Some(match plan {
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row && empty.schema.fields().is_empty() => {
                Step::Blank
            }
            LogicalPlan::TableScan(scan) => self.read(scan)?,
            LogicalPlan::Projection(projection) => {
                let outputs = projection.expr.iter().map(|expr| self.output(expr, projection.input.schema()));
                let outputs = outputs.collect::<Option<_>>()?;
                let input = self.step(&projection.input)?;
                self.project(input, outputs)
            }
            LogicalPlan::Filter(filter) => {
                let input = self.step(&filter.input)?;
                self.filtered(input, &filter.predicate, filter.input.schema())?
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate)?,
            LogicalPlan::Sort(sort) => {
                let (input, mut operands) = (self.step(&sort.input)?, Operands::over(&sort.input));
                let order = |key: &logical::SortExpr| {
                    Some(Order {
                        column: self.place(&key.expr, &mut operands)?,
                        descending: !key.asc,
                        nulls_first: key.nulls_first,
                    })
                };
                let keys: Vec<_> = sort.expr.iter().map(order).collect::<Option<_>>()?;
                let (width, is_wider) = (plan.schema().fields().len(), !operands.computed.is_empty());
                let input = operands.under(input);
                sort.fetch.into_iter().for_each(|rows| self.stop_early(&input, &keys, rows));
                let sorted = Step::Sort(input, keys, sort.fetch.unwrap_or(usize::MAX));
                if is_wider { select(sorted, 0..width) } else { sorted }
            }
            LogicalPlan::Limit(limit) => {
                let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
                    (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?)
                else {
                    return None;
                };
                let input = self.step(&limit.input)?;
                fetch.into_iter().for_each(|rows| self.stop_early(&input, &[], skip + rows));
                Step::Limit { input: input.into(), skip, fetch }
            }
            LogicalPlan::Join(join) => self.join(join)?,
            _ => return None,
        })
    }

    fn filtered(&mut self, input: Step, predicate: &Expr, schema: &DFSchema) -> Option<Step> {
        let mut rest = Vec::new();
        for condition in split_conjunction(predicate) {
            if Restriction::of(condition).and_then(|own| self.restrict(&input, &own, schema)).is_none() {
                rest.push(self.computed(condition, schema)?);
            }
        }
        self.count_steps(rest.len())?;
        Some(rest.into_iter().fold(input, |input, condition| Step::Filter(input.into(), condition)))
    }

    fn output(&self, expr: &Expr, schema: &DFSchema) -> Option<Output> {
        let to = type_of(expr, schema)?;
        let computed = self.computed(expr, schema)?;
        let is_exact = |own: DataType| own.is_numeric() && !own.is_float();
        Some(match computed.parts() {
            ([Term::Column(_)], &[(Input::Column(column), _)]) => Output::Column(column),
            ([Term::Constant(_, value)], _) => Output::Constant(value.clone()),
            ([Term::Column(_), Term::Apply(operation, 1)], &[(Input::Column(column), from)])
                if is_exact(from) && is_exact(to) && from.scale() == to.scale() =>
            {
                match operation {
                    Operation::Widen(_) => Output::Column(column),
                    Operation::Convert { .. } => Output::Narrowed(column, to),
                    _ => Output::Computed(computed),
                }
            }
            _ => Output::Computed(computed),
        })
    }

    fn computed(&self, expr: &Expr, schema: &DFSchema) -> Option<Computed> {
        let inputs = RefCell::new(Vec::new());
        let leaf = |leaf: &Expr| {
            let input = match leaf {
                Expr::Placeholder(placeholder) => Input::Parameter(parameter_of(placeholder)?),
                column => Input::Column(schema.maybe_index_of_column(column.try_as_col()?)?),
            };
            let (mut inputs, input) = (inputs.borrow_mut(), (input, type_of(leaf, schema)?));
            let place = inputs.iter().position(|known| *known == input).unwrap_or_else(|| {
                inputs.push(input);
                inputs.len() - 1
            });
            Some(ColumnId(place as u32))
        };
        let (formula, zone) = (formula_of(expr, &leaf)?, self.context.variables.time_zone());
        let is_modest = |term: &Term| match term {
            Term::Apply(Operation::Call { name, arguments }, _) if !MODEST_FUNCTIONS.contains(&name.as_str()) => {
                let bound = staffa_functions::bind_call(name, arguments, zone);
                bound.is_ok_and(|(_, own)| own.return_type.is_float() || own.return_type.integer_range().is_some())
            }
            Term::Apply(Operation::Call { name, .. }, _) if name == "concat" => formula.0.len() <= MAX_JOINED_TERMS,
            Term::Constant(_, Value::Bytes(text)) => text.len() <= MAX_CONSTANT_BYTES,
            _ => true,
        };
        formula.0.iter().all(is_modest).then(|| Computed::new(formula, inputs.into_inner(), zone.to_string()))
    }

    fn place(&self, expr: &Expr, operands: &mut Operands) -> Option<usize> {
        match self.output(expr, operands.schema)? {
            Output::Column(column) => Some(column),
            other => {
                operands.computed.push(other);
                Some(operands.width() - 1)
            }
        }
    }

    /// Values are compared whole, which would tell the two zeros of floats apart.
    fn key(&self, expr: &Expr, operands: &mut Operands) -> Option<usize> {
        type_of(expr, operands.schema).filter(|own| !own.is_float())?;
        self.place(expr, operands)
    }

    fn aggregate(&mut self, aggregate: &logical::Aggregate) -> Option<Step> {
        let (input, mut operands) = (self.step(&aggregate.input)?, Operands::over(&aggregate.input));
        let mut keys: Vec<usize> = Vec::new();
        for key in &aggregate.group_expr {
            keys.push(self.key(key, &mut operands).filter(|key| !keys.contains(key))?);
        }
        let total = |call: &Expr| {
            let own = aggregate_call(call)?;
            let argument = own.argument;
            let function = match own.function {
                AggregateFunction::Count => Function::Count,
                AggregateFunction::Sum => Function::Sum,
                AggregateFunction::Avg => Function::Avg(type_of(argument?, operands.schema)?.scale()),
                AggregateFunction::Min => Function::Min,
                AggregateFunction::Max => Function::Max,
                AggregateFunction::Union => Function::Union,
                _ => return None,
            };
            let place = |argument| {
                if own.is_distinct { self.key(argument, &mut operands) } else { self.place(argument, &mut operands) }
            };
            let argument = argument.map(place).map_or(Some(None), |place| place.map(Some))?;
            Some(Total { function, argument, is_distinct: own.is_distinct, data_type: type_of(call, operands.schema)? })
        };
        let totals = aggregate.aggr_expr.iter().map(total).collect::<Option<_>>()?;
        Some(Step::Aggregate { input: operands.under(input), keys, totals })
    }

    fn join(&mut self, join: &logical::Join) -> Option<Step> {
        use JoinType::*;
        let is_plain = !join.on.is_empty() && !join.null_aware && join.null_equality == NullEquality::NullEqualsNothing;
        (is_plain && (join.filter.is_none() || join.join_type == Inner)).then_some(())?;
        let mut side = |plan, keys: Vec<&Expr>| {
            let (first_lookup, step, mut operands) = (self.lookups.len(), self.step(plan)?, Operands::over(plan));
            let keys: Vec<_> = keys.into_iter().map(|key| self.key(key, &mut operands)).collect::<Option<_>>()?;
            let fitness = self.lookups[first_lookup..].iter().map(|lookup| self.fitness(lookup)).min();
            Some((operands.width(), operands.under(step), keys, fitness))
        };
        let mut first = side(&*join.left, join.on.iter().map(|(left, _)| left).collect())?;
        let mut second = side(&*join.right, join.on.iter().map(|(_, right)| right).collect())?;
        let (kind, swaps) = match join.join_type {
            Inner => (JoinKind::Inner, second.3 > first.3),
            Left | Right => (JoinKind::Left, join.join_type == Right),
            LeftSemi | RightSemi => (JoinKind::Semi, join.join_type == RightSemi),
            LeftAnti | RightAnti => (JoinKind::Anti, join.join_type == RightAnti),
            _ => return None,
        };
        let (left_start, right_start) = if swaps { (second.0, 0) } else { (0, first.0) };
        if swaps {
            std::mem::swap(&mut first, &mut second);
        }
        second.2.iter().enumerate().for_each(|(key, &column)| self.pass_keys(&second.1, column, key));
        let joined =
            Step::Join { first: first.1, second: second.1, keys: first.2.into_iter().zip(second.2).collect(), kind };
        let columns = |plan: &LogicalPlan, start: usize| start..start + plan.schema().fields().len();
        let joined = match kind {
            JoinKind::Semi | JoinKind::Anti => select(joined, 0..join.schema.fields().len()),
            _ => select(joined, columns(&join.left, left_start).chain(columns(&join.right, right_start))),
        };
        join.filter.iter().try_fold(joined, |joined, filter| self.filtered(joined, filter, &join.schema))
    }
}
