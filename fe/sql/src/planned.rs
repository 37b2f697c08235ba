//! From a query's tree to a plan that can run on any snapshot with the same definitions.

use datafusion::logical_expr::LogicalPlan;
use staffa_common::ids::TableId;
use staffa_common::session::ResultColumn;
use staffa_parser::sqlparser::ast::Query;

use crate::bind::{Bound, bind};
use crate::context::QueryContext;
use crate::engine::Engine;
use crate::optimize::optimize;
use crate::place::place;

pub struct Planned {
    pub columns: Vec<ResultColumn>,
    pub(crate) plan: LogicalPlan,
    /// Every table that the query reads.
    pub tables: Vec<TableId>,
    /// Whether the query has its own `LIMIT`, which overrides `sql_select_limit`.
    pub has_limit: bool,
    /// Whether the same text and parameters would be planned the same way again.
    pub(crate) is_reusable: bool,
}

impl Planned {
    /// Blocks, and recurses as deeply as the query nests.
    pub(crate) fn new(engine: &Engine, query: &Query, context: &QueryContext) -> datafusion::common::Result<Self> {
        let Bound { mut plan, columns, tables, is_transient } = bind(query, context)?;
        if !context.is_preparing {
            plan = optimize(plan, &context.cancellation)?;
            if context.variables.enable_fast_paths() {
                plan = place(&plan, &engine.execution(&tables, context, None))?;
            }
        }
        Ok(Self { columns, plan, tables, has_limit: query.limit_clause.is_some(), is_reusable: !is_transient })
    }
}
