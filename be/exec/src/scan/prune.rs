//! Chooses the segments that a scan must look at: by partition, by bucket, then by each segment's bounds.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use staffa_common::ids::{ColumnId, PartitionId, ViewId};
use staffa_common::partition::{Distribution, PartitionBounds, buckets_of};
use staffa_common::schema::Column;
use staffa_common::{Result, Value};
use staffa_segment::BLOCK_ROWS;
use staffa_storage::{Part, ShardView, Storage};

use super::domain::Domain;
use super::{column_domains, with_domains};
use crate::execution::{Share, TableSnapshot};
use crate::plan::Scan;

/// A part of a shard's view, with what is needed to address its rows.
pub struct Candidate {
    pub bucket: usize,
    pub view: Arc<ShardView>,
    pub index: usize,
    pub share: Share,
}

/// How many of each were kept, and how many there are.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pruning {
    pub partitions: (usize, usize),
    pub tablets: (usize, usize),
    /// The blocks in the kept tablets.
    pub blocks: usize,
}

/// The tablets that a scan's filters leave. Finding them needs no storage.
pub struct Reach {
    pub partitions: HashSet<PartitionId>,
    /// In order.
    pub buckets: Vec<usize>,
    /// Whether the filters list the values of the bucket key.
    pub is_by_key: bool,
    /// The materialized view that is read in place of the table.
    pub view: Option<ViewId>,
}

impl Reach {
    pub fn of(scan: &Scan, slots: &SchemaRef, table: &TableSnapshot) -> Self {
        Self::within(&column_domains(scan, &with_domains(&scan.filters, slots)), scan, table)
    }

    fn within(domains: &[(&Column, Domain)], scan: &Scan, table: &TableSnapshot) -> Self {
        let domain_of = |id: ColumnId| domains.iter().find(|(column, _)| column.id == id).map(|(_, domain)| domain);
        let partition_domains: Vec<_> = table.partitioning.columns().iter().map(|&id| domain_of(id)).collect();
        let kept = table.partitions.iter().filter(|partition| may_hold(&partition.bounds, &partition_domains));
        let is_named = |id: &PartitionId| scan.partitions.as_ref().is_none_or(|only| only.contains(id));
        let partitions: HashSet<PartitionId> = kept.map(|partition| partition.id).filter(is_named).collect();
        let listed = if partitions.is_empty() { Some(Vec::new()) } else { buckets(table, domain_of) };
        Self {
            partitions,
            is_by_key: listed.is_some(),
            view: scan.view.as_ref().map(|view| view.id),
            buckets: listed.unwrap_or_else(|| (0..table.buckets).collect()),
        }
    }
}

pub fn prune(
    storage: &Storage,
    table: &TableSnapshot,
    scan: &Scan,
    domains: &[(&Column, Domain)],
) -> Result<(Vec<Candidate>, Pruning)> {
    let Reach { partitions, buckets, .. } = Reach::within(domains, scan, table);
    let mut pruning = Pruning {
        partitions: (partitions.len(), table.partitions.len()),
        tablets: (0, table.partitions.len() * table.buckets),
        blocks: 0,
    };
    let mut candidates = Vec::new();
    for &(bucket, share, ref shard) in table.shards.iter().filter(|(bucket, ..)| buckets.binary_search(bucket).is_ok())
    {
        // A shared bucket is counted once.
        let counts = usize::from(share.index == 0);
        pruning.tablets.0 += counts * partitions.len();
        let view = storage.rows(shard, &table.schema, scan.view.as_deref())?;
        // A view's parts mix partitions.
        let is_read = |part: &Part| scan.view.is_some() || partitions.contains(&part.partition);
        for (index, part) in view.parts.iter().enumerate().filter(|(_, part)| is_read(part)) {
            pruning.blocks += counts * (part.segment.rows() as usize).div_ceil(BLOCK_ROWS);
            let may_match = |(column, domain): &(&Column, Domain)| match part.segment.column(column.id) {
                Some(meta) => domain.overlaps(&meta.summary.min, &meta.summary.max),
                None => domain.overlaps(&column.backfill, &column.backfill),
            };
            if domains.iter().all(may_match) {
                candidates.push(Candidate { bucket, view: view.clone(), index, share });
            }
        }
    }
    Ok((candidates, pruning))
}

fn may_hold(bounds: &PartitionBounds, domains: &[Option<&Domain>]) -> bool {
    match (bounds, domains) {
        (PartitionBounds::Range { lower, upper }, [Some(domain), later @ ..]) => {
            let first = domain.first_from(lower.as_ref().and_then(|lower| lower.first()).unwrap_or(&Value::Null));
            // With more columns, a row can equal the upper bound in the first.
            let is_below = |first: &Value, upper: &Value| first < upper || (first == upper && !later.is_empty());
            first.is_some_and(|first| {
                upper.as_ref().and_then(|upper| upper.first()).is_none_or(|upper| is_below(first, upper))
            })
        }
        (PartitionBounds::List(keys), _) => keys.iter().any(|key| {
            key.iter().zip(domains).all(|(value, domain)| domain.is_none_or(|domain| domain.overlaps(value, value)))
        }),
        _ => true,
    }
}

/// The buckets to read, if the filters list the values of every bucket column.
fn buckets<'a>(table: &TableSnapshot, domain_of: impl Fn(ColumnId) -> Option<&'a Domain>) -> Option<Vec<usize>> {
    let Distribution::Hash(columns) = &table.distribution else { return None };
    let points: Vec<_> = columns.iter().map(|&column| domain_of(column)?.points()).collect();
    buckets_of(points.iter().map(Option::as_deref), table.buckets)
}
