//! Parsed statements about jobs and loads. Their clauses become the settings of a Stream Load.

use std::collections::BTreeMap;

use crate::statement::TableName;

/// By their lower-case names.
pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    RoutineLoad,
    Sync,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobStatement {
    pub kind: JobKind,
    /// `None` is every job of the kind in the current database.
    pub name: Option<TableName>,
    pub action: JobAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobAction {
    CreateRoutineLoad {
        table: TableName,
        settings: Properties,
        source: Properties,
    },
    /// Each channel has patterns for a source's database and table, and perhaps a target.
    CreateSync {
        channels: Vec<(TableName, Option<String>)>,
        source: Properties,
    },
    Pause,
    Resume,
    Stop,
    Alter {
        settings: Properties,
        source: Properties,
    },
    /// These tables of a sync again, or with no name all of them.
    Copy(Vec<String>),
}
