//! The checkpoint file: the state at one entry, and the clients' labels committed up to it, in redb.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use parking_lot::RwLock;
use redb::{BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};
use serde::{Deserialize, Serialize};
use staffa_common::fs::File;
use staffa_common::ids::{DatabaseId, TxnId};
use staffa_common::types::MICROS_PER_DAY;

use super::{Types, closed, corrupt, decode, encode, sealed, unsealed};
use crate::CatalogState;

const LABEL_LIFE_MICROS: i64 = 3 * MICROS_PER_DAY;
const CACHE_BYTES: usize = 4 << 20;
/// redb's pages start after the file's header, and stay aligned.
const PAGES_OFFSET: u64 = 4096;

/// Leaves room for a checksum and redb's own header within a power of two.
const STATE_PIECE_BYTES: usize = (256 << 10) - 256;
const LABELS_PER_PIECE: usize = 2048;

/// The entry and members that the checkpoint stands for, and then the state in pieces. Each has a checksum.
const PARTS: TableDefinition<u64, &[u8]> = TableDefinition::new("parts");
const META: u64 = 0;
/// From database and label to transaction and time.
const LABELS: TableDefinition<(u64, &str), (u64, i64)> = TableDefinition::new("labels");
const LABELS_BY_AGE: TableDefinition<(i64, u64, &str), ()> = TableDefinition::new("labels_by_age");

pub type LabelKey = (DatabaseId, String);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LabelUse {
    pub txn: TxnId,
    pub micros: i64,
}

impl LabelUse {
    pub fn has_expired(&self, now_micros: i64) -> bool {
        now_micros - self.micros >= LABEL_LIFE_MICROS
    }
}

/// What Raft calls a snapshot. Its pieces are read as they are needed, since the labels may not fit in memory.
pub type Checkpoint = Box<dyn Iterator<Item = io::Result<Piece>> + Send>;

#[derive(Serialize, Deserialize)]
pub enum Piece {
    /// The next bytes of the encoded state.
    State(Vec<u8>),
    Labels(Vec<(LabelKey, LabelUse)>),
}

pub(super) fn pieces_of(state: &CatalogState, labels: Vec<(LabelKey, LabelUse)>) -> Checkpoint {
    let bytes = encode(state);
    let starts = (0..bytes.len()).step_by(STATE_PIECE_BYTES);
    let state =
        starts.map(move |start| Piece::State(bytes[start..bytes.len().min(start + STATE_PIECE_BYTES)].to_vec()));
    Box::new(state.chain([Piece::Labels(labels)]).map(Ok))
}

#[derive(PartialEq)]
pub(super) enum SavedLabels {
    /// Those that have not expired at this time.
    KeepAt(i64),
    Discard,
}

pub(super) struct Store {
    /// `None` once closed.
    database: RwLock<Option<Database>>,
    /// The size of the state that was last saved or loaded.
    pub state_bytes: AtomicUsize,
}

impl Store {
    pub fn create(file: Arc<dyn File>) -> io::Result<()> {
        file.resize(PAGES_OFFSET)?;
        guarded(|| {
            let database = open_database(file)?;
            let write = database.begin_write()?;
            write.open_table(PARTS)?;
            write.open_table(LABELS)?;
            write.commit()?;
            Ok(database.close()?)
        })
    }

    pub fn open(file: Arc<dyn File>) -> io::Result<Self> {
        // redb would take a file with no pages for a new one.
        if file.size()? <= PAGES_OFFSET {
            return Err(corrupt("the file 'checkpoint' is cut short"));
        }
        guarded(|| Ok(Self { database: RwLock::new(Some(open_database(file)?)), state_bytes: AtomicUsize::new(0) }))
    }

    /// Waits for the work in progress.
    pub fn close(&self) {
        self.database.write().take();
    }

    pub fn label(&self, (database, label): &LabelKey) -> io::Result<Option<LabelUse>> {
        self.with_database(|store| {
            let found = store.begin_read()?.open_table(LABELS)?.get_owned((database.0, label.as_str()))?;
            Ok(found.map(|found| label_use(found.value())))
        })
    }

    pub fn load(&self) -> io::Result<Option<SnapshotOf<Types, Checkpoint>>> {
        self.with_database(|store| {
            let read = store.begin_read()?;
            let parts = read.open_table(PARTS)?;
            let Some(meta) = read_meta(&parts)? else { return Ok(None) };
            let (mut state, mut labels) = (parts.range_owned(META + 1..)?, read.open_table(LABELS)?.range_owned(..)?);
            let mut next_piece = move || {
                if let Some(row) = state.next() {
                    return Ok(Some(Piece::State(unsealed(row?.1.value()).ok_or_else(damaged)?.to_vec())));
                }
                let mut piece = Vec::new();
                for row in labels.by_ref().take(LABELS_PER_PIECE) {
                    let (key, value) = row?;
                    let (database, label) = key.value();
                    piece.push(((DatabaseId(database), label.to_owned()), label_use(value.value())));
                }
                Ok((!piece.is_empty()).then_some(Piece::Labels(piece)))
            };
            let snapshot: Checkpoint = Box::new(std::iter::from_fn(move || guarded(&mut next_piece).transpose()));
            Ok(Some(openraft::Snapshot { meta, snapshot }))
        })
    }

