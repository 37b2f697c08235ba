//! Reads a whole file, on all cores, to profile its columns.

use std::collections::{HashMap, HashSet};

use staffa_common::{DataType, Error, ErrorKind, Result};
use staffa_load::MAX_FIELDS;
use staffa_load::cells::TextRows;
use staffa_load::chunks::{CHUNK_BYTES, Chunk, Chunks, rows_per_chunk};
use staffa_load::csv::{CsvCutter, Dialect, NULL_TEXT};
use staffa_load::json::{JsonCutter, Keys};
use staffa_load::parallel::map_in_order;

use super::TableColumn;
use super::layout::{Layout, find_layout};
use super::profile::Profile;
use super::source::Source;
use crate::ReadingOptions;

/// The keys of a JSON file are not known ahead, so its chunks are sized for this many.
const EXPECTED_KEYS: usize = 256;

pub struct Survey {
    pub(super) source: Source,
    pub(super) layout: Layout,
    pub(super) fields: Vec<Field>,
    /// What stands for NULL.
    pub(super) null_text: Option<Vec<u8>>,
    /// Rows of data, and rows whose fields are all empty. Parquet rows are not counted.
    pub(super) rows: u64,
    pub(super) blank_rows: u64,
    pub(super) first_row: Option<KeptRow>,
    pub(super) last_row: Option<KeptRow>,
}

#[derive(Default)]
pub(super) struct Field {
    pub name: String,
    /// Whether the file gives the name.
    pub is_named: bool,
    pub profile: Profile,
    /// The type that a Parquet file declares.
    pub declared: Option<Result<DataType>>,
}

pub(super) struct KeptRow {
    pub line: u64,
    pub values: Vec<String>,
}

/// What one chunk adds.
struct Findings {
    keys: Vec<String>,
    profiles: Vec<Profile>,
    rows: u64,
    blank_rows: u64,
    first_row: Option<KeptRow>,
    last_row: Option<KeptRow>,
}

impl Survey {
    /// `table` is `None` if it is yet to be created.
    pub fn new(source: Source, table: Option<&[TableColumn]>, options: &ReadingOptions) -> Result<Self> {
        let layout = find_layout(&source, table, options).map_err(|error| error.at(source.name()))?;
        let usual_null = matches!(layout, Layout::Delimited(_)).then(|| NULL_TEXT.to_vec());
        let null_text = options.null.clone().map(String::into_bytes).or(usual_null);
        let mut survey = Self {
            source,
            layout,
            fields: Vec::new(),
            null_text,
            rows: 0,
            blank_rows: 0,
            first_row: None,
            last_row: None,
        };
        let mut outcome = survey.read(table.is_none());
        // As in the first lines, a quote that does not pair shows that a tab-separated file has no quoting.
        if let (Err(error), Layout::Delimited(delimited), None) = (&outcome, &mut survey.layout, options.quotes)
            && matches!(error.kind, ErrorKind::BadValue | ErrorKind::LimitExceeded)
            && Dialect::new(&delimited.dialect.separator).quote.is_none()
            && delimited.dialect.quote.take().is_some()
        {
            outcome = survey.read(table.is_none()).or(outcome);
        }
        outcome.map_err(|error| error.at(survey.name()))?;
        Ok(survey)
    }

    pub fn name(&self) -> &str {
        self.source.name()
    }

