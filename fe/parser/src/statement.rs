//! Parsed statements. Queries and expressions keep sqlparser's trees.

use sqlparser::ast::{Expr, LimitClause, OrderBy, Query, TableWithJoins, With};
use staffa_common::{Error, ErrorKind, Result};

use crate::definition::{BuildViews, CreateTable, CreateView, DdlStatement, ViewName};
use crate::jobs::{JobKind, JobStatement, Properties};

/// The only catalog. Names may start with it.
pub const DEFAULT_CATALOG: &str = "default_catalog";

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "there is one at a time, and callers match on its fields")]
pub enum Statement {
    Query(Box<Query>),
    /// `statement` is a query, an `INSERT`, an `UPDATE` or a `DELETE`.
    Explain {
        analyze: bool,
        statement: Box<Statement>,
    },
    /// In `VALUES`, `DEFAULT` is an unquoted identifier; see [`is_default`].
    Insert {
        table: TableName,
        partitions: Option<Vec<String>>,
        label: Option<String>,
        columns: Option<Vec<String>>,
        overwrite: bool,
        source: Box<Query>,
    },
    /// An assigned value may be `DEFAULT`; see [`is_default`].
    Update {
        table: TableName,
        alias: Option<String>,
        assignments: Vec<(String, Expr)>,
        from: Vec<TableWithJoins>,
        selection: Option<Expr>,
        with: Option<With>,
    },
    Delete {
        table: TableName,
        alias: Option<String>,
        partitions: Option<Vec<String>>,
        using: Vec<TableWithJoins>,
        selection: Option<Expr>,
        with: Option<With>,
    },
    CreateTable(CreateTable),
    CreateView(CreateView),
    BuildViews(BuildViews),
    Ddl(DdlStatement),
    Job(JobStatement),
    /// `LOAD DATA LOCAL INFILE`.
    LoadData {
        file: String,
        table: TableName,
        settings: Properties,
    },
    /// `REPLAY REJECTED ROWS`.
    Replay {
        table: TableName,
        selection: Option<Expr>,
    },
    Compact(TableName),
    /// `ALTER SYSTEM`. Each node is named by its id or as `host:port`.
    System {
        action: SystemAction,
        nodes: Vec<String>,
    },
    Show(Show),
    Set(Vec<Assignment>),
    /// A database name, without its catalog. Empty for `USE default_catalog.` and `SET CATALOG default_catalog`.
    Use(String),
    Kill {
        connection: u32,
        query_only: bool,
    },
    Begin {
        read_only: bool,
    },
    Commit,
    Rollback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemAction {
    AddBackend,
    AddFrontend,
    Decommission,
    CancelDecommission,
    DropBackend {
        force: bool,
    },
    DropFrontend,
    /// Gives up the files that no live backend holds. It names no node.
    Recover,
}

/// Whether `expr` is the keyword `DEFAULT`.
pub fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(name) if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("default"))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TableName {
    pub database: Option<String>,
    pub name: String,
}

impl TableName {
    /// Takes `table`, `database.table` or `default_catalog.database.table`.
    pub fn from_parts(mut parts: Vec<String>) -> Result<Self> {
        match (parts.pop(), parts.pop(), parts.as_slice()) {
            (Some(name), database, []) => Ok(Self { database, name }),
            (Some(name), database, [catalog]) => check_catalog(catalog).map(|()| Self { database, name }),
            _ => Err(Error::invalid("a table's name has one to three parts: catalog.database.table")),
        }
    }

    /// The table's own database, or else the current one.
    pub fn database_or<'a>(&'a self, current: Option<&'a str>) -> Result<&'a str> {
        database_or(self.database.as_deref(), current)
    }
}

/// The named database, or else the current one.
pub fn database_or<'a>(named: Option<&'a str>, current: Option<&'a str>) -> Result<&'a str> {
    named.or(current).ok_or_else(|| Error::new(ErrorKind::NoDatabaseSelected, "No database selected"))
}

pub(crate) fn check_catalog(name: &str) -> Result<()> {
    if name.eq_ignore_ascii_case(DEFAULT_CATALOG) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::UnknownDatabase, format!("Unknown catalog '{name}'; the only one is {DEFAULT_CATALOG}")))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub target: Target,
    /// `None` is `DEFAULT`.
    pub value: Option<Expr>,
}

/// A variable, by its lower-case name without `@` signs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Session(String),
    Global(String),
    User(String),
}

impl Target {
    /// The variable that `expr` names, if it is `@x`, `@@x`, `@@session.x` or `@@global.x`.
    pub fn of(expr: &Expr) -> Option<Self> {
        let (first, second) = match expr {
            Expr::Identifier(name) => (name, None),
            Expr::CompoundIdentifier(parts) if parts.len() == 2 => (&parts[0], Some(parts[1].value.to_lowercase())),
            _ => return None,
        };
        let name = first.value.strip_prefix('@').filter(|_| first.quote_style.is_none())?.to_lowercase();
        match (name.strip_prefix('@'), second) {
            (None, None) => Some(Self::User(name)),
            (Some(name), None) => Some(Self::Session(name.to_owned())),
            (Some("session" | "local"), Some(name)) => Some(Self::Session(name)),
            (Some("global"), Some(name)) => Some(Self::Global(name)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Show {
    pub subject: ShowSubject,
    pub like: Option<String>,
    pub selection: Option<Expr>,
    pub order_by: Option<OrderBy>,
    pub limit: Option<LimitClause>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ShowSubject {
    Databases,
    Tables {
        database: Option<String>,
        full: bool,
    },
    TableStatus {
        database: Option<String>,
    },
    Columns {
        table: TableName,
        full: bool,
    },
    /// `SHOW CREATE TABLE` or `SHOW CREATE VIEW`.
    Create(TableName),
    CreateDatabase(String),
    Partitions(TableName),
    Tablets(TableName),
    Tablet(u64),
    Frontends,
    Backends,
    Index(TableName),
    Variables {
        global: bool,
    },
    Status,
    ProcessList {
        full: bool,
    },
    Warnings,
    Catalogs,
    Engines,
    Charset,
    Collation,
    Plugins,
    AlterColumn {
        database: Option<String>,
    },
    MaterializedViews {
        database: Option<String>,
    },
    CreateMaterializedView(ViewName),
    /// `SHOW ALTER MATERIALIZED VIEW` or `SHOW ALTER TABLE ROLLUP`.
    ViewJobs {
        database: Option<String>,
    },
    /// `DESC table ALL`.
    ColumnsWithViews(TableName),
    /// The one of this name, or all.
    ResourceGroups(Option<String>),
    WorkloadGroups,
    Jobs {
        kind: JobKind,
        database: Option<String>,
        name: Option<String>,
        with_stopped: bool,
    },
}
