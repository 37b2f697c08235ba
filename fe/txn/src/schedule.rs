//! Decides when each shard is flushed and compacted, and slows the writers that get ahead of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use staffa_common::ids::{ShardId, TableId, Version};
use staffa_common::manifest::{ShardManifest, Step};
use staffa_common::{ErrorKind, Result};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::policy::{self, Effort};
use crate::writer::joined;
use crate::{Writer, WriterOptions};

/// A busy catalog is looked over no more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);
/// Writers wait once a shard has this many flushes' worth of pending commits.
const STALL_FLUSHES: usize = 16;
/// Large loads wait once a shard has this many segments that await a merge.
const STALL_SEGMENTS: usize = 1024;

/// What the scheduler remembers of a shard.
struct Watch {
    version: Version,
    epoch: u64,
    written_at: Instant,
    pending_since: Option<Instant>,
    /// Set once this epoch is known to need no merge at this effort.
    tidy_at: Option<Effort>,
    is_running: bool,
    failures: u32,
    retry_at: Instant,
}

impl Watch {
    fn new(manifest: &ShardManifest, now: Instant) -> Self {
        Self {
            version: manifest.version(),
            epoch: manifest.epoch,
            written_at: now,
            pending_since: None,
            tidy_at: None,
            is_running: false,
            failures: 0,
            retry_at: now,
        }
    }

    /// The effort of the job that the shard needs now, if it needs one.
    fn due(&mut self, manifest: &ShardManifest, options: &WriterOptions, now: Instant) -> Option<Effort> {
        if self.version != manifest.version() {
            (self.version, self.written_at) = (manifest.version(), now);
        }
        if self.epoch != manifest.epoch {
            (self.epoch, self.pending_since, self.tidy_at) = (manifest.epoch, None, None);
        }
        if self.is_running || now < self.retry_at {
            return None;
        }
        let effort = if now - self.written_at >= options.flush_age { Effort::Idle } else { Effort::Busy };
        if !manifest.pending.is_empty() {
            let is_old = now - *self.pending_since.get_or_insert(now) >= options.flush_age;
            let is_large = steps(manifest).any(|step| !matches!(step, Step::LogBatch { .. }));
            if is_old || is_large || holds_flushes(manifest, options, 1) {
                return Some(effort);
            }
        }
        if self.tidy_at != Some(effort) && !policy::merges(&manifest.base, effort, options.segment).is_empty() {
            return Some(effort);
        }
        self.tidy_at = Some(effort);
        None
    }

    fn finish(&mut self, shard: ShardId, outcome: Result<bool>, options: &WriterOptions) {
        self.is_running = false;
        match outcome {
            Err(error) if !matches!(error.kind, ErrorKind::UnknownTable | ErrorKind::Cancelled) => {
                tracing::warn!("cannot flush or compact shard {shard}: {error}");
                self.retry_at =
                    Instant::now() + (tick(options) * (1 << self.failures.min(16))).min(LONGEST_RETRY_PAUSE);
                self.failures += 1;
            }
            _ => self.failures = 0,
        }
    }
}

fn steps(manifest: &ShardManifest) -> impl Iterator<Item = &Step> {
    manifest.pending.iter().flat_map(|commit| &commit.steps)
}

fn holds_flushes(manifest: &ShardManifest, options: &WriterOptions, flushes: usize) -> bool {
    let logged = |step: &Step| if let Step::LogBatch { bytes, .. } = step { *bytes } else { 0 };
    manifest.pending.len() / flushes >= options.flush_commits
        || steps(manifest).map(logged).sum::<u64>() / flushes as u64 >= options.flush_bytes
}

fn tick(options: &WriterOptions) -> Duration {
    (options.flush_age / 4).clamp(SHORTEST_PAUSE, Duration::from_secs(1))
}

pub(crate) async fn run_rewrites(writer: Arc<Writer>) {
    let (mut changes, mut stopping) = (writer.catalog.subscribe(), writer.stopping.subscribe());
    let mut watches = HashMap::<ShardId, Watch>::new();
    let mut jobs = JoinSet::new();
    while !*stopping.borrow_and_update() {
        let (now, mut before) = (Instant::now(), std::mem::take(&mut watches));
        for table in writer.catalog.current().tables.values() {
            for (bucket, shard) in table.shards.iter().enumerate() {
                let (table, manifest, id) = (table.id, &shard.manifest, shard.manifest.id);
                let mut watch = before.remove(&id).unwrap_or_else(|| Watch::new(manifest, now));
                if let Some(effort) = watch.due(manifest, &writer.options, now) {
                    watch.is_running = true;
                    let owner = writer.clone();
                    let job = writer.spawn(async move { owner.rewrite(table, bucket, effort).await });
                    jobs.spawn(async move { (id, joined(job).await) });
                }
                watches.insert(id, watch);
            }
        }
        sleep(SHORTEST_PAUSE).await;
        let mut finished = None;
        tokio::select! {
            job = jobs.join_next(), if !jobs.is_empty() => finished = job,
            Ok(()) = changes.changed() => {}
            _ = stopping.changed() => {}
            () = sleep(tick(&writer.options)) => {}
        }
        for (shard, outcome) in finished.into_iter().chain(std::iter::from_fn(|| jobs.try_join_next())).flatten() {
            if let Some(watch) = watches.get_mut(&shard) {
                watch.finish(shard, outcome, &writer.options);
            }
        }
    }
}

pub(crate) async fn run_removal(writer: Arc<Writer>) {
    let mut stopping = writer.stopping.subscribe();
    let mut last_failure = None;
    while timeout(tick(&writer.options), stopping.wait_for(|&stopping| stopping)).await.is_err() {
        let failure = writer.remove_garbage().await.err();
        if let Some(error) = failure.as_ref().filter(|_| last_failure.is_none()) {
            tracing::warn!("cannot remove retired files: {error}");
        }
        last_failure = failure;
    }
}

impl Writer {
    /// Waits, though not for ever, while flush or compaction is far behind on the table.
    pub(crate) async fn keep_pace(&self, table: TableId, is_large: bool) {
        let options = &self.options;
        let is_behind = |manifest: &ShardManifest| {
            let unmerged = || policy::merges(&manifest.base, Effort::Busy, options.segment).concat().len();
            holds_flushes(manifest, options, STALL_FLUSHES) || is_large && unmerged() >= STALL_SEGMENTS
        };
        let mut changes = self.catalog.subscribe();
        let caught_up = async {
            while self
                .catalog
                .current()
                .tables
                .get(&table)
                .is_some_and(|table| table.shards.iter().any(|shard| is_behind(&shard.manifest)))
            {
                if changes.changed().await.is_err() {
                    break;
                }
            }
        };
        // Past the limit the write goes ahead: it is slowed, never refused.
        timeout(options.longest_stall, caught_up).await.ok();
    }
}
