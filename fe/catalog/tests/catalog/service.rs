//! A running catalog: group commit, labels, garbage and fencing.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use staffa_catalog::{Catalog, Ddl};
use staffa_common::ErrorKind::*;
use staffa_common::clock::ManualClock;
use staffa_common::fs::FaultyFileSystem;
use staffa_common::ids::DatabaseId;

use crate::fixtures::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

async fn start(entries_per_checkpoint: u64) -> (Arc<FaultyFileSystem>, Arc<ManualClock>, Arc<Catalog>) {
    let (fs, clock) = (FaultyFileSystem::new(), Arc::default());
    let catalog = open(fs.clone(), &clock, entries_per_checkpoint).await.unwrap();
    set_up(&catalog).await.unwrap();
    (fs, clock, catalog)
}

#[tokio::test]
async fn commits_cost_one_write_and_one_sync_alone_or_together() {
    let (fs, _, catalog) = start(1000).await;
    commit(&catalog, None).await.unwrap();
    let (calls, mut changes) = (fs.calls(), catalog.subscribe());
    let txn = commit(&catalog, None).await.unwrap();
    assert_eq!(fs.calls() - calls, 2);
    assert!(catalog.snapshot().await.unwrap().is_committed(txn) && changes.has_changed().unwrap());

    let (calls, version) = (fs.calls(), *changes.borrow_and_update());
    let txns = join_all((0..20).map(|_| commit(&catalog, None))).await;
    assert_eq!((fs.calls() - calls, catalog.current().version - version), (2, 1));
    assert_eq!(pending(&catalog.current())[2..], txns.into_iter().map(Result::unwrap).collect::<Vec<_>>());
}

#[tokio::test]
async fn commands_of_one_entry_succeed_or_fail_separately() {
    let (_, _, catalog) = start(1000).await;
    let mut requests = Vec::new();
    for label in ["a", "a", "b", "b"] {
        requests.push(load(&catalog.current(), catalog.new_txn_id().await.unwrap(), Some(label)));
    }
    requests[2].tables[0].schema_version = 9;
    let (version, winners) = (catalog.current().version, [requests[0].txn, requests[3].txn]);
    let results = join_all(requests.into_iter().map(|request| catalog.commit(request))).await;
    let failures: Vec<_> = results.into_iter().map(|result| result.err().map(|error| error.kind)).collect();
    assert_eq!(failures, [None, Some(LabelExists), Some(Conflict), None]);
    assert_eq!((catalog.current().version, pending(&catalog.current())), (version + 1, winners.to_vec()));
    assert_eq!([label(&catalog, "a").await, label(&catalog, "b").await], winners.map(Some));
    assert_eq!(catalog.label(DatabaseId(999), "a").await, Ok(None));
}

#[tokio::test]
async fn a_label_lasts_three_days() {
    for entries_per_checkpoint in [1, 3, 1000] {
        let (fs, clock, mut catalog) = start(entries_per_checkpoint).await;
        for _ in 0..3 {
            let txn = commit(&catalog, Some("daily")).await.unwrap();
            clock.advance(3 * DAY - Duration::from_micros(1));
            for _ in 0..5 {
                assert_fails(commit(&catalog, Some("daily")).await, LabelExists, "'daily'");
            }
            catalog.shutdown().await;
            catalog = open(fs.clone(), &clock, entries_per_checkpoint).await.unwrap();
            assert_eq!(label(&catalog, "daily").await, Some(txn));
            clock.advance(Duration::from_micros(1));
            assert_eq!(label(&catalog, "daily").await, None);
        }
        assert_eq!(pending(&catalog.current()).len(), 3);
    }
}

#[tokio::test]
async fn a_file_is_collectable_once_retired_and_unpinned() {
    let (_, _, catalog) = start(1000).await;
    let (loaded, job) = (commit(&catalog, None).await.unwrap(), catalog.new_txn_id().await.unwrap());
    let rewrite = flush(&catalog.current(), job, 0);
    catalog.rewrite(rewrite).await.unwrap();
    assert_eq!(catalog.collectable(), [], "the second shard still names the batch");

    let reader = catalog.snapshot().await.unwrap();
    catalog.rewrite(flush(&reader, job, 1)).await.unwrap();
    let failed = catalog.new_txn_id().await.unwrap();
    catalog.abort(failed, vec![file(failed, 0)]).await.unwrap();
    assert_eq!(catalog.collectable(), [file(failed, 0)]);
    drop(reader);
    assert_eq!(catalog.collectable(), [file(loaded, 0), file(failed, 0)]);
    catalog.forget(catalog.collectable()).await.unwrap();

    // A rewrite that keeps its segment retires nothing.
    let rewrite = flush(&catalog.current(), job, 0);
    catalog.rewrite(rewrite).await.unwrap();
    assert_eq!(catalog.collectable(), []);
    let shared = commit(&catalog, None).await.unwrap();
    catalog.alter(Ddl::DropDatabase { name: "d".into() }).await.unwrap();
    assert_eq!(catalog.collectable(), [file(job, 0), file(job, 1), file(shared, 0)]);
}

#[tokio::test]
async fn a_restart_fences_only_the_ids_of_earlier_processes() {
    let (fs, clock, catalog) = start(1000).await;
    let old = catalog.new_txn_id().await.unwrap();
    catalog.shutdown().await;
    assert_fails(commit(&catalog, None).await, Unavailable, "shut down");

    let catalog = open(fs, &clock, 1000).await.unwrap();
    let new = catalog.new_txn_id().await.unwrap();
    let state = catalog.current();
    assert!(new > old && state.is_fenced(old) && !state.is_fenced(new));
    assert_fails(catalog.commit(load(&state, old, None)).await, Conflict, "aborted");
    catalog.commit(load(&state, new, None)).await.unwrap();
}

#[tokio::test]
async fn a_snapshot_pins_no_file_that_came_after_it() {
    let (_, _, catalog) = start(1000).await;
    let truncate = Ddl::Truncate { table: table(&catalog.current()).id, partitions: None };
    // Begun before the snapshot, but committed after it.
    let after = catalog.new_txn_id().await.unwrap();
    let before = commit(&catalog, None).await.unwrap();
    let reader = catalog.snapshot().await.unwrap();
    catalog.commit(load(&reader, after, None)).await.unwrap();
    catalog.alter(truncate).await.unwrap();
    assert_eq!(catalog.collectable(), [file(after, 0)]);
    drop(reader);
    assert_eq!(catalog.collectable(), [file(after, 0), file(before, 0)]);
}
