//! Where replicas go, on the catalog's state alone.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use staffa_catalog::ddl::NewTable;
use staffa_catalog::nodes::{NodeChange, NodeInfo};
use staffa_catalog::placement::{Bucket, Move, PlacementChange, Shard};
use staffa_catalog::{CatalogState, Command, CommitRequest, Ddl, Reply, ShardCommit, TableCommit};
use staffa_common::ids::{FileId, NodeId, TxnId, Version};
use staffa_common::manifest::Step;
use staffa_common::partition::{Distribution, Partitioning};
use staffa_common::schema::KeyModel;
use staffa_common::{DataType, ErrorKind, Result};

use crate::tables::{pairs, partitioned, schema, table, with};

struct State(CatalogState);

impl State {
    /// One backend in each of the zones, numbered from 1.
    fn new(zones: &str) -> Self {
        let mut state = Self(CatalogState::default());
        state.run(Command::Alter(Ddl::CreateDatabase { name: "db".into() })).unwrap();
        zones.chars().zip(1..).for_each(|(zone, node)| state.join(node, zone));
        state
    }

    fn run(&mut self, command: Command) -> Result<Reply> {
        self.0.begin_entry(0);
        self.0.apply(NodeId(100), command)
    }

    fn place(&mut self, change: PlacementChange) {
        self.run(Command::Placement(change)).unwrap();
    }

    fn join(&mut self, node: u64, zone: char) {
        let info = NodeInfo { zone: zone.into(), ..NodeInfo::default() };
        self.run(Command::Nodes(NodeChange::AddBackend(NodeId(node), info))).unwrap();
    }

    fn create(&mut self, name: &str, buckets: Option<u32>, properties: &[(&str, &str)]) -> Result<Reply> {
        let new = NewTable { name: name.into(), buckets, ..with(table(pairs(KeyModel::Unique), 1), properties) };
        self.run(Command::Alter(Ddl::CreateTable(new)))
    }

    fn replicas(&self, name: &str) -> Vec<Vec<NodeId>> {
        self.0.table("db", name).unwrap().shards.iter().map(|shard| shard.replicas.clone()).collect()
    }

    fn first(&self, name: &str) -> (Bucket, Shard) {
        self.0.table("db", name).unwrap().buckets().map(|(bucket, shard)| (bucket, shard.clone())).next().unwrap()
    }

    fn commit(&mut self, bucket: Bucket, holders: &[NodeId], headroom_at: Option<Version>) -> Result<Reply> {
        let Reply::TxnIds(ids) = self.run(Command::ReserveTxnIds)? else { panic!("no ids") };
        let (txn, shard) = (TxnId(ids.start), self.0.shard(bucket).unwrap().manifest.id);
        let steps = vec![Step::LogBatch { batch: FileId { txn, sequence: 0 }, rows: 0, bytes: 0, partitions: vec![] }];
        let shards = vec![ShardCommit { shard, holders: holders.to_vec(), steps, headroom_at }];
        let (partitions, unchanged) = Default::default();
        let tables =
            vec![TableCommit { table: bucket.table, schema_version: 0, partitions, unchanged, shards, name: None }];
        self.run(Command::Commit(CommitRequest { txn, database: self.0.databases["db"].id, label: None, tables }))
    }

    fn set_alive(&mut self, node: NodeId, is_alive: bool) {
        self.run(Command::Nodes(NodeChange::SetAlive(vec![(node, is_alive)]))).unwrap();
    }

    fn fill(&mut self, bucket: Bucket, node: NodeId) {
        self.place(PlacementChange::CaughtUp { bucket, node, version: self.0.version });
    }

    /// A table of one shard, with a file on every replica.
    fn loaded(&mut self, name: &str, replicas: &str) -> Bucket {
        self.create(name, Some(1), &[("replication_num", replicas)]).unwrap();
        let (bucket, shard) = self.first(name);
        self.commit(bucket, &shard.replicas, None).unwrap();
        bucket
    }

    /// Makes every planned move. Returns how many there were.
    fn settle(&mut self, lost: &BTreeSet<NodeId>) -> usize {
        let mut moved = 0;
        for _ in 0..1000 {
            let moves = self.0.plan_moves(lost, 7);
            if moves.is_empty() {
                return moved;
            }
            moved += moves.len();
            self.place(PlacementChange::Move(moves));
        }
        panic!("the moves never end");
    }
}

