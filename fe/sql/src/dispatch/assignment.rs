//! Chooses the replica that reads each bucket.
//!
//! A large query is spread evenly, and the same way each time, so that each backend's cache holds its own share. Equal
//! buckets of different tables go to one backend where they can, which lets a join on them move nothing. Small queries
//! take turns among the replicas. A large table with few buckets, as one from before the cluster grew, has each read
//! by several replicas at once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use staffa_catalog::CatalogState;
use staffa_catalog::state::{Shard, Table};
use staffa_common::ids::{NodeId, TableId};
use staffa_common::{Error, ErrorKind, Result};
use staffa_exec::{Reach, Share};

use crate::sizes::{rows_in_view, stored_rows};

/// What a query reads of one table.
pub struct Need<'a> {
    table: &'a Table,
    /// Each bucket, with about how many rows.
    buckets: BTreeMap<usize, u64>,
    /// Whether replicas may share a bucket. A lookup by the bucket key stays one call.
    pub may_share: bool,
}

impl<'a> Need<'a> {
    pub fn of(table: &'a Table, reaches: &[Reach]) -> Self {
        let mut buckets = BTreeMap::new();
        for (reach, &bucket) in reaches.iter().flat_map(|reach| reach.buckets.iter().map(move |own| (reach, own))) {
            let manifest = &table.shards[bucket].manifest;
            let of_table = || stored_rows(manifest, |partition| reach.partitions.contains(&partition));
            *buckets.entry(bucket).or_default() +=
                reach.view.map_or_else(of_table, |view| rows_in_view(manifest, view));
        }
        // Replicas divide a view's rows into different parts.
        let is_alike = reaches.iter().all(|reach| reach.view.is_none());
        Self { table, buckets, may_share: is_alike && reaches.iter().any(|reach| !reach.is_by_key) }
    }

    pub fn whole(table: &'a Table) -> Self {
        let buckets = table.shards.iter().map(|shard| stored_rows(&shard.manifest, |_| true)).enumerate().collect();
        Self { table, buckets, may_share: false }
    }

    fn rows(&self) -> u64 {
        self.buckets.values().sum()
    }
}

pub struct Assignment {
    /// Never empty. A backend is known by its place here.
    pub nodes: Vec<NodeId>,
    /// The places that read each bucket that is read.
    readers: BTreeMap<TableId, BTreeMap<usize, Vec<usize>>>,
    /// By a table's number of buckets and one of them, the place that the largest such table has it on.
    usual: HashMap<(usize, usize), usize>,
}

/// One bucket, and the replicas that are fittest to read it.
struct Read<'a> {
    table: &'a Table,
    bucket: usize,
    rows: u64,
    candidates: Vec<NodeId>,
    /// How many of them should.
    readers: usize,
}

/// Those of `nodes` with the least rank.
fn fittest<Rank: Ord>(nodes: impl Iterator<Item = NodeId>, rank: impl Fn(NodeId) -> Rank) -> Vec<NodeId> {
    let mut ranked: Vec<_> = nodes.map(|node| (rank(node), node)).collect();
    ranked.sort_by(|left, right| left.0.cmp(&right.0));
    ranked.iter().take_while(|(own, _)| *own == ranked[0].0).map(|(_, node)| *node).collect()
}

