//! Sends each row to its partition and bucket.
//!
//! Rows are placed by the partitions' real bounds, the same ones that queries prune by. A row that none holds gets a
//! planned partition, which the catalog learns of only at commit: a load that fails earlier leaves none behind.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use parking_lot::Mutex;
use staffa_catalog::ddl::NewPartition;
use staffa_catalog::state::Table;
use staffa_common::ids::{ColumnId, PartitionId, TableId};
use staffa_common::partition::{Distribution, Partition, PartitionBounds, Partitioning};
use staffa_common::rows::hash_rows;
use staffa_common::schema::KeyModel;
use staffa_common::text::format_value;
use staffa_common::value::map_integers;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};

use crate::automatic::{list_name, slice_holding};

const MAX_NEW_PARTITIONS: usize = 4096;

/// A partition as one load knows it: its place among the table's partitions, followed by the planned ones.
pub(crate) type Slot = u32;
const NOWHERE: Slot = Slot::MAX;

pub(crate) struct Router {
    table: Arc<Table>,
    /// The partitions that the load was confined to.
    pub allowed: Option<Vec<PartitionId>>,
    planned: Vec<NewPartition>,
    slots: Arc<Slots>,
}

/// Ranges by their lower bound, or lists by each of their keys. An open lower bound is the empty key.
type Slots = BTreeMap<Vec<Value>, Slot>;

/// Each table's [`Slots`], so that a small load does not pay for the table's many partitions.
#[derive(Default)]
pub(crate) struct PartitionIndexes(Mutex<HashMap<TableId, IndexedPartitions>>);

type IndexedPartitions = (Weak<Vec<Partition>>, Arc<Slots>);

impl PartitionIndexes {
    fn of(&self, table: &Table) -> Arc<Slots> {
        let partitions = Arc::downgrade(&table.partitions);
        if let Some((_, slots)) = self.0.lock().get(&table.id).filter(|(indexed, _)| indexed.ptr_eq(&partitions)) {
            return slots.clone();
        }
        let slots = index(table, |_| true);
        let mut indexes = self.0.lock();
        indexes.retain(|_, (indexed, _)| indexed.strong_count() > 0);
        indexes.insert(table.id, (partitions, slots.clone()));
        slots
    }
}

impl Router {
    pub fn new(table: Arc<Table>, allowed: Option<&[String]>, indexes: &PartitionIndexes) -> Result<Self> {
        let allowed = allowed.map(|names| table.partitions_named(names)).transpose()?;
        let slots = match allowed.as_ref().map(|ids| ids.iter().collect::<HashSet<_>>()) {
            Some(allowed) => index(&table, |id| allowed.contains(&id)),
            None => indexes.of(&table),
        };
        Ok(Self { table, allowed, planned: Vec::new(), slots })
    }

    /// Each row's slot. Plans the automatic partitions that are missing.
    pub fn partitions(&mut self, rows: &RecordBatch) -> Result<Vec<Slot>> {
        let keys = self.columns(rows, self.table.definition.partitioning.columns());
        let mut slots = self.find_all(&keys, rows.num_rows())?;
        let Some(first) = slots.iter().position(|&slot| slot == NOWHERE) else { return Ok(slots) };
        if !self.is_automatic() {
            return Err(Error::new(ErrorKind::BadValue, self.refusal(&key_at(&keys, first))));
        }
        // Plans from a few rows at a time, since one new partition tends to take many.
        let mut sample = 16;
        while slots.contains(&NOWHERE) {
            let homeless = slots.iter().enumerate().filter(|(_, slot)| **slot == NOWHERE);
            let stride = homeless.clone().count().div_ceil(sample);
            for (row, _) in homeless.step_by(stride) {
                self.plan(key_at(&keys, row))?;
            }
            slots = self.find_all(&keys, rows.num_rows())?;
            sample *= 8;
        }
        Ok(slots)
    }

    /// Each row's bucket, or `None` if the table has one bucket or any will do.
    pub fn buckets(&self, rows: &RecordBatch) -> Option<Vec<u32>> {
        let count = self.table.shards.len() as u64;
        let definition = &self.table.definition;
        let columns = match &definition.distribution {
            _ if count == 1 => return None,
            Distribution::Hash(columns) => columns,
            Distribution::Random if definition.schema.model == KeyModel::Duplicate => return None,
            // Equal keys must meet in one shard.
            Distribution::Random => &definition.schema.key,
        };
        Some(hash_rows(0, &self.columns(rows, columns)).into_iter().map(|hash| (hash % count) as u32).collect())
    }

