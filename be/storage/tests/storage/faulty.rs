//! The faulty file system itself. Every crash test is only as good as its forgetfulness.

use std::collections::BTreeSet;
use std::path::Path;

use staffa_common::fs::{FaultyFileSystem, FileSystem};

#[test]
fn a_crash_keeps_what_was_synced_and_may_lose_or_tear_the_rest() {
    let (dir, kept, unnamed) = (Path::new("/d"), Path::new("/d/kept"), Path::new("/d/unnamed"));
    let (mut sizes, mut names) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..100 {
        let disk = FaultyFileSystem::new();
        let dead_process = disk.until_crash();
        disk.create_dir_all(dir).unwrap();
        let file = disk.create(kept).unwrap();
        file.write_at(0, b"ab").and_then(|()| file.sync()).and_then(|()| disk.sync_dir(dir)).unwrap();
        file.write_at(2, b"cd").unwrap();
        disk.create(unnamed).unwrap().sync().unwrap();
        disk.crash(seed);
        assert!(file.size().is_err() && dead_process.list(dir).is_err());
        sizes.insert(disk.open(kept).unwrap().size().unwrap());
        names.insert(disk.list(dir).unwrap().len());
    }
    assert_eq!((sizes, names), ([2, 3, 4].into(), [1, 2].into()));
}

#[test]
fn a_call_fails_once_or_from_then_on() {
    let disk = FaultyFileSystem::new();
    let three_calls = || [(); 3].map(|()| disk.create_dir_all(Path::new("/d")).is_ok());
    disk.fail_call(1);
    assert_eq!(three_calls(), [true, false, true]);
    disk.fail_from(1);
    assert_eq!(three_calls(), [true, false, false]);
    disk.heal();
    assert_eq!(three_calls(), [true; 3]);
}
