//! The checkpoint file: the state at one entry, and the clients' labels committed up to it, in redb.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use parking_lot::RwLock;
use redb::{BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use staffa_common::fs::File;
use staffa_common::ids::{DatabaseId, TxnId};
use staffa_common::types::MICROS_PER_DAY;

use super::{Types, closed, corrupt, decode, encode};
use crate::CatalogState;

const LABEL_LIFE_MICROS: i64 = 3 * MICROS_PER_DAY;
const CACHE_BYTES: usize = 4 << 20;
/// redb's pages start after the file's header, and stay aligned.
const PAGES_OFFSET: u64 = 4096;

/// Holds `META` and `STATE`, each followed by its checksum.
const PARTS: TableDefinition<&str, &[u8]> = TableDefinition::new("parts");
const META: &str = "meta";
const STATE: &str = "state";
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

/// What Raft calls a snapshot. The labels are read as they are needed, since they may not fit in memory.
pub struct Checkpoint {
    pub state: CatalogState,
    pub labels: Box<dyn Iterator<Item = io::Result<(LabelKey, LabelUse)>> + Send>,
}

#[derive(PartialEq)]
pub(super) enum SavedLabels {
    Keep,
    Discard,
}

/// `None` once closed.
pub(super) struct Store(RwLock<Option<Database>>);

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
        guarded(|| Ok(Self(RwLock::new(Some(open_database(file)?)))))
    }

    /// Waits for the work in progress.
    pub fn close(&self) {
        self.0.write().take();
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
            let Some((meta, state)) = read_part(&parts, META)?.zip(read_part(&parts, STATE)?) else { return Ok(None) };
            let labels = read.open_table(LABELS)?.range_owned(..)?.map(|row| {
                let (key, value) = row.map_err(io::Error::other)?;
                let (database, label) = key.value();
                Ok(((DatabaseId(database), label.to_owned()), label_use(value.value())))
            });
            Ok(Some(openraft::Snapshot { meta, snapshot: Checkpoint { state, labels: Box::new(labels) } }))
        })
    }

    /// Saves a checkpoint atomically, unless a later one is there, and drops the labels that had expired by then.
    pub fn save(&self, meta: &SnapshotMetaOf<Types>, checkpoint: Checkpoint, saved: SavedLabels) -> io::Result<()> {
        self.with_database(|store| {
            let mut write = store.begin_write()?;
            // Without this, a start after a crash would read every label.
            write.set_quick_repair(true);
            let mut parts = write.open_table(PARTS)?;
            if read_part::<SnapshotMetaOf<Types>>(&parts, META)?.is_some_and(|old| old.last_log_id > meta.last_log_id) {
                return Ok(());
            }
            for (name, mut bytes) in [(META, encode(meta)), (STATE, encode(&checkpoint.state))] {
                bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
                parts.insert(name, bytes.as_slice())?;
            }
            if saved == SavedLabels::Discard {
                write.delete_table(LABELS)?;
                write.delete_table(LABELS_BY_AGE)?;
            }
            let (mut labels, mut by_age) = (write.open_table(LABELS)?, write.open_table(LABELS_BY_AGE)?);
            // Expired labels go first, since a new one may have the same name.
            let oldest_kept = (checkpoint.state.logged_micros - LABEL_LIFE_MICROS + 1, 0, "");
            for row in by_age.range(..oldest_kept)? {
                let (key, _) = row?;
                labels.remove((key.value().1, key.value().2))?;
            }
            by_age.retain_in(..oldest_kept, |_, _| false)?;
            for row in checkpoint.labels {
                let ((database, label), LabelUse { txn, micros }) = row?;
                if micros >= oldest_kept.0 {
                    labels.insert((database.0, label.as_str()), (txn.0, micros))?;
                    by_age.insert((micros, database.0, label.as_str()), ())?;
                }
            }
            drop((parts, labels, by_age));
            Ok(write.commit()?)
        })
    }

    fn with_database<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> io::Result<T> {
        guarded(|| work(self.0.read_recursive().as_ref().ok_or_else(closed)?))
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

fn read_part<T: DeserializeOwned>(
    parts: &impl ReadableTable<&'static str, &'static [u8]>,
    name: &str,
) -> Result<Option<T>, redb::Error> {
    let Some(part) = parts.get(name)? else { return Ok(None) };
    match part.value().split_last_chunk() {
        Some((bytes, checksum)) if crc32fast::hash(bytes).to_le_bytes() == *checksum => Ok(Some(decode(bytes)?)),
        _ => Err(damaged().into()),
    }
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
