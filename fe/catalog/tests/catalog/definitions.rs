//! DDL on a bare state.

use std::collections::BTreeSet;

use staffa_catalog::ddl::{MAX_BUCKETS, MAX_PARTITIONS, NewPartition};
use staffa_catalog::state::View;
use staffa_catalog::{CatalogState, Command, Ddl, Reply};
use staffa_common::ErrorKind::*;
use staffa_common::ids::{ColumnId, TxnId};
use staffa_common::manifest::Step;
use staffa_common::partition::{PartitionBounds, Partitioning};
use staffa_common::password::PasswordHash;
use staffa_common::schema::Column;
use staffa_common::{DataType, Result, Value};

use crate::fixtures::*;

fn create(state: &mut CatalogState, name: &str, partitioning: Partitioning, buckets: Option<u32>) -> Result<Reply> {
    alter(state, Ddl::CreateTable(new_table(name, partitioning, buckets)))
}

fn with_table(partitioning: Partitioning) -> CatalogState {
    let mut state = state_with(&["a"]);
    create(&mut state, "t", partitioning, Some(2)).unwrap();
    state
}

fn by_range() -> Partitioning {
    Partitioning::Range { columns: vec![ColumnId(0)], automatic: None }
}

fn range(name: &str, lower: Option<i128>, upper: Option<i128>) -> NewPartition {
    let tuple = |bound| vec![Value::Int(bound)];
    NewPartition {
        name: name.into(),
        bounds: PartitionBounds::Range { lower: lower.map(tuple), upper: upper.map(tuple) },
    }
}

fn add(state: &mut CatalogState, partitions: Vec<NewPartition>) -> Result<Reply> {
    alter(state, Ddl::AddPartitions { table: table(state).id, partitions })
}

fn partition_names(state: &CatalogState) -> Vec<String> {
    table(state).partitions.iter().map(|partition| partition.name.clone()).collect()
}

#[test]
fn root_starts_with_no_password() {
    let mut state = CatalogState::default();
    assert!(state.users["root"].matches(b""));
    let set = |user: &str| Ddl::SetPassword { user: user.into(), password: PasswordHash::of(b"new") };
    alter(&mut state, set("root")).unwrap();
    assert!(state.users["root"].matches(b"new"));
    assert_fails(alter(&mut state, set("guest")), Invalid, "guest");
}

#[test]
fn tables_and_views_share_one_set_of_names() {
    let mut state = with_table(Partitioning::None);
    let view = |name: &str, replace| {
        let view = View {
            query: "SELECT 1".into(),
            default_database: None,
            query_columns: vec![],
            columns: vec![],
            comment: String::new(),
        };
        Ddl::CreateView { database: "d".into(), name: name.into(), view, replace }
    };
    let rename = |from: &str, to: &str| Ddl::Rename { database: "d".into(), from: from.into(), to: to.into() };
    alter(&mut state, view("v", false)).unwrap();
    alter(&mut state, view("v", true)).unwrap();
    let before = state.definitions_version;
    for (ddl, kind, cause) in [
        (Ddl::CreateDatabase { name: "d".into() }, DatabaseExists, "'d'"),
        (Ddl::DropDatabase { name: "x".into() }, UnknownDatabase, "'x'"),
        (Ddl::CreateTable(new_table("v", Partitioning::None, None)), TableExists, "d.v"),
        (view("v", false), TableExists, "d.v"),
        (view("t", true), TableExists, "d.t"),
        (Ddl::DropTable { database: "d".into(), name: "x".into() }, UnknownTable, "d.x"),
        (Ddl::DropTable { database: "d".into(), name: "v".into() }, Invalid, "is a view"),
        (Ddl::DropView { database: "d".into(), name: "t".into() }, Invalid, "is a table"),
        (rename("t", "v"), TableExists, "d.v"),
        (rename("x", "y"), UnknownTable, "d.x"),
    ] {
        assert_fails(alter(&mut state, ddl), kind, cause);
    }
    assert_eq!((state.definitions_version, partition_names(&state)), (before, vec!["t".into()]));

    alter(&mut state, rename("t", "u")).unwrap();
    assert_eq!(state.table("d", "u").unwrap().partitions[0].name, "u");
    alter(&mut state, Ddl::DropDatabase { name: "d".into() }).unwrap();
    assert!(state.tables.is_empty() && state.definitions_version == before + 2);
}

#[test]
fn buckets_and_replicas_follow_the_backends() {
    assert_fails(create(&mut state_with(&[]), "t", Partitioning::None, None), Unavailable, "no backend");
    for backends in 1..=5 {
        let mut state = state_with(&vec!["a"; backends]);
        create(&mut state, "t", Partitioning::None, None).unwrap();
        let mut held = vec![0; backends];
        table(&state).shards.iter().flat_map(|shard| &shard.replicas).for_each(|node| held[node.0 as usize] += 1);
        assert_eq!((table(&state).shards.len(), held), (backends, vec![backends.min(3); backends]));
    }
    let zones = ["a", "a", "a", "b", "c"];
    let mut state = state_with(&zones);
    create(&mut state, "t", Partitioning::None, Some(10)).unwrap();
    for shard in &table(&state).shards {
        assert_eq!(shard.replicas.iter().map(|node| zones[node.0 as usize]).collect::<BTreeSet<_>>().len(), 3);
    }
    assert_fails(create(&mut state, "u", Partitioning::None, Some(0)), Invalid, "buckets");
    assert_fails(create(&mut state, "u", Partitioning::None, Some(MAX_BUCKETS + 1)), LimitExceeded, "buckets");
}

