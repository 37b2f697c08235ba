//! Frontends that join and leave, the choice of voters, and recovery from a lost majority.

use std::path::Path;
use std::time::{Duration, Instant};

use futures::future::join_all;
use staffa_catalog::nodes::NodeInfo;
use staffa_catalog::{Ddl, Origin, recover};
use staffa_common::ErrorKind::*;
use staffa_common::fs::FileSystem;
use staffa_common::ids::NodeId;

use crate::cluster::*;
use crate::fixtures::*;

#[tokio::test]
async fn a_lone_frontend_runs_no_timer_until_another_joins() {
    let mut cluster = Cluster::found().await;
    let (mut wakings, mut since) = (0, Instant::now());
    eventually("its thread sleeps for a whole second", || {
        let now = cluster.runtime(1).metrics().worker_park_count(0);
        if std::mem::replace(&mut wakings, now) != now {
            since = Instant::now();
        }
        since.elapsed() > Duration::from_secs(1)
    })
    .await;
    cluster.add("b", 1).await;
    let open = cluster[2].new_txn_id().await.unwrap();
    cluster.kill(2).await;
    eventually("the leader misses the second", || cluster[1].current().is_fenced(open)).await;
}

#[tokio::test]
async fn a_new_frontend_gets_a_checkpoint_of_many_pieces_with_its_labels() {
    let mut cluster = Cluster::found().await;
    let names: Vec<_> = (0..2100).map(|number| format!("load-{number}")).collect();
    let txns = join_all(names.iter().map(|name| commit(&cluster[1], Some(name)))).await;
    let large = "x".repeat(600_000);
    cluster[1].alter(Ddl::SetGlobal { name: "large".into(), value: Some(large.clone()) }).await.unwrap();
    let log_bytes = || cluster.disk(1).open(&Path::new(DIR).join("log")).unwrap().size().unwrap();
    while log_bytes() > 500_000 {
        cluster[1].alter(Ddl::SetGlobal { name: "filler".into(), value: Some("x".repeat(10_000)) }).await.unwrap();
    }
    cluster.add("b", 1).await;
    cluster.kill(2).await;
    // The second is only a learner, so the first goes on without it.
    commit(&cluster[1], None).await.unwrap();
    cluster.restart(2).await;
    let state = cluster[2].snapshot().await.unwrap();
    assert!(state.globals["large"] == large && pending(&state).len() == 2101);
    for (name, txn) in names.iter().zip(txns).step_by(9) {
        assert_eq!(label(&cluster[2], name).await, Some(txn.unwrap()));
    }
    assert_eq!(cluster[2].voters(), [NodeId(1)]);
}

#[tokio::test]
async fn voters_spread_over_zones_and_a_learner_replaces_a_lost_one() {
    let mut cluster = Cluster::found().await;
    cluster.add("a", 1).await;
    cluster.add("b", 2).await;
    cluster.await_voters(&[1, 2, 3]).await;
    cluster.add("c", 3).await;
    cluster.await_voters(&[1, 3, 4]).await;
    cluster.kill(4).await;
    cluster.await_voters(&[1, 2, 3]).await;
    cluster.restart(4).await;
    cluster.add("b", 2).await;
    cluster.await_voters(&[1, 2, 3, 4, 5]).await;
    cluster.kill(1).await;
    cluster.kill(3).await;
    cluster.leader_among(&[2, 4, 5]).await;
    commit(&cluster[5], None).await.unwrap();
}

#[tokio::test]
async fn frontends_leave_down_to_the_last() {
    let mut cluster = Cluster::of_three().await;
    let (first, open) = (commit(&cluster[1], None).await.unwrap(), cluster[1].new_txn_id().await.unwrap());
    cluster[2].remove_frontend(NodeId(1)).await.unwrap();
    assert!(cluster[1].stopped().await.message.contains("was removed"));
    cluster.await_voters(&[2, 3]).await;
    assert!(cluster[3].snapshot().await.unwrap().is_fenced(open));
    assert_fails(cluster[3].add_frontend(NodeId(1), NodeInfo::default()).await, Unavailable, "was removed");
    assert_fails(cluster[3].remove_frontend(NodeId(9)).await, Invalid, "not a frontend");
    cluster[1].shutdown().await;
    cluster.kill(1).await;
    assert_fails(cluster.start(1, Origin::Resume).await, Unavailable, "was removed");

    let leader = cluster.leader_among(&[2, 3]).await;
    let last = 5 - leader;
    cluster[leader].remove_frontend(NodeId(leader)).await.unwrap();
    let second = commit(&cluster[last], None).await.unwrap();
    assert_fails(cluster[last].remove_frontend(NodeId(last)).await, Invalid, "the last one");
    cluster.kill(last).await;
    cluster.restart(last).await;
    assert_eq!(pending(&cluster[last].current()), [first, second]);
}

