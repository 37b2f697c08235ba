//! Moves every part of an optimized plan that pipelines can run into programs. Stock operators keep the rest.

mod aggregation;
mod join_order;
mod node;
mod region;
mod support;
mod translate;
mod windows;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Extension, LogicalPlan};
use staffa_exec::Execution;

pub use self::node::{PipelineNode, PipelinePlanner};
pub use self::support::aggregate_call;
use self::support::is_supported;
use self::translate::Translator;

/// `execution` only supplies estimates. The result serves any snapshot with the same definitions.
pub fn place(plan: &LogicalPlan, execution: &Execution) -> Result<LogicalPlan> {
    if is_supported(plan) {
        return Ok(LogicalPlan::Extension(Extension { node: Arc::new(Translator::program(plan, execution)?) }));
    }
    place_inputs(plan, execution)
}

/// Leaves the top operator to DataFusion.
fn place_inputs(plan: &LogicalPlan, execution: &Execution) -> Result<LogicalPlan> {
    Ok(plan.clone().map_children(|input| place(&input, execution).map(Transformed::yes))?.data)
}
