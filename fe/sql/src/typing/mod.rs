//! Rebuilds a plan from its leaves up, giving every call its type and writing out every conversion.
//!
//! Columns keep the names that the SQL planner gave them, since the operators above refer to them by name.

mod aggregates;
mod conversions;
mod correlation;
mod expressions;
mod grouping;
mod joins;
mod subqueries;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, not_impl_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Distinct, Expr, Limit, LogicalPlan, LogicalPlanBuilder, Projection, RecursiveQuery, Sort, SubqueryAlias, Union,
    Window,
};
use staffa_common::session::Parameter;
use staffa_common::{DataType, Error, ErrorKind};
use staffa_exec::{sql_type, to_datafusion};
use staffa_functions::common_type;

pub use self::aggregates::is_aggregate;
use self::subqueries::has_subquery;
use crate::context::QueryContext;
use crate::unbound::work_table;

/// Bounds what repeating an operand or a common table expression may add. It counts expressions.
const MAX_EXPANDED_SIZE: usize = 1_000_000;

const PLAN_NODE_SIZE: usize = 100;
const NEW_NAME_PREFIX: &str = "\u{1}#";

pub struct Typer<'a> {
    context: &'a QueryContext,
    constants: &'a HashMap<String, Parameter>,
    /// The rows that expressions can read: those of enclosing queries first.
    scopes: Vec<LogicalPlan>,
    names_made: usize,
    /// The columns of each recursive query whose step is being typed.
    work_tables: Vec<(String, DFSchemaRef)>,
    size: usize,
    /// Whether some call can give another value next time.
    pub is_volatile: bool,
}

fn invalid(message: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    to_datafusion(Error::invalid(message))
}

fn is_new_name(name: &str) -> bool {
    name.starts_with(NEW_NAME_PREFIX)
}

