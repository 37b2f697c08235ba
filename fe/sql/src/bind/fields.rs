//! Binds expressions over the fields of a load.

use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan};
use staffa_common::schema::Column;
use staffa_exec::{from_datafusion, to_datafusion};
use staffa_load::computed::Assignment;
use staffa_parser::parse_expression;

use super::names::{Named, Relation};
use super::relations::computed_column;
use super::subqueries::has_subquery;
use super::{Binder, columns_of, unsupported};
use crate::context::QueryContext;

/// Gives the fields' schema, and each assignment's expression over it. A name is a field's before it is an earlier
/// assignment's.
pub fn bind_assignments(
    fields: &[Column],
    assignments: &[Assignment],
    context: &QueryContext,
) -> Result<(DFSchemaRef, Vec<Expr>)> {
    let mut binder = Binder::new(context);
    let described: Vec<_> = fields.iter().map(|field| computed_column(&field.name, field.data_type)).collect();
    let schema = DFSchemaRef::new(DFSchema::try_from(binder.fields_for(&described))?);
    let plan = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: schema.clone() });
    let columns = columns_of(&plan).into_iter().zip(described).map(|(expr, own)| Named::new(expr, own)).collect();
    let exprs = binder.reading(&Relation { plan, columns }, |binder| {
        let bind = |Assignment { name, expression }: &Assignment| {
            let in_column = |error| to_datafusion(from_datafusion(error).at(format!("column `{name}`")));
            binder.assignment(name, expression).map_err(in_column)
        };
        assignments.iter().map(bind).collect()
    })?;
    Ok((schema, exprs))
}

impl Binder<'_> {
    fn assignment(&mut self, name: &str, text: &str) -> Result<Expr> {
        let expr = self.plain_expr(&parse_expression(text).map_err(to_datafusion)?, "a load's columns")?;
        if has_subquery(&expr) {
            return Err(unsupported("a subquery in a load's columns"));
        }
        let described = computed_column(name, self.type_of(&expr)?);
        self.names().aliases.push(Named::new(expr.clone(), described));
        Ok(expr)
    }
}
