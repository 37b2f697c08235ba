//! Turns the expressions in a load's `columns` into functions on arrays.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::create_physical_expr;
use staffa_common::background::STACK_BYTES;
use staffa_common::schema::Column;
use staffa_common::{DataType, Error, ErrorKind};
use staffa_exec::{Recipe, from_datafusion, known_type, scalar_call, to_datafusion};
use staffa_load::computed::{Assignment, Computation, Evaluate, Reading};

use crate::bind::{bind_assignments, case};
use crate::context::QueryContext;

/// Expressions are evaluated on the threads that parse loads, whose stacks are of the usual size.
const MAX_DEPTH: usize = 64;

/// What these are given may be NULL on purpose.
const HANDLERS: [&str; 3] = ["coalesce", "ifnull", "nullif"];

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
        if expr.exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if call.name() == "sleep")))? {
            return Err(to_datafusion(Error::unsupported("sleep in a load's columns")));
        }
        let mut readings = Vec::new();
        expr.apply(|part| match part {
            Expr::ScalarFunction(call) if !HANDLERS.contains(&call.name()) => {
                readings.extend(self.reading(part, call)?);
                Ok(TreeNodeRecursion::Continue)
            }
            Expr::ScalarFunction(_) | Expr::Case(_) => Ok(TreeNodeRecursion::Jump),
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        let (data_type, reads) = (self.type_of(expr)?, self.reads(expr)?);
        Ok(Computation { data_type, reads, evaluate: self.evaluator(expr)?, readings })
    }

    fn type_of(&self, expr: &Expr) -> Result<DataType> {
        known_type(&expr.get_type(self.schema)?).map_err(to_datafusion)
    }

    /// How to find the rows for which this call gives NULL because it cannot read a value.
    fn reading(&self, whole: &Expr, call: &ScalarFunction) -> Result<Option<Reading>> {
        let (name, result, zone) = (call.name(), self.type_of(whole)?, self.context.variables.time_zone());
        let convert =
            |expr: &Expr, to| scalar_call(Recipe::Conversion { to, is_explicit: true, zone }, vec![expr.clone()]);
        let varying = call.args.iter().filter(|argument| argument.as_literal().is_none());
        let is_read = |argument: &&Expr| result.is_sketch() || self.type_of(argument).is_ok_and(DataType::is_text);
        let subject = varying.filter(is_read).find(|argument| !self.type_of(argument).is_ok_and(DataType::is_sketch));
        let Some(subject) = subject else { return Ok(None) };
        let (probe, complaint) = match name {
            // These also give NULL for a zero.
            "divide" | "int_divide" | "mod" | "pmod" => {
                (convert(subject, DataType::Double)?, "is not a valid number".to_owned())
            }
            "to_bitmap" => (whole.clone(), format!("is not a valid whole number from 0 to {}", u64::MAX)),
            "convert" => (whole.clone(), format!("is not a valid {result}")),
            "date_format" | "from_unixtime" | "parse_json" => (whole.clone(), format!("cannot be read by {name}")),
            // Text that is searched need not hold what is sought.
            _ if name == "cast" || result.is_text() || name.contains("json") => return Ok(None),
            _ => (whole.clone(), format!("cannot be read by {name}")),
        };
        let has_failed =
            call.args.iter().fold(probe.is_null(), |all, argument| all.and(argument.clone().is_not_null()));
        let unread = case([(has_failed, convert(subject, DataType::STRING)?)], None);
        Ok(Some(Reading { complaint, unread: self.evaluator(&unread)? }))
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