/// Drops the columns that are not among `columns`.
fn only_columns(plan: LogicalPlan, columns: Vec<Column>) -> Result<LogicalPlan> {
    if plan.schema().fields().len() == columns.len() {
        return Ok(plan);
    }
    Projection::try_new(columns.into_iter().map(Expr::Column).collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

/// Brings back the columns that a select list dropped, since a subquery in `ORDER BY` may read them.
fn with_unselected(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(Projection { mut expr, input, schema, .. }) = plan else { return Ok(plan) };
    let is_hidden = |column: &Column| {
        schema.has_column(column) || schema.iter().any(|(owner, field)| owner.is_none() && *field.name() == column.name)
    };
    expr.extend(input.schema().columns().into_iter().filter(|column| !is_hidden(column)).map(Expr::Column));
    Projection::try_new(expr, input).map(LogicalPlan::Projection)
}

fn column_types(schema: &DFSchema) -> Result<Vec<DataType>> {
    let type_of = |field: &arrow::datatypes::FieldRef| {
        DataType::from_arrow(field.data_type()).map(|wide| sql_type(field.data_type()).unwrap_or(wide))
    };
    schema
        .fields()
        .iter()
        .map(|field| type_of(field).ok_or_else(|| invalid(format!("{} has no SQL type", field.name()))))
        .collect()
}

fn common_types(left: &[DataType], right: &[DataType]) -> Result<Vec<DataType>> {
    left.iter().zip(right).map(|(&left, &right)| common_type(left, right).map_err(to_datafusion)).collect()
}

impl<'a> Typer<'a> {
    pub fn new(context: &'a QueryContext, constants: &'a HashMap<String, Parameter>) -> Self {
        Self {
            context,
            constants,
            scopes: Vec::new(),
            names_made: 0,
            work_tables: Vec::new(),
            size: 0,
            is_volatile: false,
        }
    }

    fn grow(&mut self, by: usize) -> Result<()> {
        self.size += by;
        if self.size > MAX_EXPANDED_SIZE {
            let message =
                "the query is too large once its common table expressions and repeated operands are written out";
            return Err(to_datafusion(Error::new(ErrorKind::LimitExceeded, message)));
        }
        Ok(())
    }

    /// A copy of an operand that its operator reads twice.
    fn repeat(&mut self, expr: &Expr) -> Result<Expr> {
        expr.apply(|_| self.grow(1).map(|()| TreeNodeRecursion::Continue))?;
        Ok(expr.clone())
    }

    /// Counts a plan that is about to be written out again.
    fn charge_for_copies(&mut self, plan: &LogicalPlan, copies: usize) -> Result<()> {
        plan.apply(|_| self.grow(copies * PLAN_NODE_SIZE).map(|()| TreeNodeRecursion::Continue)).map(drop)
    }

    /// A name that no user's column has.
    fn new_name(&mut self) -> String {
        self.names_made += 1;
        format!("{NEW_NAME_PREFIX}{}", self.names_made)
    }

    /// The rows that expressions are being typed over.
    fn scope(&self) -> &LogicalPlan {
        self.scopes.last().expect("expressions are typed within a scope")
    }

    fn set_scope(&mut self, plan: LogicalPlan) {
        self.scopes.pop();
        self.scopes.push(plan);
    }

    /// Types expressions over `input`, and gives it back with the joins that their subqueries need.
    fn over<T>(&mut self, input: LogicalPlan, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, LogicalPlan)> {
        self.scopes.push(input);
        let outcome = work(self);
        let input = self.scopes.pop().unwrap_or_default();
        Ok((outcome?, input))
    }

    /// Types expressions that become columns.
    fn named(&mut self, exprs: &[Expr], input: LogicalPlan) -> Result<(Vec<Expr>, LogicalPlan)> {
        let names = NamePreserver::new_for_projection();
        self.over(input, |typer| {
            exprs.iter().map(|expr| Ok(names.save(expr).restore(typer.expr(expr.clone())?))).collect()
        })
    }

    /// The typed form of a whole query.
    pub fn query(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        // The optimizer pushes a condition that reads no column below an aggregation with no keys, which then still
        // gives its row. It pushes nothing through a limit.
        let fence = |node: LogicalPlan| match &node {
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                LogicalPlanBuilder::from(node).limit(0, Some(1))?.build().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        };
        Ok(self.plan(plan)?.transform_up_with_subqueries(fence)?.data)
    }

    fn plan(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        self.grow(PLAN_NODE_SIZE)?;
        Ok(match plan {
            LogicalPlan::TableScan(scan) => match self
                .work_tables
                .iter()
                .rfind(|(name, _)| scan.table_name == name[..].into() || *name == scan.table_name.to_string())
            {
                Some((name, schema)) => {
                    LogicalPlanBuilder::scan(scan.table_name.clone(), work_table(name, schema.inner().clone()), None)?
                        .build()?
                }
                None => plan.clone(),
            },
            LogicalPlan::EmptyRelation(_) => plan.clone(),
            LogicalPlan::Values(values) => self.values(&values.values)?,
            LogicalPlan::SubqueryAlias(alias) => {
                LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(self.input(&alias.input)?, alias.alias.clone())?)
            }
            LogicalPlan::Projection(projection) => {
                let input = self.plan(&projection.input)?;
                let (exprs, input) = self.named(&projection.expr, input)?;
                LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?)
            }
            LogicalPlan::Filter(filter) => {
                let input = self.plan(&filter.input)?;
                self.filter(input, filter.predicate.clone())?
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate)?,
            LogicalPlan::Window(window) => {
                let input = self.plan(&window.input)?;
                let (calls, input) = self.named(&window.window_expr, input)?;
                self.with_sql_types(LogicalPlan::Window(Window::try_new(calls, Arc::new(input))?))?
            }
            LogicalPlan::Sort(sort) => {
                let input = self.plan(&sort.input)?;
                let columns = input.schema().columns();
                let input =
                    if sort.expr.iter().any(|key| has_subquery(&key.expr)) { with_unselected(input)? } else { input };
                let (expr, input) = self.over(input, |typer| typer.sort_keys(&sort.expr))?;
                only_columns(LogicalPlan::Sort(Sort { expr, input: Arc::new(input), fetch: sort.fetch }), columns)?
            }
            LogicalPlan::Limit(Limit { skip, fetch, input }) => LogicalPlan::Limit(Limit {
                skip: self.row_count(skip)?,
                fetch: self.row_count(fetch)?,
                input: self.input(input)?,
            }),
            LogicalPlan::Distinct(Distinct::All(input)) => LogicalPlan::Distinct(Distinct::All(self.input(input)?)),
            LogicalPlan::Join(join) => self.join(join)?,
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.plan(input)).collect::<Result<Vec<_>>>()?;
                self.union(inputs)?
            }
            LogicalPlan::RecursiveQuery(query) => self.recursive(query)?,
            LogicalPlan::Subquery(_) => return not_impl_err!("LATERAL"),
            other => return not_impl_err!("{}", other.display()),
        })
    }

    fn input(&mut self, plan: &LogicalPlan) -> Result<Arc<LogicalPlan>> {
        self.plan(plan).map(Arc::new)
    }

    fn row_count(&mut self, count: &Option<Box<Expr>>) -> Result<Option<Box<Expr>>> {
        let Some(count) = count else { return Ok(None) };
        let count = self.over(LogicalPlan::default(), |typer| typer.expr((**count).clone()))?.0;
        match conversions::constant_of(&count) {
            // A `?` is NULL while its statement is being prepared.
            Some((DataType::Null, _)) => Ok(None),
            Some((data_type, staffa_common::Value::Int(rows @ 0..))) if data_type.is_integer() => {
                Ok(Some(Box::new(datafusion::logical_expr::lit(rows.min((i64::MAX / 2).into()) as i64))))
            }
            _ => Err(invalid("LIMIT and OFFSET take a constant whole number")),
        }
    }

    fn values(&mut self, rows: &[Vec<Expr>]) -> Result<LogicalPlan> {
        let (values, _) = self.over(LogicalPlan::default(), |typer| {
            let mut columns = Vec::new();
            for column in 0..rows.first().map_or(0, Vec::len) {
                let cells = rows.iter().map(|row| typer.expr(row[column].clone())).collect::<Result<_>>()?;
                columns.push(typer.in_common_type(cells)?.into_iter());
            }
            LogicalPlanBuilder::values(
                rows.iter().map(|_| columns.iter_mut().filter_map(Iterator::next).collect()).collect(),
            )?
            .build()
        })?;
        Ok(values)
    }

    /// Converts the columns of `plan` to `types`, and names them as `names` does.
    fn converted(&mut self, plan: LogicalPlan, types: &[DataType], names: &DFSchema) -> Result<LogicalPlan> {
        let columns = plan.schema().columns().into_iter().zip(types).zip(names.iter());
        let (exprs, plan) = self.over(plan, |typer| {
            let convert = |((column, &to), (qualifier, field)): (
                (Column, _),
                (Option<&datafusion::common::TableReference>, &arrow::datatypes::FieldRef),
            )| {
                let wanted = Column::new(qualifier.cloned(), field.name());
                Ok(match typer.convert(Expr::Column(column), to)? {
                    Expr::Column(same) if same == wanted => Expr::Column(same),
                    expr => expr.alias_qualified(wanted.relation, wanted.name),
                })
            };
            columns.map(convert).collect::<Result<Vec<_>>>()
        })?;
        if exprs.iter().all(|expr| matches!(expr, Expr::Column(_))) {
            return Ok(plan);
        }
        Projection::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Projection)
    }

    /// Stock aggregates and windows may give Arrow types that are not the ones we hold values in.
    fn with_sql_types(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let schema = plan.schema().clone();
        self.converted(plan, &column_types(&schema)?, &schema)
    }

    fn union(&mut self, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
        let names = inputs[0].schema().clone();
        let types = inputs
            .iter()
            .try_fold(column_types(&names)?, |types, input| common_types(&types, &column_types(input.schema())?))?;
        let inputs = inputs.into_iter().map(|input| self.converted(input, &types, &names).map(Arc::new));
        Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?).map(LogicalPlan::Union)
    }

    /// The columns widen until a step gives the types that it was given.
    fn recursive(&mut self, query: &RecursiveQuery) -> Result<LogicalPlan> {
        const MAX_WIDENINGS: usize = 64;
        let first = self.plan(&query.static_term)?;
        let (names, mut types) = (first.schema().clone(), column_types(first.schema())?);
        for _ in 0..MAX_WIDENINGS {
            let first = self.converted(first.clone(), &types, &names)?;
            let fields = first.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
            self.work_tables.push((
                query.name.clone(),
                Arc::new(DFSchema::from_unqualified_fields(fields.collect(), HashMap::new())?),
            ));
            let step = self.plan(&query.recursive_term);
            self.work_tables.pop();
            let step = step?;
            let wider = common_types(&types, &column_types(step.schema())?)?;
            if wider == types {
                let step = self.converted(step, &types, &names)?;
                return RecursiveQuery::try_new(query.name.clone(), first.into(), step.into(), query.is_distinct)
                    .map(LogicalPlan::RecursiveQuery);
            }
            types = wider;
        }
        Err(invalid(format!("the column types of {} keep growing; CAST them", query.name)))
    }
}
