//! Finishes a tree that sqlparser built: restores our operators, drops `FROM DUAL`, and refuses the clauses
//! of other dialects, which a planner might otherwise pass over in silence.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, Query, Select, Statement, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut,
};
use staffa_common::{Error, Result};

pub(crate) fn normalize<T: VisitMut>(mut tree: T) -> Result<T> {
    match tree.visit(&mut Normalizer) {
        ControlFlow::Continue(()) => Ok(tree),
        ControlFlow::Break(feature) => Err(Error::unsupported(feature)),
    }
}

struct Normalizer;

type Refusal = ControlFlow<&'static str>;

fn refuse(present: bool, feature: &'static str) -> Refusal {
    if present { ControlFlow::Break(feature) } else { ControlFlow::Continue(()) }
}

impl VisitorMut for Normalizer {
    type Break = &'static str;

    fn pre_visit_statement(&mut self, _: &mut Statement) -> Refusal {
        ControlFlow::Break("a write inside a query")
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> Refusal {
        refuse(!query.locks.is_empty(), "SELECT ... FOR UPDATE or FOR SHARE")?;
        refuse(query.for_clause.is_some(), "SELECT ... FOR")
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Refusal {
        refuse(select.into.is_some(), "SELECT ... INTO")?;
        refuse(!select.lateral_views.is_empty(), "LATERAL VIEW")?;
        // The other modifiers only tune MySQL's planner and caches.
        refuse(select.select_modifiers.take().is_some_and(|given| given.sql_calc_found_rows), "SQL_CALC_FOUND_ROWS")?;
        if let [TableWithJoins { relation: TableFactor::Table { name, alias: None, args: None, .. }, joins }] =
            &*select.from
            && let [part] = name.0.as_slice()
            && part.as_ident().is_some_and(|name| name.quote_style.is_none() && name.value.eq_ignore_ascii_case("dual"))
            && joins.is_empty()
        {
            select.from.clear();
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Refusal {
        if let TableFactor::Table { index_hints, .. } = factor {
            index_hints.clear();
        }
        match factor {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                ControlFlow::Break("TABLESAMPLE")
            }
            TableFactor::Table { with_hints, .. } => refuse(!with_hints.is_empty(), "a WITH hint on a table"),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Refusal {
        match expr {
            Expr::Array(_) => return ControlFlow::Break("an ARRAY literal"),
            Expr::CompoundFieldAccess { .. } => return ControlFlow::Break("a subscript or field of a nested value"),
            Expr::MatchAgainst { .. } => return ControlFlow::Break("MATCH ... AGAINST"),
            Expr::BinaryOp { left, op, right } => match op {
                BinaryOperator::Custom(name) if name.eq_ignore_ascii_case("div") => {
                    *op = BinaryOperator::MyIntegerDivide
                }
                BinaryOperator::Custom(name) if name.eq_ignore_ascii_case("mod") => *op = BinaryOperator::Modulo,
                BinaryOperator::Custom(_) => {
                    let take = |side: &mut Expr| Box::new(std::mem::replace(side, Expr::value(Value::Null)));
                    *expr = Expr::IsDistinctFrom(take(left), take(right));
                }
                _ => {}
            },
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
