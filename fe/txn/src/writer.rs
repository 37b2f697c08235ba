//! The one door through which data changes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use staffa_catalog::state::{BackendInfo, Shard, Table};
use staffa_catalog::{Catalog, Snapshot};
use staffa_common::backend::Backend;
use staffa_common::ids::{DatabaseId, NodeId, ShardId, TableId};
use staffa_common::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use crate::labels::Labels;
use crate::policy::Effort;
use crate::replicas::Backends;
use crate::router::PartitionIndexes;
use crate::staging::ENCODING_SHARES;
use crate::turns::{Locks, Turns};
use crate::{BeginError, LabelState, Load, LoadOptions, Turn, WriterOptions, schedule};

/// Each holds about one decoded segment.
const CONCURRENT_REWRITES: usize = 2;

pub struct Writer {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) backends: Backends,
    pub(crate) options: WriterOptions,
    pub(crate) turns: Turns,
    labels: Arc<Labels>,
    pub(crate) partition_indexes: PartitionIndexes,
    /// The bytes that all loads together have buffered.
    pub(crate) buffered: AtomicUsize,
    pub(crate) encoding: Arc<Semaphore>,
    /// Deals buckets to the rows of randomly distributed tables.
    pub(crate) next_bucket: AtomicU32,
    pub(crate) rewrites: Semaphore,
    pub(crate) rewrites_in_turn: Semaphore,
    /// The tables whose merges are far behind.
    pub(crate) backlogged: watch::Sender<HashSet<TableId>>,
    pub(crate) rewriting: Locks<ShardId>,
    /// True once shutdown begins. Every task holds a receiver, so the channel closes when the last one ends.
    pub(crate) stopping: watch::Sender<bool>,
    runtime: Handle,
}

impl Writer {
    /// Registers the backends that the catalog does not know, under their own [`Backend::node`] ids, and removes what
    /// earlier processes left unfinished. Then flushes, compacts and removes files in the background until shutdown.
    pub async fn start(
        catalog: Arc<Catalog>,
        backends: Vec<Arc<dyn Backend>>,
        options: WriterOptions,
    ) -> Result<Arc<Self>> {
        let writer = Arc::new(Self {
            labels: Labels::new(catalog.clone()),
            catalog,
            backends: Backends::new(backends),
            options,
            turns: Turns::default(),
            partition_indexes: PartitionIndexes::default(),
            buffered: AtomicUsize::new(0),
            encoding: Arc::new(Semaphore::new(ENCODING_SHARES)),
            next_bucket: AtomicU32::new(0),
            rewrites: Semaphore::new(CONCURRENT_REWRITES),
            rewrites_in_turn: Semaphore::new(1),
            backlogged: watch::Sender::default(),
            rewriting: Locks::default(),
            stopping: watch::Sender::new(false),
            runtime: Handle::current(),
        });
        writer.register_backends().await?;
        writer.remove_stale_files().await?;
        writer.spawn(schedule::run_rewrites(writer.clone()));
        writer.spawn(schedule::run_removal(writer.clone()));
        Ok(writer)
    }

    /// Waits for the commits and background jobs in flight. Rows in the write log are safe without a flush.
    pub async fn shutdown(&self) {
        self.stopping.send_replace(true);
        self.stopping.closed().await;
    }

    pub async fn begin(
        self: &Arc<Self>,
        snapshot: &Snapshot,
        database: &str,
        table: &str,
        options: LoadOptions,
    ) -> Result<Load, BeginError> {
        self.begin_on(snapshot.database(database)?.id, snapshot.table(database, table)?.clone(), options).await
    }

    pub(crate) async fn begin_on(
        self: &Arc<Self>,
        database: DatabaseId,
        table: Arc<Table>,
        mut options: LoadOptions,
    ) -> Result<Load, BeginError> {
        let txn = self.catalog.new_txn_id().await?;
        let claim = self.labels.claim(database, options.label.take(), txn)?;
        Ok(Load::new(self.clone(), table, txn, claim, options)?)
    }

    /// Waits until no other load or rewrite can commit to the table. Take the snapshot after this returns.
    pub async fn turn(&self, table: TableId) -> Turn {
        // A commit that holds the turn cannot wait for a flush, so it is slowed here.
        self.keep_pace(table).await;
        self.turns.take(table).await
    }

    pub fn label_state(&self, database: &str, label: &str) -> Result<LabelState> {
        self.labels.state(self.catalog.current().database(database)?.id, label)
    }

    /// Flushes the table and merges it into as few segments as the limits allow. The caller must not hold its turn.
    /// If this is dropped, it stops after the job that is under way.
    pub async fn compact(self: &Arc<Self>, table: TableId) -> Result<()> {
        let buckets = self.catalog.snapshot().await?.table_by_id(table)?.shards.len();
        let rewrite = |bucket, effort| {
            let writer = self.clone();
            joined(self.spawn(async move { writer.rewrite(table, bucket, effort).await }))
        };
        for bucket in 0..buckets {
            rewrite(bucket, None).await?;
            // Commits that arrive meanwhile must not keep this going for ever.
            let segments = self.catalog.current().table_by_id(table)?.shards[bucket].manifest.base.len();
            for _ in 0..3 * segments {
                if !rewrite(bucket, Some(Effort::Full)).await? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Copies to one replica what it lacks of `shard`, so that it can serve it. The caller holds the shard's snapshot.
    pub async fn fill(&self, node: NodeId, shard: &Shard) -> Result<()> {
        self.backends.fill(node, &shard.replicas, shard.manifest.files().collect()).await
    }

    /// Runs `task` to its end, whether or not anyone waits for it. Shutdown does.
    pub(crate) fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        let running = self.stopping.subscribe();
        self.runtime.spawn(async move {
            let output = task.await;
            drop(running);
            output
        })
    }

    async fn register_backends(&self) -> Result<()> {
        let known = self.catalog.snapshot().await?;
        for backend in self.backends.all().filter(|backend| !known.backends.contains_key(&backend.node())) {
            // Its transaction ids would clash with this catalog's, and its files be taken for abandoned ones.
            if !backend.list().await?.is_empty() {
                let node = backend.node();
                return Err(Error::invalid(format!("node {node} holds data that belongs to another catalog")));
            }
            self.catalog.register_backend(backend.node(), BackendInfo { zone: String::new() }).await?;
        }
        Ok(())
    }
}

pub(crate) async fn joined<T>(task: impl Future<Output = Result<Result<T>, tokio::task::JoinError>>) -> Result<T> {
    task.await.map_err(Error::internal)?
}
