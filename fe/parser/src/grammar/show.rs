//! `SHOW` and `DESCRIBE`.

use sqlparser::ast::{LimitClause, Offset, OffsetRows};
use sqlparser::tokenizer::Token;
use staffa_common::Result;

use crate::reader::Reader;
use crate::statement::{Show, ShowSubject, TableName, check_catalog};

impl Reader<'_> {
    pub(super) fn show(&mut self) -> Result<Show> {
        let subject = self.show_subject()?;
        let like = self.take("LIKE").then(|| self.string()).transpose()?;
        let selection = self.selection()?;
        let order_by = self.delegate(|parser| parser.parse_optional_order_by())?;
        let limit = self.take("LIMIT").then(|| self.limit()).transpose()?;
        Ok(Show { subject, like, selection, order_by, limit })
    }

    pub(super) fn describe(&mut self) -> Result<Show> {
        let table = self.table_name()?;
        let subject = match self.take("ALL") {
            true => ShowSubject::ColumnsWithViews(table),
            false => ShowSubject::Columns { table, full: false },
        };
        let like = (!self.at_end()).then(|| self.name_or_string()).transpose()?;
        Ok(Show { subject, like, selection: None, order_by: None, limit: None })
    }

    fn show_subject(&mut self) -> Result<ShowSubject> {
        let full = self.take("FULL");
        let global = self.choose(&[("GLOBAL", true), ("SESSION", false), ("LOCAL", false)]).unwrap_or(false);
        let plain = self.choose(&[
            ("VARIABLES", ShowSubject::Variables { global }),
            ("STATUS", ShowSubject::Status),
            ("PROCESSLIST", ShowSubject::ProcessList { full }),
            ("WARNINGS", ShowSubject::Warnings),
            ("ERRORS", ShowSubject::Warnings),
            ("CATALOGS", ShowSubject::Catalogs),
            ("ENGINES", ShowSubject::Engines),
            ("STORAGE ENGINES", ShowSubject::Engines),
            ("CHARSET", ShowSubject::Charset),
            ("CHARACTER SET", ShowSubject::Charset),
            ("CHAR SET", ShowSubject::Charset),
            ("COLLATION", ShowSubject::Collation),
            ("PLUGINS", ShowSubject::Plugins),
            ("RESOURCE GROUPS ALL", ShowSubject::ResourceGroups(None)),
            ("RESOURCE GROUPS", ShowSubject::ResourceGroups(None)),
            ("WORKLOAD GROUPS", ShowSubject::WorkloadGroups),
            ("FRONTENDS", ShowSubject::Frontends),
            ("BACKENDS", ShowSubject::Backends),
        ]);
        Ok(if let Some(subject) = plain {
            subject
        } else if self.take_any(&["DATABASES", "SCHEMAS"]) {
            if let Some(catalog) = self.source()? {
                check_catalog(&catalog)?;
            }
            ShowSubject::Databases
        } else if let Some(subject) = self.shown_jobs()? {
            subject
        } else if self.take("RESOURCE GROUP") {
            ShowSubject::ResourceGroups(Some(self.name_or_string()?))
        } else if self.take("TABLES") {
            ShowSubject::Tables { database: self.source()?, full }
        } else if self.take("TABLE STATUS") {
            ShowSubject::TableStatus { database: self.source()? }
        } else if self.take("ALTER TABLE COLUMN") {
            ShowSubject::AlterColumn { database: self.source()? }
        } else if self.take_any(&["ALTER TABLE ROLLUP", "ALTER MATERIALIZED VIEW", "ALTER TABLE MATERIALIZED VIEW"]) {
            ShowSubject::ViewJobs { database: self.source()? }
        } else if self.take_any(&["MATERIALIZED VIEWS", "MATERIALIZED VIEW"]) {
            ShowSubject::MaterializedViews { database: self.source()? }
        } else if self.take("CREATE MATERIALIZED VIEW") {
            ShowSubject::CreateMaterializedView(self.view_name()?)
        } else if self.take_any(&["COLUMNS", "FIELDS"]) {
            ShowSubject::Columns { table: self.shown_table()?, full }
        } else if self.take_any(&["INDEX", "INDEXES", "KEY", "KEYS"]) {
            ShowSubject::Index(self.shown_table()?)
        } else if self.take("PARTITIONS") {
            ShowSubject::Partitions(self.shown_table()?)
        } else if self.take_any(&["TABLETS", "TABLET"]) {
            self.tablets()?
        } else if self.take_any(&["CREATE TABLE", "CREATE VIEW"]) {
            ShowSubject::Create(self.table_name()?)
        } else if self.take_any(&["CREATE DATABASE", "CREATE SCHEMA"]) {
            self.take("IF NOT EXISTS");
            ShowSubject::CreateDatabase(self.database_name()?)
        } else {
            return Err(self.unsupported_form("SHOW"));
        })
    }

    fn tablets(&mut self) -> Result<ShowSubject> {
        if !self.at("FROM") && !self.at("IN") {
            return self.number().map(ShowSubject::Tablet);
        }
        let table = self.shown_table()?;
        self.refuse("SHOW TABLET ...", &["PARTITION", "PARTITIONS"])?;
        Ok(ShowSubject::Tablets(table))
    }

    /// `FROM database`.
    pub(super) fn source(&mut self) -> Result<Option<String>> {
        self.take_any(&["FROM", "IN"]).then(|| self.database_name()).transpose()
    }

    /// `FROM table [FROM database]`.
    fn shown_table(&mut self) -> Result<TableName> {
        if !self.take("IN") {
            self.expect("FROM")?;
        }
        let TableName { database, name } = self.table_name()?;
        Ok(TableName { database: self.source()?.or(database), name })
    }

    fn limit(&mut self) -> Result<LimitClause> {
        let first = self.expr()?;
        if self.take_symbol(Token::Comma) {
            return Ok(LimitClause::OffsetCommaLimit { offset: first, limit: self.expr()? });
        }
        let offset = self.take("OFFSET").then(|| self.expr()).transpose()?;
        let offset = offset.map(|value| Offset { value, rows: OffsetRows::None });
        Ok(LimitClause::LimitOffset { limit: Some(first), offset, limit_by: Vec::new() })
    }
}
