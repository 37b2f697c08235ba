//! The segments and delete marks on all disks. A file that has its name is whole and durable.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use staffa_common::fs::FileSystem;
use staffa_common::ids::{FileId, TxnId};
use staffa_common::{Error, ErrorKind, Result};
use staffa_segment::Segment;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::disks::{Condition, Disk, Disks};

const TEMPORARY_SUFFIX: &str = ".tmp";

pub(crate) struct Files {
    pub fs: Arc<dyn FileSystem>,
    disks: Arc<Disks>,
    held: Mutex<HashMap<FileId, Held>>,
    /// Changes whenever a file may have been lost or found. It starts at random, so a restart changes it too.
    pub stamp: AtomicU64,
    next_temporary: AtomicU64,
    /// Temporary files, each wanted for as long as its segment is.
    kept: Mutex<Vec<(Weak<Segment>, TemporaryFile)>>,
}

#[derive(Clone, Copy)]
struct Held {
    disk: Disk,
    /// Unknown until it is asked for, since a start reads only the folder's listing.
    bytes: Option<u64>,
    /// It stays until a copy replaces it, since most of it may still be read.
    is_damaged: bool,
}

/// Removed when dropped, or failing that at the next start.
pub(crate) struct TemporaryFile {
    fs: Arc<dyn FileSystem>,
    pub path: PathBuf,
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        self.fs.remove(&self.path).ok();
    }
}

impl Files {
    pub fn new(disks: Arc<Disks>) -> Self {
        let (held, next_temporary, kept) = Default::default();
        Self { fs: disks.fs.clone(), disks, held, stamp: AtomicU64::new(rand::random()), next_temporary, kept }
    }

    /// Learns what the disk holds now.
    pub fn mount(&self, disk: Disk) -> Result<()> {
        let (dir, known) = (self.disks.files_dir(disk), self.on(disk));
        let mut found = HashSet::new();
        for name in self.fs.list(&dir)? {
            if name.ends_with(TEMPORARY_SUFFIX) && self.disks.condition(disk) == Condition::Unmounted {
                self.fs.remove(&dir.join(&name))?;
            }
            found.extend(parse_name(&name));
        }
        // A process that was killed may have left names that a power cut would still take.
        self.fs.sync_dir(&dir)?;
        let mut held = self.held.lock();
        for file in known.iter().filter(|file| !found.contains(file)) {
            if held.get(file).is_some_and(|held| held.disk == disk) {
                held.remove(file);
            }
        }
        // What is left was copied to another disk while this one was away.
        found.retain(|&file| held.entry(file).or_insert(Held { disk, bytes: None, is_damaged: false }).disk != disk);
        drop(held);
        found.into_iter().try_for_each(|file| remove_if_present(&*self.fs, &self.path(disk, file)))
    }

    pub fn holds(&self, file: FileId) -> bool {
        self.held.lock().contains_key(&file)
    }

    pub fn is_sound(&self, file: FileId) -> bool {
        self.find(file).is_ok_and(|held| !held.is_damaged && self.disks.condition(held.disk) == Condition::Working)
    }

    /// True if that is news.
    pub fn set_damaged(&self, file: FileId, is_damaged: bool) -> bool {
        let before = self.held.lock().get_mut(&file).map(|held| std::mem::replace(&mut held.is_damaged, is_damaged));
        before == Some(!is_damaged)
    }

    pub fn list(&self) -> Vec<FileId> {
        self.held.lock().keys().copied().collect()
    }

    pub fn on(&self, disk: Disk) -> Vec<FileId> {
        self.held.lock().iter().filter(|(_, held)| held.disk == disk).map(|(file, _)| *file).collect()
    }

    pub fn path_of(&self, file: FileId) -> Result<PathBuf> {
        Ok(self.path(self.find(file)?.disk, file))
    }

    pub fn size(&self, file: FileId) -> Result<u64> {
        let held = self.find(file)?;
        let bytes = held.bytes.map_or_else(|| self.fs.open(&self.path(held.disk, file))?.size(), Ok)?;
        self.held.lock().entry(file).and_modify(|held| held.bytes = Some(bytes));
        Ok(bytes)
    }

    pub fn read(&self, file: FileId) -> Result<Vec<u8>> {
        read_whole(&*self.fs, &self.path_of(file)?)
    }

