//! Binds function calls as they are written, and the functions whose value the session knows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams};
use datafusion::logical_expr::{AggregateUDF, Expr, lit};
use staffa_common::DataType;
use staffa_common::session::{MYSQL_VERSION, Parameter};
use staffa_common::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_parser::DEFAULT_CATALOG;
use staffa_parser::sqlparser::ast::{
    self, DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident,
};

use super::aggregates::is_aggregate;
use super::conversions::{constant, constant_of, text};
use super::operators::refuse_aggregates;
use super::windows::window_function;
use super::{Binder, invalid, literal, unsupported};

/// What `current_version()` gives. Connectors choose their features by the leading numbers.
const STARROCKS_VERSION: &str = concat!("3.5.0-staffa-", env!("CARGO_PKG_VERSION"));

/// Whether a bare word in this place is a unit or a mode, and not a column.
fn takes_word(function: &str, position: usize, word: &str) -> bool {
    match function {
        "timestampdiff" | "timestampadd" => position == 0,
        "time_slice" => position == 2 && matches!(word, "floor" | "ceil"),
        _ => false,
    }
}

impl Binder<'_> {
    pub(super) fn written_call(&mut self, function: &Function) -> Result<Expr> {
        let name = match &function.name.0[..] {
            [part] => part.as_ident().map(|name| name.value.to_lowercase()).unwrap_or_default(),
            _ => return Err(invalid(format!("Unknown function '{}'", function.name))),
        };
        let (written, is_distinct, clauses) = match &function.args {
            FunctionArguments::None => (&[][..], false, &[][..]),
            FunctionArguments::List(list) => {
                (&list.args[..], list.duplicate_treatment == Some(DuplicateTreatment::Distinct), &list.clauses[..])
            }
            FunctionArguments::Subquery(_) => return Err(unsupported(function)),
        };
        if is_aggregate(&name) || window_function(&name).is_some() {
            return self.set_function(&name, function, written, is_distinct, clauses);
        }
        if is_distinct
            || !clauses.is_empty()
            || function.filter.is_some()
            || function.over.is_some()
            || !function.within_group.is_empty()
        {
            return Err(invalid(format!("{name} is not an aggregate or window function")));
        }
        let arguments = self.arguments(&name, written)?;
        match self.session_value(&name, &arguments)? {
            Some(known) => {
                // Every zone's day begins at a whole minute. The user and the database are part of a cached plan's key.
                let steady_seconds = match name.as_str() {
                    _ if name == "connection_id" || !arguments.is_empty() => None,
                    _ if name == "unix_timestamp" || known.data_type == DataType::DateTime => Some(1),
                    _ => Some(60),
                };
                let end = |seconds: i64| {
                    (self.context.now_micros.div_euclid(seconds * MICROS_PER_SECOND) + 1) * seconds * MICROS_PER_SECOND
                };
                self.valid_until = self.valid_until.min(steady_seconds.map_or(i64::MIN, end));
                constant(known.data_type, &known.value)
            }
            None => self.call(&name, arguments),
        }
    }

    fn arguments(&mut self, name: &str, written: &[FunctionArg]) -> Result<Vec<Expr>> {
        let mut arguments = Vec::new();
        for (position, argument) in written.iter().enumerate() {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Interval(interval))) => {
                    arguments.extend(self.interval_arguments(interval)?)
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(Ident {
                    value,
                    quote_style: None,
                    ..
                }))) if takes_word(name, position, &value.to_lowercase()) => {
                    arguments.push(text(&value.to_lowercase()));
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => arguments.push(self.expr(expr)?),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" && written.len() == 1 => {}
                other => return Err(unsupported(format!("{other} as an argument of {name}"))),
            }
        }
        Ok(arguments)
    }

    /// An aggregate or a window function.
    fn set_function(
        &mut self,
        name: &str,
        function: &Function,
        written: &[FunctionArg],
        distinct: bool,
        clauses: &[FunctionArgumentClause],
    ) -> Result<Expr> {
        let over = function.over.as_ref();
        let mut params = match over {
            Some(_) => self.parameters(name, function, written, distinct, clauses)?,
            None => {
                // An aggregate reads single rows, whatever the clause around it prefers.
                let preference = std::mem::take(&mut self.names().preference);
                let params = self.parameters(name, function, written, distinct, clauses)?;
                self.names().preference = preference;
                let read = || {
                    params
                        .args
                        .iter()
                        .chain(params.filter.as_deref())
                        .chain(params.order_by.iter().map(|key| &key.expr))
                };
                read().try_for_each(|expr| refuse_aggregates(expr, name))?;
                if read().any(Expr::contains_outer) && !read().any(Expr::any_column_refs) {
                    return Err(unsupported("an aggregate of the outer query inside a subquery"));
                }
                params
            }
        };
        if let Some(lowered) = self.sketch_call(name, &mut params, over)? {
            return Ok(lowered);
        }
        let call = self.placed_call(name, None, params, over)?;
        // Stock functions may give Arrow types that are not the ones we hold values in.
        let data_type =
            if matches!(name, "grouping" | "grouping_id") { DataType::BigInt } else { self.type_of(&call)? };
        self.convert(call, data_type)
    }

    /// A call within its group or over its window. Unless an aggregate is `chosen`, `name` picks the function.
    pub(super) fn placed_call(
        &mut self,
        name: &str,
        chosen: Option<Arc<AggregateUDF>>,
        mut params: AggregateFunctionParams,
        over: Option<&ast::WindowType>,
    ) -> Result<Expr> {
        let func = match chosen {
            None if is_aggregate(name) => Some(self.choose(name, &mut params)?),
            chosen => chosen,
        };
        match (func, over) {
            (func, Some(over)) => self.window_call(name, func, params, over),
            (Some(func), None) => Ok(Expr::AggregateFunction(AggregateFunction { func, params })),
            (None, None) => Err(invalid(format!("{name} needs an OVER clause"))),
        }
    }

    fn parameters(
        &mut self,
        name: &str,
        function: &Function,
        written: &[FunctionArg],
        distinct: bool,
        clauses: &[FunctionArgumentClause],
    ) -> Result<AggregateFunctionParams> {
        let filter = function.filter.as_deref().map(|filter| self.condition(filter).map(Box::new)).transpose()?;
        let null_treatment = function.null_treatment.map(Into::into);
        let mut call = AggregateFunctionParams {
            args: self.arguments(name, written)?,
            distinct,
            filter,
            order_by: Vec::new(),
            null_treatment,
        };
        let mut separator = text(",");
        for clause in clauses {
            match (clause, name) {
                (FunctionArgumentClause::Separator(given), "group_concat") => {
                    separator = self.expr(&ast::Expr::Value(given.clone()))?
                }
                (FunctionArgumentClause::OrderBy(keys), "group_concat") => {
                    call.order_by = self.sort_keys(keys, Self::expr)?
                }
                (FunctionArgumentClause::IgnoreOrRespectNulls(treatment), _) => {
                    call.null_treatment = Some((*treatment).into())
                }
                (other, _) => return Err(unsupported(format!("{other} in {name}"))),
            }
        }
        if call.null_treatment.is_some() && is_aggregate(name) {
            return Err(unsupported(format!("IGNORE NULLS or RESPECT NULLS in {name}")));
        }
        match &function.within_group[..] {
            [] => {}
            [key] if name.starts_with("percentile") && key.options.asc != Some(false) => {
                call.args.insert(0, self.expr(&key.expr)?)
            }
            _ => return Err(unsupported(format!("this WITHIN GROUP in {name}"))),
        }
        match name {
            "count" if call.args.is_empty() && !distinct => call.args.push(lit(1i8)),
            "group_concat" => {
                // As in MySQL, a number is the position of an argument.
                for key in &mut call.order_by {
                    let position =
                        constant_of(&key.expr).and_then(|(_, value)| usize::try_from(value.as_int()? - 1).ok());
                    key.expr = position.and_then(|position| call.args.get(position)).unwrap_or(&key.expr).clone();
                }
                call.args.push(separator);
            }
            _ => {}
        }
        Ok(call)
    }

    fn session_value(&self, name: &str, arguments: &[Expr]) -> Result<Option<Parameter>> {
        let context = self.context;
        let clock = |micros: i64| {
            let digits = match arguments {
                [] => Some(0),
                [digits] => constant_of(digits)
                    .and_then(|(_, digits)| digits.as_int())
                    .filter(|digits| (0..=6).contains(digits)),
                _ => None,
            };
            let digits = digits.ok_or_else(|| invalid(format!("{name} takes a number of digits from 0 to 6")));
            digits.map(|digits| {
                literal::integer(DataType::DateTime, micros - micros.rem_euclid(10i64.pow(6 - digits as u32)))
            })
        };
        Ok(Some(match name {
            "now" | "current_timestamp" | "localtime" | "localtimestamp" | "sysdate" => {
                clock(context.local_now_micros())?
            }
            "utc_timestamp" => clock(context.now_micros)?,
            _ if !arguments.is_empty() => return Ok(None),
            "curdate" | "current_date" => {
                literal::integer(DataType::Date, context.local_now_micros().div_euclid(MICROS_PER_DAY))
            }
            "utc_date" => literal::integer(DataType::Date, context.now_micros.div_euclid(MICROS_PER_DAY)),
            "unix_timestamp" => literal::integer(DataType::BigInt, context.now_micros.div_euclid(MICROS_PER_SECOND)),
            "database" | "schema" => match &context.database {
                Some(database) => literal::text(database),
                None => Parameter { data_type: DataType::STRING, ..literal::null() },
            },
            "catalog" | "current_catalog" => literal::text(DEFAULT_CATALOG),
            "user" | "current_user" | "session_user" | "system_user" => {
                literal::text(format!("'{}'@'%'", context.user))
            }
            "connection_id" => literal::integer(DataType::BigInt, context.connection_id),
            "version" => literal::text(MYSQL_VERSION),
            "current_version" => literal::text(STARROCKS_VERSION),
            _ => return Ok(None),
        }))
    }
}
