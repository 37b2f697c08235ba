//! Parquet input. Columns are matched by name.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType as ArrowType, Field, TimeUnit, TimestampMicrosecondType};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaDataReader;
use staffa_common::schema::TableSchema;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, ErrorKind, Result};

use crate::chunks::rows_per_chunk;
use crate::computed::assign;
use crate::mapping::Mapping;
use crate::parallel::map_in_order;
use crate::reader::ReadOptions;
use crate::rows::{Places, Rejections, Rows, Verdicts};
use crate::{MAX_FIELDS, MAX_NESTING};

pub const MAGIC: &[u8] = b"PAR1";
const MAX_BATCH_ROWS: usize = 8192;
const MAX_BATCH_BYTES: i64 = 8 << 20;

pub struct ParquetFile {
    file: File,
    metadata: ArrowReaderMetadata,
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read the Parquet data: {cause}"))
}

impl ParquetFile {
    /// Copies `input` to a file that has no name, so that nothing is left behind.
    pub fn spool(mut input: impl Read, folder: &Path) -> Result<Self> {
        let mut file = tempfile::tempfile_in(folder).map_err(|error| Error::from(error).at(folder.display()))?;
        io::copy(&mut input, &mut file)?;
        Self::open(file)
    }

    pub fn open(file: File) -> Result<Self> {
        check_schema_size(&file)?;
        // The library recurses once for each level of a schema, so it gets a stack that the largest one fits.
        let thread = std::thread::Builder::new().stack_size(MAX_FIELDS << 15);
        let metadata = std::thread::scope(|scope| {
            thread
                .spawn_scoped(scope, || read_metadata(&file))?
                .join()
                .map_err(|_| unreadable("its footer is damaged"))?
        })?;
        Ok(Self { file, metadata })
    }

    pub fn names(&self) -> Vec<String> {
        self.metadata.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// The SQL type that holds a column.
    pub fn data_type(&self, field: usize) -> Result<DataType> {
        let field: &Field = self.metadata.schema().field(field);
        DataType::from_arrow(field.data_type()).ok_or_else(|| {
            Error::unsupported(format!("the type {} of Parquet column `{}`", field.data_type(), field.name()))
        })
    }

    pub(crate) fn read(
        self,
        schema: Arc<TableSchema>,
        options: &ReadOptions,
    ) -> Result<impl Iterator<Item = Result<Rows>> + use<>> {
        let own_names = self.names();
        let find = |name: &String| {
            let unknown = || Error::new(ErrorKind::UnknownColumn, format!("the Parquet data has no column `{name}`"));
            own_names.iter().position(|own| own.to_lowercase() == name.to_lowercase()).ok_or_else(unknown)
        };
        let (names, positions): (_, Vec<usize>) = match &options.columns {
            Some(names) => (names, names.iter().map(find).collect::<Result<_>>()?),
            None => (&own_names, (0..own_names.len()).collect()),
        };
        let scratch_type = |field: usize| self.data_type(positions[field]).unwrap_or(DataType::STRING);
        let mapping = Mapping::new(schema, names, scratch_type, options)?;
        let wanted: BTreeSet<usize> = mapping.needed.iter().map(|&field| positions[field]).collect();
        wanted.iter().try_for_each(|&position| self.data_type(position).map(drop))?;
        // Only the wanted columns are decoded, so they close up.
        let positions: Vec<usize> = positions.iter().map(|position| wanted.range(..position).count()).collect();

        let groups = self.metadata.metadata().row_groups().iter();
        let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(1);
        let rows = ((MAX_BATCH_BYTES / row_bytes.max(1)) as usize).clamp(1, MAX_BATCH_ROWS);
        let projection = ProjectionMask::roots(self.metadata.parquet_schema(), wanted);
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file, self.metadata)
            .with_projection(projection)
            .with_batch_size(rows.min(rows_per_chunk(mapping.needed.len().max(mapping.schema.columns.len()))))
            .build()
            .map_err(unreadable)?;
        let mut rows_read = 0;
        let numbered = batches.map(move |batch| {
            let batch = batch.map_err(unreadable)?;
            let first_row = rows_read + 1;
            rows_read += batch.num_rows() as u64;
            Ok((batch, first_row))
        });
        Ok(map_in_order(numbered, move |(batch, first_row)| convert(&mapping, &positions, &batch, first_row)))
    }
}

/// Reads the length of the schema's list of nodes, which writers put right after the version in the Thrift footer.
fn check_schema_size(mut file: &File) -> Result<()> {
    let (mut tail, mut head) = ([0; 8], [0; 8]);
    let has_tail = file.seek(SeekFrom::End(-8)).and_then(|_| file.read_exact(&mut tail)).is_ok();
    if !has_tail || !tail.ends_with(MAGIC) {
        return Err(unreadable("it does not end with a Parquet footer"));
    }
    let footer_bytes = u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]);
    file.seek(SeekFrom::End(-8 - i64::from(footer_bytes)))
        .and_then(|_| file.read_exact(&mut head))
        .map_err(unreadable)?;
    let nodes = match head {
        [0x15, 0..0x80, 0x19, list @ 0..0xf0, ..] => usize::from(list >> 4),
        [0x15, 0..0x80, 0x19, _, length @ 0..0x80, ..] => usize::from(length),
        [0x15, 0..0x80, 0x19, _, low, high, ..] => usize::from(low & 0x7f) + (usize::from(high) << 7),
        _ => return Err(unreadable("its footer does not start with a schema")),
    };
    if nodes > MAX_FIELDS {
        return Err(Error::new(ErrorKind::LimitExceeded, format!("the Parquet schema has over {MAX_FIELDS} fields")));
    }
    Ok(())
}

fn read_metadata(file: &File) -> Result<ArrowReaderMetadata> {
    let metadata = ParquetMetaDataReader::new().parse_and_finish(file).map_err(unreadable)?;
    if metadata.file_metadata().schema_descr().columns().iter().any(|column| column.path().parts().len() > MAX_NESTING)
    {
        return Err(Error::new(ErrorKind::LimitExceeded, format!("the Parquet schema nests over {MAX_NESTING} deep")));
    }
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    ArrowReaderMetadata::try_new(Arc::new(metadata), options).map_err(unreadable)
}

/// `positions` gives each field's place in the batch.
fn convert(mapping: &Mapping, positions: &[usize], batch: &RecordBatch, first_row: u64) -> Result<Rows> {
    let places = Places { unit: "row", numbers: (first_row..).take(batch.num_rows()).collect() };
    mapping.rows(Verdicts::new(places, Rejections::default(), mapping.strict), |field, verdicts| {
        let column = &mapping.fields[field];
        let values = to_wall_clock(batch.column(positions[field]), mapping.zone);
        assign(&values.map_err(|error| error.at(format!("column `{}`", column.name)))?, column, mapping.zone, verdicts)
    })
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
