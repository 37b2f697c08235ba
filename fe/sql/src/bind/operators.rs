//! Binds expressions: operators and special forms.

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use staffa_common::session::Parameter;
use staffa_common::{DataType, Value};
use staffa_exec::to_datafusion;
use staffa_parser::sqlparser::ast::{
    self, BinaryOperator, CeilFloorKind, DateTimeField, Expr as Sql, TrimWhereField, UnaryOperator,
};
use staffa_parser::{Target, data_type_of, is_utf8};
use staffa_schema::Variables;

use super::conversions::{constant, constant_of, text};
use super::grouping::has_aggregate;
use super::literal::{self, literal_of};
use super::typing::case;
use super::windows::has_window;
use super::{Binder, invalid, unsupported};

pub fn refuse_aggregates(expr: &Expr, clause: &str) -> Result<()> {
    match (has_aggregate(expr), has_window(expr)) {
        (false, false) => Ok(()),
        (_, is_window) => Err(invalid(format!(
            "{clause} cannot hold {} function",
            if is_window { "a window" } else { "an aggregate" }
        ))),
    }
}

fn not_if(negated: bool, condition: Expr) -> Expr {
    if negated { !condition } else { condition }
}

/// Joins terms in a balanced tree, since the optimizer slows down with the square of the depth.
pub fn connect(connective: Operator, mut terms: Vec<Expr>) -> Expr {
    match terms.len() {
        0 | 1 => terms.pop().unwrap_or(lit(connective == Operator::And)),
        count => {
            let right = terms.split_off(count / 2);
            binary_expr(connect(connective, terms), connective, connect(connective, right))
        }
    }
}

fn unit_name(field: &DateTimeField) -> String {
    field.to_string().to_lowercase().trim_end_matches('s').to_owned()
}

fn comparison(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

fn function_of(operator: &BinaryOperator) -> Option<&'static str> {
    use BinaryOperator::*;
    Some(match operator {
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
        _ => return None,
    })
}

