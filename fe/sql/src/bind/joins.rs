//! Binds `FROM` and its joins.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{self as logical, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator};
use staffa_common::ErrorKind;
use staffa_parser::sqlparser::ast::{self, JoinConstraint, JoinOperator, TableWithJoins};

use super::names::{Named, Relation, find};
use super::subqueries::{outer_columns, subquery_of};
use super::{Binder, error, invalid, unsupported};

/// Planning slows down with the square of this.
const MAX_JOINED_TABLES: usize = 128;

pub fn join_on(left: LogicalPlan, right: LogicalPlan, kind: JoinType, condition: Option<Expr>) -> Result<LogicalPlan> {
    let condition = condition.or((kind != JoinType::Inner).then(|| logical::lit(true)));
    Join::try_new(
        Arc::new(left),
        Arc::new(right),
        Vec::new(),
        condition,
        kind,
        logical::JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    )
    .map(LogicalPlan::Join)
}

fn kind_of(operator: &JoinOperator) -> Result<(JoinType, &JoinConstraint)> {
    use JoinOperator::*;
    Ok(match operator {
        Join(constraint) | Inner(constraint) | CrossJoin(constraint) | StraightJoin(constraint) => {
            (JoinType::Inner, constraint)
        }
        Left(constraint) | LeftOuter(constraint) => (JoinType::Left, constraint),
        Right(constraint) | RightOuter(constraint) => (JoinType::Right, constraint),
        FullOuter(constraint) => (JoinType::Full, constraint),
        Semi(constraint) | LeftSemi(constraint) => (JoinType::LeftSemi, constraint),
        Anti(constraint) | LeftAnti(constraint) => (JoinType::LeftAnti, constraint),
        RightSemi(constraint) => (JoinType::RightSemi, constraint),
        RightAnti(constraint) => (JoinType::RightAnti, constraint),
        _ => return Err(unsupported("an APPLY, ASOF or ARRAY join")),
    })
}

/// The names that a join with `USING` or `NATURAL` is on.
fn shared_names(constraint: &JoinConstraint, left: &Relation, right: &Relation) -> Vec<String> {
    match constraint {
        JoinConstraint::Using(names) => {
            names.iter().filter_map(|name| Some(name.0.last()?.as_ident()?.value.clone())).collect()
        }
        JoinConstraint::Natural => {
            let is_shared = |column: &&Named| {
                !column.is_hidden && right.columns.iter().any(|other| !other.is_hidden && other.key == column.key)
            };
            left.columns.iter().filter(is_shared).map(|column| column.described.name.clone()).collect()
        }
        _ => Vec::new(),
    }
}

/// Hides one side's key from bare names, and gives it.
fn take_key(side: &mut Relation, name: &str) -> Result<Named> {
    let key = find(&side.columns, &[], name)?.cloned();
    let key = key.ok_or_else(|| error(ErrorKind::UnknownColumn, format!("Unknown column '{name}' in USING")))?;
    side.columns.iter_mut().filter(|column| column.key == key.key).for_each(|column| column.is_hidden = true);
    Ok(key)
}

