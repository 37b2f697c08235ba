//! A node with two disks, either of which may fail.

use std::io;
use std::path::Path;
use std::sync::Arc;

use staffa_common::fs::{FaultyFileSystem, File, FileSystem};
use staffa_common::ids::NodeId;
use staffa_common::manifest::Step;
use staffa_common::{ErrorKind, Result};
use staffa_storage::Storage;

use crate::node::{append, copy_of, file, flip, held, open, read, stage};

/// `/0` and `/1`, each on a file system of its own.
#[derive(Debug)]
struct Mounts([Arc<FaultyFileSystem>; 2]);

impl Mounts {
    fn new() -> Self {
        Self([FaultyFileSystem::new(), FaultyFileSystem::new()])
    }

    fn of(&self, path: &Path) -> &FaultyFileSystem {
        &self.0[usize::from(path.starts_with("/1"))]
    }

    fn start(&self) -> Result<Arc<Storage>> {
        let mounts = Self(self.0.each_ref().map(|disk| disk.until_crash()));
        Storage::open(Arc::new(mounts), &["/0".into(), "/1".into()], NodeId(1), 1 << 24)
    }
}

impl FileSystem for Mounts {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.of(path).open(path)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.of(path).create(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.of(from).rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.of(path).remove(path)
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        self.of(path).create_dir_all(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.of(dir).list(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.of(dir).sync_dir(dir)
    }
}

/// Ten segments with their copies, and a log batch.
async fn filled(storage: &Storage) -> (Vec<(Step, Vec<u8>)>, Step) {
    let mut segments = Vec::new();
    for txn in 0..10 {
        let step = Step::Segment(stage(storage, txn, 5).await.unwrap());
        segments.push((step, copy_of(storage, file(txn)).await.unwrap()));
    }
    (segments, append(storage, 10).await.unwrap())
}

#[tokio::test]
async fn either_disk_may_fail_while_the_node_runs() {
    for failing in 0..2 {
        let mounts = Mounts::new();
        let storage = mounts.start().unwrap();
        let (segments, batch) = filled(&storage).await;
        segments.iter().for_each(|(step, _)| assert_eq!(read(&storage, step.clone()).unwrap(), 5));
        let (usage, stamp) = (storage.disk_usage().await.unwrap(), storage.check_disks().await.unwrap());
        assert!(usage.iter().all(|disk| disk.is_working && disk.files > 0));
        assert_eq!(usage[0].bytes + usage[1].bytes, segments.iter().map(|(_, copy)| copy.len() as u64).sum::<u64>());

        // Writes go on even before the failure is noticed.
        mounts.0[failing].fail_from(0);
        append(&storage, 11).await.unwrap();
        for txn in 12..18 {
            stage(&storage, txn, 5).await.unwrap();
        }
        assert_ne!(storage.check_disks().await.unwrap(), stamp);
        assert!(!storage.disk_usage().await.unwrap()[failing].is_working);
        let lost = storage.missing((0..18).map(file).collect());
        assert_eq!(lost.len() as u64, usage[failing].files);
        for file in lost {
            storage.put(file, segments[file.txn.0 as usize].1.clone().into()).await.unwrap();
        }
        segments.iter().for_each(|(step, _)| assert_eq!(read(&storage, step.clone()).unwrap(), 5));

        // The other disk now has it all, the log too.
        mounts.0[1 - failing].crash(0);
        let storage = mounts.start().unwrap();
        assert_eq!((held(&storage), read(&storage, batch).unwrap()), ((0..18).collect(), 1));

        // When the first comes back, its outdated copies go.
        mounts.0[failing].heal();
        storage.check_disks().await.unwrap();
        assert_eq!(mounts.list(Path::new(&format!("/{failing}/files"))).unwrap(), ["node"]);
        assert!(storage.missing((0..18).map(file).collect()).is_empty());
    }
}

#[tokio::test]
async fn a_disk_that_fails_at_start_is_left_out_until_it_works() {
    let mounts = Mounts::new();
    filled(&mounts.start().unwrap()).await;
    mounts.0.iter().for_each(|disk| disk.crash(0));
    mounts.0[0].fail_from(0);
    let storage = mounts.start().unwrap();
    assert!(storage.missing((0..11).map(file).collect()).contains(&file(10)));
    append(&storage, 11).await.unwrap();
    mounts.0[0].heal();
    storage.check_disks().await.unwrap();
    assert_eq!(held(&storage), (0..12).collect::<Vec<_>>());

    mounts.0.iter().for_each(|disk| disk.fail_from(0));
    assert_eq!(mounts.start().err().unwrap().kind, ErrorKind::Io);
}

#[tokio::test]
async fn the_disk_of_another_node_is_refused_and_kept() {
    let disk = FaultyFileSystem::new();
    append(&open(&disk).unwrap(), 1).await.unwrap();
    let error = Storage::open(disk.clone(), &["/new".into(), "/data".into()], NodeId(2), 1 << 20).err().unwrap();
    assert!(error.message.contains("/data: it belongs to node 1"), "{error}");
    // Damage to the mark itself stops nothing.
    flip(&disk, "/data/files/node", 20);
    assert_eq!(held(&open(&disk).unwrap()), [1]);
}
