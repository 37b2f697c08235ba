//! Queries, `INSERT`, `UPDATE` and `DELETE`.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{Expr, Query, TableWithJoins, With};
use sqlparser::tokenizer::Token;
use staffa_common::{Error, Result};

use crate::lexer::is_word;
use crate::reader::Reader;
use crate::statement::{Statement, TableName};

impl Reader<'_> {
    pub(super) fn query_or_write(&mut self) -> Result<Option<Statement>> {
        let with = self.with()?;
        Ok(Some(if self.take("INSERT") {
            self.insert(with)?
        } else if self.take("UPDATE") {
            self.update(with)?
        } else if self.take("DELETE") {
            self.delete(with)?
        } else if with.is_some() || self.at_query() {
            Statement::Query(self.query_after(with)?)
        } else {
            return Ok(None);
        }))
    }

    fn with(&mut self) -> Result<Option<With>> {
        if !self.take("WITH") {
            return Ok(None);
        }
        let recursive = self.take("RECURSIVE");
        let cte_tables = self.list(|reader| reader.delegate(|parser| parser.parse_cte()))?;
        Ok(Some(With { with_token: AttachedToken::empty(), recursive, cte_tables }))
    }

    fn query_after(&mut self, with: Option<With>) -> Result<Box<Query>> {
        if with.is_some() && self.at("WITH") {
            return Err(self.expected("SELECT"));
        }
        let mut query = self.query()?;
        query.with = with.or(query.with);
        Ok(query)
    }

    fn insert(&mut self, with: Option<With>) -> Result<Statement> {
        self.refuse("INSERT", &["IGNORE"])?;
        let overwrite = self.take("OVERWRITE");
        self.take(if overwrite { "TABLE" } else { "INTO" });
        if self.at("FILES") && matches!(self.peek(2), Token::SingleQuotedString(_)) {
            return Err(Error::unsupported("INSERT INTO FILES"));
        }
        let table = self.table_name()?;
        let partitions = self.partition_names()?;
        // The dialects differ on whether the label or the columns come first.
        let label = self.label()?;
        let has_columns = !self.take_empty_brackets() && *self.peek(0) == Token::LParen && !self.at_query();
        let columns = has_columns.then(|| self.names()).transpose()?;
        let label = if label.is_some() { label } else { self.label()? };
        self.refuse("INSERT ...", &["SET", "BY NAME", "PROPERTIES"])?;
        let source = self.query_after(with)?;
        self.refuse("INSERT ...", &["ON DUPLICATE KEY UPDATE"])?;
        Ok(Statement::Insert { table, partitions, label, columns, overwrite, source })
    }

    fn label(&mut self) -> Result<Option<String>> {
        let starts_named_query = is_word(self.peek(2), "AS") || *self.peek(2) == Token::LParen;
        (!starts_named_query && self.take("WITH LABEL")).then(|| self.name_or_string()).transpose()
    }

    /// `PARTITION p` or `PARTITION (p, q)`.
    pub(super) fn partition_names(&mut self) -> Result<Option<Vec<String>>> {
        self.refuse("", &["TEMPORARY PARTITION", "TEMPORARY PARTITIONS"])?;
        if !self.take_any(&["PARTITION", "PARTITIONS"]) {
            return Ok(None);
        }
        match (self.peek(0), self.peek(1)) {
            (Token::LParen, Token::Mul) => Err(Error::unsupported("PARTITION (*)")),
            (Token::LParen, _) => self.bracketed_list(Self::name_or_string).map(Some),
            _ => Ok(Some(vec![self.name()?])),
        }
    }

    fn update(&mut self, with: Option<With>) -> Result<Statement> {
        let table = self.table_name()?;
        let alias = self.alias(&["SET", "JOIN", "INNER", "LEFT", "PARTITION"])?;
        self.refuse("UPDATE ...", &["JOIN", "INNER JOIN", "LEFT JOIN", "PARTITION"])?;
        self.expect("SET")?;
        let assignments = self.list(|reader| {
            let column = reader.assigned_column(&table, alias.as_deref())?;
            reader.expect_symbol(Token::Eq)?;
            Ok((column, reader.expr()?))
        })?;
        let from = self.tables_after("FROM")?;
        let selection = self.selection()?;
        self.refuse("UPDATE ...", &["ORDER BY", "LIMIT"])?;
        Ok(Statement::Update { table, alias, assignments, from, selection, with })
    }

    fn assigned_column(&mut self, table: &TableName, alias: Option<&str>) -> Result<String> {
        match self.dotted_name()?.as_slice() {
            [column] => Ok(column.clone()),
            [owner, column] if owner == alias.unwrap_or(&table.name) => Ok(column.clone()),
            parts => Err(Error::invalid(format!("'{}' is not a column of the updated table", parts.join(".")))),
        }
    }

    fn delete(&mut self, with: Option<With>) -> Result<Statement> {
        self.expect("FROM")?;
        let table = self.table_name()?;
        let partitions = self.partition_names()?;
        let alias = self.alias(&["USING", "WHERE", "ORDER", "LIMIT", "PARTITION", "PARTITIONS"])?;
        let partitions = if partitions.is_some() { partitions } else { self.partition_names()? };
        let using = self.tables_after("USING")?;
        let selection = self.selection()?;
        self.refuse("DELETE ...", &["ORDER BY", "LIMIT"])?;
        Ok(Statement::Delete { table, alias, partitions, using, selection, with })
    }

    /// An alias, unless one of the clauses in `following` comes next.
    fn alias(&mut self, following: &[&str]) -> Result<Option<String>> {
        let is_bare = matches!(self.peek(0), Token::Word(_)) && !following.iter().any(|clause| self.at(clause));
        (self.take("AS") || is_bare).then(|| self.name()).transpose()
    }

    fn tables_after(&mut self, keyword: &str) -> Result<Vec<TableWithJoins>> {
        if !self.take(keyword) {
            return Ok(Vec::new());
        }
        self.list(|reader| reader.delegate(|parser| parser.parse_table_and_joins()))
    }

    pub(super) fn selection(&mut self) -> Result<Option<Expr>> {
        self.take("WHERE").then(|| self.expr()).transpose()
    }
}
