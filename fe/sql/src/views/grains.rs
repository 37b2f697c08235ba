//! Reads a time from a key that holds it rounded down, where the rounding changes nothing.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use staffa_common::formula::{Comparison, Formula, Operation, Term};
use staffa_common::ids::ColumnId;
use staffa_common::{DataType, Value};
use staffa_functions::{Evaluator, coerce};

use super::block::Block;
use crate::bind::constant;
use crate::formulas::Restriction;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Grain {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Grain {
    fn named(unit: &str) -> Option<Self> {
        use Grain::*;
        let units = [("second", Second), ("minute", Minute), ("hour", Hour), ("day", Day), ("week", Week)];
        let mut units = units.into_iter().chain([("month", Month), ("quarter", Quarter), ("year", Year)]);
        units.find(|(name, _)| unit.eq_ignore_ascii_case(name)).map(|(_, grain)| grain)
    }

    /// Whether each span of `self` lies within one of `coarser`. Weeks straddle months.
    fn divides(self, coarser: Self) -> bool {
        self == coarser || (self < coarser && self != Self::Week)
    }

    /// The finest that a `date_format` pattern shows.
    fn shown_by(pattern: &str) -> Option<Self> {
        let grain = |code: &str| match code.chars().next()? {
            'Y' | 'y' => Some(Self::Year),
            'm' | 'c' | 'M' | 'b' => Some(Self::Month),
            'd' | 'e' | 'D' | 'j' | 'W' | 'a' | 'w' | 'U' | 'u' | 'V' | 'v' | 'X' | 'x' => Some(Self::Day),
            'H' | 'h' | 'I' | 'k' | 'l' | 'p' => Some(Self::Hour),
            'i' => Some(Self::Minute),
            's' | 'S' | 'T' | 'r' => Some(Self::Second),
            _ => None,
        };
        let grains = pattern.split('%').skip(1).map(grain).collect::<Option<Vec<_>>>()?;
        grains.into_iter().reduce(|finest, own| if own < finest { own } else { finest })
    }
}

/// For a function of one column: the column, the grain within which its value is the same, and whether that value is
/// the time rounded down.
fn grain_of(formula: &Formula) -> Option<(ColumnId, Grain, bool)> {
    let (Term::Apply(operation, _), operands) = formula.0.split_last()? else { return None };
    let (column, word) = match operands {
        [Term::Column(id)] => (*id, ""),
        [Term::Column(id), Term::Constant(_, Value::Bytes(word))]
        | [Term::Constant(_, Value::Bytes(word)), Term::Column(id)] => (*id, str::from_utf8(word).ok()?),
        _ => return None,
    };
    let name = match operation {
        Operation::Convert { to: DataType::Date, .. } => "date",
        Operation::Call { name, .. } => name,
        _ => return None,
    };
    let grain = match name {
        "date_trunc" => Grain::named(word)?,
        "date_format" => Grain::shown_by(word)?,
        _ if operands.len() > 1 => return None,
        "date" | "to_date" | "dayofmonth" | "dayofweek" | "dayofyear" | "dayname" | "weekday" => Grain::Day,
        "week" | "weekofyear" | "yearweek" | "to_days" => Grain::Day,
        "monthname" | "last_day" => Grain::Month,
        part => Grain::named(part)?,
    };
    Some((column, grain, matches!(name, "date_trunc" | "date" | "to_date")))
}

impl Block<'_> {
    /// `expr` over a key that rounds its one column down, if it has the same value there.
    pub fn over_coarser_time(&self, expr: &Expr) -> Option<Expr> {
        let restriction = Restriction::of(expr);
        let needed = self.table.formula(expr).as_ref().and_then(grain_of).map(|(_, grain, _)| grain);
        let [column] = Vec::from_iter(expr.column_refs())[..] else { return None };
        let stored = self.table.0.get(column).filter(|stored| stored.data_type.is_temporal())?;
        let keys = &self.view.derivation.keys;
        if keys.iter().any(|key| key.formula.as_column() == Some(stored.id)) {
            return None;
        }
        keys.iter().zip(&self.columns).find_map(|(key, held)| {
            let (_, grain, _) = grain_of(&key.formula).filter(|&(id, _, is_floor)| id == stored.id && is_floor)?;
            if let Some(restriction) = &restriction {
                let (operator, floor) = self.on_boundary(restriction, &key.formula, stored.data_type)?;
                return Some(binary_expr(held.clone(), operator, constant(key.column.data_type, &floor).ok()?));
            }
            needed.filter(|&needed| grain.divides(needed))?;
            let time = self.convert((held.clone(), key.column.data_type), stored.data_type)?;
            let replace = |part: Expr| {
                Ok(if part.try_as_col().is_some() { Transformed::yes(time.clone()) } else { Transformed::no(part) })
            };
            expr.clone().transform_up(replace).ok().map(|replaced| replaced.data)
        })
    }

    /// The same comparison on the rounded time, if it divides the times where one span ends and the next begins.
    fn on_boundary(
        &self,
        restriction: &Restriction,
        floor: &Formula,
        data_type: DataType,
    ) -> Option<(Operator, Value)> {
        let time = restriction.constants()?.first()?.as_int()?;
        let (operator, first) = match restriction.comparison {
            Comparison::AtLeast => (Operator::GtEq, time),
            Comparison::Less => (Operator::Lt, time),
            Comparison::Greater => (Operator::GtEq, time + 1),
            Comparison::AtMost => (Operator::Lt, time + 1),
            _ => return None,
        };
        data_type.integer_range().filter(|&(_, last)| first <= last)?;
        let evaluator = Evaluator::new(floor, self.zone, |_| 0).ok()?;
        let rounded = evaluator.evaluate(&[Value::Int(first).repeat(data_type, 1)], 1).ok()?;
        let is_start = Value::from_array(&coerce(&rounded, data_type, self.zone).ok()?, 0) == Value::Int(first);
        is_start.then(|| (operator, Value::from_array(&rounded, 0)))
    }
}
