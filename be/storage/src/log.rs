//! The write log: the batches of small loads, durable on disk and served from memory.
//!
//! One thread owns the files. It takes every append that is waiting, writes them as one record and syncs once.
//! A file that failed a write, or was found at start, is never appended to, so only its last record can be torn.
//! The log does not know what is committed: a file goes when the catalog has released all of its batches.
//! The file being appended to is emptied instead. A damaged one may hide batches, so it stays until the catalog is
//! known to miss none.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use bytes::Bytes;
use parking_lot::RwLock;
use staffa_common::fs::{File, FileSystem};
use staffa_common::ids::FileId;
use staffa_common::{Error, Result};
use tokio::sync::oneshot;

use crate::files::{read_whole, remove_if_present};
use crate::format::{HEADER_BYTES, LOG, Raw, deserialize, record, records, serialize};

/// A file takes no more records once it is this large.
const FILE_BYTES: u64 = 16 << 20;

type Batches = Arc<RwLock<HashMap<FileId, Bytes>>>;
type Reply = oneshot::Sender<Result<()>>;

pub(crate) struct Log {
    batches: Batches,
    requests: Sender<(Request, Reply)>,
    /// The files that had a torn or damaged record at start.
    damaged: Vec<String>,
}

enum Request {
    Append(Vec<(FileId, Bytes)>),
    Release(Vec<FileId>),
    ReleaseDamaged,
}

struct LogThread {
    fs: Arc<dyn FileSystem>,
    dir: PathBuf,
    batches: Batches,
    /// The unreleased batches of each file, by its number.
    files: BTreeMap<u64, HashSet<FileId>>,
    /// Files that stay even with no known batch.
    damaged: BTreeSet<u64>,
    next_number: u64,
    active: Option<ActiveFile>,
}

struct ActiveFile {
    number: u64,
    file: Arc<dyn File>,
    size: u64,
}

impl Log {
    pub fn open(fs: Arc<dyn FileSystem>, dir: PathBuf) -> Result<Self> {
        fs.create_dir_all(&dir)?;
        let names = fs.list(&dir)?;
        let batches = Batches::default();
        let (files, damaged) = Default::default();
        let mut thread = LogThread { fs, dir, batches: batches.clone(), files, damaged, next_number: 0, active: None };
        for number in names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()) {
            thread.replay(number)?;
        }
        let damaged = thread.damaged.iter().map(|&number| thread.path(number).display().to_string()).collect();
        let (requests, inbox) = channel();
        std::thread::Builder::new().name("write-log".into()).spawn(move || thread.run(inbox))?;
        Ok(Self { batches, requests, damaged })
    }

    /// Adds the likely cause to the error for a missing batch.
    pub fn blame_damage(&self, error: Error) -> Error {
        if self.damaged.is_empty() {
            return error;
        }
        Error::new(error.kind, format!("{error}; the write log is damaged in {}", self.damaged.join(" and ")))
    }

    pub fn is_damaged(&self) -> bool {
        !self.damaged.is_empty()
    }

    /// Lets damaged files go like any others.
    pub async fn release_damaged(&self) -> Result<()> {
        self.call(Request::ReleaseDamaged).await
    }

    pub fn get(&self, batch: FileId) -> Option<Bytes> {
        self.batches.read().get(&batch).cloned()
    }

    pub fn list(&self) -> Vec<FileId> {
        self.batches.read().keys().copied().collect()
    }

    /// Returns once the batches are durable.
    pub async fn append(&self, batches: Vec<(FileId, Bytes)>) -> Result<()> {
        self.call(Request::Append(batches)).await
    }

    pub async fn release(&self, batches: Vec<FileId>) -> Result<()> {
        self.call(Request::Release(batches)).await
    }

    async fn call(&self, request: Request) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        let stopped = || Error::internal("the write log has stopped");
        self.requests.send((request, reply)).map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

