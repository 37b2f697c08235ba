//! An in-memory file system that fails on demand and forgets what was not synced.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{File, FileSystem};

/// Clones share one disk. Every call on it or on one of its files counts towards [`Self::fail_call`].
#[derive(Clone, Default)]
pub struct FaultyFileSystem {
    disk: Arc<Mutex<Disk>>,
    /// Set if this handle dies in the next crash.
    boot: Option<u64>,
}

#[derive(Default)]
struct Disk {
    boot: u64,
    calls: u64,
    failing: Option<std::ops::RangeInclusive<u64>>,
    folders: BTreeSet<PathBuf>,
    names: Names,
    durable_names: Names,
    unsynced_names: Vec<NameChange>,
}

type Names = BTreeMap<PathBuf, Arc<Mutex<Content>>>;

/// A creation, a removal, or both at once for a rename.
struct NameChange {
    removed: Option<PathBuf>,
    added: Option<(PathBuf, Arc<Mutex<Content>>)>,
}

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Edit>,
}

enum Edit {
    Write { offset: usize, bytes: Vec<u8> },
    Resize(usize),
}

struct OpenFile {
    file_system: FaultyFileSystem,
    content: Arc<Mutex<Content>>,
}

impl FaultyFileSystem {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// A handle that fails every call after the next crash, so that a dead process's threads cannot write.
    pub fn until_crash(&self) -> Arc<Self> {
        Arc::new(Self { disk: self.disk.clone(), boot: Some(self.disk.lock().boot) })
    }

    /// How many calls have been made.
    pub fn calls(&self) -> u64 {
        self.disk.lock().calls
    }

    /// Fails one call, `nth` from now. 0 is the next.
    pub fn fail_call(&self, nth: u64) {
        let mut disk = self.disk.lock();
        disk.failing = Some(disk.calls + nth..=disk.calls + nth);
    }

    /// Fails the `nth` call from now and all after it. 0 is the next.
    pub fn fail_from(&self, nth: u64) {
        let mut disk = self.disk.lock();
        disk.failing = Some(disk.calls + nth..=u64::MAX);
    }

    /// Whether a call that was told to fail has been reached.
    pub fn has_failed(&self) -> bool {
        let disk = self.disk.lock();
        disk.failing.as_ref().is_some_and(|failing| disk.calls > *failing.start())
    }

    pub fn heal(&self) {
        self.disk.lock().failing = None;
    }

    /// Cuts the power. Each unsynced write is lost, torn or kept, and each unsynced name lost or kept, as `seed`
    /// decides; a third of seeds lose everything. Open files fail from now on, and calls stop failing.
    pub fn crash(&self, seed: u64) {
        let mut random = StdRng::seed_from_u64(seed);
        let survival = if seed.is_multiple_of(3) { 0.0 } else { 0.5 };
        let disk = &mut *self.disk.lock();
        disk.boot += 1;
        disk.failing = None;
        for change in disk.unsynced_names.drain(..).filter(|_| random.random_bool(survival)) {
            change.apply(&mut disk.durable_names);
        }
        disk.names = disk.durable_names.clone();
        for content in disk.names.values() {
            let content = &mut *content.lock();
            for mut edit in content.unsynced.drain(..) {
                if let Edit::Write { bytes, .. } = &mut edit
                    && random.random_bool(0.5)
                {
                    bytes.truncate(random.random_range(0..=bytes.len()));
                }
                if random.random_bool(survival) {
                    edit.apply(&mut content.durable);
                }
            }
            content.bytes = content.durable.clone();
        }
    }

    fn call(&self) -> io::Result<MutexGuard<'_, Disk>> {
        let mut disk = self.disk.lock();
        if self.boot.is_some_and(|boot| boot != disk.boot) {
            return Err(io::Error::other("this handle is from before a crash"));
        }
        let call = disk.calls;
        disk.calls += 1;
        if disk.failing.as_ref().is_some_and(|failing| failing.contains(&call)) {
            return Err(io::Error::other(format!("injected failure of call {call}")));
        }
        Ok(disk)
    }

    fn handle(&self, disk: &Disk, content: Arc<Mutex<Content>>) -> Arc<dyn File> {
        Arc::new(OpenFile { file_system: Self { disk: self.disk.clone(), boot: Some(disk.boot) }, content })
    }
}

