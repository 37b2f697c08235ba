//! Adds, drops and empties partitions. No two partitions of a table share a name, in any letter case, or a row.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use staffa_common::ids::{PartitionId, TableId};
use staffa_common::partition::{Partition, PartitionBounds, Partitioning};
use staffa_common::{Error, ErrorKind, Result, Value};

use crate::commit::conflict;
use crate::ddl::{MAX_PARTITIONS, NewPartition};
use crate::state::{CatalogState, Table};

impl CatalogState {
    pub(crate) fn add_partitions(&mut self, table: TableId, added: Vec<NewPartition>) -> Result<()> {
        let first_id = self.take_ids(added.len());
        let table = self.table_mut(table)?;
        let existing: HashMap<_, _> = table.partitions.iter().map(|old| (&old.bounds, &old.name)).collect();
        for new in &added {
            check_bounds(new, &table.definition.partitioning)?;
            if let Some(old) = existing.get(&new.bounds) {
                return Err(conflict(format!("partition '{old}' already has the bounds given for '{}'", new.name)));
            }
        }
        if table.partitions.len() + added.len() > MAX_PARTITIONS {
            let message = format!("a table may have at most {MAX_PARTITIONS} partitions");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        let partitions = Arc::make_mut(&mut table.partitions);
        for (id, NewPartition { name, bounds }) in (first_id..).map(PartitionId).zip(added) {
            table.partition_ids.insert(id);
            partitions.push(Partition { id, name, bounds });
        }
        partitions.sort_by(|left, right| lower_bound(left).cmp(&lower_bound(right)));
        check_distinct(partitions)
    }

    pub(crate) fn drop_partition(&mut self, id: TableId, name: String) -> Result<()> {
        let table = self.table_mut(id)?;
        if table.definition.partitioning == Partitioning::None {
            return Err(Error::invalid("the table is not partitioned, so its one partition cannot be dropped"));
        }
        let dropped = table.partitions_named(&[name])?;
        table.partition_ids.remove(&dropped[0]);
        Arc::make_mut(&mut table.partitions).retain(|partition| partition.id != dropped[0]);
        self.clear(id, dropped)
    }

    pub(crate) fn truncate(&mut self, id: TableId, names: Option<Vec<String>>) -> Result<()> {
        let table = self.table_by_id(id)?;
        let emptied = match names {
            Some(names) => table.partitions_named(&names)?,
            None => table.partition_ids.iter().copied().collect(),
        };
        self.clear(id, emptied)
    }
}

impl Table {
    /// The ids of the partitions with these names, in any letter case.
    pub fn partitions_named(&self, names: &[String]) -> Result<Vec<PartitionId>> {
        let ids: HashMap<_, _> = self.partitions.iter().map(|known| (known.name.to_lowercase(), known.id)).collect();
        let find = |name: &String| {
            ids.get(&name.to_lowercase()).copied().ok_or_else(|| Error::invalid(format!("Unknown partition '{name}'")))
        };
        names.iter().map(find).collect()
    }
}

fn check_bounds(partition: &NewPartition, partitioning: &Partitioning) -> Result<()> {
    let fits = |tuple: &Vec<Value>| tuple.len() == partitioning.columns().len();
    let fault = match (partitioning, &partition.bounds) {
        (Partitioning::None, PartitionBounds::All) => return Ok(()),
        (Partitioning::None, _) => "cannot be added, since the table is not partitioned",
        (Partitioning::Range { .. }, PartitionBounds::Range { lower: Some(lower), upper: Some(upper) })
            if lower >= upper =>
        {
            "is empty: its lower bound is not below its upper bound"
        }
        // A bound may stop short of the last column, and then sorts before every row that starts with it.
        (Partitioning::Range { columns, .. }, PartitionBounds::Range { lower, upper })
            if lower.iter().chain(upper).all(|bound| bound.len() <= columns.len()) =>
        {
            return Ok(());
        }
        (Partitioning::List { .. }, PartitionBounds::List(keys)) if !keys.is_empty() && keys.iter().all(fits) => {
            return Ok(());
        }
        _ => "has bounds that do not suit the table's partition columns",
    };
    Err(Error::invalid(format!("partition '{}' {fault}", partition.name)))
}

fn lower_bound(partition: &Partition) -> Option<&Vec<Value>> {
    match &partition.bounds {
        PartitionBounds::Range { lower, .. } => lower.as_ref(),
        _ => None,
    }
}

/// `partitions` must be in the order of their lower bounds.
fn check_distinct(partitions: &[Partition]) -> Result<()> {
    let overlap =
        |first: &str, second: &str| Err(Error::invalid(format!("partitions '{first}' and '{second}' overlap")));
    let mut names = HashSet::new();
    let mut listed_by = HashMap::new();
    for (place, partition) in partitions.iter().enumerate() {
        if !names.insert(partition.name.to_lowercase()) {
            return Err(Error::invalid(format!("Duplicate partition name '{}'", partition.name)));
        }
        match (&partition.bounds, partitions.get(place + 1)) {
            (PartitionBounds::List(keys), _) => {
                for key in keys {
                    if let Some(other) = listed_by.insert(key, partition).filter(|other| other.id != partition.id) {
                        return overlap(&other.name, &partition.name);
                    }
                }
            }
            (PartitionBounds::Range { upper, .. }, Some(next))
                if upper.as_ref().zip(lower_bound(next)).is_some_and(|(upper, lower)| upper <= lower) => {}
            (_, Some(next)) => return overlap(&partition.name, &next.name),
            (_, None) => {}
        }
    }
    Ok(())
}
