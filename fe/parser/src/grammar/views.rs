//! Materialized views and rollups.

use sqlparser::tokenizer::Token;
use staffa_common::{Error, Result};

use crate::definition::{BuildViews, CreateMaterializedView, Rollup, ViewName};
use crate::reader::Reader;
use crate::{DdlStatement, Statement};

/// These make a view a table of its own, which may lag.
const ASYNCHRONOUS_CLAUSES: &[&str] =
    &["REFRESH", "BUILD", "DISTRIBUTED BY", "PARTITION BY", "ORDER BY", "DUPLICATE KEY", "KEY"];

impl Reader<'_> {
    pub(super) fn create_materialized_view(&mut self) -> Result<Statement> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.table_name()?);
        if *self.peek(0) == Token::LParen {
            return Err(Error::unsupported("a list of columns after a materialized view's name"));
        }
        let (mut comment, mut properties) = (String::new(), Vec::new());
        loop {
            self.refuse("an asynchronous view: CREATE MATERIALIZED VIEW ...", ASYNCHRONOUS_CLAUSES)?;
            if let Some(text) = self.comment()? {
                comment = text;
            } else if self.take("PROPERTIES") {
                properties.extend(self.properties()?);
            } else {
                break;
            }
        }
        let (query, query_text) = self.stored_query()?;
        let view = CreateMaterializedView { name, if_not_exists, comment, properties, query, query_text };
        Ok(Statement::BuildViews(BuildViews::Create(view)))
    }

    pub(super) fn refresh_materialized_view(&mut self) -> Result<Statement> {
        let name = self.view_name()?;
        self.refuse("REFRESH MATERIALIZED VIEW ...", &["PARTITION", "PARTITIONS"])?;
        // Every refresh is whole, and finished when it returns.
        self.take_any(&["FORCE", "COMPLETE", "AUTO"]);
        self.take_any(&["WITH SYNC MODE", "WITH ASYNC MODE"]);
        Ok(Statement::BuildViews(BuildViews::Refresh(name)))
    }

    pub(super) fn alter_materialized_view(&mut self) -> Result<DdlStatement> {
        let name = self.view_name()?;
        if !self.take("RENAME") {
            return Err(self.unsupported_form("ALTER MATERIALIZED VIEW ..."));
        }
        Ok(DdlStatement::RenameMaterializedView { name, to: self.name()? })
    }

    pub(super) fn view_name(&mut self) -> Result<ViewName> {
        Ok(ViewName { view: self.table_name()?, table: self.take("ON").then(|| self.table_name()).transpose()? })
    }

    pub(super) fn rollup(&mut self) -> Result<Rollup> {
        let (name, columns) = (self.name()?, self.names()?);
        self.refuse("ROLLUP ...", &["DUPLICATE KEY"])?;
        let source = self.take("FROM").then(|| self.name()).transpose()?;
        let properties = if self.take("PROPERTIES") { self.properties()? } else { Vec::new() };
        Ok(Rollup { name, columns, source, properties })
    }
}
