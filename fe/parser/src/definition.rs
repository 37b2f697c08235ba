//! Parsed DDL, as it was written. Names are not yet looked up and values are still text.

use sqlparser::ast::Query;
use staffa_common::DataType;
use staffa_common::partition::TimeSlice;
use staffa_common::password::PasswordHash;
use staffa_common::schema::{Fold, KeyModel};

use crate::statement::TableName;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CreateTable {
    pub name: TableName,
    pub if_not_exists: bool,
    /// The query of `CREATE TABLE ... AS`.
    pub query: Option<Box<Query>>,
    /// New names for the query's columns, or none.
    pub column_names: Vec<String>,
    /// Empty if there is a query.
    pub columns: Vec<ColumnDefinition>,
    /// The columns that index hints name.
    pub indexed: Vec<String>,
    pub key: Option<KeyClause>,
    pub comment: String,
    pub partitioning: Option<PartitionClause>,
    pub distribution: Option<DistributionClause>,
    /// `None` leaves the choice to the system.
    pub buckets: Option<u32>,
    pub sort_key: Option<Vec<String>>,
    pub rollups: Vec<Rollup>,
    pub properties: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefinition {
    pub name: String,
    pub data_type: DataType,
    /// Marked `KEY`.
    pub key: bool,
    /// `None` if neither `NULL` nor `NOT NULL` was written.
    pub nullable: Option<bool>,
    pub default: Option<DefaultClause>,
    pub fold: Option<Fold>,
    pub comment: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DefaultClause {
    Literal(Literal),
    CurrentTimestamp,
    CurrentDate,
}

/// A value whose type comes from its column.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Text(Vec<u8>),
    MaxValue,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KeyClause {
    pub model: KeyModel,
    pub columns: Vec<String>,
    /// Written among the columns, as in MySQL, where key columns need not come first.
    pub inline: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DistributionClause {
    Hash(Vec<String>),
    Random,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionClause {
    pub method: PartitionMethod,
    pub columns: Vec<String>,
    pub partitions: Vec<PartitionDefinition>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PartitionMethod {
    Range { automatic: Option<TimeSlice> },
    List { automatic: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub enum PartitionDefinition {
    Single {
        name: String,
        if_not_exists: bool,
        values: PartitionValues,
        properties: Vec<(String, String)>,
    },
    /// Ranges of one step each, from `start` up to `end`.
    Bulk {
        start: Literal,
        end: Literal,
        step: BulkStep,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum PartitionValues {
    LessThan(Vec<Literal>),
    Between(Vec<Literal>, Vec<Literal>),
    In(Vec<Vec<Literal>>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BulkStep {
    Time(TimeSlice),
    Number(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateView {
    pub name: TableName,
    pub if_not_exists: bool,
    pub or_replace: bool,
    /// `ALTER VIEW`, which replaces a view that must exist.
    pub alter: bool,
    /// A new name and a comment for each of the query's columns, or none.
    pub columns: Vec<(String, String)>,
    pub comment: String,
    pub query: Box<Query>,
    /// The query as it was written. It means the same whatever `sql_mode` is.
    pub query_text: String,
}

/// A statement that builds materialized views, and returns when they are built.
#[derive(Clone, Debug, PartialEq)]
pub enum BuildViews {
    Create(CreateMaterializedView),
    AddRollups { table: TableName, rollups: Vec<Rollup> },
    Refresh(ViewName),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateMaterializedView {
    pub name: TableName,
    pub if_not_exists: bool,
    pub comment: String,
    pub properties: Vec<(String, String)>,
    pub query: Box<Query>,
    pub query_text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollup {
    pub name: String,
    pub columns: Vec<String>,
    /// The table or one of its views. Rows always come from the table, so this is only checked.
    pub source: Option<String>,
    pub properties: Vec<(String, String)>,
}

/// `view [ON table]`.
#[derive(Clone, Debug, PartialEq)]
pub struct ViewName {
    pub view: TableName,
    pub table: Option<TableName>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DdlStatement {
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        properties: Vec<(String, String)>,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    CreateTableLike {
        name: TableName,
        if_not_exists: bool,
        source: TableName,
    },
    DropTable {
        name: TableName,
        if_exists: bool,
    },
    DropView {
        name: TableName,
        if_exists: bool,
    },
    DropMaterializedView {
        name: ViewName,
        if_exists: bool,
    },
    RenameMaterializedView {
        name: ViewName,
        to: String,
    },
    Truncate {
        table: TableName,
        partitions: Option<Vec<String>>,
    },
    AlterTable {
        table: TableName,
        change: TableChange,
    },
    ResourceGroup {
        name: String,
        change: GroupChange,
    },
    /// `None` is the current user.
    SetPassword {
        user: Option<String>,
        password: PasswordHash,
    },
}

/// Conditions such as `user = 'a'` and `query_type IN ('select')`, by their lower-case names.
pub type Conditions = Vec<(String, Vec<String>)>;

#[derive(Clone, Debug, PartialEq)]
pub enum GroupChange {
    Create {
        if_not_exists: bool,
        or_replace: bool,
        classifiers: Vec<Conditions>,
        properties: Vec<(String, String)>,
    },
    Drop {
        if_exists: bool,
    },
    SetProperties(Vec<(String, String)>),
    AddClassifiers(Vec<Conditions>),
    /// By their ids. `None` drops all.
    DropClassifiers(Option<Vec<u64>>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TableChange {
    /// Applied in order, all or none.
    Columns(Vec<ColumnChange>),
    AddPartitions(PartitionDefinition),
    DropPartition {
        name: String,
        if_exists: bool,
    },
    Rename(TableName),
    DropRollups(Vec<String>),
    /// `SET (...)`.
    SetProperties(Vec<(String, String)>),
    /// An index on these columns, which is checked and not built.
    IndexHint(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnChange {
    Add { column: ColumnDefinition, place: ColumnPlace },
    Drop(String),
    Rename { from: String, to: String },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnPlace {
    First,
    After(String),
    Last,
}
