//! Rewrites a query's tree into the small subset that is handed to DataFusion's SQL planner.
//!
//! Tables are looked up, views are put in their place, and column names go to lower case. Each operator becomes
//! a call, and each constant a variable, so that `typing` alone decides what they mean.

mod calls;
mod literal;
mod operators;
mod relations;
mod select;

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::logical_expr::TableSource;
use staffa_common::ids::TableId;
use staffa_common::session::Parameter;
use staffa_common::text::format_value;
use staffa_common::{DataType, Error, Result};
use staffa_parser::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident, Query, Select, TableFactor, Value,
    VisitMut, VisitorMut, WindowType,
};

pub use self::literal::literal_of;
use crate::context::QueryContext;

/// Marks a name that was made unique. What follows it is not shown.
const UNIQUE_SUFFIX: char = '\u{1}';

#[derive(Default)]
pub struct Lowered {
    pub sources: HashMap<TableReference, Arc<dyn TableSource>>,
    pub tables: Vec<TableId>,
    /// By the name of the variable that stands for each.
    pub constants: HashMap<String, Parameter>,
    /// How aliases and listed columns were spelled, by their lower-case names.
    spellings: HashMap<String, String>,
    /// The name of each item of the outermost `SELECT`; `None` for a wildcard.
    output_names: Vec<Option<String>>,
    /// Whether the same text may mean something else next time, with no change to the catalog's definitions.
    pub is_transient: bool,
}

struct Lowerer<'a> {
    context: &'a QueryContext,
    lowered: Lowered,
    /// Where a bare table name is looked up. A view brings its own.
    database: Option<String>,
    /// For each enclosing query, the common table expressions that it has defined so far.
    scopes: Vec<relations::CteScope>,
    view_depth: usize,
    views_expanded: usize,
    /// The keys of each `RIGHT` or `FULL JOIN ... USING` so far.
    merged_keys: HashSet<String>,
    /// Counts names made unique.
    serial: usize,
}

pub fn lower(query: &mut Query, context: &QueryContext) -> Result<Lowered> {
    let lowered = Lowered { output_names: select::output_names(&query.body), ..Lowered::default() };
    let database = context.database.clone();
    let mut lowerer = Lowerer {
        context,
        lowered,
        database,
        scopes: Vec::new(),
        view_depth: 0,
        views_expanded: 0,
        merged_keys: HashSet::new(),
        serial: 0,
    };
    lowerer.walk(query)?;
    Ok(lowerer.lowered)
}

impl Lowered {
    /// The name that the user wrote for output column `position` of `count`, unless a wildcard brought it.
    pub fn written_name(&self, position: usize, count: usize) -> Option<&String> {
        let from_start = self.output_names.iter().map_while(Option::as_ref).nth(position);
        from_start.or_else(|| self.output_names.iter().rev().map_while(Option::as_ref).nth(count - 1 - position))
    }

    /// How the user spelled the name of a plan's field, if it is an alias.
    pub fn spelling(&self, field: &str) -> Option<&String> {
        self.spellings.get(field.split(UNIQUE_SUFFIX).next().unwrap_or(field))
    }
}

impl Lowerer<'_> {
    fn walk(&mut self, tree: &mut impl VisitMut) -> Result<()> {
        tree.visit(self).break_value().map_or(Ok(()), Err)
    }

    fn unique(&mut self, name: &str) -> String {
        self.serial += 1;
        format!("{name}{UNIQUE_SUFFIX}{}", self.serial)
    }

    /// Puts a column's name in lower case, and remembers how it was written.
    fn fold_name(&mut self, name: &mut Ident) {
        let lower = name.value.to_lowercase();
        self.lowered.spellings.entry(lower.clone()).or_insert_with(|| name.value.clone());
        *name = Ident::with_quote('`', lower);
    }

    /// Equal constants get the same name, so that `GROUP BY a + 1` matches `SELECT a + 1`.
    fn constant(&mut self, constant: Parameter) -> Expr {
        let text = format_value(&constant.value, constant.data_type);
        let name = match constant.data_type {
            DataType::STRING if constant.value != staffa_common::Value::Null => format!("@ {text:?}"),
            DataType::Varbinary(_) => format!("@ {:?}", constant.value),
            data_type => format!("@ {text}:{data_type}"),
        };
        self.lowered.constants.insert(name.clone(), constant);
        Expr::Identifier(Ident::new(name))
    }

    fn text(&mut self, text: impl Into<String>) -> Expr {
        self.constant(literal::text(text))
    }

    /// The value of a constant that has been lowered.
    fn lowered_constant(&self, expr: &Expr) -> Option<&Parameter> {
        let Expr::Identifier(Ident { value, quote_style: None, .. }) = expr else { return None };
        self.lowered.constants.get(value)
    }

    /// Turns a lowered integer back into a literal, where the planner reads it as a position or a distance.
    fn restore_number(&self, expr: &mut Expr) {
        if let Some(constant) = self.lowered_constant(expr).filter(|constant| constant.data_type.is_numeric()) {
            *expr = Expr::value(Value::Number(format_value(&constant.value, constant.data_type), false));
        }
    }
}

/// A call of a scalar function. Ours for operators have names that no user can write, such as `=`.
fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(argument.into())).collect();
    Expr::Function(Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Lowerer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(self.enter_query(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.leave_query(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(self.enter_select(select))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(self.leave_select(select))
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.lower_table(factor))
    }

    /// Runs before an expression's operands are lowered, and may put new unlowered operands in their place.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.lower_expr(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) = expr {
            self.restore_frame(window);
        }
        if matches!(expr, Expr::CompoundIdentifier(parts) if parts.last().is_some_and(|name| self.merged_keys.contains(&name.value)))
        {
            *expr = call("own side", [take(expr)]);
        }
        ControlFlow::Continue(())
    }
}
