//! One flush or compaction of one shard: a replica writes the new base, a majority copies it, one entry swaps it in.

use std::sync::Arc;

use staffa_catalog::state::{Shard, Table};
use staffa_catalog::{BasePiece, Rewrite};
use staffa_common::backend::{Backend, RewriteJob};
use staffa_common::ids::{FileId, TableId, TxnId};
use staffa_common::manifest::SegmentMeta;
use staffa_common::{Error, ErrorKind, Result};
use tokio::sync::SemaphorePermit;

use crate::policy::{self, Effort};
use crate::replicas::Holders;
use crate::{Turn, Writer};

/// A rewrite moves rows, so it loses to any statement that deleted rows by their place while it ran.
const LOSSES_BEFORE_TAKING_TURN: usize = 2;
/// Emptying the table does not wait for the turn, so even a rewrite that holds it can lose.
const MAX_LOSSES: usize = 8;

impl Writer {
    /// Flushes the shard and, given an effort, makes the next few merges. False if there was nothing to do.
    pub(crate) async fn rewrite(&self, table: TableId, bucket: usize, effort: Option<Effort>) -> Result<bool> {
        let shard = self.catalog.current().table_by_id(table)?.shards[bucket].manifest.id;
        let _only_job = self.rewriting.of(shard).write_owned().await;
        let mut losses = 0;
        loop {
            match self.attempt_rewrite(table, bucket, effort, losses >= LOSSES_BEFORE_TAKING_TURN).await {
                Err(error) if error.kind == ErrorKind::Conflict && losses < MAX_LOSSES => losses += 1,
                outcome => return outcome,
            }
        }
    }

    async fn attempt_rewrite(
        &self,
        table: TableId,
        bucket: usize,
        effort: Option<Effort>,
        in_turn: bool,
    ) -> Result<bool> {
        // Nothing queues while it holds a turn. The separate queue keeps a wait for one from stalling other flushes.
        let queue = if in_turn { &self.rewrites_in_turn } else { &self.rewrites };
        let permit = queue.acquire().await.expect("the semaphore is never closed");
        let turn = if in_turn { Some(self.turns.take(table).await) } else { None };
        if *self.stopping.borrow() {
            return Err(Error::new(ErrorKind::Cancelled, "the server is shutting down"));
        }
        // The snapshot pins the inputs.
        let snapshot = self.catalog.snapshot().await?;
        let table = snapshot.table_by_id(table)?;
        let shard = &table.shards[bucket];
        let merges = effort
            .map_or_else(Vec::new, |effort| policy::next_merges(&shard.manifest.base, effort, self.options.segment));
        if merges.is_empty() && shard.manifest.pending.is_empty() {
            return Ok(false);
        }
        let txn = self.catalog.new_txn_id().await?;
        let job = RewriteJob { txn, manifest: shard.manifest.clone(), merges, limits: self.options.segment };
        let outcome = self.write_and_swap(table, shard, job, permit, turn.as_ref()).await;
        if outcome.is_err() {
            self.abort(txn, self.files_written_by(txn).await).await;
        }
        outcome.map(|()| true)
    }

    async fn write_and_swap(
        &self,
        table: &Table,
        shard: &Shard,
        job: RewriteJob,
        permit: SemaphorePermit<'_>,
        turn: Option<&Turn>,
    ) -> Result<()> {
        let (job, manifest, schema) = (&job, &shard.manifest, &table.definition.schema);
        let write = |backend: Arc<dyn Backend>| async move {
            let base = backend.rewrite(schema.clone(), job.clone()).await?;
            let files = base.iter().flat_map(SegmentMeta::files).collect();
            Ok((base, files))
        };
        let (base, failures) = self.backends.replicate(&shard.replicas, Some(manifest), write).await?;
        drop(permit);
        let mut holders = Holders::all(&shard.replicas);
        holders.lose_all(failures)?;
        let _shared = self.turns.share(table.id, turn).await;
        let rewrite = Rewrite {
            txn: job.txn,
            table: table.id,
            shard: manifest.id,
            epoch: manifest.epoch,
            upto: manifest.version(),
            base: BasePiece::between(&manifest.base, base),
            holders: holders.nodes,
            positional: true,
        };
        self.catalog.rewrite(rewrite).await
    }

    async fn files_written_by(&self, txn: TxnId) -> Vec<FileId> {
        let mut files = Vec::new();
        for backend in self.backends.all() {
            files.extend(backend.list().await.into_iter().flatten().filter(|file| file.txn == txn));
        }
        files
    }
}
