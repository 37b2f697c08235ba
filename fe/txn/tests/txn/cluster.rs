//! A frontend and some backends in one process, with one table `db.t`. A lone backend shares the frontend's node.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use staffa_catalog::ddl::NewTable;
use staffa_catalog::nodes::NodeChange;
use staffa_catalog::placement::ReplicaState;
use staffa_catalog::state::{Shard, Table};
use staffa_catalog::{Catalog, Ddl, Origin, Snapshot};
use staffa_common::backend::SegmentLimits;
use staffa_common::fs::FaultyFileSystem;
use staffa_common::ids::{ColumnId, NodeId};
use staffa_common::manifest::{RowAddress, SegmentMeta};
use staffa_common::partition::{Distribution, bucket_hash};
use staffa_common::{Result, Value};
use staffa_rpc::Network;
use staffa_storage::Storage;
use staffa_txn::{Load, LoadOptions, Writer, WriterOptions};

use crate::nodes::{self, FIRST_FRONTEND, NEVER, Switchboard};
use crate::tables::{Row, batch, rows_of, sorted};

/// Nothing is flushed by count or age, so a test decides when.
pub fn quiet() -> WriterOptions {
    WriterOptions { patrol_period: Duration::from_millis(40), ..still() }
}

/// Nothing touches a disk unasked, and nothing is repaired.
pub fn still() -> WriterOptions {
    WriterOptions { flush_commits: 100_000, flush_age: NEVER, patrol_period: NEVER, ..WriterOptions::default() }
}

/// A few dozen rows make a large load, and the background is always at work.
pub fn tiny() -> WriterOptions {
    WriterOptions {
        small_load_bytes: 1500,
        buffer_bytes: 6000,
        segment: SegmentLimits { rows: 48, plain_bytes: 8000 },
        flush_commits: 4,
        flush_age: Duration::from_millis(30),
        longest_stall: Duration::from_millis(200),
        ..quiet()
    }
}

/// The catalog's disk, then one for each backend.
#[derive(Clone)]
pub struct Disks(pub Vec<Arc<FaultyFileSystem>>);

#[derive(Clone)]
pub struct Cluster {
    pub disks: Disks,
    pub options: WriterOptions,
    pub catalog: Arc<Catalog>,
    pub storages: Vec<Arc<Storage>>,
    pub writer: Arc<Writer>,
    pub switchboard: Arc<Switchboard>,
}

impl Disks {
    pub fn apart(backends: usize) -> Self {
        Self((0..=backends).map(|_| FaultyFileSystem::new()).collect())
    }

    pub fn shared() -> Self {
        Self(vec![FaultyFileSystem::new(); 2])
    }
}

impl Cluster {
    pub async fn new(table: NewTable, options: WriterOptions) -> Self {
        Self::on(Disks::apart(1), table, options).await
    }

    pub async fn on(disks: Disks, table: NewTable, options: WriterOptions) -> Self {
        let cluster = Self::open(disks, options).await.unwrap();
        cluster.catalog.alter(Ddl::CreateDatabase { name: "db".into() }).await.unwrap();
        cluster.catalog.alter(Ddl::CreateTable(table)).await.unwrap();
        cluster
    }

    pub async fn open(disks: Disks, options: WriterOptions) -> Result<Self> {
        let switchboard = Arc::<Switchboard>::default();
        let network = switchboard.connect(if disks.0.len() == 2 { node(0) } else { FIRST_FRONTEND }).await;
        let (catalog, writer) = nodes::frontend(&network, &disks.0[0], Origin::Found, options.clone()).await?;
        let mut cluster = Self { disks, options, catalog, storages: Vec::new(), writer, switchboard };
        let join = async {
            for backend in 0..cluster.disks.0.len() - 1 {
                cluster.start_backend(backend, None).await?;
            }
            Ok(())
        };
        match join.await {
            Ok(()) => Ok(cluster),
            Err(error) => {
                cluster.stop().await;
                Err(error)
            }
        }
    }

    pub fn network(&self, backend: usize) -> Arc<Network> {
        self.switchboard.find(node(backend)).unwrap()
    }

    /// Starts or restarts a backend. It keeps its zone unless one is given.
    pub async fn start_backend(&mut self, backend: usize, zone: Option<&str>) -> Result<()> {
        let network = match self.switchboard.find(node(backend)) {
            Some(network) => network,
            None => self.switchboard.connect(node(backend)).await,
        };
        let storage = nodes::backend(&network, &self.disks.0[backend + 1])?;
        self.storages.splice(backend..self.storages.len().min(backend + 1), [storage]);
        let mut info = self.catalog.current().backends.get(&node(backend)).cloned().unwrap_or_default();
        info.zone = zone.map_or(info.zone, str::to_owned);
        self.catalog.change_nodes(NodeChange::AddBackend(node(backend), info)).await
    }