impl Binder<'_> {
    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Sql>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn condition(&mut self, expr: &Sql) -> Result<Expr> {
        self.expr(expr).and_then(|bound| self.truth(bound))
    }

    /// An expression of a clause that sees single rows.
    pub(super) fn plain_expr(&mut self, expr: &Sql, clause: &str) -> Result<Expr> {
        self.expr(expr).and_then(|bound| refuse_aggregates(&bound, clause).map(|()| bound))
    }

    pub(super) fn plain_condition(&mut self, expr: &Sql, clause: &str) -> Result<Expr> {
        self.plain_expr(expr, clause).and_then(|bound| self.truth(bound))
    }

    fn apply<'e>(&mut self, function: &str, arguments: impl IntoIterator<Item = &'e Sql>) -> Result<Expr> {
        self.exprs(arguments).and_then(|arguments| self.function(function, arguments))
    }

    pub(super) fn expr(&mut self, expr: &Sql) -> Result<Expr> {
        self.grow(1)?;
        if let Some(given) = literal_of(expr, self.context)
            .and_then(|own| own.map_or_else(|| self.variable(expr), |own| Ok(Some(own))))
            .map_err(to_datafusion)?
        {
            return constant(given.data_type, &given.value);
        }
        let is_true = |condition: Expr| case([(condition, lit(true))], Some(lit(false)));
        Ok(match expr {
            Sql::Identifier(name) => self.column(std::slice::from_ref(name))?,
            Sql::CompoundIdentifier(parts) => self.column(parts)?,
            Sql::Nested(inner) | Sql::UnaryOp { op: UnaryOperator::Plus, expr: inner } => self.expr(inner)?,
            Sql::Function(call) => self.written_call(call)?,
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right)?,
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } => self.apply("negate", [&**expr])?,
            Sql::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => self.apply("bitnot", [&**expr])?,
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => super::subqueries::negate(self.condition(expr)?),
            Sql::IsNull(operand) | Sql::IsUnknown(operand) => self.expr(operand)?.is_null(),
            Sql::IsNotNull(operand) | Sql::IsNotUnknown(operand) => self.expr(operand)?.is_not_null(),
            Sql::IsTrue(operand) => is_true(self.condition(operand)?),
            Sql::IsNotTrue(operand) => !is_true(self.condition(operand)?),
            Sql::IsFalse(operand) => is_true(!self.condition(operand)?),
            Sql::IsNotFalse(operand) => !is_true(!self.condition(operand)?),
            Sql::IsDistinctFrom(left, right) => !self.compared(left, Operator::IsNotDistinctFrom, right)?,
            Sql::IsNotDistinctFrom(left, right) => self.compared(left, Operator::IsNotDistinctFrom, right)?,
            Sql::Between { expr, negated, low, high } => not_if(
                *negated,
                self.compared(expr, Operator::GtEq, low)?.and(self.compared(expr, Operator::LtEq, high)?),
            ),
            Sql::InList { expr, list, negated } if matches!(**expr, Sql::Tuple(_)) => {
                let rows = list.iter().map(|row| self.compared(expr, Operator::Eq, row)).collect::<Result<_>>()?;
                not_if(*negated, connect(Operator::Or, rows))
            }
            Sql::InList { expr, list, negated } => {
                let mut list =
                    self.exprs([&**expr].into_iter().chain(list)).and_then(|list| self.comparable(list, true))?;
                list.remove(0).in_list(list, *negated)
            }
            Sql::Like { negated, any: false, expr, pattern, escape_char } => {
                let operands = vec![self.expr(expr)?, self.pattern(pattern, escape_char.as_ref())?];
                not_if(*negated, self.call("like", operands)?)
            }
            Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let pattern = self.pattern(pattern, escape_char.as_ref())?;
                let operands = vec![self.apply("lower", [&**expr])?, self.function("lower", vec![pattern])?];
                not_if(*negated, self.call("like", operands)?)
            }
            Sql::RLike { negated, expr, pattern, .. } => not_if(*negated, self.apply("regexp", [&**expr, pattern])?),
            Sql::Case { operand, conditions, else_result, .. } => {
                let mut branches = Vec::new();
                for ast::CaseWhen { condition, result } in conditions {
                    let condition = match operand {
                        Some(operand) => self.compared(operand, Operator::Eq, condition)?,
                        None => self.expr(condition)?,
                    };
                    branches.push((condition, self.expr(result)?));
                }
                let otherwise = else_result
                    .as_deref()
                    .map_or_else(|| constant(DataType::Null, &Value::Null), |own| self.expr(own))?;
                self.case(branches, otherwise)?
            }
            Sql::Cast { expr, data_type, format: None, array: false, .. }
            | Sql::Convert { expr, data_type: Some(data_type), charset: None, .. } => {
                self.cast(expr, data_type_of(data_type).map_err(to_datafusion)?)?
            }
            Sql::Convert { expr, data_type: None, charset: Some(name), .. } if is_utf8(&name.to_string()) => {
                self.cast(expr, DataType::STRING)?
            }
            // Text always compares by its bytes.
            Sql::Collate { expr, collation }
                if is_utf8(&collation.to_string()) && collation.to_string().to_lowercase().ends_with("_bin") =>
            {
                self.cast(expr, DataType::STRING)?
            }
            Sql::Extract { field, expr, .. } => match &unit_name(field)[..] {
                "dow" => self.apply("dayofweek", [&**expr])?,
                "doy" => self.apply("dayofyear", [&**expr])?,
                unit => self.apply(unit, [&**expr])?,
            },
            Sql::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.apply("ceil", [&**expr])?
            }
            Sql::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.apply("floor", [&**expr])?
            }
            Sql::Position { expr, r#in } => self.apply("locate", [&**expr, r#in])?,
            Sql::Substring { expr, substring_from, substring_for, .. } => {
                let first = Sql::value(ast::Value::Number("1".to_owned(), false));
                self.apply(
                    "substring",
                    [&**expr, substring_from.as_deref().unwrap_or(&first)].into_iter().chain(substring_for.as_deref()),
                )?
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                self.apply(
                    name,
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()),
                )?
            }
            Sql::Subquery(_) | Sql::Exists { .. } | Sql::InSubquery { .. } | Sql::AnyOp { .. } | Sql::AllOp { .. } => {
                self.subquery(expr)?
            }
            Sql::Interval(interval) => {
                return Err(invalid(format!("{interval} must be added to or subtracted from a date")));
            }
            other => return Err(unsupported(other)),
        })
    }

    fn variable(&mut self, expr: &Sql) -> staffa_common::Result<Option<Parameter>> {
        let Some(target) = Target::of(expr) else { return Ok(None) };
        self.mark_transient();
        Ok(Some(match target {
            Target::User(name) => self.context.user_variables.get(&name).cloned().unwrap_or_else(literal::null),
            Target::Session(name) => self.context.variables.get(&name)?,
            Target::Global(name) => Variables::global(&self.context.snapshot, &name)?,
        }))
    }

    fn cast(&mut self, operand: &Sql, to: DataType) -> Result<Expr> {
        self.expr(operand).and_then(|operand| self.conversion(operand, to, true))
    }

    /// An interval as a count and the name of its unit.
    pub(super) fn interval_arguments(&mut self, interval: &ast::Interval) -> Result<[Expr; 2]> {
        Ok([self.expr(&interval.value)?, text(&interval.leading_field.as_ref().map(unit_name).unwrap_or_default())])
    }

    fn binary(&mut self, left: &Sql, operator: &BinaryOperator, right: &Sql) -> Result<Expr> {
        use BinaryOperator::{And, Minus, Or, Plus, Xor};
        match (operator, left, right) {
            (Plus | Minus, time, Sql::Interval(interval)) | (Plus, Sql::Interval(interval), time) => {
                let arguments = [self.expr(time)?].into_iter().chain(self.interval_arguments(interval)?).collect();
                self.function(if *operator == Plus { "date_add" } else { "date_sub" }, arguments)
            }
            (And | Or, ..) => {
                let (mut first, mut terms) = (left, vec![right]);
                while let Sql::BinaryOp { left, op, right } = first
                    && op == operator
                {
                    terms.push(right);
                    first = left;
                }
                let terms = [first]
                    .into_iter()
                    .chain(terms.into_iter().rev())
                    .map(|term| self.condition(term))
                    .collect::<Result<_>>()?;
                Ok(connect(if *operator == And { Operator::And } else { Operator::Or }, terms))
            }
            (Xor, ..) => Ok(self.condition(left)?.not_eq(self.condition(right)?)),
            _ => match (comparison(operator), function_of(operator)) {
                (Some(comparison), _) => self.compared(left, comparison, right),
                (_, Some(function)) => self.apply(function, [left, right]),
                _ => Err(unsupported(format!("the operator {operator}"))),
            },
        }
    }

    /// Compares two values, or two rows from their first values on.
    fn compared(&mut self, left: &Sql, operator: Operator, right: &Sql) -> Result<Expr> {
        let Sql::Tuple(row) = left else {
            let (left, right) = (self.expr(left)?, self.expr(right)?);
            return self.compare(left, operator, right);
        };
        let mut pairs = match right {
            Sql::Tuple(other) if other.len() == row.len() && !row.is_empty() => row.iter().zip(other),
            _ => return Err(invalid(format!("{right} must be a row of {} values", row.len()))),
        };
        if let Operator::Eq | Operator::NotEq | Operator::IsNotDistinctFrom = operator {
            let terms = pairs.map(|(left, right)| self.compared(left, operator, right)).collect::<Result<_>>()?;
            return Ok(connect(if operator == Operator::NotEq { Operator::Or } else { Operator::And }, terms));
        }
        let strict = if matches!(operator, Operator::Lt | Operator::LtEq) { Operator::Lt } else { Operator::Gt };
        let last = pairs.next_back().map_or(Ok(lit(false)), |(left, right)| self.compared(left, operator, right))?;
        pairs.try_rfold(last, |rest, (left, right)| {
            self.grow(super::OPERATOR_SIZE * 10)?;
            Ok(self.compared(left, strict, right)?.or(self.compared(left, Operator::Eq, right)?.and(rest)))
        })
    }

    /// A pattern for `LIKE`. One with its own escape character is rewritten to use the backslash.
    fn pattern(&mut self, pattern: &Sql, escape: Option<&ast::ValueWithSpan>) -> Result<Expr> {
        let pattern = self.expr(pattern)?;
        let Some(escape) = escape.cloned().and_then(ast::ValueWithSpan::into_string).filter(|escape| escape != "\\")
        else {
            return Ok(pattern);
        };
        let written = match constant_of(&pattern).filter(|_| escape.chars().count() <= 1) {
            Some((_, Value::Bytes(written))) => String::from_utf8_lossy(&written).into_owned(),
            Some((_, Value::Null)) => return Ok(pattern),
            _ => return Err(invalid("ESCAPE needs one character and a constant pattern")),
        };
        let (mut letters, mut rewritten) = (written.chars(), String::new());
        while let Some(letter) = letters.next() {
            match letter {
                _ if escape.starts_with(letter) => rewritten.extend(['\\', letters.next().unwrap_or(letter)]),
                '\\' => rewritten.push_str("\\\\"),
                _ => rewritten.push(letter),
            }
        }
        Ok(text(&rewritten))
    }
}
