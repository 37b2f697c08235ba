//! Turns Debezium's and Canal's change events into plain rows, each with the key that says whether it deletes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use staffa_common::text::format_value;
use staffa_common::{DataType, Error, Result, Value};

use crate::cells::show;
use crate::chunks::Chunk;
use crate::operations::{OLD_ROW_END, STARROCKS_OPERATION};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnvelopeKind {
    Debezium,
    Canal,
}

#[derive(Clone, Debug)]
pub struct Envelope {
    pub kind: EnvelopeKind,
    /// The only source table to take, as `database.table` or `table`.
    pub table: Option<String>,
    /// Whether an update deletes the old row first, which matters if it moves the key or leaves the load's filter.
    pub deletes_old_rows: bool,
}

/// Values are kept as they were written, so no number passes through a float.
type Row<'a> = BTreeMap<String, Cow<'a, RawValue>>;
type Members<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
struct DebeziumEvent<'a> {
    schema: Option<ConnectSchema>,
    #[serde(borrow)]
    payload: Option<Box<DebeziumEvent<'a>>>,
    op: Option<String>,
    #[serde(borrow)]
    before: Option<Members<'a>>,
    #[serde(borrow)]
    after: Option<Members<'a>>,
    source: Option<DebeziumSource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DebeziumSource {
    db: Option<String>,
    table: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConnectSchema {
    field: String,
    name: Option<String>,
    parameters: BTreeMap<String, String>,
    fields: Vec<ConnectSchema>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CanalEvent<'a> {
    r#type: String,
    #[serde(default)]
    is_ddl: bool,
    database: Option<String>,
    table: Option<String>,
    mysql_type: Option<BTreeMap<String, String>>,
    #[serde(borrow)]
    data: Option<Vec<Members<'a>>>,
    #[serde(borrow)]
    old: Option<Vec<Members<'a>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Write,
    Delete,
    /// The first half of an update.
    DeleteOld,
}

/// `None` for an event of another table.
type Changes<'a> = Option<Vec<(Row<'a>, Action)>>;

impl Envelope {
    /// Puts rows in the place of the chunk's objects. Gives how many events were of other tables.
    pub(crate) fn open(&self, chunk: &mut Chunk) -> u64 {
        let (mut text, mut other_tables) = (Vec::with_capacity(chunk.text.len()), 0);
        for (range, line) in std::mem::take(&mut chunk.cut.objects) {
            let event = &chunk.text[range];
            match if self.kind == EnvelopeKind::Canal { self.canal(event) } else { self.debezium(event) } {
                Ok(None) => other_tables += 1,
                Ok(Some(changes)) => {
                    for (row, action) in changes {
                        let start = text.len();
                        write_row(&row, action, &mut text).expect("writing to memory cannot fail");
                        chunk.cut.objects.push((start..text.len(), line));
                        text.push(b'\n');
                    }
                }
                Err(error) => {
                    let message = format!("line {line}: not a {:?} change: {error} in {}", self.kind, show(event));
                    chunk.cut.rejections.add_outer(line, event, message);
                }
            }
        }
        chunk.text = text;
        other_tables
    }

    fn takes(&self, database: Option<&str>, table: Option<&str>) -> bool {
        self.table
            .as_deref()
            .is_none_or(|wanted| Some(wanted) == table || wanted.split_once('.') == database.zip(table))
    }