    pub async fn add_backend(&mut self, zone: &str) -> usize {
        self.disks.0.push(FaultyFileSystem::new());
        self.start_backend(self.storages.len(), Some(zone)).await.unwrap();
        self.storages.len() - 1
    }

    /// Cuts a backend's power, and tells the catalog that it is dead.
    pub async fn kill_backend(&self, backend: usize) {
        self.switchboard.disconnect(node(backend));
        self.disks.0[backend + 1].crash(0);
        self.catalog.change_nodes(NodeChange::SetAlive(vec![(node(backend), false)])).await.unwrap();
    }

    pub async fn stop(&self) {
        self.writer.shutdown().await;
        self.catalog.shutdown().await;
        self.switchboard.disconnect_all();
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        *self = Self::open(self.disks.clone(), self.options.clone()).await.unwrap();
    }

    /// Cuts the power under whatever is running.
    pub async fn cut_power(&self, seed: u64) {
        self.disks.0.iter().for_each(|disk| disk.crash(seed));
        self.stop().await;
    }

    pub async fn crash(&mut self, seed: u64) {
        self.cut_power(seed).await;
        *self = Self::open(self.disks.clone(), self.options.clone()).await.unwrap();
    }

    pub fn table(&self) -> Arc<Table> {
        self.catalog.current().table("db", "t").unwrap().clone()
    }

    pub fn base(&self) -> Vec<SegmentMeta> {
        self.table().shards.iter().flat_map(|shard| shard.manifest.base.to_vec()).collect()
    }

    pub fn pending(&self) -> usize {
        self.table().shards.iter().map(|shard| shard.manifest.pending.len()).sum()
    }

    pub fn batch(&self, rows: &[Row]) -> RecordBatch {
        batch(&self.table().definition.schema, rows)
    }

    pub async fn begin(&self, options: LoadOptions) -> Result<Load> {
        Ok(self.writer.begin(&self.catalog.snapshot().await?, "db", "t", options).await?)
    }

    pub async fn load_with(&self, options: LoadOptions, rows: &[Row]) -> Result<()> {
        let mut load = self.begin(options).await?;
        load.write(self.batch(rows)).await?;
        load.commit().await
    }

    pub async fn load(&self, rows: &[Row]) -> Result<()> {
        self.load_with(LoadOptions::default(), rows).await
    }

    pub async fn delete_keys(&self, rows: &[Row]) {
        let mut load = self.begin(LoadOptions::default()).await.unwrap();
        load.delete_keys(self.batch(rows)).await.unwrap();
        load.commit().await.unwrap();
    }

    /// A load that deletes the rows that `doomed` picks, not yet committed.
    pub async fn delete_where(&self, label: Option<String>, doomed: impl Fn(&Row) -> bool) -> Result<Load> {
        let snapshot = self.catalog.snapshot().await?;
        let options = LoadOptions { label, reads_table: true, ..LoadOptions::default() };
        let mut load = self.writer.begin(&snapshot, "db", "t", options).await?;
        let rows = self.scan_any(&snapshot).await?.into_iter();
        load.delete_rows(rows.filter(|(_, row)| doomed(row)).map(|(address, _)| address).collect()).await?;
        Ok(load)
    }

    pub async fn compact(&self) {
        self.writer.compact(self.table().id).await.unwrap();
    }

    pub fn rows(&self) -> Vec<Row> {
        self.rows_at(&self.catalog.current(), 0).unwrap()
    }

    /// The rows hold now, after a restart, after a compaction and after a crash.
    pub async fn assert_lasting(&mut self, expected: &[Row]) {
        assert_eq!(self.rows(), expected);
        self.restart().await;
        assert_eq!(self.rows(), expected, "after a restart");
        self.compact().await;
        assert_eq!(self.rows(), expected, "after a compaction");
        self.crash(0).await;
        assert_eq!(self.rows(), expected, "after a crash");
    }

    pub fn rows_at(&self, snapshot: &Snapshot, backend: usize) -> Result<Vec<Row>> {
        Ok(sorted(self.scan(snapshot, backend)?.into_iter().map(|(_, row)| row).collect()))
    }

