//! Makes parameters of the literals that `WHERE` compares a table's columns with, so that a plan serves other values.
//!
//! A literal that shapes the plan stays as it is: one in a column's name, one that sets the type of a comparison, and
//! one that decides whether a view can answer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use staffa_catalog::state::Table;
use staffa_common::ids::ColumnId;
use staffa_common::{DataType, Value};
use staffa_exec::{Recipe, scalar_call};
use staffa_parser::sqlparser::ast::{self, BinaryOperator, Expr as Sql, UnaryOperator};
use staffa_parser::sqlparser::tokenizer::Location;

use super::Binder;
use super::conversions::constant_of;
use super::operators::{connect, refuse_aggregates};
use crate::literals::Literals;

/// Where a parameter's value comes from.
#[derive(Clone, Copy)]
pub struct Lifted {
    /// A place in [`Literals::list`].
    pub literal: usize,
    pub data_type: DataType,
    pub is_negated: bool,
}

#[derive(Default)]
pub struct Lifting {
    pub parameters: Vec<Lifted>,
    /// Theirs in this statement.
    pub values: Vec<Value>,
    /// The literals that were also bound as they are. A common table expression is bound at each use.
    pub kept: HashSet<usize>,
}

pub(super) struct Lifter<'a> {
    literals: &'a Literals<'a>,
    /// The literals of the text, by where the parser says they start.
    places: HashMap<Location, usize>,
    columns: HashSet<Column>,
    /// Inside a select list, whose text names a column.
    is_naming: bool,
    pub done: Lifting,
}

impl<'a> Lifter<'a> {
    pub fn new(text: &str, literals: &'a Literals<'a>) -> Self {
        let (mut place, mut offsets, mut places) =
            (Location::new(1, 1), literals.offsets.iter().peekable(), HashMap::new());
        for (offset, letter) in text.char_indices() {
            if offsets.next_if_eq(&&offset).is_some() {
                places.insert(place, places.len());
            }
            place = if letter == '\n' {
                Location::new(place.line + 1, 1)
            } else {
                Location::new(place.line, place.column + 1)
            };
        }
        Self { literals, places, columns: HashSet::new(), is_naming: false, done: Lifting::default() }
    }

    /// `names` are those of the table's columns in a scan.
    pub fn add_columns(&mut self, table: &Table, names: Vec<Column>) {
        let views = table.views.iter().map(|view| &view.derivation);
        let formulas = views.flat_map(|view| {
            view.filter.iter().chain(view.keys.iter().map(|key| &key.formula).filter(|key| key.as_column().is_none()))
        });
        let deciding: HashSet<ColumnId> = formulas.flat_map(|formula| formula.columns()).collect();
        let columns = names.into_iter().zip(&table.definition.schema.columns);
        self.columns.extend(columns.filter(|(_, column)| !deciding.contains(&column.id)).map(|(name, _)| name));
    }

    /// The literal that `written` is, and whether it is negated.
    fn find(&self, written: &Sql) -> Option<(usize, bool)> {
        let value = match written {
            Sql::Value(value) => value,
            Sql::TypedString(typed) => &typed.value,
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(**expr, Sql::Value(_)) => {
                return self.find(expr).map(|(literal, _)| (literal, true));
            }
            _ => return None,
        };
        let literal = match &value.value {
            ast::Value::Placeholder(name) => {
                self.literals.offsets.len() + name[1..].parse::<usize>().ok()?.checked_sub(1)?
            }
            _ => *self.places.get(&value.span.start)?,
        };
        Some((literal, false))
    }

    /// `bound` is what `written` became, where it is compared with `operand`.
    fn lift(&mut self, operand: &Expr, written: &Sql, bound: &mut Expr) {
        let Some((literal, is_negated)) = self.find(written) else { return };
        let is_converted = matches!(operand, Expr::Cast(_))
            || matches!(operand, Expr::ScalarFunction(call) if call.name() == "convert");
        let columns = operand.column_refs();
        let is_free = !self.is_naming
            && !is_converted
            && !columns.is_empty()
            && columns.iter().all(|own| self.columns.contains(*own));
        let is_as_bound = |(data_type, value): &(DataType, Value)| {
            let is_typed_so = !matches!(written, Sql::TypedString(typed) if staffa_parser::data_type_of(&typed.data_type).ok() != Some(*data_type));
            is_typed_so
                && self.literals.list.get(literal).and_then(|own| own.as_type(*data_type, is_negated)).as_ref()
                    == Some(value)
        };
        let Some((data_type, value)) = constant_of(bound).filter(|own| is_free && is_as_bound(own)) else {
            self.done.kept.insert(literal);
            return;
        };
        let (name, field) = (format!("${}", self.done.values.len()), Field::new("", data_type.arrow(), false));
        *bound = Expr::Placeholder(Placeholder::new_with_field(name, Some(Arc::new(field))));
        self.done.parameters.push(Lifted { literal, data_type, is_negated });
        self.done.values.push(value);
    }

    fn lift_term(&mut self, written: &Sql, bound: &mut Expr) -> Result<()> {
        match (written, bound) {
            (
                Sql::Between { negated: false, low, high, .. },
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }),
            ) => {
                for (written, half) in [(low, left), (high, right)] {
                    if let Expr::BinaryExpr(BinaryExpr { left, right, .. }) = &mut **half {
                        self.lift(left, written, right);
                    }
                }
            }
            (Sql::InList { list, .. }, bound) => {
                let Expr::InList(own) = bound else { return Ok(()) };
                list.iter().zip(&mut own.list).for_each(|(written, item)| self.lift(&own.expr, written, item));
                if own.list.iter().any(|item| matches!(item, Expr::Placeholder(_))) {
                    *bound = scalar_call(Recipe::Sealed, vec![std::mem::take(bound)])?;
                }
            }
            (Sql::BinaryOp { left: first, op, right: second }, Expr::BinaryExpr(BinaryExpr { left, right, .. })) => {
                use BinaryOperator::*;
                if matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
                    // The binder puts the constant second.
                    self.lift(left, if self.find(second).is_some() { second } else { first }, right);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Binder<'_> {
    /// Binds a select item. If it `names` its column, its literals stay as they are.
    pub(super) fn naming<T>(&mut self, names: bool, bind: impl FnOnce(&mut Self) -> T) -> T {
        let was_naming = self.lifter.as_ref().is_some_and(|lifter| lifter.is_naming);
        self.lifter.iter_mut().for_each(|lifter| lifter.is_naming |= names);
        let bound = bind(self);
        self.lifter.iter_mut().for_each(|lifter| lifter.is_naming = was_naming);
        bound
    }

    pub(super) fn where_clause(&mut self, written: &Sql) -> Result<Expr> {
        let (mut terms, mut waiting) = (Vec::new(), vec![written]);
        while let Some(term) = waiting.pop() {
            match term {
                Sql::Nested(inner) => waiting.push(inner),
                Sql::BinaryOp { op: BinaryOperator::And, left, right } => waiting.extend([&**right, left]),
                _ => {
                    let mut bound = self.condition(term)?;
                    self.lifter.iter_mut().try_for_each(|lifter| lifter.lift_term(term, &mut bound))?;
                    terms.push(bound);
                }
            }
        }
        let condition = connect(Operator::And, terms);
        refuse_aggregates(&condition, "WHERE").map(|()| condition)
    }
}
