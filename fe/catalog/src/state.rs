//! One version of the catalog. A clone shares all that did not change, so every query can hold its own.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use staffa_common::ids::{DatabaseId, NodeId, TableId};
use staffa_common::manifest::ShardManifest;
use staffa_common::partition::{Distribution, Partition, Partitioning};
use staffa_common::password::PasswordHash;
use staffa_common::schema::TableSchema;
use staffa_common::{Error, ErrorKind, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CatalogState {
    /// Rises when a database, table, column, view or setting changes, but not with data or partitions.
    pub definitions_version: u64,
    pub databases: OrdMap<String, Database>,
    pub tables: OrdMap<TableId, Arc<Table>>,
    pub users: OrdMap<String, PasswordHash>,
    /// Values given by `SET GLOBAL`, as text, under lower-case names.
    pub globals: OrdMap<String, String>,
    pub backends: OrdMap<NodeId, BackendInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackendInfo {
    pub zone: String,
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    /// The database in which the query's bare table names are looked up.
    pub default_database: Option<String>,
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
    /// One for each bucket, in bucket order.
    pub shards: imbl::Vector<Shard>,
    pub created_micros: i64,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shard {
    pub replicas: Vec<NodeId>,
    pub manifest: ShardManifest,
}

impl CatalogState {
    pub fn database(&self, name: &str) -> Result<&Database> {
        self.databases.get(name).ok_or_else(|| Error::new(ErrorKind::UnknownDatabase, format!("Unknown database '{name}'")))
    }

    pub fn relation(&self, database: &str, name: &str) -> Result<&Relation> {
        let relation = self.database(database)?.relations.get(name);
        relation.ok_or_else(|| Error::new(ErrorKind::UnknownTable, format!("Unknown table '{database}.{name}'")))
    }

    pub fn table(&self, database: &str, name: &str) -> Result<&Arc<Table>> {
        match self.relation(database, name)? {
            Relation::Table(id) => Ok(&self.tables[id]),
            Relation::View(_) => Err(Error::invalid(format!("'{database}.{name}' is a view, not a table"))),
        }
    }
}
