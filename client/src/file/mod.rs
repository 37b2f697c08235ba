//! Works out what a person's file holds, and how to send it.
//!
//! A [`Survey`] finds the file's layout in its first lines, then reads all of it to learn which readings each column
//! bears. [`infer_columns`] turns surveys into a table. A [`Plan`] fits one survey to a table: the file's text goes as
//! it is, unless the server would misread some of it.

mod choice;
mod date;
mod header;
mod infer;
mod layout;
mod number;
mod plan;
mod profile;
mod rewrite;
mod source;
mod survey;

pub use infer::infer_columns;
pub use plan::Plan;
use serde::Deserialize;
pub use source::Source;
use staffa_common::DataType;
pub use survey::Survey;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct TableColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: DataType,
}

impl TableColumn {
    pub fn type_name(&self) -> String {
        if self.data_type == DataType::STRING { "STRING".to_owned() } else { self.data_type.to_string() }
    }
}

/// Names that people take for the same, such as `Order Date` and `order_date`, give the same text.
fn loosely(name: &str) -> String {
    name.to_lowercase().replace([' ', '_', '-'], "")
}

/// Words that often stand for a missing value.
fn is_null_word(text: &str) -> bool {
    ["na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "--", "?", ".", r"\N"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text))
}
