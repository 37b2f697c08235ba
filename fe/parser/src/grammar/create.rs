//! `CREATE` of databases, tables and views.

use sqlparser::ast;
use sqlparser::tokenizer::Token;
use staffa_common::schema::{Fold, KeyModel};
use staffa_common::{DataType, Error, Result};

use super::resource_groups::GROUP;
use crate::definition::{ColumnDefinition, DefaultClause, DistributionClause, KeyClause, Literal, TableChange};
use crate::lexer::is_word;
use crate::reader::Reader;
use crate::{CreateTable, CreateView, DdlStatement, Statement, data_type_of, is_utf8, parse_query};

const KEY_MODELS: &[(&str, KeyModel)] = &[
    ("DUPLICATE KEY", KeyModel::Duplicate),
    ("AGGREGATE KEY", KeyModel::Aggregate),
    ("UNIQUE KEY", KeyModel::Unique),
    ("PRIMARY KEY", KeyModel::Primary),
];

const FOLDS: &[(&str, Fold)] = &[
    ("SUM", Fold::Sum),
    ("MIN", Fold::Min),
    ("MAX", Fold::Max),
    ("REPLACE", Fold::Replace),
    ("REPLACE_IF_NOT_NULL", Fold::ReplaceIfNotNull),
];

const UNIONS: &[(&str, DataType)] = &[
    ("BITMAP_UNION", DataType::Bitmap),
    ("HLL_UNION", DataType::Hll),
    ("PERCENTILE_UNION", DataType::Percentile),
    ("QUANTILE_UNION", DataType::Percentile),
];

/// Fills a clause that may be written only once.
fn set_once<T>(clause: &mut Option<T>, value: T, name: &str) -> Result<()> {
    match clause.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!("{name} is given twice"))),
    }
}

