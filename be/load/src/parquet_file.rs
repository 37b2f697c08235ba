//! Parquet input. Columns are matched by name.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaDataReader;
use staffa_common::schema::TableSchema;
use staffa_common::{DataType, Error, ErrorKind, Result};

use crate::reader::ReadOptions;
use crate::rows::Rows;
use crate::typed::{Binding, type_of};
use crate::{MAX_FIELDS, MAX_NESTING};

pub const MAGIC: &[u8] = b"PAR1";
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
        type_of(self.metadata.schema().field(field), "Parquet")
    }

    pub(crate) fn read(
        self,
        schema: Arc<TableSchema>,
        options: &ReadOptions,
    ) -> Result<impl Iterator<Item = Result<Rows>> + use<>> {
        let binding = Binding::new(self.metadata.schema(), "Parquet", schema, options)?;
        let groups = self.metadata.metadata().row_groups().iter();
        let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(1);
        let rows = ((MAX_BATCH_BYTES / row_bytes.max(1)) as usize).max(1);
        let projection = ProjectionMask::roots(self.metadata.parquet_schema(), binding.wanted.iter().copied());
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file, self.metadata)
            .with_projection(projection)
            .with_batch_size(rows.min(binding.max_rows()))
            .build()
            .map_err(unreadable)?;
        Ok(binding.convert(batches.map(|batch| batch.map_err(unreadable))))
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
