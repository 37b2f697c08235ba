//! What a frontend's process holds in a cluster: transaction ids, unnamed tables, turns, running labels and pins.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use staffa_catalog::Ddl;
use staffa_common::ErrorKind::*;
use staffa_common::ids::{DatabaseId, TxnId};
use staffa_common::partition::Partitioning;

use crate::cluster::*;
use crate::fixtures::*;

#[tokio::test]
async fn a_silent_or_restarted_frontend_is_fenced_and_no_other() {
    let mut cluster = Cluster::of_three().await;
    let mut held = Vec::new();
    for id in 1..=3 {
        let unnamed = cluster[id].create_unnamed(new_table("new", Partitioning::None, None)).await.unwrap();
        held.push((cluster[id].new_txn_id().await.unwrap(), unnamed));
    }
    let fenced = |cluster: &Cluster| {
        let state = cluster[1].current();
        assert!(held.iter().all(|(txn, table)| state.is_fenced(*txn) != state.tables.contains_key(table)));
        held.iter().map(|(txn, _)| state.is_fenced(*txn)).collect::<Vec<_>>()
    };
    let paused = cluster.pause(2);
    eventually("the paused frontend is fenced", || fenced(&cluster) == [false, true, false]).await;
    drop(paused);
    let state = cluster[2].snapshot().await.unwrap();
    assert_fails(cluster[2].commit(load(&state, held[1].0, None)).await, Conflict, "aborted");
    commit(&cluster[2], None).await.unwrap();

    cluster.kill(3).await;
    cluster.restart(3).await;
    eventually("the restarted frontend is fenced", || fenced(&cluster) == [false, true, true]).await;
    cluster[1].commit(load(&state, held[0].0, None)).await.unwrap();
}

/// Runs `call` while `meanwhile` does, and checks that it has not ended by then.
async fn assert_waits(call: impl Future + Unpin, meanwhile: impl Future) {
    let meanwhile = async {
        meanwhile.await;
        tokio::time::sleep(Duration::from_millis(300)).await;
    };
    assert!(matches!(select(call, pin!(meanwhile)).await, Either::Right(_)), "the call did not wait");
}

#[tokio::test]
async fn a_turn_holds_back_other_frontends_until_it_ends_or_its_holder_dies() {
    let mut cluster = Cluster::of_three().await;
    let (id, first, third) = (table(&cluster[1].current()).id, cluster[1].clone(), cluster[3].clone());
    let turn = cluster[2].take_turn(id).await.unwrap();
    let mut waiting = pin!(commit(&first, None));
    assert_waits(&mut waiting, async { commit(&cluster[2], None).await.unwrap() }).await;
    assert_eq!(pending(&first.snapshot().await.unwrap()).len(), 1);
    drop(turn);
    waiting.await.unwrap();

    let _turn = cluster[2].take_turn(id).await.unwrap();
    let mut next = pin!(third.take_turn(id));
    assert_waits(&mut next, first.snapshot()).await;
    cluster.kill(2).await;
    drop(next.await.unwrap());
    commit(&first, None).await.unwrap();
}

#[tokio::test]
async fn turns_in_close_succession_do_not_starve_a_commit() {
    let cluster = Cluster::of_three().await;
    let id = table(&cluster[1].current()).id;
    let first_turn = cluster[1].take_turn(id).await.unwrap();
    let hog = async |frontend: u64| -> () {
        loop {
            let _turn = cluster[frontend].take_turn(id).await.unwrap();
            commit(&cluster[frontend], None).await.unwrap();
        }
    };
    let commits = async {
        drop(first_turn);
        for _ in 0..5 {
            commit(&cluster[3], None).await.unwrap();
        }
    };
    tokio::select! {
        _ = futures::future::join_all([hog(1), hog(1), hog(2), hog(2)]) => unreachable!(),
        () = commits => {}
    }
}

#[tokio::test]
async fn a_lone_frontend_takes_a_turn_without_an_entry() {
    let cluster = Cluster::found().await;
    let before = cluster[1].current();
    drop(cluster[1].take_turn(table(&before).id).await.unwrap());
    assert_eq!(cluster[1].snapshot().await.unwrap().version, before.version);
}

#[tokio::test]
async fn a_label_is_found_where_it_runs() {
    let mut cluster = Cluster::found().await;
    cluster.add("b", 1).await;
    cluster[1].answer_running(|_, label| (label == "busy").then_some(TxnId(5)));
    // The first call may have to connect, and a slow answer is passed over.
    let mut found = None;
    for _ in 0..20 {
        found = found.or(cluster[2].running_elsewhere(DatabaseId(1), "busy").await);
    }
    assert_eq!(found, Some(TxnId(5)));
    assert_eq!(cluster[2].running_elsewhere(DatabaseId(1), "idle").await, None);
    assert_eq!(cluster[1].running_elsewhere(DatabaseId(1), "busy").await, None);
}

#[tokio::test]
async fn snapshots_on_any_frontend_pin_files_for_as_long_as_its_lease_runs() {
    let mut cluster = Cluster::of_three().await;
    let truncate = Ddl::Truncate { table: table(&cluster[1].current()).id, partitions: None };
    let before = file(commit(&cluster[1], None).await.unwrap(), 0);
    let mut readers = vec![cluster[2].snapshot().await.unwrap(), cluster[3].snapshot().await.unwrap()];
    let after = file(commit(&cluster[1], None).await.unwrap(), 0);
    cluster[1].alter(truncate).await.unwrap();
    eventually("the later file is free", || cluster[1].collectable() == [after]).await;
    assert_eq!((cluster[1].oldest_pinned(), cluster[2].collectable()), (readers[0].version, vec![]));

    // The new leader knows nothing of what the dead one held, so it waits out a lease.
    cluster.kill(1).await;
    let leader = cluster.leader_among(&[2, 3]).await;
    assert_eq!((cluster[leader].oldest_pinned(), cluster[leader].collectable()), (0, vec![]));
    let other = readers.swap_remove(usize::from(leader == 2));
    drop(readers);
    eventually("the dead leader's lease has run out", || cluster[leader].collectable() == [after]).await;
    drop(other);
    eventually("nothing is pinned", || cluster[leader].collectable() == [before, after]).await;
    eventually("no old version is held", || cluster[leader].oldest_pinned() == cluster[leader].current().version).await;
}

#[tokio::test]
async fn a_frontend_that_reports_but_applies_nothing_loses_its_pins() {
    let cluster = Cluster::of_three().await;
    let loaded = file(commit(&cluster[1], None).await.unwrap(), 0);
    let stalled_at = cluster[3].snapshot().await.unwrap().version;
    cluster.stall(3);
    cluster[1].alter(Ddl::Truncate { table: table(&cluster[1].current()).id, partitions: None }).await.unwrap();
    assert_eq!(cluster[1].collectable(), []);
    eventually("the file is free", || cluster[1].collectable() == [loaded]).await;
    assert_eq!(cluster[3].current().version, stalled_at);
}
