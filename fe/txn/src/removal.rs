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
/// Bounds each call and each entry.
const FILES_PER_ROUND: usize = 4096;

pub(crate) async fn run(writer: &Writer) {
    let mut changes = writer.catalog.subscribe();
    loop {
        while !writer.catalog.current().has_garbage() && changes.changed().await.is_ok() {}
        sleep(tick(&writer.options)).await;
        writer.remove_garbage().await.unwrap_or_else(|error| tracing::debug!("cannot forget retired files: {error}"));
    }
}

impl Writer {
    /// On the leader, removes the retired files that no snapshot pins. This also runs in the background.
    /// A backend that misses the call is swept by its patrol, so a dead one holds nothing up.
    pub async fn remove_garbage(&self) -> Result<()> {
        for round in self.catalog.collectable().chunks(FILES_PER_ROUND) {
            let calls: Vec<_> = {
                let state = self.catalog.current();
                let held_by = |node| round.iter().copied().filter(|&file| state.may_hold_garbage(node, file)).collect();
                state.backends.keys().map(|&node| self.retire(node, held_by(node))).collect()
            };
            join_all(calls).await;
            self.catalog.forget(round.to_vec()).await?;
        }
        Ok(())
    }

    async fn retire(&self, node: NodeId, files: Vec<FileId>) {
        if !files.is_empty()
            && !matches!(timeout(PATIENCE, self.backends.call(node, Retire { files })).await, Ok(Ok(())))
        {
            self.untidy.lock().insert(node);
        }
    }

    /// Turns a transaction's files into garbage, unless it committed after all.
    pub(crate) async fn abort(&self, txn: TxnId, files: Vec<FileId>) {
        if let Err(error) = self.catalog.abort(txn, files).await {
            // If it did not commit, it is aborted once there is a majority, or fenced with this process.
            tracing::debug!("transaction {txn} was not aborted: {error}");
        }
    }
}
