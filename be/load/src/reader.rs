//! Reads one load's body.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use staffa_common::schema::TableSchema;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, Result};

use crate::arrow_stream::read_arrow;
use crate::cells::Cell;
use crate::chunks::{CHUNK_BYTES, Chunk, Chunks, rows_per_chunk};
use crate::compression::{Compression, decompress};
use crate::computed::Expressions;
use crate::convert::{NullText, convert};
use crate::csv::{CsvCutter, Dialect, NULL_TEXT, Splitter};
use crate::json::{Envelope, JsonCutter, Keys, Path, Paths, take_roots};
use crate::mapping::{Mapping, unknown_column};
use crate::operations::{Conditions, SIGNS};
use crate::parallel::map_in_order;
use crate::parquet_file::ParquetFile;
use crate::rows::Rows;

const EMPTY_ROW: &str = "the row has only separators; remove it, or set empty_field_as_null to load it as NULLs";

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
    Arrow,
}

#[derive(Clone)]
pub struct ReadOptions {
    pub format: Format,
    pub compression: Option<Compression>,
    /// The CSV fields in order, or the JSON keys or Parquet columns to read. `None` means the table's columns.
    pub columns: Option<Vec<String>>,
    /// The signs of deletes that follow the table's columns in a CSV row, if `columns` is `None`.
    pub trailing_columns: Vec<String>,
    /// Where each of the columns lies in a JSON row, in place of the key of its name.
    pub json_paths: Option<Vec<Path>>,
    /// Where the row lies in each JSON object, or an array of rows.
    pub json_root: Option<Path>,
    pub envelope: Option<Envelope>,
    pub expressions: Option<Expressions>,
    pub conditions: Option<Conditions>,
    /// Whether the columns that are left out keep their stored values.
    pub is_partial: bool,
    pub is_empty_null: bool,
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
            trailing_columns: Vec::new(),
            json_paths: None,
            json_root: None,
            envelope: None,
            expressions: None,
            conditions: None,
            is_partial: false,
            is_empty_null: false,
            null_text: None,
            strict: true,
            zone: TimeZone::UTC,
            now_micros: 0,
            chunk_bytes: CHUNK_BYTES,
        }
    }
}

pub(crate) type Batches<'a> = Box<dyn Iterator<Item = Result<Rows>> + 'a>;

/// Turns chunks of text into rows.
pub(crate) struct Converter {
    pub max_rows: usize,
    pub convert: Box<dyn Fn(Chunk) -> Result<Rows> + Send + Sync>,
}

/// Blocks on `input`, as the iterator does. The load is whole only if the iterator ends without an error.
pub fn read<'a>(input: impl Read + 'a, schema: Arc<TableSchema>, options: ReadOptions) -> Result<Batches<'a>> {
    let (input, chunk_bytes) = (decompress(input, options.compression)?, options.chunk_bytes);
    match options.format.clone() {
        Format::Csv { dialect, skip_lines, has_names } => {
            dialect.check()?;
            let mut chunks = Chunks::new(input, CsvCutter { dialect: dialect.clone(), skip_lines }, chunk_bytes, 1);
            let first = if has_names { chunks.next().transpose()? } else { None };
            first.iter().try_for_each(|chunk| dialect.check_skipped(&chunk.text, chunk.first_line))?;
            // Doris goes by position whatever the names say. That cannot be meant when they are the table's own.
            let header = first.map(|chunk| header_names(&chunk, &dialect)).filter(|names| {
                options.columns.is_none() && names.iter().all(|name| schema.position_named(name).is_some())
            });
            let Converter { max_rows, convert } = csv_converter(dialect, header, schema, options)?;
            chunks.max_rows = max_rows;
            Ok(Box::new(map_in_order(chunks, convert)))
        }
        Format::Json { by_line } => {
            let Converter { max_rows, convert } = json_converter(schema, options)?;
            Ok(Box::new(map_in_order(Chunks::new(input, JsonCutter::new(by_line), chunk_bytes, max_rows), convert)))
        }
        _ if options.null_text.is_some() => Err(Error::unsupported("a NULL text with Parquet or Arrow")),
        Format::Parquet { spool_dir } => Ok(Box::new(ParquetFile::spool(input, &spool_dir)?.read(schema, &options)?)),
        Format::Arrow => read_arrow(input, schema, &options),
    }
}

