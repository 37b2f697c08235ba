//! Removes the files that a catalog entry has retired.

use std::time::Duration;

use futures::future::join_all;
use staffa_backend::calls::Retire;
use staffa_common::Result;
use staffa_common::ids::{FileId, NodeId, TxnId};
use tokio::time::{sleep, timeout};

use crate::Writer;
use crate::schedule::tick;

const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn run(writer: &Writer) {
    loop {
        sleep(tick(&writer.options)).await;
        writer.remove_garbage().await.unwrap_or_else(|error| tracing::debug!("cannot forget retired files: {error}"));
    }
}

impl Writer {
    /// On the leader, removes the retired files that no snapshot pins. This also runs in the background.
    /// A backend that misses the call is swept by its patrol, so a dead one holds nothing up.
    pub async fn remove_garbage(&self) -> Result<()> {
        let files = self.catalog.collectable();
        if files.is_empty() {
            return Ok(());
        }
        let retire = async |node: NodeId| {
            if !matches!(timeout(PATIENCE, self.backends.call(node, Retire { files: files.clone() })).await, Ok(Ok(())))
            {
                self.untidy.lock().insert(node);
            }
        };
        let backends = self.catalog.current().backends.clone();
        let calls: Vec<_> = backends.keys().map(|&node| retire(node)).collect();
        join_all(calls).await;
        self.catalog.forget(files).await
    }

    /// Turns a transaction's files into garbage, unless it committed after all.
    pub(crate) async fn abort(&self, txn: TxnId, files: Vec<FileId>) {
        if let Err(error) = self.catalog.abort(txn, files).await {
            // If it did not commit, it is aborted once there is a majority, or fenced with this process.
            tracing::debug!("transaction {txn} was not aborted: {error}");
        }
    }
}
