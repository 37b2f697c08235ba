//! Binds a query: its `WITH`, its set operations, `VALUES` and `LIMIT`.

use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::{NullEquality, Result};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    Aggregate, Expr, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder, RecursiveQuery, Union,
};
use staffa_common::{DataType, ErrorKind, Value};
use staffa_exec::to_datafusion;
use staffa_functions::common_type;
use staffa_parser::sqlparser::ast::{self, LimitClause, Query, SetExpr, SetOperator, SetQuantifier};

use super::conversions::constant_of;
use super::names::{Named, Relation};
use super::relations::{Cte, Meaning, Previous, computed_column};
use super::{Binder, MAX_QUERY_DEPTH, OPERATOR_SIZE, columns_of, error, invalid, project, unsupported};

/// The rows to skip and the rows to give.
pub type Window = (usize, Option<usize>);

pub fn distinct(plan: LogicalPlan) -> Result<LogicalPlan> {
    let keys = columns_of(&plan);
    Aggregate::try_new(Arc::new(plan), keys, Vec::new()).map(LogicalPlan::Aggregate)
}

fn types_of(relation: &Relation) -> Vec<DataType> {
    relation.columns.iter().map(|column| column.described.data_type).collect()
}

fn common_types(known: &[DataType], other: &Relation) -> Result<Vec<DataType>> {
    if known.len() != other.columns.len() {
        return Err(invalid(format!(
            "the queries of a set operation have different numbers of columns: {} and {}",
            known.len(),
            other.columns.len()
        )));
    }
    known.iter().zip(types_of(other)).map(|(&known, own)| common_type(known, own).map_err(to_datafusion)).collect()
}

