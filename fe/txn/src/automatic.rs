//! The bounds and names of the partitions that loads create.

use staffa_catalog::ddl::slice_name;
use staffa_common::partition::{SliceUnit, TimeSlice};
use staffa_common::text::{civil_from_days, days_from_civil, format_value};
use staffa_common::types::MICROS_PER_DAY;
use staffa_common::{DataType, Value};

const MICROS_PER_HOUR: i64 = MICROS_PER_DAY / 24;
/// Slices count from 0001-01-01, which was a Monday.
const ORIGIN_MICROS: i64 = -719_162 * MICROS_PER_DAY;
const MAX_LIST_NAME_CHARACTERS: usize = 50;

/// One slice of time, in the stored units of its column.
pub(crate) struct Slice {
    pub name: String,
    pub lower: i128,
    /// `None` if the slice runs to the end of the type.
    pub upper: Option<i128>,
}

pub(crate) fn slice_holding(value: i128, data_type: DataType, slice: TimeSlice) -> Slice {
    let micros_per_unit = i128::from(if data_type == DataType::Date { MICROS_PER_DAY } else { 1 });
    let micros = value * micros_per_unit;
    let count = i128::from(slice.count.max(1));
    let fixed = |length: i64| {
        let length = i128::from(length) * count;
        let start = micros - (micros - i128::from(ORIGIN_MICROS)).rem_euclid(length);
        (start, start + length)
    };
    let calendar = |months: i128| {
        let (year, month, _) = civil_from_days(day_of(micros));
        let index = i128::from(year) * 12 + i128::from(month) - 1;
        let start = index - (index - 12).rem_euclid(months * count);
        (month_start(start), month_start(start + months * count))
    };
    let (start, end) = match slice.unit {
        SliceUnit::Hour => fixed(MICROS_PER_HOUR),
        SliceUnit::Day => fixed(MICROS_PER_DAY),
        SliceUnit::Week => fixed(7 * MICROS_PER_DAY),
        SliceUnit::Month => calendar(1),
        SliceUnit::Quarter => calendar(3),
        SliceUnit::Year => calendar(12),
    };
    let (least, greatest) = data_type.integer_range().expect("dates and times are held as integers");
    let lower = start.div_euclid(micros_per_unit).max(least);
    let upper = (end + micros_per_unit - 1).div_euclid(micros_per_unit);
    Slice {
        name: slice_name((lower * micros_per_unit) as i64, slice.unit),
        lower,
        upper: (upper <= greatest).then_some(upper),
    }
}

fn day_of(micros: i128) -> i32 {
    micros.div_euclid(MICROS_PER_DAY.into()) as i32
}

/// The first instant of a month counted from January of year 0, held within the years that dates can have.
fn month_start(index: i128) -> i128 {
    let index = index.max(0);
    let day = (index < 10_000 * 12).then(|| days_from_civil((index / 12) as i32, (index % 12) as u32 + 1, 1));
    i128::from(day.flatten().unwrap_or(i32::MAX)) * i128::from(MICROS_PER_DAY)
}

/// Different keys may get one name; the caller makes it unique.
pub(crate) fn list_name(key: &[Value], types: &[DataType]) -> String {
    let part = |(value, &data_type): (&Value, &DataType)| {
        format_value(value, data_type).chars().filter(|character| character.is_alphanumeric()).collect::<String>()
    };
    let joined = key.iter().zip(types).map(part).collect::<Vec<_>>().join("_");
    std::iter::once('p').chain(joined.chars().take(MAX_LIST_NAME_CHARACTERS)).collect()
}