impl Reader<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        if self.take_any(&["DATABASE", "SCHEMA"]) {
            let if_not_exists = self.take("IF NOT EXISTS");
            let name = self.database_name()?;
            while self.character_set()? {}
            let properties = if self.take("PROPERTIES") { self.properties()? } else { Vec::new() };
            Ok(Statement::Ddl(DdlStatement::CreateDatabase { name, if_not_exists, properties }))
        } else if self.take("TABLE") {
            self.create_table()
        } else if let Some(or_replace) = self.choose(&[("VIEW", false), ("OR REPLACE VIEW", true)]) {
            self.view(or_replace, false)
        } else if self.take("MATERIALIZED VIEW") {
            self.create_materialized_view()
        } else if self.take_any(GROUP) {
            self.create_group().map(Statement::Ddl)
        } else if self.take("INDEX") {
            self.take("IF NOT EXISTS");
            self.name()?;
            self.expect("ON")?;
            let table = self.table_name()?;
            Ok(Statement::Ddl(DdlStatement::AlterTable {
                table,
                change: TableChange::IndexHint(self.index_columns()?),
            }))
        } else {
            self.take("OR REPLACE");
            Err(self.unsupported_form("CREATE"))
        }
    }

    pub(super) fn view(&mut self, or_replace: bool, alter: bool) -> Result<Statement> {
        let if_not_exists = !or_replace && self.take("IF NOT EXISTS");
        let name = self.table_name()?;
        let columns = match self.peek(0) {
            Token::LParen => {
                self.bracketed_list(|reader| Ok((reader.name()?, reader.comment()?.unwrap_or_default())))?
            }
            _ => Vec::new(),
        };
        let comment = self.comment()?.unwrap_or_default();
        let (query, query_text) = self.stored_query()?;
        let view = CreateView { name, if_not_exists, or_replace, alter, columns, comment, query, query_text };
        Ok(Statement::CreateView(view))
    }

    /// `AS query`, and the query's text.
    pub(super) fn stored_query(&mut self) -> Result<(Box<ast::Query>, String)> {
        self.expect("AS")?;
        // The stored text is parsed again at each use, by other sessions and with no parameters.
        match self.remaining().find(|token| matches!(token, Token::StringConcat | Token::Placeholder(_))) {
            Some(Token::StringConcat) => return Err(Error::unsupported("|| for concat() in a view")),
            Some(_) => return Err(Error::unsupported("a parameter in a view")),
            None => {}
        }
        let query_text = self.remaining_text().to_owned();
        let query = self.query()?;
        parse_query(&query_text)?;
        Ok((query, query_text))
    }

    fn create_table(&mut self) -> Result<Statement> {
        let if_not_exists = self.take("IF NOT EXISTS");
        let name = self.table_name()?;
        if self.take("LIKE") {
            let source = self.table_name()?;
            self.refuse("CREATE TABLE ... LIKE ...", &["WITH ROLLUP"])?;
            return Ok(Statement::Ddl(DdlStatement::CreateTableLike { name, if_not_exists, source }));
        }
        let mut table = CreateTable { name, if_not_exists, ..CreateTable::default() };
        if *self.peek(0) == Token::LParen && !self.at_query() {
            if matches!(self.peek(2), Token::Comma | Token::RParen) {
                table.column_names = self.names()?;
            } else {
                self.bracketed_list(|reader| reader.table_element(&mut table))?;
            }
        }
        while self.table_clause(&mut table)? {}
        if self.take("AS") || self.at_query() {
            if !table.columns.is_empty() {
                return Err(Error::unsupported("CREATE TABLE ... AS with column types"));
            }
            table.query = Some(self.query()?);
        } else if table.columns.is_empty() {
            return Err(self.expected("columns with their types, or AS and a query"));
        }
        Ok(Statement::CreateTable(table))
    }

    fn table_element(&mut self, table: &mut CreateTable) -> Result<()> {
        self.refuse("the constraint", &["FOREIGN KEY", "UNIQUE", "CHECK", "FULLTEXT"])?;
        if self.take("CONSTRAINT") {
            self.name()?;
            self.refuse("the constraint", &["FOREIGN KEY", "UNIQUE", "CHECK"])?;
        }
        let inline_key = |columns| KeyClause { model: KeyModel::Primary, columns, inline: true };
        if self.take("PRIMARY KEY") {
            return set_once(&mut table.key, inline_key(self.names()?), "the key");
        }
        // `key VARCHAR(8)` is a column, and `KEY i (c)` an index.
        let names_index = *self.peek(2) == Token::LParen && matches!(self.peek(3), Token::Word(_));
        if names_index && self.take_any(&["INDEX", "KEY"]) {
            self.name()?;
            table.indexed.extend(self.index_columns()?);
            return Ok(());
        }
        let (column, is_primary_key) = self.column()?;
        if is_primary_key {
            set_once(&mut table.key, inline_key(vec![column.name.clone()]), "the key")?;
        }
        table.columns.push(column);
        Ok(())
    }

    /// What follows the name of an index. Indexes that only speed up filters are hints; others add behaviour.
    pub(super) fn index_columns(&mut self) -> Result<Vec<String>> {
        let columns = self.names()?;
        if self.take("USING") && !self.take_any(&["BITMAP", "BTREE"]) {
            return Err(self.unsupported_form("INDEX ... USING"));
        }
        self.comment()?;
        Ok(columns)
    }

    /// Also tells whether the column is marked `PRIMARY KEY`.
    pub(super) fn column(&mut self) -> Result<(ColumnDefinition, bool)> {
        let name = self.name()?;
        let place = |error: Error| error.at(format_args!("column '{name}'"));
        let data_type = match self.delegate(|parser| parser.parse_data_type())? {
            ast::DataType::Char(None) | ast::DataType::Character(None) => DataType::Char(1),
            written => data_type_of(&written).map_err(place)?,
        };
        let (mut key, mut is_primary_key) = (false, false);
        let (mut nullable, mut default, mut fold, mut comment) = (None, None, None, None);
        loop {
            let refused = ["AUTO_INCREMENT", "ON UPDATE", "UNIQUE", "CHECK", "REFERENCES", "ZEROFILL"];
            self.refuse("", &refused).map_err(place)?;
            if self.at("AS") || self.at("GENERATED") {
                return Err(place(Error::unsupported("a generated column")));
            } else if let Some(allowed) = self.choose(&[("NULL", true), ("NOT NULL", false)]) {
                set_once(&mut nullable, allowed, "NULL or NOT NULL").map_err(place)?;
            } else if let Some(function) = self.choose(FOLDS) {
                set_once(&mut fold, function, "the aggregate").map_err(place)?;
            } else if let Some(wanted) = self.choose(UNIONS) {
                if wanted != data_type {
                    return Err(place(Error::invalid(format!(
                        "{wanted}_UNION needs the type {wanted}, not {data_type}"
                    ))));
                }
                set_once(&mut fold, Fold::Union, "the aggregate").map_err(place)?;
            } else if self.take("DEFAULT") {
                set_once(&mut default, self.default_value()?, "DEFAULT").map_err(place)?;
            } else if let Some(text) = self.comment()? {
                comment = Some(text);
            } else if self.take("PRIMARY KEY") {
                is_primary_key = true;
            } else if self.take("KEY") {
                key = true;
            } else if !self.character_set()? {
                let comment = comment.unwrap_or_default();
                return Ok((
                    ColumnDefinition { name, data_type, key, nullable, default, fold, comment },
                    is_primary_key,
                ));
            }
        }
    }

    fn default_value(&mut self) -> Result<DefaultClause> {
        if self.take_symbol(Token::LParen) {
            let value = self.default_value()?;
            return self
                .take_symbol(Token::RParen)
                .then_some(value)
                .ok_or(Error::unsupported("an expression as DEFAULT"));
        }
        if self.take_any(&["CURRENT_TIMESTAMP", "NOW"]) {
            if !self.take_empty_brackets() && *self.peek(0) == Token::LParen && self.bracketed(Self::number::<u8>)? > 0
            {
                return Err(Error::unsupported("DEFAULT CURRENT_TIMESTAMP with fractions of a second"));
            }
            return Ok(DefaultClause::CurrentTimestamp);
        }
        if self.take("CURRENT_DATE") {
            self.take_empty_brackets();
            return Ok(DefaultClause::CurrentDate);
        }
        if let (Token::Word(function), Token::LParen) = (self.peek(0), self.peek(1)) {
            return Err(Error::unsupported(format_args!("DEFAULT {function}()")));
        }
        self.literal().map(DefaultClause::Literal)
    }

    pub(super) fn literal(&mut self) -> Result<Literal> {
        let text = |text: &str| Literal::Text(text.into());
        let words =
            [("NULL", Literal::Null), ("MAXVALUE", Literal::MaxValue), ("TRUE", text("1")), ("FALSE", text("0"))];
        if let Some(literal) = self.choose(&words) {
            return Ok(literal);
        }
        let sign = if self.take_symbol(Token::Minus) { "-" } else { "" };
        let literal = match self.peek(0) {
            Token::Number(digits, _) => text(&format!("{sign}{digits}")),
            Token::SingleQuotedString(string) if sign.is_empty() => text(string),
            Token::HexStringLiteral(digits) if sign.is_empty() => {
                Literal::Text(hex::decode(digits).map_err(Error::internal)?)
            }
            _ => return Err(self.expected("a string, a number or NULL")),
        };
        self.skip();
        Ok(literal)
    }

    /// Reads one clause after the columns, if there is one. The dialects order them differently, so any order does.
    fn table_clause(&mut self, table: &mut CreateTable) -> Result<bool> {
        self.refuse("CREATE TABLE ...", &["BROKER PROPERTIES", "AUTO_INCREMENT", "LIKE"])?;
        if self.take("ENGINE") {
            self.take_symbol(Token::Eq);
            // Tools made for MySQL name its default engine.
            if !self.take_any(&["OLAP", "InnoDB"]) {
                return Err(self.unsupported_form("ENGINE ="));
            }
        } else if let Some(model) = self.choose(KEY_MODELS) {
            set_once(&mut table.key, KeyClause { model, columns: self.names()?, inline: false }, "the key")?;
        } else if let Some(comment) = self.comment()? {
            table.comment = comment;
        } else if let Some(automatic) = self.choose(&[("PARTITION BY", false), ("AUTO PARTITION BY", true)]) {
            set_once(&mut table.partitioning, self.partition_clause(automatic)?, "PARTITION BY")?;
        } else if self.take("DISTRIBUTED BY") {
            let distribution = match self.take("RANDOM") {
                true => DistributionClause::Random,
                false => self.expect("HASH").and_then(|()| self.names()).map(DistributionClause::Hash)?,
            };
            set_once(&mut table.distribution, distribution, "DISTRIBUTED BY")?;
            table.buckets = (self.take("BUCKETS") && !self.take("AUTO")).then(|| self.number()).transpose()?;
        } else if self.take_any(&["ORDER BY", "CLUSTER BY"]) {
            let columns = if self.take_empty_brackets() { Vec::new() } else { self.bracketed_list(Self::sort_column)? };
            set_once(&mut table.sort_key, columns, "ORDER BY")?;
        } else if self.take("ROLLUP") {
            table.rollups.extend(self.bracketed_list(Self::rollup)?);
        } else if self.take("PROPERTIES") {
            table.properties.extend(self.properties()?);
        } else {
            return self.character_set();
        }
        Ok(true)
    }

    fn sort_column(&mut self) -> Result<String> {
        let name = self.name()?;
        self.take("ASC");
        self.take("NULLS FIRST");
        self.refuse("a sort key with", &["DESC", "NULLS LAST"])?;
        Ok(name)
    }

    pub(super) fn comment(&mut self) -> Result<Option<String>> {
        if !self.take("COMMENT") {
            return Ok(None);
        }
        self.take_symbol(Token::Eq);
        self.string().map(Some)
    }

    /// Takes a MySQL character set or collation, which must be of UTF-8.
    fn character_set(&mut self) -> Result<bool> {
        if ["CHARACTER", "CHARSET", "COLLATE"].iter().any(|word| is_word(self.peek(1), word)) {
            self.take("DEFAULT");
        }
        if !self.take_any(&["CHARACTER SET", "CHARSET", "COLLATE"]) {
            return Ok(false);
        }
        self.take_symbol(Token::Eq);
        let name = self.name_or_string()?;
        if is_utf8(&name) { Ok(true) } else { Err(Error::unsupported(format_args!("the character set '{name}'"))) }
    }

    pub(super) fn properties(&mut self) -> Result<Vec<(String, String)>> {
        if self.take_empty_brackets() {
            return Ok(Vec::new());
        }
        self.bracketed_list(|reader| {
            let name = reader.name_or_string()?;
            reader.expect_symbol(Token::Eq)?;
            let value = match reader.peek(0) {
                Token::Number(..) => reader.number()?,
                _ => reader.name_or_string()?,
            };
            Ok((name, value))
        })
    }
}
