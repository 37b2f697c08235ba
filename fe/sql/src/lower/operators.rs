//! Lowers operators and special forms to calls.

use staffa_common::session::Parameter;
use staffa_common::{DataType, Error, Result, Value};
use staffa_parser::sqlparser::ast::{
    self, BinaryOperator, CeilFloorKind, DateTimeField, Expr, Ident, Interval, TrimWhereField, UnaryOperator,
};
use staffa_parser::{DEFAULT_CATALOG, Target, data_type_of, is_utf8};
use staffa_schema::Variables;

use super::literal::{self, literal_of};
use super::{Lowerer, call, take};

fn not_if(negated: bool, expr: Expr) -> Expr {
    if negated { call("!", [expr]) } else { expr }
}

/// Joins terms in a balanced tree, so that a long list adds little depth.
fn connect(connective: &str, mut terms: Vec<Expr>) -> Expr {
    match terms.len() {
        1 => terms.remove(0),
        count => {
            let right = terms.split_off(count / 2);
            call(connective, [connect(connective, terms), connect(connective, right)])
        }
    }
}

fn rows_equal(left: &[Expr], right: &Expr) -> Result<Expr> {
    match right {
        Expr::Tuple(right) if right.len() == left.len() && !left.is_empty() => Ok(connect(
            "&&",
            left.iter().zip(right).map(|(left, right)| call("=", [left.clone(), right.clone()])).collect(),
        )),
        _ => Err(Error::invalid(format!("{right} must be a row of {} values", left.len()))),
    }
}

pub fn unit_name(field: &DateTimeField) -> String {
    field.to_string().to_lowercase().trim_end_matches('s').to_owned()
}

