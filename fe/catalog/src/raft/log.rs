//! Raft's log and vote. They are read from memory, and every change is also a record in the file.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staffa_common::fs::File;
use tokio::sync::{oneshot, watch};

use super::records::RecordFile;
use super::writer::{Write, Writer};
use super::{Folder, Types, closed, encode, unreadable};

/// Entries go to another member in runs of about this size.
const BYTES_PER_READ: usize = 1 << 20;

/// Clones share one log.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    contents: Mutex<Contents>,
    writer: Writer,
    /// What the log has gained, and what it must gain before anyone is woken.
    growth: watch::Sender<(Growth, Growth)>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Growth {
    pub entries: u64,
    pub bytes: usize,
}

#[derive(Clone, Default)]
struct Contents {
    marks: Marks,
    /// Each with its encoded size.
    entries: BTreeMap<u64, (EntryOf<Types>, usize)>,
    /// The marks have changed in a way that can wait for the next write.
    has_unsaved_marks: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Marks {
    vote: Option<VoteOf<Types>>,
    committed: Option<LogIdOf<Types>>,
    last_purged: Option<LogIdOf<Types>>,
    /// How many processes have opened this log to take part.
    starts: u64,
    /// This member has learnt that it no longer is one.
    is_dismissed: bool,
}

/// A frame holds one or more. The order of variants is part of the stored format.
#[derive(Serialize, Deserialize)]
enum Record {
    Marks(Marks),
    Append(EntryOf<Types>),
    TruncateFrom(u64),
}

impl Contents {
    fn apply(&mut self, record: Record, size: usize) {
        match record {
            Record::Marks(marks) => self.marks = marks,
            Record::Append(entry) => drop(self.entries.insert(entry.log_id.index, (entry, size))),
            Record::TruncateFrom(index) => drop(self.entries.split_off(&index)),
        }
    }

    fn encode(self) -> Vec<u8> {
        let entries = self.entries.into_values().map(|(entry, _)| Record::Append(entry));
        entries.chain([Record::Marks(self.marks)]).map(|record| encode(&record)).collect::<Vec<_>>().concat()
    }
}

impl Log {
    pub(super) fn open(folder: Folder, file: Arc<dyn File>) -> io::Result<Self> {
        let mut contents = Contents::default();
        let file = RecordFile::open(folder, file, |mut bytes| {
            while !bytes.is_empty() {
                let (record, rest) = postcard::take_from_bytes(bytes).map_err(unreadable)?;
                contents.apply(record, bytes.len() - rest.len());
                bytes = rest;
            }
            Ok(())
        })?;
        let gained = Growth {
            entries: contents.entries.len() as u64,
            bytes: contents.entries.values().map(|(_, size)| size).sum(),
        };
        let growth = watch::Sender::new((gained, Growth::default()));
        Ok(Self(Arc::new(Shared { contents: Mutex::new(contents), writer: Writer::start(file)?, growth })))
    }

    /// Waits for the writes in progress.
    pub(crate) fn close(&self) {
        self.0.writer.close();
    }

    /// Gives this process a number above that of every earlier one. It may be used once the future is ready.
    pub(crate) fn count_start(&self) -> (u64, impl Future<Output = io::Result<()>> + use<>) {
        let saved = self.save_marks(|marks| marks.starts += 1);
        (self.0.contents.lock().marks.starts, saved)
    }

    pub(crate) fn is_dismissed(&self) -> bool {
        self.0.contents.lock().marks.is_dismissed
    }

    pub(crate) fn note_dismissal(&self) {
        // Should this not reach the disk, the next process is dismissed again.
        drop(self.save_marks(|marks| marks.is_dismissed = true));
    }

    /// Waits until the log has gained both measures since this last returned. Gives the index of its last entry.
    pub(crate) async fn grown_by(&self, least: Growth) -> u64 {
        self.0.growth.send_modify(|(_, wanted)| *wanted = least);
        _ = self.0.growth.subscribe().wait_for(|(gained, wanted)| gained.reaches(wanted)).await;
        self.0.growth.send_modify(|(gained, _)| *gained = Growth::default());
        self.0.contents.lock().entries.last_key_value().map_or(0, |(index, _)| *index)
    }

    /// The index of the first of the latest entries that together stay within `most`.
    pub(crate) fn start_of_tail(&self, most: Growth) -> u64 {
        let (contents, mut bytes) = (self.0.contents.lock(), 0);
        let tail = contents.entries.iter().rev().take(most.entries as usize).take_while(|(_, (_, size))| {
            bytes += size;
            bytes <= most.bytes
        });
        tail.last().map_or(u64::MAX, |(index, _)| *index)
    }

