//! The type and value of a literal.

use staffa_common::session::Parameter;
use staffa_common::text::parse_value;
use staffa_common::time_zone::TimeZone;
use staffa_common::types::{MAX_DECIMAL_PRECISION, MAX_STRING_BYTES};
use staffa_common::{DataType, Error, Result, Value};
use staffa_parser::sqlparser::ast::{self, Expr, UnaryOperator};
use staffa_parser::{data_type_of, is_utf8};

use crate::context::QueryContext;

const BINARY: DataType = DataType::Varbinary(MAX_STRING_BYTES);

pub fn text(text: impl Into<String>) -> Parameter {
    Parameter { data_type: DataType::STRING, value: Value::text(text) }
}

pub fn integer(data_type: DataType, value: impl Into<i128>) -> Parameter {
    Parameter { data_type, value: Value::Int(value.into()) }
}

pub fn null() -> Parameter {
    Parameter { data_type: DataType::Null, value: Value::Null }
}

/// The value of `expr`, if it is a literal or a `?`.
pub fn literal_of(expr: &Expr, context: &QueryContext) -> Result<Option<Parameter>> {
    Ok(Some(match expr {
        Expr::Value(value) => match &value.value {
            ast::Value::Null => null(),
            ast::Value::Boolean(flag) => integer(DataType::Boolean, *flag),
            ast::Value::Number(digits, _) => number(digits)?,
            ast::Value::HexStringLiteral(digits) => Parameter { data_type: BINARY, value: Value::Bytes(hex(digits)?) },
            ast::Value::Placeholder(name) => {
                let given =
                    name[1..].parse::<usize>().ok().and_then(|number| context.parameters.get(number.checked_sub(1)?));
                given.cloned().ok_or_else(|| Error::invalid("? is allowed only in a prepared statement"))?
            }
            other => {
                text(other.clone().into_string().ok_or_else(|| Error::unsupported(format!("the literal {other}")))?)
            }
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
            Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
                number(&format!("-{digits}"))?
            }
            _ => return Ok(None),
        },
        Expr::TypedString(typed) => {
            let (data_type, written) =
                (data_type_of(&typed.data_type)?, typed.value.clone().into_string().unwrap_or_default());
            let value = parse_value(written.as_bytes(), data_type, context.variables.time_zone());
            Parameter { data_type, value: value.map_err(|error| Error::invalid(format!("value '{written}' {error}")))? }
        }
        Expr::Prefixed { prefix, value } => {
            match (prefix.value.to_lowercase().trim_start_matches('_'), literal_of(value, context)?) {
                ("binary", Some(bytes)) => Parameter { data_type: BINARY, ..bytes },
                (charset, Some(own)) if is_utf8(charset) && own.data_type.is_text() => own,
                _ => return Err(Error::unsupported(format!("the character set {prefix}"))),
            }
        }
        _ => return Ok(None),
    }))
}

/// An integer takes the narrowest type that holds it, `1.5` is a decimal, and `1e3` is a double.
fn number(digits: &str) -> Result<Parameter> {
    use DataType::{BigInt, Int, LargeInt, SmallInt, TinyInt};
    if let Ok(value) = digits.parse::<i128>() {
        let holds =
            |data_type: &DataType| data_type.integer_range().is_some_and(|(min, max)| (min..=max).contains(&value));
        return Ok(integer([TinyInt, SmallInt, Int, BigInt].into_iter().find(holds).unwrap_or(LargeInt), value));
    }
    let data_type = match digits.split_once('.') {
        Some((whole, fraction)) if !digits.contains(['e', 'E']) => {
            let precision = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
            let is_exact = precision <= MAX_DECIMAL_PRECISION.into();
            if is_exact {
                DataType::Decimal { precision: precision as u8, scale: fraction.len() as u8 }
            } else {
                DataType::Double
            }
        }
        _ => DataType::Double,
    };
    let value = parse_value(digits.as_bytes(), data_type, TimeZone::UTC);
    Ok(Parameter { data_type, value: value.map_err(|error| Error::invalid(format!("the number {digits} {error}")))? })
}

fn hex(digits: &str) -> Result<Vec<u8>> {
    let padded = format!("{}{digits}", "0".repeat(digits.len() % 2));
    hex::decode(padded).map_err(|_| Error::invalid(format!("'{digits}' is not hexadecimal")))
}
