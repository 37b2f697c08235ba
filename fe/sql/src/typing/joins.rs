//! Types joins.

use std::sync::Arc;

use datafusion::common::{Column, Result, not_impl_err};
use datafusion::logical_expr::{EmptyRelation, Expr, Join, JoinConstraint, JoinType, LogicalPlan, Projection};
use staffa_exec::to_datafusion;
use staffa_functions::comparison_type;

use super::Typer;

/// After a `RIGHT` or `FULL JOIN ... USING`, a key's name stands for both sides. This is the name of one side's own.
pub fn own_side_name(column: &Column) -> Column {
    Column::new(column.relation.clone(), format!("{}\u{1}own", column.name))
}

impl Typer<'_> {
    pub(super) fn join(&mut self, join: &Join) -> Result<LogicalPlan> {
        let (left, right) = (self.plan(&join.left)?, self.plan(&join.right)?);
        // These pairs come from USING or a set operation, so the two sides may use the same names.
        let mut on = Vec::new();
        for (left_key, right_key) in &join.on {
            let types = (
                self.over(left.clone(), |typer| typer.type_of(left_key))?.0,
                self.over(right.clone(), |typer| typer.type_of(right_key))?.0,
            );
            let common = comparison_type(types.0, types.1, true).map_err(to_datafusion)?;
            let left_key = self.over(left.clone(), |typer| typer.convert(left_key.clone(), common))?.0;
            on.push((left_key, self.over(right.clone(), |typer| typer.convert(right_key.clone(), common))?.0));
        }
        let (left, right) = (Arc::new(left), Arc::new(right));
        let joined = |filter| {
            Join::try_new(
                left.clone(),
                right.clone(),
                on.clone(),
                filter,
                join.join_type,
                join.join_constraint,
                join.null_equality,
                false,
            )
            .map(LogicalPlan::Join)
        };
        match (&join.filter, join.join_type) {
            (None, JoinType::Right | JoinType::Full) if join.join_constraint == JoinConstraint::Using => {
                self.merge_keys(joined(None)?, &join.on)
            }
            (None, _) => joined(None),
            (Some(filter), JoinType::Inner) => self.filter(joined(None)?, filter.clone()),
            (Some(filter), _) => {
                let both =
                    EmptyRelation { produce_one_row: false, schema: Arc::new(left.schema().join(right.schema())?) };
                match self.over(LogicalPlan::EmptyRelation(both), |typer| typer.condition(filter.clone()))? {
                    (filter, LogicalPlan::EmptyRelation(_)) => joined(Some(filter)),
                    _ => {
                        not_impl_err!("a subquery that reads the joined rows in the ON of an outer, semi or anti join")
                    }
                }
            }
        }
    }

    fn merge_keys(&mut self, joined: LogicalPlan, keys: &[(Expr, Expr)]) -> Result<LogicalPlan> {
        let columns = joined.schema().columns();
        let (exprs, joined) = self.over(joined, |typer| {
            let mut exprs = Vec::new();
            for column in columns {
                let own = Expr::Column(column.clone());
                let Some((left, right)) = keys.iter().find(|(left, right)| *left == own || *right == own) else {
                    exprs.push(own);
                    continue;
                };
                let hidden = own_side_name(&column);
                // In a chain of such joins, the first has kept the side's own value already.
                if !typer.scope().schema().has_column(&hidden) {
                    exprs.push(own.alias_qualified(hidden.relation, hidden.name));
                }
                exprs.push(
                    typer
                        .call("coalesce", vec![left.clone(), right.clone()])?
                        .alias_qualified(column.relation, column.name),
                );
            }
            Ok(exprs)
        })?;
        Projection::try_new(exprs, Arc::new(joined)).map(LogicalPlan::Projection)
    }
}
