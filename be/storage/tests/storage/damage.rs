//! The write log and the other files: shared syncs, torn tails, damage and format versions.

use std::path::Path;

use futures::future::join_all;
use staffa_common::backend::DeleteMarks;
use staffa_common::fs::{FaultyFileSystem, FileSystem};
use staffa_common::manifest::Step;
use staffa_common::{DataType, ErrorKind};

use crate::node::{append, copy_of, file, held, manifest, open, schema, stage};

const FIRST_LOG: &str = "/data/log/000000000000.log";

fn overwrite(disk: &FaultyFileSystem, path: &str, offset: u64, bytes: &[u8]) {
    disk.open(Path::new(path)).unwrap().write_at(offset, bytes).unwrap();
}

fn log_size(disk: &FaultyFileSystem) -> u64 {
    disk.open(Path::new(FIRST_LOG)).unwrap().size().unwrap()
}

#[tokio::test]
async fn writers_that_wait_together_share_a_sync() {
    let disk = FaultyFileSystem::new();
    let storage = open(&disk).unwrap();
    append(&storage, 0).await.unwrap();
    let (before, bytes) = (disk.calls(), bytes::Bytes::from(copy_of(&storage, file(0)).await.unwrap()));
    let outcomes = join_all((0..1000).map(|txn| storage.put(file(txn), bytes.clone()))).await;
    outcomes.into_iter().for_each(Result::unwrap);
    // Alone, each would make two calls.
    assert!(disk.calls() - before < 2000);
    disk.crash(0);
    assert_eq!(held(&open(&disk).unwrap()), (0..1000).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_log_that_is_cut_anywhere_keeps_its_whole_records() {
    let disk = FaultyFileSystem::new();
    let storage = open(&disk).unwrap();
    let mut ends = Vec::new();
    for txn in 0..2 {
        append(&storage, txn).await.unwrap();
        ends.push(log_size(&disk));
    }
    for size in (0..=ends[1]).rev() {
        disk.open(Path::new(FIRST_LOG)).unwrap().resize(size).unwrap();
        let whole: Vec<_> = (0..2).filter(|&txn| ends[txn as usize] <= size).collect();
        assert_eq!(held(&open(&disk).unwrap()), whole, "at {size} bytes");
    }
}

#[tokio::test]
async fn a_damaged_record_is_refused_by_name_and_the_others_are_served() {
    let disk = FaultyFileSystem::new();
    let storage = open(&disk).unwrap();
    let damaged = append(&storage, 1).await.unwrap();
    overwrite(&disk, FIRST_LOG, log_size(&disk) - 9, b"damage");
    let sound = append(&storage, 2).await.unwrap();
    let (storage, schema) = (open(&disk).unwrap(), schema(&[DataType::BigInt], 0));
    let error = storage.view(&manifest(damaged), &schema).err().unwrap();
    assert!(error.kind == ErrorKind::Unavailable && error.message.contains("1-0"), "{error}");
    assert_eq!(storage.view(&manifest(sound), &schema).unwrap().parts.len(), 1);
}

#[tokio::test]
async fn a_damaged_log_file_stays_while_a_committed_batch_is_missing() {
    let disk = FaultyFileSystem::new();
    let storage = open(&disk).unwrap();
    append(&storage, 1).await.unwrap();
    let hidden = append(&storage, 2).await.unwrap();
    // The first record's length, without which the second cannot be found.
    overwrite(&disk, FIRST_LOG, 12, b"bad");
    let storage = open(&disk).unwrap();
    append(&storage, 3).await.unwrap();
    storage.remove(vec![file(3)]).await.unwrap();
    storage.verify_log().await.unwrap();
    let error = storage.view(&manifest(hidden), &schema(&[DataType::BigInt], 0)).err().unwrap();
    assert!(error.message.ends_with(&format!("2-0; the write log is damaged in {FIRST_LOG}")), "{error}");
    assert!(log_size(&disk) > 8);
    storage.release_damaged_log().await.unwrap();
    assert!(disk.open(Path::new(FIRST_LOG)).is_err());
}

#[tokio::test]
async fn appends_go_on_in_a_new_file_after_one_fails() {
    for (nth, seed) in (0..2).flat_map(|nth| (0..6).map(move |seed| (nth, seed))) {
        let disk = FaultyFileSystem::new();
        let storage = open(&disk).unwrap();
        append(&storage, 1).await.unwrap();
        disk.fail_call(nth);
        assert_eq!(append(&storage, 2).await.unwrap_err().kind, ErrorKind::Io);
        append(&storage, 3).await.unwrap();
        disk.crash(seed);
        assert!(matches!(held(&open(&disk).unwrap())[..], [1, 3] | [1, 2, 3]));
    }
}

#[tokio::test]
async fn the_log_is_emptied_with_its_last_batch_and_stays_cheap_to_append_to() {
    let disk = FaultyFileSystem::new();
    let storage = open(&disk).unwrap();
    let log_files = || disk.list(Path::new("/data/log")).unwrap().len();
    append(&storage, 1).await.unwrap();
    append(&storage, 2).await.unwrap();
    storage.remove(vec![file(1), file(99)]).await.unwrap();
    assert_eq!((log_files(), held(&storage)), (1, vec![2]));
    storage.remove(vec![file(2)]).await.unwrap();
    assert_eq!((log_files(), log_size(&disk)), (1, 8));
    let before = disk.calls();
    append(&storage, 3).await.unwrap();
    assert_eq!(disk.calls() - before, 2);
    disk.crash(0);
    assert_eq!(held(&open(&disk).unwrap()), [3]);
}

#[tokio::test]
async fn a_file_is_whole_or_absent_after_a_power_cut() {
    let source = open(&FaultyFileSystem::new()).unwrap();
    stage(&source, 1, 10).await.unwrap();
    let bytes = copy_of(&source, file(1)).await.unwrap();
    for (nth, seed) in (0..6).flat_map(|nth| (0..12).map(move |seed| (nth, seed))) {
        let disk = FaultyFileSystem::new();
        let storage = open(&disk).unwrap();
        disk.fail_from(nth);
        let outcome = storage.put(file(1), bytes.clone().into()).await;
        disk.crash(seed);
        let reopened = open(&disk).unwrap();
        match copy_of(&reopened, file(1)).await {
            Ok(copy) => assert_eq!(copy, bytes),
            Err(error) => assert!(outcome.is_err() && error.kind == ErrorKind::Unavailable),
        }
        assert!(disk.list(Path::new("/data/files")).unwrap().iter().all(|name| !name.ends_with(".tmp")));
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() {
    for (path, name) in [(FIRST_LOG, "write log"), ("/data/files/node", "node id")] {
        let disk = FaultyFileSystem::new();
        append(&open(&disk).unwrap(), 1).await.unwrap();
        overwrite(&disk, path, 4, &[2, 0, !2, !0]);
        let error = open(&disk).err().unwrap();
        assert_eq!(error.kind, ErrorKind::Unsupported);
        assert!(error.message.contains(&format!("{path}: the {name} file has format version 2")), "{error}");
    }
}

#[tokio::test]
async fn a_damaged_version_is_not_taken_for_a_newer_format() {
    for place in 4..8 {
        let disk = FaultyFileSystem::new();
        let storage = open(&disk).unwrap();
        append(&storage, 1).await.unwrap();
        let marks = storage.stage_marks(file(2), DeleteMarks::from([(0, (0..9).collect())])).await.unwrap();
        let segment = stage(&storage, 3, 10).await.unwrap();
        for path in [FIRST_LOG, "/data/files/node", "/data/files/2-0", "/data/files/3-0"] {
            overwrite(&disk, path, place, &[2]);
        }
        let storage = open(&disk).unwrap();
        assert_eq!(storage.missing(vec![file(1)]), []);
        for step in [Step::DeleteMarks(marks), Step::Segment(segment)] {
            let error = storage.view(&manifest(step), &schema(&[DataType::BigInt], 0)).err().unwrap();
            assert_eq!(error.kind, ErrorKind::Corrupt, "{error}");
        }
    }
}

#[tokio::test]
async fn damaged_delete_marks_are_an_error() {
    let disk = FaultyFileSystem::new();
    let storage = open(&disk).unwrap();
    let marks = storage.stage_marks(file(1), DeleteMarks::from([(0, (0..9).collect())])).await.unwrap();
    overwrite(&disk, "/data/files/1-0", 26, b"damage");
    let error = storage.view(&manifest(Step::DeleteMarks(marks)), &schema(&[DataType::BigInt], 0)).err().unwrap();
    assert_eq!(error.message, "file 1-0: the delete marks file fails its checksum");
}
