//! Remembers each shard's last few resolved versions, so that a new commit costs only its own rows.

use std::collections::HashSet;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use staffa_common::Result;
use staffa_common::ids::{FileId, ShardId};
use staffa_common::manifest::{Commit, ShardManifest, Stamp};
use staffa_common::schema::TableSchema;

use crate::resolve::{MarkedRun, Resolver, view_of};
use crate::store::Store;
use crate::view::ShardView;

const VERSIONS_KEPT: usize = 8;

pub(crate) struct Resolved {
    pub manifest: ShardManifest,
    stamp: Stamp,
    /// Folded rows have the columns of the schema that they were folded under.
    schema_version: u32,
    pub runs: Vec<MarkedRun>,
    pub view: Arc<ShardView>,
}

impl Resolved {
    /// Whether `manifest` is this one with zero or more further commits.
    fn leads_to(&self, manifest: &ShardManifest, schema: &TableSchema) -> bool {
        let own = &self.manifest.pending;
        // A dry run's last commit may never have been made. All before it were.
        let shares_last = |last: &Arc<_>| manifest.pending.get(own.len() - 1).is_some_and(|other| same(last, other));
        self.manifest.epoch == manifest.epoch
            && self.schema_version == schema.version
            && own.back().is_none_or(shares_last)
    }
}

fn same(left: &Arc<Commit>, right: &Arc<Commit>) -> bool {
    Arc::ptr_eq(left, right) || left == right
}

#[derive(Default)]
pub(crate) struct Memo(RwLock<HashMap<ShardId, Arc<ShardMemo>>>);

#[derive(Default)]
struct ShardMemo {
    /// Oldest first.
    versions: RwLock<Vec<Arc<Resolved>>>,
    /// Readers of a new version wait for one of them to resolve it. Readers of a known one do not.
    resolving: Mutex<()>,
}

impl Memo {
    pub fn remembered(&self, stamp: Stamp, schema_version: u32) -> Option<Arc<ShardView>> {
        let shards = self.0.read();
        let versions = shards.get(&stamp.shard)?.versions.read();
        let known = versions.iter().rev().find(|known| (known.stamp, known.schema_version) == (stamp, schema_version));
        known.map(|known| known.view.clone())
    }

    pub fn resolve(&self, store: &Store, manifest: &ShardManifest, schema: &TableSchema) -> Result<Arc<Resolved>> {
        let known = self.0.read().get(&manifest.id).cloned();
        let shard = known.unwrap_or_else(|| self.0.write().entry(manifest.id).or_default().clone());
        let nearest = || {
            let versions = shard.versions.read();
            let earlier = versions.iter().filter(|known| known.leads_to(manifest, schema));
            earlier.max_by_key(|known| known.manifest.pending.len()).cloned()
        };
        let is_exact = |known: &Arc<Resolved>| known.manifest.pending.len() == manifest.pending.len();
        if let Some(known) = nearest().filter(is_exact) {
            return Ok(known);
        }
        let _resolving = shard.resolving.lock();
        let mut resolver = Resolver { store, schema, runs: Vec::new() };
        let (mut base, mut applied) = (&[][..], 0);
        match nearest() {
            Some(known) if is_exact(&known) => return Ok(known),
            Some(known) => (resolver.runs, applied) = (known.runs.clone(), known.manifest.pending.len()),
            None => base = &manifest.base,
        }
        resolver.apply(base, &manifest.pending.skip(applied))?;
        let view = Arc::new(view_of(&resolver.runs));
        let resolved = Arc::new(Resolved {
            manifest: manifest.clone(),
            stamp: manifest.stamp(),
            schema_version: schema.version,
            runs: resolver.runs,
            view,
        });
        let mut versions = shard.versions.write();
        if versions.len() == VERSIONS_KEPT {
            versions.remove(0);
        }
        versions.push(resolved.clone());
        Ok(resolved)
    }

    /// Drops the versions that name any of `removed`, which no snapshot can hold now.
    pub fn forget(&self, removed: &HashSet<FileId>) {
        let shards: Vec<_> = self.0.read().values().cloned().collect();
        for shard in shards {
            let versions = shard.versions.read().clone();
            let stale: Vec<_> = versions.iter().filter(|known| is_stale(&known.manifest, removed)).collect();
            if !stale.is_empty() {
                shard.versions.write().retain(|known| !stale.iter().any(|stale| Arc::ptr_eq(stale, known)));
            }
        }
        self.0.write().retain(|_, shard| Arc::strong_count(shard) > 1 || !shard.versions.read().is_empty());
    }
}

/// A version with no file counts too, since nothing else would tell that its table was dropped.
pub(crate) fn is_stale(manifest: &ShardManifest, removed: &HashSet<FileId>) -> bool {
    manifest.files().next().is_none() || manifest.files().any(|file| removed.contains(&file))
}
