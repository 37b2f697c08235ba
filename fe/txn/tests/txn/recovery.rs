//! The operator's recovery after data is lost for good.

use staffa_catalog::nodes::NodeChange;
use staffa_catalog::placement::{Move, PlacementChange};
use staffa_common::ErrorKind;
use staffa_common::partition::{Distribution, Partitioning};
use staffa_common::schema::KeyModel;
use staffa_txn::Loss;

use crate::cluster::{Cluster, Disks, index, node, quiet};
use crate::nodes::FIRST_FRONTEND;
use crate::repair::damage;
use crate::tables::{ids, int, keys, pairs, partitioned, range, table, with};

fn loss(partition: &str, bucket: usize, rows: u64) -> Loss {
    Loss { table: "db.t".into(), partition: partition.into(), bucket, rows }
}

async fn in_halves(backends: usize) -> Cluster {
    let by = Partitioning::Range { columns: ids(&[0]), automatic: None };
    let halves = vec![range("low", None, Some(int(100))), range("high", Some(int(100)), None)];
    let table = partitioned(pairs(KeyModel::Duplicate), by, halves, Distribution::Hash(ids(&[0])), 1);
    Cluster::on(Disks::apart(backends), table, quiet()).await
}

#[tokio::test]
async fn a_lost_majority_is_recovered_on_a_survivor_that_was_behind() {
    let mut cluster = in_halves(3).await;
    cluster.load(&keys(0..90)).await.unwrap();
    cluster.assert_healthy(3, &keys(0..90)).await;
    cluster.kill_backend(0).await;
    cluster.load(&keys(90..130)).await.unwrap();
    // A shard that has its majority is left alone.
    assert_eq!((cluster.writer.recover(&[]).await.unwrap(), cluster.table().shards[0].replicas.len()), (vec![], 3));
    cluster.kill_backend(1).await;
    cluster.kill_backend(2).await;
    assert!(cluster.writer.recover(&[]).await.unwrap_err().message.contains("no backend is left"));
    cluster.start_backend(0, None).await.unwrap();
    assert_eq!(cluster.load(&keys(0..1)).await.unwrap_err().kind, ErrorKind::Unavailable);
    assert!(cluster.writer.recover(&[node(1)]).await.unwrap_err().message.contains("backend 3 may have files of db.t"));

    assert_eq!(cluster.writer.recover(&[]).await.unwrap(), [loss("low", 0, 10), loss("high", 0, 30)]);
    cluster.load(&keys(90..95)).await.unwrap();
    cluster.assert_healthy(1, &keys(0..95)).await;
    cluster.start_backend(1, None).await.unwrap();
    cluster.assert_healthy(2, &keys(0..95)).await;
    cluster.assert_no_stray_files().await;
    cluster.stop().await;
}

#[tokio::test]
async fn dropping_the_only_replica_needs_force() {
    let single = with(table(pairs(KeyModel::Unique), 2), &[("replication_num", "1")]);
    let cluster = Cluster::on(Disks::apart(2), single, quiet()).await;
    cluster.load(&keys(0..100)).await.unwrap();
    let doomed = cluster.table().shards[1].replicas[0];
    let remove = || cluster.catalog.change_nodes(NodeChange::RemoveBackend(doomed));
    assert!(remove().await.unwrap_err().message.contains("db.t"));
    let losses = cluster.writer.recover(&[doomed]).await.unwrap();
    remove().await.unwrap();
    let left = cluster.rows_at(&cluster.catalog.current(), 1 - index(doomed)).unwrap().len() as u64;
    assert!(0 < left && left < 100);
    assert_eq!(losses, [loss("t", 1, 100 - left)]);
    cluster.load(&keys(0..100)).await.unwrap();
    cluster.assert_healthy(1, &keys(0..100)).await;
    cluster.stop().await;
}

#[tokio::test]
async fn a_deletion_by_place_does_not_outlive_the_segment_that_came_before_its_rows() {
    let cluster = in_halves(1).await;
    cluster.load(&keys(0..150)).await.unwrap();
    cluster.compact().await;
    cluster.delete_where(None, |row| row[0] == int(5)).await.unwrap().commit().await.unwrap();
    cluster.load(&keys(150..160)).await.unwrap();
    let low = cluster.base().iter().find(|segment| segment.rows == 100).unwrap().file;
    damage(&cluster, 0, low);
    assert!(cluster.mend(&cluster.catalog.current(), 0).await.unwrap_err().message.contains("no other replica"));
    assert_eq!(cluster.writer.recover(&[]).await.unwrap(), [loss("low", 0, 100)]);
    cluster.assert_healthy(1, &keys(100..160)).await;
    cluster.assert_no_stray_files().await;
    cluster.stop().await;
}

#[tokio::test]
async fn after_a_lost_majority_of_frontends_old_copies_are_kept_for_the_search() {
    let single = with(table(pairs(KeyModel::Unique), 1), &[("replication_num", "1")]);
    let cluster = Cluster::on(Disks::apart(2), single, quiet()).await;
    cluster.load(&keys(0..100)).await.unwrap();
    cluster.stop().await;
    staffa_catalog::recover(cluster.disks.0[0].clone(), "/catalog".as_ref(), FIRST_FRONTEND, 7).unwrap();
    let cluster = Cluster::open(cluster.disks, quiet()).await.unwrap();

    // The catalog now looks for the shard where it is not, and cannot tell where it is.
    let (bucket, holder) = cluster.table().buckets().map(|(bucket, shard)| (bucket, shard.replicas[0])).next().unwrap();
    let elsewhere = Move { bucket, replicas: vec![node(1 - index(holder))] };
    cluster.catalog.change_placement(PlacementChange::Force(elsewhere)).await.unwrap();
    tokio::time::sleep(quiet().patrol_period * 10).await;
    assert_eq!(cluster.writer.recover(&[]).await.unwrap(), []);
    cluster.assert_healthy(1, &keys(0..100)).await;
    cluster.assert_no_stray_files().await;
    cluster.stop().await;
}
