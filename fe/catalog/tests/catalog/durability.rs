//! Restarts, checkpoints, failing disks and damaged files.

use std::path::Path;
use std::sync::Arc;

use staffa_catalog::{Catalog, CatalogOptions, Ddl, Origin};
use staffa_common::ErrorKind::{self, *};
use staffa_common::Result;
use staffa_common::clock::SystemClock;
use staffa_common::fs::{DiskFileSystem, FaultyFileSystem, File, FileSystem};
use staffa_common::ids::TxnId;

use crate::fixtures::*;

fn open_file(fs: &dyn FileSystem, name: &str) -> Arc<dyn File> {
    fs.open(&Path::new(DIR).join(name)).unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_real_folder_reopens_as_it_was() {
    let dir = tempfile::tempdir().unwrap();
    let mut committed = Vec::new();
    for round in 0..3 {
        let (fs, clock, origin) =
            (Arc::new(DiskFileSystem), Arc::new(SystemClock), if round == 0 { Origin::Found } else { Origin::Resume });
        let catalog =
            Catalog::open(fs, dir.path(), clock, network(FRONTEND), CLUSTER, origin, CatalogOptions::default())
                .await
                .unwrap();
        if round == 0 {
            set_up(&catalog).await.unwrap();
        }
        assert_eq!(pending(&catalog.current()), committed);
        committed.push(commit(&catalog, Some(&round.to_string())).await.unwrap());
        assert_eq!(label(&catalog, "0").await, Some(committed[0]));
        catalog.shutdown().await;
    }
}

#[tokio::test]
async fn checkpoints_keep_the_log_short() {
    let (fs, clock) = (FaultyFileSystem::new(), Arc::default());
    let catalog = open(fs.until_crash(), &clock, 10).await.unwrap();
    set_up(&catalog).await.unwrap();
    let long_label = |number: usize| format!("{number:01000}");
    let mut committed = Vec::new();
    let mut log_bytes = u64::MAX;
    // The labels alone pass 200 kB. A checkpoint is written in the background, so this waits for one.
    while committed.len() < 200 || log_bytes > 150_000 {
        committed.push(commit(&catalog, Some(&long_label(committed.len()))).await.unwrap());
        log_bytes = open_file(&*fs, "log").size().unwrap();
        assert!(committed.len() < 5000, "the log is never cut");
    }
    fs.crash(0);
    let catalog = open(fs, &clock, 10).await.unwrap();
    assert_eq!(pending(&catalog.current()), committed);
    for (number, txn) in committed.into_iter().enumerate() {
        assert_eq!(label(&catalog, &long_label(number)).await, Some(txn));
    }
}

#[tokio::test]
async fn a_large_state_is_not_saved_again_for_a_few_small_entries() {
    let (fs, clock) = (FaultyFileSystem::new(), Arc::default());
    let catalog = open(fs.clone(), &clock, 10).await.unwrap();
    set_up(&catalog).await.unwrap();
    catalog.alter(Ddl::SetGlobal { name: "large".into(), value: Some("x".repeat(1 << 20)) }).await.unwrap();
    crate::cluster::eventually("the log is cut", || open_file(&*fs, "log").size().unwrap() < 1 << 20).await;
    commit(&catalog, None).await.unwrap();
    let calls = fs.calls();
    for _ in 0..100 {
        commit(&catalog, None).await.unwrap();
    }
    assert!(fs.calls() - calls < 220, "each takes one write and one sync");
}

#[tokio::test]
async fn a_log_of_few_but_large_entries_is_cut() {
    let (fs, clock) = (FaultyFileSystem::new(), Arc::default());
    let catalog = open(fs.clone(), &clock, 1000).await.unwrap();
    let (mut entries, mut log_bytes) = (0, 0);
    while let size = open_file(&*fs, "log").size().unwrap()
        && size >= std::mem::replace(&mut log_bytes, size)
    {
        catalog.alter(Ddl::SetGlobal { name: "large".into(), value: Some("x".repeat(1 << 19)) }).await.unwrap();
        entries += 1;
        assert!(entries < 500, "the log is never cut");
    }
}

async fn commit_all(catalog: &Catalog, labels: &[String], acknowledged: &mut Vec<TxnId>) -> Result<()> {
    set_up(catalog).await?;
    for label in labels {
        acknowledged.push(commit(catalog, Some(label)).await?);
    }
    Ok(())
}

/// Fails each call in turn of founding, commits, checkpoints, log cuts, shutdown and a restart. Then cuts the power.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_failed_call_loses_or_doubles_a_commit() {
    let labels: Vec<_> = (0..10).map(|number| format!("load-{number}")).collect();
    let clock = Arc::default();
    for nth in 0.. {
        let fs = FaultyFileSystem::new();
        if nth % 2 == 0 {
            fs.fail_call(nth / 2)
        } else {
            fs.fail_from(nth / 2)
        }
        let (mut acknowledged, mut in_doubt) = (Vec::new(), false);
        for half in labels.chunks(5) {
            let Ok(catalog) = open(fs.until_crash(), &clock, 4).await else { break };
            let outcome = commit_all(&catalog, half, &mut acknowledged).await;
            if let Err(error) = &outcome {
                assert!(matches!(error.kind, OutcomeUnknown | Unavailable), "{nth}: {error:?}");
                in_doubt = error.kind == OutcomeUnknown;
                assert_eq!(catalog.snapshot().await.unwrap_err().kind, Unavailable, "{nth}");
            }
            catalog.shutdown().await;
            if outcome.is_err() {
                break;
            }
        }
        let failed = fs.has_failed();
        fs.crash(nth);

        let catalog = open(fs.clone(), &clock, 1000).await.unwrap_or_else(|error| panic!("{nth}: {error}"));
        assert!(acknowledged.is_empty() || !catalog.current().tables.is_empty(), "{nth}");
        set_up(&catalog).await.unwrap();
        let found = pending(&catalog.current());
        assert!(found.starts_with(&acknowledged) && found.len() <= acknowledged.len() + in_doubt as usize, "{nth}");
        let holders = futures::future::join_all(labels.iter().map(|name| label(&catalog, name))).await;
        assert_eq!(holders.into_iter().flatten().collect::<Vec<_>>(), found, "{nth}");
        assert!(Some(&commit(&catalog, None).await.unwrap()) > found.last(), "{nth}");
        catalog.shutdown().await;
        if !failed {
            assert!(nth > 100 && acknowledged.len() == labels.len());
            break;
        }
    }
}

