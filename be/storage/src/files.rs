//! The folder of segments and delete marks. A file that has its name is whole and durable.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use staffa_common::fs::FileSystem;
use staffa_common::ids::{FileId, NodeId, TxnId};
use staffa_common::{Error, ErrorKind, Result};
use staffa_segment::Segment;

use crate::format::NODE;

const NODE_FILE: &str = "node";
const TEMPORARY_SUFFIX: &str = ".tmp";

pub(crate) struct Files {
    pub fs: Arc<dyn FileSystem>,
    dir: PathBuf,
    held: Mutex<HashSet<FileId>>,
    next_temporary: AtomicU64,
    /// Temporary files, each wanted for as long as its segment is.
    kept: Mutex<Vec<(Weak<Segment>, TemporaryFile)>>,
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
    /// Reads only the folder's listing.
    pub fn open(fs: Arc<dyn FileSystem>, dir: PathBuf) -> Result<Self> {
        fs.create_dir_all(&dir)?;
        let mut held = HashSet::new();
        for name in fs.list(&dir)? {
            if name.ends_with(TEMPORARY_SUFFIX) {
                fs.remove(&dir.join(&name))?;
            }
            held.extend(parse_name(&name));
        }
        // A process that was killed may have left names that a power cut would still take.
        fs.sync_dir(&dir)?;
        Ok(Self { fs, dir, held: Mutex::new(held), next_temporary: AtomicU64::new(0), kept: Mutex::default() })
    }

    pub fn holds(&self, file: FileId) -> bool {
        self.held.lock().contains(&file)
    }

    pub fn list(&self) -> Vec<FileId> {
        self.held.lock().iter().copied().collect()
    }

    pub fn path_of(&self, file: FileId) -> Result<PathBuf> {
        if self.holds(file) { Ok(self.dir.join(file.to_string())) } else { Err(lacks(file)) }
    }

    pub fn read(&self, file: FileId) -> Result<Vec<u8>> {
        read_whole(&*self.fs, &self.path_of(file)?)
    }

    pub fn write(&self, file: FileId, bytes: &[u8]) -> Result<()> {
        self.write_named(&file.to_string(), bytes)?;
        self.held.lock().insert(file);
        Ok(())
    }

    /// The id of the node that owns these files, drawn when it is first asked for.
    pub fn node(&self) -> Result<NodeId> {
        let path = self.dir.join(NODE_FILE);
        if self.fs.open(&path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            self.write_named(NODE_FILE, &NODE.encode(&NodeId(rand::random::<u64>() >> 1)))?;
        }
        NODE.decode(&read_whole(&*self.fs, &path)?).map_err(|error| error.at(path.display()))
    }

    /// Writes a file in this folder, all or nothing.
    fn write_named(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let (temporary, path) = (self.temporary_path(), self.dir.join(name));
        let write = || {
            let file = self.fs.create(&temporary)?;
            file.write_at(0, bytes)?;
            file.sync()?;
            self.fs.rename(&temporary, &path)?;
            self.fs.sync_dir(&self.dir)
        };
        write().map_err(|error| {
            // A full disk gets its space back. If this fails too, the next start removes the file.
            self.fs.remove(&temporary).ok();
            Error::from(error).at(format_args!("cannot write {}", path.display()))
        })
    }

    /// For what can be worked out again, so it is not synced.
    pub fn write_temporary(&self, bytes: &[u8]) -> Result<TemporaryFile> {
        let temporary = TemporaryFile { fs: self.fs.clone(), path: self.temporary_path() };
        let written = self.fs.create(&temporary.path).and_then(|file| file.write_at(0, bytes));
        written.map_err(|error| Error::from(error).at(temporary.path.display()))?;
        Ok(temporary)
    }

    pub fn keep_while(&self, segment: &Arc<Segment>, file: TemporaryFile) {
        self.remove_unwanted_temporaries();
        self.kept.lock().push((Arc::downgrade(segment), file));
    }

    pub fn remove_unwanted_temporaries(&self) {
        self.kept.lock().retain(|(segment, _)| segment.strong_count() > 0);
    }

    fn temporary_path(&self) -> PathBuf {
        self.dir.join(format!("{}{TEMPORARY_SUFFIX}", self.next_temporary.fetch_add(1, Ordering::Relaxed)))
    }

    /// Not synced: a file that a crash brings back is removed again at start.
    pub fn remove(&self, file: FileId) -> Result<()> {
        // A write that failed late leaves a file that is not held.
        remove_if_present(&*self.fs, &self.dir.join(file.to_string()))?;
        self.held.lock().remove(&file);
        Ok(())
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
