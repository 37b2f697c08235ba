//! A table's turn to commit. Commits and rewrites share it; a statement that keeps losing holds it alone.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use staffa_catalog::{Catalog, ClusterTurn};
use staffa_common::Result;
use staffa_common::backend::MAX_CONCURRENT_COMMITS;
use staffa_common::ids::TableId;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

/// While this or a clone is held, no other load or rewrite commits to the table, on any frontend.
#[derive(Clone)]
pub struct Turn {
    pub(crate) table: TableId,
    _guards: Arc<(ClusterTurn, OwnedRwLockWriteGuard<()>)>,
}

/// The locks hold back this frontend's commits, and the catalog those of the others.
pub(crate) struct Turns {
    catalog: Arc<Catalog>,
    locks: Locks<TableId>,
}

impl Turns {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, locks: Locks::shared_by(MAX_CONCURRENT_COMMITS) }
    }

    pub async fn take(&self, table: TableId) -> Result<Turn> {
        let here = self.locks.of(table).write_owned().await;
        Ok(Turn { table, _guards: Arc::new((self.catalog.take_turn(table).await?, here)) })
    }

    /// Shares the table's turn, unless the caller holds it alone.
    pub async fn share(&self, table: TableId, held: Option<&Turn>) -> Option<OwnedRwLockReadGuard<()>> {
        match held {
            Some(_) => None,
            None => Some(self.locks.of(table).read_owned().await),
        }
    }
}

/// A fair lock for each key, which exists only while it is wanted.
pub(crate) struct Locks<Key> {
    locks: Mutex<HashMap<Key, Weak<RwLock<()>>>>,
    most_readers: u32,
}

impl<Key: Hash + Eq> Locks<Key> {
    pub fn shared_by(most_readers: u32) -> Self {
        Self { locks: Mutex::default(), most_readers }
    }

    pub fn of(&self, key: Key) -> Arc<RwLock<()>> {
        let mut locks = self.locks.lock();
        locks.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Only before the map would grow, so that many wanted locks do not make each new one slow.
            if locks.len() == locks.capacity() {
                locks.retain(|_, lock| lock.strong_count() > 0);
            }
            let lock = Arc::new(RwLock::with_max_readers((), self.most_readers));
            locks.insert(key, Arc::downgrade(&lock));
            lock
        })
    }

    /// How many hold the lock or wait for it.
    pub fn demand(&self, key: &Key) -> usize {
        self.locks.lock().get(key).map_or(0, Weak::strong_count)
    }
}