impl Disk {
    fn content(&self, path: &Path) -> io::Result<Arc<Mutex<Content>>> {
        self.names.get(path).cloned().ok_or_else(|| not_found(path))
    }

    fn check_folder(&self, folder: &Path) -> io::Result<()> {
        if self.folders.contains(folder) { Ok(()) } else { Err(not_found(folder)) }
    }

    fn change(&mut self, change: NameChange) -> io::Result<()> {
        self.check_folder(change.folder())?;
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
        Ok(())
    }
}

impl NameChange {
    fn folder(&self) -> &Path {
        let path = self.added.as_ref().map(|(path, _)| path).or(self.removed.as_ref());
        path.and_then(|path| path.parent()).unwrap_or(Path::new(""))
    }

    fn apply(&self, names: &mut Names) {
        if let Some(path) = &self.removed {
            names.remove(path);
        }
        names.extend(self.added.clone());
    }
}

impl Edit {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { offset, bytes } => {
                let end = offset + bytes.len();
                file.resize(end.max(file.len()), 0);
                file[*offset..end].copy_from_slice(bytes);
            }
            Self::Resize(size) => file.resize(*size, 0),
        }
    }
}

fn not_found(path: &Path) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("{} does not exist", path.display()))
}

impl FileSystem for FaultyFileSystem {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let disk = self.call()?;
        Ok(self.handle(&disk, disk.content(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut disk = self.call()?;
        let content = Arc::<Mutex<Content>>::default();
        disk.change(NameChange { removed: None, added: Some((path.into(), content.clone())) })?;
        Ok(self.handle(&disk, content))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut disk = self.call()?;
        let content = disk.content(from)?;
        disk.change(NameChange { removed: Some(from.into()), added: Some((to.into(), content)) })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.call()?;
        disk.content(path)?;
        disk.change(NameChange { removed: Some(path.into()), added: None })
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        self.call()?.folders.extend(path.ancestors().map(Path::to_path_buf));
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let disk = self.call()?;
        disk.check_folder(dir)?;
        let children = disk.names.keys().chain(&disk.folders).filter(|path| path.parent() == Some(dir));
        Ok(children.filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned())).collect())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let disk = &mut *self.call()?;
        disk.check_folder(dir)?;
        for change in disk.unsynced_names.extract_if(.., |change| change.folder() == dir) {
            change.apply(&mut disk.durable_names);
        }
        Ok(())
    }
}

impl OpenFile {
    /// Holds the disk throughout, so that a crash falls before or after the call.
    fn call<R>(&self, action: impl FnOnce(&mut Content) -> R) -> io::Result<R> {
        let _disk = self.file_system.call()?;
        Ok(action(&mut self.content.lock()))
    }

    fn edit(&self, edit: Edit) -> io::Result<()> {
        self.call(|content| {
            edit.apply(&mut content.bytes);
            content.unsynced.push(edit);
        })
    }
}

impl File for OpenFile {
    fn size(&self) -> io::Result<u64> {
        self.call(|content| content.bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let range = offset as usize..offset as usize + buffer.len();
        let copied = self.call(|content| content.bytes.get(range).map(|bytes| buffer.copy_from_slice(bytes)))?;
        copied.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.edit(Edit::Write { offset: offset as usize, bytes: bytes.to_vec() })
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.edit(Edit::Resize(size as usize))
    }

    fn sync(&self) -> io::Result<()> {
        self.call(|content| content.unsynced.drain(..).for_each(|edit| edit.apply(&mut content.durable)))
    }
}

impl std::fmt::Debug for FaultyFileSystem {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("FaultyFileSystem")
    }
}

impl std::fmt::Debug for OpenFile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("OpenFile")
    }
}
