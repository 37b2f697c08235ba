//! Changes to definitions.

use serde::{Deserialize, Serialize};
use staffa_common::ids::TableId;
use staffa_common::partition::PartitionBounds;
use staffa_common::password::PasswordHash;
use staffa_common::schema::TableSchema;

use crate::state::{TableDefinition, View};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewPartition {
    pub name: String,
    pub bounds: PartitionBounds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTable {
    pub database: String,
    pub name: String,
    pub definition: TableDefinition,
    /// Empty for an unpartitioned table, which gets one partition with its own name.
    pub partitions: Vec<NewPartition>,
    /// `None` lets the catalog choose.
    pub buckets: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ddl {
    CreateDatabase { name: String },
    DropDatabase { name: String },
    CreateTable(NewTable),
    DropTable { database: String, name: String },
    CreateView { database: String, name: String, view: View, replace: bool },
    DropView { database: String, name: String },
    Rename { database: String, from: String, to: String },
    /// Fails with a conflict unless `schema.version` is one past the table's.
    SetSchema { table: TableId, schema: TableSchema },
    AddPartitions { table: TableId, partitions: Vec<NewPartition> },
    DropPartition { table: TableId, name: String },
    /// `None` empties every partition.
    Truncate { table: TableId, partitions: Option<Vec<String>> },
    SetPassword { user: String, password: PasswordHash },
    /// `None` restores the default.
    SetGlobal { name: String, value: Option<String> },
}
