//! What a load promises: labels, atomicity, its cost, and the turn.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::AsArray;
use futures::FutureExt;
use futures::future::join_all;
use staffa_common::manifest::Step;
use staffa_common::partition::{Distribution, Partitioning};
use staffa_common::schema::KeyModel;
use staffa_common::{DataType, Error, ErrorKind, Value};
use staffa_txn::{BeginError, LabelState, LoadOptions, WriterOptions};

use crate::cluster::{Cluster, Disks, eventually, quiet, still, tiny};
use crate::tables::{Row, ids, ints, pairs, partitioned, schema, sorted, table};

fn labelled(label: &str) -> LoadOptions {
    LoadOptions { label: Some(label.into()), ..LoadOptions::default() }
}

fn many(count: i64) -> Vec<Row> {
    ints((0..count).map(|key| [key, key]))
}

#[tokio::test]
async fn a_label_commits_once() {
    let mut cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), quiet()).await;
    let begin =
        async |cluster: &Cluster| cluster.writer.begin(&cluster.catalog.current(), "db", "t", labelled("b7")).await;
    let dropped = begin(&cluster).await.unwrap();
    assert!(matches!(begin(&cluster).await, Err(BeginError::Running { txn, .. }) if txn == dropped.txn()));
    assert_eq!(cluster.writer.label_state("db", "b7").await.unwrap(), LabelState::Running(dropped.txn()));
    drop(dropped);
    assert_eq!(cluster.writer.label_state("db", "b7").await.unwrap(), LabelState::Unknown);

    let mut load = begin(&cluster).await.unwrap();
    let committed = load.txn();
    load.write(cluster.batch(&many(1))).await.unwrap();
    load.commit().await.unwrap();
    cluster.crash(0).await;
    assert!(matches!(begin(&cluster).await, Err(BeginError::Finished { txn, .. }) if txn == committed));
    assert_eq!(cluster.writer.label_state("db", "b7").await.unwrap(), LabelState::Committed(committed));
    assert_eq!(cluster.rows(), many(1));
}

#[tokio::test]
async fn a_generated_label_guards_a_retry_too() {
    let mut cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), quiet()).await;
    let load = cluster.begin(LoadOptions::default()).await.unwrap();
    let (label, txn) = (load.label().to_owned(), load.txn());
    load.commit().await.unwrap();
    cluster.restart().await;
    assert_eq!(cluster.writer.label_state("db", &label).await.unwrap(), LabelState::Committed(txn));
    assert_eq!(cluster.load_with(labelled(&label), &many(1)).await.unwrap_err().kind, ErrorKind::LabelExists);
}

#[tokio::test]
async fn a_generated_label_is_settled_before_it_counts_as_free() {
    let cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), quiet()).await;
    for retries in [false, true] {
        let load = cluster.begin(LoadOptions::default()).await.unwrap();
        let (label, txn) = (load.label().to_owned(), load.txn());
        assert_eq!(cluster.writer.label_state("db", &label).await.unwrap(), LabelState::Running(txn));
        // As after an unknown outcome: the label is let go, and the commit could still arrive.
        drop(load);
        assert!(!cluster.catalog.current().has_ended(txn));
        match retries {
            true => cluster.load_with(labelled(&label), &many(1)).await.unwrap(),
            false => assert_eq!(cluster.writer.label_state("db", &label).await.unwrap(), LabelState::Unknown),
        }
        let state = cluster.catalog.current();
        assert!(state.has_ended(txn) && !state.is_committed(txn));
    }
}

#[tokio::test]
async fn a_misspelt_label_is_refused() {
    let cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), quiet()).await;
    for label in ["", "two words", &"x".repeat(129)] {
        assert_eq!(cluster.load_with(labelled(label), &[]).await.unwrap_err().kind, ErrorKind::Invalid);
    }
}

#[tokio::test]
async fn a_small_load_is_one_append_and_one_sync_however_many_tablets_it_touches() {
    let partitioning = Partitioning::List { columns: ids(&[1]), automatic: true };
    let hash = Distribution::Hash(ids(&[0]));
    let cluster = Cluster::new(partitioned(pairs(KeyModel::Unique), partitioning, Vec::new(), hash, 8), still()).await;
    cluster.load(&many(1)).await.unwrap();
    let before = cluster.disks.0[1].calls();
    cluster.load(&many(100)).await.unwrap();
    assert_eq!(cluster.rows(), many(100));
    assert_eq!(cluster.disks.0[1].calls() - before, 2);
}