#[tokio::test]
async fn a_removal_that_would_end_the_majority_is_refused() {
    let mut cluster = Cluster::of_three().await;
    let open = cluster[3].new_txn_id().await.unwrap();
    cluster.kill(3).await;
    eventually("the leader misses it", || cluster[1].current().is_fenced(open)).await;
    assert_fails(cluster[1].remove_frontend(NodeId(2)).await, Invalid, "no live majority");
    cluster[1].remove_frontend(NodeId(3)).await.unwrap();
    cluster.restart(3).await;
    assert!(cluster[3].stopped().await.message.contains("was removed"));
    commit(&cluster[2], None).await.unwrap();
}

#[tokio::test]
async fn the_only_voter_hands_over_to_its_learner() {
    let mut cluster = Cluster::found().await;
    cluster.add("b", 1).await;
    let first = commit(&cluster[1], None).await.unwrap();
    cluster[2].remove_frontend(NodeId(1)).await.unwrap();
    cluster[1].stopped().await;
    let second = commit(&cluster[2], None).await.unwrap();
    assert_eq!((cluster[2].voters(), pending(&cluster[2].current())), (vec![NodeId(2)], vec![first, second]));
}

#[tokio::test]
async fn a_recovered_frontend_goes_on_alone_and_the_lost_ones_cannot_return() {
    let mut cluster = Cluster::of_three().await;
    let kept = commit(&cluster[3], Some("kept")).await.unwrap();
    cluster.kill(3).await;
    let lost = commit(&cluster[2], Some("lost")).await.unwrap();
    cluster.kill(1).await;
    cluster.kill(2).await;

    let recovery = recover(cluster.disk(3), Path::new(DIR), NodeId(3), CLUSTER).unwrap();
    let removed: Vec<_> = recovery.removed_frontends.iter().map(|(node, info)| (node.0, info.zone.as_str())).collect();
    assert_eq!((removed, recovery.was_voter), (vec![(1, "a"), (2, "b")], true));
    assert!(recovery.last_entry > recovery.unconfirmed_entries && recovery.last_entry_micros > 0);
    cluster.restart(3).await;
    assert_eq!([label(&cluster[3], "kept").await, label(&cluster[3], "lost").await], [Some(kept), None]);
    let again = commit(&cluster[3], Some("lost")).await.unwrap();
    assert!(again > lost && cluster[3].current().is_fenced(lost));

    // Together they would be a majority of the old group.
    cluster.restart(1).await;
    cluster.restart(2).await;
    for id in [1, 2] {
        assert!(cluster[id].stopped().await.message.contains("recovered without this frontend"));
    }
    cluster.add("a", 3).await;
    cluster.add("b", 3).await;
    cluster.await_voters(&[3, 4, 5]).await;
    assert_eq!(pending(&cluster[5].snapshot().await.unwrap()), [kept, again]);
}

#[tokio::test]
async fn a_recovery_keeps_and_reports_entries_that_were_never_confirmed() {
    let mut cluster = Cluster::of_three().await;
    commit(&cluster[1], Some("confirmed")).await.unwrap();
    let paused = [cluster.pause(2), cluster.pause(3)];
    assert_fails(commit(&cluster[1], Some("in-doubt")).await, OutcomeUnknown, "label 'in-doubt'");
    cluster.kill(1).await;
    drop(paused);
    cluster.kill(2).await;
    cluster.kill(3).await;
    let recovery = recover(cluster.disk(1), Path::new(DIR), NodeId(1), CLUSTER).unwrap();
    assert_eq!((recovery.unconfirmed_entries, recovery.unconfirmed_labels), (1, vec!["in-doubt".to_owned()]));
    cluster.restart(1).await;
    assert!(label(&cluster[1], "in-doubt").await.is_some());
}

#[tokio::test]
async fn a_member_whose_catalog_is_gone_does_not_start_empty() {
    let mut cluster = Cluster::found().await;
    cluster.kill(1).await;
    for name in ["log", "checkpoint"] {
        cluster.disk(1).remove(&Path::new(DIR).join(name)).unwrap();
    }
    assert_fails(cluster.start(1, Origin::Resume).await, Corrupt, "missing");
}
