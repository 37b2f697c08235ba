//! Conversions: the ones that users write, and the ones that bring operands to one type.

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, lit};
use staffa_common::cast::cast_or_null_in;
use staffa_common::{DataType, Value};
use staffa_exec::{Recipe, scalar_call, scalar_of, sql_type, to_datafusion};
use staffa_functions::{coerce, common_type, comparison_type};

use super::{Binder, invalid};

pub fn constant_of(expr: &Expr) -> Option<(DataType, Value)> {
    scalar_of(expr.as_literal()?)
}

pub fn constant(data_type: DataType, value: &Value) -> Result<Expr> {
    ScalarValue::try_from_array(&value.repeat(data_type, 1), 0).map(lit)
}

pub fn text(text: &str) -> Expr {
    lit(ScalarValue::Utf8View(Some(text.to_owned())))
}

/// Whether every value keeps its meaning, so that DataFusion's own cast serves and its optimizer can see through it.
fn is_widening(from: DataType, to: DataType) -> bool {
    let is_number = |own: DataType| own.is_numeric() && !own.is_float() && own != DataType::LargeInt;
    let holds_all = || {
        let factor = 10i128.checked_pow(to.scale().checked_sub(from.scale())?.into())?;
        Some(from.integer_range()?.1.checked_mul(factor)? <= to.integer_range()?.1)
    };
    from == DataType::Null
        || (is_number(from) && is_number(to) && (from.is_integer() || !to.is_integer()) && holds_all() == Some(true))
}

impl Binder<'_> {
    pub(super) fn type_of(&self, expr: &Expr) -> Result<DataType> {
        let arrow = expr.get_type(self.scope().schema())?;
        sql_type(&arrow)
            .or_else(|| DataType::from_arrow(&arrow))
            .ok_or_else(|| invalid(format!("{expr} has no SQL type")))
    }

    /// A conversion that nobody wrote.
    pub(super) fn convert(&self, expr: Expr, to: DataType) -> Result<Expr> {
        self.conversion(expr, to, false)
    }

    pub(super) fn conversion(&self, expr: Expr, to: DataType, is_explicit: bool) -> Result<Expr> {
        let from = self.type_of(&expr)?;
        let is_same = expr.get_type(self.scope().schema())? == to.arrow();
        if is_same && !(is_explicit && to == DataType::Json) {
            return Ok(expr);
        }
        if expr.as_literal().is_none() && (is_widening(from, to) || from == to) {
            return Ok(Expr::Cast(Cast::new(Box::new(expr), to.arrow())));
        }
        // Refuses a pair of types with no conversion now, and not at the first row.
        let zone = self.context.variables.time_zone();
        cast_or_null_in(&Value::Null.repeat(from, 1), to, zone).map_err(to_datafusion)?;
        scalar_call(Recipe::Conversion { to, is_explicit, zone }, vec![expr])
    }

    /// A number, or text that reads as one, is true unless it is zero.
    pub(super) fn truth(&self, expr: Expr) -> Result<Expr> {
        let data_type = self.type_of(&expr)?;
        match data_type {
            DataType::Boolean | DataType::Null => self.convert(expr, DataType::Boolean),
            _ if data_type.is_float() || data_type.is_text() => {
                Ok(self.convert(expr, DataType::Double)?.not_eq(lit(0.0)))
            }
            _ if data_type.is_numeric() => Ok(expr.not_eq(constant(data_type, &Value::Int(0))?)),
            _ => Err(invalid(format!("a {data_type} cannot be used as a condition"))),
        }
    }

    /// The branches of a `CASE`, or the cells of a column of `VALUES`.
    pub(super) fn in_common_type(&self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        let common = exprs
            .iter()
            .try_fold(DataType::Null, |common, expr| common_type(common, self.type_of(expr)?).map_err(to_datafusion))?;
        exprs.into_iter().map(|expr| self.convert(expr, common)).collect()
    }

    /// Brings values to the type in which they are compared with the first.
    pub(super) fn comparable(&self, exprs: Vec<Expr>, is_equality: bool) -> Result<Vec<Expr>> {
        let own = self.type_of(&exprs[0])?;
        exprs[1..].iter().try_for_each(|other| self.check_date_constant(&exprs[0], other))?;
        exprs[1..].iter().try_for_each(|other| self.check_date_constant(other, &exprs[0]))?;
        // Constants that the first operand's type can hold leave that operand bare, for pruning and encoded filters.
        let narrowed: Option<Vec<Expr>> =
            exprs[1..].iter().map(|other| self.narrowed(other, own, is_equality)).collect();
        if let Some(others) = narrowed {
            return Ok(exprs.into_iter().take(1).chain(others).collect());
        }
        let widen = |common, expr| comparison_type(common, self.type_of(expr)?, is_equality).map_err(to_datafusion);
        let common = exprs[1..].iter().try_fold(own, widen)?;
        let common = if common == DataType::Null { DataType::Boolean } else { common };
        exprs.into_iter().map(|expr| self.convert(expr, common)).collect()
    }

    /// A mistyped date would read as NULL, and the report would come out empty with no word of why.
    fn check_date_constant(&self, operand: &Expr, other: &Expr) -> Result<()> {
        let Some((from, value)) = constant_of(other).filter(|(_, value)| *value != Value::Null) else { return Ok(()) };
        let own = self.type_of(operand)?;
        if !own.is_temporal() {
            return Ok(());
        }
        let common = comparison_type(own, from, true).map_err(to_datafusion)?;
        let read = coerce(&value.repeat(from, 1), common, self.context.variables.time_zone()).map_err(to_datafusion)?;
        if Value::from_array(&read, 0) == Value::Null {
            let written = other.as_literal().map(ToString::to_string).unwrap_or_default();
            return Err(invalid(format!("'{written}' is compared with a {own}, but is not a valid date")));
        }
        Ok(())
    }

    fn narrowed(&self, other: &Expr, to: DataType, is_equality: bool) -> Option<Expr> {
        let (from, value) = constant_of(other).filter(|_| to != DataType::Null)?;
        let common = comparison_type(to, from, is_equality).ok().filter(|common| common.is_text() == to.is_text())?;
        let zone = self.context.variables.time_zone();
        let exact = coerce(&value.repeat(from, 1), common, zone).ok()?;
        let narrow = cast_or_null_in(&exact, to, zone).ok()?;
        (coerce(&narrow, common, zone).ok()? == exact).then(|| ScalarValue::try_from_array(&narrow, 0).ok().map(lit))?
    }
}