    pub async fn mend(&self, snapshot: &Snapshot, backend: usize) -> Result<()> {
        for shard in &snapshot.table("db", "t")?.shards {
            self.writer.mend(self.storages[backend].node(), shard, true).await?;
        }
        Ok(())
    }

    /// Reads from the first replica that can be brought up to date.
    pub async fn scan_any(&self, snapshot: &Snapshot) -> Result<Vec<(RowAddress, Row)>> {
        let mut outcome = self.scan(snapshot, 0);
        for backend in 0..self.storages.len() {
            if outcome.is_err() {
                outcome = self.mend(snapshot, backend).await.and_then(|()| self.scan(snapshot, backend));
            }
        }
        outcome
    }

    /// Also checks that each part is sorted and that each row is in the partition and bucket that a query would expect.
    pub fn scan(&self, snapshot: &Snapshot, backend: usize) -> Result<Vec<(RowAddress, Row)>> {
        self.scan_on(snapshot, |_| backend)
    }

    /// Reads each shard from the backend that `choose` picks.
    pub fn scan_on(&self, snapshot: &Snapshot, choose: impl Fn(&Shard) -> usize) -> Result<Vec<(RowAddress, Row)>> {
        let table = snapshot.table("db", "t")?;
        let (definition, schema) = (&table.definition, &table.definition.schema);
        let project = |row: &Row, ids: &[ColumnId]| -> Vec<Value> {
            ids.iter().map(|&id| row[schema.position_of(id)].clone()).collect()
        };
        let mut found = Vec::new();
        for (shard, bucket) in table.shards.iter().zip(0..) {
            for (part, place) in self.storages[choose(shard)].view(&shard.manifest, schema)?.parts.iter().zip(0..) {
                let columns = schema.columns.iter().map(|column| part.segment.read(column)).collect::<Result<_>>()?;
                let rows = rows_of(&RecordBatch::try_new(schema.arrow(), columns)?);
                assert!(rows.iter().map(|row| project(row, &schema.sort_key)).is_sorted(), "a part is not sorted");
                assert!(rows.len() <= self.options.segment.rows, "a part is too large");
                let partition = table.partitions.iter().find(|partition| partition.id == part.partition).unwrap();
                for (row, number) in rows.into_iter().zip(0..) {
                    assert!(partition.bounds.contains(&project(&row, definition.partitioning.columns())));
                    if let Distribution::Hash(columns) = &definition.distribution {
                        let hash = project(&row, columns).iter().fold(0, bucket_hash);
                        assert_eq!(hash % table.shards.len() as u64, bucket);
                    }
                    if !part.deleted.as_ref().is_some_and(|deleted| deleted.contains(number)) {
                        found.push((RowAddress { shard: shard.manifest.id, part: place, row: number }, row));
                    }
                }
            }
        }
        Ok(found)
    }

    /// Waits until every live backend holds nothing but what the catalog places on it.
    pub async fn assert_no_stray_files(&self) {
        eventually("only live files remain", async || {
            self.writer.remove_garbage().await.unwrap();
            let state = self.catalog.current();
            self.storages.iter().filter(|storage| state.is_live_backend(storage.node())).all(|storage| {
                let placed = state.buckets().filter(|(_, shard)| shard.replicas.contains(&storage.node()));
                let live: Vec<_> = placed.flat_map(|(_, shard)| shard.manifest.files()).collect();
                storage.list().iter().all(|file| live.contains(file))
            })
        })
        .await;
    }

    /// Waits until every shard has `replicas` healthy replicas, and checks that each of them gives `expected`.
    pub async fn assert_healthy(&self, replicas: usize, expected: &[Row]) {
        let is_healthy = |state: &Snapshot| {
            state.buckets().all(|(_, shard)| {
                let holds_all = |node| self.storages[index(node)].missing(shard.manifest.files().collect()).is_empty();
                shard.replicas.len() == replicas
                    && shard
                        .writers()
                        .all(|node| state.replica_state(shard, node) == ReplicaState::Ok && holds_all(node))
            })
        };
        let mut state = self.catalog.current();
        eventually("every replica is healthy", async || {
            state = self.catalog.current();
            is_healthy(&state)
        })
        .await;
        for place in 0..replicas {
            let rows = self.scan_on(&state, |shard| index(shard.replicas[place])).unwrap();
            assert_eq!(sorted(rows.into_iter().map(|(_, row)| row).collect()), expected);
        }
    }
}

pub fn node(backend: usize) -> NodeId {
    NodeId(backend as u64 + 1)
}

pub fn index(node: NodeId) -> usize {
    node.0 as usize - 1
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap_or_else(|_| panic!("timed out until {what}"));
}
