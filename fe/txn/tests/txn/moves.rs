//! Backends join and leave while loads and reads go on.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use futures::future::join_all;
use staffa_backend::calls::{Fill, List, RemoveStrays};
use staffa_catalog::Ddl;
use staffa_catalog::nodes::NodeChange;
use staffa_catalog::placement::{ReplicaState, Shard};
use staffa_common::schema::KeyModel;
use staffa_txn::{LoadOptions, WriterOptions};

use crate::cluster::{Cluster, Disks, eventually, index, node, quiet, still, tiny};
use crate::repair::damage;
use crate::tables::{keys, pairs, table, with};

async fn decommission(cluster: &Cluster, backend: usize) {
    cluster.catalog.change_nodes(NodeChange::SetDecommissioning(vec![node(backend)], true)).await.unwrap();
}

async fn await_departure(cluster: &Cluster, backend: usize) {
    eventually("it has left", async || !cluster.catalog.current().backends.contains_key(&node(backend))).await;
    assert_eq!(cluster.storages[backend].list(), []);
}

async fn lone_replica(options: WriterOptions) -> Cluster {
    Cluster::new(with(table(pairs(KeyModel::Unique), 1), &[("replication_num", "1")]), options).await
}

#[tokio::test]
async fn one_node_grows_into_a_cluster_and_shrinks_again() {
    let mut cluster = Cluster::new(table(pairs(KeyModel::Unique), 2), tiny()).await;
    for replicas in 1..=3 {
        if replicas > 1 {
            cluster.add_backend("").await;
        }
        cluster.load(&keys(0..100 * replicas)).await.unwrap();
        cluster.assert_healthy(replicas as usize, &keys(0..100 * replicas)).await;
    }
    for backend in 0..2 {
        decommission(&cluster, backend).await;
        await_departure(&cluster, backend).await;
        cluster.assert_healthy(2 - backend, &keys(0..300)).await;
    }
    cluster.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn moves_finish_under_constant_loads_and_fail_no_load_or_read() {
    let options = WriterOptions { segment: quiet().segment, ..tiny() };
    let cluster = Cluster::on(Disks::apart(5), table(pairs(KeyModel::Unique), 4), options).await;
    let (next, is_done) = (AtomicI64::new(0), AtomicBool::new(false));
    let load = async |rows: i64| {
        while !is_done.load(Relaxed) {
            let first = next.fetch_add(rows, Relaxed);
            cluster.load(&keys(first..first + rows)).await.unwrap();
        }
    };
    let read = async {
        while !is_done.load(Relaxed) {
            let state = cluster.catalog.current();
            // The snapshot is read late, so that a move may have ended meanwhile.
            tokio::time::sleep(tiny().patrol_period * 3).await;
            let current = |shard: &Shard| shard.replicas.iter().copied().find(|&node| shard.is_current(node));
            if state.buckets().all(|(_, shard)| current(shard).is_some()) {
                cluster.scan_on(&state, |shard| index(current(shard).unwrap())).unwrap();
            }
        }
    };
    let operate = async {
        eventually("there are rows", async || next.load(Relaxed) > 200).await;
        for backend in 0..2 {
            decommission(&cluster, backend).await;
            await_departure(&cluster, backend).await;
        }
        is_done.store(true, Relaxed);
    };
    tokio::join!(join_all([3, 120].map(load)), read, operate);
    cluster.assert_healthy(3, &keys(0..next.into_inner())).await;
    cluster.assert_no_stray_files().await;
    cluster.stop().await;
}

#[tokio::test]
async fn a_load_outlasts_two_moves_and_holds_up_the_departure_of_its_backend() {
    let mut cluster = lone_replica(tiny()).await;
    let mut load = cluster.begin(LoadOptions::default()).await.unwrap();
    for backend in 0..2 {
        load.write(cluster.batch(&keys(600 * backend as i64..600 * backend as i64 + 600))).await.unwrap();
        eventually("segments are staged", async || !cluster.storages[backend].list().is_empty()).await;
        let next = cluster.add_backend("").await;
        decommission(&cluster, backend).await;
        eventually("the shard has moved", async || cluster.table().shards[0].replicas == [node(next)]).await;
    }
    assert_eq!(cluster.catalog.current().backends.len(), 3);
    load.commit().await.unwrap();
    cluster.assert_healthy(1, &keys(0..1200)).await;
    await_departure(&cluster, 0).await;
    await_departure(&cluster, 1).await;
    cluster.stop().await;
}

#[tokio::test]
async fn a_new_backend_takes_its_share_and_old_copies_outlast_the_snapshots_that_name_them() {
    let mut cluster = Cluster::on(Disks::apart(3), table(pairs(KeyModel::Unique), 4), quiet()).await;
    cluster.load(&keys(0..100)).await.unwrap();
    cluster.assert_healthy(3, &keys(0..100)).await;
    let before = cluster.catalog.current();
    cluster.add_backend("").await;
    eventually("all have three", async || cluster.catalog.current().placement.replica_counts.values().eq(&[3; 4]))
        .await;
    cluster.assert_healthy(3, &keys(0..100)).await;
    tokio::time::sleep(quiet().patrol_period * 5).await;
    (0..3).for_each(|backend| assert_eq!(cluster.rows_at(&before, backend).unwrap(), keys(0..100)));
    drop(before);
    cluster.assert_no_stray_files().await;
    cluster.stop().await;
}

#[tokio::test]
async fn a_move_keeps_to_its_rate_and_is_given_up_if_its_backend_dies() {
    let mut cluster = lone_replica(WriterOptions { move_bytes_per_second: 1, ..quiet() }).await;
    cluster.load(&keys(0..100)).await.unwrap();
    cluster.add_backend("").await;
    decommission(&cluster, 0).await;
    eventually("the move has begun", async || cluster.table().shards[0].is_moving()).await;
    // Loads do not wait for the rate.
    cluster.load(&keys(100..110)).await.unwrap();
    eventually("the joiner has the new rows", async || cluster.storages[1].list().len() == 1).await;
    let states =
        [0, 1].map(|backend| cluster.catalog.current().replica_state(&cluster.table().shards[0], node(backend)));
    assert_eq!(states, [ReplicaState::Leaving, ReplicaState::Joining]);
    cluster.kill_backend(1).await;
    eventually("the move is given up", async || !cluster.table().shards[0].is_moving()).await;
    cluster.assert_healthy(1, &keys(0..110)).await;
    cluster.stop().await;
}

#[tokio::test]
async fn a_late_removal_spares_the_files_of_a_shard_that_is_coming_back() {
    let cluster = lone_replica(still()).await;
    for key in 0..2 {
        cluster.load(&keys(key..key + 1)).await.unwrap();
    }
    let network = cluster.network(0);
    let (outdated, _) = network.call(node(0), List {}).await.unwrap();
    let (ticket, files) = network.call(node(0), List {}).await.unwrap();
    network.call(node(0), Fill { files: vec![files[0]], sources: Vec::new(), bytes_per_second: None }).await.unwrap();
    let remove = |ticket| network.call(node(0), RemoveStrays { ticket, files: files.clone(), lacks_nothing: false });
    assert!(remove(outdated).await.is_err());
    remove(ticket).await.unwrap();
    assert_eq!(cluster.storages[0].list(), [files[0]]);
}

#[tokio::test]
async fn the_replica_that_stays_is_mended_before_the_others_go() {
    let cluster = Cluster::on(Disks::apart(3), table(pairs(KeyModel::Unique), 1), quiet()).await;
    cluster.load(&keys(0..100)).await.unwrap();
    cluster.compact().await;
    eventually("all have the segment", async || cluster.table().shards[0].lagging().next().is_none()).await;
    damage(&cluster, index(cluster.table().shards[0].replicas[0]), cluster.base()[0].file);
    let properties = vec![("replication_num".into(), "1".into())];
    cluster.catalog.alter(Ddl::SetReplicas { table: cluster.table().id, properties }).await.unwrap();
    cluster.assert_healthy(1, &keys(0..100)).await;
    cluster.assert_no_stray_files().await;
    cluster.stop().await;
}
