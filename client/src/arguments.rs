//! The flags of `staffa load` and `staffa sql`.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use staffa_common::{Error, Result};

use crate::Connection;

#[derive(Args, Clone, Debug)]
pub struct ServerArguments {
    /// The server's HTTP address
    #[arg(long, env = "STAFFA_URL", default_value = "http://127.0.0.1:8030")]
    pub url: String,
    /// Who to log in as
    #[arg(long, env = "STAFFA_USER", default_value = "root")]
    pub user: String,
    /// A file that holds the password. Without it, the password is $STAFFA_PASSWORD, or empty
    #[arg(long, env = "STAFFA_PASSWORD_FILE", value_name = "FILE")]
    pub password_file: Option<PathBuf>,
}

impl ServerArguments {
    pub(crate) fn connection(&self) -> Result<Connection> {
        let password = match &self.password_file {
            Some(path) => std::fs::read_to_string(path).map_err(|error| Error::from(error).at(path.display()))?,
            None => std::env::var("STAFFA_PASSWORD").unwrap_or_default(),
        };
        Ok(Connection::new(&self.url, &self.user, password.trim_end_matches(['\r', '\n'])))
    }
}

#[derive(Args, Clone, Debug)]
pub struct SqlArguments {
    /// The statements to run. Without it, they are read from standard input
    #[arg(short = 'e', long, env = "STAFFA_EXECUTE", value_name = "STATEMENT", allow_hyphen_values = true)]
    pub execute: Option<String>,
    /// The database in which bare table names are looked up
    #[arg(short = 'D', long, env = "STAFFA_DATABASE")]
    pub database: Option<String>,
    #[command(flatten)]
    pub server: ServerArguments,
}

#[derive(Args, Clone, Debug)]
pub struct LoadArguments {
    /// CSV, TSV, JSON or Parquet files, compressed or not; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The table to load. A missing database or table is created
    #[arg(long, env = "STAFFA_TABLE", value_name = "DB.TABLE")]
    pub table: String,
    #[command(flatten)]
    pub reading: ReadingOptions,
    /// Load a file even if this table already has its rows
    #[arg(long, env = "STAFFA_AGAIN")]
    pub again: bool,
    #[command(flatten)]
    pub server: ServerArguments,
}

/// What a user can state about a file. The rest is found in the file.
#[derive(Args, Clone, Debug, Default)]
pub struct ReadingOptions {
    /// The text that stands for NULL, such as NA
    #[arg(long, env = "STAFFA_NULL", value_name = "TEXT", allow_hyphen_values = true)]
    pub null: Option<String>,
    /// What stands between fields; \t is a tab [default: found in the file]
    #[arg(long, env = "STAFFA_SEPARATOR", value_name = "TEXT", allow_hyphen_values = true)]
    pub separator: Option<String>,
    /// Whether double quotes enclose fields [default: found in the file]
    #[arg(long, env = "STAFFA_QUOTES", value_name = "yes|no", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    pub quotes: Option<bool>,
    /// Drop the spaces around each field [default: only if every separator has a space after it]
    #[arg(long, env = "STAFFA_TRIM")]
    pub trim: bool,
    /// Whether the first row names the columns [default: found in the file]
    #[arg(long, env = "STAFFA_HEADER", value_name = "yes|no", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    pub header: Option<bool>,
    /// How many lines stand above the header or first row [default: found in the file]
    #[arg(long, env = "STAFFA_SKIP_LINES", value_name = "N")]
    pub skip_lines: Option<u64>,
    /// How to read a date such as 01/02/2024 [default: settled by the column's values]
    #[arg(long, env = "STAFFA_DATE_ORDER")]
    pub date_order: Option<DateOrder>,
    /// How to read a number such as 1,234 [default: settled by the column's values]
    #[arg(long, env = "STAFFA_DECIMAL_MARK")]
    pub decimal_mark: Option<DecimalMark>,
    /// Columns of a new table that are to hold text, whatever their values look like
    #[arg(long, env = "STAFFA_TEXT", value_name = "COLUMN", value_delimiter = ',')]
    pub text: Vec<String>,
    /// What to do with a last row that starts with a word such as Total [default: stop]
    #[arg(long, env = "STAFFA_TOTALS")]
    pub totals: Option<Totals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Totals {
    Skip,
    Keep,
}
