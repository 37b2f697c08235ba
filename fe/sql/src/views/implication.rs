//! Whether a query reads only rows that a view's filter keeps.

use staffa_common::Value;
use staffa_common::formula::{Comparison, Formula, Operation, Term};
use staffa_common::value::array_of;
use staffa_functions::Evaluator;

use super::block::Block;
use crate::formulas::Restriction;

impl Block<'_> {
    /// Whether one of the block's conditions is true only where `wanted` is.
    pub fn implies(&self, wanted: &Formula) -> bool {
        self.conditions.iter().any(|condition| {
            self.table.formula(condition).as_ref() == Some(wanted)
                || Restriction::of(condition).and_then(|own| self.narrows(&own, wanted)) == Some(true)
        })
    }

    fn narrows(&self, restriction: &Restriction, wanted: &Formula) -> Option<bool> {
        use Comparison::*;
        let column = self.table.0.get(restriction.column).filter(|own| wanted.columns().all(|id| id == own.id))?;
        if let [Term::Column(_), Term::Apply(Operation::IsNotNull, 1)] = wanted.0[..] {
            return Some(true);
        }
        let values = restriction.constants()?;
        if restriction.comparison == Equal {
            let evaluator = Evaluator::new(wanted, self.zone, |_| 0).ok()?;
            let flags = evaluator.holds(&[array_of(column.data_type, values.iter())], values.len()).ok()?;
            return Some(flags.true_count() == values.len());
        }
        let [Term::Column(_), Term::Constant(_, limit), Term::Apply(Operation::Compare(comparison), 2)] = &wanted.0[..]
        else {
            return None;
        };
        let order = values[0].cmp(limit);
        Some(
            *limit != Value::Null
                && match (restriction.comparison, comparison) {
                    (Greater, Greater | AtLeast | NotEqual) | (AtLeast, AtLeast) => order.is_ge(),
                    (AtLeast, Greater | NotEqual) => order.is_gt(),
                    (Less, Less | AtMost | NotEqual) | (AtMost, AtMost) => order.is_le(),
                    (AtMost, Less | NotEqual) => order.is_lt(),
                    _ => false,
                },
        )
    }
}
