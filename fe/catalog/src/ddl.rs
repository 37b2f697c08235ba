//! Changes to definitions.

use serde::{Deserialize, Serialize};
use staffa_common::ids::TableId;
use staffa_common::partition::PartitionBounds;
use staffa_common::password::PasswordHash;
use staffa_common::schema::TableSchema;

use crate::state::{TableDefinition, View};

pub const MAX_BUCKETS: u32 = 1024;
pub const MAX_PARTITIONS: usize = 100_000;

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
    /// `None` gives one for each backend.
    pub buckets: Option<u32>,
}

/// A name that is taken gives `DatabaseExists` or `TableExists` (for a view too), and one that is missing gives
/// `UnknownDatabase` or `UnknownTable`. `IF [NOT] EXISTS` ignores those kinds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ddl {
    CreateDatabase {
        name: String,
    },
    /// Drops its tables and views too.
    DropDatabase {
        name: String,
    },
    CreateTable(NewTable),
    DropTable {
        database: String,
        name: String,
    },
    CreateView {
        database: String,
        name: String,
        view: View,
        replace: bool,
    },
    DropView {
        database: String,
        name: String,
    },
    Rename {
        database: String,
        from: String,
        to: String,
    },
    /// Fails with a conflict unless `schema.version` is one past the table's.
    /// Added columns take ids from the table's `next_column_id` upwards.
    SetSchema {
        table: TableId,
        schema: TableSchema,
    },
    /// Adds all or none. Fails with `Conflict` if the table has a partition with the very same bounds, so a load that
    /// lost a race can look again. Any other overlap, or a name that is taken, is `Invalid`.
    AddPartitions {
        table: TableId,
        partitions: Vec<NewPartition>,
    },
    DropPartition {
        table: TableId,
        name: String,
    },
    /// `None` empties every partition.
    Truncate {
        table: TableId,
        partitions: Option<Vec<String>>,
    },
    SetPassword {
        user: String,
        password: PasswordHash,
    },
    /// `None` restores the default.
    SetGlobal {
        name: String,
        value: Option<String>,
    },
}
