//! A table that is made by a load appears with its rows, or never.

use staffa_catalog::Ddl;
use staffa_catalog::ddl::NewTable;
use staffa_common::ErrorKind;
use staffa_common::schema::KeyModel;
use staffa_txn::Load;

use crate::cluster::{Cluster, eventually, tiny};
use crate::tables::{batch, ints, pairs, table};

async fn without_table() -> Cluster {
    Cluster::new(NewTable { name: "other".into(), ..table(pairs(KeyModel::Unique), 1) }, tiny()).await
}

async fn filled(cluster: &Cluster, value: i64) -> Load {
    let schema = pairs(KeyModel::Unique);
    let mut load = cluster.writer.begin_new_table(table(schema.clone(), 2)).await.unwrap();
    load.write(batch(&schema, &ints((0..500).map(|key| [key, value])))).await.unwrap();
    load
}

#[tokio::test]
async fn the_first_commit_takes_the_name_and_the_others_leave_nothing() {
    let mut cluster = without_table().await;
    let (dropped, loser, winner) = (filled(&cluster, 0).await, filled(&cluster, 1).await, filled(&cluster, 2).await);
    let before = cluster.catalog.current();
    assert!(before.table("db", "t").is_err());
    winner.commit().await.unwrap();
    assert!(cluster.catalog.current().definitions_version > before.definitions_version);
    drop((dropped, before));
    assert_eq!(loser.commit().await.unwrap_err().kind, ErrorKind::TableExists);
    let late = cluster.writer.begin_new_table(table(pairs(KeyModel::Unique), 1)).await;
    assert_eq!(late.err().unwrap().kind, ErrorKind::TableExists);
    eventually("the unnamed tables are gone", async || cluster.catalog.current().tables.len() == 2).await;
    cluster.assert_no_stray_files().await;
    cluster.assert_lasting(&ints((0..500).map(|key| [key, 2]))).await;
}

#[tokio::test]
async fn a_crash_leaves_no_table_and_no_files() {
    let mut cluster = without_table().await;
    let load = filled(&cluster, 0).await;
    cluster.crash(0).await;
    drop(load);
    eventually("the unnamed table is gone", async || cluster.catalog.current().tables.len() == 1).await;
    cluster.assert_no_stray_files().await;
    cluster.catalog.alter(Ddl::CreateTable(table(pairs(KeyModel::Unique), 1))).await.unwrap();
}
