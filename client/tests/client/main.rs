//! From a person's file to rows: what `staffa load` would send, read by the server's own parser.

mod layout;
mod types;

use staffa_client::ReadingOptions;
use staffa_client::file::{Plan, Source, Survey, TableColumn, infer_columns};
use staffa_common::ids::ColumnId;
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_common::text::format_value;
use staffa_common::{Error, Result, Value};
use staffa_load::csv::Dialect;
use staffa_load::{Format, ReadOptions};

#[derive(Debug)]
struct Loaded {
    table: Vec<TableColumn>,
    /// Values joined by `|`.
    rows: Vec<String>,
    notes: String,
    is_verbatim: bool,
}

impl Loaded {
    fn columns(&self) -> String {
        self.table.iter().map(|column| format!("{} {}", column.name, column.type_name())).collect::<Vec<_>>().join(", ")
    }
}

fn survey(file: impl AsRef<[u8]>, table: Option<&[TableColumn]>, options: &ReadingOptions) -> Result<Survey> {
    Survey::new(Source::bytes("file", file.as_ref().to_vec().leak()), table, options)
}

/// What a server makes of the plan's headers.
fn read_options(plan: &Plan) -> ReadOptions {
    let headers = plan.headers();
    let text = |name| headers.iter().find(|(other, _)| *other == name).map(|(_, value)| value.as_str());
    let bytes = |name| hex::decode(text(name)?.strip_prefix(r"\x")?).ok();
    let (format, columns) = match bytes("column_separator") {
        None => (Format::Json { by_line: false }, None),
        Some(separator) => {
            let dialect = Dialect {
                row_delimiter: bytes("row_delimiter").unwrap(),
                quote: bytes("enclose").map(|quote| quote[0]),
                trim_space: text("trim_space") == Some("true"),
                ..Dialect::new(&separator)
            };
            let skip_lines = text("skip_header").unwrap().parse().unwrap();
            (Format::Csv { dialect, skip_lines, has_names: false }, Some(plan.columns.clone()))
        }
    };
    ReadOptions { columns, null_text: bytes("null_value"), ..ReadOptions::new(format) }
}

/// Loads into `table`, or into a new one.
fn load(file: impl AsRef<[u8]>, table: Option<&[TableColumn]>, options: &ReadingOptions) -> Result<Loaded> {
    let survey = survey(file, table, options)?;
    let mut notes = Vec::new();
    let table = match table {
        Some(table) => table.to_vec(),
        None => infer_columns(&[&survey], options, &mut |note| notes.push(note))?,
    };
    let plan = Plan::new(&survey, &table, options)?;
    notes.extend(plan.notes.clone());
    let columns =
        (0..).zip(&table).map(|(id, column)| Column::new(ColumnId(id), &column.name, column.data_type)).collect();
    let schema =
        TableSchema { version: 1, columns, model: KeyModel::Duplicate, key: vec![], sort_key: vec![], sequence: None };
    let mut rows = Vec::new();
    for part in staffa_load::read(plan.body()?, schema.into(), read_options(&plan))? {
        let part = part?;
        if let Some(rejection) = part.rejections.first() {
            return Err(Error::invalid(rejection));
        }
        rows.extend((0..part.batch.num_rows()).map(|row| {
            let arrays = part.batch.columns().iter().zip(&table);
            arrays
                .map(|(array, column)| format_value(&Value::from_array(array, row), column.data_type))
                .collect::<Vec<_>>()
                .join("|")
        }));
    }
    Ok(Loaded { table, rows, notes: notes.join("\n"), is_verbatim: plan.is_verbatim() })
}

#[track_caller]
fn load_new(file: impl AsRef<[u8]>) -> Loaded {
    load(file, None, &ReadingOptions::default()).unwrap()
}

#[track_caller]
fn refusal(file: impl AsRef<[u8]>, table: Option<&[TableColumn]>) -> String {
    load(file, table, &ReadingOptions::default()).unwrap_err().message
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} does not mention all of {parts:?}");
}