impl Binder<'_> {
    pub(super) fn from(&mut self, tables: &[TableWithJoins]) -> Result<Relation> {
        if tables.iter().map(|table| 1 + table.joins.len()).sum::<usize>() > MAX_JOINED_TABLES {
            return Err(error(ErrorKind::LimitExceeded, format!("one FROM may join {MAX_JOINED_TABLES} tables")));
        }
        let Some((first, rest)) = tables.split_first() else {
            return Ok(Relation { plan: LogicalPlanBuilder::empty(true).build()?, columns: Vec::new() });
        };
        let first = self.joined(first)?;
        rest.iter().try_fold(first, |left, table| {
            let right = self.joined(table)?;
            self.join(left, right, JoinType::Inner, &JoinConstraint::None)
        })
    }

    pub(super) fn joined(&mut self, table: &TableWithJoins) -> Result<Relation> {
        let first = self.factor(&table.relation)?;
        table.joins.iter().try_fold(first, |left, ast::Join { relation, join_operator, .. }| {
            let (right, (kind, constraint)) = (self.factor(relation)?, kind_of(join_operator)?);
            self.join(left, right, kind, constraint)
        })
    }

    fn join(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let mut tables: Vec<_> =
            right.columns.iter().filter_map(|column| Some((&column.database, column.table.as_ref()?))).collect();
        tables.dedup();
        if let Some((_, table)) = tables.into_iter().find(|&(database, table)| {
            left.columns.iter().any(|own| own.table.as_ref() == Some(table) && own.database == *database)
        }) {
            return Err(invalid(format!("Not unique table/alias: '{table}'")));
        }
        let kept_alone = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => Some(left.columns.clone()),
            JoinType::RightSemi | JoinType::RightAnti => Some(right.columns.clone()),
            _ => None,
        };
        let names = shared_names(constraint, &left, &right);
        let keys = names
            .iter()
            .map(|name| Ok((take_key(&mut left, name)?, take_key(&mut right, name)?)))
            .collect::<Result<Vec<_>>>()?;
        for (side, is_padded) in
            [(&mut left, [JoinType::Right, JoinType::Full]), (&mut right, [JoinType::Left, JoinType::Full])]
        {
            side.columns.iter_mut().for_each(|column| column.described.nullable |= is_padded.contains(&kind));
        }
        let both = Relation {
            plan: join_on(left.plan.clone(), right.plan.clone(), JoinType::Inner, None)?,
            columns: [left.columns, right.columns].concat(),
        };
        let (condition, merged) = self.reading(&both, |binder| {
            if let JoinConstraint::On(condition) = constraint {
                return Ok((Some(binder.plain_condition(condition, "ON")?), Vec::new()));
            }
            let equal =
                keys.iter().map(|(left, right)| binder.compare(left.expr.clone(), Operator::Eq, right.expr.clone()));
            let condition = conjunction(equal.collect::<Result<Vec<_>>>()?);
            Ok((
                condition,
                keys.into_iter().map(|(left, right)| binder.merged_key(left, right, kind)).collect::<Result<_>>()?,
            ))
        })?;
        let plan = match (kind, condition) {
            (JoinType::Inner, Some(condition)) => self.filter(both.plan, condition)?,
            (JoinType::Inner, None) => both.plan,
            (_, None) if *constraint == JoinConstraint::None => {
                return Err(invalid(format!("a {} JOIN needs ON or USING", kind.to_string().to_uppercase())));
            }
            (_, condition) => {
                let mut sides = [left.plan, right.plan];
                let condition = condition.map(|condition| self.lift_to_a_side(condition, &mut sides)).transpose()?;
                let [left, right] = sides;
                join_on(left, right, kind, condition)?
            }
        };
        Ok(Relation { plan, columns: kept_alone.unwrap_or([merged, both.columns].concat()) })
    }

    /// What the bare name of a shared key means.
    fn merged_key(&mut self, left: Named, right: Named, kind: JoinType) -> Result<Named> {
        let (expr, described) = match kind {
            JoinType::Right => (right.expr, right.described),
            JoinType::Full => {
                let either = self.call("coalesce", vec![left.expr, right.expr])?;
                let described = super::relations::computed_column(&left.described.name, self.type_of(&either)?);
                (either, described)
            }
            _ => (left.expr, left.described),
        };
        Ok(Named::new(expr, described))
    }

    /// Joins each subquery of a condition to the one side that it reads.
    fn lift_to_a_side(&mut self, condition: Expr, sides: &mut [LogicalPlan; 2]) -> Result<Expr> {
        let lift = |part: Expr| {
            let Some(subquery) = subquery_of(&part) else { return Ok(Transformed::no(part)) };
            let read: Vec<_> =
                outer_columns(subquery).into_iter().chain(part.column_refs().into_iter().cloned()).collect();
            let is_read = |side: &LogicalPlan| read.iter().any(|column| side.schema().has_column(column));
            if sides.iter().all(is_read) {
                return Err(unsupported("a subquery that reads both sides, in the ON of an outer, semi or anti join,"));
            }
            let side = &mut sides[usize::from(is_read(&sides[1]))];
            let (lifted, joined) = self.over(std::mem::take(side), |binder| binder.lift(part))?;
            *side = joined;
            Ok(Transformed::new(lifted, true, TreeNodeRecursion::Jump))
        };
        Ok(condition.transform_down(lift)?.data)
    }
}
