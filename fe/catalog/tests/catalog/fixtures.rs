//! Small tables and requests, and two ways to run them: on a bare state and on a whole catalog.

use std::path::Path;
use std::sync::Arc;

use staffa_catalog::ddl::NewTable;
use staffa_catalog::nodes::{NodeChange, NodeInfo};
use staffa_catalog::state::{Table, TableDefinition};
use staffa_catalog::*;
use staffa_common::clock::ManualClock;
use staffa_common::fs::FileSystem;
use staffa_common::ids::{ColumnId, FileId, NodeId, TxnId};
use staffa_common::manifest::{SegmentMeta, Step};
use staffa_common::partition::{Distribution, Partitioning};
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_common::{DataType, ErrorKind, Result};
use staffa_rpc::{Network, Security};

pub const DIR: &str = "/catalog";
pub const CLUSTER: u128 = 7;
pub const FRONTEND: NodeId = NodeId(100);

pub fn new_table(name: &str, partitioning: Partitioning, buckets: Option<u32>) -> NewTable {
    let columns = vec![Column::new(ColumnId(0), "k", DataType::Int), Column::new(ColumnId(1), "v", DataType::Int)];
    let key = vec![ColumnId(0)];
    let schema =
        TableSchema { version: 0, columns, model: KeyModel::Duplicate, sort_key: key.clone(), key, sequence: None };
    let definition = TableDefinition {
        schema: Arc::new(schema),
        partitioning,
        distribution: Distribution::Random,
        comment: String::new(),
        properties: Vec::new(),
    };
    NewTable { database: "d".into(), name: name.into(), definition, partitions: Vec::new(), buckets }
}

pub fn file(txn: TxnId, sequence: u32) -> FileId {
    FileId { txn, sequence }
}

pub fn table(state: &CatalogState) -> Arc<Table> {
    state.table("d", "t").unwrap().clone()
}

/// Writes one log batch, `file(txn, 0)`, that every shard of `d.t` names.
pub fn load(state: &CatalogState, txn: TxnId, label: Option<&str>) -> CommitRequest {
    let table = table(state);
    let shards = table.shards.iter().map(|shard| ShardCommit {
        shard: shard.manifest.id,
        holders: shard.replicas.clone(),
        steps: vec![Step::LogBatch { batch: file(txn, 0), rows: 1, bytes: 1, partitions: Vec::new() }],
        headroom_at: None,
    });
    let change = TableCommit {
        table: table.id,
        schema_version: table.definition.schema.version,
        partitions: table.partitions.iter().map(|partition| partition.id).collect(),
        unchanged: Vec::new(),
        shards: shards.collect(),
        name: None,
    };
    CommitRequest { txn, database: state.databases["d"].id, label: label.map(Into::into), tables: vec![change] }
}

/// Settles all of one bucket of `d.t` into one segment, `file(txn, bucket)`.
pub fn flush(state: &CatalogState, txn: TxnId, bucket: usize) -> Rewrite {
    let table = table(state);
    let (shard, partition) = (&table.shards[bucket], table.partitions[0].id);
    Rewrite {
        txn,
        table: table.id,
        shard: shard.manifest.id,
        epoch: shard.manifest.epoch,
        upto: shard.manifest.version(),
        base: vec![BasePiece::New(SegmentMeta {
            file: file(txn, bucket as u32),
            partition,
            rows: 1,
            bytes: 1,
            plain_bytes: 1,
            delete_marks: None,
        })],
        holders: shard.replicas.clone(),
        views: Vec::new(),
        positional: true,
    }
}

/// The transactions in the first shard of `d.t` since its base.
pub fn pending(state: &CatalogState) -> Vec<TxnId> {
    table(state).shards[0].manifest.pending.iter().map(|commit| commit.txn).collect()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind == kind && error.message.contains(cause), "{error:?}");
}

pub fn run(state: &mut CatalogState, command: Command) -> Result<Reply> {
    state.begin_entry(0);
    state.apply(FRONTEND, command)
}

pub fn alter(state: &mut CatalogState, ddl: Ddl) -> Result<Reply> {
    run(state, Command::Alter(ddl))
}

/// Has one backend in each of `zones`, numbered from 0, the database `d` and the first transaction ids.
pub fn state_with(zones: &[&str]) -> CatalogState {
    let mut state = CatalogState::default();
    for (node, &zone) in (0..).zip(zones) {
        run(
            &mut state,
            Command::Nodes(NodeChange::AddBackend(NodeId(node), NodeInfo { zone: zone.into(), ..NodeInfo::default() })),
        )
        .unwrap();
    }
    alter(&mut state, Ddl::CreateDatabase { name: "d".into() }).unwrap();
    run(&mut state, Command::ReserveTxnIds).unwrap();
    state
}

pub async fn open(
    fs: Arc<dyn FileSystem>,
    clock: &Arc<ManualClock>,
    entries_per_checkpoint: u64,
) -> Result<Arc<Catalog>> {
    let options = CatalogOptions { entries_per_checkpoint, ..CatalogOptions::default() };
    Catalog::open(fs, Path::new(DIR), clock.clone(), network(FRONTEND), CLUSTER, Origin::Found, options).await
}

pub fn network(node: NodeId) -> Arc<Network> {
    Network::new(node, Some(CLUSTER), Security::default())
}

/// Makes `d.t` with two buckets, or whatever of that is still missing.
pub async fn set_up(catalog: &Catalog) -> Result<()> {
    catalog.change_nodes(NodeChange::AddBackend(NodeId(50), NodeInfo::default())).await?;
    if catalog.current().databases.is_empty() {
        catalog.alter(Ddl::CreateDatabase { name: "d".into() }).await?;
    }
    if catalog.current().tables.is_empty() {
        catalog.alter(Ddl::CreateTable(new_table("t", Partitioning::None, Some(2)))).await?;
    }
    Ok(())
}

pub async fn commit(catalog: &Catalog, label: Option<&str>) -> Result<TxnId> {
    let txn = catalog.new_txn_id().await?;
    let request = load(&catalog.current(), txn, label);
    catalog.commit(request).await.map(|()| txn)
}

pub async fn label(catalog: &Catalog, label: &str) -> Option<TxnId> {
    let database = catalog.current().databases["d"].id;
    catalog.label(database, label).await.unwrap()
}
