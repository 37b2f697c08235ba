//! Writes and reads on any frontend, while frontends die, pause and come back.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures::future::{join, join_all};
use staffa_catalog::{Catalog, Ddl};
use staffa_common::ErrorKind::*;
use staffa_common::ids::TxnId;

use crate::cluster::*;
use crate::fixtures::*;

#[tokio::test]
async fn any_frontend_takes_a_write_and_every_other_reads_it_at_once() {
    let cluster = Cluster::of_three().await;
    for round in 0..60 {
        let (writer, name) = (round % 3 + 1, format!("load-{round}"));
        let txn = commit(&cluster[writer], Some(&name)).await.unwrap();
        assert!(cluster[writer].current().is_committed(txn));
        let [first, second] = all_but(writer);
        let (snapshot, holder) = join(cluster[first].snapshot(), label(&cluster[second], &name)).await;
        assert_eq!((snapshot.unwrap().is_committed(txn), holder), (true, Some(txn)));
    }
    let rivals = join_all((1..=3).map(|id| commit(&cluster[id], Some("contested")))).await;
    assert_eq!(
        rivals.iter().filter_map(|rival| Some(rival.as_ref().err()?.kind)).collect::<Vec<_>>(),
        [LabelExists; 2]
    );
    assert_fails(cluster[3].alter(Ddl::CreateDatabase { name: "d".into() }).await, DatabaseExists, "'d'");

    let version = cluster[2].snapshot().await.unwrap().version;
    assert!(join_all((0..200).map(|_| commit(&cluster[2], None))).await.iter().all(Result::is_ok));
    let after_writes = cluster[2].current().version;
    assert!(after_writes - version < 100, "forwarded commands share entries");
    join_all((0..200).map(|round| cluster[round % 3 + 1].snapshot())).await;
    assert_eq!(cluster[1].snapshot().await.unwrap().version, after_writes, "reads need no entry");
}

async fn commit_until(catalog: &Catalog, is_done: &AtomicBool, count: &AtomicUsize) -> Vec<TxnId> {
    let mut acknowledged = Vec::new();
    while !is_done.load(SeqCst) {
        acknowledged.push(commit(catalog, None).await.unwrap());
        count.fetch_add(1, SeqCst);
    }
    acknowledged
}

#[tokio::test]
async fn commits_in_flight_when_the_leader_dies_land_exactly_once() {
    let (mut cluster, mut acknowledged) = (Cluster::of_three().await, Vec::new());
    for _ in 0..3 {
        let leader = cluster.leader_among(&[1, 2, 3]).await;
        let (survivors, is_done, count) =
            (all_but(leader).map(|id| cluster[id].clone()), AtomicBool::new(false), AtomicUsize::new(0));
        let writers = join_all((0..6).map(|writer| commit_until(&survivors[writer % 2], &is_done, &count)));
        let faults = async {
            eventually("commits flow", || count.load(SeqCst) > 30).await;
            cluster.kill(leader).await;
            let before = count.load(SeqCst);
            eventually("commits resume", || count.load(SeqCst) > before + 30).await;
            is_done.store(true, SeqCst);
        };
        acknowledged.extend(join(writers, faults).await.0.concat());
        cluster.restart(leader).await;
    }
    acknowledged.sort();
    for id in 1..=3 {
        let mut found = pending(&cluster[id].snapshot().await.unwrap());
        found.sort();
        assert_eq!(found, acknowledged);
    }
}

#[tokio::test]
async fn a_paused_leader_serves_no_stale_snapshot() {
    let cluster = Cluster::of_three().await;
    let paused = cluster.pause(1);
    let txn = commit(&cluster[2], None).await.unwrap();
    assert!(!cluster[1].current().is_committed(txn));
    assert_fails(cluster[1].snapshot().await, Unavailable, "no majority of frontends");
    assert_eq!((cluster[1].collectable(), cluster[1].oldest_pinned()), (vec![], 0));
    let (snapshot, ()) = join(cluster[1].snapshot(), async { drop(paused) }).await;
    assert!(snapshot.unwrap().is_committed(txn));
}

#[tokio::test]
async fn without_a_majority_calls_fail_clearly_until_it_is_back() {
    let mut cluster = Cluster::of_three().await;
    let (first, open) = (commit(&cluster[1], None).await.unwrap(), cluster[1].new_txn_id().await.unwrap());
    cluster.kill(2).await;
    cluster.kill(3).await;
    // Its lease may still run, but a change is not logged once both are known to be down.
    eventually("the leader misses both", || cluster.sees_down(1, 2) && cluster.sees_down(1, 3)).await;
    let snapshot = async {
        eventually("the leader knows that it is alone", || cluster[1].leader().borrow().is_none()).await;
        cluster[1].snapshot().await
    };
    let calls = futures::join!(commit(&cluster[1], Some("refused")), snapshot, cluster[1].abort(open, vec![]));
    assert_fails(calls.0, Unavailable, "no majority of frontends");
    assert_fails(calls.1, Unavailable, "no majority of frontends");
    assert_fails(calls.2, Unavailable, "no majority of frontends");

    cluster.restart(2).await;
    cluster.leader_among(&[1, 2]).await;
    eventually("the abort that failed is done", || cluster[1].current().has_ended(open)).await;
    let second = commit(&cluster[2], Some("refused")).await.unwrap();
    assert_eq!(pending(&cluster[1].snapshot().await.unwrap()), [first, second]);
}

#[tokio::test]
async fn a_power_cut_on_every_frontend_loses_nothing() {
    let (mut cluster, mut acknowledged) = (Cluster::of_three().await, BTreeSet::new());
    for round in 0..120 {
        acknowledged.insert(commit(&cluster[round % 3 + 1], None).await.unwrap());
    }
    for id in 1..=3 {
        cluster.kill(id).await;
    }
    // The old leader stays away, so the others must have had every commit between them.
    cluster.restart(2).await;
    cluster.restart(3).await;
    cluster.leader_among(&[2, 3]).await;
    assert_eq!(BTreeSet::from_iter(pending(&cluster[3].snapshot().await.unwrap())), acknowledged);
}

#[tokio::test]
async fn a_leader_whose_disk_fails_gives_way() {
    let cluster = Cluster::of_three().await;
    cluster.disk(1).fail_from(0);
    let txn = commit(&cluster[2], Some("once")).await.unwrap();
    assert!(cluster[1].stopped().await.message.contains("needs a restart"));
    assert_eq!(pending(&cluster[3].snapshot().await.unwrap()), [txn]);
}
