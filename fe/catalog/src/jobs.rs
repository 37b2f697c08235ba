//! Jobs that follow a source outside the cluster.
//!
//! Every change names the revision that it follows. A commit carries one, so the rows and the place that they were read
//! up to land together, and of two runners at most one gets on.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staffa_common::ids::{JobId, TableId};
use staffa_common::loads::RowCounts;
use staffa_common::types::MICROS_PER_DAY;
use staffa_common::{Error, ErrorKind, Result};

use crate::commit::conflict;
use crate::state::{CatalogState, Relation};

pub const MAX_JOBS: usize = 1024;
/// A job that has stopped is listed for at least this long, unless another takes its name.
const STOPPED_MICROS: i64 = 3 * MICROS_PER_DAY;

/// By their lower-case names.
pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub database: String,
    pub name: String,
    pub user: String,
    pub created_micros: i64,
    pub definition: Arc<JobDefinition>,
    pub state: JobState,
    /// Why it is not running, or why it has to try again.
    pub reason: String,
    pub state_changed_micros: i64,
    pub progress: Progress,
    pub tables: Arc<Vec<SyncedTable>>,
    pub revision: u64,
    /// Rises when a user changes the job, or its state changes. Its runner then starts afresh.
    pub run: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobDefinition {
    /// Set for a routine load.
    pub table: Option<TableId>,
    /// Set for a sync.
    pub channels: Vec<Channel>,
    /// How rows are read.
    pub settings: Properties,
    /// How the source is reached. See [`is_secret`].
    pub source: Properties,
}

pub fn is_secret(property: &str) -> bool {
    property.ends_with("password") || property.ends_with("key.pem")
}

/// The source tables that two patterns match. With no target, each goes to a table of its own name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    pub database: String,
    pub table: String,
    pub target: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    #[default]
    Running,
    Paused,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub partitions: BTreeMap<i32, Offsets>,
    /// `None` until the first copy has committed, and after `COPY ALL`.
    pub binlog: Option<String>,
    /// How old the last change was when it was read. 0 once the source has nothing newer.
    pub delay_seconds: Option<u64>,
    pub counts: RowCounts,
    /// The latest rows, over which bad ones are counted.
    pub window: RowCounts,
    pub commits: u64,
    pub committed_micros: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offsets {
    /// The first that is not loaded yet.
    pub next: i64,
    /// The first that could not be read yet, when the broker was last asked.
    pub end: i64,
}

impl Offsets {
    pub fn lag(&self) -> i64 {
        (self.end - self.next).max(0)
    }
}

/// A table that a sync fills.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SyncedTable {
    pub name: String,
    /// Known once it has been copied, or made for a copy.
    pub id: Option<TableId>,
    /// Whether a column tells which source each row came from.
    pub is_merged: bool,
    /// As they were at the job's place in the binlog.
    pub sources: Vec<SourceTable>,
}

impl SyncedTable {
    pub fn needs_copy(&self) -> bool {
        self.sources.iter().any(|source| source.needs_copy)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceTable {
    pub database: String,
    pub name: String,
    pub columns: Vec<SourceColumn>,
    /// Empty if rows may repeat.
    pub key: Vec<String>,
    /// Until a copy commits, the binlog's changes to it are passed over.
    pub needs_copy: bool,
    /// Its rows are those of this position, which the job may not have reached yet.
    pub ahead_at: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceColumn {
    pub name: String,
    /// As the source's information_schema spells these.
    pub column_type: String,
    pub charset: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobChange {
    id: JobId,
    revision: u64,
    pub is_by_user: bool,
    pub state: JobState,
    pub reason: String,
    pub progress: Progress,
    /// Each of these is left as it is if `None`.
    pub definition: Option<Arc<JobDefinition>>,
    pub tables: Option<Arc<Vec<SyncedTable>>>,
}

impl Job {
    /// A change that alters nothing yet.
    pub fn change(&self) -> JobChange {
        let Self { id, revision, state, .. } = *self;
        let (reason, progress) = (self.reason.clone(), self.progress.clone());
        JobChange { id, revision, is_by_user: false, state, reason, progress, definition: None, tables: None }
    }

    pub fn apply(&mut self, change: JobChange, now_micros: i64) {
        self.revision += 1;
        self.run += u64::from(change.is_by_user || change.state != self.state);
        if (change.state, change.reason.is_empty()) != (self.state, self.reason.is_empty()) {
            self.state_changed_micros = now_micros;
        }
        (self.state, self.reason, self.progress) = (change.state, change.reason, change.progress);
        self.definition = change.definition.unwrap_or_else(|| self.definition.clone());
        self.tables = change.tables.unwrap_or_else(|| self.tables.clone());
        if self.state == JobState::Stopped {
            Arc::make_mut(&mut self.definition).source.retain(|name, _| !is_secret(name));
        }
    }

    pub fn is_sync(&self) -> bool {
        self.definition.table.is_none()
    }
}

impl CatalogState {
    pub fn job(&self, database: &str, name: &str) -> Option<&Arc<Job>> {
        self.jobs.values().find(|job| job.database == database && job.name == name)
    }

    pub fn name_of_table(&self, database: &str, table: TableId) -> Option<&str> {
        let mut relations = self.databases.get(database)?.relations.iter();
        relations.find(|(_, own)| matches!(own, Relation::Table(id) if *id == table)).map(|(name, _)| name.as_str())
    }

    pub(crate) fn create_job(&mut self, job: Job) -> Result<()> {
        let now = self.logged_micros;
        self.database(&job.database)?;
        job.definition.table.map(|table| self.table_by_id(table)).transpose()?;
        self.drop_jobs(|old| {
            let is_namesake = (&old.database, &old.name) == (&job.database, &job.name);
            old.state == JobState::Stopped && (is_namesake || now - old.state_changed_micros > STOPPED_MICROS)
        });
        if self.job(&job.database, &job.name).is_some() {
            return Err(Error::invalid(format!("Job '{}.{}' already exists", job.database, job.name)));
        }
        if self.jobs.values().filter(|job| job.state != JobState::Stopped).count() >= MAX_JOBS {
            return Err(Error::new(ErrorKind::LimitExceeded, format!("a cluster has at most {MAX_JOBS} jobs")));
        }
        let id = JobId(self.take_ids(1));
        self.jobs.insert(id, Arc::new(Job { id, created_micros: now, state_changed_micros: now, ..job }));
        Ok(())
    }

    pub(crate) fn change_job(&mut self, change: JobChange) -> Result<()> {
        let job = self.jobs.get_mut(&change.id).filter(|job| job.revision == change.revision);
        Arc::make_mut(job.ok_or_else(|| conflict("the job has changed meanwhile"))?).apply(change, self.logged_micros);
        Ok(())
    }

    pub(crate) fn drop_jobs(&mut self, is_dropped: impl Fn(&Job) -> bool) {
        self.jobs = self.jobs.clone().into_iter().filter(|(_, job)| !is_dropped(job)).collect();
    }

    pub(crate) fn stop_loads_into(&mut self, table: TableId) {
        for (id, job) in self.jobs.clone().into_iter().filter(|(_, job)| job.definition.table == Some(table)) {
            let stop = JobChange { state: JobState::Stopped, reason: "its table was dropped".into(), ..job.change() };
            Arc::make_mut(&mut self.jobs[&id]).apply(stop, self.logged_micros);
        }
    }
}
