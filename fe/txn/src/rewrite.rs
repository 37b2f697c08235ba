//! One flush or compaction of one shard: a replica writes the new base, a majority copies it, one entry swaps it in.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staffa_backend::calls::WriteBase;
use staffa_catalog::placement::Bucket;
use staffa_catalog::state::{Shard, Table};
use staffa_catalog::{BasePiece, CatalogState, Rewrite};
use staffa_common::backend::{NewBase, RewriteJob};
use staffa_common::ids::{FileId, NodeId, TxnId};
use staffa_common::manifest::{SegmentMeta, StoredView};
use staffa_common::{Error, ErrorKind, Result};
use staffa_rpc::{Call, CallError};
use tokio::time::{sleep, timeout};

use crate::policy::{self, Effort};
use crate::views::{derivations, has_dropped, unbuilt};
use crate::writer::joined;
use crate::{Turn, Writer};

/// A rewrite moves rows, so it loses to any statement that deleted rows by their place while it ran.
const LOSSES_BEFORE_TAKING_TURN: usize = 2;
/// Emptying the table does not wait for the turn, so even a rewrite that holds it can lose.
const MAX_LOSSES: usize = 8;
/// A job may take this many times as long as a piece of a load.
const PATIENCE_FACTOR: u32 = 20;
/// How often a frontend looks for the leader to run a job that a user asked for, and how long each time.
const LEADER_SEARCHES: usize = 20;
const LEADER_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct RewriteShard(Bucket, Option<Effort>);

impl Call for RewriteShard {
    const NAME: &'static str = "writer.RewriteShard";
    type Reply = bool;
}

/// One replica's try at a job. Each has its own transaction, so that a late one cannot write under another's names.
struct Attempt {
    txn: TxnId,
    node: NodeId,
    /// Unknown unless the replica answered.
    files: Option<Vec<FileId>>,
}

pub(crate) fn find(state: &CatalogState, bucket: Bucket) -> Result<(&Table, &Shard)> {
    let table = state.table_by_id(bucket.table)?;
    Ok((table, state.shard(bucket).ok_or_else(|| Error::invalid(format!("there is no bucket {}", bucket.index)))?))
}

fn not_leading() -> Error {
    Error::new(ErrorKind::Cancelled, "the frontend is shutting down, or no longer leads")
}

impl Writer {
    pub(crate) fn answer_rewrites(self: &Arc<Self>) {
        let writer = Arc::downgrade(self);
        self.backends.network.handle(move |_, RewriteShard(bucket, effort)| {
            let job = writer
                .upgrade()
                .map(|writer| writer.clone().spawn(async move { writer.rewrite(bucket, effort).await }));
            async move { joined(job.ok_or_else(not_leading)?).await }
        });
    }

    pub(crate) async fn rewrite_on_leader(&self, bucket: Bucket, effort: Option<Effort>) -> Result<bool> {
        let mut failure = Error::new(ErrorKind::Unavailable, "the cluster has no leader to run the compaction");
        for _ in 0..LEADER_SEARCHES {
            let mut leaders = self.catalog.leader();
            let found =
                timeout(LEADER_PATIENCE, leaders.wait_for(Option::is_some)).await.ok().and_then(|found| *found.ok()?);
            let Some(leader) = found else { continue };
            match self.backends.network.call(leader, RewriteShard(bucket, effort)).await {
                Err(CallError::Failed(error)) if error.kind != ErrorKind::Cancelled => return Err(error),
                Err(error) if *self.stopping.borrow() => return Err(error.into()),
                Err(error) => failure = error.into(),
                Ok(did_any) => return Ok(did_any),
            }
            sleep(LEADER_PATIENCE).await;
        }
        Err(failure)
    }

    /// Flushes the shard and, given an effort, makes the next few merges. False if there was nothing to do.
    pub(crate) async fn rewrite(&self, bucket: Bucket, effort: Option<Effort>) -> Result<bool> {
        self.rewrite_on(None, bucket, effort).await
    }

    /// Tries `worker` first, if one is given.
    pub(crate) async fn rewrite_on(
        &self,
        worker: Option<NodeId>,
        bucket: Bucket,
        effort: Option<Effort>,
    ) -> Result<bool> {
        let _only_job = self.rewriting.of(bucket).write_owned().await;
        let mut losses = 0;
        loop {
            match self.run_job(worker, bucket, effort, losses >= LOSSES_BEFORE_TAKING_TURN).await {
                Err(error) if error.kind == ErrorKind::Conflict && losses < MAX_LOSSES => losses += 1,
                outcome => return outcome,
            }
        }
    }

