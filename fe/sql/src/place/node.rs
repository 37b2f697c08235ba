//! A program as a node of a logical plan, and how one run turns it and any plain scans into operators.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use staffa_exec::{Execution, PipelineExec, Program};

use crate::tables::{PlainScan, StoredTable};

#[derive(Clone, Debug)]
pub struct PipelineNode {
    pub program: Arc<Program>,
    pub inputs: Vec<LogicalPlan>,
    pub schema: DFSchemaRef,
}

impl PipelineNode {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }
}

/// Nodes are equal only if they share their program.
impl PartialEq for PipelineNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.program, &other.program)
    }
}

impl Eq for PipelineNode {}

impl PartialOrd for PipelineNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Arc::as_ptr(&self.program).partial_cmp(&Arc::as_ptr(&other.program))
    }
}

impl Hash for PipelineNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.program).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for PipelineNode {
    fn name(&self) -> &str {
        "Pipelines"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Pipelines")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { inputs, ..self.clone() })
    }
}

pub struct PipelinePlanner(pub Arc<Execution>);

#[async_trait]
impl ExtensionPlanner for PipelinePlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let node = node.as_any().downcast_ref::<PipelineNode>();
        Ok(node.map(|node| Arc::new(PipelineExec::new(node.program.clone(), inputs.to_vec(), self.0.clone())) as _))
    }

    async fn plan_table_scan(
        &self,
        _: &dyn PhysicalPlanner,
        scan: &TableScan,
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(table) = StoredTable::of(scan) else { return Ok(None) };
        let schema = scan.projected_schema.inner().clone();
        let plain = PlainScan {
            scan: Arc::new(table.scan(scan, 0..schema.fields().len())),
            schema: schema.clone(),
            execution: self.0.clone(),
        };
        Ok(Some(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(plain)], None, [], false, None)?)))
    }
}
