//! Replicas that lag, are damaged or are lost heal by themselves, and what failed loads leave is collected.

use std::path::Path;
use std::time::Duration;

use staffa_catalog::nodes::NodeChange;
use staffa_catalog::placement::ReplicaState;
use staffa_common::ErrorKind;
use staffa_common::fs::FileSystem;
use staffa_common::ids::FileId;
use staffa_common::schema::KeyModel;
use staffa_txn::{LoadOptions, WriterOptions};

use crate::cluster::{Cluster, Disks, eventually, index, node, quiet, still, tiny};
use crate::tables::{keys, pairs, table};

/// Three replicas of one shard, which has a segment and a log batch.
async fn loaded(options: WriterOptions) -> Cluster {
    let cluster = Cluster::on(Disks::apart(3), table(pairs(KeyModel::Duplicate), 1), options).await;
    cluster.load(&keys(0..100)).await.unwrap();
    cluster.compact().await;
    cluster.load(&keys(100..110)).await.unwrap();
    for backend in 0..3 {
        cluster.mend(&cluster.catalog.current(), backend).await.unwrap();
    }
    cluster
}

pub fn damage(cluster: &Cluster, backend: usize, file: FileId) {
    let file = cluster.disks.0[backend + 1].open(format!("/data/files/{file}").as_ref()).unwrap();
    file.write_at(10, b"damage").and_then(|()| file.sync()).unwrap();
}

#[tokio::test]
async fn a_backend_that_was_down_is_filled_and_rid_of_what_was_retired_meanwhile() {
    let mut cluster = loaded(quiet()).await;
    cluster.kill_backend(0).await;
    cluster.load(&keys(110..120)).await.unwrap();
    cluster.compact().await;
    cluster.load(&keys(120..130)).await.unwrap();
    cluster.assert_no_stray_files().await;
    eventually("no file waits for the dead backend", async || cluster.catalog.collectable().is_empty()).await;
    let (state, shard) = (cluster.catalog.current(), cluster.table().shards[0].clone());
    assert_eq!((state.replica_state(&shard, node(0)), shard.is_current(node(0))), (ReplicaState::Dead, false));
    drop(state);
    cluster.start_backend(0, None).await.unwrap();
    cluster.assert_healthy(3, &keys(0..130)).await;
    cluster.assert_no_stray_files().await;
    cluster.stop().await;
}

#[tokio::test]
async fn a_failed_load_is_collected_from_a_backend_that_was_down_then() {
    let mut cluster = loaded(tiny()).await;
    let mut load = cluster.begin(LoadOptions::default()).await.unwrap();
    load.write(cluster.batch(&keys(0..500))).await.unwrap();
    let txn = load.txn();
    eventually("segments are staged", async || cluster.storages[2].list().iter().any(|file| file.txn == txn)).await;
    cluster.kill_backend(2).await;
    drop(load);
    cluster.assert_no_stray_files().await;
    cluster.start_backend(2, None).await.unwrap();
    cluster.assert_no_stray_files().await;
    cluster.assert_healthy(3, &keys(0..110)).await;
    cluster.stop().await;
}

#[tokio::test]
async fn a_backend_that_stays_dead_or_is_dropped_is_replaced() {
    for is_dropped in [false, true] {
        let repair_after = if is_dropped { quiet().repair_after } else { Duration::from_millis(100) };
        let mut cluster = loaded(WriterOptions { repair_after, ..quiet() }).await;
        cluster.assert_healthy(3, &keys(0..110)).await;
        cluster.kill_backend(1).await;
        if is_dropped {
            cluster.catalog.change_nodes(NodeChange::RemoveBackend(node(1))).await.unwrap();
        }
        cluster.load(&keys(110..120)).await.unwrap();
        cluster.add_backend("").await;
        cluster.assert_healthy(3, &keys(0..120)).await;
        if !is_dropped {
            cluster.start_backend(1, None).await.unwrap();
            eventually("its old copy is gone", async || cluster.storages[1].list().is_empty()).await;
        }
        cluster.stop().await;
    }
}

#[tokio::test]
async fn one_current_replica_is_enough_to_rebuild_a_shard() {
    let mut cluster = loaded(WriterOptions { repair_after: Duration::ZERO, ..quiet() }).await;
    cluster.assert_healthy(3, &keys(0..110)).await;
    for backend in 0..2 {
        cluster.kill_backend(backend).await;
    }
    let error = cluster.load(&keys(0..1)).await.unwrap_err();
    assert!(error.kind == ErrorKind::Unavailable && error.message.contains("no majority"), "{error}");
    for _ in 0..2 {
        cluster.add_backend("").await;
    }
    cluster.assert_healthy(3, &keys(0..110)).await;
    cluster.load(&keys(110..111)).await.unwrap();
    cluster.stop().await;
}

#[tokio::test]
async fn a_disk_that_is_wiped_under_a_backend_is_filled_again() {
    let mut cluster = loaded(quiet()).await;
    let disk = cluster.disks.0[1].clone();
    for dir in ["/data/log", "/data/files"].map(Path::new) {
        // The mark sorts last, so the loss is whole when it is noticed.
        disk.list(dir).unwrap().iter().for_each(|name| _ = disk.remove(&dir.join(name)));
    }
    let segment = format!("/data/files/{}", cluster.base()[0].file);
    eventually("the segment is back", async || disk.open(segment.as_ref()).is_ok()).await;
    cluster.assert_healthy(3, &keys(0..110)).await;
    cluster.crash(0).await;
    assert_eq!(cluster.rows(), keys(0..110));
    cluster.stop().await;
}

#[tokio::test]
async fn the_scrub_finds_rot_and_a_bad_source_is_passed_over() {
    let cluster = loaded(quiet()).await;
    let (file, sources) = (cluster.base()[0].file, cluster.table().shards[0].replicas.clone());
    let (first_source, scrubbed) = (index(sources[0]), index(sources[2]));
    [first_source, scrubbed].iter().for_each(|&backend| damage(&cluster, backend, file));
    staffa_backend::serve(&cluster.network(scrubbed), cluster.storages[scrubbed].clone(), Duration::from_millis(20));
    let is_readable = |backend| cluster.rows_at(&cluster.catalog.current(), backend).is_ok();
    eventually("both are sound", async || is_readable(first_source) && is_readable(scrubbed)).await;
    cluster.assert_healthy(3, &keys(0..110)).await;
    cluster.stop().await;
}

#[tokio::test]
async fn a_read_or_a_merge_that_meets_damage_has_it_mended() {
    let cluster = loaded(still()).await;
    let (snapshot, file) = (cluster.catalog.current(), cluster.base()[0].file);
    damage(&cluster, 0, file);
    assert_eq!(cluster.rows_at(&snapshot, 0).unwrap_err().kind, ErrorKind::Corrupt);
    cluster.mend(&snapshot, 0).await.unwrap();
    assert_eq!(cluster.rows_at(&snapshot, 0).unwrap(), keys(0..110));
    (0..2).for_each(|backend| damage(&cluster, backend, file));
    cluster.compact().await;
    assert_eq!((cluster.base().len(), cluster.rows_at(&cluster.catalog.current(), 2).unwrap()), (1, keys(0..110)));
    cluster.stop().await;
}
