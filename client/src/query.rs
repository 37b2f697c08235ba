//! Runs SQL, and reads the reply as it arrives.

use std::fmt;
use std::io::{BufRead, BufReader};

use comfy_table::{CellAlignment, Table, presets};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use staffa_common::Result;
use ureq::http::Method;

use crate::connection::{Connection, Refusal};

#[derive(Clone, Debug, Deserialize)]
pub struct QueryColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
}

/// `Display` draws it as a table.
#[derive(Clone, Debug)]
pub enum QueryResult {
    Rows { columns: Vec<QueryColumn>, rows: Vec<Vec<Option<String>>> },
    Done { affected_rows: u64, info: String },
}

/// One line of a reply.
pub(crate) enum Event {
    Columns(Vec<QueryColumn>),
    Row(Vec<Option<String>>),
    EndOfRows,
    Done { affected_rows: u64, info: String },
}

impl Connection {
    /// Runs one statement.
    pub fn query(&self, sql: &str) -> Result<QueryResult> {
        let mut result = None;
        self.stream(sql, None, false, |event| {
            QueryResult::gather(&mut result, event);
            Ok(())
        })?;
        result.ok_or_else(|| self.unreachable("the reply is empty"))
    }

    pub(crate) fn stream(
        &self,
        sql: &str,
        database: Option<&str>,
        multiple: bool,
        mut take: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let request = json!({"query": sql, "database": database, "multiple": multiple}).to_string();
        let headers = [("Content-Type", "application/json".to_owned())];
        for line in BufReader::new(self.send(Method::POST, "sql", &headers, request)?).lines() {
            let line = line.map_err(|error| self.unreachable(error))?;
            if !line.is_empty() {
                take(read_line(line).map_err(|error| self.unreachable(error))??)?;
            }
        }
        Ok(())
    }
}

fn read_line(mut line: String) -> serde_json::Result<Result<Event>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Object {
        Rows { columns: Vec<QueryColumn> },
        Done { affected_rows: u64, info: String },
        Failed(Refusal),
    }
    if line == "]}" {
        return Ok(Ok(Event::EndOfRows));
    }
    if line.starts_with('[') {
        // Numbers keep their digits, which a float would not.
        let values: Vec<Option<&RawValue>> = serde_json::from_str(line.trim_end_matches(','))?;
        let text = |value: &RawValue| {
            if value.get().starts_with('"') { serde_json::from_str(value.get()) } else { Ok(value.get().to_owned()) }
        };
        let row = values.into_iter().map(|value| value.map(text).transpose());
        return Ok(Ok(Event::Row(row.collect::<serde_json::Result<_>>()?)));
    }
    if line.ends_with('[') {
        line.push_str("]}");
    }
    Ok(match serde_json::from_str(&line)? {
        Object::Rows { columns } => Ok(Event::Columns(columns)),
        Object::Done { affected_rows, info } => Ok(Event::Done { affected_rows, info }),
        Object::Failed(refusal) => Err(refusal.into()),
    })
}

impl QueryResult {
    /// Adds `event` to the result so far. Says whether that is now whole.
    pub(crate) fn gather(result: &mut Option<Self>, event: Event) -> bool {
        let is_last = matches!(event, Event::EndOfRows | Event::Done { .. });
        match (event, result) {
            (Event::Columns(columns), result) => *result = Some(Self::Rows { columns, rows: Vec::new() }),
            (Event::Done { affected_rows, info }, result) => *result = Some(Self::Done { affected_rows, info }),
            (Event::Row(row), Some(Self::Rows { rows, .. })) => rows.push(row),
            _ => {}
        }
        is_last
    }

    pub(crate) fn has_rows(&self) -> bool {
        matches!(self, Self::Rows { rows, .. } if !rows.is_empty())
    }
}

impl fmt::Display for QueryResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (columns, rows) = match self {
            Self::Done { affected_rows, .. } => {
                return write!(formatter, "OK, {} affected", count_rows(*affected_rows));
            }
            Self::Rows { columns, rows } => (columns, rows),
        };
        let mut table = Table::new();
        table
            .load_preset(presets::ASCII_FULL_CONDENSED)
            .set_header(columns.iter().map(|column| printable(&column.name)));
        for row in rows {
            table.add_row(row.iter().map(|value| printable(value.as_deref().unwrap_or("NULL"))));
        }
        for (drawn, column) in table.column_iter_mut().zip(columns) {
            if ["INT", "DECIMAL", "FLOAT", "DOUBLE"].iter().any(|number| column.type_name.contains(number)) {
                drawn.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.fmt(formatter)
    }
}

/// Stored text must not steer the terminal.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            shown.extend(character.escape_default())
        } else {
            shown.push(character)
        }
    }
    shown
}

pub(crate) fn count_rows(rows: u64) -> String {
    format!("{rows} row{}", if rows == 1 { "" } else { "s" })
}
