//! One version of the catalog. A clone shares all that did not change, so every query can hold its own.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use staffa_common::ids::{ColumnId, DatabaseId, JobId, NodeId, PartitionId, ShardId, TableId, TxnId, ViewId};
use staffa_common::partition::{Distribution, Partition, Partitioning};
use staffa_common::password::PasswordHash;
use staffa_common::schema::TableSchema;
use staffa_common::view::MaterializedView;
use staffa_common::{Error, ErrorKind, Result};

use crate::garbage::Garbage;
use crate::jobs::Job;
use crate::nodes::NodeInfo;
use crate::placement::Placement;
pub use crate::placement::Shard;
use crate::processes::{Process, Ticket};
use crate::resource_groups::ResourceGroup;
use crate::transactions::Transactions;
use crate::views::is_materialized;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CatalogState {
    /// Rises with each entry of commands that is applied.
    pub version: u64,
    /// Rises when a database, table, column, view or setting changes, but not with data or partitions.
    pub definitions_version: u64,
    pub databases: OrdMap<String, Database>,
    /// Includes the tables that are being filled and have no name yet.
    pub tables: OrdMap<TableId, Arc<Table>>,
    pub users: OrdMap<String, PasswordHash>,
    /// Values given by `SET GLOBAL`, as text, under lower-case names.
    pub globals: OrdMap<String, String>,
    pub resource_groups: OrdMap<String, Arc<ResourceGroup>>,
    pub jobs: OrdMap<JobId, Arc<Job>>,
    pub frontends: OrdMap<NodeId, NodeInfo>,
    pub backends: OrdMap<NodeId, NodeInfo>,
    pub placement: Placement,
    /// How often the cluster was recovered from a lost majority. A frontend with a lower count was left out of one.
    pub recoveries: u64,
    /// The frontends that were removed. None of them can join again.
    pub(crate) departed: OrdSet<NodeId>,
    pub(crate) processes: OrdMap<NodeId, Process>,
    /// Who wants each table to itself. The first in line has it.
    pub(crate) turns: OrdMap<TableId, Vec<Ticket>>,
    /// The latest time that a leader logged. It never falls.
    pub(crate) logged_micros: i64,
    /// The next id for a database, table, partition or shard.
    pub(crate) next_id: u64,
    pub(crate) transactions: Transactions,
    pub(crate) garbage: Garbage,
}

