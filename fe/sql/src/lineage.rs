//! Describes a query's result columns, tracing each back to the table column that it repeats, if any.

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use staffa_common::schema::Column;
use staffa_common::session::{ColumnOrigin, ResultColumn};
use staffa_common::{Error, Result};
use staffa_exec::plan::ScanColumn;
use staffa_exec::sql_type;

use crate::lower::Lowered;
use crate::tables::StoredTable;

struct Source {
    column: Column,
    origin: ColumnOrigin,
}

pub fn result_columns(plan: &LogicalPlan, lowered: &Lowered) -> Result<Vec<ResultColumn>> {
    let fields = plan.schema().fields();
    let describe = |(position, field): (usize, &arrow::datatypes::FieldRef)| {
        let source = trace(plan, position);
        let declared_name =
            source.as_ref().map(|source| &source.column.name).filter(|name| name.to_lowercase() == *field.name());
        let name = lowered
            .written_name(position, fields.len())
            .or(declared_name)
            .or(lowered.spelling(field.name()))
            .unwrap_or(field.name())
            .clone();
        let computed = || {
            sql_type(field.data_type())
                .ok_or_else(|| Error::unsupported(format!("a result of type {}", field.data_type())))
        };
        Ok(ResultColumn {
            name,
            data_type: source.as_ref().map_or_else(computed, |source| Ok(source.column.data_type))?,
            nullable: source.as_ref().map_or(field.is_nullable(), |source| source.column.nullable),
            origin: source.map(|source| source.origin),
        })
    };
    fields.iter().enumerate().map(describe).collect()
}

fn trace(plan: &LogicalPlan, position: usize) -> Option<Source> {
    let through = |expr: &Expr, input: &LogicalPlan| {
        trace(input, input.schema().maybe_index_of_column(expr.clone().unalias().try_as_col()?)?)
    };
    match plan {
        LogicalPlan::TableScan(scan) => {
            let table = StoredTable::of(scan)?;
            let ScanColumn::Stored(column) = table.column(scan, position) else { return None };
            Some(Source {
                column,
                origin: ColumnOrigin { database: table.database.clone(), table: table.name.clone() },
            })
        }
        LogicalPlan::Projection(projection) => through(&projection.expr[position], &projection.input),
        LogicalPlan::Aggregate(aggregate) => through(aggregate.group_expr.get(position)?, &aggregate.input),
        LogicalPlan::Join(join) => {
            let column = Expr::Column(plan.schema().qualified_field(position).into());
            let (source, is_padded) = match through(&column, &join.left) {
                Some(source) => (source, matches!(join.join_type, JoinType::Right | JoinType::Full)),
                None => (through(&column, &join.right)?, matches!(join.join_type, JoinType::Left | JoinType::Full)),
            };
            Some(Source { column: Column { nullable: source.column.nullable || is_padded, ..source.column }, ..source })
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Window(_) => {
            let input = plan.inputs()[0];
            (position < input.schema().fields().len()).then(|| trace(input, position))?
        }
        _ => None,
    }
}
