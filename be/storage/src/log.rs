//! The write log: the batches of small loads, durable on disk and served from memory.
//!
//! One thread owns the files. It takes every append that is waiting, writes them as one record and syncs once.
//! A file that failed a write, or was found at start, is never appended to, so only its last record can be torn.
//! The log does not know what is committed: a file goes when the catalog has released all of its batches.
//! The file being appended to is emptied instead. One that is found damaged at start may hide batches, so it stays
//! until the catalog is known to miss none. Damage that is found later is made good from memory.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use bytes::Bytes;
use parking_lot::RwLock;
use staffa_common::fs::File;
use staffa_common::ids::FileId;
use staffa_common::{Error, ErrorKind, Result};
use tokio::sync::oneshot;

use crate::disks::{Disk, Disks};
use crate::files::{read_whole, remove_if_present};
use crate::format::{HEADER_BYTES, LOG, Raw, deserialize, record, records, serialize};

/// A file takes no more records once it is this large.
const FILE_BYTES: u64 = 16 << 20;

type Record<'a> = Vec<(FileId, &'a [u8])>;

#[derive(Default)]
struct Shared {
    batches: RwLock<HashMap<FileId, Bytes>>,
    /// The files that had a torn or damaged record when they were replayed. They stay even with no known batch.
    damaged: RwLock<BTreeSet<PathBuf>>,
}

pub(crate) struct Log {
    shared: Arc<Shared>,
    requests: Sender<Request>,
}

enum Request {
    Append(Vec<(FileId, Bytes)>, oneshot::Sender<Result<()>>),
    Run(Box<dyn FnOnce(&mut LogThread) + Send>),
}

struct LogThread {
    disks: Arc<Disks>,
    shared: Arc<Shared>,
    /// The unreleased batches of each file.
    files: BTreeMap<PathBuf, HashSet<FileId>>,
    next_number: u64,
    active: Option<ActiveFile>,
}

struct ActiveFile {
    path: PathBuf,
    file: Arc<dyn File>,
    size: u64,
}

/// Its calls block, except `append`.
impl Log {
    pub fn start(disks: Arc<Disks>) -> Result<Self> {
        let (shared, (requests, inbox)) = (Arc::<Shared>::default(), channel());
        let thread = LogThread { disks, shared: shared.clone(), files: BTreeMap::new(), next_number: 0, active: None };
        std::thread::Builder::new().name("write-log".into()).spawn(move || thread.run(inbox))?;
        Ok(Self { shared, requests })
    }

    /// Replays the disk's files that are not known yet.
    pub fn mount(&self, disk: Disk) -> Result<()> {
        self.run(move |thread| thread.mount(disk))
    }

    /// Reads every file back, and appends again what a damaged or lost one held.
    pub fn verify(&self) -> Result<()> {
        self.run(LogThread::verify)
    }

    pub fn release(&self, batches: Vec<FileId>) -> Result<()> {
        self.run(move |thread| thread.release(&batches))
    }

    /// Lets damaged files go like any others.
    pub fn release_damaged(&self) -> Result<()> {
        self.shared.damaged.write().clear();
        self.release(Vec::new())
    }

    /// Adds the likely cause to the error for a missing batch.
    pub fn blame_damage(&self, error: Error) -> Error {
        let damaged: Vec<_> = self.shared.damaged.read().iter().map(|path| path.display().to_string()).collect();
        if damaged.is_empty() {
            return error;
        }
        Error::new(error.kind, format!("{error}; the write log is damaged in {}", damaged.join(" and ")))
    }

    pub fn get(&self, batch: FileId) -> Option<Bytes> {
        self.shared.batches.read().get(&batch).cloned()
    }

    pub fn list(&self) -> Vec<FileId> {
        self.shared.batches.read().keys().copied().collect()
    }

    /// Returns once the batches are durable.
    pub async fn append(&self, batches: Vec<(FileId, Bytes)>) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.requests.send(Request::Append(batches, reply)).map_err(stopped)?;
        outcome.await.map_err(stopped)?
    }

    fn run(&self, work: impl FnOnce(&mut LogThread) -> Result<()> + Send + 'static) -> Result<()> {
        let (reply, outcome) = channel();
        self.requests.send(Request::Run(Box::new(move |thread| _ = reply.send(work(thread))))).map_err(stopped)?;
        outcome.recv().map_err(stopped)?
    }
}

fn stopped<Cause>(_: Cause) -> Error {
    Error::internal("the write log has stopped")
}

/// The batches of a file's sound records, and whether there is any other.
fn parse(file: &[u8]) -> Result<(Record<'_>, bool)> {
    // The header is synced before any record is written, so a torn one has nothing after it.
    let header = if file.len() <= HEADER_BYTES { Ok(&[][..]) } else { LOG.body(file) };
    let body = match header {
        Err(error) if error.kind == ErrorKind::Corrupt => &file[HEADER_BYTES..],
        body => body?,
    };
    let (mut batches, mut is_damaged) = (Vec::new(), false);
    for payload in records(body) {
        match payload {
            Some(payload) => batches.extend(deserialize::<Record>(payload)?),
            None => is_damaged = true,
        }
    }
    Ok((batches, is_damaged))
}

impl LogThread {
    fn run(mut self, inbox: Receiver<Request>) {
        while let Ok(first) = inbox.recv() {
            let (mut appended, mut waiting) = (Vec::new(), Vec::new());
            for request in std::iter::once(first).chain(inbox.try_iter()) {
                match request {
                    Request::Append(batches, reply) => {
                        appended.extend(batches);
                        waiting.push(reply);
                    }
                    Request::Run(work) => work(&mut self),
                }
            }
            if !waiting.is_empty() {
                let outcome = self.append(appended);
                waiting.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
            }
        }
    }

