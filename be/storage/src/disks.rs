//! The node's disks. Each is a folder that is marked with the node's id, and holds `files` and `log`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use staffa_common::fs::FileSystem;
use staffa_common::ids::NodeId;
use staffa_common::{Error, ErrorKind, Result};

use crate::files::{read_whole, write_whole};
use crate::format::NODE;

/// A disk's place in the node's list.
pub(crate) type Disk = usize;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Condition {
    /// What it holds is not known, so nothing may be written to it.
    Unmounted,
    Working,
    Failed,
}

pub(crate) struct Disks {
    pub fs: Arc<dyn FileSystem>,
    pub node: NodeId,
    pub dirs: Vec<PathBuf>,
    conditions: Mutex<Vec<Condition>>,
}

impl Disks {
    pub fn new(fs: Arc<dyn FileSystem>, dirs: &[PathBuf], node: NodeId) -> Result<Self> {
        if let Some(place) = (1..dirs.len()).find(|&place| dirs[..place].contains(&dirs[place])) {
            return Err(Error::invalid(format!("the disk {} is given twice", dirs[place].display())));
        }
        Ok(Self { fs, node, dirs: dirs.to_vec(), conditions: Mutex::new(vec![Condition::Unmounted; dirs.len()]) })
    }

    pub fn files_dir(&self, disk: Disk) -> PathBuf {
        self.dirs[disk].join("files")
    }

    pub fn log_dir(&self, disk: Disk) -> PathBuf {
        self.dirs[disk].join("log")
    }

    pub fn condition(&self, disk: Disk) -> Condition {
        self.conditions.lock()[disk]
    }

    pub fn set_condition(&self, disk: Disk, condition: Condition) {
        self.conditions.lock()[disk] = condition;
    }

    /// Tries the working disks in turn, starting at any that `turn` picks. If none works, tries those that failed.
    pub fn write_on_any<T>(&self, turn: u64, mut write: impl FnMut(Disk) -> Result<T>) -> Result<T> {
        let conditions = self.conditions.lock().clone();
        let wanted = if conditions.contains(&Condition::Working) { Condition::Working } else { Condition::Failed };
        let disks: Vec<_> = (0..conditions.len()).filter(|&disk| conditions[disk] == wanted).collect();
        let mut outcome = Err(Error::new(ErrorKind::Io, "no disk works"));
        for &disk in disks.iter().cycle().skip(turn as usize % disks.len().max(1)).take(disks.len()) {
            outcome = outcome.or_else(|_| write(disk));
        }
        outcome
    }

    /// Makes the disk's folders and marks it as this node's, unless it is another's.
    pub fn claim(&self, disk: Disk) -> Result<()> {
        self.fs.create_dir_all(&self.files_dir(disk))?;
        self.fs.create_dir_all(&self.log_dir(disk))?;
        let path = self.marker(disk);
        let is_new = self.fs.open(&path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        match (!is_new).then(|| self.probe(disk)) {
            Some(Err(error)) if error.kind == ErrorKind::Corrupt => tracing::warn!("{error}, so it is written again"),
            Some(outcome) => return outcome,
            None => {}
        }
        write_whole(&*self.fs, &path.with_extension("tmp"), &path, &NODE.encode(&self.node))
    }

    /// Fails if the disk cannot be read, or is not the one that was claimed.
    pub fn probe(&self, disk: Disk) -> Result<()> {
        let path = self.marker(disk);
        let owner: NodeId = NODE.decode(&read_whole(&*self.fs, &path)?).map_err(|error| error.at(path.display()))?;
        if owner != self.node {
            let message = format!("it belongs to node {owner}, and this is node {}; empty it to use it", self.node);
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    fn marker(&self, disk: Disk) -> PathBuf {
        self.files_dir(disk).join("node")
    }
}
