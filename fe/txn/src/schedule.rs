//! Decides when each shard is flushed and compacted, and slows the writers that get ahead of it.

use std::collections::{HashMap, HashSet};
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
/// Writers also wait once a shard has this many segments that await a merge.
const STALL_SEGMENTS: usize = 1024;

/// What the scheduler remembers of a shard.
struct Watch {
    version: Version,
    epoch: u64,
    written_at: Instant,
    pending_since: Option<Instant>,
    /// Set once this epoch is known to need no merge at this effort.
    tidy_at: Option<Effort>,
    /// Set if this epoch has so many segments to merge that writers should wait.
    is_backlogged: bool,
    is_running: bool,
    /// While merges pause, flushes go on without them, since one bad input fails a whole job.
    merges: Backoff,
    flushes: Backoff,
}

/// A pause that doubles with each failure in a row.
#[derive(Default)]
struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    fn is_pausing(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    fn fail(&mut self, options: &WriterOptions) {
        self.until = Some(Instant::now() + (tick(options) * (1 << self.failures.min(16))).min(LONGEST_RETRY_PAUSE));
        self.failures += 1;
    }
}

/// A flush, along with merges if it has an effort.
struct Job(Option<Effort>);

impl Watch {
    fn new(manifest: &ShardManifest, options: &WriterOptions, now: Instant) -> Self {
        Self {
            version: manifest.version(),
            epoch: manifest.epoch,
            written_at: now,
            pending_since: None,
            tidy_at: None,
            is_backlogged: is_backlogged(manifest, options),
            is_running: false,
            merges: Backoff::default(),
            flushes: Backoff::default(),
        }
    }

    /// The job that the shard needs now, if it needs one.
    fn due(&mut self, manifest: &ShardManifest, options: &WriterOptions, now: Instant) -> Option<Job> {
        if self.version != manifest.version() {
            (self.version, self.written_at) = (manifest.version(), now);
        }
        if self.epoch != manifest.epoch {
            (self.epoch, self.pending_since, self.tidy_at) = (manifest.epoch, None, None);
            self.is_backlogged = is_backlogged(manifest, options);
        }
        if self.is_running || self.flushes.is_pausing(now) {
            return None;
        }
        let effort = if now - self.written_at >= options.flush_age { Effort::Idle } else { Effort::Busy };
        let effort = Some(effort).filter(|_| !self.merges.is_pausing(now));
        if !manifest.pending.is_empty() {
            let is_old = now - *self.pending_since.get_or_insert(now) >= options.flush_age;
            let is_large = steps(manifest).any(|step| !matches!(step, Step::LogBatch { .. }));
            if is_old || is_large || holds_flushes(manifest, options, 1) {
                return Some(Job(effort));
            }
        }
        if self.tidy_at != effort && !policy::merges(&manifest.base, effort?, options.segment).is_empty() {
            return Some(Job(effort));
        }
        self.tidy_at = effort;
        None
    }

    fn finish(&mut self, shard: ShardId, Job(effort): Job, outcome: Result<bool>, options: &WriterOptions) {
        self.is_running = false;
        let backoff = if effort.is_some() { &mut self.merges } else { &mut self.flushes };
        match outcome {
            Err(error) if !matches!(error.kind, ErrorKind::UnknownTable | ErrorKind::Cancelled) => {
                tracing::warn!("cannot flush or compact shard {shard}: {error}");
                backoff.fail(options);
            }
            _ => {
                backoff.failures = 0;
                self.flushes.failures = 0;
            }
        }
    }
}

fn is_backlogged(manifest: &ShardManifest, options: &WriterOptions) -> bool {
    manifest.base.len() >= STALL_SEGMENTS
        && policy::merges(&manifest.base, Effort::Busy, options.segment).concat().len() >= STALL_SEGMENTS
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
        let mut backlogged = HashSet::new();
        for table in writer.catalog.current().tables.values() {
            for (bucket, shard) in table.shards.iter().enumerate() {
                let (table, manifest, id) = (table.id, &shard.manifest, shard.manifest.id);
                let mut watch = before.remove(&id).unwrap_or_else(|| Watch::new(manifest, &writer.options, now));
                if let Some(Job(effort)) = watch.due(manifest, &writer.options, now) {
                    watch.is_running = true;
                    let owner = writer.clone();
                    let job = writer.spawn(async move { owner.rewrite(table, bucket, effort).await });
                    jobs.spawn(async move { (id, Job(effort), joined(job).await) });
                }
                // Waiting would not help merges that fail.
                backlogged.extend((watch.is_backlogged && watch.merges.failures == 0).then_some(table));
                watches.insert(id, watch);
            }
        }
        writer.backlogged.send_replace(backlogged);
        sleep(SHORTEST_PAUSE).await;
        let mut finished = None;
        tokio::select! {
            job = jobs.join_next(), if !jobs.is_empty() => finished = job,
            Ok(()) = changes.changed() => {}
            _ = stopping.changed() => {}
            () = sleep(tick(&writer.options)) => {}
        }
        for (shard, job, outcome) in finished.into_iter().chain(std::iter::from_fn(|| jobs.try_join_next())).flatten() {
            if let Some(watch) = watches.get_mut(&shard) {
                watch.finish(shard, job, outcome, &writer.options);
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
    pub(crate) async fn keep_pace(&self, table: TableId) {
        let options = &self.options;
        let is_behind = |manifest: &ShardManifest| holds_flushes(manifest, options, STALL_FLUSHES);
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
            self.backlogged.subscribe().wait_for(|tables| !tables.contains(&table)).await.ok();
        };
        // Past the limit the write goes ahead: it is slowed, never refused.
        timeout(options.longest_stall, caught_up).await.ok();
    }
}
