//! The rows in a binlog event.

use std::io;

use mysql_async::Value as Raw;
use mysql_common::binlog::events::TableMapEvent;
use mysql_common::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar};
use mysql_common::binlog::value::BinlogValue;
use mysql_common::constants::ColumnType;
use mysql_common::io::ParseBuf;

/// Each column's type in the binlog, and what else it takes to read one.
pub(super) struct Layout(Vec<(ColumnType, Vec<u8>)>);

impl Layout {
    pub fn of(map: &TableMapEvent) -> io::Result<Self> {
        let column = |place| {
            let own = map.get_column_type(place).map_err(io::Error::other)?.ok_or(io::ErrorKind::InvalidData)?;
            Ok((own, map.get_column_metadata(place).unwrap_or_default().to_vec()))
        };
        (0..map.columns_count() as usize).map(column).collect::<io::Result<_>>().map(Self)
    }

    pub fn width(&self) -> usize {
        self.0.len()
    }

    /// Takes one image that has every column. Integers come with their bits, and the caller knows their sign.
    pub fn read<'a>(&'a self, data: &mut ParseBuf<'a>) -> io::Result<Vec<Raw>> {
        let nulls: &[u8] = data.parse(self.0.len().div_ceil(8))?;
        let value =
            |(place, (own, metadata)): (usize, &'a (ColumnType, Vec<u8>))| match nulls[place / 8] >> (place % 8) & 1 {
                0 => read_value(*own, metadata, data),
                _ => Ok(Raw::NULL),
            };
        self.0.iter().enumerate().map(value).collect()
    }
}

fn read_value<'a>(own: ColumnType, metadata: &'a [u8], data: &mut ParseBuf<'a>) -> io::Result<Raw> {
    if own == ColumnType::MYSQL_TYPE_TIME2 && matches!(metadata, [1 | 2]) {
        // The library misreads negative times of this width, and reads wider ones well.
        let [first, second, third, fraction]: [u8; 4] = data.parse(())?;
        let is_negative = first < 0x80 && fraction > 0;
        let wider = if is_negative { 100 * (i32::from(fraction) - 0x100) } else { 100 * i32::from(fraction) } as u16;
        return read_value(own, &[4], &mut ParseBuf(&[first, second, third, (wider >> 8) as u8, wider as u8]));
    }
    let value: BinlogValue = data.parse((own, metadata, false, false))?;
    match value {
        BinlogValue::Value(value) => Ok(value),
        BinlogValue::Jsonb(value) => Ok(Raw::Bytes(json_text(value.parse()?).into_bytes())),
        BinlogValue::JsonDiff(_) => Err(io::Error::other("it holds only a part of a JSON value")),
    }
}

/// As the server prints it. The library would make strings of decimals.
fn json_text(value: JsonDom) -> String {
    match value {
        JsonDom::Container(JsonContainer::Array(items)) => {
            format!("[{}]", Vec::from_iter(items.into_iter().map(json_text)).join(", "))
        }
        JsonDom::Container(JsonContainer::Object(members)) => {
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|(key, _)| key.len());
            let member = |(key, value)| format!("{}: {}", serde_json::Value::String(key), json_text(value));
            format!("{{{}}}", Vec::from_iter(members.into_iter().map(member)).join(", "))
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(decimal))) => decimal.to_string(),
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Double(number)))
            if number != 0.0 && !(1e-15..1e15).contains(&number.abs()) =>
        {
            format!("{number:e}")
        }
        JsonDom::Scalar(JsonScalar::Number(JsonNumber::Double(number))) if number.fract() != 0.0 => number.to_string(),
        JsonDom::Scalar(scalar) => serde_json::Value::from(scalar).to_string(),
    }
}
