//! Reads a plan's expressions as formulas and as conditions on one column, for views and small queries.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::{InList, Placeholder};
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use staffa_common::Value;
use staffa_common::formula::{Comparison, Formula, Operation, Term};
use staffa_common::ids::ColumnId;
use staffa_exec::{Recipe, recipe_of, scalar_of, sql_type};

use crate::bind::constant_of;

/// A formula is worked out by recursion, on threads with ordinary stacks.
pub const MAX_OPERATIONS: usize = 200;

/// The place of a lifted literal among its plan's parameters.
pub fn parameter_of(placeholder: &Placeholder) -> Option<usize> {
    placeholder.id.strip_prefix('$')?.parse().ok()
}

/// The condition itself, if it was sealed.
pub fn unsealed(expr: &Expr) -> &Expr {
    match expr {
        Expr::ScalarFunction(call) if matches!(recipe_of(&call.func), Some(Recipe::Sealed)) => &call.args[0],
        other => other,
    }
}

fn comparison_of(operator: Operator) -> Option<Comparison> {
    Some(match operator {
        Operator::Eq => Comparison::Equal,
        Operator::NotEq => Comparison::NotEqual,
        Operator::Lt => Comparison::Less,
        Operator::LtEq => Comparison::AtMost,
        Operator::Gt => Comparison::Greater,
        Operator::GtEq => Comparison::AtLeast,
        Operator::IsDistinctFrom => Comparison::Distinct,
        Operator::IsNotDistinctFrom => Comparison::NotDistinct,
        _ => return None,
    })
}

fn operation_of(expr: &Expr) -> Option<Operation> {
    Some(match expr {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => Operation::And,
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => Operation::Or,
        Expr::BinaryExpr(binary) => Operation::Compare(comparison_of(binary.op)?),
        Expr::Not(_) => Operation::Not,
        Expr::IsNull(_) => Operation::IsNull,
        Expr::IsNotNull(_) => Operation::IsNotNull,
        Expr::InList(list) => Operation::In { negated: list.negated },
        &Expr::Like(Like { negated, escape_char: None, case_insensitive: false, .. }) => Operation::Like { negated },
        Expr::Case(case) if case.expr.is_none() => Operation::Case,
        Expr::Cast(cast) => Operation::Widen(sql_type(cast.field.data_type())?),
        Expr::ScalarFunction(call) => match recipe_of(&call.func)?.clone() {
            Recipe::Library { name, arguments, .. } => {
                Operation::Call { name: staffa_functions::lookup(&name)?.name.to_owned(), arguments }
            }
            Recipe::Conversion { to, is_explicit, .. } => Operation::Convert { to, is_explicit },
            _ => return None,
        },
        _ => return None,
    })
}

/// `None` if `expr` is large, can differ between runs, or has a part that no formula has.
/// `leaf` names its columns and parameters.
pub fn formula_of(expr: &Expr, leaf: &impl Fn(&Expr) -> Option<ColumnId>) -> Option<Formula> {
    let (mut terms, mut waiting, mut operations) = (Vec::new(), vec![expr], 0);
    while let Some(expr) = waiting.pop().map(unsealed) {
        match expr {
            Expr::Alias(alias) => waiting.push(&alias.expr),
            Expr::Column(_) | Expr::Placeholder(_) => terms.push(Term::Column(leaf(expr)?)),
            Expr::Literal(value, _) => {
                let (data_type, value) = scalar_of(value).filter(|(own, _)| own.arrow() == value.data_type())?;
                terms.push(Term::Constant(data_type, value));
            }
            _ => {
                let (operation, before) = (operation_of(expr).filter(|_| operations < MAX_OPERATIONS)?, waiting.len());
                let add = |operand| -> Result<_> {
                    waiting.push(operand);
                    Ok(TreeNodeRecursion::Continue)
                };
                expr.apply_children(add).ok()?;
                terms.push(Term::Apply(operation, (waiting.len() - before) as u32));
                operations += 1;
            }
        }
    }
    terms.reverse();
    Some(Formula(terms))
}

/// A condition that compares one column with constants or parameters.
pub struct Restriction<'a> {
    pub column: &'a Column,
    /// `Equal` means that it equals any of `operands`. The others have one.
    pub comparison: Comparison,
    pub operands: Vec<&'a Expr>,
}

impl<'a> Restriction<'a> {
    pub fn of(condition: &'a Expr) -> Option<Self> {
        use Comparison::*;
        let (column, comparison, operands) = match unsealed(condition) {
            Expr::InList(InList { expr, list, negated: false }) => (expr, Equal, list.iter().collect()),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                let (mut left, right) = (Self::of(left)?, Self::of(right)?);
                left.operands.extend(right.operands);
                return (left.column == right.column && [left.comparison, right.comparison] == [Equal; 2])
                    .then_some(left);
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => (left, comparison_of(*op)?, vec![&**right]),
            _ => return None,
        };
        // Stored floats have one zero, and constants two.
        let is_known = |operand: &&Expr| match operand {
            Expr::Placeholder(_) => true,
            other => constant_of(other).is_some_and(|(data_type, _)| !data_type.is_float()),
        };
        let is_plain = matches!(comparison, Equal | Less | AtMost | Greater | AtLeast) && operands.iter().all(is_known);
        is_plain.then_some(Self { column: column.try_as_col()?, comparison, operands })
    }

    /// `None` if any is a parameter.
    pub fn constants(&self) -> Option<Vec<Value>> {
        self.operands.iter().map(|operand| Some(constant_of(operand)?.1)).collect()
    }
}