impl Lowerer<'_> {
    /// Lowers the top of `expr`. Its operands are visited afterwards.
    pub(super) fn lower_expr(&mut self, expr: &mut Expr) -> Result<()> {
        while let Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } = expr {
            *expr = take(inner);
        }
        if self.lowered_constant(expr).is_some() {
            return Ok(());
        }
        if let Some(constant) =
            literal_of(expr, self.context)?.map_or_else(|| self.variable(expr), |own| Ok(Some(own)))?
        {
            *expr = self.constant(constant);
            return Ok(());
        }
        *expr = match take(expr) {
            Expr::Identifier(name) => Expr::Identifier(Ident::with_quote('`', name.value.to_lowercase())),
            Expr::CompoundIdentifier(mut parts) => {
                if parts.len() == 4 && parts[0].value.eq_ignore_ascii_case(DEFAULT_CATALOG) {
                    parts.remove(0);
                }
                parts.last_mut().into_iter().for_each(|column| column.value = column.value.to_lowercase());
                Expr::CompoundIdentifier(parts)
            }
            Expr::Function(function) => self.lower_call(function)?,
            Expr::BinaryOp { left, op, right } => self.lower_binary(*left, op, *right)?,
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => call("negate", [*expr]),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => call("!", [*expr]),
            Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => call("bitnot", [*expr]),
            Expr::IsNull(operand) | Expr::IsUnknown(operand) => Expr::IsNull(operand),
            Expr::IsNotNull(operand) | Expr::IsNotUnknown(operand) => Expr::IsNotNull(operand),
            Expr::IsTrue(operand) => call("is true", [*operand]),
            Expr::IsNotTrue(operand) => not_if(true, call("is true", [*operand])),
            Expr::IsFalse(operand) => call("is true", [not_if(true, *operand)]),
            Expr::IsNotFalse(operand) => not_if(true, call("is true", [not_if(true, *operand)])),
            Expr::IsDistinctFrom(left, right) => not_if(true, call("<=>", [*left, *right])),
            Expr::IsNotDistinctFrom(left, right) => call("<=>", [*left, *right]),
            Expr::Between { expr, negated, low, high } => not_if(negated, call("is between", [*expr, *low, *high])),
            Expr::InList { expr, list, negated } => not_if(
                negated,
                match *expr {
                    Expr::Tuple(row) => {
                        connect("||", list.iter().map(|other| rows_equal(&row, other)).collect::<Result<_>>()?)
                    }
                    operand => call("is in", [operand].into_iter().chain(list)),
                },
            ),
            Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                not_if(negated, call("is like", [*expr, self.escaped(*pattern, escape_char)?]))
            }
            Expr::ILike { negated, any: false, expr, pattern, escape_char } => not_if(
                negated,
                call("is like", [call("lower", [*expr]), call("lower", [self.escaped(*pattern, escape_char)?])]),
            ),
            Expr::RLike { negated, expr, pattern, .. } => not_if(negated, call("regexp", [*expr, *pattern])),
            Expr::Case { operand, conditions, else_result, .. } => {
                let name = if operand.is_some() { "case of" } else { "case when" };
                let branches = conditions.into_iter().flat_map(|branch| [branch.condition, branch.result]);
                let otherwise = else_result.map_or_else(|| Expr::value(ast::Value::Null), |otherwise| *otherwise);
                call(name, operand.map(|operand| *operand).into_iter().chain(branches).chain([otherwise]))
            }
            Expr::Cast { expr, data_type, format: None, array: false, .. }
            | Expr::Convert { expr, data_type: Some(data_type), charset: None, .. } => {
                self.cast(*expr, data_type_of(&data_type)?)
            }
            Expr::Convert { expr, data_type: None, charset: Some(name), .. } if is_utf8(&name.to_string()) => {
                self.cast(*expr, DataType::STRING)
            }
            // Text always compares by its bytes.
            Expr::Collate { expr, collation }
                if is_utf8(&collation.to_string()) && collation.to_string().to_lowercase().ends_with("_bin") =>
            {
                self.cast(*expr, DataType::STRING)
            }
            Expr::Extract { field, expr, .. } => {
                let unit = unit_name(&field);
                call(
                    [("dow", "dayofweek"), ("doy", "dayofyear")]
                        .iter()
                        .find(|(own, _)| *own == unit)
                        .map_or(&unit, |(_, name)| name),
                    [*expr],
                )
            }
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                call("ceil", [*expr])
            }
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                call("floor", [*expr])
            }
            Expr::Position { expr, r#in } => call("locate", [*expr, *r#in]),
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let from =
                    substring_from.map_or_else(|| self.constant(literal::integer(DataType::TinyInt, 1)), |from| *from);
                call("substring", [*expr, from].into_iter().chain(substring_for.map(|length| *length)))
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                call(
                    name,
                    [*expr].into_iter().chain(trim_what.map(|what| *what)).chain(trim_characters.into_iter().flatten()),
                )
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => in_subquery(left, *right, false)?,
            Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => in_subquery(left, *right, true)?,
            Expr::InSubquery { expr, .. } if matches!(*expr, Expr::Tuple(_)) => {
                return Err(Error::unsupported("IN with a row and a subquery"));
            }
            kept @ (Expr::InSubquery { .. } | Expr::Exists { .. } | Expr::Subquery(_)) => kept,
            kept @ (Expr::GroupingSets(_) | Expr::Cube(_) | Expr::Rollup(_)) => kept,
            Expr::Interval(interval) => {
                return Err(Error::invalid(format!("{interval} must be added to or subtracted from a date")));
            }
            other => return Err(Error::unsupported(other)),
        };
        Ok(())
    }

    fn variable(&mut self, expr: &Expr) -> Result<Option<Parameter>> {
        let Some(target) = Target::of(expr) else { return Ok(None) };
        self.lowered.is_transient = true;
        Ok(Some(match target {
            Target::User(name) => self.context.user_variables.get(&name).cloned().unwrap_or_else(literal::null),
            Target::Session(name) => self.context.variables.get(&name)?,
            Target::Global(name) => Variables::global(&self.context.snapshot, &name)?,
        }))
    }

    /// The wanted type travels as a NULL of that type.
    fn cast(&mut self, operand: Expr, data_type: DataType) -> Expr {
        call("cast as", [operand, self.constant(Parameter { data_type, value: Value::Null })])
    }

    /// An interval as a count and the name of its unit.
    pub(super) fn interval_arguments(&mut self, interval: Interval) -> [Expr; 2] {
        [*interval.value, self.text(interval.leading_field.as_ref().map(unit_name).unwrap_or_default())]
    }

    fn lower_binary(&mut self, left: Expr, operator: BinaryOperator, right: Expr) -> Result<Expr> {
        use BinaryOperator::*;
        let (name, left, right) = match (operator, left, right) {
            (Plus, time, Expr::Interval(interval)) | (Plus, Expr::Interval(interval), time) => {
                return Ok(call("date_add", [time].into_iter().chain(self.interval_arguments(interval))));
            }
            (Minus, time, Expr::Interval(interval)) => {
                return Ok(call("date_sub", [time].into_iter().chain(self.interval_arguments(interval))));
            }
            (operator @ (Eq | NotEq), Expr::Tuple(row), other) => {
                return Ok(not_if(operator == NotEq, rows_equal(&row, &other)?));
            }
            (operator, left, right) => {
                let name = match operator {
                    Plus => "add",
                    Minus => "subtract",
                    Multiply => "multiply",
                    Divide => "divide",
                    MyIntegerDivide => "int_divide",
                    Modulo => "mod",
                    StringConcat => "concat",
                    BitwiseAnd => "bitand",
                    BitwiseOr => "bitor",
                    BitwiseXor => "bitxor",
                    PGBitwiseShiftLeft => "bit_shift_left",
                    PGBitwiseShiftRight => "bit_shift_right",
                    And => "&&",
                    Or => "||",
                    Xor => "^^",
                    Eq => "=",
                    NotEq => "<>",
                    Lt => "<",
                    LtEq => "<=",
                    Gt => ">",
                    GtEq => ">=",
                    Spaceship => "<=>",
                    other => return Err(Error::unsupported(format!("the operator {other}"))),
                };
                (name, left, right)
            }
        };
        Ok(call(name, [left, right]))
    }

    /// Rewrites a pattern that has its own escape character to use the backslash.
    fn escaped(&mut self, pattern: Expr, escape: Option<ast::ValueWithSpan>) -> Result<Expr> {
        let Some(escape) = escape.and_then(ast::ValueWithSpan::into_string).filter(|escape| escape != "\\") else {
            return Ok(pattern);
        };
        let Some(Parameter { value: Value::Bytes(pattern), .. }) =
            literal_of(&pattern, self.context)?.filter(|_| escape.chars().count() <= 1)
        else {
            return Err(Error::invalid("ESCAPE needs one character and a constant pattern"));
        };
        let pattern = String::from_utf8_lossy(&pattern);
        let (mut letters, mut rewritten) = (pattern.chars(), String::new());
        while let Some(letter) = letters.next() {
            match letter {
                _ if escape.starts_with(letter) => rewritten.extend(['\\', letters.next().unwrap_or(letter)]),
                '\\' => rewritten.push_str("\\\\"),
                _ => rewritten.push(letter),
            }
        }
        Ok(self.text(rewritten))
    }
}

fn in_subquery(operand: Box<Expr>, set: Expr, negated: bool) -> Result<Expr> {
    match set {
        Expr::Subquery(subquery) => Ok(Expr::InSubquery { expr: operand, subquery, negated }),
        other => Err(Error::unsupported(format!("ANY or ALL of {other}"))),
    }
}
