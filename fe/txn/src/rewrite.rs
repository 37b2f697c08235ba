//! One flush or compaction of one shard: a replica writes the new base, a majority copies it, one entry swaps it in.

use std::collections::HashMap;
use std::sync::Arc;

use staffa_catalog::Rewrite;
use staffa_catalog::state::{Shard, Table};
use staffa_common::backend::{Backend, RewriteJob};
use staffa_common::ids::{FileId, TableId, TxnId};
use staffa_common::manifest::{SegmentMeta, ShardManifest};
use staffa_common::{Error, ErrorKind, Result};
use tokio::sync::SemaphorePermit;

use crate::policy::{self, Effort};
use crate::replicas::Holders;
use crate::{Turn, Writer};

/// A rewrite moves rows, so it loses to any statement that deleted rows by their place while it ran.
const LOSSES_BEFORE_TAKING_TURN: usize = 2;
const MAX_MERGES_PER_JOB: usize = 64;

impl Writer {
    /// Flushes the shard and makes the next few merges. False if there was nothing to do.
    pub(crate) async fn rewrite(&self, table: TableId, bucket: usize, effort: Effort) -> Result<bool> {
        let shard = self.catalog.current().table_by_id(table)?.shards[bucket].manifest.id;
        let _only_job = self.rewriting.of(shard).write_owned().await;
        for _ in 0..LOSSES_BEFORE_TAKING_TURN {
            match self.attempt_rewrite(table, bucket, effort, None).await {
                Err(error) if error.kind == ErrorKind::Conflict => {}
                outcome => return outcome,
            }
        }
        self.attempt_rewrite(table, bucket, effort, Some(&self.turns.take(table).await)).await
    }

    async fn attempt_rewrite(
        &self,
        table: TableId,
        bucket: usize,
        effort: Effort,
        turn: Option<&Turn>,
    ) -> Result<bool> {
        let permit = self.rewrites.acquire().await.expect("the semaphore is never closed");
        if *self.stopping.borrow() {
            return Err(Error::new(ErrorKind::Cancelled, "the server is shutting down"));
        }
        // The snapshot pins the inputs.
        let snapshot = self.catalog.snapshot().await?;
        let table = snapshot.table_by_id(table)?;
        let shard = &table.shards[bucket];
        let merges = self.next_merges(&shard.manifest, effort);
        if merges.is_empty() && shard.manifest.pending.is_empty() {
            return Ok(false);
        }
        let txn = self.catalog.new_txn_id().await?;
        let job = RewriteJob { txn, manifest: shard.manifest.clone(), merges, limits: self.options.segment };
        let outcome = self.write_and_swap(table, shard, job, permit, turn).await;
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
            base,
            holders: holders.nodes,
            positional: true,
        };
        self.catalog.rewrite(rewrite).await
    }

    /// About one segment's worth, since the shard's next flush waits for them.
    fn next_merges(&self, manifest: &ShardManifest, effort: Effort) -> Vec<Vec<FileId>> {
        let limits = self.options.segment;
        let rows_of: HashMap<_, _> =
            manifest.base.iter().map(|segment| (segment.file, segment.rows as usize)).collect();
        let mut rows = 0;
        let merges = policy::merges(&manifest.base, effort, limits).into_iter().take(MAX_MERGES_PER_JOB);
        let within_budget = |group: &Vec<FileId>| {
            let has_room = rows < limits.rows;
            rows += group.iter().map(|file| rows_of[file]).sum::<usize>();
            has_room
        };
        merges.take_while(within_budget).collect()
    }

    async fn files_written_by(&self, txn: TxnId) -> Vec<FileId> {
        let mut files = Vec::new();
        for backend in self.backends.all() {
            files.extend(backend.list().await.into_iter().flatten().filter(|file| file.txn == txn));
        }
        files
    }
}
