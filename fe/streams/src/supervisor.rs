//! Keeps a runner going for each job, while this frontend leads.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use staffa_catalog::jobs::{Job, JobState};
use staffa_common::ids::JobId;
use staffa_common::{Error, ErrorKind, Result};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::run::Run;
use crate::{Streams, kafka, sync};

/// The catalog changes with every commit, and is looked at no more often than this.
const LOOK_PERIOD: Duration = Duration::from_millis(50);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const EXPIRY_PERIOD: Duration = Duration::from_secs(3600);

impl Streams {
    /// Runs until it is dropped, and its runners with it.
    pub async fn supervise(self: Arc<Self>) {
        let (mut leader, own) = (self.ingest.catalog.leader(), Some(self.ingest.writer.node()));
        while leader.wait_for(|leader| *leader == own).await.is_ok() {
            tokio::select! {
                () = leader.wait_for(|leader| *leader != own).map(drop) => {}
                () = self.keep_runners() => return,
                () = self.expire_rejections() => {}
            }
        }
    }

    async fn keep_runners(self: &Arc<Self>) {
        let (mut tasks, mut runners) = (JoinSet::new(), HashMap::<(JobId, u64), AbortHandle>::new());
        let mut changes = self.ingest.catalog.subscribe();
        loop {
            let jobs = self.ingest.catalog.current().jobs.clone();
            let ended = runners.extract_if(|(id, run), _| jobs.get(id).is_none_or(|job| job.run != *run));
            ended.for_each(|(_, task)| task.abort());
            while tasks.try_join_next().is_some() {}
            // A paused routine load still reports its lag.
            let has_work =
                |job: &&Arc<Job>| job.state == JobState::Running || job.state == JobState::Paused && !job.is_sync();
            for job in jobs.values().filter(has_work) {
                runners
                    .entry((job.id, job.run))
                    .or_insert_with(|| tasks.spawn(self.clone().keep_running(job.id, job.run)));
            }
            sleep(LOOK_PERIOD).await;
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn expire_rejections(&self) {
        loop {
            // If this fails, the next round tries again.
            self.ingest.drop_old_rejections().await.ok();
            sleep(EXPIRY_PERIOD).await;
        }
    }

    async fn job_in_run(&self, id: JobId, run: u64) -> Result<Option<Job>> {
        Ok(self.ingest.catalog.snapshot().await?.jobs.get(&id).filter(|job| job.run == run).map(|job| Job::clone(job)))
    }

    async fn keep_running(self: Arc<Self>, id: JobId, run: u64) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            let outcome = match self.job_in_run(id, run).await {
                Ok(Some(job)) => self.run_once(job).await,
                Ok(None) => return,
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { continue };
            if began.elapsed() > 2 * LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            // One lost race is nothing to report. If the report fails, the next round meets the fault again.
            if error.kind != ErrorKind::Conflict || pause > FIRST_PAUSE {
                self.report(id, run, error).await.ok();
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    async fn run_once(self: &Arc<Self>, job: Job) -> Result<()> {
        let mut run = Run { streams: self.clone(), job };
        let follow = if run.job.is_sync() { sync::follow(&mut run).boxed() } else { kafka::follow(&mut run).boxed() };
        let unreadable = |_| Err(Error::internal("the source sent something that could not be read"));
        AssertUnwindSafe(follow).catch_unwind().await.unwrap_or_else(unreadable)
    }

    async fn report(&self, id: JobId, run: u64, error: Error) -> Result<()> {
        use ErrorKind::{Cancelled, Conflict, OutOfMemory, OutcomeUnknown};
        let job = self.job_in_run(id, run).await?;
        let Some(job) = job.filter(|job| job.state == JobState::Running && job.reason != error.message) else {
            return Ok(());
        };
        tracing::warn!("job {}.{}: {error}", job.database, job.name);
        let may_pass =
            error.is_replica_fault() || matches!(error.kind, Cancelled | Conflict | OutOfMemory | OutcomeUnknown);
        let mut change = job.change();
        (change.state, change.reason) = (if may_pass { JobState::Running } else { JobState::Paused }, error.message);
        self.ingest.catalog.change_job(change).await
    }
}
