//! Lets small writes to one table share a load, while earlier ones are being committed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::FutureExt;
use parking_lot::Mutex;
use staffa_catalog::state::Table;
use staffa_common::ids::{DatabaseId, TableId, TxnId};
use staffa_common::partition::Partitioning;
use staffa_common::value::array_of;
use staffa_common::{Error, ErrorKind, Result, Value};
use tokio::sync::{Notify, SetOnce};
use tokio::time::timeout;

use crate::router::Router;
use crate::turns::Locks;
use crate::{LoadOptions, Writer};

/// One pool is staged while another's entry is written.
const POOLS_IN_FLIGHT: u32 = 2;
/// But where commits are this quick, waiting for the one ahead makes fuller pools and fewer syncs.
const QUICK_COMMIT: Duration = Duration::from_millis(2);
/// A larger write gains nothing by sharing.
const MAX_POOLED_BYTES: usize = 64 << 10;

pub(crate) struct Pools {
    /// The rows that wait, by table and schema version.
    open: Mutex<HashMap<(TableId, u32), Pool>>,
    lanes: Locks<TableId>,
}

impl Default for Pools {
    fn default() -> Self {
        Self { open: Mutex::default(), lanes: Locks::shared_by(POOLS_IN_FLIGHT) }
    }
}

struct Pool {
    /// As its latest write saw it.
    table: Arc<Table>,
    /// Whole rows, end to end.
    rows: Vec<Value>,
    fate: Arc<Fate>,
}

#[derive(Default)]
struct Fate {
    interrupted: Notify,
    /// The label and the transaction.
    outcome: SetOnce<Result<(String, TxnId)>>,
}

fn batch_of(table: &Table, rows: &[Value]) -> Result<RecordBatch> {
    let (schema, width) = (&table.definition.schema, table.definition.schema.columns.len());
    let columns = schema.columns.iter().enumerate();
    let arrays = columns.map(|(first, column)| array_of(column.data_type, rows[first..].iter().step_by(width)));
    Ok(RecordBatch::try_new(schema.arrow(), arrays.collect())?)
}

impl Writer {
    /// Whether some partition would take each of the rows, which lie end to end.
    pub fn has_place_for(&self, table: &Arc<Table>, rows: &[Value]) -> Result<bool> {
        match &table.definition.partitioning {
            Partitioning::None | Partitioning::Range { automatic: Some(_), .. } => Ok(true),
            _ => Ok(self.misplaced(table, &batch_of(table, rows)?)?.is_empty()),
        }
    }

    /// The rows that no partition of the table would take, each with the reason.
    pub fn misplaced(&self, table: &Arc<Table>, rows: &RecordBatch) -> Result<Vec<(usize, String)>> {
        Router::new(table.clone(), None, &self.partition_indexes)?.misplaced(rows)
    }

    /// Commits whole rows, which lie end to end, along with those of other callers, and gives the label and the transaction that they share.
    /// `None` means that nothing was committed, perhaps through another's fault, and the rows should go alone.
    pub async fn commit_pooled(
        self: &Arc<Self>,
        database: DatabaseId,
        table: &Arc<Table>,
        rows: Vec<Value>,
        interruption: impl Future<Output = Error>,
    ) -> Result<Option<(String, TxnId)>> {
        let bytes = |value: &Value| if let Value::Bytes(bytes) = value { bytes.len() } else { 0 };
        if size_of_val(&rows[..]) + rows.iter().map(bytes).sum::<usize>() > MAX_POOLED_BYTES {
            return Ok(None);
        }
        let fate = self.join_pool(database, table, rows);
        let (outcome, own_fault) = tokio::select! {
            biased;
            outcome = fate.outcome.wait() => (outcome, None),
            cause = interruption => {
                fate.interrupted.notify_one();
                (fate.outcome.wait().await, Some(cause))
            }
        };
        match outcome {
            Ok(committed) => Ok(Some(committed.clone())),
            Err(error) if error.kind == ErrorKind::OutcomeUnknown || error.is_replica_fault() => Err(error.clone()),
            Err(_) => own_fault.map_or(Ok(None), Err),
        }
    }

    fn join_pool(self: &Arc<Self>, database: DatabaseId, table: &Arc<Table>, rows: Vec<Value>) -> Arc<Fate> {
        let (key, mut open) = ((table.id, table.definition.schema.version), self.pools.open.lock());
        let pool = open.entry(key).or_insert_with(|| {
            let fate = Arc::new(Fate::default());
            self.spawn(self.clone().end_pool(database, key, fate.clone()));
            Pool { table: table.clone(), rows: Vec::new(), fate }
        });
        pool.table = table.clone();
        pool.rows.extend(rows);
        pool.fate.clone()
    }

    async fn end_pool(self: Arc<Self>, database: DatabaseId, key: (TableId, u32), fate: Arc<Fate>) {
        let interrupted = || {
            let fate = fate.clone();
            async move {
                fate.interrupted.notified().await;
                Error::new(ErrorKind::Cancelled, "a write that shared the load was interrupted")
            }
        };
        let lane = async {
            let lanes = self.pools.lanes.of(key.0);
            match timeout(QUICK_COMMIT, lanes.clone().write_owned()).await {
                Ok(only) => only.downgrade(),
                Err(_) => lanes.read_owned().await,
            }
        };
        let lane = tokio::select! {
            biased;
            lane = lane => Ok(lane),
            cause = interrupted() => Err(cause),
        };
        let Pool { table, rows, .. } = self.pools.open.lock().remove(&key).expect("only this task closes the pool");
        let commit = async {
            let _lane = lane?;
            let rows = batch_of(&table, &rows)?;
            let mut load = self.begin_on(database, table, LoadOptions::default()).await?;
            load.write(rows).await?;
            let committed = (load.label().to_owned(), load.txn());
            load.interrupted_by(interrupted()).commit().await.map(|()| committed)
        };
        let outcome = std::panic::AssertUnwindSafe(commit).catch_unwind().await;
        let lost = |_| Err(Error::new(ErrorKind::OutcomeUnknown, "a shared load stopped unexpectedly"));
        drop(fate.outcome.set(outcome.unwrap_or_else(lost)));
    }
}
