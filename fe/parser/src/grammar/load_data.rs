//! `LOAD DATA LOCAL INFILE`, and the clauses that it shares with routine loads.

use sqlparser::tokenizer::Token;
use staffa_common::{Error, Result};

use super::jobs::set;
use crate::jobs::Properties;
use crate::reader::{Reader, is_user_variable};
use crate::statement::Statement;
use crate::text::quote_name;
use crate::types::is_utf8;

impl Reader<'_> {
    pub(super) fn load_data(&mut self) -> Result<Statement> {
        let (file, mut settings) = (self.string()?, Properties::new());
        self.refuse("LOAD DATA ...", &["REPLACE", "IGNORE"])?;
        self.expect("INTO TABLE")?;
        let table = self.table_name()?;
        settings.extend(self.load_partitions()?.map(|names| ("partitions".to_owned(), names)));
        if let Some(name) =
            self.take("CHARACTER SET").then(|| self.name_or_string()).transpose()?.filter(|name| !is_utf8(name))
        {
            return Err(Error::unsupported(format!("LOAD DATA in the character set {name}")));
        }
        let marks = [
            ("TERMINATED BY", "column_separator"),
            ("OPTIONALLY ENCLOSED BY", "enclose"),
            ("ENCLOSED BY", "enclose"),
            ("ESCAPED BY", "escape"),
        ];
        let has_marks = self.take_any(&["FIELDS", "COLUMNS"]);
        while has_marks && let Some(name) = self.choose(&marks) {
            let mark = self.string()?;
            if mark.is_empty() && name == "column_separator" {
                return Err(Error::unsupported("LOAD DATA of fields with fixed widths"));
            }
            set(&mut settings, name, if mark.is_empty() { "none".to_owned() } else { mark })?;
        }
        self.refuse("LOAD DATA ...", &["LINES STARTING BY"])?;
        if self.take("LINES TERMINATED BY") {
            set(&mut settings, "row_delimiter", self.string()?)?;
        }
        if self.take("IGNORE") {
            set(&mut settings, "skip_header", self.number::<u64>()?.to_string())?;
            self.take_any(&["LINES", "ROWS"]);
        }
        let mut columns =
            if *self.peek(0) == Token::LParen { self.bracketed_list(Self::load_column)? } else { Vec::new() };
        if self.take("SET") {
            let is_bracketed = *self.peek(0) == Token::LParen;
            columns.extend(if is_bracketed {
                self.bracketed_list(Self::load_column)
            } else {
                self.list(Self::load_column)
            }?);
        }
        set(&mut settings, "columns", columns.join(", "))?;
        if self.take("PROPERTIES") {
            self.add_properties(&mut settings)?;
        }
        Ok(Statement::LoadData { file, table, settings })
    }

    /// `field`, `@field` or `column = expression`.
    pub(super) fn load_column(&mut self) -> Result<String> {
        let name = match self.peek(0).clone() {
            Token::Word(word) if is_user_variable(&word.value) => {
                self.skip();
                word.value
            }
            _ => self.name()?,
        };
        let value = self.take_symbol(Token::Eq).then(|| self.expr_text()).transpose()?;
        Ok(value.into_iter().fold(quote_name(&name), |name, value| format!("{name} = {value}")))
    }

    pub(super) fn load_partitions(&mut self) -> Result<Option<String>> {
        Ok(self.partition_names()?.map(|names| Vec::from_iter(names.iter().map(|name| quote_name(name))).join(", ")))
    }
}