    pub fn misplaced(&self, rows: &RecordBatch) -> Result<Vec<(usize, String)>> {
        if self.is_automatic() || self.table.definition.partitioning == Partitioning::None {
            return Ok(Vec::new());
        }
        let keys = self.columns(rows, self.table.definition.partitioning.columns());
        let slots = self.find_all(&keys, rows.num_rows())?.into_iter().enumerate();
        Ok(slots
            .filter(|(_, slot)| *slot == NOWHERE)
            .map(|(row, _)| (row, self.refusal(&key_at(&keys, row))))
            .collect())
    }

    pub fn has_planned(&self) -> bool {
        !self.planned.is_empty()
    }

    /// The planned partitions that `current` still lacks, under names that it does not use.
    pub fn missing_from(&self, current: &Self) -> Vec<NewPartition> {
        let mut names: HashSet<_> = current.table.partitions.iter().map(|p| p.name.to_lowercase()).collect();
        let mut suffixes = HashMap::<&str, u32>::default();
        let missing = self.planned.iter().filter(|planned| current.slot_covering(&planned.bounds).is_none());
        let named = missing.map(|planned| {
            let mut name = planned.name.clone();
            while !names.insert(name.to_lowercase()) {
                let suffix = suffixes.entry(&planned.name).or_insert(1);
                *suffix += 1;
                name = format!("{}_{suffix}", planned.name);
            }
            NewPartition { name, bounds: planned.bounds.clone() }
        });
        named.collect()
    }

    /// The ids that the planned partitions have in `current`, which must lack none.
    pub fn planned_ids(&self, current: &Self) -> Vec<PartitionId> {
        let slot_of = |planned: &NewPartition| current.slot_covering(&planned.bounds).expect("none is missing");
        self.planned.iter().map(|planned| current.table.partitions[slot_of(planned) as usize].id).collect()
    }

    fn is_automatic(&self) -> bool {
        let partitioning = &self.table.definition.partitioning;
        self.allowed.is_none()
            && matches!(
                partitioning,
                Partitioning::Range { automatic: Some(_), .. } | Partitioning::List { automatic: true, .. }
            )
    }

    fn columns(&self, rows: &RecordBatch, ids: &[ColumnId]) -> Vec<ArrayRef> {
        ids.iter().map(|&id| rows.column(self.table.definition.schema.position_of(id)).clone()).collect()
    }

    fn key_types(&self) -> Vec<DataType> {
        let definition = &self.table.definition;
        definition.partitioning.columns().iter().map(|&id| definition.schema.column(id).data_type).collect()
    }

    fn bounds(&self, slot: Slot) -> &PartitionBounds {
        match self.table.partitions.get(slot as usize) {
            Some(partition) => &partition.bounds,
            None => &self.planned[slot as usize - self.table.partitions.len()].bounds,
        }
    }

    fn find(&self, key: &[Value]) -> Slot {
        let Some((start, &slot)) = self.slots.range::<[Value], _>((Unbounded, Included(key))).next_back() else {
            return NOWHERE;
        };
        let holds = match self.bounds(slot) {
            PartitionBounds::List(_) => start == key,
            bounds => bounds.contains(key),
        };
        if holds { slot } else { NOWHERE }
    }

    fn find_all(&self, keys: &[ArrayRef], rows: usize) -> Result<Vec<Slot>> {
        let is_range = matches!(self.table.definition.partitioning, Partitioning::Range { .. });
        match keys {
            [] => Ok(vec![self.find(&[]); rows]),
            [key] if is_range && rows > self.slots.len() && self.key_types()[0].integer_range().is_some() => {
                Ok(self.find_in_integer_ranges(key))
            }
            _ => {
                let fields = keys.iter().map(|key| SortField::new(key.data_type().clone())).collect();
                let encoded = RowConverter::new(fields)?.convert_columns(keys)?;
                let mut known = HashMap::default();
                let slot_of = |(row, key)| *known.entry(key).or_insert_with(|| self.find(&key_at(keys, row)));
                Ok(encoded.iter().enumerate().map(slot_of).collect())
            }
        }
    }

