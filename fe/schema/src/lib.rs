//! DDL, SHOW, session variables and information_schema: every statement that needs no query engine.

mod columns;
mod ddl;
mod information_schema;
mod members;
mod names;
mod partitions;
mod properties;
mod relations;
mod render;
mod replicas;
mod rows;
mod show;
mod tables;
mod variable_list;
mod variables;

use std::time::Duration;

pub use ddl::{create_table, create_view, define_table, run_ddl};
pub use information_schema::system_table;
pub use members::{Disks, Survey};
pub use names::INFORMATION_SCHEMA;
pub use show::{SHOW_TABLE, ShowPlan, show};
use staffa_catalog::state::CatalogState;
pub use variables::Variables;

/// What `SHOW` and information_schema describe.
pub struct SystemContext<'a> {
    pub catalog: &'a CatalogState,
    pub variables: &'a Variables,
    pub database: Option<&'a str>,
    pub processes: &'a dyn Fn() -> Vec<Process>,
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
}