impl<'a> Need<'a> {
    fn reads(&self, spread_from_rows: u64, distrust: impl Fn(NodeId) -> usize) -> Vec<Read<'a>> {
        let read = |(&bucket, &rows): (&usize, &u64)| {
            let shard: &Shard = &self.table.shards[bucket];
            let candidates = fittest(shard.replicas.iter().copied(), |node| (distrust(node), !shard.is_current(node)));
            Read { table: self.table, bucket, rows, candidates, readers: 1 }
        };
        let mut reads: Vec<_> = self.buckets.iter().map(read).collect();
        if self.may_share && self.rows() >= spread_from_rows {
            let backends = reads.iter().flat_map(|read| &read.candidates).collect::<HashSet<_>>().len();
            reads.iter_mut().for_each(|read| read.readers = (backends / self.buckets.len()).max(1));
        }
        reads
    }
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
        let mut needs = Vec::from_iter(needs);
        needs.sort_by_key(|need| Reverse(need.rows()));
        let reads: Vec<_> = needs.iter().flat_map(|need| need.reads(spread_from_rows, &distrust)).collect();
        let is_small = reads.iter().map(|read| read.readers).sum::<usize>() <= 1
            || needs.iter().map(|need| need.rows()).sum::<u64>() < spread_from_rows;
        let mut common = reads
            .first()
            .map_or_else(|| fittest(catalog.backends.keys().copied(), &distrust), |read| read.candidates.clone());
        common.retain(|node| is_small && reads.iter().all(|read| read.candidates.contains(node)));
        // A frontend that shares its process with a backend saves the call.
        let only = common.contains(&own).then_some(own).or_else(|| in_turn(&common));

        let readers = needs.iter().map(|need| (need.table.id, BTreeMap::new())).collect();
        let mut assignment = Self { nodes: Vec::from_iter(only), readers, usual: HashMap::new() };
        let mut loads: HashMap<NodeId, u64> = HashMap::new();
        for Read { table, bucket, rows, mut candidates, readers } in reads {
            let usual = assignment.usual.get(&(table.shards.len(), bucket)).map(|&place| assignment.nodes[place]);
            candidates.sort_by_key(|&node| (Some(node) != only.or(usual), loads.get(&node).copied()));
            candidates.truncate(readers);
            candidates.first().ok_or_else(no_backend)?;
            for &node in &candidates {
                *loads.entry(node).or_default() += rows / candidates.len() as u64 + 1;
                assignment.add(table, bucket, node);
            }
        }
        if assignment.nodes.is_empty() { Err(no_backend()) } else { Ok(assignment) }
    }

    fn add(&mut self, table: &Table, bucket: usize, node: NodeId) {
        let place = self.nodes.iter().position(|&known| known == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        });
        self.usual.entry((table.shards.len(), bucket)).or_insert(place);
        self.readers.entry(table.id).or_default().entry(bucket).or_default().push(place);
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableId> {
        self.readers.keys()
    }

    /// The buckets that one backend reads, each with its share.
    pub fn buckets(&self, table: TableId, place: usize) -> impl Iterator<Item = (usize, Share)> {
        self.readers[&table].iter().filter_map(move |(&bucket, places)| {
            Some((bucket, Share { index: places.iter().position(|&own| own == place)?, of: places.len() }))
        })
    }

    /// Whether any backend but the first reads the table.
    pub fn is_spread(&self, table: TableId) -> bool {
        self.readers[&table].values().flatten().any(|&place| place > 0)
    }

    /// The place of each bucket, unless some are shared. One that is not read has no rows, so it may be said to be
    /// wherever suits.
    pub fn owners(&self, table: &Table) -> Option<Vec<usize>> {
        let (buckets, readers) = (table.shards.len(), &self.readers[&table.id]);
        let owner = |bucket| match readers.get(&bucket) {
            Some(places) => (places.len() == 1).then(|| places[0]),
            None => Some(self.usual.get(&(buckets, bucket)).copied().unwrap_or(bucket % self.nodes.len())),
        };
        (0..buckets).map(owner).collect()
    }

    /// Each shard that is read, with each of its readers.
    pub fn shards<'a>(&'a self, catalog: &'a CatalogState) -> impl Iterator<Item = (NodeId, &'a Shard)> {
        let buckets = self.readers.iter().flat_map(|(table, readers)| readers.iter().map(move |own| (table, own)));
        buckets.flat_map(move |(table, (&bucket, places))| {
            places.iter().map(move |&place| (self.nodes[place], &catalog.tables[table].shards[bucket]))
        })
    }
}

pub fn in_turn(nodes: &[NodeId]) -> Option<NodeId> {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    nodes.get(TURN.fetch_add(1, Relaxed) % nodes.len().max(1)).copied()
}

fn no_backend() -> Error {
    Error::new(ErrorKind::Unavailable, "no backend holds the table")
}
