//! Commits, rewrites and aborts on a bare state, with three replicas.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::prelude::*;
use staffa_catalog::Command::{Abort, Commit, Fence, ReserveTxnIds, Rewrite};
use staffa_catalog::{BasePiece, CatalogState, CommitRequest, Ddl};
use staffa_common::ErrorKind::*;
use staffa_common::ids::{NodeId, TxnId, Version};
use staffa_common::manifest::SegmentMeta;
use staffa_common::partition::Partitioning;
use staffa_common::types::MICROS_PER_DAY;

use crate::fixtures::*;

fn start() -> CatalogState {
    let mut state = state_with(&["a", "b", "c"]);
    alter(&mut state, Ddl::CreateTable(new_table("t", Partitioning::None, Some(2)))).unwrap();
    state
}

fn add(state: &mut CatalogState, txn: u64) {
    run(state, Commit(load(state, TxnId(txn), None))).unwrap();
}

fn conditional(state: &CatalogState, txn: u64) -> CommitRequest {
    let mut request = load(state, TxnId(txn), None);
    let manifest = &table(state).shards[0].manifest;
    request.tables[0].unchanged = vec![(manifest.id, manifest.version(), manifest.epoch)];
    request
}

#[test]
fn a_commit_needs_a_majority_of_every_shard() {
    let mut state = start();
    let mut held_by = |holders: &[u64]| {
        let mut request = load(&state, TxnId(1), None);
        request.tables[0].shards[1].holders = holders.iter().copied().map(NodeId).collect();
        run(&mut state, Commit(request))
    };
    assert_fails(held_by(&[0]), Conflict, "not on a majority of the 3");
    assert_fails(held_by(&[0, 0]), Conflict, "not on a majority of the 3");
    assert_fails(held_by(&[0, 7]), Conflict, "not on a majority of the 3");
    held_by(&[0, 2]).unwrap();
    // The failures left nothing in the first shard, whose own holders were enough.
    assert_eq!(pending(&state), [TxnId(1)]);
}

#[test]
fn a_commit_copies_only_what_it_changes() {
    let mut state = start();
    alter(&mut state, Ddl::CreateTable(new_table("other", Partitioning::None, None))).unwrap();
    let before = state.clone();
    add(&mut state, 1);
    assert!(Arc::ptr_eq(before.table("d", "other").unwrap(), state.table("d", "other").unwrap()));
    assert!(Arc::ptr_eq(&table(&before).partitions, &table(&state).partitions));
    assert_eq!((pending(&before), state.definitions_version), (vec![], before.definitions_version));
}

#[test]
fn a_table_made_again_is_another_table() {
    let mut state = start();
    let late = load(&state, TxnId(1), None);
    alter(&mut state, Ddl::DropTable { database: "d".into(), name: "t".into() }).unwrap();
    alter(&mut state, Ddl::CreateTable(new_table("t", Partitioning::None, Some(2)))).unwrap();
    assert_fails(run(&mut state, Commit(late)), UnknownTable, "dropped");
}

#[test]
fn a_condition_sees_commits_and_rewrites() {
    let mut state = start();
    let stale = conditional(&state, 2);
    add(&mut state, 1);
    assert_fails(run(&mut state, Commit(stale)), Conflict, "changed");
    let (stale, rewrite) = (conditional(&state, 2), flush(&state, TxnId(3), 0));
    run(&mut state, Rewrite(rewrite)).unwrap();
    assert_fails(run(&mut state, Commit(stale)), Conflict, "changed");
    let fresh = conditional(&state, 2);
    run(&mut state, Commit(fresh)).unwrap();
}

#[test]
fn a_rewrite_keeps_later_commits() {
    let mut state = start();
    add(&mut state, 1);
    let (first, rival) = (flush(&state, TxnId(10), 0), flush(&state, TxnId(11), 0));
    add(&mut state, 2);
    let ahead = staffa_catalog::Rewrite { upto: Version(3), ..first.clone() };
    assert_fails(run(&mut state, Rewrite(ahead)), Invalid, "no version 3");
    let unsafe_copy = staffa_catalog::Rewrite { holders: vec![NodeId(0)], ..first.clone() };
    assert_fails(run(&mut state, Rewrite(unsafe_copy)), Conflict, "not on a majority");
    run(&mut state, Rewrite(first.clone())).unwrap();
    assert_fails(run(&mut state, Rewrite(rival)), Conflict, "another job");
    let manifest = table(&state).shards[0].manifest.clone();
    assert_eq!((manifest.epoch, manifest.base_version, manifest.version()), (1, Version(1), Version(2)));
    assert_eq!((BasePiece::between(&[], manifest.base.to_vec()), pending(&state)), (first.base, vec![TxnId(2)]));
    let live: BTreeSet<_> = state.buckets().flat_map(|(_, shard)| shard.manifest.files()).collect();
    assert_eq!(live, [1, 2, 10].map(|txn| file(TxnId(txn), 0)).into());
}