#[tokio::test]
async fn a_large_load_reaches_disk_before_its_commit_and_goes_if_it_is_dropped() {
    let cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 3), tiny()).await;
    let mut load = cluster.begin(LoadOptions::default()).await.unwrap();
    load.write(cluster.batch(&many(2000))).await.unwrap();
    eventually("segments are staged", async || cluster.storages[0].list().len() > 30).await;
    assert!(cluster.rows().is_empty());
    drop(load);
    cluster.assert_no_stray_files().await;
}

#[tokio::test]
async fn the_files_of_a_load_that_died_go_at_the_next_start() {
    let mut cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), tiny()).await;
    let mut load = cluster.begin(LoadOptions::default()).await.unwrap();
    load.write(cluster.batch(&many(2000))).await.unwrap();
    eventually("segments are staged", async || !cluster.storages[0].list().is_empty()).await;
    cluster.crash(1).await;
    eventually("they are gone", async || cluster.storages[0].list().is_empty()).await;
    assert!(load.commit().await.is_err());
}

#[tokio::test]
async fn a_first_keyed_load_keeps_the_segments_that_it_staged() {
    let cluster =
        Cluster::new(table(pairs(KeyModel::Primary), 1), WriterOptions { small_load_bytes: 0, ..tiny() }).await;
    let mut load = cluster.begin(LoadOptions::default()).await.unwrap();
    let txn = load.txn();
    // Scattered keys, so that the segments' ranges overlap, and one key twice.
    let mut rows = ints((0..479).map(|row| [row * 101 % 479, 0]));
    rows.extend(ints([[0, 1]]));
    load.write(cluster.batch(&rows)).await.unwrap();
    load.commit().await.unwrap();
    eventually("the load is flushed", async || cluster.pending() == 0).await;
    assert!(cluster.base().iter().all(|segment| segment.file.txn == txn && segment.rows == 48));
    assert_eq!(cluster.rows(), ints((0..479).map(|key| [key, i64::from(key == 0)])));
}

#[tokio::test]
async fn a_random_distribution_deals_loads_to_the_buckets_in_turn() {
    let table = partitioned(pairs(KeyModel::Duplicate), Partitioning::None, Vec::new(), Distribution::Random, 3);
    let cluster = Cluster::new(table, quiet()).await;
    for _ in 0..6 {
        cluster.load(&many(5)).await.unwrap();
    }
    for shard in &cluster.table().shards {
        let steps: Vec<_> = shard.manifest.pending.iter().flat_map(|commit| &commit.steps).collect();
        assert!(matches!(steps[..], [Step::LogBatch { rows: 5, .. }, Step::LogBatch { rows: 5, .. }]));
    }
}

#[tokio::test]
async fn a_load_cannot_commit_after_a_failed_write() {
    let cluster = Cluster::new(table(pairs(KeyModel::Duplicate), 1), quiet()).await;
    let mut load = cluster.begin(LoadOptions::default()).await.unwrap();
    load.write(cluster.batch(&many(1))).await.unwrap();
    assert_eq!(load.delete_keys(cluster.batch(&many(1))).await.unwrap_err().kind, ErrorKind::Invalid);
    assert!(load.commit().await.unwrap_err().message.contains("an earlier write failed"));
    assert!(cluster.rows().is_empty());
}

#[tokio::test]
async fn nothing_lands_while_the_turn_is_held() {
    let cluster = Cluster::new(table(pairs(KeyModel::Unique), 1), quiet()).await;
    let turn = cluster.writer.turn(cluster.table().id).await.unwrap();
    let mut waiting = cluster.begin(LoadOptions::default()).await.unwrap();
    waiting.write(cluster.batch(&ints([[1, 2]]))).await.unwrap();
    let mut waiting = Box::pin(waiting.commit());
    assert!((&mut waiting).now_or_never().is_none());
    eventually("its rows are staged", async || !cluster.storages[0].list().is_empty()).await;

    let mut holder = cluster.begin(LoadOptions { reads_table: true, ..LoadOptions::default() }).await.unwrap();
    holder.write(cluster.batch(&ints([[1, 1]]))).await.unwrap();
    holder.commit_in_turn(&turn).await.unwrap();
    assert_eq!(cluster.rows(), ints([[1, 1]]));
    drop(turn);
    waiting.await.unwrap();
    assert_eq!(cluster.rows(), ints([[1, 2]]));
}

