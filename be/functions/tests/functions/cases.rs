//! Runs lines of the form `name(argument, ...) => result [:: TYPE]` or `name(...) => error part of the message`.
//!
//! An argument is a SQL literal or `TYPE'text'`. Each call runs with constants, and again with each argument as a
//! column that also holds a NULL.

use arrow::array::ArrayRef;
use staffa_common::text::{format_value, parse_value};
use staffa_common::time_zone::TimeZone;
use staffa_common::value::array_of;
use staffa_common::{DataType, Result, Value};
use staffa_functions::{Argument, Context, lookup};

pub const UTC: Context = Context { time_zone: TimeZone::UTC };

pub fn data_type(name: &str) -> DataType {
    use DataType::*;
    if let Some((precision, scale)) =
        name.strip_prefix("DECIMAL(").and_then(|rest| rest.trim_end_matches(')').split_once(','))
    {
        return Decimal { precision: precision.parse().unwrap(), scale: scale.parse().unwrap() };
    }
    let plain = [Null, Boolean, TinyInt, SmallInt, Int, BigInt, LargeInt, Float, Double, Json, Date, DateTime];
    match name {
        "" | "STRING" => DataType::STRING,
        "BINARY" => Varbinary(1 << 20),
        _ => plain.into_iter().find(|known| known.to_string() == name).unwrap(),
    }
}

pub fn literal(text: &str) -> Argument {
    let parse = |text: &str, data_type| {
        let value = parse_value(text.as_bytes(), data_type, TimeZone::UTC).ok()?;
        Some(Argument { data_type, constant: Some(value) })
    };
    let argument = match (text.split_once('\''), text.split_once('.')) {
        _ if text == "NULL" => Some(Argument { data_type: DataType::Null, constant: Some(Value::Null) }),
        (Some((name, quoted)), _) => parse(&quoted[..quoted.len() - 1], data_type(name)),
        _ if text.contains('e') => parse(text, DataType::Double),
        (_, Some((_, fraction))) => {
            let precision = text.bytes().filter(u8::is_ascii_digit).count() as u8;
            parse(text, DataType::Decimal { precision, scale: fraction.len() as u8 })
        }
        _ => ["TINYINT", "SMALLINT", "INT", "BIGINT", "LARGEINT"]
            .into_iter()
            .find_map(|name| parse(text, data_type(name))),
    };
    argument.unwrap_or_else(|| panic!("bad literal {text}"))
}

/// Splits at each comma and space outside quotes.
fn literals(list: &str) -> Vec<Argument> {
    let mut pieces: Vec<String> = Vec::new();
    for piece in list.split(", ").filter(|_| !list.is_empty()) {
        match pieces.last_mut() {
            Some(open) if open.matches('\'').count() == 1 => *open = format!("{open}, {piece}"),
            _ => pieces.push(piece.to_owned()),
        }
    }
    pieces.iter().map(|piece| literal(piece)).collect()
}

/// Calls a function on three rows. The argument at `column` is not constant, and is NULL in the middle row.
pub fn evaluate(
    name: &str,
    constants: &[Argument],
    column: Option<usize>,
    context: &Context,
) -> Result<(ArrayRef, DataType)> {
    let mut arguments = constants.to_vec();
    let arrays = arguments.iter_mut().enumerate().map(|(index, argument)| {
        if column == Some(index) {
            let value = argument.constant.take().unwrap();
            return array_of(argument.data_type, [&value, &Value::Null, &value].into_iter());
        }
        argument.constant.as_ref().unwrap().repeat(argument.data_type, 1)
    });
    let arrays: Vec<_> = arrays.collect();
    let bound = lookup(name).unwrap_or_else(|| panic!("no function {name}")).bind(&arguments, context)?;
    let result = bound.call(&arrays, 3)?;
    assert_eq!((result.len(), result.data_type()), (3, &bound.return_type.arrow()), "{name}{constants:?}");
    Ok((result, bound.return_type))
}

pub fn check(table: &str) {
    check_in(&UTC, table);
}

pub fn check_in(context: &Context, table: &str) {
    let lines = table.lines().map(str::trim).filter(|line| !line.is_empty());
    let failures: Vec<_> =
        lines.filter_map(|line| Some(format!("{line}\n    gave {}", mismatch(line, context)?))).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn mismatch(line: &str, context: &Context) -> Option<String> {
    let (call, expected) = line.split_once(") => ").unwrap();
    let (name, list) = call.split_once('(').unwrap();
    let arguments = literals(list);
    let (result, result_type) = match (evaluate(name, &arguments, None, context), expected.strip_prefix("error ")) {
        (Err(error), Some(part)) if error.message.contains(part) => return None,
        (Err(error), _) => return Some(format!("error {error}")),
        (Ok(outcome), _) => outcome,
    };
    let value = Value::from_array(&result, 2);
    let text = format_value(&value, result_type);
    let text = if text.is_empty() || text.trim() != text { format!("'{text}'") } else { text };
    let actual = if expected.contains(" :: ") { format!("{text} :: {result_type}") } else { text };
    if actual != expected {
        return Some(actual);
    }
    let skips_nulls = ["coalesce", "ifnull", "nvl", "nullif", "concat_ws"].contains(&name);
    (0..arguments.len()).find_map(|column| match evaluate(name, &arguments, Some(column), context) {
        Err(error) if error.message.contains("unit") => None,
        Err(error) => Some(format!("error {error} with column {column}")),
        Ok((_, other_type)) if other_type != result_type => {
            (column == 0 || !["round", "truncate", "str_to_date"].contains(&name)).then(|| other_type.to_string())
        }
        Ok((result, _)) => {
            let rows = [0, 1, 2].map(|row| Value::from_array(&result, row));
            let agrees = rows[0] == value && rows[2] == value && (skips_nulls || rows[1] == Value::Null);
            (!agrees).then(|| format!("{rows:?} with column {column}"))
        }
    })
}
