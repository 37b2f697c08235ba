//! Raft's log and vote. They are read from memory, and every change is first a record in the file.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staffa_common::fs::File;

use super::records::RecordFile;
use super::{Folder, Types, blocking, closed, decode, encode};

/// Clones share one log.
#[derive(Clone)]
pub struct Log {
    contents: Arc<Mutex<Contents>>,
    /// `None` once closed, or after a failed write, which leaves the file's end unknown.
    file: Arc<Mutex<Option<RecordFile>>>,
    /// The bytes written since the log was cut, or since [`Log::has_gained`] last said yes.
    gained: Arc<AtomicUsize>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Contents {
    vote: Option<VoteOf<Types>>,
    last_purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
}

/// The order of variants is part of the stored format.
#[derive(Serialize, Deserialize)]
enum Record {
    /// Starts a file that was cut.
    Whole(Contents),
    Vote(VoteOf<Types>),
    Append(Vec<EntryOf<Types>>),
    TruncateFrom(u64),
}

impl Contents {
    fn apply(&mut self, record: Record) {
        match record {
            Record::Whole(contents) => *self = contents,
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Append(entries) => {
                self.entries.extend(entries.into_iter().map(|entry| (entry.log_id.index, entry)))
            }
            Record::TruncateFrom(index) => drop(self.entries.split_off(&index)),
        }
    }
}

impl Log {
    pub(super) fn open(folder: Folder, file: Arc<dyn File>) -> io::Result<Self> {
        let (mut contents, mut gained) = (Contents::default(), 0);
        let file = RecordFile::open(folder, file, |bytes| {
            gained += bytes.len();
            decode(bytes).map(|record| contents.apply(record))
        })?;
        let (contents, file) = (Arc::new(Mutex::new(contents)), Arc::new(Mutex::new(Some(file))));
        Ok(Self { contents, file, gained: Arc::new(gained.into()) })
    }

    /// True once for each `bytes` that the log gains without being cut.
    pub(super) fn has_gained(&self, bytes: usize) -> bool {
        self.gained.load(Relaxed) >= bytes && self.gained.swap(0, Relaxed) >= bytes
    }

    /// Waits for a write in progress.
    pub(super) fn close(&self) {
        self.file.lock().take();
    }

    async fn write(&self, record: Record) -> io::Result<()> {
        let log = self.clone();
        blocking(move || {
            let mut slot = log.file.lock();
            let mut file = slot.take().ok_or_else(closed)?;
            let bytes = encode(&record);
            if let Record::Whole(_) = record {
                file.replace_all(&bytes)?;
                log.gained.store(0, Relaxed);
            } else {
                file.append(&bytes)?;
            }
            log.gained.fetch_add(bytes.len(), Relaxed);
            *slot = Some(file);
            log.contents.lock().apply(record);
            Ok(())
        })
        .await
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<Range: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: Range,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let contents = self.contents.lock();
        // The end is tested apart, since a map panics on a range that ends before it starts.
        let from_start = contents.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from_start.take_while(|(index, _)| range.contains(index)).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.contents.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock();
        let last = contents.entries.values().next_back().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: contents.last_purged, last_log_id: last.or(contents.last_purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(Record::Vote(*vote)).await
    }

    async fn append<Entries>(&mut self, entries: Entries, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        Entries: IntoIterator<Item = EntryOf<Types>> + Send,
        Entries::IntoIter: Send,
    {
        self.write(Record::Append(entries.into_iter().collect())).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(Record::TruncateFrom(last.map_or(0, |last| last.index + 1))).await
    }

    async fn purge(&mut self, upto: LogIdOf<Types>) -> io::Result<()> {
        let entries = self.try_get_log_entries(upto.index + 1..).await?;
        let mut kept = Contents { vote: self.read_vote().await?, last_purged: Some(upto), entries: BTreeMap::new() };
        kept.apply(Record::Append(entries));
        self.write(Record::Whole(kept)).await
    }
}
