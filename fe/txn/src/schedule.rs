//! Decides when each shard is flushed and compacted, and slows the writers that get ahead of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use staffa_catalog::CatalogState;
use staffa_catalog::placement::{Bucket, PlacementChange};
use staffa_catalog::state::Table;
use staffa_common::ids::{TableId, Version};
use staffa_common::manifest::{ShardManifest, Step};
use staffa_common::schema::KeyModel;
use staffa_common::{ErrorKind, Result};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::{Backoff, SHORTEST_PAUSE, rest_after};
use crate::policy::{self, Effort};
use crate::views::{has_dropped, unbuilt};
use crate::writer::joined;
use crate::{Writer, WriterOptions};

const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);
/// Writers wait once a shard has this many flushes' worth of pending commits.
const STALL_FLUSHES: usize = 16;
/// Writers also wait once a shard has this many segments that await a merge.
const STALL_SEGMENTS: usize = 1024;
/// A large load into a keyed table waits while a shard has this many rows of other large loads pending.
const STALL_KEYED_ROWS: usize = 1 << 20;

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
    /// Views are built beside the other jobs.
    is_building: bool,
    builds: Backoff,
}

#[derive(Clone, Copy)]
enum Job {
    /// A flush, along with merges if it has an effort.
    Rewrite(Option<Effort>),
    BuildViews,
}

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
            is_building: false,
            builds: Backoff::default(),
        }
    }

    /// The job that the shard needs now, if it needs one.
    fn due(&mut self, table: &Table, manifest: &ShardManifest, options: &WriterOptions, now: Instant) -> Option<Job> {
        if self.version != manifest.version() {
            (self.version, self.written_at) = (manifest.version(), now);
        }
        if self.epoch != manifest.epoch {
            (self.epoch, self.pending_since, self.tidy_at) = (manifest.epoch, None, None);
            self.is_backlogged = is_backlogged(manifest, options);
        }
        if !self.is_building && !self.builds.is_pausing(now) && unbuilt(table, manifest).next().is_some() {
            return Some(Job::BuildViews);
        }
        if self.is_running || self.flushes.is_pausing(now) {
            return None;
        }
        let effort = if now - self.written_at >= options.flush_age { Effort::Idle } else { Effort::Busy };
        let effort = Some(effort).filter(|_| !self.merges.is_pausing(now));
        if !manifest.pending.is_empty() {
            let is_old = now - *self.pending_since.get_or_insert(now) >= options.flush_age;
            let is_large = steps(manifest).any(|step| !matches!(step, Step::LogBatch { .. } | Step::Merge(_)));
            if is_old || is_large || holds_flushes(manifest, options, 1) {
                return Some(Job::Rewrite(effort));
            }
        }
        if has_dropped(table, manifest) {
            return Some(Job::Rewrite(None));
        }
        if self.tidy_at != effort && !policy::merges(&manifest.base, effort?, options.segment).is_empty() {
            return Some(Job::Rewrite(effort));
        }
        self.tidy_at = effort;
        None
    }

    /// Whether the shard needs no look until it changes.
    fn is_at_rest(&self, table: &Table, manifest: &ShardManifest) -> bool {
        let has_its_views = unbuilt(table, manifest).next().is_none() && !has_dropped(table, manifest);
        !self.is_running && has_its_views && manifest.pending.is_empty() && self.tidy_at == Some(Effort::Idle)
    }

    fn is_busy_with(&mut self, job: Job) -> &mut bool {
        if matches!(job, Job::BuildViews) { &mut self.is_building } else { &mut self.is_running }
    }

    fn finish(&mut self, Bucket { table, index }: Bucket, job: Job, outcome: Result<bool>, options: &WriterOptions) {
        *self.is_busy_with(job) = false;
        let (backoff, work) = match job {
            Job::Rewrite(Some(_)) => (&mut self.merges, "flush or compact"),
            Job::Rewrite(None) => (&mut self.flushes, "flush"),
            Job::BuildViews => (&mut self.builds, "build the views of"),
        };
        match outcome {
            Err(error) if !matches!(error.kind, ErrorKind::UnknownTable | ErrorKind::Cancelled) => {
                tracing::warn!("cannot {work} bucket {index} of table {table}: {error}");
                backoff.fail(tick(options), LONGEST_RETRY_PAUSE);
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

pub(crate) fn tick(options: &WriterOptions) -> Duration {
    (options.flush_age / 4).clamp(SHORTEST_PAUSE, Duration::from_secs(1))
}

struct Scheduler {
    writer: Arc<Writer>,
    /// By bucket.
    watches: HashMap<TableId, Vec<Watch>>,
    /// The tables that have changed since they were last at rest. No other is looked at.
    active: HashSet<TableId>,
    seen_version: u64,
    jobs: JoinSet<(Bucket, Job, Result<bool>)>,
}

pub(crate) async fn run(writer: Arc<Writer>) {
    let mut changes = writer.catalog.subscribe();
    let (watches, active, jobs) = Default::default();
    let mut scheduler = Scheduler { writer: writer.clone(), watches, active, seen_version: 0, jobs };
    loop {
        let began = Instant::now();
        let backlogged = scheduler.look(&writer.catalog.current());
        sleep(rest_after(began)).await;
        let is_news = !writer.catalog.current().placement.backlogged.iter().eq(&backlogged);
        if is_news {
            // If this fails, the next look tries again.
            writer.catalog.change_placement(PlacementChange::SetBacklogged(backlogged)).await.ok();
        }
        let (jobs, mut finished) = (&mut scheduler.jobs, None);
        tokio::select! {
            job = jobs.join_next(), if !jobs.is_empty() => finished = job,
            Ok(()) = changes.changed() => {}
            () = sleep(tick(&writer.options)), if is_news || !scheduler.active.is_empty() => {}
        }
        for (bucket, job, outcome) in finished.into_iter().chain(std::iter::from_fn(|| jobs.try_join_next())).flatten()
        {
            if let Some(watches) = scheduler.watches.get_mut(&bucket.table) {
                watches[bucket.index].finish(bucket, job, outcome, &writer.options);
            }
        }
    }
}

impl Scheduler {
    /// Starts the jobs that are due. Returns the backlogged tables, in order.
    fn look(&mut self, state: &CatalogState) -> Vec<TableId> {
        self.active.extend(state.tables_changed_after(self.seen_version).map(|table| table.id));
        self.seen_version = state.version;
        let mut backlogged = Vec::new();
        for table in std::mem::take(&mut self.active).iter().filter_map(|table| state.tables.get(table)) {
            self.look_at(table, state);
            // Waiting would not help merges that fail.
            let is_backlogged = |watch: &Watch| watch.is_backlogged && watch.merges.failures == 0;
            backlogged.extend(self.watches[&table.id].iter().any(is_backlogged).then_some(table.id));
        }
        if self.watches.len() > state.tables.len() {
            self.watches.retain(|table, _| state.tables.contains_key(table));
        }
        backlogged.sort_unstable();
        backlogged
    }

    fn look_at(&mut self, table: &Table, state: &CatalogState) {
        let (now, options) = (Instant::now(), &self.writer.options);
        let new = || table.shards.iter().map(|shard| Watch::new(&shard.manifest, options, now)).collect();
        for ((bucket, shard), watch) in table.buckets().zip(self.watches.entry(table.id).or_insert_with(new)) {
            let has_majority = || state.has_live_majority(&shard.replicas);
            if let Some(job) = watch.due(table, &shard.manifest, options, now).filter(|_| has_majority()) {
                *watch.is_busy_with(job) = true;
                let owner = self.writer.clone();
                let work = self.writer.spawn(async move {
                    match job {
                        Job::Rewrite(effort) => owner.rewrite(bucket, effort).await,
                        Job::BuildViews => owner.build_views(bucket).await,
                    }
                });
                self.jobs.spawn(async move { (bucket, job, joined(work).await) });
            }
            if !watch.is_at_rest(table, &shard.manifest) {
                self.active.insert(table.id);
            }
        }
    }
}

impl Writer {
    /// Waits, though not for ever, while flush or compaction is far behind on the table.
    pub(crate) async fn keep_pace(&self, table: TableId, is_large: bool) {
        let options = &self.options;
        // The next query would have to find the old rows of all these.
        let has_unsettled_keys = |table: &Table| {
            let rows = |step: &Step| if let Step::Segment(segment) = step { segment.rows as usize } else { 0 };
            let pending = table.shards.iter().map(|shard| steps(&shard.manifest).map(rows).sum::<usize>());
            table.definition.schema.model != KeyModel::Duplicate && pending.max() >= Some(STALL_KEYED_ROWS)
        };
        let is_behind = |state: &CatalogState| {
            let mut shards = state.tables.get(&table).into_iter().flat_map(|table| &table.shards);
            state.placement.backlogged.contains(&table)
                || is_large && state.tables.get(&table).is_some_and(|table| has_unsettled_keys(table))
                || shards.any(|shard| holds_flushes(&shard.manifest, options, STALL_FLUSHES))
        };
        let mut changes = self.catalog.subscribe();
        let caught_up = async { while is_behind(&self.catalog.current()) && changes.changed().await.is_ok() {} };
        // Past the limit the write goes ahead: it is slowed, never refused.
        timeout(options.longest_stall, caught_up).await.ok();
    }
}
