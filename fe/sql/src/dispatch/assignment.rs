//! Chooses the replica that reads each bucket.
//!
//! A large query is spread evenly, and the same way each time, so that each backend's cache holds its own share. Equal
//! buckets of different tables go to one backend where they can, which lets a join on them move nothing. Small queries
//! take turns among the replicas.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use staffa_catalog::CatalogState;
use staffa_catalog::state::{Shard, Table};
use staffa_common::ids::{NodeId, PartitionId, TableId};
use staffa_common::manifest::{ShardManifest, Step};
use staffa_common::{Error, ErrorKind, Result};
use staffa_exec::Reach;

/// What a query reads of one table.
pub struct Need<'a> {
    table: &'a Table,
    /// Each bucket, with about how many rows.
    buckets: BTreeMap<usize, u64>,
}

/// Deleted and replaced rows count too. Rows in the write log count for every partition.
pub fn stored_rows(manifest: &ShardManifest, is_read: impl Fn(PartitionId) -> bool) -> u64 {
    let steps = || manifest.pending.iter().flat_map(|commit| &commit.steps);
    let loaded = steps().filter_map(|step| if let Step::Segment(segment) = step { Some(segment) } else { None });
    let logged = steps().filter_map(|step| if let Step::LogBatch { rows, .. } = step { Some(*rows) } else { None });
    let segments = manifest.base.iter().chain(loaded).filter(|segment| is_read(segment.partition));
    segments.map(|segment| segment.rows).chain(logged).map(u64::from).sum()
}

impl<'a> Need<'a> {
    pub fn of(table: &'a Table, reaches: &[Reach]) -> Self {
        let mut buckets = BTreeMap::new();
        for (reach, &bucket) in reaches.iter().flat_map(|reach| reach.buckets.iter().map(move |own| (reach, own))) {
            *buckets.entry(bucket).or_default() +=
                stored_rows(&table.shards[bucket].manifest, |partition| reach.partitions.contains(&partition));
        }
        Self { table, buckets }
    }

    pub fn whole(table: &'a Table) -> Self {
        Self {
            table,
            buckets: table.shards.iter().map(|shard| stored_rows(&shard.manifest, |_| true)).enumerate().collect(),
        }
    }

    fn rows(&self) -> u64 {
        self.buckets.values().sum()
    }
}

pub struct Assignment {
    /// Never empty. A backend is known by its place here.
    pub nodes: Vec<NodeId>,
    /// The place that reads each bucket that is read.
    readers: BTreeMap<TableId, BTreeMap<usize, usize>>,
    /// By a table's number of buckets and one of them, the place that most tables have it on.
    usual: HashMap<(usize, usize), usize>,
}

impl Assignment {
    /// Prefers the replicas with the least `distrust`, and among those the current ones.
    pub fn choose(
        needs: &[Need],
        catalog: &CatalogState,
        own: NodeId,
        spread_from_rows: u64,
        distrust: impl Fn(NodeId) -> usize,
    ) -> Result<Self> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let in_turn = |nodes: &[NodeId]| nodes.get(TURN.fetch_add(1, Relaxed) % nodes.len().max(1)).copied();
        let best = |nodes: &mut dyn Iterator<Item = NodeId>, is_current: &dyn Fn(NodeId) -> bool| {
            let ranked: Vec<_> = nodes.map(|node| ((distrust(node), !is_current(node)), node)).collect();
            let least = ranked.iter().map(|(rank, _)| *rank).min();
            Vec::from_iter(ranked.into_iter().filter(|(rank, _)| Some(*rank) == least).map(|(_, node)| node))
        };
        let mut needs = Vec::from_iter(needs);
        needs.sort_by_key(|need| Reverse(need.rows()));
        let mut reads = Vec::new();
        for (need, (&bucket, &rows)) in needs.iter().flat_map(|need| need.buckets.iter().map(move |own| (need, own))) {
            let shard = &need.table.shards[bucket];
            let candidates = best(&mut shard.replicas.iter().copied(), &|node| shard.is_current(node));
            reads.push((need.table, bucket, rows, candidates));
        }
        let is_small = reads.len() <= 1 || needs.iter().map(|need| need.rows()).sum::<u64>() < spread_from_rows;
        let common = reads.iter().map(|(.., candidates)| candidates.clone()).reduce(|mut common, candidates| {
            common.retain(|node| candidates.contains(node));
            common
        });
        let common = common.unwrap_or_else(|| best(&mut catalog.backends.keys().copied(), &|_| true));
        // A frontend that shares its process with a backend saves the call.
        let only = is_small.then(|| common.contains(&own).then_some(own).or_else(|| in_turn(&common))).flatten();

        let readers = needs.iter().map(|need| (need.table.id, BTreeMap::new())).collect();
        let mut assignment = Self { nodes: Vec::from_iter(only), readers, usual: HashMap::new() };
        let mut loads: HashMap<NodeId, u64> = HashMap::new();
        for (table, bucket, rows, candidates) in reads {
            let usual = assignment.usual.get(&(table.shards.len(), bucket)).map(|&place| assignment.nodes[place]);
            let least_loaded = || candidates.iter().copied().min_by_key(|node| loads.get(node).copied());
            let node = only.or(usual.filter(|node| candidates.contains(node))).or_else(least_loaded);
            let node = node.ok_or_else(no_backend)?;
            *loads.entry(node).or_default() += rows + 1;
            assignment.add(table, bucket, node);
        }
        if assignment.nodes.is_empty() { Err(no_backend()) } else { Ok(assignment) }
    }

    fn add(&mut self, table: &Table, bucket: usize, node: NodeId) {
        let place = self.nodes.iter().position(|&known| known == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        });
        self.usual.entry((table.shards.len(), bucket)).or_insert(place);
        self.readers.entry(table.id).or_default().insert(bucket, place);
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableId> {
        self.readers.keys()
    }

    pub fn buckets(&self, table: TableId, place: usize) -> impl Iterator<Item = usize> {
        self.readers[&table].iter().filter(move |(_, own)| **own == place).map(|(&bucket, _)| bucket)
    }

    /// Whether any backend but the first reads the table.
    pub fn is_spread(&self, table: TableId) -> bool {
        self.readers[&table].values().any(|&place| place > 0)
    }

    /// The place of each bucket. One that is not read has no rows, so it may be said to be wherever suits.
    pub fn owners(&self, table: &Table) -> Vec<usize> {
        let (buckets, readers) = (table.shards.len(), &self.readers[&table.id]);
        let owner = |bucket| readers.get(&bucket).or(self.usual.get(&(buckets, bucket))).copied();
        (0..buckets).map(|bucket| owner(bucket).unwrap_or(bucket % self.nodes.len())).collect()
    }

    /// Each shard that is read, with its reader.
    pub fn shards<'a>(&'a self, catalog: &'a CatalogState) -> impl Iterator<Item = (NodeId, &'a Shard)> {
        self.readers.iter().flat_map(move |(table, readers)| {
            readers.iter().map(move |(&bucket, &place)| (self.nodes[place], &catalog.tables[table].shards[bucket]))
        })
    }
}

fn no_backend() -> Error {
    Error::new(ErrorKind::Unavailable, "no backend holds the table")
}