fn is_all(operator: SetOperator, quantifier: SetQuantifier) -> Result<bool> {
    match (operator, quantifier) {
        (_, SetQuantifier::None | SetQuantifier::Distinct) => Ok(false),
        (SetOperator::Union, SetQuantifier::All) => Ok(true),
        _ => Err(unsupported(format!("{operator} {quantifier}"))),
    }
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &Query) -> Result<Relation> {
        self.depth += 1;
        if self.depth > MAX_QUERY_DEPTH {
            let message = format!("queries, views and common table expressions may be nested {MAX_QUERY_DEPTH} deep");
            return Err(error(ErrorKind::LimitExceeded, message));
        }
        let known_ctes = self.define_ctes(query)?;
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(ast::OrderByKind::Expressions(keys)) => &keys[..],
            Some(ast::OrderByKind::All(_)) => return Err(unsupported("ORDER BY ALL")),
            None => &[],
        };
        let window = self.window_of(query)?;
        let relation = match &*query.body {
            SetExpr::Select(select) => self.select(select, order, window)?,
            body => {
                let relation = self.body(body)?;
                self.order_whole(relation, order, window)?
            }
        };
        self.ctes.truncate(known_ctes);
        self.depth -= 1;
        Ok(relation)
    }

    /// Returns how many there were before.
    fn define_ctes(&mut self, query: &Query) -> Result<usize> {
        let known = self.ctes.len();
        for (cte, is_recursive) in
            query.with.iter().flat_map(|with| with.cte_tables.iter().map(|cte| (cte, with.recursive)))
        {
            self.grow(OPERATOR_SIZE)?;
            let name = cte.alias.name.value.clone();
            if self.ctes[known..].iter().any(|earlier| earlier.name == name) {
                return Err(invalid(format!("WITH defines '{name}' twice")));
            }
            self.ctes.push(Cte {
                name,
                meaning: Meaning::Query { definition: Rc::new(cte.clone()), is_recursive, enclosing: self.names.len() },
            });
        }
        Ok(known)
    }

    fn window_of(&mut self, query: &Query) -> Result<Window> {
        let (skip, fetch) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
        };
        let fetch = match &query.fetch {
            None => fetch,
            Some(ast::Fetch { with_ties: false, percent: false, quantity: Some(rows) }) if fetch.is_none() => {
                Some(rows)
            }
            Some(other) => return Err(unsupported(other)),
        };
        let nothing = self.from(&[])?;
        let mut count = |expr: &ast::Expr| match constant_of(&self.reading(&nothing, |binder| binder.expr(expr))?) {
            Some((DataType::Null, _)) if self.context.is_preparing => Ok(1),
            Some((data_type, Value::Int(rows @ 0..))) if data_type.is_integer() => {
                Ok(rows.min((i64::MAX / 4).into()) as usize)
            }
            _ => Err(invalid("LIMIT and OFFSET take a constant whole number")),
        };
        Ok((skip.map(&mut count).transpose()?.unwrap_or(0), fetch.map(count).transpose()?))
    }

    fn body(&mut self, body: &SetExpr) -> Result<Relation> {
        let (left, operator, is_all, right) = match body {
            SetExpr::Select(select) => return self.select(select, &[], (0, None)),
            SetExpr::Query(query) => return self.query(query),
            SetExpr::Values(values) => return self.values(values),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                (left, *op, is_all(*op, *set_quantifier)?, right)
            }
            other => return Err(unsupported(other)),
        };
        // A chain of unions is one operator, unless a distinct one lies under one that is not.
        let (mut first, mut bodies) = (left, vec![right]);
        while let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = &**first
            && operator == SetOperator::Union
            && (self::is_all(operator, *set_quantifier)? || !is_all)
        {
            bodies.push(right);
            first = left;
        }
        let inputs = [first]
            .into_iter()
            .chain(bodies.into_iter().rev())
            .map(|body| self.body(body))
            .collect::<Result<Vec<_>>>()?;
        self.combine(inputs, operator, is_all)
    }

    fn combine(&mut self, mut inputs: Vec<Relation>, operator: SetOperator, is_all: bool) -> Result<Relation> {
        if operator == SetOperator::Union {
            let all = self.union(inputs)?;
            return Ok(Relation { plan: if is_all { all.plan } else { distinct(all.plan)? }, columns: all.columns });
        }
        let (right, left) = (inputs.remove(1), inputs.remove(0));
        let types = common_types(&types_of(&left), &right)?;
        let (left_names, right_names) = (self.new_names(&left), self.new_names(&right));
        let (left, right) = (self.converted(left, &types, &left_names)?, self.converted(right, &types, &right_names)?);
        let kind = if operator == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
        let keys = columns_of(&left.plan).into_iter().zip(columns_of(&right.plan)).collect();
        let join = Join::try_new(
            distinct(left.plan)?.into(),
            right.plan.into(),
            keys,
            None,
            kind,
            JoinConstraint::On,
            NullEquality::NullEqualsNull,
            false,
        );
        Ok(Relation { plan: LogicalPlan::Join(join?), columns: left.columns })
    }

    fn new_names(&mut self, relation: &Relation) -> Vec<String> {
        relation.columns.iter().map(|column| self.unique(&column.key)).collect()
    }

    /// The relation's columns as `types`, under `names` in the plan.
    fn converted(&mut self, relation: Relation, types: &[DataType], names: &[String]) -> Result<Relation> {
        let wanted = || relation.columns.iter().zip(types);
        let (exprs, plan) = self.over(relation.plan, |binder| {
            wanted()
                .zip(names)
                .map(|((column, &to), name)| Ok(binder.convert(column.expr.clone(), to)?.alias(name)))
                .collect()
        })?;
        let plan = project(plan, exprs)?;
        let columns = columns_of(&plan)
            .into_iter()
            .zip(wanted())
            .map(|(expr, (column, &to))| Named::new(expr, computed_column(&column.described.name, to)));
        Ok(Relation { columns: columns.collect(), plan })
    }

    pub(super) fn union(&mut self, inputs: Vec<Relation>) -> Result<Relation> {
        let (types, names) = (
            inputs.iter().try_fold(types_of(&inputs[0]), |types, input| common_types(&types, input))?,
            self.new_names(&inputs[0]),
        );
        let mut inputs =
            inputs.into_iter().map(|input| self.converted(input, &types, &names)).collect::<Result<Vec<_>>>()?;
        if inputs.len() == 1 {
            return Ok(inputs.remove(0));
        }
        let columns = std::mem::take(&mut inputs[0].columns);
        Ok(Relation {
            plan: LogicalPlan::Union(Union::try_new_with_loose_types(
                inputs.into_iter().map(|input| input.plan.into()).collect(),
            )?),
            columns,
        })
    }

    fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let width = values.rows.first().map_or(0, |row| row.len());
        if width == 0 || values.rows.iter().any(|row| row.len() != width) {
            return Err(invalid("every row of VALUES needs the same number of values, and at least one"));
        }
        let nothing = self.from(&[])?;
        let (mut cells, mut described) = (Vec::new(), Vec::new());
        for column in 0..width {
            self.reading(&nothing, |binder| {
                let own =
                    values.rows.iter().map(|row| binder.plain_expr(&row[column], "VALUES")).collect::<Result<_>>()?;
                let own = binder.in_common_type(own)?;
                described.push(computed_column(&format!("column_{column}"), binder.type_of(&own[0])?));
                cells.push(own.into_iter());
                Ok(())
            })?;
        }
        let rows: Vec<Vec<Expr>> =
            values.rows.iter().map(|_| cells.iter_mut().filter_map(Iterator::next).collect()).collect();
        if rows.iter().flatten().any(super::subqueries::has_subquery) {
            return Err(unsupported("a subquery in VALUES that is used as a table"));
        }
        let plan = LogicalPlanBuilder::values(rows)?.build()?;
        let columns =
            columns_of(&plan).into_iter().zip(described).map(|(expr, described)| Named::new(expr, described)).collect();
        self.union(vec![Relation { plan, columns }])
    }

    /// A common table expression under `WITH RECURSIVE`. Its columns widen until a step gives the types it was given.
    pub(super) fn recursive(&mut self, cte: &ast::Cte) -> Result<Relation> {
        const MAX_WIDENINGS: usize = 40;
        let query = &cte.query;
        let is_bare =
            query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none() && query.with.is_none();
        let (name, uses) = (&cte.alias.name.value, Rc::new(std::cell::Cell::new(0)));
        let own = |rows| Cte { name: name.clone(), meaning: Meaning::Previous { rows, uses: uses.clone() } };
        let position = self.ctes.len();
        self.ctes.push(own(None));
        let (SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }, true) =
            (&*query.body, is_bare)
        else {
            return self.query(query);
        };
        let is_all = is_all(SetOperator::Union, *set_quantifier)?;
        let mut first = self.body(left)?;
        first.alias(&cte.alias)?;
        let (names, table, mut types) = (self.new_names(&first), self.unique(name), types_of(&first));
        for _ in 0..MAX_WIDENINGS {
            let columns: Vec<_> = first
                .columns
                .iter()
                .zip(&types)
                .map(|(column, &own)| computed_column(&column.described.name, own))
                .collect();
            let source = provider_as_source(Arc::new(CteWorkTable::new(&table, self.fields_for(&columns))));
            self.ctes[position] = own(Some(Previous { source, columns }));
            uses.set(0);
            let step = self.body(right)?;
            if uses.get() == 0 {
                return self.combine(vec![first, step], SetOperator::Union, is_all);
            }
            let wider = common_types(&types, &step)?;
            if wider == types {
                let (first, step) = (self.converted(first, &types, &names)?, self.converted(step, &types, &names)?);
                let plan = LogicalPlan::RecursiveQuery(RecursiveQuery::try_new(
                    table,
                    first.plan.into(),
                    step.plan.into(),
                    !is_all,
                )?);
                return Ok(Relation { plan, columns: first.columns });
            }
            types = wider;
        }
        Err(invalid(format!("the column types of {name} keep growing; CAST them")))
    }
}
