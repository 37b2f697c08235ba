//! The statements that create and steer jobs.

use std::sync::Arc;

use staffa_catalog::jobs::{Channel, Job, JobChange, JobDefinition, JobState};
use staffa_common::{Error, ErrorKind, Result};
use staffa_parser::jobs::{JobAction, JobKind, JobStatement};
use staffa_parser::{TableName, database_or};

use crate::{Streams, kafka, sync};

impl Streams {
    pub async fn execute(&self, statement: JobStatement, current_database: Option<&str>, user: &str) -> Result<()> {
        let JobStatement { kind, name, action } = statement;
        let database = database_or(name.as_ref().and_then(|name| name.database.as_deref()), current_database)?;
        let snapshot = self.ingest.catalog.snapshot().await?;
        snapshot.database(database)?;
        let name = name.as_ref().map(|name| name.name.clone());
        let is_chosen = |job: &&Arc<Job>| {
            job.database == database
                && job.state != JobState::Stopped
                && name.as_ref().is_none_or(|name| *name == job.name)
        };
        let jobs: Vec<_> = snapshot.jobs.values().filter(is_chosen).cloned().collect();
        let (database, name, user) = (database.to_owned(), name.unwrap_or_default(), user.to_owned());
        let new = Job { database, name, user, ..Job::default() };
        let job = match action {
            JobAction::CreateRoutineLoad { .. } | JobAction::CreateSync { .. } if !jobs.is_empty() => {
                return Err(Error::invalid(format!("Job '{}.{}' already exists", new.database, new.name)));
            }
            JobAction::CreateRoutineLoad { table, settings, source } => {
                if table.database.as_ref().is_some_and(|own| *own != new.database) {
                    return Err(Error::invalid("a routine load must be in the database of its table"));
                }
                let table = Some(snapshot.table(&new.database, &table.name)?.id);
                let definition = JobDefinition { table, settings, source, channels: Vec::new() }.into();
                kafka::start(self, Job { definition, ..new }).await?
            }
            JobAction::CreateSync { channels, source } => {
                let channel = |(from, target): (TableName, _)| Channel {
                    database: from.database.unwrap_or_default(),
                    table: from.name,
                    target,
                };
                let channels = channels.into_iter().map(channel).collect();
                let definition = JobDefinition { channels, source, ..JobDefinition::default() }.into();
                sync::start(self, Job { definition, ..new }).await?
            }
            _ => {
                let jobs: Vec<_> = jobs.into_iter().filter(|job| job.is_sync() == (kind == JobKind::Sync)).collect();
                if jobs.is_empty() && !new.name.is_empty() {
                    let noun = if kind == JobKind::Sync { "sync" } else { "routine load" };
                    return Err(Error::invalid(format!(
                        "Unknown {noun} '{}.{}', or it has stopped",
                        new.database, new.name
                    )));
                }
                for job in jobs {
                    self.steer(&job, &action).await?;
                }
                return Ok(());
            }
        };
        self.ingest.catalog.create_job(job).await
    }

    async fn steer(&self, job: &Job, action: &JobAction) -> Result<()> {
        // What takes time comes first, since the runner's commits overtake a change that is slow to draw up.
        let altered = match action {
            JobAction::Alter { source, .. } if job.is_sync() => Some((sync::alter(job, source).await?, None)),
            JobAction::Alter { settings, source } => {
                let (definition, moves) = kafka::alter(self, job, settings, source).await?;
                Some((definition, Some(moves)))
            }
            _ => None,
        };
        loop {
            let now = self.ingest.catalog.snapshot().await?.jobs.get(&job.id).cloned();
            let now = now
                .filter(|now| now.state != JobState::Stopped)
                .ok_or_else(|| Error::invalid("the job has stopped"))?;
            let mut change = now.change();
            change.is_by_user = true;
            let enter = |change: &mut JobChange, state, reason: &str| {
                if change.state != state {
                    (change.state, change.reason) = (state, reason.to_owned());
                }
            };
            match action {
                JobAction::Pause => enter(&mut change, JobState::Paused, "a user paused it"),
                JobAction::Resume => enter(&mut change, JobState::Running, ""),
                JobAction::Stop => enter(&mut change, JobState::Stopped, ""),
                JobAction::Copy(names) => {
                    change.tables = Some(sync::copy_again(&now, names)?.into());
                    // Only a user may give up what the job has loaded, which frees it to take any server.
                    if names.is_empty() {
                        change.progress.binlog = None;
                    }
                }
                _ => {}
            }
            if let Some((definition, moves)) = &altered {
                change.definition = Some(definition.clone().into());
                moves.iter().for_each(|moves| moves.apply(&mut change.progress));
            }
            match self.ingest.catalog.change_job(change).await {
                Err(error) if error.kind == ErrorKind::Conflict => {}
                outcome => return outcome,
            }
        }
    }
}