impl LogThread {
    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:012}.log"))
    }

    fn replay(&mut self, number: u64) -> Result<()> {
        let path = self.path(number);
        let bytes = read_whole(&*self.fs, &path)?;
        // A process that was killed may have left records that a power cut would still take.
        self.fs.open(&path)?.sync()?;
        self.next_number = self.next_number.max(number + 1);
        let held = self.files.entry(number).or_default();
        // The header is synced before any record is written, so a torn one has nothing after it.
        let body =
            if bytes.len() <= HEADER_BYTES { &[] } else { LOG.body(&bytes).map_err(|e| e.at(path.display()))? };
        for payload in records(body) {
            let Some(payload) = payload else {
                self.damaged.insert(number);
                continue;
            };
            for (batch, bytes) in deserialize::<Vec<(FileId, &[u8])>>(payload).map_err(|e| e.at(path.display()))? {
                held.insert(batch);
                self.batches.write().insert(batch, Bytes::copy_from_slice(bytes));
            }
        }
        if self.damaged.contains(&number) {
            // If such a record was committed, the catalog names its batches and a read of them fails.
            tracing::warn!("{} has a torn or damaged record", path.display());
        }
        Ok(())
    }

    fn run(mut self, inbox: Receiver<(Request, Reply)>) {
        while let Ok(first) = inbox.recv() {
            let (mut appended, mut waiting) = (Vec::new(), Vec::new());
            for (request, reply) in std::iter::once(first).chain(inbox.try_iter()) {
                match request {
                    Request::Append(batches) => {
                        appended.extend(batches);
                        waiting.push(reply);
                    }
                    Request::Release(batches) => _ = reply.send(self.release(&batches)),
                    Request::ReleaseDamaged => {
                        self.damaged.clear();
                        _ = reply.send(self.release(&[]));
                    }
                }
            }
            if !waiting.is_empty() {
                let outcome = self.append(appended).map_err(|error| error.at("cannot append to the write log"));
                waiting.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
            }
        }
    }

    fn append(&mut self, batches: Vec<(FileId, Bytes)>) -> Result<()> {
        let mut active = match self.active.take() {
            Some(active) if active.size < FILE_BYTES => active,
            _ => self.create()?,
        };
        let record = record(&serialize(&batches.iter().map(|(batch, bytes)| (batch, Raw(bytes))).collect::<Vec<_>>()));
        active.file.write_at(active.size, &record)?;
        active.file.sync()?;
        active.size += record.len() as u64;
        self.files.entry(active.number).or_default().extend(batches.iter().map(|(batch, _)| batch));
        self.batches.write().extend(batches);
        self.active = Some(active);
        Ok(())
    }

    fn create(&mut self) -> Result<ActiveFile> {
        let number = self.next_number;
        self.next_number += 1;
        self.files.insert(number, HashSet::new());
        let file = self.fs.create(&self.path(number))?;
        file.write_at(0, &LOG.header())?;
        file.sync()?;
        self.fs.sync_dir(&self.dir)?;
        Ok(ActiveFile { number, file, size: HEADER_BYTES as u64 })
    }

    fn release(&mut self, batches: &[FileId]) -> Result<()> {
        for batch in batches {
            if self.batches.write().remove(batch).is_some() {
                self.files.values_mut().for_each(|held| _ = held.remove(batch));
            }
        }
        let is_spent = |(number, held): &(&u64, &HashSet<FileId>)| held.is_empty() && !self.damaged.contains(number);
        let spent: Vec<u64> = self.files.iter().filter(is_spent).map(|(&number, _)| number).collect();
        for number in spent {
            let Some(active) = self.active.take_if(|active| active.number == number) else {
                remove_if_present(&*self.fs, &self.path(number))?;
                self.files.remove(&number);
                continue;
            };
            // A new file would cost the next append two more syncs. That append's own sync makes this durable.
            let size = HEADER_BYTES as u64;
            if active.size > size {
                active.file.resize(size).map_err(|error| Error::from(error).at(self.path(number).display()))?;
            }
            self.active = Some(ActiveFile { size, ..active });
        }
        Ok(())
    }
}