    /// The fit replica with the fewest jobs. Equals take turns.
    fn choose_worker(&self, shard: &Shard) -> NodeId {
        let first = shard.manifest.epoch as usize % shard.replicas.len();
        let replicas = shard.replicas[first..].iter().chain(&shard.replicas[..first]).copied();
        let cost = |node: &NodeId| (self.backends.is_slow(*node), !shard.is_current(*node), self.rewrites.demand(node));
        replicas.min_by_key(cost).expect("a shard has a replica")
    }

    async fn run_job(
        &self,
        worker: Option<NodeId>,
        bucket: Bucket,
        effort: Option<Effort>,
        in_turn: bool,
    ) -> Result<bool> {
        let (builds_views, fittest) = (worker.is_some(), self.choose_worker(find(&self.catalog.current(), bucket)?.1));
        let worker = worker.unwrap_or(fittest);
        // Nothing queues while it holds a turn. The separate queue keeps a wait for one from stalling other flushes.
        let (permits, turn) = match in_turn {
            true => ((None, self.rewrites_in_turn.acquire().await.ok()), Some(self.turns.take(bucket.table).await?)),
            false => ((Some(self.rewrites.of(worker).read_owned().await), None), None),
        };
        if *self.stopping.borrow() || *self.catalog.leader().borrow() != Some(self.backends.network.node()) {
            return Err(not_leading());
        }
        // The snapshot pins the inputs.
        let snapshot = self.catalog.snapshot().await?;
        let (table, shard) = find(&snapshot, bucket)?;
        let merges = effort
            .map_or_else(Vec::new, |effort| policy::next_merges(&shard.manifest.base, effort, self.options.segment));
        let (manifest, merges_views) = (&shard.manifest, effort == Some(Effort::Full));
        let has_work_on_views = (builds_views && unbuilt(table, manifest).next().is_some())
            || (merges_views && policy::has_levels_to_merge(&manifest.views, self.options.segment))
            || has_dropped(table, manifest);
        if merges.is_empty() && manifest.pending.is_empty() && !has_work_on_views {
            return Ok(false);
        }
        let mut order = self.backends.rank(shard, &shard.replicas);
        order.patience *= PATIENCE_FACTOR;
        order.nodes.sort_by_key(|&node| node != worker || self.backends.is_slow(node));
        let attempts = Mutex::new(Vec::new());
        let (views, limits) = (derivations(table).cloned().collect(), self.options.segment);
        let job = RewriteJob { txn: TxnId::default(), manifest: manifest.clone(), merges, limits, views, merges_views };
        let write = |node| self.write_base(node, table, job.clone(), &attempts);
        let written = self.backends.replicate(shard, order, Some(&shard.manifest), write).await;
        drop(permits);
        let outcome = async { self.swap(table, shard, written?, turn.as_ref()).await }.await;
        let mut failed = attempts.into_inner();
        failed.truncate(failed.len() - usize::from(outcome.is_ok()));
        for Attempt { txn, node, files } in failed {
            let is_unknown = files.is_none();
            self.abort(txn, files.unwrap_or_default()).await;
            self.untidy.lock().extend(is_unknown.then_some(node));
        }
        outcome.map(|()| true)
    }

    /// Gives the transaction and the new base, and the files that were written.
    async fn write_base(
        &self,
        node: NodeId,
        table: &Table,
        job: RewriteJob,
        attempts: &Mutex<Vec<Attempt>>,
    ) -> Result<((TxnId, NewBase), Vec<FileId>)> {
        let txn = self.catalog.new_txn_id().await?;
        let job = RewriteJob { txn, ..job };
        attempts.lock().push(Attempt { txn, node, files: None });
        let base = self.backends.call(node, WriteBase { schema: table.definition.schema.clone(), job }).await?;
        let segments = base.segments.iter().chain(base.views.iter().flat_map(StoredView::segments));
        let files: Vec<_> = segments.flat_map(SegmentMeta::files).filter(|file| file.txn == txn).collect();
        attempts.lock().last_mut().expect("attempts come one at a time").files = Some(files.clone());
        Ok(((txn, base), files))
    }

    async fn swap(
        &self,
        table: &Table,
        Shard { manifest, .. }: &Shard,
        ((txn, base), holders): ((TxnId, NewBase), Vec<NodeId>),
        turn: Option<&Turn>,
    ) -> Result<()> {
        let _shared = self.turns.share(table.id, turn).await;
        let rewrite = Rewrite {
            txn,
            table: table.id,
            shard: manifest.id,
            epoch: manifest.epoch,
            upto: manifest.version(),
            base: BasePiece::between(&manifest.base, base.segments),
            views: base.views,
            holders,
            positional: true,
        };
        self.catalog.rewrite(rewrite).await
    }
}