fn column_names(schema: &TableSchema) -> Vec<String> {
    schema.columns.iter().map(|column| column.name.clone()).collect()
}

fn header_names(chunk: &Chunk, dialect: &Dialect) -> Arc<[String]> {
    let mut splitter = Splitter::new(dialect, &chunk.text, chunk.first_line);
    splitter.next_row();
    splitter.values().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect()
}

pub(crate) fn csv_converter(
    dialect: Dialect,
    header: Option<Arc<[String]>>,
    schema: Arc<TableSchema>,
    options: ReadOptions,
) -> Result<Converter> {
    let names = options.columns.clone().or(header.as_deref().map(Vec::from));
    let names = names.unwrap_or_else(|| [column_names(&schema), options.trailing_columns.clone()].concat());
    let (width, max_rows) = (names.len(), rows_per_chunk(names.len().max(schema.columns.len())));
    let mapping = Mapping::new(schema, &names, |_| DataType::STRING, &options)?;
    // A spreadsheet saves an empty row just as other programs save a row of NULLs.
    let doubts_empty_rows = dialect.quote.is_some()
        && !options.is_empty_null
        && width > 1
        && mapping.fields.iter().any(|field| !field.data_type.is_text());
    let convert = move |chunk| {
        let null_text = NullText {
            text: Some(options.null_text.as_deref().unwrap_or(NULL_TEXT)),
            in_quotes: false,
            when_empty: options.is_empty_null,
        };
        let mut rows = convert(&mapping, dialect.split(chunk, width), null_text)?;
        rows.header.clone_from(&header);
        let is_empty = |(_, span): &(usize, &Cell)| {
            doubts_empty_rows && span.range().len() == (width - 1) * dialect.separator.len()
        };
        let empty = rows.places.spans.iter().enumerate().filter(is_empty);
        rows.reject(&Vec::from_iter(empty.map(|(row, _)| (row, EMPTY_ROW.to_owned()))))?;
        Ok(rows)
    };
    Ok(Converter { max_rows, convert: Box::new(convert) })
}

pub(crate) fn json_converter(schema: Arc<TableSchema>, options: ReadOptions) -> Result<Converter> {
    let mut names = options.columns.clone().unwrap_or_else(|| column_names(&schema));
    let assigned = options.expressions.iter().flat_map(|own| &own.assignments).map(|own| &own.name);
    match &options.json_paths {
        Some(paths) if paths.len() != names.len() => {
            return Err(Error::invalid(format!("there are {} JSON paths for {} columns", paths.len(), names.len())));
        }
        Some(_) => {}
        // A key that asks for a delete is never passed over.
        None => {
            let is_named =
                |sign: &&String| names.iter().chain(assigned.clone()).any(|name| name.eq_ignore_ascii_case(sign));
            let unnamed: Vec<_> = SIGNS.iter().map(|sign| &sign.name).filter(|sign| !is_named(sign)).cloned().collect();
            names.extend(unnamed);
        }
    }
    let max_rows = rows_per_chunk(names.len().max(schema.columns.len()));
    let mapping = Mapping::new(schema, &names, |_| DataType::STRING, &options)?;
    // With no expression to read it, a key that is no column's can only be a slip.
    let is_idle = |&(field, name): &(usize, &String)| {
        !mapping.needed.contains(&field) && mapping.schema.position_named(name).is_none()
    };
    if let Some((_, name)) = names.iter().enumerate().find(is_idle).filter(|_| options.json_paths.is_none()) {
        return Err(unknown_column(name));
    }
    let (keys, paths) = (Keys::of(mapping.fields.iter()), options.json_paths.as_deref().map(Paths::new));
    let convert = move |mut chunk| {
        options.json_root.iter().for_each(|root| take_roots(&mut chunk, root));
        let other_tables = options.envelope.as_ref().map_or(0, |envelope| envelope.open(&mut chunk));
        let rows = match &paths {
            Some(paths) => paths.split(chunk, &mapping.fields)?,
            None => keys.clone().split(chunk)?,
        };
        let null_text = NullText { text: options.null_text.as_deref(), in_quotes: true, when_empty: false };
        let mut rows = convert(&mapping, rows, null_text)?;
        rows.unselected += other_tables;
        Ok(rows)
    };
    Ok(Converter { max_rows, convert: Box::new(convert) })
}