#[tokio::test]
async fn an_unconfirmed_commit_names_its_label_and_what_a_restart_shows_is_durable() {
    let (fs, clock) = (FaultyFileSystem::new(), Arc::default());
    let catalog = open(fs.clone(), &clock, 1000).await.unwrap();
    set_up(&catalog).await.unwrap();
    commit(&catalog, Some("first")).await.unwrap();
    let (txn, database) = (catalog.new_txn_id().await.unwrap(), catalog.current().databases["d"].id);
    fs.fail_call(1);
    let request = load(&catalog.current(), txn, None);
    let request = staffa_catalog::CommitRequest { label: Some("second".into()), ..request };
    assert_fails(catalog.commit(request).await, OutcomeUnknown, "label 'second'");
    assert_fails(catalog.label(database, "second").await, Unavailable, "injected failure");
    assert_fails(catalog.abort(txn, vec![]).await, Unavailable, "needs a restart");
    catalog.shutdown().await;

    let catalog = open(fs.until_crash(), &clock, 1000).await.unwrap();
    assert_eq!(label(&catalog, "second").await, Some(txn));
    fs.crash(0);
    assert_eq!(label(&open(fs, &clock, 1000).await.unwrap(), "second").await, Some(txn));
}

async fn assert_refused(damage: impl FnOnce(&dyn FileSystem), kind: ErrorKind, cause: &str) {
    let (fs, clock) = (FaultyFileSystem::new(), Arc::default());
    let catalog = open(fs.clone(), &clock, 1000).await.unwrap();
    set_up(&catalog).await.unwrap();
    catalog.shutdown().await;
    damage(&*fs);
    assert_fails(open(fs, &clock, 1000).await.map(drop), kind, cause);
}

#[tokio::test]
async fn damaged_missing_and_newer_files_are_refused() {
    for name in ["log", "checkpoint"] {
        let write = |offset, bytes: &'static [u8]| {
            move |fs: &dyn FileSystem| open_file(fs, name).write_at(offset, bytes).unwrap()
        };
        assert_refused(write(0, b"other"), Corrupt, "is not a Staffa catalog").await;
        assert_refused(write(8, &[2]), Unsupported, "format version 2").await;
        assert_refused(write(12, &[0; 16]), Corrupt, "another cluster").await;
        assert_refused(|fs| fs.remove(&Path::new(DIR).join(name)).unwrap(), Corrupt, "missing").await;
    }
    for offset in [28, 33, 41] {
        assert_refused(|fs| open_file(fs, "log").write_at(offset, b"bad").unwrap(), Corrupt, "damaged at byte 28")
            .await;
    }
    assert_refused(|fs| open_file(fs, "checkpoint").resize(100).unwrap(), Corrupt, "cut short").await;
}
