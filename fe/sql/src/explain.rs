//! `EXPLAIN` for a plan that mixes programs and stock operators.

use datafusion::logical_expr::LogicalPlan;
use staffa_common::Result;
use staffa_exec::Execution;

use crate::place::PipelineNode;

pub fn explain(plan: &LogicalPlan, execution: &Execution, depth: usize, lines: &mut Vec<String>) -> Result<()> {
    if let Some(node) = PipelineNode::of(plan) {
        return node.program.explain(execution, depth, lines, &mut |input, depth, lines| {
            explain(&node.inputs[input], execution, depth, lines)
        });
    }
    lines.push(format!("{}Stock {}", "  ".repeat(depth), plan.display()));
    plan.inputs().into_iter().try_for_each(|input| explain(input, execution, depth + 1, lines))
}