/// The most replicas on one of `backends`, less the fewest.
fn unevenness<'a>(
    replicas: impl IntoIterator<Item = &'a Vec<NodeId>>,
    backends: impl Iterator<Item = NodeId>,
) -> usize {
    let mut counts: BTreeMap<_, _> = backends.map(|node| (node, 0)).collect();
    replicas.into_iter().flatten().for_each(|node| *counts.get_mut(node).unwrap() += 1);
    counts.values().max().unwrap() - counts.values().min().unwrap()
}

#[test]
fn a_table_gets_the_replicas_that_it_wants_and_the_cluster_allows() {
    let mut empty = State::new("");
    assert!(empty.create("t", None, &[]).unwrap_err().message.contains("no backend is alive"));
    let mut state = State::new("aaaa");
    let allocation = ("replication_allocation", "tag.location.default: 2");
    let cases =
        [(vec![], 3), (vec![("replication_num", "1")], 1), (vec![allocation], 2), (vec![("Replication_Num", "9")], 4)];
    for (properties, count) in cases {
        state.create(&format!("t{count}"), None, &properties).unwrap();
        let replicas = state.replicas(&format!("t{count}"));
        assert!(replicas.len() == 4 && replicas.iter().all(|replicas| replicas.len() == count));
        assert_eq!(unevenness(&replicas, (1..=4).map(NodeId)), 0);
    }
    for (properties, fault) in [
        (vec![("replication_num", "0")], "needs a count"),
        (vec![("replication_num", "three")], "needs a count"),
        (vec![("replication_allocation", "tag.location.east: 1")], "not supported"),
        (vec![allocation, ("replication_num", "3")], "asks for 2"),
    ] {
        assert!(state.create("bad", None, &properties).unwrap_err().message.contains(fault), "{properties:?}");
    }
    for count in [3, 2] {
        let properties = vec![("replication_num".into(), count.to_string())];
        state.run(Command::Alter(Ddl::SetReplicas { table: state.first("t1").0.table, properties })).unwrap();
        state.settle(&BTreeSet::new());
        assert!(state.replicas("t1").iter().all(|replicas| replicas.len() == count));
    }
}

#[test]
fn a_colocated_table_must_match_its_group() {
    let (mut state, group) = (State::new("abcd"), ("colocate_with", "g"));
    state.create("t", Some(5), &[group]).unwrap();
    state.create("u", None, &[group]).unwrap();
    assert_eq!(state.replicas("t"), state.replicas("u"));
    let other = |table| Command::Alter(Ddl::CreateTable(NewTable { name: "v".into(), ..with(table, &[group]) }));
    let random = partitioned(pairs(KeyModel::Duplicate), Partitioning::None, Vec::new(), Distribution::Random, 5);
    for (outcome, fault) in [
        (state.create("v", Some(4), &[group]), "5 buckets"),
        (state.create("v", None, &[group, ("replication_num", "1")]), "3 replicas"),
        (state.run(other(table(schema(KeyModel::Unique, 1, &[DataType::Int]), 5))), "types (BIGINT)"),
        (state.run(other(random)), "BY HASH"),
    ] {
        assert!(outcome.as_ref().unwrap_err().message.contains(fault), "{outcome:?}");
    }
    for name in ["t", "u"] {
        state.run(Command::Alter(Ddl::DropTable { database: "db".into(), name: name.into() })).unwrap();
    }
    assert!(state.0.placement.replica_counts.is_empty());
    state.create("v", Some(4), &[group]).unwrap();
}

