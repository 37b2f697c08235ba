//! Places the shards of a new table, and forgets those of a dropped one.

use staffa_common::ids::{DatabaseId, NodeId, ShardId, TableId};
use staffa_common::partition::Distribution;
use staffa_common::{DataType, Error, ErrorKind, Result};

use super::plan::Spread;
use super::{Bucket, Shard};
use crate::ddl::MAX_BUCKETS;
use crate::state::{CatalogState, Table, TableDefinition};

/// A shard's replicas, and its next ones if it is moving.
type Layout = (Vec<NodeId>, Vec<NodeId>);

impl CatalogState {
    pub(crate) fn place_table(
        &mut self,
        table: TableId,
        database: DatabaseId,
        definition: &TableDefinition,
        buckets: Option<u32>,
    ) -> Result<imbl::Vector<Shard>> {
        let group = definition.colocation_group().map(|name| (database, name.to_owned()));
        if group.is_some() && definition.distribution == Distribution::Random {
            return Err(Error::invalid("a table with 'colocate_with' must be DISTRIBUTED BY HASH"));
        }
        let mut spread = Spread::new(self);
        if spread.candidates() == 0 {
            return Err(Error::new(ErrorKind::Unavailable, "no backend is alive to hold the table"));
        }
        let member = group.as_ref().and_then(|group| self.placement.groups.get(group)?.get_min());
        let layouts: Vec<Layout> = match member.map(|member| &self.tables[member]) {
            Some(member) => {
                check_colocation(member, definition, buckets)?;
                member.shards.iter().map(|shard| (shard.replicas.clone(), shard.next_replicas.clone())).collect()
            }
            None => {
                let buckets = checked_count(buckets.unwrap_or(MAX_BUCKETS.min(spread.candidates() as u32)))?;
                let wanted = definition.wanted_replicas()?;
                (0..buckets).map(|bucket| (spread.place(wanted, bucket), Vec::new())).collect()
            }
        };
        if let Some(group) = group {
            self.placement.groups.entry(group.clone()).or_default().insert(table);
            self.placement.group_of.insert(table, group);
        }
        self.placement.note_change(table, Some(self.version));
        let ids = (self.take_ids(layouts.len())..).map(ShardId);
        let shards: imbl::Vector<_> = ids.zip(layouts).map(|(id, (now, next))| Shard::empty(id, now, next)).collect();
        shards.iter().for_each(|shard| self.placement.recount(&[], shard.destination()));
        Ok(shards)
    }

    pub(crate) fn unplace_table(&mut self, table: &Table) {
        let placement = &mut self.placement;
        table.shards.iter().for_each(|shard| placement.recount(shard.destination(), &[]));
        placement.note_change(table.id, None);
        let Some(group) = placement.group_of.remove(&table.id) else { return };
        placement.groups[&group].remove(&table.id);
        match placement.groups[&group].get_min() {
            // A move may have been waiting for this table alone.
            Some(&member) => {
                (0..table.shards.len()).for_each(|index| self.finish_move_if_ready(Bucket { table: member, index }));
            }
            None => drop(placement.groups.remove(&group)),
        }
    }
}

fn checked_count(buckets: u32) -> Result<usize> {
    if !(1..=MAX_BUCKETS).contains(&buckets) {
        let kind = if buckets == 0 { ErrorKind::Invalid } else { ErrorKind::LimitExceeded };
        return Err(Error::new(kind, format!("a table has from 1 to {MAX_BUCKETS} buckets, not {buckets}")));
    }
    Ok(buckets as usize)
}

fn check_colocation(member: &Table, definition: &TableDefinition, buckets: Option<u32>) -> Result<()> {
    let (replicas, types) = (member.definition.wanted_replicas()?, bucket_types(&member.definition));
    let need = if buckets.is_some_and(|buckets| buckets as usize != member.shards.len()) {
        format!("{} buckets", member.shards.len())
    } else if definition.wanted_replicas()? != replicas {
        format!("{replicas} replicas")
    } else if bucket_types(definition) != types {
        format!("bucket columns of the types ({})", types.join(", "))
    } else {
        return Ok(());
    };
    let group = definition.colocation_group().unwrap_or_default();
    Err(Error::invalid(format!("the tables of colocation group '{group}' must have {need}")))
}

/// The length of text does not change its hash.
fn bucket_types(definition: &TableDefinition) -> Vec<String> {
    let Distribution::Hash(columns) = &definition.distribution else { return Vec::new() };
    let name = |data_type: DataType| if data_type.is_text() { "VARCHAR".to_owned() } else { data_type.to_string() };
    columns.iter().map(|&id| name(definition.schema.column(id).data_type)).collect()
}
