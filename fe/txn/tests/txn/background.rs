//! Flush, compaction and removal, left to themselves.

use std::collections::BTreeSet;
use std::time::Duration;

use staffa_catalog::Ddl;
use staffa_common::backend::SegmentLimits;
use staffa_common::fs::FileSystem;
use staffa_common::schema::KeyModel;
use staffa_txn::WriterOptions;

use crate::cluster::{Cluster, eventually, quiet, still, tiny};
use crate::tables::{int, ints, pairs, table};

#[tokio::test]
async fn an_idle_table_ends_as_one_segment_and_an_empty_log() {
    let options = WriterOptions { segment: quiet().segment, ..tiny() };
    let cluster = Cluster::new(table(pairs(KeyModel::Unique), 1), options).await;
    for load in 0..40 {
        cluster.load(&ints([[load % 25, load]])).await.unwrap();
    }
    eventually("the table is one segment", async || cluster.pending() == 0 && cluster.base().len() == 1).await;
    let log = cluster.disks.0[1].open("/data/log/000000000000.log".as_ref()).unwrap();
    eventually("the log is only its header", async || log.size().unwrap() == 8).await;
    assert_eq!(cluster.rows(), ints((0..25).map(|key| [key, if key < 15 { key + 25 } else { key }])));
}

#[tokio::test]
async fn a_flush_follows_the_count_or_the_bytes_of_pending_commits() {
    for options in [WriterOptions { flush_commits: 3, ..quiet() }, WriterOptions { flush_bytes: 1, ..quiet() }] {
        let cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), options).await;
        for load in 0..3 {
            cluster.load(&ints([[load, 0]])).await.unwrap();
        }
        eventually("the shard is flushed", async || cluster.pending() == 0).await;
    }
}

#[tokio::test]
async fn compact_leaves_the_fewest_segments() {
    let segment = SegmentLimits { rows: 100, plain_bytes: 1 << 20 };
    let cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), WriterOptions { segment, ..quiet() }).await;
    for load in 0..7 {
        cluster.load(&ints((0..61).map(|key| [key, load]))).await.unwrap();
    }
    cluster.delete_where(None, |row| row[0] == int(60)).await.unwrap().commit().await.unwrap();
    cluster.compact().await;
    let mut sizes: Vec<_> = cluster.base().iter().map(|segment| (segment.rows, segment.delete_marks)).collect();
    sizes.sort_by_key(|(rows, _)| *rows);
    assert_eq!(sizes, [20, 100, 100, 100, 100].map(|rows| (rows, None)));
}

#[tokio::test]
async fn a_snapshot_pins_its_files_and_a_dropped_table_frees_them() {
    let cluster = Cluster::new(table(pairs(KeyModel::Unique), 1), quiet()).await;
    cluster.load(&ints([[1, 1]])).await.unwrap();
    cluster.compact().await;
    cluster.load(&ints([[2, 2]])).await.unwrap();
    let snapshot = cluster.catalog.current();
    cluster.load(&ints([[1, 3]])).await.unwrap();
    cluster.compact().await;
    cluster.catalog.alter(Ddl::DropTable { database: "db".into(), name: "t".into() }).await.unwrap();
    cluster.writer.remove_garbage().await.unwrap();
    assert_eq!(cluster.rows_at(&snapshot, 0).unwrap(), ints([[1, 1], [2, 2]]));
    drop(snapshot);
    cluster.assert_no_stray_files().await;
    assert_eq!(cluster.storages[0].list(), []);
}

#[tokio::test]
async fn a_start_reads_no_segment_and_a_known_view_reads_nothing() {
    let mut cluster = Cluster::new(table(pairs(KeyModel::Unique), 32), still()).await;
    cluster.load(&ints((0..500).map(|key| [key, 0]))).await.unwrap();
    cluster.compact().await;
    cluster.assert_no_stray_files().await;
    let disk = cluster.disks.0[1].clone();
    let before = disk.calls();
    cluster.restart().await;
    assert!(disk.calls() - before < 32);

    let table = cluster.table();
    let view = || cluster.storages[0].view(&table.shards[0].manifest, &table.definition.schema).unwrap();
    let (first, before) = (view(), disk.calls());
    assert!(std::sync::Arc::ptr_eq(&first, &view()));
    assert_eq!(disk.calls(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_wait_for_a_flush_that_is_behind() {
    let options = WriterOptions { flush_commits: 1, longest_stall: Duration::from_secs(3600), ..quiet() };
    let cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), options).await;
    for load in 0..120 {
        cluster.load(&ints([[load, 0]])).await.unwrap();
        assert!(cluster.pending() <= 16);
    }
    assert!(cluster.base().len() < 16);
    assert_eq!(cluster.rows().len(), 120);
}

#[tokio::test]
async fn a_rewrite_that_keeps_losing_to_deletes_takes_the_turn() {
    let cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), quiet()).await;
    cluster.load(&ints((0..5).map(|key| [key, 0]))).await.unwrap();
    let table = cluster.table().id;
    let mut turn = cluster.writer.turn(table).await.unwrap();
    let deletes = async {
        let mut attempts = BTreeSet::new();
        for key in 0..3 {
            let delete = cluster.delete_where(None, |row| row[0] == int(key)).await.unwrap();
            // The first two attempts write their base and then wait to swap it in. The third waits to begin.
            let has_written = async || {
                let (held, state) = (cluster.storages[0].list(), cluster.catalog.current());
                attempts.extend(held.iter().map(|file| file.txn).filter(|&txn| !state.is_committed(txn)));
                attempts.len() > key as usize
            };
            if key < 2 {
                eventually("the rewrite has written its base", has_written).await;
            }
            delete.commit_in_turn(&turn).await.unwrap();
            assert_eq!(cluster.table().shards[0].manifest.epoch, 0);
            if key < 2 {
                // Queued before the turn is given up, so nothing but the waiting swap gets in between.
                turn = tokio::join!(biased; cluster.writer.turn(table), async { drop(turn) }).0.unwrap();
            }
        }
        drop(turn);
    };
    tokio::join!(deletes, cluster.compact());
    assert_eq!((cluster.pending(), cluster.rows()), (0, ints([[3, 0], [4, 0]])));
}

#[test]
fn buffers_and_segments_shrink_with_the_memory_limit() {
    let megabytes = |limit: u64| {
        let options = WriterOptions::within(limit << 20);
        (options.buffer_bytes >> 20, options.segment.plain_bytes >> 20)
    };
    assert_eq!([1, 1024, 8192, 1 << 20].map(megabytes), [(2, 3), (16, 24), (128, 192), (128, 192)]);
}