#[test]
fn a_positional_rewrite_yields_to_a_later_conditional_commit() {
    let mut state = start();
    add(&mut state, 1);
    let (rewrite, delete) = (flush(&state, TxnId(10), 0), conditional(&state, 2));
    run(&mut state, Commit(delete)).unwrap();
    assert_fails(run(&mut state, Rewrite(rewrite.clone())), Conflict, "by their place");
    run(&mut state.clone(), Rewrite(flush(&state, TxnId(10), 0))).unwrap();
    run(&mut state, Rewrite(staffa_catalog::Rewrite { positional: false, ..rewrite })).unwrap();
}

#[test]
fn a_transaction_commits_or_aborts_but_never_both() {
    let mut random = StdRng::seed_from_u64(1);
    let mut state = start();
    // Ids up to 10,000 are one frontend's, and those after them another's.
    state.apply(NodeId(101), ReserveTxnIds).unwrap();
    let (ids, mut committed, mut aborted, mut fence) = (9800..10_200, BTreeSet::new(), BTreeSet::new(), 0);
    for step in 0..1500 {
        let txn = TxnId(random.random_range(ids.clone()));
        if step == 400 {
            fence = 10_001;
            run(&mut state, Fence { frontend: FRONTEND, incarnation: 0 }).unwrap();
        } else if random.random_bool(0.3) {
            let done = run(&mut state, Abort { txn, files: vec![] }).is_ok();
            assert_eq!(done, !committed.contains(&txn));
            aborted.extend(done.then_some(txn));
        } else {
            let request = load(&state, txn, None);
            let done = run(&mut state, Commit(request)).is_ok();
            assert_eq!(done, txn.0 >= fence && !aborted.contains(&txn) && committed.insert(txn));
        }
    }
    assert_eq!(ids.map(TxnId).filter(|&txn| state.is_committed(txn)).collect::<BTreeSet<_>>(), committed);
}

#[test]
fn an_abort_cannot_retire_committed_files() {
    let mut state = start();
    add(&mut state, 1);
    let abort = |txn| Abort { txn: TxnId(txn), files: vec![file(TxnId(1), 0)] };
    assert_fails(run(&mut state, abort(1)), Conflict, "has committed");
    assert_fails(run(&mut state, abort(2)), Invalid, "not written by");
    let unreserved = load(&state, TxnId(1 << 40), None);
    assert_fails(run(&mut state, Commit(unreserved)), Invalid, "never reserved");

    add(&mut state, 3);
    state.begin_entry(8 * MICROS_PER_DAY);
    state.apply(FRONTEND, ReserveTxnIds).unwrap();
    assert!(!state.is_committed(TxnId(1)) && state.is_fenced(TxnId(2)));
    assert_fails(run(&mut state, abort(1)), Conflict, "too old");
}

#[test]
fn a_rewrite_sends_only_what_changed() {
    let mut state = start();
    let mut swap = |txn, sequences: Vec<u32>| {
        let (before, rewrite) = (table(&state), flush(&state, TxnId(txn), 0));
        let BasePiece::New(model) = rewrite.base[0].clone() else { unreachable!() };
        let segment = |sequence| SegmentMeta { file: file(TxnId(1), sequence), ..model.clone() };
        let new: Vec<_> = sequences.into_iter().map(segment).collect();
        let base = BasePiece::between(&before.shards[0].manifest.base, new.clone());
        let pieces = base.len();
        run(&mut state, Rewrite(staffa_catalog::Rewrite { base, ..rewrite })).unwrap();
        assert_eq!(*table(&state).shards[0].manifest.base, new);
        pieces
    };
    assert_eq!(swap(1, (0..1000).collect()), 1000);
    assert_eq!(swap(2, (0..500).chain([2000]).chain(504..1000).collect()), 3);
    let beyond = staffa_catalog::Rewrite { base: vec![BasePiece::Kept(0..998)], ..flush(&state, TxnId(3), 0) };
    assert_fails(run(&mut state, Rewrite(beyond)), Invalid, "no segments 0..998");
}