#[tokio::test]
async fn a_commit_that_is_waiting_can_be_interrupted() {
    let cluster = Cluster::new(table(pairs(KeyModel::Unique), 1), quiet()).await;
    let _turn = cluster.writer.turn(cluster.table().id).await.unwrap();
    for overwrite in [false, true] {
        let mut load = cluster.begin(LoadOptions { overwrite, ..labelled("waits") }).await.unwrap();
        load.write(cluster.batch(&many(1))).await.unwrap();
        let storage = cluster.storages[0].clone();
        let kill = async move {
            while storage.list().is_empty() {
                tokio::task::yield_now().await;
            }
            Error::new(ErrorKind::Cancelled, "killed")
        };
        assert_eq!(load.interrupted_by(kill).commit().await.unwrap_err().kind, ErrorKind::Cancelled);
        assert_eq!(cluster.writer.label_state("db", "waits").await.unwrap(), LabelState::Unknown);
        cluster.assert_no_stray_files().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_loads_that_were_acknowledged_survive_a_power_cut() {
    for seed in 0..6 {
        let mut cluster = Cluster::on(Disks::shared(), table(pairs(KeyModel::Duplicate), 2), tiny()).await;
        cluster.disks.0[0].fail_from(150 + 90 * seed);
        let rows_of = |load: i64| ints((0..[3, 150][load as usize % 5 / 4]).map(move |key| [key, load]));
        let client = async |client: i64| {
            let mut load = client * 1000;
            while cluster.load_with(labelled(&load.to_string()), &rows_of(load)).await.is_ok() {
                load += 1;
            }
            client * 1000..load
        };
        let acknowledged = join_all((0..4).map(client)).await;
        cluster.crash(seed).await;
        let mut committed = BTreeSet::new();
        for load in acknowledged.iter().flat_map(|loads| loads.start..=loads.end) {
            let state = cluster.writer.label_state("db", &load.to_string()).await.unwrap();
            committed.extend((state != LabelState::Unknown).then_some(load));
        }
        assert!(acknowledged.into_iter().flatten().all(|load| committed.contains(&load)), "seed {seed}");
        assert_eq!(cluster.rows(), sorted(committed.into_iter().flat_map(rows_of).collect()), "seed {seed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_of_a_load_a_flush_and_a_compaction_may_fail() {
    let options = WriterOptions { small_load_bytes: 100, ..still() };
    for nth in 0.. {
        let mut cluster = Cluster::new(table(pairs(KeyModel::Unique), 1), options.clone()).await;
        let disk = cluster.disks.0[1].clone();
        disk.fail_call(nth);
        let mut expected = BTreeMap::new();
        for (keys, value) in [(0..20, 1), (5..7, 2)] {
            if cluster.load(&ints(keys.clone().map(|key| [key, value]))).await.is_ok() {
                expected.extend(keys.map(|key| (key, value)));
            }
            let outcome = cluster.writer.compact(cluster.table().id).await;
            assert!(outcome.is_ok() || disk.has_failed());
        }
        cluster.writer.remove_garbage().await.ok();
        let has_failed = disk.has_failed();
        disk.heal();
        let expected = ints(expected.into_iter().map(|(key, value)| [key, value]));
        assert_eq!(cluster.rows(), expected, "call {nth}");
        cluster.options = quiet();
        cluster.crash(nth).await;
        assert_eq!(cluster.rows(), expected, "call {nth}, after a crash");
        cluster.assert_no_stray_files().await;
        cluster.stop().await;
        if !has_failed {
            return assert!(nth > 20);
        }
    }
}

#[tokio::test]
async fn buffered_rows_do_not_keep_their_parent_batches_alive() {
    for buckets in [1, 4] {
        let schema = schema(KeyModel::Duplicate, 1, &[DataType::STRING]);
        let cluster = Cluster::new(table(schema, buckets), quiet()).await;
        let rows: Vec<_> = (0..2000).map(|row| vec![Value::text(format!("{row:0100}"))]).collect();
        let parent = cluster.batch(&rows);
        let strings = parent.column(0).as_string_view().data_buffers()[0].clone();
        let mut load = cluster.begin(LoadOptions::default()).await.unwrap();
        for row in 0..64 {
            load.write(parent.slice(row, 1)).await.unwrap();
        }
        drop(parent);
        assert_eq!(strings.strong_count(), 1);
        load.commit().await.unwrap();
        assert_eq!(cluster.rows(), rows[..64]);
    }
}
