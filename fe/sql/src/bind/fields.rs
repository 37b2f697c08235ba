//! Binds expressions over the fields of a load.

use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan};
use staffa_common::schema::Column;
use staffa_common::session::ResultColumn;
use staffa_exec::{from_datafusion, to_datafusion};
use staffa_load::computed::Assignment;
use staffa_parser::parse_expression;

use super::names::{Named, Relation};
use super::relations::computed_column;
use super::subqueries::has_subquery;
use super::{Binder, unsupported};
use crate::context::QueryContext;

/// Gives a schema of the fields and then the assignments, and each assignment's expression over it. A name is a
/// field's before it is an earlier assignment's.
pub fn bind_assignments(
    fields: &[Column],
    assignments: &[Assignment],
    context: &QueryContext,
) -> Result<(DFSchemaRef, Vec<Expr>)> {
    let mut values = Values { binder: Binder::new(context), schema: DFSchema::empty().into(), named: Vec::new() };
    values.add(fields.iter().map(|field| computed_column(&field.name, field.data_type)).collect())?;
    let mut exprs = Vec::new();
    for Assignment { name, expression } in assignments {
        let in_column = |error| to_datafusion(from_datafusion(error).at(format!("column `{name}`")));
        let (expr, column) = values.bind(name, expression).map_err(in_column)?;
        values.add(vec![column])?;
        exprs.push(expr);
    }
    Ok((values.schema, exprs))
}

/// What the next expression can read.
struct Values<'a> {
    binder: Binder<'a>,
    schema: DFSchemaRef,
    named: Vec<Named>,
}

impl Values<'_> {
    fn add(&mut self, columns: Vec<ResultColumn>) -> Result<()> {
        let schema = DFSchema::try_from(self.binder.fields_for(&columns))?;
        for (column, described) in schema.columns().into_iter().zip(columns) {
            let named = Named::new(Expr::Column(column), described);
            if self.named.iter().all(|known| known.key != named.key) {
                self.named.push(named);
            }
        }
        std::sync::Arc::make_mut(&mut self.schema).merge(&schema);
        Ok(())
    }

    fn bind(&mut self, name: &str, text: &str) -> Result<(Expr, ResultColumn)> {
        let plan = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: self.schema.clone() });
        self.binder.reading(&Relation { plan, columns: self.named.clone() }, |binder| {
            let expr = binder.plain_expr(&parse_expression(text).map_err(to_datafusion)?, "a load's columns")?;
            if has_subquery(&expr) {
                return Err(unsupported("a subquery in a load's columns"));
            }
            binder.type_of(&expr).map(|data_type| (expr, computed_column(name, data_type)))
        })
    }
}