#[test]
fn any_history_of_backends_ends_even_and_spread_over_zones() {
    for seed in 0..30 {
        let mut random = StdRng::seed_from_u64(seed);
        let zones = ["a", "abc"][seed as usize % 2];
        let (mut state, mut lost) = (State::new(zones), BTreeSet::new());
        let names = ["t", "u", "v", "w"];
        for (name, group) in names.into_iter().zip(["g", "g", "", ""]) {
            state.create(name, (name != "u").then(|| random.random_range(1..20)), &[("colocate_with", group)]).unwrap();
        }
        // The first backend of each zone stays.
        let mut live: BTreeMap<_, _> = (1..).map(NodeId).zip(zones.chars()).collect();
        for next in 10..20 {
            let leaver = live.keys().copied().filter(|node| node.0 >= 10).choose(&mut random);
            match leaver.filter(|_| live.len() > 3 && random.random_ratio(1, 3)) {
                Some(node) if random.random() => {
                    state.run(Command::Nodes(NodeChange::SetDecommissioning(vec![node], true))).unwrap();
                    live.remove(&node);
                }
                Some(node) => {
                    state.run(Command::Nodes(NodeChange::SetAlive(vec![(node, false)]))).unwrap();
                    lost.insert(node);
                    live.remove(&node);
                }
                None => {
                    let zone = zones.chars().choose(&mut random).unwrap();
                    state.join(next, zone);
                    live.insert(NodeId(next), zone);
                }
            }
            state.settle(&lost);
            assert_eq!(state.replicas("t"), state.replicas("u"), "seed {seed}");
            for replicas in names.map(|name| state.replicas(name)) {
                for shard in &replicas {
                    let spread: BTreeSet<_> = shard.iter().map(|node| live[node]).collect();
                    assert_eq!((shard.len(), spread.len()), (live.len().min(3), zones.len()), "seed {seed}");
                }
                for zone in zones.chars() {
                    let in_zone =
                        |shard: &Vec<NodeId>| shard.iter().copied().filter(|node| live[node] == zone).collect();
                    let backends = live.keys().copied().filter(|node| live[node] == zone);
                    assert!(
                        unevenness(&replicas.iter().map(in_zone).collect::<Vec<_>>(), backends) <= 1,
                        "seed {seed}"
                    );
                }
            }
        }
    }
}

#[test]
fn small_tables_spread_too_and_a_new_backend_takes_only_its_share() {
    let mut state = State::new("aaaaa");
    (0..20).for_each(|table| _ = state.create(&table.to_string(), Some(1), &[]).unwrap());
    assert_eq!(state.settle(&BTreeSet::new()), 0);
    state.join(6, 'a');
    assert_eq!(state.settle(&BTreeSet::new()), 10);
    assert!(state.0.placement.replica_counts.values().all(|&count| count == 10));
}

#[test]
fn a_move_ends_only_when_the_new_replicas_hold_every_write() {
    let [a, b, c, d] = [1, 2, 3, 4].map(NodeId);
    let mut state = State::new("aaa");
    ["t", "u"].iter().for_each(|name| _ = state.create(name, Some(1), &[("colocate_with", "g")]).unwrap());
    state.join(4, 'a');
    let (bucket, other) = (state.first("t").0, state.first("u").0);
    let catch_up =
        |state: &mut State, bucket, node, version| state.place(PlacementChange::CaughtUp { bucket, node, version });
    state.commit(bucket, &[a, b], None).unwrap();
    state.commit(other, &[a, b, c], None).unwrap();
    assert_eq!([a, b, c].map(|node| state.first("t").1.is_current(node)), [true, true, false]);
    state.place(PlacementChange::Move(vec![Move { bucket, replicas: vec![d, b, c] }]));

    // A write that is missed during a fill keeps the joiner behind. It never counts towards a majority.
    let filled_to = state.0.version;
    assert_eq!(state.commit(bucket, &[a, d], None).unwrap_err().kind, ErrorKind::Conflict);
    state.commit(bucket, &[a, c], None).unwrap();
    catch_up(&mut state, bucket, d, filled_to);
    assert!(state.first("t").1.lagging().any(|node| node == d));
    for (bucket, node) in [(bucket, d), (bucket, b), (other, d)] {
        assert_eq!([state.replicas("t"), state.replicas("u")], [[[a, b, c]]; 2]);
        let version = state.0.version;
        catch_up(&mut state, bucket, node, version);
    }
    assert_eq!([state.replicas("t"), state.replicas("u")], [[[d, b, c]]; 2]);
    assert_eq!(state.commit(bucket, &[a, b], None).unwrap_err().kind, ErrorKind::Conflict);

    // Only `d` has this write and all before it.
    state.commit(bucket, &[d, c], None).unwrap();
    assert!(state.run(Command::Placement(PlacementChange::Evict(d))).unwrap_err().message.ends_with("db.t"));
    state.place(PlacementChange::Evict(b));
    assert_eq!(state.replicas("u"), [[d, c]]);
}

