//! Copies between nodes, damage that is found by reading back, and writes that come after their own removal.

use staffa_common::ErrorKind;
use staffa_common::backend::DeleteMarks;
use staffa_common::fs::FaultyFileSystem;
use staffa_common::manifest::Step;

use crate::node::{append, copy_of, file, flip, held, open, read, stage};

#[tokio::test]
async fn a_copy_with_any_byte_changed_or_cut_off_is_refused() {
    let (source, target) = (open(&FaultyFileSystem::new()).unwrap(), open(&FaultyFileSystem::new()).unwrap());
    append(&source, 1).await.unwrap();
    stage(&source, 2, 3).await.unwrap();
    source.stage_marks(file(3), DeleteMarks::from([(0, (0..9).collect())])).await.unwrap();
    for file in [1, 2, 3].map(file) {
        let copy = copy_of(&source, file).await.unwrap();
        for place in 0..copy.len() {
            let mut changed = copy.clone();
            changed[place] ^= 0x40;
            for bad in [changed, copy[..place].to_vec()] {
                assert_eq!(
                    target.put(file, bad.into()).await.unwrap_err().kind,
                    ErrorKind::Corrupt,
                    "{file} at {place}"
                );
            }
        }
        assert_eq!(target.missing(vec![file]), [file]);
        target.put(file, copy.clone().into()).await.unwrap();
        assert_eq!(copy_of(&target, file).await.unwrap(), copy);
    }
}

#[tokio::test]
async fn a_damaged_segment_counts_as_missing_until_a_copy_replaces_it() {
    let disk = FaultyFileSystem::new();
    let storage = open(&disk).unwrap();
    // Large enough to be fetched in pieces.
    let step = Step::Segment(stage(&storage, 1, 150_000).await.unwrap());
    let (copy, stamp) = (copy_of(&storage, file(1)).await.unwrap(), storage.check_disks().await.unwrap());
    assert_eq!(storage.verify(file(1)).await.unwrap(), copy.len());
    flip(&disk, "/data/files/1-0", 5000);
    assert_eq!(read(&storage, step.clone()).unwrap_err().kind, ErrorKind::Corrupt);
    storage.verify(file(1)).await.unwrap();
    assert_eq!((storage.missing(vec![file(1)]), held(&storage)), (vec![file(1)], vec![1]));
    assert_ne!(storage.check_disks().await.unwrap(), stamp);
    storage.put(file(1), copy.into()).await.unwrap();
    assert_eq!((storage.missing(vec![file(1)]), read(&storage, step).unwrap()), (Vec::new(), 150_000));
}

#[tokio::test]
async fn rot_anywhere_in_the_log_is_made_good_from_memory() {
    for offset in [0, 5, 10, 20, 40] {
        let disk = FaultyFileSystem::new();
        let storage = open(&disk).unwrap();
        let steps = [append(&storage, 1).await.unwrap(), append(&storage, 2).await.unwrap()];
        flip(&disk, "/data/log/000000000000.log", offset);
        storage.verify_log().await.unwrap();
        disk.crash(0);
        let storage = open(&disk).unwrap();
        assert_eq!(steps.map(|step| read(&storage, step).unwrap()), [1, 1], "at {offset}");
    }
}

#[tokio::test]
async fn a_write_that_comes_after_its_retirement_leaves_nothing() {
    let storage = open(&FaultyFileSystem::new()).unwrap();
    stage(&storage, 3, 5).await.unwrap();
    let copy = copy_of(&storage, file(3)).await.unwrap();
    storage.retire([1, 2, 3].map(file).to_vec()).await.unwrap();
    assert!(append(&storage, 1).await.is_err() && stage(&storage, 2, 5).await.is_err());
    assert!(storage.put(file(3), copy.clone().into()).await.is_err());
    assert!(held(&storage).is_empty());

    // A copy that only moved away may come back.
    storage.put(file(4), copy.clone().into()).await.unwrap();
    storage.remove(vec![file(4)]).await.unwrap();
    storage.put(file(4), copy.into()).await.unwrap();
}
