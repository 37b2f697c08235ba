//! Three replicas of each shard, some of them failing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use staffa_backend::calls::{StageBatches, StageSegment, WriteBase};
use staffa_common::schema::KeyModel;
use staffa_common::{DataType, ErrorKind};
use staffa_txn::WriterOptions;

use crate::cluster::{Cluster, Disks, index, node, quiet, still, tiny};
use crate::tables::{ints, keys, pairs, sums, table};

#[tokio::test]
async fn a_replica_with_a_gap_refuses_until_it_is_filled() {
    let cluster = Cluster::on(Disks::apart(3), table(pairs(KeyModel::Unique), 2), still()).await;
    cluster.disks.0[1].fail_from(0);
    cluster.load(&ints([[1, 1], [2, 2], [3, 3]])).await.unwrap();
    cluster.disks.0[1].heal();
    cluster.load(&ints([[1, 4]])).await.unwrap();
    let (snapshot, expected) = (cluster.catalog.current(), ints([[1, 4], [2, 2], [3, 3]]));
    assert_eq!(cluster.rows_at(&snapshot, 0).unwrap_err().kind, ErrorKind::Unavailable);
    assert_eq!(cluster.rows_at(&snapshot, 1).unwrap(), expected);
    assert!(snapshot.buckets().all(|(_, shard)| shard.is_current(node(0)) == shard.manifest.pending.is_empty()));
    cluster.mend(&snapshot, 0).await.unwrap();
    assert_eq!(cluster.rows_at(&snapshot, 0).unwrap(), expected);
}

#[tokio::test]
async fn a_replica_may_fail_at_any_call_of_a_large_load_and_its_compaction() {
    let rows = ints((0..20).map(|key| [key, 0]));
    for (backend, nth) in (1..=3).flat_map(|backend| (0..12).map(move |nth| (backend, 2 * nth))) {
        let options = WriterOptions { small_load_bytes: 0, ..quiet() };
        let cluster = Cluster::on(Disks::apart(3), table(pairs(KeyModel::Unique), 1), options).await;
        cluster.disks.0[backend].fail_from(nth);
        cluster.load(&rows).await.unwrap();
        cluster.load(&rows[..1]).await.unwrap();
        cluster.compact().await;
        assert_eq!(cluster.rows_at(&cluster.catalog.current(), backend % 3).unwrap(), rows);
        cluster.stop().await;
    }
}

#[tokio::test]
async fn a_replica_that_hangs_holds_up_no_load_and_is_sent_only_so_many() {
    let cluster = Cluster::on(Disks::apart(3), table(pairs(KeyModel::Duplicate), 1), still()).await;
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    cluster.network(1).handle(move |_, _: StageBatches| {
        counted.fetch_add(1, Ordering::Relaxed);
        std::future::pending()
    });
    for key in 0..270 {
        cluster.load(&keys(key..key + 1)).await.unwrap();
    }
    assert!(!cluster.table().shards[0].is_current(node(1)));
    assert!((1..=256).contains(&calls.load(Ordering::Relaxed)));
    assert_eq!(cluster.rows(), keys(0..270));
    cluster.stop().await;
}

#[tokio::test]
async fn another_replica_writes_the_segment_or_base_that_one_hangs_on() {
    let options = WriterOptions { small_load_bytes: 0, replica_patience: Duration::from_millis(50), ..quiet() };
    let cluster = Cluster::on(Disks::apart(3), table(pairs(KeyModel::Duplicate), 1), options).await;
    // Whichever is asked last has no limit, so it must be the sound one.
    for &node in &cluster.table().shards[0].replicas[..2] {
        cluster.network(index(node)).handle(|_, _: StageSegment| std::future::pending());
    }
    cluster.network(index(cluster.table().shards[0].replicas[0])).handle(|_, _: WriteBase| std::future::pending());
    cluster.load(&keys(0..10)).await.unwrap();
    cluster.compact().await;
    cluster.assert_healthy(3, &keys(0..10)).await;
    cluster.assert_no_stray_files().await;
    cluster.stop().await;
}

#[tokio::test]
async fn a_write_needs_a_majority() {
    let cluster = Cluster::on(Disks::apart(3), table(pairs(KeyModel::Duplicate), 1), tiny()).await;
    cluster.disks.0[1..3].iter().for_each(|disk| disk.fail_from(0));
    for rows in [1, 500] {
        let error = cluster.load(&ints((0..rows).map(|key| [key, 0]))).await.unwrap_err();
        assert!(error.kind == ErrorKind::Unavailable && error.message.contains("no majority"), "{error}");
    }
    cluster.disks.0.iter().for_each(|disk| disk.heal());
    assert!(cluster.rows().is_empty());
    cluster.assert_no_stray_files().await;
}

#[tokio::test]
async fn replicas_that_each_missed_a_write_still_fold_and_compact() {
    let cluster = Cluster::on(Disks::apart(3), table(sums(DataType::Int), 1), still()).await;
    for disk in &cluster.disks.0[1..] {
        disk.fail_from(0);
        cluster.load(&ints([[1, 5]])).await.unwrap();
        disk.heal();
    }
    cluster.compact().await;
    for backend in 0..3 {
        assert_eq!(cluster.rows_at(&cluster.catalog.current(), backend).unwrap(), ints([[1, 15]]));
    }
}
