//! The rules of DataFusion's optimizer that we use.

use std::sync::{Arc, LazyLock};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{FunctionalDependencies, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::optimizer::ApplyOrder;
use datafusion::optimizer::{self as rules, AnalyzerRule, Optimizer, OptimizerConfig, OptimizerContext, OptimizerRule};
use staffa_exec::{cancelled, to_datafusion};
use tokio_util::sync::CancellationToken;

pub fn config_options() -> &'static Arc<ConfigOptions> {
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
        let mut options = ConfigOptions::new();
        // Every field that a program gives may hold NULL, whatever the logical plan worked out.
        options.execution.skip_physical_aggregate_schema_check = true;
        options.optimizer.max_passes = 1;
        Arc::new(options)
    });
    &OPTIONS
}

/// Left out are the rules for subqueries, which binding has made into joins, and those that trust functional
/// dependencies. DataFusion derives wrong ones from an aggregation above a join, and then drops group and sort keys.
fn steps() -> Vec<Optimizer> {
    let steps: [Vec<Arc<dyn OptimizerRule + Send + Sync>>; 7] = [
        vec![
            Arc::new(rules::optimize_unions::OptimizeUnions::new()),
            Arc::new(rules::simplify_expressions::SimplifyExpressions::new()),
        ],
        vec![
            Arc::new(rules::eliminate_filter::EliminateFilter::new()),
            Arc::new(rules::eliminate_limit::EliminateLimit::new()),
            Arc::new(rules::propagate_empty_relation::PropagateEmptyRelation::new()),
            Arc::new(rules::push_down_limit::PushDownLimit::new()),
        ],
        vec![Arc::new(rules::push_down_filter::PushDownFilter::new()), Arc::new(TightenOuterJoins)],
        vec![Arc::new(rules::extract_equijoin_predicate::ExtractEquijoinPredicate::new())],
        vec![Arc::new(rules::single_distinct_to_groupby::SingleDistinctToGroupBy::new())],
        vec![Arc::new(rules::common_subexpr_eliminate::CommonSubexprEliminate::new())],
        vec![Arc::new(HideDependencies), Arc::new(rules::optimize_projections::OptimizeProjections::new())],
    ];
    steps.into_iter().map(Optimizer::with_rules).collect()
}

/// The first steps run twice, since each pass can move what the one before it has freed.
pub fn optimize(plan: LogicalPlan, cancellation: &CancellationToken) -> Result<LogicalPlan> {
    run_steps(plan, (0..5).chain(0..7), cancellation)
}

/// For a plan that [`simplify`] has seen.
pub fn finish(plan: LogicalPlan, cancellation: &CancellationToken) -> Result<LogicalPlan> {
    run_steps(plan, 0..7, cancellation)
}

/// Leaves each aggregate and expression whole, so that a view can be matched with it.
pub fn simplify(plan: LogicalPlan, cancellation: &CancellationToken) -> Result<LogicalPlan> {
    run_steps(plan, (0..4).chain(0..4).chain([6]), cancellation)
}

fn run_steps(
    plan: LogicalPlan,
    mut places: impl Iterator<Item = usize>,
    cancellation: &CancellationToken,
) -> Result<LogicalPlan> {
    static STEPS: LazyLock<Vec<Optimizer>> = LazyLock::new(steps);
    let context = OptimizerContext::new_with_config_options(config_options().clone());
    // Binding settles every type but those of window frames and of stock functions' constants.
    let plan = TypeCoercion::new().analyze(plan, config_options())?;
    places.try_fold(plan, |plan, place| {
        if cancellation.is_cancelled() {
            Err(to_datafusion(cancelled()))
        } else {
            STEPS[place].optimize(plan, &context, |_, _| {})
        }
    })
}

/// Puts a projection that knows of no dependency under each aggregation, so that pruning columns keeps its keys.
#[derive(Debug)]
struct HideDependencies;

impl OptimizerRule for HideDependencies {
    fn name(&self) -> &str {
        "hide_dependencies"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Aggregate(mut aggregate) if !aggregate.input.schema().functional_dependencies().is_empty() => {
                let schema = aggregate
                    .input
                    .schema()
                    .as_ref()
                    .clone()
                    .with_functional_dependencies(FunctionalDependencies::empty())?;
                let columns = schema.columns().into_iter().map(Expr::Column).collect();
                aggregate.input = Arc::new(LogicalPlan::Projection(Projection::try_new_with_schema(
                    columns,
                    aggregate.input,
                    Arc::new(schema),
                )?));
                Ok(Transformed::yes(LogicalPlan::Aggregate(aggregate)))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}

/// DataFusion's rule, for filters that lie right on a join. It writes the columns of any projections in between into
/// the filter, whatever their size.
#[derive(Debug)]
struct TightenOuterJoins;

impl OptimizerRule for TightenOuterJoins {
    fn name(&self) -> &str {
        "tighten_outer_joins"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match &plan {
            LogicalPlan::Filter(filter) if matches!(*filter.input, LogicalPlan::Join(_)) => {
                rules::eliminate_outer_join::EliminateOuterJoin::new().rewrite(plan, config)
            }
            _ => Ok(Transformed::no(plan)),
        }
    }
}
