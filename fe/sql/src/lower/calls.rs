//! Lowers function calls: the ones whose value the session knows, and the ones with syntax of their own.

use staffa_common::session::{MYSQL_VERSION, Parameter};
use staffa_common::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_common::{DataType, Error, Result};
use staffa_parser::DEFAULT_CATALOG;
use staffa_parser::sqlparser::ast::{
    self, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArgumentList,
    FunctionArguments, Ident, WindowFrameBound, WindowSpec, WindowType,
};

use super::literal::{self, literal_of};
use super::{Lowerer, call};
use crate::typing::is_aggregate;
use crate::unbound::window_function;

/// What `current_version()` gives. Connectors choose their features by the leading numbers.
const STARROCKS_VERSION: &str = concat!("3.5.0-staffa-", env!("CARGO_PKG_VERSION"));

pub fn check_frame(window: &WindowSpec) -> Result<()> {
    let bounds =
        window.window_frame.iter().flat_map(|frame| [Some(&frame.start_bound), frame.end_bound.as_ref()]).flatten();
    for bound in bounds {
        if let WindowFrameBound::Preceding(Some(distance)) | WindowFrameBound::Following(Some(distance)) = bound
            && !matches!(**distance, Expr::Value(_))
        {
            return Err(Error::unsupported(format!("a window frame of {distance}")));
        }
    }
    Ok(())
}

impl Lowerer<'_> {
    pub(super) fn lower_call(&mut self, mut function: Function) -> Result<Expr> {
        let name = match &function.name.0[..] {
            [part] => part.as_ident().map(|name| name.value.to_lowercase()).unwrap_or_default(),
            _ => return Err(Error::invalid(format!("Unknown function '{}'", function.name))),
        };
        if matches!(function.args, FunctionArguments::None) {
            function.args = FunctionArguments::List(FunctionArgumentList {
                duplicate_treatment: None,
                args: Vec::new(),
                clauses: Vec::new(),
            });
        }
        let FunctionArguments::List(list) = &mut function.args else { return Err(Error::unsupported(function)) };
        let mut arguments = Vec::new();
        for argument in std::mem::take(&mut list.args) {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Interval(interval))) => {
                    arguments.extend(self.interval_arguments(interval))
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => arguments.push(expr),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard)
                    if name == "count" && list.duplicate_treatment.is_none() => {}
                other => return Err(Error::unsupported(format!("{other} as an argument of {name}"))),
            }
        }
        let is_window = window_function(&name).is_some();
        if !is_aggregate(&name) && !is_window {
            let has_clause = list.duplicate_treatment.is_some() || !list.clauses.is_empty();
            if has_clause || function.filter.is_some() || function.over.is_some() || !function.within_group.is_empty() {
                return Err(Error::invalid(format!("{name} is not an aggregate or window function")));
            }
            return self.lower_scalar_call(&name, arguments);
        }
        match &function.over {
            Some(WindowType::WindowSpec(window)) => check_frame(window)?,
            None if is_window => return Err(Error::invalid(format!("{name} needs an OVER clause"))),
            _ => {}
        }
        let mut separator = None;
        for clause in std::mem::take(&mut list.clauses) {
            match clause {
                FunctionArgumentClause::Separator(given) if name == "group_concat" => {
                    separator = Some(Expr::Value(given))
                }
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) if is_window => {
                    function.null_treatment = Some(treatment)
                }
                FunctionArgumentClause::OrderBy(_) if name == "group_concat" && function.over.is_none() => {
                    list.clauses.push(clause)
                }
                other => return Err(Error::unsupported(format!("{other} in {name}"))),
            }
        }
        if let Some(key) = function.within_group.pop() {
            if !name.starts_with("percentile") || !function.within_group.is_empty() || key.options.asc == Some(false) {
                return Err(Error::unsupported(format!("WITHIN GROUP (ORDER BY {key}) in {name}")));
            }
            arguments.insert(0, key.expr);
        }
        match &name[..] {
            "count" if arguments.is_empty() => arguments.push(self.constant(literal::integer(DataType::TinyInt, 1))),
            "group_concat" => arguments.push(separator.unwrap_or_else(|| self.text(","))),
            _ => {}
        }
        list.args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(argument.into())).collect();
        function.name = vec![Ident::new(name)].into();
        Ok(Expr::Function(function))
    }

    fn lower_scalar_call(&mut self, name: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
        if let Some(value) = self.session_value(name, &arguments)? {
            self.lowered.is_transient = true;
            return Ok(self.constant(value));
        }
        if let ("timestampdiff" | "timestampadd", [unit @ Expr::Identifier(Ident { quote_style: None, .. }), ..]) =
            (name, &mut arguments[..])
            && self.lowered_constant(unit).is_none()
        {
            *unit = Expr::value(ast::Value::SingleQuotedString(unit.to_string().to_lowercase()));
        }
        if let ("time_slice", [.., Expr::Identifier(Ident { value, quote_style: None, .. })]) = (name, &arguments[..])
            && let edge @ ("floor" | "ceil") = &value.to_lowercase()[..]
        {
            let edge = self.text(edge);
            arguments.pop();
            arguments.push(edge);
        }
        Ok(call(name, arguments))
    }

    fn session_value(&self, name: &str, arguments: &[Expr]) -> Result<Option<Parameter>> {
        let context = self.context;
        let clock = |micros: i64| {
            let digits = match arguments {
                [] => Some(0),
                [digits] => literal_of(digits, context)?
                    .and_then(|digits| digits.value.as_int())
                    .filter(|digits| (0..=6).contains(digits)),
                _ => None,
            };
            let digits =
                digits.ok_or_else(|| Error::invalid(format!("{name} takes a number of digits from 0 to 6")))?;
            Ok::<_, Error>(literal::integer(
                DataType::DateTime,
                micros - micros.rem_euclid(10i64.pow(6 - digits as u32)),
            ))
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