impl Default for CatalogState {
    /// A new cluster's catalog: no data, and the user `root` with no password.
    fn default() -> Self {
        Self {
            version: 0,
            definitions_version: 0,
            databases: OrdMap::new(),
            tables: OrdMap::new(),
            users: OrdMap::unit("root".to_owned(), PasswordHash::of(b"")),
            globals: OrdMap::new(),
            resource_groups: OrdMap::new(),
            jobs: OrdMap::new(),
            frontends: OrdMap::new(),
            backends: OrdMap::new(),
            placement: Placement::default(),
            recoveries: 0,
            departed: OrdSet::new(),
            processes: OrdMap::new(),
            turns: OrdMap::new(),
            logged_micros: 0,
            next_id: 1,
            transactions: Transactions::default(),
            garbage: Garbage::default(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Database {
    pub id: DatabaseId,
    /// Tables and views, by their case-sensitive names.
    pub relations: OrdMap<String, Relation>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Relation {
    Table(TableId),
    View(Arc<View>),
    /// This table's materialized view of the same name.
    Materialized(TableId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    /// The database in which the query's bare table names are looked up.
    pub default_database: Option<String>,
    /// The names that the query gave its columns when the view was made.
    pub query_columns: Vec<String>,
    /// As they were when the view was made.
    pub columns: Vec<staffa_common::schema::Column>,
    pub comment: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub definition: Arc<TableDefinition>,
    /// Range partitions are in rising order. No two overlap.
    pub partitions: Arc<Vec<Partition>>,
    /// One for each bucket, in bucket order. Their ids are consecutive.
    pub shards: imbl::Vector<Shard>,
    pub views: Arc<Vec<MaterializedView>>,
    pub created_micros: i64,
    /// How often every partition was emptied at once. A file loaded before that may be loaded again.
    pub times_emptied: u64,
    /// Above the id of every column that the table ever had. An added column's id may not be lower.
    pub next_column_id: ColumnId,
    /// The ids in `partitions`, so that a commit need not search them.
    pub(crate) partition_ids: OrdSet<PartitionId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ViewState<'a> {
    Building,
    Active,
    Failed(&'a str),
}

impl Table {
    pub fn view_state(&self, view: ViewId) -> ViewState<'_> {
        let stored = || self.shards.iter().map(|shard| shard.manifest.view(view));
        match stored().flatten().find_map(|stored| stored.failure.as_deref()) {
            Some(reason) => ViewState::Failed(reason),
            None if stored().all(|stored| stored.is_some()) => ViewState::Active,
            None => ViewState::Building,
        }
    }

    /// The shard's place in `shards`.
    pub fn bucket_of(&self, shard: ShardId) -> Result<usize> {
        let bucket = shard.0.checked_sub(self.shards[0].manifest.id.0).map(|bucket| bucket as usize);
        bucket
            .filter(|&bucket| bucket < self.shards.len())
            .ok_or_else(|| Error::new(ErrorKind::Conflict, format!("shard {shard} is not part of table {}", self.id)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableDefinition {
    pub schema: Arc<TableSchema>,
    pub partitioning: Partitioning,
    pub distribution: Distribution,
    pub comment: String,
    /// As the user wrote them, for `SHOW CREATE TABLE`.
    pub properties: Vec<(String, String)>,
}

impl CatalogState {
    pub fn database(&self, name: &str) -> Result<&Database> {
        self.databases
            .get(name)
            .ok_or_else(|| Error::new(ErrorKind::UnknownDatabase, format!("Unknown database '{name}'")))
    }

    pub fn relation(&self, database: &str, name: &str) -> Result<&Relation> {
        let relation = self.database(database)?.relations.get(name);
        relation.ok_or_else(|| Error::new(ErrorKind::UnknownTable, format!("Unknown table '{database}.{name}'")))
    }

    pub fn table(&self, database: &str, name: &str) -> Result<&Arc<Table>> {
        match self.relation(database, name)? {
            Relation::Table(id) => Ok(&self.tables[id]),
            Relation::View(_) => Err(Error::invalid(format!("'{database}.{name}' is a view, not a table"))),
            Relation::Materialized(_) => Err(is_materialized(database, name)),
        }
    }

    pub fn table_by_id(&self, id: TableId) -> Result<&Arc<Table>> {
        self.tables.get(&id).ok_or_else(|| Error::new(ErrorKind::UnknownTable, format!("table {id} has been dropped")))
    }

    /// Whether an entry has ruled that this transaction, unless it has committed, never will.
    pub fn is_fenced(&self, txn: TxnId) -> bool {
        self.transactions.is_fenced(txn)
    }

    /// Whether this transaction has committed, or never can.
    pub fn has_ended(&self, txn: TxnId) -> bool {
        self.transactions.has_ended(txn)
    }

    /// The frontend on which this transaction runs, if it still can.
    pub fn owner_of(&self, txn: TxnId) -> Option<NodeId> {
        self.transactions.owner(txn)
    }

    /// Rises whenever transactions are fenced.
    pub fn fences(&self) -> u64 {
        self.transactions.fences
    }

    /// Whether this transaction committed. This is remembered for at least three days.
    pub fn is_committed(&self, txn: TxnId) -> bool {
        self.transactions.is_committed(txn)
    }

    pub(crate) fn table_mut(&mut self, id: TableId) -> Result<&mut Table> {
        self.table_by_id(id)?;
        Ok(Arc::make_mut(&mut self.tables[&id]))
    }

    /// Takes `count` consecutive ids and returns the first.
    pub(crate) fn take_ids(&mut self, count: usize) -> u64 {
        let first = self.next_id;
        self.next_id += count as u64;
        first
    }
}
