//! Remembers each view's last few versions, so that a new commit costs only its own rows.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use staffa_common::ids::{FileId, ShardId, ViewId};
use staffa_common::manifest::{ShardManifest, Stamp};
use staffa_common::{ErrorKind, Result};

use super::advance::State;
use super::{Upkeep, unusable};
use crate::ShardView;
use crate::memo::is_stale;

const VERSIONS_KEPT: usize = 4;
/// How long a query waits for another that is bringing the view up to date.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct ViewMemo(RwLock<HashMap<(ShardId, ViewId), Arc<Versions>>>);

#[derive(Default)]
struct Versions {
    /// Oldest first.
    known: RwLock<Vec<Known>>,
    /// Only queries take it, so that none waits behind a flush.
    advancing: Mutex<()>,
}

#[derive(Clone)]
struct Known {
    stamp: Stamp,
    manifest: ShardManifest,
    /// A failure is kept too, so that each query does not meet it anew.
    outcome: Result<Arc<State>>,
}

impl ViewMemo {
    pub fn remembered(&self, stamp: Stamp, view: ViewId) -> Option<Arc<ShardView>> {
        let all = self.0.read();
        let known = all.get(&(stamp.shard, view))?.known.read();
        let mut states = known.iter().rev().filter(|known| known.stamp == stamp);
        states.find_map(|known| Some(known.outcome.as_ref().ok()?.rows.clone()))
    }

    /// Whether the view has been worked out here, though no flush has stored it.
    pub(super) fn is_prepared(&self, shard: ShardId, view: ViewId) -> bool {
        let is_prepared = |known: &Known| known.outcome.is_ok() && known.manifest.view(view).is_none();
        self.0.read().get(&(shard, view)).is_some_and(|versions| versions.known.read().iter().any(is_prepared))
    }

    pub(super) fn state(&self, upkeep: &Upkeep, manifest: &ShardManifest) -> Result<Arc<State>> {
        let (stored, stamp) = (manifest.view(upkeep.view.id), manifest.stamp());
        if let Some(failure) = stored.and_then(|stored| stored.failure.as_ref()) {
            return Err(unusable(failure));
        }
        let versions = self.0.write().entry((manifest.id, upkeep.view.id)).or_default().clone();
        let wait = |_| versions.advancing.try_lock_for(PATIENCE).ok_or_else(|| unusable("it is catching up"));
        let _only_query = upkeep.budget.map(wait).transpose()?;

        // A view that is not stored yet is carried over flushes. Its builder pins the files of its first version.
        let leads_here = |known: &&Known| {
            let is_unstored = stored.is_none() && known.manifest.view(upkeep.view.id).is_none();
            let is_alike = known.manifest.epoch == manifest.epoch || is_unstored;
            is_alike && known.manifest.epoch <= manifest.epoch && known.manifest.version() <= manifest.version()
        };
        let mut earlier: Vec<_> = versions.known.read().iter().filter(leads_here).cloned().collect();
        earlier.sort_by_key(|known| (known.manifest.version(), known.manifest.epoch));
        let stands = |known: &&Known| match &known.outcome {
            Ok(_) => known.stamp == stamp,
            Err(error) if error.kind == ErrorKind::UnusableView => known.stamp == stamp && upkeep.budget.is_some(),
            Err(_) => known.stamp == stamp || stored.is_none(),
        };
        if let Some(known) = earlier.iter().rev().find(stands) {
            return known.outcome.clone();
        }
        let start = earlier.into_iter().rev().find_map(|known| known.outcome.ok());
        let outcome = upkeep.advance(start, manifest).map(Arc::new);
        if !outcome.as_ref().is_err_and(|error| error.is_replica_fault()) {
            let mut known = versions.known.write();
            // Failures go first, since the next version can start only from a state.
            let spare = known.iter().position(|known| known.outcome.is_err()).unwrap_or(0);
            let dropped = (known.len() == VERSIONS_KEPT).then(|| known.remove(spare));
            known.push(Known { stamp, manifest: manifest.clone(), outcome: outcome.clone() });
            drop((known, dropped));
        }
        outcome
    }

    /// Drops the versions that name any of `removed`, which no snapshot can hold now.
    pub fn forget(&self, removed: &HashSet<FileId>) {
        let all: Vec<_> = self.0.read().values().cloned().collect();
        for versions in all {
            let stale: Vec<_> =
                versions.known.write().extract_if(.., |known| is_stale(&known.manifest, removed)).collect();
            drop(stale);
        }
        self.0.write().retain(|_, versions| Arc::strong_count(versions) > 1 || !versions.known.read().is_empty());
    }
}
