//! Evaluates an expression as DataFusion does, on Arrow arrays.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::{Column, Literal};
use foldhash::HashMap;
use staffa_common::Result;

use super::{Kernel, Scope};
use crate::arrays::{to_record_batch, to_vector};
use crate::execution::from_datafusion;
use crate::plan::{Expr, Slot, slots_of};
use crate::vector::Shape;

pub fn compile(scope: &Scope, expr: &Expr) -> Result<Kernel> {
    let slots = Vec::from_iter(slots_of(expr));
    let positions = scope.layout.positions(slots.iter().copied());
    let schema = Arc::new(scope.slots.project(&slots)?);
    let data_type = scope.type_of(expr)?;
    let renumber = |node: Expr| {
        let Some(column) = node.downcast_ref::<Column>() else { return Ok(Transformed::no(node)) };
        let index = slots.partition_point(|&slot| slot < column.index());
        Ok(Transformed::yes(Arc::new(Column::new(column.name(), index)) as Expr))
    };
    let expr = expr.clone().transform_up(renumber).map_err(from_datafusion)?.data;
    Ok(Kernel::new(Shape::of_type(data_type), true, move |batch| {
        let input = to_record_batch(&batch.select(&positions), &schema)?;
        let output = expr.evaluate(&input).and_then(|value| value.into_array(batch.rows)).map_err(from_datafusion)?;
        to_vector(&output, data_type)
    }))
}

/// Puts this run's constants in place of their slots, and folds what that makes constant.
pub fn bind_constants(expr: &Expr, constants: &HashMap<Slot, ScalarValue>) -> Result<Expr> {
    if constants.is_empty() {
        return Ok(expr.clone());
    }
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let one_row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?;
    let bind = |node: Expr| {
        let children = node.children();
        let value = match node.downcast_ref::<Column>() {
            Some(column) => constants.get(&column.index()).cloned(),
            None if children.is_empty() || node.is_volatile_node() => None,
            None if !children.iter().all(|child| child.is::<Literal>()) => None,
            // An error is left for the rows that reach it.
            None => {
                node.evaluate(&one_row).and_then(|value| ScalarValue::try_from_array(&value.into_array(1)?, 0)).ok()
            }
        };
        Ok(value.map_or_else(
            || Transformed::no(node.clone()),
            |value| Transformed::yes(Arc::new(Literal::new(value)) as Expr),
        ))
    };
    Ok(expr.clone().transform_up(bind).map_err(from_datafusion)?.data)
}