    /// Every entry, with whether it is known to be committed.
    pub(crate) fn entries(&self) -> Vec<(EntryOf<Types>, bool)> {
        let Contents { marks, entries, .. } = &*self.0.contents.lock();
        entries.values().map(|(entry, _)| (entry.clone(), Some(entry.log_id) <= marks.committed)).collect()
    }

    /// Empties the log of a member that is now the whole group.
    pub(crate) async fn restart_after(&self, last: LogIdOf<Types>) -> io::Result<()> {
        self.clone().purge(last).await?;
        self.save_marks(|marks| (marks.committed, marks.is_dismissed) = (Some(last), false)).await
    }

    fn save_marks<Edit: FnOnce(&mut Marks)>(&self, edit: Edit) -> Saved {
        let mut contents = self.0.contents.lock();
        edit(&mut contents.marks);
        contents.has_unsaved_marks = true;
        drop(contents);
        self.save([])
    }

    /// The write starts at once, whether or not the future is awaited.
    fn save(&self, records: impl IntoIterator<Item = Record>) -> Saved {
        let (done, saved) = oneshot::channel();
        self.write(records, |outcome| _ = done.send(outcome));
        Box::pin(async move { saved.await.map_err(|_| closed())? })
    }

    fn write(&self, records: impl IntoIterator<Item = Record>, done: impl FnOnce(io::Result<()>) + Send + 'static) {
        let (mut contents, mut bytes, mut entries) = (self.0.contents.lock(), Vec::new(), 0);
        for record in records {
            let encoded = encode(&record);
            bytes.extend_from_slice(&encoded);
            entries += u64::from(matches!(record, Record::Append(_)));
            contents.apply(record, encoded.len());
        }
        if std::mem::take(&mut contents.has_unsaved_marks) {
            bytes.extend(encode(&Record::Marks(contents.marks)));
        }
        self.0.growth.send_if_modified(|(gained, wanted)| {
            *gained = Growth { entries: gained.entries + entries, bytes: gained.bytes + bytes.len() };
            gained.reaches(wanted)
        });
        // Under the lock, so that the file's order is that of memory.
        self.0.writer.submit(Write::Append(bytes), done);
    }
}

type Saved = futures::future::BoxFuture<'static, io::Result<()>>;

impl Growth {
    /// Large entries count for more than their number.
    const BYTES_PER_ENTRY: usize = 8 << 10;

    fn reaches(&self, wanted: &Self) -> bool {
        self.bytes >= wanted.bytes && self.entries.max((self.bytes / Self::BYTES_PER_ENTRY) as u64) >= wanted.entries
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<Range: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: Range,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let contents = self.0.contents.lock();
        // The end is tested apart, since a map panics on a range that ends before it starts.
        let from_start = contents.entries.range((range.start_bound(), Bound::Unbounded));
        Ok(from_start.take_while(|(index, _)| range.contains(index)).map(|(_, (entry, _))| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        let (contents, mut bytes) = (self.0.contents.lock(), 0);
        let run = contents.entries.range(start..).take_while(|(index, (_, size))| {
            bytes += size;
            **index < end && bytes - size < BYTES_PER_READ
        });
        Ok(run.map(|(_, (entry, _))| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.contents.lock().marks.vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.0.contents.lock();
        let (last, last_purged) =
            (contents.entries.values().next_back().map(|(entry, _)| entry.log_id), contents.marks.last_purged);
        Ok(LogState { last_purged_log_id: last_purged, last_log_id: last.or(last_purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.save_marks(|marks| marks.vote = Some(*vote)).await
    }

    /// It rides with the next write, so a restart may know of fewer commits. No read relies on it.
    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        let mut contents = self.0.contents.lock();
        (contents.marks.committed, contents.has_unsaved_marks) = (committed, true);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.0.contents.lock().marks.committed)
    }

    async fn append<Entries>(&mut self, entries: Entries, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        Entries: IntoIterator<Item = EntryOf<Types>> + Send,
        Entries::IntoIter: Send,
    {
        self.write(entries.into_iter().map(Record::Append), |outcome| flushed.io_completed(outcome));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.save([Record::TruncateFrom(last.next_index())]).await
    }

    /// Does not wait for the disk. If the new file cannot be written, the next write fails.
    async fn purge(&mut self, upto: LogIdOf<Types>) -> io::Result<()> {
        let mut contents = self.0.contents.lock();
        let kept = contents.entries.split_off(&(upto.index + 1));
        let purged = std::mem::replace(&mut contents.entries, kept);
        contents.marks.last_purged = Some(upto);
        let whole = contents.clone();
        self.0.writer.submit(Write::Replace(Box::new(|| whole.encode())), drop);
        // Freeing many entries takes a while, and no commit should wait for it.
        std::thread::Builder::new().spawn(|| drop(purged))?;
        Ok(())
    }
}
