//! A table's turn to commit. Commits and rewrites share it; a statement that keeps losing holds it alone.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use staffa_common::backend::MAX_CONCURRENT_COMMITS;
use staffa_common::ids::TableId;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

/// While this or a clone is held, no other load or rewrite commits to the table.
#[derive(Clone)]
pub struct Turn {
    pub(crate) table: TableId,
    _guard: Arc<OwnedRwLockWriteGuard<()>>,
}

#[derive(Default)]
pub(crate) struct Turns(Locks<TableId>);

impl Turns {
    pub async fn take(&self, table: TableId) -> Turn {
        Turn { table, _guard: Arc::new(self.0.of(table).write_owned().await) }
    }

    /// Shares the table's turn, unless the caller holds it alone.
    pub async fn share(&self, table: TableId, held: Option<&Turn>) -> Option<OwnedRwLockReadGuard<()>> {
        match held {
            Some(_) => None,
            None => Some(self.0.of(table).read_owned().await),
        }
    }
}

/// A fair lock for each key, which exists only while it is wanted.
#[derive(Default)]
pub(crate) struct Locks<Key>(Mutex<HashMap<Key, Weak<RwLock<()>>>>);

impl<Key: Hash + Eq> Locks<Key> {
    pub fn of(&self, key: Key) -> Arc<RwLock<()>> {
        let mut locks = self.0.lock();
        locks.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = Arc::new(RwLock::with_max_readers((), MAX_CONCURRENT_COMMITS));
            locks.insert(key, Arc::downgrade(&lock));
            lock
        })
    }
}
