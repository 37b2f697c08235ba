//! Removes files, each with the permission of a catalog entry: one that retired it, or one that fenced its writer.

use futures::future::join_all;
use staffa_common::Result;
use staffa_common::ids::{FileId, TxnId};

use crate::Writer;

impl Writer {
    /// Removes the retired files that no snapshot pins. This also runs in the background.
    pub async fn remove_garbage(&self) -> Result<()> {
        let files = self.catalog.collectable();
        if files.is_empty() {
            return Ok(());
        }
        let outcomes = join_all(self.backends.all().map(|backend| backend.remove(files.clone()))).await;
        // The catalog lists them until every backend has let go.
        outcomes.into_iter().collect::<Result<()>>()?;
        self.catalog.forget(files).await
    }

    /// Removes the files of loads and jobs that died with an earlier process.
    pub(crate) async fn remove_stale_files(&self) -> Result<()> {
        self.catalog.abort_stale().await?;
        let state = self.catalog.snapshot().await?;
        let live = state.live_files();
        for backend in self.backends.all() {
            let remove = async {
                let mut files = backend.list().await?;
                files.retain(|file| state.is_fenced(file.txn) && !live.contains(file));
                backend.remove(files).await
            };
            if let Err(error) = remove.await {
                tracing::warn!("cannot remove stale files from node {}: {error}", backend.node());
            }
        }
        Ok(())
    }

    /// Turns a transaction's files into garbage, unless it committed after all.
    pub(crate) async fn abort(&self, txn: TxnId, files: Vec<FileId>) {
        if let Err(error) = self.catalog.abort(txn, files).await {
            // If it did not commit, the next start fences it.
            tracing::debug!("transaction {txn} was not aborted: {error}");
        }
    }
}
