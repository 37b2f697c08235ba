//! The queries behind statements that change rows or evaluate expressions.

use std::sync::LazyLock;

use staffa_parser::sqlparser::ast::{
    Expr, Ident, Query, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins, Value, With,
};
use staffa_parser::{TableName, parse_query};

use crate::tables::ROW_ADDRESS;

/// The table that a statement changes, and the clauses that choose its rows.
pub struct Target {
    pub table: TableName,
    pub alias: Option<String>,
    pub partitions: Vec<String>,
    pub others: Vec<TableWithJoins>,
    pub selection: Option<Expr>,
    pub with: Option<With>,
}

fn quoted(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

fn select(values: Vec<Expr>, from: Vec<TableWithJoins>, selection: Option<Expr>) -> Query {
    static TEMPLATE: LazyLock<Query> = LazyLock::new(|| parse_query("SELECT 1").expect("the template parses"));
    let mut query = TEMPLATE.clone();
    if let SetExpr::Select(select) = &mut *query.body {
        // A name that no column has, which also saves printing each value as its own name.
        let item = |expr| SelectItem::ExprWithAlias { expr, alias: quoted("") };
        (select.projection, select.from, select.selection) = (values.into_iter().map(item).collect(), from, selection);
    }
    query
}

/// One row that holds `values`.
pub fn select_values(values: Vec<Expr>) -> Query {
    select(values, Vec::new(), None)
}

impl Target {
    /// A column of the changed table, as it is before the statement.
    pub fn column(&self, name: &str) -> Expr {
        Expr::CompoundIdentifier(vec![quoted(self.alias.as_ref().unwrap_or(&self.table.name)), quoted(name)])
    }

    /// The address of each chosen row, followed by `values`.
    pub fn query(&self, values: Vec<Expr>) -> Query {
        let relation = TableFactor::Table {
            name: self
                .table
                .database
                .iter()
                .chain([&self.table.name])
                .map(|part| quoted(part))
                .collect::<Vec<_>>()
                .into(),
            alias: self.alias.as_ref().map(|alias| TableAlias {
                explicit: true,
                name: quoted(alias),
                columns: Vec::new(),
                at: None,
            }),
            partitions: self.partitions.iter().map(|partition| quoted(partition)).collect(),
            // Asks for the row address.
            with_hints: vec![Expr::value(Value::Null)],
            args: None,
            version: None,
            with_ordinality: false,
            json_path: None,
            sample: None,
            index_hints: Vec::new(),
        };
        let from = [TableWithJoins { relation, joins: Vec::new() }].into_iter().chain(self.others.clone()).collect();
        let values = [self.column(ROW_ADDRESS)].into_iter().chain(values).collect();
        Query { with: self.with.clone(), ..select(values, from, self.selection.clone()) }
    }
}
