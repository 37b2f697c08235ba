//! Input that comes in typed columns, which are matched by name.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType as ArrowType, Field, Schema, TimeUnit, TimestampMicrosecondType};
use staffa_common::schema::TableSchema;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, ErrorKind, Result};

use crate::chunks::rows_per_chunk;
use crate::computed::assign;
use crate::mapping::Mapping;
use crate::parallel::map_in_order;
use crate::reader::ReadOptions;
use crate::rows::{Places, Rejections, Rows, Verdicts};

const MAX_BATCH_ROWS: usize = 8192;

pub(crate) struct Binding {
    mapping: Mapping,
    /// The input's columns that are read. A batch holds only these.
    pub wanted: Vec<usize>,
    /// Each field's place in a batch.
    positions: Vec<usize>,
}

fn plain_type(data_type: &ArrowType) -> &ArrowType {
    if let ArrowType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// The SQL type that holds a column.
pub(crate) fn type_of(field: &Field, format: &str) -> Result<DataType> {
    DataType::from_arrow(field.data_type()).ok_or_else(|| {
        Error::unsupported(format!("the type {} of {format} column `{}`", field.data_type(), field.name()))
    })
}

impl Binding {
    pub fn new(input: &Schema, format: &str, schema: Arc<TableSchema>, options: &ReadOptions) -> Result<Self> {
        let own_names: Vec<_> = input.fields().iter().map(|field| field.name().clone()).collect();
        let find = |name: &String| {
            let unknown = || Error::new(ErrorKind::UnknownColumn, format!("the {format} data has no column `{name}`"));
            own_names.iter().position(|own| own.to_lowercase() == name.to_lowercase()).ok_or_else(unknown)
        };
        let (names, positions): (_, Vec<usize>) = match &options.columns {
            Some(names) => (names, names.iter().map(find).collect::<Result<_>>()?),
            None => (&own_names, (0..own_names.len()).collect()),
        };
        let scratch_type = |field: usize| type_of(input.field(positions[field]), format).unwrap_or(DataType::STRING);
        let mapping = Mapping::new(schema, names, scratch_type, options)?;
        let wanted: BTreeSet<usize> = mapping.needed.iter().map(|&field| positions[field]).collect();
        wanted.iter().try_for_each(|&position| type_of(input.field(position), format).map(drop))?;
        let positions = positions.iter().map(|position| wanted.range(..position).count()).collect();
        Ok(Self { mapping, wanted: Vec::from_iter(wanted), positions })
    }

    pub fn max_rows(&self) -> usize {
        rows_per_chunk(self.mapping.needed.len().max(self.mapping.schema.columns.len())).min(MAX_BATCH_ROWS)
    }

    pub fn convert(self, batches: impl Iterator<Item = Result<RecordBatch>>) -> impl Iterator<Item = Result<Rows>> {
        let mut rows_read = 0;
        let numbered = batches.map(move |batch| {
            let (batch, first_row) = (batch?, rows_read + 1);
            rows_read += batch.num_rows() as u64;
            Ok((batch, first_row))
        });
        map_in_order(numbered, move |(batch, first_row)| self.rows(&batch, first_row))
    }

    fn rows(&self, batch: &RecordBatch, first_row: u64) -> Result<Rows> {
        let (mapping, numbers) = (&self.mapping, (first_row..).take(batch.num_rows()).collect());
        let places = Places { unit: "row", numbers, text: Arc::default(), spans: Vec::new() };
        mapping.rows(Verdicts::new(places, Rejections::default(), mapping.strict), |field, verdicts| {
            let (column, values) = (&mapping.fields[field], batch.column(self.positions[field]));
            let values = to_wall_clock(&cast(values, plain_type(values.data_type()))?, mapping.zone);
            let values = values.map_err(|error| error.at(format!("column `{}`", column.name)))?;
            assign(&values, column, mapping.zone, verdicts)
        })
    }
}

/// Turns timestamps that are instants into what a clock in `zone` shows.
fn to_wall_clock(array: &ArrayRef, zone: TimeZone) -> Result<ArrayRef> {
    let ArrowType::Timestamp(_, Some(utc)) = array.data_type() else { return Ok(array.clone()) };
    let in_micros = ArrowType::Timestamp(TimeUnit::Microsecond, Some(utc.clone()));
    let instants = cast_with_options(array, &in_micros, &CastOptions { safe: false, ..CastOptions::default() })?;
    // What lies far outside the calendar stays there, for the cast to refuse.
    let shift = |micros: i64| zone.to_local(micros.clamp(i64::MIN / 2, i64::MAX / 2));
    Ok(Arc::new(instants.as_primitive::<TimestampMicrosecondType>().unary::<_, TimestampMicrosecondType>(shift)))
}
