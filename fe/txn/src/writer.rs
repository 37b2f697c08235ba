//! The one door through which data changes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use parking_lot::Mutex;
use staffa_backend::DiskUsage;
use staffa_backend::calls::MeasureDisks;
use staffa_catalog::placement::Bucket;
use staffa_catalog::state::{Shard, Table};
use staffa_catalog::{Catalog, Snapshot};
use staffa_common::ids::{DatabaseId, NodeId, ShardId, TableId};
use staffa_common::{Error, Result};
use staffa_rpc::Network;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use crate::history::History;
use crate::labels::Labels;
use crate::policy::Effort;
use crate::pooling::Pools;
use crate::replicas::Backends;
use crate::router::PartitionIndexes;
use crate::staging::{ENCODING_SHARES, FileNames};
use crate::turns::{Locks, Turns};
use crate::{BeginError, LabelState, Load, LoadOptions, Turn, WriterOptions, leader};

/// Each holds about one decoded segment.
const REWRITES_PER_BACKEND: u32 = 2;

pub struct Writer {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) backends: Backends,
    pub(crate) options: WriterOptions,
    pub(crate) turns: Turns,
    pub(crate) labels: Arc<Labels>,
    pub(crate) history: Arc<History>,
    pub(crate) pools: Pools,
    pub(crate) partition_indexes: PartitionIndexes,
    /// The bytes that all loads together have buffered.
    pub(crate) buffered: AtomicUsize,
    pub(crate) encoding: Arc<Semaphore>,
    /// Deals buckets to the rows of randomly distributed tables.
    pub(crate) next_bucket: AtomicU32,
    pub(crate) rewrites: Locks<NodeId>,
    pub(crate) rewrites_in_turn: Semaphore,
    /// First builds of views. They take long, so they have places of their own.
    pub(crate) builds: Locks<NodeId>,
    pub(crate) rewriting: Locks<Bucket>,
    mending: Locks<(NodeId, ShardId)>,
    /// The backends that may hold files which no entry lists.
    pub(crate) untidy: Mutex<HashSet<NodeId>>,
    /// True once shutdown begins. Every task holds a receiver, so the channel closes when the last one ends.
    pub(crate) stopping: watch::Sender<bool>,
    runtime: Handle,
}

impl Writer {
    /// Needs no leader. Until shutdown, it does the cluster's background work whenever this frontend leads.
    pub fn start(catalog: Arc<Catalog>, network: Arc<Network>, options: WriterOptions) -> Arc<Self> {
        let writer = Arc::new(Self {
            labels: Labels::new(catalog.clone()),
            turns: Turns::new(catalog.clone()),
            history: History::serve(&network),
            pools: Pools::default(),
            catalog,
            backends: Backends::new(network, options.replica_patience),
            options,
            partition_indexes: PartitionIndexes::default(),
            buffered: AtomicUsize::new(0),
            encoding: Arc::new(Semaphore::new(ENCODING_SHARES)),
            next_bucket: AtomicU32::new(0),
            rewrites: Locks::shared_by(REWRITES_PER_BACKEND),
            builds: Locks::shared_by(REWRITES_PER_BACKEND),
            rewrites_in_turn: Semaphore::new(1),
            rewriting: Locks::shared_by(1),
            mending: Locks::shared_by(1),
            untidy: Mutex::default(),
            stopping: watch::Sender::new(false),
            runtime: Handle::current(),
        });
        writer.answer_rewrites();
        writer.spawn(leader::run(writer.clone()));
        writer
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
        let claim = self.labels.claim(database, options.label.take(), txn).await?;
        Ok(Load::new(self.clone(), table, FileNames::new(txn), claim.into(), options)?)
    }

    /// Waits until no other load or rewrite can commit to the table. Take the snapshot after this returns.
    pub async fn turn(&self, table: TableId) -> Result<Turn> {
        // A commit that holds the turn cannot wait for a flush, so it is slowed here.
        self.keep_pace(table, false).await;
        self.turns.take(table).await
    }

    pub fn node(&self) -> NodeId {
        self.backends.network.node()
    }

    pub async fn label_state(&self, database: &str, label: &str) -> Result<LabelState> {
        let database = self.catalog.snapshot().await?.database(database)?.id;
        self.labels.state(database, label).await
    }

    /// Flushes the table and merges it into as few segments as the limits allow. The caller must not hold its turn.
    /// If this is dropped, it stops after the job that is under way.
    pub async fn compact(&self, table: TableId) -> Result<()> {
        let buckets = self.catalog.snapshot().await?.table_by_id(table)?.shards.len();
        for bucket in (0..buckets).map(|index| Bucket { table, index }) {
            self.rewrite_on_leader(bucket, None).await?;
            // Commits that arrive meanwhile must not keep this going for ever.
            let segments = self.catalog.snapshot().await?.table_by_id(table)?.shards[bucket.index].manifest.base.len();
            for _ in 0..=3 * segments {
                if !self.rewrite_on_leader(bucket, Some(Effort::Full)).await? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Has a replica copy what it lacks or has damaged of `shard`. The caller holds the shard's snapshot.
    pub async fn mend(&self, node: NodeId, shard: &Shard, may_be_damaged: bool) -> Result<()> {
        let lock = self.mending.of((node, shard.manifest.id));
        // Many queries may meet one fault, and only the first has the files read back. A known gap explains itself.
        let first = lock.try_write().ok();
        let verifies = may_be_damaged && first.is_some() && shard.is_current(node);
        let _only_caller = match first {
            Some(guard) => guard,
            None => lock.write().await,
        };
        self.backends.mend(node, shard, shard.manifest.files().collect(), verifies).await
    }

    pub async fn disks(&self, node: NodeId) -> Result<Vec<DiskUsage>> {
        self.backends.call(node, MeasureDisks {}).await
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
}

pub(crate) async fn joined<T>(task: impl Future<Output = Result<Result<T>, tokio::task::JoinError>>) -> Result<T> {
    task.await.map_err(Error::internal)?
}
