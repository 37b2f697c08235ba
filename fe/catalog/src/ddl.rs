//! Changes to definitions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staffa_common::ids::{TableId, ViewId};
use staffa_common::partition::{PartitionBounds, SliceUnit};
use staffa_common::password::PasswordHash;
use staffa_common::schema::TableSchema;
use staffa_common::text::{civil_from_days, days_from_civil};
use staffa_common::types::MICROS_PER_DAY;
use staffa_common::view::MaterializedView;

use crate::resource_groups::ResourceGroup;
use crate::state::{TableDefinition, View};

pub const MAX_BUCKETS: u32 = 1024;
pub const MAX_PARTITIONS: usize = 100_000;
/// Every flush of a table writes to each of its materialized views.
pub const MAX_VIEWS: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewPartition {
    pub name: String,
    pub bounds: PartitionBounds,
}

/// The name of the partition for a slice of time, whether a statement or a load makes it.
pub fn slice_name(start_micros: i64, unit: SliceUnit) -> String {
    let days = start_micros.div_euclid(MICROS_PER_DAY) as i32;
    let (year, month, day) = civil_from_days(days);
    match unit {
        SliceUnit::Hour => {
            let hour = start_micros.rem_euclid(MICROS_PER_DAY) / (MICROS_PER_DAY / 24);
            format!("p{year:04}{month:02}{day:02}{hour:02}")
        }
        SliceUnit::Day => format!("p{year:04}{month:02}{day:02}"),
        SliceUnit::Week => {
            let week = (days - days_from_civil(year, 1, 1).unwrap_or(days)) / 7 + 1;
            format!("p{year:04}_{week:02}")
        }
        SliceUnit::Month | SliceUnit::Quarter => format!("p{year:04}{month:02}"),
        SliceUnit::Year => format!("p{year:04}"),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTable {
    pub database: String,
    pub name: String,
    pub definition: TableDefinition,
    /// Empty for an unpartitioned table, which gets one partition with its own name.
    pub partitions: Vec<NewPartition>,
    /// `None` gives as many as its colocation group has, or else one for each live backend.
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
    /// Takes the count of replicas that the properties give, for the table and those colocated with it.
    SetReplicas {
        table: TableId,
        properties: Vec<(String, String)>,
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
    ChangeViews {
        database: String,
        table: TableId,
        change: ViewChange,
    },
    /// `None` is no group. Fails with a conflict unless the group is still `old`.
    SetResourceGroup {
        name: String,
        old: Option<Arc<ResourceGroup>>,
        new: Option<ResourceGroup>,
    },
}

/// A change to one table's materialized views. The leader then builds those that its shards lack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ViewChange {
    /// Adds all or none, and gives each its id. Fails with a conflict if the table's columns have changed.
    Add {
        schema_version: u32,
        views: Vec<MaterializedView>,
    },
    Drop(Vec<ViewId>),
    Rename(ViewId, String),
    /// Gives the view a new id, under which nothing is built yet.
    Renew(ViewId),
}
