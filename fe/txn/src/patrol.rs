//! Compares what each live backend holds with what the catalog places there.
//!
//! A file that it should have and lacks puts its replica behind, which starts a repair. A file that it should not have
//! is a stray, if an entry has ended its transaction: that entry, or a later one, then aborted it, retired it or moved
//! its shard away. Strays go once no snapshot from before the comparison is left.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use staffa_backend::calls::{CheckDisks, List, Missing, RemoveStrays};
use staffa_catalog::CatalogState;
use staffa_catalog::placement::{Bucket, PlacementChange};
use staffa_common::ids::{FileId, NodeId};
use staffa_common::{Error, Result};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep};

use crate::Writer;
use crate::backoff::rest_after;

/// With no known cause, a backend is compared once in this many rounds. That finds writes that came very late.
const ROUNDS_PER_AUDIT: u32 = 600;
/// One that lacked files is compared again after this many.
const ROUNDS_PER_AUDIT_WITH_GAPS: u32 = 10;

struct Patrol {
    writer: Arc<Writer>,
    node: NodeId,
    /// Shared by all patrols, since an audit reads every shard.
    reading: Arc<Semaphore>,
    /// What the backend said of its disks at the last audit.
    stamp: Option<u64>,
    /// The last entry that moved a shard away, the count of fences, and whether strays were kept, at the last audit.
    causes: (u64, u64, bool),
    rounds_until_audit: u32,
    /// With the catalog version that they are strays in.
    strays: Option<(u64, RemoveStrays)>,
}

pub(crate) async fn run(writer: &Arc<Writer>) {
    let (mut patrols, mut watched, reading) = (JoinSet::new(), HashSet::new(), Arc::new(Semaphore::new(1)));
    loop {
        std::iter::from_fn(|| patrols.try_join_next()).flatten().for_each(|node| _ = watched.remove(&node));
        let state = writer.catalog.current();
        for (&node, _) in state.backends.iter().filter(|(node, info)| info.is_alive && watched.insert(**node)) {
            let (writer, reading) = (writer.clone(), reading.clone());
            patrols.spawn(
                Patrol {
                    writer,
                    node,
                    reading,
                    stamp: None,
                    causes: (0, 0, false),
                    rounds_until_audit: 0,
                    strays: None,
                }
                .run(),
            );
        }
        let seen = state.version;
        drop(state);
        sleep(writer.options.patrol_period).await;
        tokio::select! {
            () = writer.change_after(seen) => {}
            Some(Ok(node)) = patrols.join_next() => { watched.remove(&node); }
        }
    }
}

impl Patrol {
    /// Ends when the backend dies or leaves.
    async fn run(mut self) -> NodeId {
        loop {
            sleep(self.writer.options.patrol_period).await;
            if !self.writer.catalog.current().is_live_backend(self.node) {
                return self.node;
            }
            if let Err(error) = self.round().await {
                tracing::debug!("cannot look over backend {}: {error}", self.node);
                self.rounds_until_audit = 0;
            }
        }
    }

    async fn round(&mut self) -> Result<()> {
        let (writer, node) = (self.writer.clone(), self.node);
        let stamp = Some(writer.backends.call(node, CheckDisks {}).await?);
        let (causes, is_draining) = {
            let state = writer.catalog.current();
            (self.causes_in(&state), self.is_draining(&state))
        };
        self.rounds_until_audit = self.rounds_until_audit.saturating_sub(1);
        if writer.untidy.lock().remove(&node) || causes != self.causes || is_draining {
            self.rounds_until_audit = 0;
        }
        // A new listing voids the last, so only a loss may start one while strays wait.
        if stamp != self.stamp || self.rounds_until_audit == 0 && self.strays.is_none() {
            self.audit().await?;
            (self.stamp, self.causes) = (stamp, causes);
        }
        if let Some((_, removal)) = self.strays.take_if(|(version, _)| writer.catalog.oldest_pinned() >= *version) {
            writer.backends.call(node, removal).await?;
        }
        Ok(())
    }

    fn causes_in(&self, state: &CatalogState) -> (u64, u64, bool) {
        (state.placement.vacated_at.get(&self.node).copied().unwrap_or(0), state.fences(), state.placement.keeps_strays)
    }

    fn is_draining(&self, state: &CatalogState) -> bool {
        state.backends.get(&self.node).is_some_and(|info| info.is_decommissioning)
            && !state.placement.replica_counts.contains_key(&self.node)
    }

    async fn audit(&mut self) -> Result<()> {
        let (writer, node) = (&*self.writer, self.node);
        self.strays = None;
        // A load that began staging here before the last move holds a snapshot until its files can be listed.
        let oldest_held = writer.catalog.oldest_pinned();
        let (ticket, mut held) = writer.backends.call(node, List {}).await?;
        let permit = self.reading.clone().acquire_owned().await.map_err(Error::internal)?;
        // Later than the listing, and it pins the files that are asked about.
        let state = writer.catalog.snapshot().await?;
        let (began, read) = (Instant::now(), state.clone());
        let (has_shards, needed) = spawn_blocking(move || needed_on(&read, node)).await.map_err(Error::internal)?;
        tokio::spawn(hold(permit, rest_after(began)));
        if self.is_draining(&state) && !has_shards && held.is_empty() && oldest_held >= self.causes_in(&state).0 {
            return writer.remove_backend(node).await;
        }
        let missing = writer.backends.call(node, Missing { files: needed.keys().copied().collect() }).await?;
        let gaps: HashSet<_> = missing.iter().filter_map(|file| needed.get(file).copied()).collect();
        let is_news =
            |bucket: &Bucket| state.shard(*bucket).is_some_and(|shard| shard.lagging().all(|other| other != node));
        let buckets: Vec<_> = gaps.into_iter().filter(is_news).collect();
        if !buckets.is_empty() {
            tracing::warn!("backend {node} has lost or damaged files of {} shards", buckets.len());
            writer.catalog.change_placement(PlacementChange::FellBehind { node, buckets }).await?;
        }
        held.retain(|file| state.has_ended(file.txn) && !needed.contains_key(file));
        let removal = RemoveStrays { ticket, files: held, lacks_nothing: missing.is_empty() };
        self.strays = (!state.placement.keeps_strays).then_some((state.version, removal));
        self.rounds_until_audit = if missing.is_empty() { ROUNDS_PER_AUDIT } else { ROUNDS_PER_AUDIT_WITH_GAPS };
        Ok(())
    }
}

async fn hold<T>(guard: T, time: Duration) {
    sleep(time).await;
    drop(guard);
}

/// Whether any shard is placed on the backend, and the files of those that are.
fn needed_on(state: &CatalogState, node: NodeId) -> (bool, HashMap<FileId, Bucket>) {
    let mut placed = state.buckets().filter(|(_, shard)| shard.writers().any(|writer| writer == node)).peekable();
    (
        placed.peek().is_some(),
        placed.flat_map(|(bucket, shard)| shard.manifest.files().map(move |file| (file, bucket))).collect(),
    )
}
