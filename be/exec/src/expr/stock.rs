//! Evaluates an expression as DataFusion does, on Arrow arrays.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use foldhash::HashMap;
use staffa_common::Result;

use super::{Kernel, Scope};
use crate::arrays::{to_record_batch, to_vector};
use crate::execution::{from_datafusion, to_datafusion};
use crate::plan::{Expr, Slot, slots_of};
use crate::vector::{Batch, Kind, Shape};

/// Of a call on several columns, arguments that read one text column are evaluated apart, once for each string.
pub fn compile(scope: &Scope, expr: &Expr) -> Result<Kernel> {
    let (data_type, slots) = (scope.type_of(expr)?, Vec::from_iter(slots_of(expr)));
    let mut inputs: Vec<(Expr, Kernel)> = Vec::new();
    let is_text = |slot: Slot| matches!(scope.layout.shape(slot).kind, Kind::Text(_));
    if slots.len() > 1 {
        let hoist = |node: &Expr| {
            let is_call = node.is::<ScalarFunctionExpr>();
            if is_call && !is_volatile(node) && matches!(Vec::from_iter(slots_of(node))[..], [only] if is_text(only)) {
                inputs.push((node.clone(), scope.compile(node).map_err(to_datafusion)?));
                return Ok(TreeNodeRecursion::Jump);
            }
            // Only a call is sure to evaluate all that is below it, for every row.
            Ok(if is_call { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump })
        };
        expr.apply(hoist).map_err(from_datafusion)?;
    }
    let renumber = |node: Expr| {
        let index = match inputs.iter().position(|(input, _)| input == &node) {
            Some(index) => index,
            None if node.is::<Column>() => {
                inputs.push((node.clone(), scope.compile(&node).map_err(to_datafusion)?));
                inputs.len() - 1
            }
            None => return Ok(Transformed::no(node)),
        };
        Ok(Transformed::new(Arc::new(Column::new("", index)) as Expr, true, TreeNodeRecursion::Jump))
    };
    let expr = expr.clone().transform_down(renumber).map_err(from_datafusion)?.data;
    let field =
        |(input, _): &(Expr, _)| Ok(Field::new("", input.data_type(scope.slots).map_err(from_datafusion)?, true));
    let schema = Arc::new(Schema::new(inputs.iter().map(field).collect::<Result<Vec<_>>>()?));
    Ok(Kernel::new(Shape::of_type(data_type), true, move |batch| {
        let columns = inputs.iter().map(|(_, kernel)| kernel.evaluate(batch)).collect::<Result<_>>()?;
        let input = to_record_batch(&Batch { rows: batch.rows, columns }, &schema)?;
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
