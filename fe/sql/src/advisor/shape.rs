//! What a query needs of a view: the keys that it groups and filters by, and its aggregates.
//!
//! Each is kept as text in one spelling, so that equal needs compare equal and can be written into a statement.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use staffa_common::ids::{ColumnId, TableId};
use staffa_common::schema::TableSchema;
use staffa_parser::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Ident, ObjectName, Query, Select, SelectItem, SetExpr, TableFactor,
    TableWithJoins, Value, visit_expressions, visit_expressions_mut,
};
use staffa_parser::{quote_name, quote_text};

use super::estimate::Grain;
use crate::bind::{is_aggregate, table_name};
use crate::context::QueryContext;

/// A shape with more text is not logged, which bounds the log's memory.
const MAX_TEXT_BYTES: usize = 8 << 10;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Needs {
    pub table: TableId,
    pub database: String,
    pub keys: BTreeMap<Key, Role>,
    pub aggregates: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub text: String,
    pub columns: BTreeSet<ColumnId>,
    pub grain: Grain,
}

/// In the order in which keys are best sorted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Tested with `=` or `IN`.
    Equality,
    Filter,
    Group,
}

impl Needs {
    pub fn of(query: &Query, context: &QueryContext) -> Option<Self> {
        let (None, SetExpr::Select(select)) = (&query.with, &*query.body) else { return None };
        let [TableWithJoins { relation: TableFactor::Table { name, .. }, joins }] = &select.from[..] else {
            return None;
        };
        let name = table_name(name).ok().filter(|_| joins.is_empty())?;
        let database = name.database_or(context.database.as_deref()).ok()?;
        let table = context.snapshot.table(database, &name.name).ok()?;
        let mut reader = Reader { schema: &table.definition.schema, select, keys: BTreeMap::new() };

        let mut aggregates = BTreeSet::new();
        let collected = visit_expressions(query, |expr| match expr {
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => ControlFlow::Break(()),
            Expr::Function(call) if call.over.is_none() && is_measure(&call.name.to_string().to_lowercase()) => {
                reader.spell(expr).map_or(ControlFlow::Break(()), |own| {
                    aggregates.insert(own.text);
                    ControlFlow::Continue(())
                })
            }
            _ => ControlFlow::Continue(()),
        });
        let (ControlFlow::Continue(()), GroupByExpr::Expressions(groups, _)) = (collected, &select.group_by) else {
            return None;
        };
        if groups.is_empty() && aggregates.is_empty() {
            select.distinct.as_ref()?;
            select.projection.iter().try_for_each(|item| reader.add(expr_of(item)?, Role::Group))?;
        }
        groups.iter().try_for_each(|group| reader.add_group(group))?;
        select.selection.iter().try_for_each(|condition| reader.add_condition(condition, Role::Equality))?;
        let bytes: usize = reader.keys.keys().map(|key| &key.text).chain(&aggregates).map(String::len).sum();
        (bytes <= MAX_TEXT_BYTES).then(|| Self {
            table: table.id,
            database: database.into(),
            keys: reader.keys,
            aggregates,
        })
    }

    /// Whether a view with these keys has, or can work out, every key of `other`.
    pub fn has_keys_of(&self, other: &Self) -> bool {
        let has_column =
            |id: &ColumnId| self.keys.keys().any(|own| own.grain == Grain::Column && own.columns.contains(id));
        let has_key = |key: &Key| self.keys.contains_key(key) || key.columns.iter().all(has_column);
        self.table == other.table && other.keys.keys().all(has_key)
    }
}

fn is_measure(function: &str) -> bool {
    is_aggregate(function) && !function.starts_with("grouping")
}

fn expr_of(item: &SelectItem) -> Option<&Expr> {
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item { Some(expr) } else { None }
}

struct Reader<'a> {
    schema: &'a TableSchema,
    select: &'a Select,
    keys: BTreeMap<Key, Role>,
}

