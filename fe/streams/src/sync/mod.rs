//! Syncs: tables that follow those of a MySQL or MariaDB server.
//!
//! A source table is first [copied](copy) at one position, and the [`follower`] then applies the binlog from there.
//! Whatever the follower cannot apply marks the table for another copy, which runs beside the following of the rest.

mod batch;
mod columns;
mod copy;
mod follower;
mod images;
mod position;
mod server;
mod statements;
mod targets;
mod values;

use copy::Copy;
use follower::Follower;
use position::Position;
use server::Server;
use staffa_catalog::jobs::{Job, JobDefinition, JobState, Properties, SyncedTable};
use staffa_common::{Error, Result};
use tokio::task::JoinSet;

use crate::Streams;
use crate::run::Run;

/// A table's place among the job's, and a source's among the table's.
type SourcePlace = (usize, usize);

/// Why the changes since the last commit are given up.
enum Halt {
    Failed(Error),
    Copy {
        sources: Vec<SourcePlace>,
        pause_for: Option<String>,
    },
    /// Every source of this table, or of all.
    CopyTables {
        only: Option<String>,
        pause_for: Option<String>,
    },
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Halt {
    fn copy_table(name: &str) -> Self {
        Self::CopyTables { only: Some(name.to_owned()), pause_for: None }
    }

    fn copy_all(reason: &str) -> Self {
        Self::CopyTables { only: None, pause_for: Some(reason.to_owned()) }
    }
}

/// Checks the source and makes the tables, so that they exist when the statement returns.
pub(crate) async fn start(streams: &Streams, job: Job) -> Result<Job> {
    let (mut server, mut tables) = (Server::find(&job.definition, None).await?, Vec::new());
    let names = server.table_names().await?;
    job.definition.channels.iter().try_for_each(|channel| targets::check_matched(channel, &names))?;
    targets::add_new(&job, &mut tables, &names);
    let shard_of = |job: &Job| job.definition.source.get("shard_name").cloned();
    for other in streams
        .ingest
        .catalog
        .current()
        .jobs
        .values()
        .filter(|other| other.database == job.database && other.state != JobState::Stopped)
    {
        let are_apart = shard_of(&job).zip(shard_of(other)).is_some_and(|(own, others)| own != others);
        if let Some(shared) =
            other.tables.iter().find(|theirs| !are_apart && tables.iter().any(|own| own.name == theirs.name))
        {
            return Err(Error::invalid(format!(
                "sync '{}' fills table '{}' too, so each needs its own shard_name",
                other.name, shared.name
            )));
        }
    }
    let mut described = Vec::new();
    for (place, source) in tables
        .iter()
        .enumerate()
        .flat_map(|(place, table)| table.sources.iter().map(move |own| (place, own)))
        .collect::<Vec<_>>()
    {
        let source = copy::describe(&mut server, &job, source).await?;
        targets::kinds_of(&source)?;
        described.push((place, source));
    }
    for (place, source) in described {
        streams.fit(&job, &mut tables[place], &source).await?;
    }
    Ok(Job { tables: tables.into(), ..job })
}

pub(crate) async fn alter(job: &Job, source: &Properties) -> Result<JobDefinition> {
    if source.contains_key("shard_name") {
        return Err(Error::unsupported("changing shard_name, which the rows hold,"));
    }
    let mut definition = JobDefinition::clone(&job.definition);
    definition.source.extend(source.clone());
    Server::find(&definition, None).await?;
    Ok(definition)
}

/// With no names, every table.
pub(crate) fn copy_again(job: &Job, names: &[String]) -> Result<Vec<SyncedTable>> {
    let mut tables = Vec::clone(&job.tables);
    if let Some(name) = names.iter().find(|name| tables.iter().all(|table| table.name != **name)) {
        return Err(Error::invalid(format!("sync '{}' has no table '{name}'", job.name)));
    }
    let chosen = tables.iter_mut().filter(|table| names.is_empty() || names.contains(&table.name));
    chosen.flat_map(|table| &mut table.sources).for_each(|source| source.needs_copy = true);
    Ok(tables)
}

/// Returns when the job has changed what it has to do, and should start afresh.
pub(crate) async fn follow(run: &mut Run) -> Result<()> {
    let (tables, pause_for) = match copy_and_follow(run).await {
        Ok(()) => return Ok(()),
        Err(Halt::Failed(error)) => return Err(error),
        Err(Halt::CopyTables { only, pause_for }) => (copy_again(&run.job, only.as_slice())?, pause_for),
        Err(Halt::Copy { sources, pause_for }) => {
            let mut tables = Vec::clone(&run.job.tables);
            sources.into_iter().for_each(|(table, source)| tables[table].sources[source].needs_copy = true);
            (tables, pause_for)
        }
    };
    let mut change = run.change();
    change.tables = Some(tables.into());
    if let Some(reason) = pause_for {
        (change.state, change.reason) = (JobState::Paused, format!("{reason}. RESUME copies the rows again"));
    }
    run.save(change).await
}

/// The job's position, or that of a copy which is ahead of it.
fn furthest(job: &Job, mut position: Position) -> Result<Position> {
    for text in job.tables.iter().flat_map(|table| &table.sources).filter_map(|source| source.ahead_at.as_deref()) {
        let ahead: Position = text.parse()?;
        if ahead.covers(&position) {
            position = ahead;
        }
    }
    Ok(position)
}

async fn copy_and_follow(run: &mut Run) -> Result<(), Halt> {
    let sources = || run.job.tables.iter().flat_map(|table| &table.sources);
    let (copies_any, copies_all) =
        (sources().any(|source| source.needs_copy), sources().all(|source| source.needs_copy));
    let saved = run.job.progress.binlog.as_deref().map(str::parse::<Position>).transpose()?;
    let loaded = saved.clone().map(|saved| furthest(&run.job, saved)).transpose()?;
    let (server, mut copying) = (Server::find(&run.job.definition, loaded.as_ref()).await?, JoinSet::new());
    // A copy of everything needs nothing of the old binlog.
    let reached = saved.filter(|_| !(copies_any && copies_all));
    if copies_any || reached.is_none() {
        let Some(copy) = Copy::begin(run, server.again().await?, reached.as_ref()).await? else { return Ok(()) };
        if reached.is_none() {
            return copy.read().await?.commit(run, None).await;
        }
        copying.spawn(copy.read());
    }
    let mut follower = Follower::start(run, server, reached.expect("the first copy has returned")).await?;
    while !follower.wants_copy {
        follower.advance(run).await?;
        if let Some(copied) = copying.try_join_next() {
            return copied.map_err(Error::internal)??.commit(run, Some(&follower.position)).await;
        }
    }
    Ok(())
}