    fn find_in_integer_ranges(&self, key: &ArrayRef) -> Vec<Slot> {
        let mut ranges: Vec<(i128, i128, Slot)> = Vec::with_capacity(self.slots.len());
        for (lower, &slot) in self.slots.iter() {
            let first = lower.first().and_then(Value::as_int).unwrap_or(i128::MIN);
            let last = match self.bounds(slot) {
                PartitionBounds::Range { upper: Some(upper), .. } => {
                    upper.first().and_then(|end| end.as_int()?.checked_sub(1))
                }
                _ => Some(i128::MAX),
            };
            ranges.extend(last.map(|last| (first, last, slot)));
        }
        let mut slots = map_integers(key, |value| match ranges.get(ranges.partition_point(|range| range.1 < value)) {
            Some(&(first, _, slot)) if first <= value => slot,
            _ => NOWHERE,
        });
        if let Some(nulls) = key.nulls() {
            let slot = self.find(&[Value::Null]);
            (!nulls.inner()).set_indices().for_each(|row| slots[row] = slot);
        }
        slots
    }

    fn slot_covering(&self, wanted: &PartitionBounds) -> Option<Slot> {
        let (first, _) = index_entries(wanted, 0).pop()?;
        let slot = self.find(if first.is_empty() { &[Value::Null] } else { &first });
        let covers = slot != NOWHERE
            && match (self.bounds(slot), wanted) {
                (PartitionBounds::Range { upper: Some(end), .. }, PartitionBounds::Range { upper, .. }) => {
                    upper.as_ref().is_some_and(|upper| upper <= end)
                }
                _ => true,
            };
        covers.then_some(slot)
    }

    fn plan(&mut self, key: Vec<Value>) -> Result<()> {
        if self.find(&key) != NOWHERE {
            return Ok(());
        }
        if self.planned.len() == MAX_NEW_PARTITIONS {
            let message = format!("one load may create at most {MAX_NEW_PARTITIONS} partitions");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        let types = self.key_types();
        let partition = match (&self.table.definition.partitioning, key[0].as_int()) {
            (Partitioning::Range { automatic: Some(slice), .. }, Some(value)) => {
                let slice = slice_holding(value, types[0], *slice);
                NewPartition { name: slice.name, bounds: self.clip(&key, Some(slice.lower), slice.upper) }
            }
            (Partitioning::Range { .. }, _) => {
                let least = types[0].integer_range().map(|(least, _)| least);
                NewPartition { name: "p_null".into(), bounds: self.clip(&key, None, least) }
            }
            _ => NewPartition { name: list_name(&key, &types), bounds: PartitionBounds::List(vec![key]) },
        };
        Arc::make_mut(&mut self.slots)
            .extend(index_entries(&partition.bounds, (self.table.partitions.len() + self.planned.len()) as Slot));
        self.planned.push(partition);
        Ok(())
    }

    /// The part of a range that lies in the gap around `key`, since hand-written ranges may cut into a slice.
    fn clip(&self, key: &[Value], lower: Option<i128>, upper: Option<i128>) -> PartitionBounds {
        let tuple = |bound: Option<i128>| bound.map(|bound| vec![Value::Int(bound)]);
        let before = self.slots.range(..=key.to_vec()).next_back().and_then(|(_, &slot)| match self.bounds(slot) {
            PartitionBounds::Range { upper, .. } => upper.clone(),
            _ => None,
        });
        let after = self.slots.range(key.to_vec()..).next().map(|(lower, _)| lower.clone());
        PartitionBounds::Range { lower: tuple(lower).max(before), upper: tuple(upper).into_iter().chain(after).min() }
    }

    fn refusal(&self, key: &[Value]) -> String {
        let definition = &self.table.definition;
        let term = |(&id, value): (&ColumnId, &Value)| {
            let column = definition.schema.column(id);
            format!("{} = {}", column.name, format_value(value, column.data_type))
        };
        let terms: Vec<_> = definition.partitioning.columns().iter().zip(key).map(term).collect();
        let subject = if self.allowed.is_some() { "none of the named partitions" } else { "no partition" };
        format!("{subject} takes a row with {}", terms.join(", "))
    }
}

fn index(table: &Table, is_allowed: impl Fn(PartitionId) -> bool) -> Arc<Slots> {
    let partitions = table.partitions.iter().zip(0..).filter(|(partition, _)| is_allowed(partition.id));
    Arc::new(partitions.flat_map(|(partition, slot)| index_entries(&partition.bounds, slot)).collect())
}

fn index_entries(bounds: &PartitionBounds, slot: Slot) -> Vec<(Vec<Value>, Slot)> {
    match bounds {
        PartitionBounds::All => vec![(Vec::new(), slot)],
        PartitionBounds::Range { lower, .. } => vec![(lower.clone().unwrap_or_default(), slot)],
        PartitionBounds::List(keys) => keys.iter().map(|key| (key.clone(), slot)).collect(),
    }
}

fn key_at(keys: &[ArrayRef], row: usize) -> Vec<Value> {
    keys.iter().map(|key| Value::from_array(key, row)).collect()
}
