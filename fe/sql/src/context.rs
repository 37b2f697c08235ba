//! All that a statement's meaning can depend on besides its text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use staffa_catalog::Snapshot;
use staffa_common::allowance::Allowance;
use staffa_common::loads::LoadRecord;
use staffa_common::session::Parameter;
use staffa_schema::{Process, Records, SystemContext, Variables, ViewProposal};
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;

#[derive(Clone)]
pub struct QueryContext {
    pub snapshot: Snapshot,
    pub database: Option<String>,
    pub variables: Arc<Variables>,
    pub user_variables: Arc<HashMap<String, Parameter>>,
    /// The values of `?`, in order.
    pub parameters: Vec<Parameter>,
    /// The parameters are not known yet, and stand as NULL. A plan made now only describes its columns.
    pub is_preparing: bool,
    pub user: Arc<str>,
    pub connection_id: u32,
    /// When the statement began, in UTC.
    pub now_micros: i64,
    pub processes: Arc<dyn Fn() -> Vec<Process> + Send + Sync>,
    pub engine: Arc<Engine>,
    /// Set once the statement is admitted to a resource group.
    pub allowance: Option<Arc<Allowance>>,
    pub cancellation: CancellationToken,
    /// The rows of a `SHOW` that has a filter, an order or a limit.
    pub listing: Option<RecordBatch>,
}

impl QueryContext {
    pub fn system(&self) -> SystemContext<'_> {
        SystemContext {
            catalog: &self.snapshot,
            variables: &self.variables,
            database: self.database.as_deref(),
            now_micros: self.now_micros,
            processes: &*self.processes,
            records: self,
        }
    }

    pub fn local_now_micros(&self) -> i64 {
        self.variables.time_zone().to_local(self.now_micros)
    }
}

impl Records for QueryContext {
    fn view_proposals(&self) -> Vec<ViewProposal> {
        self.proposed_views()
    }

    fn recent_loads(&self) -> Vec<LoadRecord> {
        self.engine.runtime.block_on(self.engine.writer.recent_loads())
    }
}