    fn debezium<'a>(&self, text: &'a [u8]) -> Result<Changes<'a>> {
        let mut outer: DebeziumEvent = serde_json::from_slice(text).map_err(Error::invalid)?;
        let schema = outer.schema.take();
        let event = match outer.payload.take() {
            Some(payload) => *payload,
            None if outer.op.is_none() && is_tombstone(text) => return Ok(Some(Vec::new())),
            None => outer,
        };
        let source = event.source.unwrap_or_default();
        if !self.takes(source.db.as_deref(), source.table.as_deref()) && source.table.is_some() {
            return Ok(None);
        }
        let image = |members: Option<Members<'a>>, name: &str| {
            let mut row = row_of(members.ok_or_else(|| Error::invalid(format!("`{name}` is missing")))?);
            let images = schema.iter().flat_map(|schema| &schema.fields).filter(|image| image.field == name);
            for column in images.flat_map(|image| &image.fields) {
                if let Some(value) = row.get_mut(&column.field).filter(|value| value.get() != "null") {
                    let plain = match column.plain(value) {
                        // It fits no date or number, which matters only if the delete needs the column.
                        Err(error) if name == "before" => {
                            Some(serde_json::value::to_raw_value(&error.message).map_err(Error::invalid)?)
                        }
                        plain => plain.map_err(|error| error.at(format_args!("`{}`", column.field)))?,
                    };
                    plain.into_iter().for_each(|plain| *value = Cow::Owned(plain));
                }
            }
            Ok::<_, Error>(row)
        };
        Ok(Some(match event.op.as_deref() {
            Some("u") if self.deletes_old_rows && event.before.is_some() => {
                vec![(image(event.before, "before")?, Action::DeleteOld), (image(event.after, "after")?, Action::Write)]
            }
            Some("c" | "r" | "u") => vec![(image(event.after, "after")?, Action::Write)],
            Some("d") => vec![(image(event.before, "before")?, Action::Delete)],
            Some(other) => return Err(Error::unsupported(format!("the operation {}", show(other.as_bytes())))),
            None => return Err(Error::invalid("`op` is missing")),
        }))
    }

    fn canal<'a>(&self, text: &'a [u8]) -> Result<Changes<'a>> {
        let event: CanalEvent = serde_json::from_slice(text).map_err(Error::invalid)?;
        let kind = event.r#type.as_str();
        if !self.takes(event.database.as_deref(), event.table.as_deref()) {
            return Ok(None);
        } else if (event.is_ddl || kind == "QUERY") && kind != "TRUNCATE" {
            return Ok(Some(Vec::new()));
        } else if !matches!(kind, "INSERT" | "INIT" | "UPDATE" | "DELETE") {
            return Err(Error::unsupported(format!("the type {}", show(kind.as_bytes()))));
        }
        let (mut changes, mut olds) = (Vec::new(), event.old.into_iter().flatten());
        for mut row in event.data.ok_or_else(|| Error::invalid("`data` is missing"))?.into_iter().map(row_of) {
            for (name, _) in event.mysql_type.iter().flatten().filter(|(_, own)| own.eq_ignore_ascii_case("json")) {
                if let Some(value) = row.get_mut(name).filter(|value| value.get().starts_with('"')) {
                    *value = Cow::Owned(unquoted(value)?);
                }
            }
            // It has only the columns that changed.
            if let Some(old) = olds.next().filter(|_| kind == "UPDATE" && self.deletes_old_rows) {
                changes.push((row.clone().into_iter().chain(row_of(old)).collect(), Action::DeleteOld));
            }
            changes.push((row, if kind == "DELETE" { Action::Delete } else { Action::Write }));
        }
        Ok(Some(changes))
    }
}

impl ConnectSchema {
    /// The value as a load reads it, if its logical type has a spelling of its own.
    fn plain(&self, value: &RawValue) -> Result<Option<Box<RawValue>>> {
        let number = || serde_json::from_str::<i64>(value.get()).map(i128::from).map_err(Error::invalid);
        let name = self.name.as_deref().unwrap_or_default();
        let name = name.strip_prefix("io.debezium.").or(name.strip_prefix("org.apache.kafka.connect."));
        let (integer, data_type) = match name.unwrap_or_default() {
            "time.Date" | "data.Date" => (number()?, DataType::Date),
            "time.Timestamp" | "data.Timestamp" => (number()? * 1000, DataType::DateTime),
            "time.MicroTimestamp" => (number()?, DataType::DateTime),
            "time.NanoTimestamp" => (number()?.div_euclid(1000), DataType::DateTime),
            "data.Json" => return unquoted(value).map(Some),
            "data.Decimal" if value.get().starts_with('"') => {
                let scale =
                    self.parameters.get("scale").and_then(|scale| scale.parse().ok()).filter(|&scale| scale <= 38);
                let scale = scale.ok_or_else(|| Error::invalid("its scale is not from 0 to 38"))?;
                (unscaled(value)?, DataType::Decimal { precision: 38, scale })
            }
            _ => return Ok(None),
        };
        staffa_common::text::check_range(integer, data_type)
            .map_err(|unfit| Error::invalid(unfit.reason(data_type)))?;
        let text = format_value(&Value::Int(integer), data_type);
        serde_json::value::to_raw_value(&text).map(Some).map_err(Error::invalid)
    }
}

fn is_tombstone(text: &[u8]) -> bool {
    serde_json::from_slice::<Members>(text).is_ok_and(|members| members.contains_key("payload"))
}

/// A big-endian two's complement integer in base64.
fn unscaled(value: &RawValue) -> Result<i128> {
    let text: String = serde_json::from_str(value.get()).map_err(Error::invalid)?;
    match BASE64_STANDARD.decode(text).map_err(Error::invalid)?.as_slice() {
        [first, rest @ ..] if rest.len() < 16 => {
            Ok(rest.iter().fold(i128::from(*first as i8), |all, &byte| all << 8 | i128::from(byte)))
        }
        _ => Err(Error::invalid("it is not a decimal of up to 38 digits")),
    }
}

/// The JSON that a string holds.
fn unquoted(value: &RawValue) -> Result<Box<RawValue>> {
    serde_json::from_str(value.get()).and_then(RawValue::from_string).map_err(Error::invalid)
}

fn row_of(members: Members<'_>) -> Row<'_> {
    members.into_iter().map(|(name, value)| (name, Cow::Borrowed(value))).collect()
}

fn write_row(row: &Row, action: Action, text: &mut Vec<u8>) -> std::io::Result<()> {
    serde_json::to_writer(&mut *text, row)?;
    text.pop();
    let comma = if row.is_empty() { "" } else { "," };
    let end = if action == Action::DeleteOld { OLD_ROW_END } else { "}" };
    write!(text, "{comma}\"{STARROCKS_OPERATION}\":{}{end}", u8::from(action != Action::Write))
}
