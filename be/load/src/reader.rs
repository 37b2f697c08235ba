//! Reads one load's body.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use staffa_common::schema::TableSchema;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, ErrorKind, Result};

use crate::MAX_FIELDS;
use crate::chunks::{CHUNK_BYTES, Chunks, rows_per_chunk};
use crate::compression::{Compression, decompress};
use crate::computed::Expressions;
use crate::convert::{NullText, convert};
use crate::csv::{CsvCutter, Dialect, NULL_TEXT, Splitter};
use crate::json::{JsonCutter, Keys};
use crate::mapping::{Mapping, unknown_column};
use crate::parallel::map_in_order;
use crate::parquet_file::ParquetFile;
use crate::rows::Rows;

#[derive(Clone, Debug)]
pub enum Format {
    Csv {
        dialect: Dialect,
        skip_lines: u64,
        /// Whether a row of names follows the skipped lines.
        has_names: bool,
    },
    Json {
        by_line: bool,
    },
    Parquet {
        /// Where the body waits until it is whole.
        spool_dir: PathBuf,
    },
}

#[derive(Clone)]
pub struct ReadOptions {
    pub format: Format,
    pub compression: Option<Compression>,
    /// The CSV fields in order, or the JSON keys or Parquet columns to read. `None` means the table's columns.
    pub columns: Option<Vec<String>>,
    pub expressions: Option<Expressions>,
    /// What stands for NULL, in place of CSV's `\N`.
    pub null_text: Option<Vec<u8>>,
    /// Whether a value that does not fit rejects its row. Otherwise it becomes NULL.
    pub strict: bool,
    pub zone: TimeZone,
    /// The instant that `DEFAULT CURRENT_TIMESTAMP` stands for.
    pub now_micros: i64,
    pub chunk_bytes: usize,
}

impl ReadOptions {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            compression: None,
            columns: None,
            expressions: None,
            null_text: None,
            strict: true,
            zone: TimeZone::UTC,
            now_micros: 0,
            chunk_bytes: CHUNK_BYTES,
        }
    }
}

type Batches<'a> = Box<dyn Iterator<Item = Result<Rows>> + 'a>;

/// Blocks on `input`, as the iterator does. The load is whole only if the iterator ends without an error.
pub fn read<'a>(input: impl Read + 'a, schema: Arc<TableSchema>, options: ReadOptions) -> Result<Batches<'a>> {
    let assignments = options.expressions.as_ref().map_or(0, |expressions| expressions.assignments.len());
    if options.columns.as_ref().map_or(0, Vec::len) + assignments > MAX_FIELDS {
        return Err(Error::new(ErrorKind::LimitExceeded, format!("a load may name at most {MAX_FIELDS} columns")));
    }
    let input = decompress(input, options.compression)?;
    match options.format.clone() {
        Format::Csv { dialect, skip_lines, has_names } => {
            read_csv(input, CsvCutter { dialect, skip_lines }, has_names, schema, options)
        }
        Format::Json { by_line } => read_json(input, JsonCutter::new(by_line), schema, options),
        Format::Parquet { .. } if options.null_text.is_some() => Err(Error::unsupported("a NULL text with Parquet")),
        Format::Parquet { spool_dir } => Ok(Box::new(ParquetFile::spool(input, &spool_dir)?.read(schema, &options)?)),
    }
}

fn column_names(schema: &TableSchema) -> Vec<String> {
    schema.columns.iter().map(|column| column.name.clone()).collect()
}

fn read_csv<'a>(
    input: impl Read + 'a,
    cutter: CsvCutter,
    has_names: bool,
    schema: Arc<TableSchema>,
    options: ReadOptions,
) -> Result<Batches<'a>> {
    let dialect = cutter.dialect.clone();
    dialect.check()?;
    let mut chunks = Chunks::new(input, cutter, options.chunk_bytes, 1);
    let mut names = options.columns.clone();
    if has_names && let Some(chunk) = chunks.next().transpose()? {
        let mut splitter = Splitter::new(&dialect, &chunk.text, chunk.first_line);
        splitter.next_row();
        let header: Vec<String> =
            splitter.values().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
        // Doris goes by position whatever the names say. That cannot be meant when they are the table's own.
        if header.iter().all(|name| schema.position_named(name).is_some()) {
            names.get_or_insert(header);
        }
    }
    let names = names.unwrap_or_else(|| column_names(&schema));
    let width = names.len();
    chunks.max_rows = rows_per_chunk(width.max(schema.columns.len()));
    let mapping = Mapping::new(schema, &names, |_| DataType::STRING, &options)?;
    Ok(Box::new(map_in_order(chunks, move |chunk| {
        let null_text = NullText { text: Some(options.null_text.as_deref().unwrap_or(NULL_TEXT)), in_quotes: false };
        convert(&mapping, dialect.split(chunk, width), null_text)
    })))
}

fn read_json<'a>(
    input: impl Read + 'a,
    cutter: JsonCutter,
    schema: Arc<TableSchema>,
    options: ReadOptions,
) -> Result<Batches<'a>> {
    let names = options.columns.clone().unwrap_or_else(|| column_names(&schema));
    let chunks = Chunks::new(input, cutter, options.chunk_bytes, rows_per_chunk(names.len().max(schema.columns.len())));
    let mapping = Mapping::new(schema, &names, |_| DataType::STRING, &options)?;
    // With no expression to read it, a key that is no column's can only be a slip.
    let is_idle = |&(field, name): &(usize, &String)| {
        !mapping.needed.contains(&field) && mapping.schema.position_named(name).is_none()
    };
    if let Some((_, name)) = names.iter().enumerate().find(is_idle) {
        return Err(unknown_column(name));
    }
    let keys = Keys::of(mapping.fields.iter());
    Ok(Box::new(map_in_order(chunks, move |chunk| {
        convert(&mapping, keys.clone().split(chunk)?, NullText { text: options.null_text.as_deref(), in_quotes: true })
    })))
}
