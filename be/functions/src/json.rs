//! Values picked out of JSON text by a path. The text is walked in place; no tree is built.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use staffa_common::DataType::{BigInt, Double, Json};
use staffa_common::cast::cast_or_null;
use staffa_common::text::{check_bytes, parse_float, parse_integer};
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, Result};

use crate::bind::{Bound, Call, Function, function};
use crate::input::{Output, append};
use crate::pattern::Pattern;

const TEXT: DataType = DataType::STRING;

pub static FUNCTIONS: &[Function] = &[
    function(&["parse_json"], 1..=1, |call| call.strict(&[TEXT], Json, |input| cast_or_null(&input.full(0)?, Json))),
    function(&["get_json_string"], 2..=2, |call| {
        let path = Pattern::new(call, 1, parse_path)?;
        call.strict(&[TEXT], TEXT, move |input| {
            let (documents, mut paths) = (input.texts(0), path.read(input));
            input.build(|row, result| match find(documents.at(row), paths.at(row)?) {
                Some(value) => append(result, &*value).map(|()| true),
                None => Ok(false),
            })
        })
    }),
    function(&["get_json_int"], 2..=2, |call| {
        number(call, BigInt, |text| {
            let truncated = || parse_float(text, Double).ok().filter(|value| value.abs() < i64::MAX as f64);
            parse_integer(text, BigInt, TimeZone::UTC)
                .map(|value| value as i64)
                .ok()
                .or_else(|| Some(truncated()? as i64))
        })
    }),
    function(&["get_json_double"], 2..=2, |call| number(call, Double, |text| parse_float(text, Double).ok())),
];

fn number<R: Output + 'static>(call: &Call, result: DataType, parse: fn(&[u8]) -> Option<R>) -> Result<Bound> {
    let path = Pattern::new(call, 1, parse_path)?;
    call.strict(&[TEXT], result, move |input| {
        let (documents, mut paths) = (input.texts(0), path.read(input));
        input.each(|row| {
            Ok(find(documents.at(row), paths.at(row)?).and_then(|value| match &*value {
                "true" => parse(b"1"),
                "false" => parse(b"0"),
                other => parse(other.as_bytes()),
            }))
        })
    })
}

enum Step {
    Key(String),
    Index(usize),
}

/// Reads a path such as `$.a[0]."b.c"`. The leading `$.` may be left out.
fn parse_path(path: &str) -> Result<Vec<Step>> {
    let invalid = || Error::invalid(format!("invalid JSON path '{path}'"));
    let wildcard = || Error::unsupported(format!("the wildcard or range in JSON path '{path}'"));
    let mut rest = path.strip_prefix('$').unwrap_or(path);
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let key = rest.strip_prefix('.').unwrap_or(rest);
        let (step, after) = if let Some(inside) = key.strip_prefix('[') {
            let (index, after) = inside.split_once(']').ok_or_else(invalid)?;
            let refusal = |_| if index.contains(['*', ':']) { wildcard() } else { invalid() };
            (Step::Index(index.trim().parse().map_err(refusal)?), after)
        } else if key.starts_with('"') {
            let (quoted, after) = split_value(key).ok_or_else(invalid)?;
            (Step::Key(unquote(quoted).ok_or_else(invalid)?.into_owned()), after)
        } else {
            match key.split_at(key.find(['.', '[']).unwrap_or(key.len())) {
                ("", _) => return Err(invalid()),
                ("*" | "**", _) => return Err(wildcard()),
                (name, after) => (Step::Key(name.to_owned()), after),
            }
        };
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

/// Splits off the JSON value at the start of `text`.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_ascii_start();
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(text.split_at(values.byte_offset()))
}

/// The content of a JSON string; any other value as it is written.
fn unquote(value: &str) -> Option<Cow<'_, str>> {
    match value.strip_prefix('"').and_then(|value| value.strip_suffix('"')) {
        Some(content) if content.contains('\\') => serde_json::from_str(value).ok().map(Cow::Owned),
        content => Some(content.unwrap_or(value).into()),
    }
}

fn after(text: &str, punctuation: char) -> Option<&str> {
    text.trim_ascii_start().strip_prefix(punctuation)
}

/// The unquoted value at `path`. Nothing if it is missing or null, or if the document is not valid.
fn find<'a>(document: &'a str, path: &[Step]) -> Option<Cow<'a, str>> {
    check_bytes(document.as_bytes(), Json).ok()?;
    let skip_item = |text| after(split_value(text)?.1, ',');
    let mut rest = document;
    for step in path {
        rest = match step {
            Step::Index(index) => (0..*index).try_fold(after(rest, '[')?, |items, _| skip_item(items))?,
            Step::Key(wanted) => {
                let mut members = after(rest, '{')?;
                loop {
                    let (key, value) = split_value(members)?;
                    let value = after(value, ':')?;
                    if unquote(key).is_some_and(|key| key == *wanted) {
                        break value;
                    }
                    members = skip_item(value)?;
                }
            }
        };
    }
    split_value(rest).filter(|(value, _)| *value != "null").and_then(|(value, _)| unquote(value))
}
