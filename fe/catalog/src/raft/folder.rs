//! The catalog's two files. Each starts with its kind, the format version and the cluster's id.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use staffa_common::Error;
use staffa_common::fs::{File, FileSystem};

use super::store::Store;
use super::{Log, Machine, corrupt};
use crate::Origin;

const FORMAT_VERSION: u32 = 1;
pub(super) const HEADER_BYTES: u64 = 28;

pub(super) struct FileKind {
    pub name: &'static str,
    magic: &'static [u8; 8],
}

pub(super) const LOG: FileKind = FileKind { name: "log", magic: b"STAFCLOG" };
const CHECKPOINT: FileKind = FileKind { name: "checkpoint", magic: b"STAFCCHK" };

#[derive(Clone)]
pub struct Folder {
    fs: Arc<dyn FileSystem>,
    dir: PathBuf,
    pub(super) cluster_id: u128,
}

impl Folder {
    /// Opens the files in `dir`, or makes empty ones if `origin` allows it.
    pub fn open(
        fs: Arc<dyn FileSystem>,
        dir: &Path,
        cluster_id: u128,
        origin: Origin,
    ) -> io::Result<(Self, Log, Machine)> {
        fs.create_dir_all(dir)?;
        // A killed process may have left names that are visible but not yet durable.
        fs.sync_dir(dir)?;
        let names = fs.list(dir)?;
        let exists = |kind: &FileKind| names.iter().any(|name| name == kind.name);
        let folder = Self { fs, dir: dir.to_owned(), cluster_id };
        // The checkpoint file is made last, so without it the log must still be empty.
        match (exists(&LOG), exists(&CHECKPOINT)) {
            (true, true) => {}
            (false, true) => return Err(missing(&LOG)),
            (true, false) if folder.open_file(&LOG)?.0.size()? > HEADER_BYTES => return Err(missing(&CHECKPOINT)),
            (_, false) if origin == Origin::Resume => return Err(missing(&CHECKPOINT)),
            (_, false) => {
                folder.replace(&LOG, |_| Ok(()))?;
                folder.replace(&CHECKPOINT, Store::create)?;
            }
        }
        let (log, log_cluster) = folder.open_file(&LOG)?;
        let (checkpoint, checkpoint_cluster) = folder.open_file(&CHECKPOINT)?;
        for (kind, found) in [(LOG, log_cluster), (CHECKPOINT, checkpoint_cluster)] {
            if found != cluster_id {
                let name = kind.name;
                return Err(corrupt(format_args!("the file '{name}' belongs to another cluster, {found:032x}")));
            }
        }
        let machine = Machine::open(Store::open(checkpoint)?)?;
        Ok((folder.clone(), Log::open(folder, log)?, machine))
    }

    /// A file with no name, which goes when it is closed.
    pub(super) fn scratch_file(&self) -> io::Result<Arc<dyn File>> {
        let path = self.dir.join("scratch");
        let file = self.fs.create(&path)?;
        self.fs.remove(&path).map(|()| file)
    }

    /// Atomically and durably puts a new file in place. `fill` writes what follows the header.
    pub(super) fn replace(
        &self,
        kind: &FileKind,
        fill: impl FnOnce(Arc<dyn File>) -> io::Result<()>,
    ) -> io::Result<Arc<dyn File>> {
        let path = self.dir.join(kind.name);
        let unfinished = path.with_extension("new");
        let file = self.fs.create(&unfinished)?;
        file.write_at(0, &[&kind.magic[..], &FORMAT_VERSION.to_le_bytes(), &self.cluster_id.to_le_bytes()].concat())?;
        fill(file.clone())?;
        file.sync()?;
        self.fs.rename(&unfinished, &path)?;
        self.fs.sync_dir(&self.dir)?;
        Ok(file)
    }

    /// Returns the file and the cluster that it belongs to.
    fn open_file(&self, kind: &FileKind) -> io::Result<(Arc<dyn File>, u128)> {
        let file = self.fs.open(&self.dir.join(kind.name))?;
        let (mut magic, mut version, mut cluster_id) = ([0; 8], [0; 4], [0; 16]);
        if file.size()? >= HEADER_BYTES {
            file.read_at(0, &mut magic)?;
            file.read_at(8, &mut version)?;
            file.read_at(12, &mut cluster_id)?;
        }
        let (name, version) = (kind.name, u32::from_le_bytes(version));
        if magic != *kind.magic {
            return Err(corrupt(format_args!("the file '{name}' is not a Staffa catalog {name}")));
        }
        if version != FORMAT_VERSION {
            let refusal = Error::unsupported(format_args!("format version {version}"));
            return Err(io::Error::other(refusal.at(format_args!("file '{name}'"))));
        }
        Ok((file, u128::from_le_bytes(cluster_id)))
    }
}

fn missing(kind: &FileKind) -> io::Error {
    corrupt(format_args!("the file '{}' is missing", kind.name))
}
