//! A damaged segment does not keep its shard from being flushed or emptied.

use std::time::Duration;

use staffa_catalog::Ddl;
use staffa_common::ErrorKind;
use staffa_common::fs::FileSystem;
use staffa_common::partition::{Distribution, Partitioning};
use staffa_common::schema::KeyModel;
use staffa_txn::{LoadOptions, WriterOptions};

use crate::cluster::{Cluster, eventually, quiet};
use crate::tables::{ids, int, ints, pairs, partitioned, range};

/// Has the partitions `low`, whose one segment `damage` is given to change, and `high`.
async fn damaged(model: KeyModel, damage: impl FnOnce(&dyn staffa_common::fs::File)) -> Cluster {
    let by = Partitioning::Range { columns: ids(&[0]), automatic: None };
    let halves = vec![range("low", None, Some(int(1000))), range("high", Some(int(1000)), None)];
    let mut cluster =
        Cluster::new(partitioned(pairs(model), by, halves, Distribution::Hash(ids(&[0])), 1), quiet()).await;
    cluster.load(&ints((0..=1000).map(|key| [key, key * key]))).await.unwrap();
    cluster.compact().await;
    let file = cluster.base().iter().find(|segment| segment.rows == 1000).unwrap().file;
    damage(&*cluster.disks.0[1].open(format!("/data/files/{file}").as_ref()).unwrap());
    cluster.restart().await;
    cluster
}

#[tokio::test]
async fn emptying_its_partition_gets_rid_of_a_damaged_segment() {
    for way in 0..4 {
        let cluster = damaged(KeyModel::Unique, |file| file.resize(20).unwrap()).await;
        cluster.load(&ints([[1, 1]])).await.unwrap();
        assert_eq!(cluster.rows_at(&cluster.catalog.current(), 0).unwrap_err().kind, ErrorKind::Corrupt);
        let (table, partitions) = (cluster.table().id, Some(vec!["low".to_owned()]));
        let emptied = match way {
            0 => cluster.catalog.alter(Ddl::Truncate { table, partitions: None }).await,
            1 => cluster.catalog.alter(Ddl::Truncate { table, partitions }).await,
            2 => cluster.catalog.alter(Ddl::DropPartition { table, name: "low".into() }).await,
            _ => cluster.load_with(LoadOptions { partitions, overwrite: true, ..LoadOptions::default() }, &[]).await,
        };
        emptied.unwrap();
        let expected = ints((way > 0).then_some([1000, 1_000_000]));
        assert_eq!(cluster.rows(), expected);
        cluster.compact().await;
        assert_eq!(cluster.rows(), expected);
        cluster.assert_no_stray_files().await;
    }
}

#[tokio::test]
async fn flushes_go_on_while_a_merge_cannot_read_its_input() {
    let mut cluster =
        damaged(KeyModel::Duplicate, |file| file.write_at(file.size().unwrap() / 3, b"damage").unwrap()).await;
    cluster.options = WriterOptions { flush_commits: 1, flush_age: Duration::from_millis(10), ..quiet() };
    cluster.restart().await;
    for key in 0..8 {
        cluster.load(&ints([[key, 0]])).await.unwrap();
        eventually("the load is flushed", async || cluster.pending() == 0).await;
    }
    assert_eq!(cluster.writer.compact(cluster.table().id).await.unwrap_err().kind, ErrorKind::Corrupt);
}
