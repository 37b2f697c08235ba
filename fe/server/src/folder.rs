//! A node's folders: their locks, the identity in them, and what lies where.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use staffa_cluster::{IdentityFile, Role};
use staffa_common::fs::{DiskFileSystem, FileSystem};
use staffa_common::{Error, ErrorKind, Result};

use crate::NodeOptions;

const CATALOG: &str = "catalog";
const STORAGE: &str = "storage";
/// The name is ours alone, since the folder that the user gave may hold other things.
const TEMPORARY: &str = "staffa-temporary";

pub struct Folders {
    pub fs: Arc<dyn FileSystem>,
    /// The data folder, then any further disks.
    dirs: Vec<PathBuf>,
    /// On the first disk that works.
    temporary: PathBuf,
    _locks: Vec<File>,
}

impl Folders {
    /// Locks the folders, and empties the one for temporary files. Any but one that holds a catalog may have failed.
    pub fn claim(data_dir: &Path, disks: &[PathBuf], has_catalog: bool) -> Result<Self> {
        let fs: Arc<dyn FileSystem> = Arc::new(DiskFileSystem);
        let dirs = [&[data_dir.to_owned()], disks].concat();
        let (mut locks, mut temporary, mut failure) = (Vec::new(), None, None);
        for (place, dir) in dirs.iter().enumerate() {
            let claimed = lock(&*fs, dir).and_then(|lock| {
                if temporary.is_none() {
                    temporary = Some(empty_temporary(&*fs, dir)?);
                }
                Ok(lock)
            });
            let name = if place == 0 { "data folder" } else { "disk" };
            match claimed.map_err(|error| error.at(format!("{name} {}", dir.display()))) {
                Err(error) if error.kind == ErrorKind::Io && !(place == 0 && has_catalog) => {
                    _ = failure.get_or_insert(error)
                }
                claimed => locks.push(claimed?),
            }
        }
        let temporary = temporary.ok_or_else(|| failure.expect("a folder that was not claimed has failed"))?;
        Ok(Self { fs, dirs, temporary, _locks: locks })
    }

    pub fn catalog(&self) -> PathBuf {
        self.dirs[0].join(CATALOG)
    }

    pub fn storage(&self) -> Vec<PathBuf> {
        self.dirs.iter().map(|dir| dir.join(STORAGE)).collect()
    }

    pub fn temporary(&self) -> PathBuf {
        self.temporary.clone()
    }

    pub fn stored_identity(&self) -> Result<Option<IdentityFile>> {
        IdentityFile::read(self.fs.clone(), &self.dirs)
    }

    /// Resumes the node that lives here, or makes a new one.
    pub fn identity(&self, options: &NodeOptions) -> Result<IdentityFile> {
        let refuse = |problem: &str| Err(Error::invalid(format!("data folder {}: {problem}", self.dirs[0].display())));
        let role = options.role;
        let Some(file) = self.stored_identity()? else {
            if self.catalog().exists() || self.storage().iter().any(|dir| dir.exists()) {
                return refuse("it has data but no file `identity`; empty it to start a new node");
            }
            if role == Role::Backend && options.join.is_empty() {
                return Err(Error::invalid("a new backend needs --join, with the rpc port of a member"));
            }
            return IdentityFile::create(self.fs.clone(), &self.dirs, role, options.join.is_empty());
        };
        let identity = file.get();
        // A server may go on in one role once the cluster has relieved it of the other, which the leader checks.
        if identity.role != role && !(identity.role == Role::Both && identity.is_admitted) {
            return refuse(&format!("it belongs to `{}`", identity.role.command()));
        }
        if identity.cluster.is_none() && options.join.is_empty() {
            return refuse("its node has not joined a cluster yet; give --join, or empty it to found one");
        }
        Ok(file)
    }
}

fn empty_temporary(fs: &dyn FileSystem, dir: &Path) -> Result<PathBuf> {
    let temporary = dir.join(TEMPORARY);
    if temporary.exists() {
        std::fs::remove_dir_all(&temporary)?;
    }
    fs.create_dir_all(&temporary)?;
    Ok(temporary)
}

fn lock(fs: &dyn FileSystem, dir: &Path) -> Result<File> {
    fs.create_dir_all(dir)?;
    let lock = File::options().create(true).write(true).truncate(false).open(dir.join("lock"))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::new(ErrorKind::Unavailable, "it is in use by another server"),
        TryLockError::Error(error) => error.into(),
    })?;
    Ok(lock)
}
