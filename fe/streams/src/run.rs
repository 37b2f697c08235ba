//! One runner's hold on a job.

use std::sync::Arc;

use staffa_catalog::jobs::{Job, JobChange, JobState};
use staffa_common::Result;
use staffa_common::loads::RowCounts;
use staffa_txn::Transaction;

use crate::Streams;

pub(crate) struct Run {
    pub streams: Arc<Streams>,
    /// As this runner last left it. If anyone else has changed it since, the runner's next change fails.
    pub job: Job,
}

impl Run {
    pub async fn begin(&self) -> Result<Transaction> {
        let ingest = &self.streams.ingest;
        let database = ingest.catalog.current().database(&self.job.database)?.id;
        Ok(ingest.writer.begin_transaction(database, None).await?)
    }

    /// A change by a runner that has got through to its source, so whatever made it try again is over.
    pub fn change(&self) -> JobChange {
        let mut change = self.job.change();
        if change.state == JobState::Running {
            change.reason.clear();
        }
        change
    }

    /// Does nothing if the change alters nothing.
    pub async fn save(&mut self, change: JobChange) -> Result<()> {
        let job = &self.job;
        let has_same_tables = change.tables.as_ref().is_none_or(|tables| *tables == job.tables);
        if !has_same_tables
            || (change.state, &change.reason, &change.progress) != (job.state, &job.reason, &job.progress)
        {
            self.streams.ingest.catalog.change_job(change.clone()).await?;
            self.job.apply(change, 0);
        }
        Ok(())
    }

    pub async fn commit(&mut self, transaction: Transaction, mut change: JobChange, counts: RowCounts) -> Result<()> {
        change.progress.counts += counts;
        change.progress.commits += 1;
        change.progress.committed_micros = Some(self.streams.ingest.catalog.now_micros());
        transaction.commit_for_job(change.clone()).await?;
        self.job.apply(change, 0);
        Ok(())
    }
}
