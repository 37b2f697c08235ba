//! Follows `ADD COLUMN` with no copy, where the value that the old rows get is beyond doubt.

use staffa_catalog::jobs::{Job, SourceTable};
use staffa_common::text::{format_value, parse_value};
use staffa_common::time_zone::TimeZone;
use staffa_common::{Result, Value};

use super::statements::{Filling, NewColumn, Place};
use super::targets::holds;
use super::values::Kind;
use crate::Streams;

fn old_rows_get(filling: &Filling, kind: &Kind) -> Option<Value> {
    let text = match (filling, kind) {
        (Filling::Null, _) => return Some(Value::Null),
        (Filling::Zero, Kind::Integer { .. } | Kind::Decimal { .. }) => "0",
        (Filling::Literal(text), Kind::Integer { .. } | Kind::Decimal { .. }) => text,
        (Filling::Zero, Kind::Text(_)) => "",
        (Filling::Literal(text), Kind::Text(_)) if text.is_ascii() && !text.ends_with(' ') => text,
        (Filling::Literal(text), Kind::Enum(labels)) if labels.contains(text) => text,
        (Filling::Literal(text), Kind::Date | Kind::DateTime) if matches!(text.len(), 10 | 19) => text,
        _ => return None,
    };
    parse_value(text.as_bytes(), kind.data_type(), TimeZone::UTC).ok()
}

/// Gives `source` with the columns, once its table has them. `None` if it has to be copied again.
///
/// Types come from `now`, the source table as it is today. If one has changed since, the statement that changed it is
/// still to come, and brings a copy.
pub(super) async fn add(
    streams: &Streams,
    job: &Job,
    table: &str,
    mut source: SourceTable,
    now: &SourceTable,
    added: &[NewColumn],
) -> Result<Option<SourceTable>> {
    for NewColumn { name, filling, place } in added {
        let place_of = |table: &SourceTable, name: &str| {
            table.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
        };
        let place = match place {
            _ if place_of(&source, name).is_some() => None,
            Place::First => Some(0),
            Place::After(other) => place_of(&source, other).map(|place| place + 1),
            Place::Last => Some(source.columns.len()),
        };
        let Some((place, column)) = place.zip(place_of(now, name).map(|own| &now.columns[own])) else {
            return Ok(None);
        };
        let kind = Kind::of(column, false).ok();
        let Some((value, data_type)) = kind.and_then(|kind| Some((old_rows_get(filling, &kind)?, kind.data_type())))
        else {
            return Ok(None);
        };
        let schema = streams.ingest.catalog.snapshot().await?.table(&job.database, table)?.definition.schema.clone();
        // Another shard may have brought it, or a runner that stopped before its commit.
        match schema.position_named(name).map(|own| &schema.columns[own]) {
            Some(own) if holds(own.data_type, data_type) && own.default_value(0).as_ref() == Some(&value) => {}
            Some(_) => return Ok(None),
            None => {
                let default = (value != Value::Null).then(|| format_value(&value, data_type));
                streams.add_column(job, table, &column.name, data_type, default.as_deref()).await?;
            }
        }
        source.columns.insert(place, column.clone());
    }
    Ok(Some(source))
}
