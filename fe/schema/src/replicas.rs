//! Where each shard's replicas are, and how they fare: `SHOW TABLET` and `information_schema.replicas`.
//!
//! What these call a tablet is a shard, since a bucket's partitions are placed together.

use staffa_catalog::placement::ReplicaState;
use staffa_catalog::state::Table;
use staffa_common::ids::ShardId;
use staffa_common::{Error, Result};

use crate::SystemContext;
use crate::information_schema::stored_tables;
use crate::relations::Sizes;
use crate::rows::{Row, row};
use staffa_parser::quote_name;

#[rustfmt::skip]
pub(crate) fn replicas(context: &SystemContext) -> Vec<Row> {
    let (catalog, mut rows) = (context.catalog, Vec::new());
    for (listed, table) in stored_tables(context) {
        for (bucket, shard) in table.shards.iter().enumerate() {
            let size = Sizes::of_shard(shard).total();
            rows.extend(shard.writers().map(|node| row![
                listed.database, listed.name, bucket, shard.manifest.id.0, node.0,
                catalog.backends.get(&node).map(|info| &info.zone), catalog.replica_state(shard, node).to_string(),
                shard.manifest.version().0, size.rows, size.bytes,
            ]));
        }
    }
    rows
}

#[rustfmt::skip]
pub(crate) fn tablets(table: &Table, context: &SystemContext) -> (&'static str, Vec<Row>) {
    let mut rows = Vec::new();
    for (bucket, shard) in table.shards.iter().enumerate() {
        let (manifest, size) = (&shard.manifest, Sizes::of_shard(shard).total());
        for node in shard.writers() {
            let state = match context.catalog.replica_state(shard, node) {
                ReplicaState::Ok => "NORMAL",
                ReplicaState::Behind | ReplicaState::Joining => "CLONE",
                ReplicaState::Leaving => "DECOMMISSION",
                ReplicaState::Dead => "DEAD",
            };
            rows.push(row![
                manifest.id.0, node.0, shard.is_current(node).then_some(manifest.version().0), size.bytes, size.rows,
                state, manifest.pending.len() + 1, bucket,
            ]);
        }
    }
    ("TabletId:int, BackendId:int, Version:int, DataSize:int, RowCount:int, State, VersionCount:int, Bucket:int", rows)
}

pub(crate) fn tablet(id: u64, context: &SystemContext) -> Result<(&'static str, Vec<Row>)> {
    let found = stored_tables(context).find_map(|(listed, table)| {
        let (bucket, database) = (table.bucket_of(ShardId(id)).ok()?, &context.catalog.databases[listed.database]);
        let detail = format!(
            "SHOW TABLET FROM {}.{} WHERE TabletId = {id}",
            quote_name(listed.database),
            quote_name(listed.name)
        );
        Some(row![listed.database, listed.name, database.id.0, table.id.0, bucket, detail])
    });
    let found = found.ok_or_else(|| Error::invalid(format!("Unknown tablet {id}")))?;
    Ok(("DbName, TableName, DbId:int, TableId:int, Bucket:int, DetailCmd", vec![found]))
}
