//! The node's one cache of pages and dictionaries, bounded in bytes.

use std::sync::Arc;

use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use staffa_common::Result;

use crate::dictionary::Dictionary;
use crate::page::Page;

/// The open segment's id, and an offset in its file.
pub(crate) type Key = (u64, u64);

#[derive(Clone)]
pub(crate) enum Cached {
    Page(Arc<Page>),
    Dictionary(Arc<Dictionary>),
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Cached> for ByBytes {
    fn weight(&self, _: &Key, cached: &Cached) -> u64 {
        const BOOKKEEPING_BYTES: usize = 128;
        let bytes = match cached {
            Cached::Page(page) => page.bytes().len(),
            Cached::Dictionary(dictionary) => dictionary.memory_bytes(),
        };
        (bytes + BOOKKEEPING_BYTES) as u64
    }
}

pub struct BlockCache(Cache<Key, Cached, ByBytes>);

impl BlockCache {
    pub fn new(capacity_bytes: u64) -> Arc<Self> {
        const TYPICAL_ENTRY_BYTES: u64 = 128 << 10;
        // No entry can be larger than a shard, and a dictionary may take hundreds of megabytes.
        const SHARD_BYTES: u64 = 2 << 30;
        let options = OptionsBuilder::new()
            .weight_capacity(capacity_bytes)
            .estimated_items_capacity((capacity_bytes / TYPICAL_ENTRY_BYTES + 1) as usize)
            .shards((capacity_bytes / SHARD_BYTES).max(1) as usize)
            .build()
            .expect("both capacities are set");
        Arc::new(Self(Cache::with_options(options, ByBytes, Default::default(), Default::default())))
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.weight()
    }

    /// Concurrent callers with one key share one load.
    pub(crate) fn get_or_load(&self, key: Key, load: impl FnOnce() -> Result<Cached>) -> Result<Cached> {
        self.0.get_or_insert_with(&key, load)
    }

    pub(crate) fn get(&self, key: Key) -> Option<Cached> {
        self.0.get(&key)
    }

    /// Does not count as a use.
    pub(crate) fn peek(&self, key: Key) -> Option<Cached> {
        self.0.peek(&key)
    }

    pub(crate) fn remove(&self, key: Key) {
        self.0.remove(&key);
    }
}