    /// Splits a text file's rows and gives each chunk to `work`, with its keys if it is JSON.
    pub(super) fn each_chunk<T: Send + 'static>(
        &self,
        activity: &str,
        work: impl Fn(&TextRows, &[String]) -> T + Send + Sync + 'static,
    ) -> Result<Box<dyn Iterator<Item = Result<T>>>> {
        let text = self.source.content(activity)?;
        let work = move |rows: TextRows, keys: &[String]| match rows.rejections.first() {
            Some(rejection) => Err(Error::new(ErrorKind::BadValue, rejection)),
            None => Ok(work(&rows, keys)),
        };
        let Layout::Delimited(delimited) = self.layout.clone() else {
            let chunks = Chunks::new(text, JsonCutter::new(false), CHUNK_BYTES, rows_per_chunk(EXPECTED_KEYS));
            return Ok(Box::new(map_in_order(chunks, move |chunk: Chunk| {
                let mut keys = Keys::all();
                work(keys.split(chunk)?, keys.names())
            })));
        };
        let cutter = CsvCutter { dialect: delimited.dialect.clone(), skip_lines: delimited.skip_lines };
        let chunks = Chunks::new(text, cutter, CHUNK_BYTES, rows_per_chunk(delimited.width));
        Ok(Box::new(map_in_order(chunks, move |chunk| work(delimited.dialect.split(chunk, delimited.width), &[]))))
    }

    fn read(&mut self, for_new_table: bool) -> Result<()> {
        (self.rows, self.blank_rows, self.first_row) = (0, 0, None);
        self.fields = match &self.layout {
            Layout::Json => Vec::new(),
            Layout::Delimited(delimited) => {
                name_fields(delimited.names.clone().unwrap_or(vec![String::new(); delimited.width]))
            }
            Layout::Parquet => {
                let file = self.source.parquet()?;
                let field = |(index, name)| Field {
                    name,
                    is_named: true,
                    declared: Some(file.data_type(index)),
                    ..Field::default()
                };
                self.fields = file.names().into_iter().enumerate().map(field).collect();
                return Ok(());
            }
        };
        let (null_text, is_json) = (self.null_text.clone(), matches!(self.layout, Layout::Json));
        let examine = move |rows: &TextRows, keys: &[String]| {
            let filled: Vec<usize> = (0..rows.lines.len()).filter(|&row| is_json || !is_blank(rows, row)).collect();
            let keep = |&row: &usize| {
                let values =
                    rows.columns.iter().map(|cells| String::from_utf8_lossy(rows.text(cells[row])).trim().to_owned());
                KeptRow { line: rows.lines[row], values: values.collect() }
            };
            Findings {
                keys: keys.to_vec(),
                profiles: rows
                    .columns
                    .iter()
                    .map(|cells| Profile::of(rows, cells, null_text.as_deref(), for_new_table))
                    .collect(),
                rows: filled.len() as u64,
                blank_rows: (rows.lines.len() - filled.len()) as u64,
                first_row: filled.first().map(keep),
                last_row: filled.last().map(keep),
            }
        };
        let mut by_key = HashMap::new();
        self.each_chunk("Checking", examine)?.try_for_each(|findings| self.append(findings?, &mut by_key))
    }

    fn append(&mut self, findings: Findings, by_key: &mut HashMap<String, usize>) -> Result<()> {
        for (index, profile) in findings.profiles.into_iter().enumerate() {
            let field = findings.keys.get(index).map_or(index, |key| {
                *by_key.entry(key.to_lowercase()).or_insert_with(|| {
                    self.fields.push(Field { name: key.clone(), is_named: true, ..Field::default() });
                    self.fields.len() - 1
                })
            });
            self.fields[field].profile.append(profile);
        }
        self.rows += findings.rows;
        self.blank_rows += findings.blank_rows;
        self.first_row = self.first_row.take().or(findings.first_row);
        self.last_row = findings.last_row.or(self.last_row.take());
        match self.fields.len() {
            0..=MAX_FIELDS => Ok(()),
            _ => Err(Error::new(ErrorKind::LimitExceeded, format!("there are over {MAX_FIELDS} different keys"))),
        }
    }
}

/// Whether a CSV row is only separators, which is how a spreadsheet saves an empty one.
pub(super) fn is_blank(rows: &TextRows, row: usize) -> bool {
    rows.columns.iter().all(|cells| rows.text(cells[row]).trim_ascii().is_empty())
}

/// A field with no name is called by its place, and a name that repeats gets a number.
fn name_fields(names: Vec<String>) -> Vec<Field> {
    let mut taken = HashSet::new();
    let field = |(index, given): (usize, String)| {
        let is_named = !given.is_empty();
        let mut name = if is_named { given } else { format!("c{}", index + 1) };
        while !taken.insert(name.to_lowercase()) {
            name = format!("{name}_{}", index + 1);
        }
        Field { name, is_named, ..Field::default() }
    };
    names.into_iter().enumerate().map(field).collect()
}

impl Field {
    /// As after a separator at the end of each row.
    pub fn is_spare(&self) -> bool {
        !self.is_named && self.profile.values == 0
    }
}
