//! Turns the expressions in a load's `columns` into functions on arrays.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::create_physical_expr;
use staffa_common::background::STACK_BYTES;
use staffa_common::schema::Column;
use staffa_common::{DataType, Error, ErrorKind};
use staffa_exec::{Recipe, from_datafusion, known_type, scalar_call, to_datafusion};
use staffa_load::computed::{Assignment, Computation, Evaluate, Reading};

use crate::bind::bind_assignments;
use crate::context::QueryContext;

/// Expressions are evaluated on the threads that parse loads, whose stacks are of the usual size.
const MAX_DEPTH: usize = 64;

/// One computation for each assignment.
pub fn computations(
    fields: &[Column],
    assignments: &[Assignment],
    context: &QueryContext,
) -> staffa_common::Result<Vec<Computation>> {
    let bind = || {
        let (schema, exprs) = bind_assignments(fields, assignments, context)?;
        exprs.iter().map(|expr| Fields { schema: &schema, context }.computation(expr)).collect::<Result<_>>()
    };
    std::thread::scope(|scope| {
        let binding = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, bind)?;
        binding.join().map_err(|_| Error::internal("the binder panicked"))?.map_err(from_datafusion)
    })
}

fn is_deeper_than(depth: usize, expr: &Expr) -> bool {
    let go_on = |part: &Expr| {
        let is_too_deep = depth == 0 || is_deeper_than(depth - 1, part);
        Ok(if is_too_deep { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(expr.apply_children(go_on), Ok(TreeNodeRecursion::Stop))
}

struct Fields<'a> {
    schema: &'a DFSchema,
    context: &'a QueryContext,
}

impl Fields<'_> {
    fn computation(&self, expr: &Expr) -> Result<Computation> {
        if is_deeper_than(MAX_DEPTH, expr) {
            let message = format!("an expression in a load's columns may nest {MAX_DEPTH} deep");
            return Err(to_datafusion(Error::new(ErrorKind::LimitExceeded, message)));
        }
        let mut readings = Vec::new();
        expr.apply(|part| match part {
            // A branch may be there to deal with just such text.
            Expr::Case(_) => Ok(TreeNodeRecursion::Jump),
            _ => self.add_readings(part, &mut readings).map(|()| TreeNodeRecursion::Continue),
        })?;
        Ok(Computation { reads: self.reads(expr)?, evaluate: self.evaluator(expr)?, readings })
    }

    /// Notes each text field that this call reads as something else. A `CAST` is left to give NULL, as it asks.
    fn add_readings(&self, expr: &Expr, readings: &mut Vec<Reading>) -> Result<()> {
        let Expr::ScalarFunction(call) = expr else { return Ok(()) };
        let type_of = |expr: &Expr| known_type(&expr.get_type(self.schema)?).map_err(to_datafusion);
        for argument in &call.args {
            let Some(column) = argument.try_as_col() else { continue };
            let (probe, wanted) = match call.name() {
                _ if !type_of(argument)?.is_text() => continue,
                "to_bitmap" => (expr.clone(), format!("whole number from 0 to {}", u64::MAX)),
                "bitmap_from_string" | "base64_to_bitmap" => (expr.clone(), DataType::Bitmap.to_string()),
                "percentile_hash" | "add" | "subtract" | "multiply" | "divide" | "int_divide" | "mod" | "negate" => {
                    let zone = self.context.variables.time_zone();
                    let conversion = Recipe::Conversion { to: DataType::Double, is_explicit: false, zone };
                    (scalar_call(conversion, vec![argument.clone()])?, "number".to_owned())
                }
                _ => continue,
            };
            let (field, complaint) = (self.schema.index_of_column(column)?, format!("is not a valid {wanted}"));
            readings.push(Reading { field, complaint, evaluate: self.evaluator(&probe)? });
        }
        Ok(())
    }

    fn reads(&self, expr: &Expr) -> Result<Vec<usize>> {
        expr.column_refs().into_iter().map(|column| self.schema.index_of_column(column)).collect()
    }

    fn evaluator(&self, expr: &Expr) -> Result<Evaluate> {
        let reads = self.reads(expr)?;
        let schema = Arc::new(self.schema.as_arrow().project(&reads)?);
        let (properties, planning) = (ExecutionProps::new(), PhysicalPlanningContext::default());
        let physical = create_physical_expr(expr, &DFSchema::try_from(schema.clone())?, &properties, &planning)?;
        Ok(Box::new(move |fields: &[ArrayRef], rows| {
            let arrays = reads.iter().map(|&field| fields[field].clone()).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?;
            physical.evaluate(&batch).and_then(|values| values.into_array(rows)).map_err(from_datafusion)
        }))
    }
}
