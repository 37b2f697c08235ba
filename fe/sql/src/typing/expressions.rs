//! Types scalar expressions. Comparisons and logic become DataFusion's own nodes, which its optimizer understands.

use std::time::{Duration, Instant};

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::{Case, ScalarFunction, Sort};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use staffa_common::{DataType, Error, ErrorKind, Value};
use staffa_exec::to_datafusion;
use staffa_functions::{Argument, Context, lookup};

use super::conversions::{constant, constant_of};
use super::joins::own_side_name;
use super::{Typer, invalid};
use crate::functions::scalar_call;

fn exactly<const COUNT: usize>(name: &str, arguments: Vec<Expr>) -> Result<[Expr; COUNT]> {
    let given = arguments.len();
    arguments.try_into().map_err(|_| {
        invalid(format!("{name} takes {COUNT} argument{}, not {given}", if COUNT == 1 { "" } else { "s" }))
    })
}

pub fn case(branches: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(None, branches.collect(), otherwise.map(Box::new)))
}

impl Typer<'_> {
    pub(super) fn expr(&mut self, expr: Expr) -> Result<Expr> {
        match expr {
            Expr::ScalarVariable(_, names) => {
                let given = self
                    .constants
                    .get(&names[0])
                    .ok_or_else(|| invalid(format!("Unknown column '{}'", names.join("."))))?;
                constant(given.data_type, &given.value)
            }
            Expr::OuterReferenceColumn(_, column) => {
                let mut enclosing = self.scopes.iter().rev().skip(1);
                let typed = enclosing.find_map(|plan| {
                    plan.schema().qualified_field_from_column(&column).ok().map(|(_, field)| field.clone())
                });
                let field = typed.ok_or_else(|| invalid(format!("a subquery cannot read the column {column} here")))?;
                Ok(Expr::OuterReferenceColumn(field, column))
            }
            Expr::ScalarFunction(ScalarFunction { func, mut args }) if func.name() == "cast as" => {
                let wanted = match args.pop() {
                    Some(Expr::ScalarVariable(_, names)) if args.len() == 1 => self.constants.get(&names[0]),
                    _ => None,
                };
                let to = wanted.ok_or_else(|| invalid("CAST needs a type"))?.data_type;
                let operand = self.expr(args.remove(0))?;
                self.conversion(operand, to, true)
            }
            Expr::ScalarFunction(ScalarFunction { func, args }) => {
                let arguments = self.exprs(args)?;
                self.call(func.name(), arguments)
            }
            Expr::AggregateFunction(call) => self.aggregate_call(call),
            Expr::WindowFunction(call) => self.window_call(*call),
            Expr::Exists(exists) => self.exists(exists),
            Expr::InSubquery(membership) => self.membership(membership),
            Expr::ScalarSubquery(subquery) => self.scalar_subquery(subquery),
            other => Ok(other.map_children(|child| self.expr(child).map(Transformed::yes))?.data),
        }
    }

    pub(super) fn exprs(&mut self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn sort_keys(&mut self, keys: &[Sort]) -> Result<Vec<Sort>> {
        keys.iter().map(|key| Ok(key.with_expr(self.expr(key.expr.clone())?))).collect()
    }

    pub(super) fn condition(&mut self, expr: Expr) -> Result<Expr> {
        self.expr(expr).and_then(|typed| self.truth(typed))
    }

    /// Applies an operator or function to typed arguments.
    pub(super) fn call(&mut self, name: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
        let comparisons = [Operator::Eq, Operator::Lt, Operator::LtEq, Operator::Gt, Operator::GtEq];
        let comparison = comparisons.into_iter().find(|operator| operator.to_string() == name).or(match name {
            "<>" => Some(Operator::NotEq),
            "<=>" => Some(Operator::IsNotDistinctFrom),
            _ => None,
        });
        if let Some(operator) = comparison {
            let [left, right] = exactly(name, arguments)?;
            return self.compare(left, operator, right);
        }
        Ok(match name {
            "&&" | "||" | "^^" => {
                let [left, right] = exactly(name, arguments)?;
                let operator = [("&&", Operator::And), ("||", Operator::Or)]
                    .iter()
                    .find(|(own, _)| *own == name)
                    .map_or(Operator::NotEq, |own| own.1);
                binary_expr(self.truth(left)?, operator, self.truth(right)?)
            }
            "own side" => match exactly(name, arguments)? {
                [Expr::Column(column)] if self.scope().schema().has_column(&own_side_name(&column)) => {
                    Expr::Column(own_side_name(&column))
                }
                [other] => other,
            },
            "!" | "is true" | "isnull" | "isnotnull" | "sleep" => {
                let [operand] = exactly(name, arguments)?;
                match name {
                    "!" => !self.truth(operand)?,
                    "is true" => case([(self.truth(operand)?, lit(true))], Some(lit(false))),
                    "isnull" => operand.is_null(),
                    "isnotnull" => operand.is_not_null(),
                    _ => self.sleep(operand)?,
                }
            }
            "is between" => {
                let [operand, low, high] = exactly("BETWEEN", arguments)?;
                let copy = self.repeat(&operand)?;
                self.compare(copy, Operator::GtEq, low)?.and(self.compare(operand, Operator::LtEq, high)?)
            }
            "is in" if arguments.len() > 1 => {
                let mut list = self.comparable(arguments, true)?;
                list.remove(0).in_list(list, false)
            }
            "is like" | "like" => {
                let [text, pattern] = exactly("LIKE", arguments)?;
                self.convert(text, DataType::STRING)?.like(self.convert(pattern, DataType::STRING)?)
            }
            "if" => self.case(exactly::<3>(name, arguments)?.into())?,
            "case when" => self.case(arguments)?,
            "case of" if arguments.len() > 3 => {
                let operand = arguments.remove(0);
                for branch in arguments.chunks_exact_mut(2) {
                    let copy = self.repeat(&operand)?;
                    branch[0] = self.compare(copy, Operator::Eq, std::mem::take(&mut branch[0]))?;
                }
                self.case(arguments)?
            }
            // As a CASE this has a kernel in pipelines.
            "coalesce" | "ifnull" | "nvl" if matches!(arguments[..], [Expr::Column(_), _]) => {
                arguments.insert(0, arguments[0].clone().is_not_null());
                self.case(arguments)?
            }
            _ => self.function(name, arguments)?,
        })
    }

    pub(super) fn compare(&self, left: Expr, operator: Operator, right: Expr) -> Result<Expr> {
        if let Some(swapped) = operator.swap().filter(|_| left.as_literal().is_some() && right.as_literal().is_none()) {
            return self.compare(right, swapped, left);
        }
        let is_equality = matches!(operator, Operator::Eq | Operator::NotEq | Operator::IsNotDistinctFrom);
        let [left, right] = exactly("a comparison", self.comparable(vec![left, right], is_equality)?)?;
        Ok(binary_expr(left, operator, right))
    }

    /// Takes each condition and its result in turn, and last the result of `ELSE`.
    fn case(&mut self, parts: Vec<Expr>) -> Result<Expr> {
        if parts.len() < 3 || parts.len().is_multiple_of(2) {
            return Err(invalid("CASE needs a result for each condition"));
        }
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        let last = parts.len() - 1;
        for (position, part) in parts.into_iter().enumerate() {
            if position % 2 == 0 && position < last { conditions.push(self.truth(part)?) } else { results.push(part) }
        }
        let mut results = self.in_common_type(results)?;
        let otherwise = results.pop();
        Ok(case(conditions.into_iter().zip(results), otherwise))
    }

    pub(super) fn function(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let function = lookup(name)
            .ok_or_else(|| to_datafusion(Error::new(ErrorKind::Unsupported, format!("Unknown function '{name}'"))))?;
        let describe = |argument: &Expr| {
            Ok(Argument { data_type: self.type_of(argument)?, constant: constant_of(argument).map(|(_, value)| value) })
        };
        let context = Context { time_zone: self.context.variables.time_zone() };
        let bound = function
            .bind(&arguments.iter().map(describe).collect::<Result<Vec<_>>>()?, &context)
            .map_err(to_datafusion)?;
        self.is_volatile |= function.volatile;
        Ok(scalar_call(function.name, bound.return_type, function.volatile, arguments, move |arrays, rows| {
            bound.call(arrays, rows)
        }))
    }

    fn sleep(&mut self, seconds: Expr) -> Result<Expr> {
        const POLL: Duration = Duration::from_millis(10);
        self.is_volatile = true;
        let cancellation = self.context.cancellation.clone();
        Ok(scalar_call(
            "sleep",
            DataType::Boolean,
            true,
            vec![self.convert(seconds, DataType::Double)?],
            move |arguments, rows| {
                let seconds: f64 = arguments[0]
                    .as_primitive::<Float64Type>()
                    .iter()
                    .cycle()
                    .take(rows)
                    .flatten()
                    .map(|own| own.max(0.0))
                    .sum();
                let start = Instant::now();
                while start.elapsed().as_secs_f64() < seconds && !cancellation.is_cancelled() {
                    std::thread::sleep(POLL);
                }
                if cancellation.is_cancelled() {
                    Err(staffa_exec::cancelled())
                } else {
                    Ok(Value::Int(1).repeat(DataType::Boolean, rows))
                }
            },
        ))
    }
}