#[test]
fn ranges_stay_in_order_and_apart() {
    let mut state = with_table(by_range());
    let before = state.definitions_version;
    add(&mut state, vec![range("c", Some(20), None), range("a", None, Some(0))]).unwrap();
    add(&mut state, vec![range("b", Some(0), Some(10))]).unwrap();
    for (partition, kind, cause) in [
        (range("x", Some(0), Some(10)), Conflict, "'b' already has the bounds"),
        (range("x", Some(9), Some(11)), Invalid, "overlap"),
        (range("x", None, Some(-5)), Invalid, "overlap"),
        (range("x", Some(30), Some(40)), Invalid, "overlap"),
        (range("x", Some(12), Some(12)), Invalid, "empty"),
        (range("B", Some(10), Some(11)), Invalid, "Duplicate partition name"),
        (NewPartition { name: "x".into(), bounds: PartitionBounds::All }, Invalid, "do not suit"),
    ] {
        assert_fails(add(&mut state, vec![range("fine", Some(15), Some(16)), partition]), kind, cause);
    }
    assert_eq!(partition_names(&state), ["a", "b", "c"]);
    assert_eq!(state.definitions_version, before);

    let many = (0..=MAX_PARTITIONS as i128).map(|at| range("p", Some(at), Some(at + 1))).collect();
    assert_fails(add(&mut with_table(by_range()), many), LimitExceeded, "100000");
    assert_fails(add(&mut with_table(Partitioning::None), vec![range("p", None, None)]), Invalid, "not partitioned");
}

#[test]
fn a_value_is_listed_by_one_partition() {
    let mut state = with_table(Partitioning::List { columns: vec![ColumnId(0)], automatic: true });
    let list = |name: &str, keys: &[i128]| {
        let keys = keys.iter().map(|&key| vec![Value::Int(key)]).collect();
        vec![NewPartition { name: name.into(), bounds: PartitionBounds::List(keys) }]
    };
    add(&mut state, list("a", &[1, 2])).unwrap();
    add(&mut state, list("b", &[3])).unwrap();
    assert_fails(add(&mut state, list("b", &[3])), Conflict, "'b'");
    assert_fails(add(&mut state, list("c", &[4, 2])), Invalid, "'a' and 'c' overlap");
}

#[test]
fn dropping_and_emptying_partitions_clears_every_shard() {
    let mut state = with_table(by_range());
    add(&mut state, vec![range("a", None, Some(0)), range("b", Some(0), None)]).unwrap();
    let before = table(&state);
    let (id, a, b) = (before.id, before.partitions[0].id, before.partitions[1].id);
    let late = load(&state, TxnId(1), None);
    assert_fails(alter(&mut state, Ddl::Truncate { table: id, partitions: Some(vec!["x".into()]) }), Invalid, "'x'");
    alter(&mut state, Ddl::Truncate { table: id, partitions: None }).unwrap();
    alter(&mut state, Ddl::Truncate { table: id, partitions: Some(vec!["B".into(), "b".into()]) }).unwrap();
    alter(&mut state, Ddl::DropPartition { table: id, name: "a".into() }).unwrap();
    for shard in &table(&state).shards {
        let steps: Vec<_> = shard.manifest.pending.iter().flat_map(|commit| commit.steps.clone()).collect();
        assert_eq!(steps, [Step::Clear(vec![b, b]), Step::Clear(vec![a])]);
        // Emptying the whole table needed no flush.
        assert_eq!((shard.manifest.epoch, shard.manifest.base_version.0), (1, 1));
    }
    // A new partition with the old name and bounds is not the one that the load wrote to.
    add(&mut state, vec![range("a", None, Some(0))]).unwrap();
    assert_fails(run(&mut state, Command::Commit(late)), Conflict, "dropped");
}

#[test]
fn a_schema_change_is_ordered_and_never_reuses_a_column_id() {
    let mut state = with_table(Partitioning::None);
    let late = load(&state, TxnId(1), None);
    let mut set = |version, ids: &[u32]| {
        let table = table(&state);
        let mut schema = (*table.definition.schema).clone();
        schema.version = version;
        schema.columns = ids.iter().map(|&id| Column::new(ColumnId(id), format!("c{id}"), DataType::Int)).collect();
        alter(&mut state, Ddl::SetSchema { table: table.id, schema })
    };
    assert_fails(set(2, &[0]), Conflict, "another statement");
    assert_fails(set(1, &[1]), Invalid, "keys need");
    set(1, &[0]).unwrap();
    assert_fails(set(2, &[0, 1]), Invalid, "dropped column");
    set(2, &[0, 2]).unwrap();
    assert_fails(run(&mut state, Command::Commit(late)), Conflict, "columns changed");
}