    fn mount(&mut self, disk: Disk) -> Result<()> {
        let dir = self.disks.log_dir(disk);
        for name in self.disks.fs.list(&dir)? {
            let (path, number) =
                (dir.join(&name), name.strip_suffix(".log").and_then(|number| number.parse::<u64>().ok()));
            if let Some(number) = number.filter(|_| !self.files.contains_key(&path)) {
                self.next_number = self.next_number.max(number.saturating_add(1));
                self.replay(path)?;
            }
        }
        Ok(())
    }

    fn replay(&mut self, path: PathBuf) -> Result<()> {
        let bytes = read_whole(&*self.disks.fs, &path)?;
        // A process that was killed may have left records that a power cut would still take.
        self.disks.fs.open(&path)?.sync()?;
        let (batches, is_damaged) = parse(&bytes).map_err(|error| error.at(path.display()))?;
        if is_damaged {
            // If such a record was committed, the catalog names its batches and a read of them fails.
            tracing::warn!("{} has a torn or damaged record", path.display());
            self.shared.damaged.write().insert(path.clone());
        }
        self.files.insert(path, batches.iter().map(|(batch, _)| *batch).collect());
        self.shared.batches.write().extend(batches.into_iter().map(|(id, bytes)| (id, Bytes::copy_from_slice(bytes))));
        Ok(())
    }

    fn verify(&mut self) -> Result<()> {
        for (path, held) in self.files.clone() {
            if self.reads_back(&path, &held) {
                continue;
            }
            tracing::warn!("{} is damaged or lost, so its batches are written again", path.display());
            self.active.take_if(|active| active.path == path);
            let known = self.shared.batches.read();
            let batches = held.iter().filter_map(|batch| Some((*batch, known.get(batch)?.clone()))).collect();
            drop(known);
            self.append(batches)?;
            self.files.remove(&path);
            if !self.shared.damaged.read().contains(&path) {
                // Synced, so that the next start does not meet the damage again.
                let dir = path.parent().expect("a file is in a folder");
                self.disks.fs.remove(&path).and_then(|()| self.disks.fs.sync_dir(dir)).ok();
            }
        }
        Ok(())
    }

    fn reads_back(&self, path: &Path, held: &HashSet<FileId>) -> bool {
        let Ok(bytes) = read_whole(&*self.disks.fs, path) else { return false };
        let Ok((batches, is_damaged)) = parse(&bytes) else { return false };
        let takes_appends = self.active.as_ref().is_some_and(|active| active.path == path);
        held.is_subset(&batches.iter().map(|(batch, _)| *batch).collect())
            && !(takes_appends && (is_damaged || LOG.body(&bytes).is_err()))
    }

    /// If the file fails and there are other disks, a new file on each is tried.
    fn append(&mut self, batches: Vec<(FileId, Bytes)>) -> Result<()> {
        let record = record(&serialize(&batches.iter().map(|(batch, bytes)| (batch, Raw(bytes))).collect::<Vec<_>>()));
        let write = |mut active: ActiveFile| -> Result<_> {
            active.file.write_at(active.size, &record)?;
            active.file.sync()?;
            active.size += record.len() as u64;
            Ok(active)
        };
        let disks = self.disks.clone();
        let written = match self.active.take().filter(|active| active.size < FILE_BYTES).map(write) {
            Some(written) if written.is_ok() || disks.dirs.len() == 1 => written,
            _ => disks.write_on_any(0, |disk| write(self.create(disk)?)),
        };
        let active = written.map_err(|error| error.at("cannot append to the write log"))?;
        self.files.get_mut(&active.path).expect("a new file is listed").extend(batches.iter().map(|(batch, _)| batch));
        self.shared.batches.write().extend(batches);
        self.active = Some(active);
        Ok(())
    }

    fn create(&mut self, disk: Disk) -> Result<ActiveFile> {
        let dir = self.disks.log_dir(disk);
        let path = dir.join(format!("{:012}.log", self.next_number));
        self.next_number += 1;
        let file = self.disks.fs.create(&path)?;
        self.files.insert(path.clone(), HashSet::new());
        file.write_at(0, &LOG.header())?;
        file.sync()?;
        self.disks.fs.sync_dir(&dir)?;
        Ok(ActiveFile { path, file, size: HEADER_BYTES as u64 })
    }

    fn release(&mut self, batches: &[FileId]) -> Result<()> {
        for batch in batches {
            if self.shared.batches.write().remove(batch).is_some() {
                self.files.values_mut().for_each(|held| _ = held.remove(batch));
            }
        }
        let damaged = self.shared.damaged.read().clone();
        let spent = self.files.iter().filter(|(path, held)| held.is_empty() && !damaged.contains(*path));
        let spent: Vec<_> = spent.map(|(path, _)| path.clone()).collect();
        // A disk that fails must not keep the files of the others.
        spent.iter().map(|path| self.discard(path)).fold(Ok(()), Result::and)
    }

    fn discard(&mut self, path: &Path) -> Result<()> {
        let Some(active) = self.active.take_if(|active| active.path == path) else {
            return remove_if_present(&*self.disks.fs, path).map(|()| _ = self.files.remove(path));
        };
        // A new file would cost the next append two more syncs. That append's own sync makes this durable.
        let size = HEADER_BYTES as u64;
        if active.size > size {
            active.file.resize(size).map_err(|error| Error::from(error).at(path.display()))?;
        }
        self.active = Some(ActiveFile { size, ..active });
        Ok(())
    }
}
