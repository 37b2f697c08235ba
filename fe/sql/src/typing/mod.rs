//! Rebuilds a plan from its leaves up, giving every call its type and writing out every conversion.
//!
//! Columns keep the names that the SQL planner gave them, since the operators above refer to them by name.

mod aggregates;
mod conversions;
mod expressions;
mod grouping;
mod subqueries;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, not_impl_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Distinct, Expr, Filter, Join, Limit, LogicalPlan, LogicalPlanBuilder, Projection, RecursiveQuery, Sort,
    SubqueryAlias, Union, Window,
};
use datafusion::optimizer::OptimizerContext;
use staffa_common::session::Parameter;
use staffa_common::{DataType, Error, ErrorKind};
use staffa_exec::{sql_type, to_datafusion};
use staffa_functions::common_type;

pub use self::aggregates::is_aggregate;
use crate::context::QueryContext;
use crate::unbound::work_table;

/// Bounds what repeating an operand or a common table expression may add. A plan node counts as 100 expressions.
const MAX_EXPANDED_SIZE: usize = 1_000_000;

pub struct Typer<'a> {
    context: &'a QueryContext,
    constants: &'a HashMap<String, Parameter>,
    /// Names new aliases, here and in the optimizer afterwards.
    optimizer: &'a OptimizerContext,
    /// The columns that expressions can read: those of enclosing queries first.
    scopes: Vec<DFSchemaRef>,
    /// The columns of each recursive query whose step is being typed.
    work_tables: Vec<(String, DFSchemaRef)>,
    size: usize,
    /// Whether some call can give another value next time.
    pub is_volatile: bool,
}

fn invalid(message: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    to_datafusion(Error::invalid(message))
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
    pub fn new(
        context: &'a QueryContext,
        constants: &'a HashMap<String, Parameter>,
        optimizer: &'a OptimizerContext,
    ) -> Self {
        Self { context, constants, optimizer, scopes: Vec::new(), work_tables: Vec::new(), size: 0, is_volatile: false }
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

    fn within<T>(&mut self, schema: &DFSchemaRef, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(schema.clone());
        let outcome = work(self);
        self.scopes.pop();
        outcome
    }

    /// Types expressions that become columns.
    fn named(&mut self, exprs: &[Expr], input: &LogicalPlan) -> Result<Vec<Expr>> {
        let names = NamePreserver::new_for_projection();
        self.within(input.schema(), |typer| {
            exprs.iter().map(|expr| Ok(names.save(expr).restore(typer.expr(expr.clone())?))).collect()
        })
    }

    pub fn plan(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        self.grow(100)?;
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
                let mut exprs = self.named(&projection.expr, &input)?;
                let input = self.hoist_exists(input, &mut exprs)?;
                LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?)
            }
            LogicalPlan::Filter(filter) => {
                let input = self.input(&filter.input)?;
                LogicalPlan::Filter(Filter::try_new(
                    self.within(input.schema(), |typer| typer.predicate(filter.predicate.clone()))?,
                    input,
                )?)
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate)?,
            LogicalPlan::Window(window) => {
                let input = self.input(&window.input)?;
                let calls = self.named(&window.window_expr, &input)?;
                self.with_sql_types(LogicalPlan::Window(Window::try_new(calls, input)?))?
            }
            LogicalPlan::Sort(sort) => {
                let input = self.input(&sort.input)?;
                LogicalPlan::Sort(Sort {
                    expr: self.within(input.schema(), |typer| typer.sort_keys(&sort.expr))?,
                    input,
                    fetch: sort.fetch,
                })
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
        let count = self.within(&Arc::new(DFSchema::empty()), |typer| typer.expr((**count).clone()))?;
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
        self.within(&Arc::new(DFSchema::empty()), |typer| {
            let mut columns = Vec::new();
            for column in 0..rows.first().map_or(0, Vec::len) {
                let cells = rows.iter().map(|row| typer.expr(row[column].clone())).collect::<Result<_>>()?;
                columns.push(typer.in_common_type(cells)?.into_iter());
            }
            LogicalPlanBuilder::values(
                rows.iter().map(|_| columns.iter_mut().filter_map(Iterator::next).collect()).collect(),
            )?
            .build()
        })
    }

    fn join(&mut self, join: &Join) -> Result<LogicalPlan> {
        let (left, right) = (self.input(&join.left)?, self.input(&join.right)?);
        let mut both = DFSchema::clone(left.schema());
        both.merge(right.schema());
        let filter = join
            .filter
            .clone()
            .map(|filter| self.within(&Arc::new(both), |typer| typer.predicate(filter)))
            .transpose()?;
        // These pairs come from USING or a set operation, so the two sides may use the same names.
        let mut on = Vec::new();
        for (left_key, right_key) in &join.on {
            let types = (
                self.within(left.schema(), |typer| typer.type_of(left_key))?,
                self.within(right.schema(), |typer| typer.type_of(right_key))?,
            );
            let common = staffa_functions::comparison_type(types.0, types.1, true).map_err(to_datafusion)?;
            let left_key = self.within(left.schema(), |typer| typer.convert(left_key.clone(), common))?;
            on.push((left_key, self.within(right.schema(), |typer| typer.convert(right_key.clone(), common))?));
        }
        Join::try_new(left, right, on, filter, join.join_type, join.join_constraint, join.null_equality, false)
            .map(LogicalPlan::Join)
    }

    /// Converts the columns of `plan` to `types`, and names them as `names` does.
    fn converted(&mut self, plan: LogicalPlan, types: &[DataType], names: &DFSchema) -> Result<LogicalPlan> {
        let columns = plan.schema().columns().into_iter().zip(types).zip(names.iter());
        let exprs = self.within(plan.schema(), |typer| {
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
