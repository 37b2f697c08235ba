//! The versions of the catalog that readers hold. A held version pins its files.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::state::CatalogState;

/// One version of the catalog. No file that it names is collectable while it, or a clone of it, lives.
#[derive(Clone, Debug)]
pub struct Snapshot(Arc<CatalogState>);

impl Deref for Snapshot {
    type Target = CatalogState;

    fn deref(&self) -> &CatalogState {
        &self.0
    }
}

pub(crate) struct Versions {
    current: ArcSwap<CatalogState>,
    /// The versions that may still be held, oldest first. The last is the current one.
    published: Mutex<Vec<(u64, Weak<CatalogState>)>>,
    changes: watch::Sender<u64>,
}

impl Versions {
    pub fn new(state: CatalogState) -> Self {
        let state = Arc::new(state);
        Self {
            published: Mutex::new(vec![(state.version, Arc::downgrade(&state))]),
            changes: watch::Sender::new(state.version),
            current: ArcSwap::new(state),
        }
    }

    pub fn current(&self) -> Snapshot {
        Snapshot(self.current.load_full())
    }

    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    pub fn publish(&self, state: CatalogState) {
        let (version, state) = (state.version, Arc::new(state));
        let mut published = self.published.lock();
        published.push((version, Arc::downgrade(&state)));
        self.current.store(state);
        published.retain(|(_, state)| state.strong_count() > 0);
        drop(published);
        self.changes.send_replace(version);
    }

    /// Oldest first. The last is the current one, so no other that is older can be taken.
    pub fn held(&self) -> Vec<Snapshot> {
        self.published.lock().iter().filter_map(|(_, state)| state.upgrade().map(Snapshot)).collect()
    }
}
