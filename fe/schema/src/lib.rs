//! DDL, SHOW, session variables and information_schema: every statement that needs no query engine.

mod columns;
mod ddl;
mod group_listings;
mod information_schema;
mod job_listings;
mod load_listings;
mod members;
mod names;
mod partitions;
mod properties;
mod relations;
mod render;
mod replicas;
mod resource_groups;
mod rows;
mod show;
mod tables;
mod variable_list;
mod variables;
mod view_listings;
mod views;

use std::time::Duration;

pub use ddl::{create_table, create_view, define_table, run_ddl};
pub use information_schema::system_table;
pub use members::{Disks, Survey};
pub use names::INFORMATION_SCHEMA;
pub use show::{SHOW_TABLE, ShowPlan, show};
use staffa_catalog::state::CatalogState;
use staffa_common::loads::LoadRecord;
use staffa_common::types::MICROS_PER_SECOND;
pub use variables::Variables;
pub use views::{NewView, find_view, view_query};

/// What `SHOW` and information_schema describe.
pub struct SystemContext<'a> {
    pub catalog: &'a CatalogState,
    pub variables: &'a Variables,
    pub database: Option<&'a str>,
    /// When the statement began.
    pub now_micros: i64,
    pub processes: &'a dyn Fn() -> Vec<Process>,
    pub records: &'a dyn Records,
}

impl SystemContext<'_> {
    /// An instant as the session's clock shows it, to the second.
    fn shown_time(&self, micros: i64) -> i64 {
        self.variables.time_zone().to_local(micros / MICROS_PER_SECOND * MICROS_PER_SECOND)
    }
}

/// One connection, as `SHOW PROCESSLIST` lists it.
#[derive(Clone, Debug)]
pub struct Process {
    pub id: u32,
    pub user: String,
    pub host: String,
    pub database: Option<String>,
    /// How long it has been idle, or running its statement.
    pub elapsed: Duration,
    /// `None` while idle. One that may hold a password is not shown.
    pub statement: Option<String>,
    pub resource_group: Option<String>,
    /// The statement waits for others of its group to end.
    pub is_queued: bool,
}

/// A materialized view that would have answered queries of the past.
#[derive(Clone, Debug)]
pub struct ViewProposal {
    pub database: String,
    pub table: String,
    pub ddl: String,
    pub runs: u64,
    pub time_spent: Duration,
    pub table_rows: u64,
    pub view_rows: u64,
    /// The part of `time_spent` that the view would have saved, by estimate.
    pub saving: Duration,
}

/// What takes work to find out, and so is asked for only by the table that lists it.
pub trait Records {
    /// May block. The greatest saving is first.
    fn view_proposals(&self) -> Vec<ViewProposal>;
    /// May block.
    fn recent_loads(&self) -> Vec<LoadRecord>;
}