#[test]
fn room_for_sums_lasts_for_only_so_many_commits() {
    let mut state = State::new("a");
    state.create("t", None, &[]).unwrap();
    let (bucket, before) = (state.first("t").0, state.0.version);
    assert_eq!(state.0.tables_changed_after(before).count(), 0);
    let taken = (0..2000).take_while(|_| state.commit(bucket, &[NodeId(1)], Some(Version(0))).is_ok()).count();
    assert_eq!((taken, state.0.tables_changed_after(before).count()), (1024, 1));
}

#[test]
fn shards_with_no_source_do_not_hold_up_the_repair_of_others() {
    let mut state = State::new("a");
    (0..20).for_each(|table| _ = state.loaded(&table.to_string(), "1"));
    state.join(2, 'a');
    state.loaded("t", "2");
    state.set_alive(NodeId(1), false);
    state.join(3, 'a');
    (0..20).for_each(|table| {
        let bucket = state.first(&table.to_string()).0;
        state.place(PlacementChange::Move(vec![Move { bucket, replicas: vec![NodeId(3)] }]));
    });
    state.settle(&[NodeId(1)].into());
    assert_eq!(state.first("t").1.destination(), [2, 3].map(NodeId));
}

#[test]
fn a_move_that_would_lose_the_live_majority_waits_for_the_dead_backend() {
    let [a, b, c] = [1, 2, 3].map(NodeId);
    for has_files in [false, true] {
        let mut state = State::new("aaa");
        state.create("t", Some(1), &[]).unwrap();
        let bucket = state.first("t").0;
        if has_files {
            state.commit(bucket, &[a, b, c], None).unwrap();
        }
        state.set_alive(b, false);
        state.run(Command::Nodes(NodeChange::SetDecommissioning(vec![c], true))).unwrap();
        state.settle(&BTreeSet::new());
        [a, b].into_iter().for_each(|node| state.fill(bucket, node));
        assert_eq!(state.replicas("t"), [[a, b, c]]);
        state.set_alive(b, true);
        assert_eq!((state.settle(&BTreeSet::new()), state.replicas("t")), (1, vec![vec![a, b]]));
    }
}

#[test]
fn fewer_replicas_are_live_and_verified_ones() {
    let [a, b, c] = [1, 2, 3].map(NodeId);
    let mut state = State::new("aaa");
    let bucket = state.loaded("t", "3");
    state.place(PlacementChange::FellBehind { node: b, buckets: vec![bucket] });
    state.set_alive(a, false);
    let (properties, before) = (vec![("replication_num".into(), "1".into())], state.0.version);
    state.run(Command::Alter(Ddl::SetReplicas { table: bucket.table, properties })).unwrap();
    state.settle(&BTreeSet::new());
    state.place(PlacementChange::CaughtUp { bucket, node: c, version: before });
    let shard = state.first("t").1;
    assert!(shard.unverified().eq([c]) && shard.is_current(c) && shard.replicas == [a, b, c]);

    // The choice is made again if it dies meanwhile.
    state.set_alive(c, false);
    state.set_alive(a, true);
    state.settle(&BTreeSet::new());
    state.fill(bucket, a);
    assert_eq!(state.replicas("t"), [[a]]);
}

#[test]
fn a_retired_file_is_sought_only_where_its_shard_was() {
    let mut state = State::new("aaa");
    let bucket = state.loaded("t", "2");
    let shard = state.first("t").1;
    state.run(Command::Alter(Ddl::Truncate { table: bucket.table, partitions: None })).unwrap();
    let file = shard.manifest.files().next().unwrap();
    assert!((1..=3).map(NodeId).filter(|&node| state.0.may_hold_garbage(node, file)).eq(shard.replicas));
    state.run(Command::Forget(vec![file])).unwrap();
    assert!(!state.0.has_garbage());
}
