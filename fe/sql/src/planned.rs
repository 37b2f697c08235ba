//! From a query's tree to a plan that can run on any snapshot with the same definitions.

use std::sync::{Arc, LazyLock};

use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Analyzer, Optimizer, OptimizerContext};
use datafusion::sql::planner::{NullOrdering, ParserOptions, SqlToRel};
use staffa_common::Result;
use staffa_common::ids::TableId;
use staffa_common::session::ResultColumn;
use staffa_exec::from_datafusion;
use staffa_parser::sqlparser::ast::{Query, Statement};

use crate::context::QueryContext;
use crate::engine::Engine;
use crate::lineage::result_columns;
use crate::lower::lower;
use crate::place::place;
use crate::typing::Typer;
use crate::unbound::Provider;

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

pub fn config_options() -> &'static Arc<ConfigOptions> {
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
        let mut options = ConfigOptions::new();
        // Every field that a program gives may hold NULL, whatever the logical plan worked out.
        options.execution.skip_physical_aggregate_schema_check = true;
        options.optimizer.enable_leaf_expression_pushdown = false;
        Arc::new(options)
    });
    &OPTIONS
}

impl Planned {
    /// Blocks, and recurses as deeply as the query nests.
    pub(crate) fn new(engine: &Engine, mut query: Query, context: &QueryContext) -> Result<Self> {
        static RULES: LazyLock<(Analyzer, Optimizer)> = LazyLock::new(|| (Analyzer::new(), Optimizer::new()));
        let lowered = lower(&mut query, context)?;
        let (options, has_limit) = (config_options(), query.limit_clause.is_some());
        let provider = Provider { tables: &lowered.sources, options };
        let syntax = ParserOptions::new().with_enable_ident_normalization(false);
        let planner = SqlToRel::new_with_options(
            &provider,
            ParserOptions { default_null_ordering: NullOrdering::NullsMin, ..syntax },
        );
        let untyped = planner.sql_statement_to_plan(Statement::Query(Box::new(query))).map_err(from_datafusion)?;

        let optimizer_context = OptimizerContext::new_with_config_options(options.clone());
        let mut typer = Typer::new(context, &lowered.constants);
        let typed = typer.query(&untyped).map_err(from_datafusion)?;
        let columns = result_columns(&typed, &lowered)?;
        let is_reusable = !lowered.is_transient && !typer.is_volatile;

        let optimize = || {
            let (analyzer, optimizer) = &*RULES;
            let plan = optimizer.optimize(
                analyzer.execute_and_check(typed, options, |_, _| {})?,
                &optimizer_context,
                |_, _| {},
            )?;
            if context.variables.enable_fast_paths() {
                place(&plan, &engine.execution(&lowered.tables, context, None))
            } else {
                Ok(plan)
            }
        };
        Ok(Self { columns, plan: optimize().map_err(from_datafusion)?, tables: lowered.tables, has_limit, is_reusable })
    }
}