    /// Takes the place of any copy that is held.
    pub fn write(&self, file: FileId, bytes: &[u8]) -> Result<()> {
        let turn = xxh3_64_with_seed(&file.sequence.to_le_bytes(), file.txn.0);
        let disk = self.disks.write_on_any(turn, |disk| {
            write_whole(&*self.fs, &self.temporary_path(disk), &self.path(disk, file), bytes).map(|()| disk)
        })?;
        let replaced = self.held.lock().insert(file, Held { disk, bytes: Some(bytes.len() as u64), is_damaged: false });
        if let Some(old) = replaced.filter(|old| old.disk != disk) {
            // If this fails, the disk's next mount removes one of the two.
            self.fs.remove(&self.path(old.disk, file)).ok();
        }
        Ok(())
    }

    /// For what can be worked out again, so it is not synced.
    pub fn write_temporary(&self, bytes: &[u8]) -> Result<TemporaryFile> {
        self.disks.write_on_any(self.next_temporary.load(Ordering::Relaxed), |disk| {
            let temporary = TemporaryFile { fs: self.fs.clone(), path: self.temporary_path(disk) };
            let written = self.fs.create(&temporary.path).and_then(|file| file.write_at(0, bytes));
            written.map_err(|error| Error::from(error).at(temporary.path.display()))?;
            Ok(temporary)
        })
    }

    pub fn keep_while(&self, segment: &Arc<Segment>, file: TemporaryFile) {
        self.remove_unwanted_temporaries();
        self.kept.lock().push((Arc::downgrade(segment), file));
    }

    pub fn remove_unwanted_temporaries(&self) {
        self.kept.lock().retain(|(segment, _)| segment.strong_count() > 0);
    }

    /// Not synced: a file that a crash or a returning disk brings back is removed again.
    pub fn remove(&self, file: FileId) -> Result<()> {
        // It is unlisted first, so that a scrub does not take its absence for damage.
        let Some(held) = self.held.lock().remove(&file) else { return Ok(()) };
        match remove_if_present(&*self.fs, &self.path(held.disk, file)) {
            Err(error) if self.disks.condition(held.disk) == Condition::Working => {
                self.held.lock().entry(file).or_insert(held);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn find(&self, file: FileId) -> Result<Held> {
        self.held.lock().get(&file).copied().ok_or_else(|| lacks(file))
    }

    fn path(&self, disk: Disk, file: FileId) -> PathBuf {
        self.disks.files_dir(disk).join(file.to_string())
    }

    fn temporary_path(&self, disk: Disk) -> PathBuf {
        let number = self.next_temporary.fetch_add(1, Ordering::Relaxed);
        self.disks.files_dir(disk).join(format!("{number}{TEMPORARY_SUFFIX}"))
    }
}

pub(crate) fn lacks(file: FileId) -> Error {
    Error::new(ErrorKind::Unavailable, format!("this node does not hold file or log batch {file}"))
}

pub(crate) fn read_whole(fs: &dyn FileSystem, path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = fs.open(path)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(0, &mut bytes).map(|()| bytes)
    };
    read().map_err(|error| Error::from(error).at(path.display()))
}

/// Writes a file all or nothing, by way of `temporary` in the same folder.
pub(crate) fn write_whole(fs: &dyn FileSystem, temporary: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let file = fs.create(temporary)?;
        file.write_at(0, bytes)?;
        file.sync()?;
        fs.rename(temporary, path)?;
        fs.sync_dir(path.parent().expect("a file is in a folder"))
    };
    write().map_err(|error| {
        // A full disk gets its space back. If this fails too, the next start finds the file.
        fs.remove(temporary).ok();
        Error::from(error).at(format_args!("cannot write {}", path.display()))
    })
}

pub(crate) fn remove_if_present(fs: &dyn FileSystem, path: &Path) -> Result<()> {
    match fs.remove(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::from(error).at(path.display())),
        _ => Ok(()),
    }
}

fn parse_name(name: &str) -> Option<FileId> {
    let (txn, sequence) = name.split_once('-')?;
    Some(FileId { txn: TxnId(txn.parse().ok()?), sequence: sequence.parse().ok()? })
}