    pub fn load_state(&self) -> io::Result<Option<(SnapshotMetaOf<Types>, CatalogState)>> {
        let Some(mut saved) = self.load()? else { return Ok(None) };
        let mut bytes = Vec::new();
        while let Some(Piece::State(piece)) = saved.snapshot.next().transpose()? {
            bytes.extend_from_slice(&piece);
        }
        self.state_bytes.store(bytes.len(), Relaxed);
        Ok(Some((saved.meta, decode(&bytes)?)))
    }

    /// Saves a checkpoint atomically, unless a later one is there.
    pub fn save(&self, meta: &SnapshotMetaOf<Types>, checkpoint: Checkpoint, saved: SavedLabels) -> io::Result<()> {
        self.with_database(|store| {
            let mut write = store.begin_write()?;
            // Without this, a start after a crash would read every label.
            write.set_quick_repair(true);
            if read_meta(&write.open_table(PARTS)?)?.is_some_and(|old| old.last_log_id > meta.last_log_id) {
                return Ok(());
            }
            write.delete_table(PARTS)?;
            if saved == SavedLabels::Discard {
                write.delete_table(LABELS)?;
                write.delete_table(LABELS_BY_AGE)?;
            }
            let mut parts = write.open_table(PARTS)?;
            parts.insert(META, sealed(encode(meta)).as_slice())?;
            let (mut labels, mut by_age) = (write.open_table(LABELS)?, write.open_table(LABELS_BY_AGE)?);
            // Expired labels go first, since a new one may have the same name.
            if let SavedLabels::KeepAt(now_micros) = saved {
                let oldest_kept = (now_micros - LABEL_LIFE_MICROS + 1, 0, "");
                for row in by_age.range(..oldest_kept)? {
                    let (key, _) = row?;
                    labels.remove((key.value().1, key.value().2))?;
                }
                by_age.retain_in(..oldest_kept, |_, _| false)?;
            }
            let mut state_bytes = 0;
            for (number, piece) in (META + 1..).zip(checkpoint) {
                match piece? {
                    Piece::State(bytes) => {
                        state_bytes += bytes.len();
                        parts.insert(number, sealed(bytes).as_slice())?;
                    }
                    Piece::Labels(added) => {
                        for ((database, label), LabelUse { txn, micros }) in added {
                            labels.insert((database.0, label.as_str()), (txn.0, micros))?;
                            by_age.insert((micros, database.0, label.as_str()), ())?;
                        }
                    }
                }
            }
            drop((parts, labels, by_age));
            self.state_bytes.store(state_bytes, Relaxed);
            Ok(write.commit()?)
        })
    }

    fn with_database<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> io::Result<T> {
        guarded(|| work(self.database.read_recursive().as_ref().ok_or_else(closed)?))
    }
}

/// redb trusts its pages, and may panic on damaged ones.
fn guarded<T>(work: impl FnOnce() -> Result<T, redb::Error>) -> io::Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(redb::Error::Io(error))) => Err(error),
        Ok(Err(error)) => Err(io::Error::other(format!("file 'checkpoint': {error}"))),
        Err(_) => Err(damaged()),
    }
}

fn damaged() -> io::Error {
    corrupt("the file 'checkpoint' is damaged")
}

fn open_database(file: Arc<dyn File>) -> Result<Database, redb::Error> {
    Ok(Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(Pages(file))?)
}

fn read_meta(parts: &impl ReadableTable<u64, &'static [u8]>) -> Result<Option<SnapshotMetaOf<Types>>, redb::Error> {
    let Some(part) = parts.get(META)? else { return Ok(None) };
    Ok(Some(decode(unsealed(part.value()).ok_or_else(damaged)?)?))
}

fn label_use((txn, micros): (u64, i64)) -> LabelUse {
    LabelUse { txn: TxnId(txn), micros }
}

#[derive(Debug)]
struct Pages(Arc<dyn File>);

impl StorageBackend for Pages {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size()?.saturating_sub(PAGES_OFFSET))
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_at(PAGES_OFFSET + offset, buffer)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.resize(PAGES_OFFSET + length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_at(PAGES_OFFSET + offset, bytes)?)
    }
}
