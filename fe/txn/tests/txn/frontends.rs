//! Three frontends write to the same shards.

use std::sync::Arc;

use futures::future::join_all;
use staffa_catalog::ddl::NewTable;
use staffa_catalog::nodes::NodeInfo;
use staffa_catalog::{Catalog, Origin};
use staffa_common::fs::FaultyFileSystem;
use staffa_common::ids::NodeId;
use staffa_common::schema::KeyModel;
use staffa_common::{DataType, ErrorKind};
use staffa_txn::{BeginError, LabelState, LoadOptions, WriterOptions};

use crate::cluster::{Cluster, Disks, eventually, quiet, tiny};
use crate::nodes::{self, FIRST_FRONTEND, Switchboard};
use crate::tables::{ints, keys, pairs, sums, table};

/// The same cluster as each frontend sees it. The first founded it, and leads.
async fn three_frontends(table: NewTable, options: WriterOptions) -> Vec<Cluster> {
    let mut views = vec![Cluster::on(Disks::apart(3), table, options.clone()).await];
    let add = async |catalog: &Arc<Catalog>, switchboard: &Switchboard, node| {
        let address = switchboard.find(node).unwrap().address(node).unwrap();
        catalog.add_frontend(node, NodeInfo { address, ..NodeInfo::default() }).await.unwrap();
    };
    add(&views[0].catalog, &views[0].switchboard, FIRST_FRONTEND).await;
    for node in [101, 102].map(NodeId) {
        let first = &views[0];
        let network = first.switchboard.connect(node).await;
        let (catalog, writer) =
            nodes::frontend(&network, &FaultyFileSystem::new(), Origin::Join, options.clone()).await.unwrap();
        add(&first.catalog, &first.switchboard, node).await;
        eventually("it has the catalog", async || catalog.snapshot().await.is_ok()).await;
        views.push(Cluster { catalog, writer, ..first.clone() });
    }
    eventually("all vote", async || views.iter().all(|view| view.catalog.voters().len() == 3)).await;
    views
}

async fn stop(views: &[Cluster]) {
    join_all(views.iter().map(|view| view.writer.shutdown())).await;
    join_all(views.iter().map(Cluster::stop)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sums_from_every_frontend_stop_exactly_at_the_limit() {
    let views = three_frontends(table(sums(DataType::SmallInt), 1), tiny()).await;
    let amounts: Vec<i64> = (0..45).map(|load| if load % 2 == 0 { 2000 } else { 15 }).collect();
    let loads =
        amounts.iter().zip(views.iter().cycle()).map(async |(&amount, view)| view.load(&ints([[1, amount]])).await);
    let mut total = 0;
    for (amount, outcome) in amounts.iter().zip(join_all(loads).await) {
        match outcome {
            Ok(()) => total += amount,
            Err(error) => assert_eq!(error.kind, ErrorKind::Overflow, "{error}"),
        }
    }
    assert!(total > i64::from(i16::MAX) - 2000);
    views[0].catalog.snapshot().await.unwrap();
    views[0].assert_healthy(3, &ints([[1, total]])).await;
    stop(&views).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn turns_and_labels_hold_across_frontends() {
    let views = three_frontends(table(pairs(KeyModel::Unique), 1), quiet()).await;
    let labelled = || LoadOptions { label: Some("once".into()), ..LoadOptions::default() };
    let turn = views[1].writer.turn(views[1].table().id).await.unwrap();
    let mut waiting = views[2].begin(labelled()).await.unwrap();
    let txn = waiting.txn();
    waiting.write(views[2].batch(&ints([[1, 2]]))).await.unwrap();
    let waiting = tokio::spawn(waiting.commit());
    eventually("its rows are staged", async || !views[0].storages[0].list().is_empty()).await;
    let state = async || views[0].writer.label_state("db", "once").await.unwrap();
    eventually("the label shows as running", async || state().await == LabelState::Running(txn)).await;

    let mut holder = views[1].begin(LoadOptions { reads_table: true, ..LoadOptions::default() }).await.unwrap();
    holder.write(views[1].batch(&ints([[1, 1]]))).await.unwrap();
    holder.commit_in_turn(&turn).await.unwrap();
    drop(turn);
    waiting.await.unwrap().unwrap();
    let again = views[0].writer.begin(&views[0].catalog.current(), "db", "t", labelled()).await;
    assert!(matches!(again, Err(BeginError::Finished { .. })));
    views[2].compact().await;
    assert_eq!((views[2].pending(), views[2].base().len()), (0, 1));
    views[2].assert_healthy(3, &ints([[1, 2]])).await;
    stop(&views).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_leader_takes_up_the_background_work_and_collects_the_loads_of_the_old() {
    let mut views = three_frontends(table(pairs(KeyModel::Unique), 2), tiny()).await;
    let old = views.remove(0);
    let mut orphan = old.begin(LoadOptions::default()).await.unwrap();
    orphan.write(old.batch(&keys(1000..1600))).await.unwrap();
    eventually("segments are staged", async || !old.storages[0].list().is_empty()).await;
    old.kill_backend(2).await;
    old.load(&keys(0..10)).await.unwrap();
    old.switchboard.disconnect(FIRST_FRONTEND);
    old.catalog.shutdown().await;
    drop(orphan);

    eventually("writes resume", async || views[0].load(&keys(10..20)).await.is_ok()).await;
    views[1].start_backend(2, None).await.unwrap();
    eventually("all is flushed", async || views[1].pending() == 0).await;
    views[1].assert_healthy(3, &keys(0..20)).await;
    views[1].assert_no_stray_files().await;
    views.push(old);
    stop(&views).await;
}