impl Reader<'_> {
    fn add(&mut self, expr: &Expr, role: Role) -> Option<()> {
        let key = self.spell(expr)?;
        if !key.columns.is_empty() {
            self.keys.entry(key).and_modify(|known| *known = role.min(*known)).or_insert(role);
        }
        Some(())
    }

    fn add_group(&mut self, group: &Expr) -> Option<()> {
        let items = &self.select.projection;
        let is_named = |item: &&SelectItem, name: &Ident| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value.eq_ignore_ascii_case(&name.value));
        let item = match group {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                return sets.iter().flatten().try_for_each(|group| self.add_group(group));
            }
            Expr::Tuple(groups) => return groups.iter().try_for_each(|group| self.add_group(group)),
            Expr::Nested(group) => return self.add_group(group),
            Expr::Value(ordinal) => items.get(ordinal.to_string().parse::<usize>().ok()?.checked_sub(1)?),
            Expr::Identifier(name) if self.column(group).is_none() => items.iter().find(|item| is_named(item, name)),
            _ => return self.add(group, Role::Group),
        };
        self.add(expr_of(item?)?, Role::Group)
    }

    /// What is compared with constants is a key. So is each column of any other condition.
    fn add_condition(&mut self, condition: &Expr, best: Role) -> Option<()> {
        use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
        let (role, operands): (_, Vec<&Expr>) = match condition {
            Expr::Nested(inner) => return self.add_condition(inner, best),
            Expr::BinaryOp { left, op: op @ (And | Or), right } => {
                let best = if *op == Or { Role::Filter } else { best };
                return self.add_condition(left, best).and_then(|()| self.add_condition(right, best));
            }
            Expr::BinaryOp { left, op: Eq, right } => (best, vec![left, right]),
            Expr::BinaryOp { left, op: NotEq | Lt | LtEq | Gt | GtEq, right } => (Role::Filter, vec![left, right]),
            Expr::InList { expr, list, negated } => {
                (if *negated { Role::Filter } else { best }, list.iter().chain([&**expr]).collect())
            }
            Expr::Between { expr, low, high, .. } => (Role::Filter, vec![expr, low, high]),
            _ => (Role::Filter, Vec::new()),
        };
        let varying: Vec<_> = operands.into_iter().filter(|operand| !self.columns_in(operand).is_empty()).collect();
        match varying[..] {
            [tested] if self.add(tested, role).is_some() => Some(()),
            _ => self.columns_in(condition).iter().try_for_each(|column| self.add(column, Role::Filter)),
        }
    }

    fn columns_in(&self, expr: &Expr) -> Vec<Expr> {
        let mut columns = Vec::new();
        _ = visit_expressions(expr, |part| {
            columns.extend(self.column(part).map(|_| part.clone()));
            ControlFlow::<()>::Continue(())
        });
        columns
    }

    /// Its position in the table, if `expr` is a column.
    fn column(&self, expr: &Expr) -> Option<usize> {
        match expr {
            Expr::Identifier(name) => self.schema.position_named(&name.value),
            Expr::CompoundIdentifier(parts) => self.schema.position_named(&parts.last()?.value),
            _ => None,
        }
    }

    /// `None` if the expression has a parameter, which a view cannot.
    fn spell(&self, expr: &Expr) -> Option<Key> {
        let grain = if self.column(expr).is_some() { Grain::Column } else { Grain::of(expr) };
        let (mut spelled, mut columns) = (expr.clone(), BTreeSet::new());
        // sqlparser does not escape names and strings as this dialect does, so they go in ready to print.
        let verbatim = |text: String| Expr::Identifier(Ident::new(text));
        let outcome = visit_expressions_mut(&mut spelled, |part| {
            if let Some(column) = self.column(part).map(|position| &self.schema.columns[position]) {
                columns.insert(column.id);
                *part = verbatim(quote_name(&column.name));
            }
            match part {
                Expr::Function(call) => call.name = ObjectName::from(Ident::new(call.name.to_string().to_lowercase())),
                Expr::BinaryOp { op: BinaryOperator::StringConcat, .. } => return ControlFlow::Break(()),
                Expr::Value(constant) => match &constant.value {
                    Value::Placeholder(_) => return ControlFlow::Break(()),
                    Value::SingleQuotedString(text) => *part = verbatim(quote_text(text)),
                    _ => {}
                },
                _ => {}
            }
            ControlFlow::Continue(())
        });
        outcome.is_continue().then(|| Key { text: spelled.to_string(), columns, grain })
    }
}
