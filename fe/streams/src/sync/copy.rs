//! Copies source tables as they are at one place in the binlog.

use futures::TryStreamExt;
use mysql_async::Row;
use mysql_async::prelude::Queryable;
use staffa_catalog::jobs::{Job, JobState, SourceTable, SyncedTable};
use staffa_common::{Error, ErrorKind, Result};
use staffa_ingest::Settings;
use staffa_parser::quote_name;

use super::Halt;
use super::batch::{Batch, Shaper};
use super::position::Position;
use super::server::{PATIENCE, Server, in_time};
use super::statements::Name;
use super::targets::{add_new, kinds_of, source_label};
use crate::run::Run;

/// A snapshot that is open, and the tables that are ready for its rows.
pub(super) struct Copy {
    server: Server,
    batch: Batch,
    position: Position,
    sources: Vec<(SourceTable, Shaper)>,
    gone: Vec<Name>,
}

pub(super) struct Copied {
    batch: Batch,
    position: Position,
    sources: Vec<SourceTable>,
    gone: Vec<Name>,
}

fn name_of(source: &SourceTable) -> Name {
    (source.database.clone(), source.name.clone())
}

fn quoted((database, name): &Name) -> String {
    format!("{}.{}", quote_name(database), quote_name(name))
}

pub(super) async fn describe(server: &mut Server, job: &Job, source: &SourceTable) -> Result<SourceTable> {
    let ignores_cascades = Settings::Properties(&job.definition.source).flag("ignore_cascades")? == Some(true);
    server.describe(&source.database, &source.name, ignores_cascades).await
}

/// For a moment nothing writes to these tables, so the snapshot and the position agree on them.
async fn open_snapshot(server: &mut Server, names: &[Name], in_file: bool) -> Result<Position> {
    let mut locker = server.again().await?;
    if !names.is_empty() {
        locker
            .run(&format!("LOCK TABLES {}", Vec::from_iter(names.iter().map(|name| quoted(name) + " READ")).join(", ")))
            .await?;
    }
    server.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    server.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY").await?;
    let position = server.position(in_file).await?;
    // From here on, a change to their columns waits for the copy.
    for name in names {
        server.run(&format!("SELECT 1 FROM {} LIMIT 0", quoted(name))).await?;
    }
    locker.run("UNLOCK TABLES").await.map(|()| position)
}

/// What the source has lost since it was last read, which its table here would lose too.
fn loss(old: &SourceTable, new: Option<&SourceTable>, is_merged: bool) -> Option<String> {
    let is_kept =
        |name: &str| new.iter().flat_map(|new| &new.columns).any(|column| column.name.eq_ignore_ascii_case(name));
    let (lost, source) = (old.columns.iter().find(|column| !is_kept(&column.name))?, quoted(&name_of(old)));
    Some(match new {
        Some(_) => format!(
            "column `{}` of {source} was dropped or renamed. RESUME copies the table again, without its values",
            lost.name
        ),
        None if is_merged => format!("{source} was dropped or renamed. RESUME removes its rows"),
        None => format!("{source} was dropped or renamed. RESUME leaves its table as it is"),
    })
}

impl Copy {
    /// For the sources that need a copy. `None` if the job has paused itself instead, or must start afresh.
    pub async fn begin(run: &mut Run, mut server: Server, reached: Option<&Position>) -> Result<Option<Self>> {
        let (streams, job, mut tables) = (run.streams.clone(), run.job.clone(), Vec::clone(&run.job.tables));
        let existing = server.table_names().await?;
        add_new(&job, &mut tables, &existing);
        let wanted = tables.iter().flat_map(|table| &table.sources).filter(|source| source.needs_copy).map(name_of);
        let (present, gone): (Vec<_>, Vec<_>) = wanted.partition(|name| existing.contains(name));
        let position = open_snapshot(&mut server, &present, matches!(reached, Some(Position::File { .. }))).await?;
        // One that appeared just before the position is in no binlog that the job will read.
        let existing = server.table_names().await?;
        if gone.iter().any(|name| existing.contains(name)) {
            return Ok(None);
        }
        add_new(&job, &mut tables, &existing);
        let (mut described, mut losses) = (Vec::new(), Vec::new());
        for (place, SyncedTable { sources, is_merged, .. }) in tables.iter_mut().enumerate() {
            for old in sources.iter_mut().filter(|old| present.contains(&name_of(old)) || gone.contains(&name_of(old)))
            {
                let new =
                    if gone.contains(&name_of(old)) { None } else { Some(describe(&mut server, &job, old).await?) };
                // Forgetting the old columns makes the next copy go ahead.
                losses.extend(loss(old, new.as_ref(), *is_merged).inspect(|_| old.columns.clear()));
                described.push((place, new.unwrap_or_else(|| SourceTable { columns: Vec::new(), ..old.clone() })));
            }
        }
        let mut change = run.change();
        if losses.is_empty() {
            for (place, source) in described.iter().filter(|(_, source)| !source.columns.is_empty()) {
                streams.fit(&job, &mut tables[*place], source).await?;
            }
        } else {
            (change.state, change.reason) = (JobState::Paused, losses.join("; "));
        }
        change.tables = Some(tables.clone().into());
        run.save(change).await?;
        if !losses.is_empty() {
            return Ok(None);
        }
        let (mut batch, mut sources) = (Batch::new(run.begin().await?), Vec::new());
        for (place, source) in described {
            let (target, is_gone) = (&tables[place], source.columns.is_empty());
            let shaper = match Shaper::new(&streams, &job, target, &source) {
                shaper if is_gone && (shaper.is_err() || !target.is_merged) => continue,
                shaper => shaper?,
            };
            batch.clear(&shaper, target.is_merged.then(|| source_label(&job, &source)))?;
            sources.extend((!is_gone).then_some((source, shaper)));
        }
        Ok(Some(Self { server, batch, position, sources, gone }))
    }

    pub async fn read(self) -> Result<Copied> {
        let Self { mut server, mut batch, position, sources, gone } = self;
        // Text then comes in its column's own character set, as it does in the binlog.
        server.run("SET character_set_results = NULL").await?;
        server.run(if server.is_mariadb { "SET max_statement_time = 0" } else { "SET max_execution_time = 0" }).await?;
        for (source, shaper) in &sources {
            let selected = Vec::from_iter(
                kinds_of(source)?.iter().zip(&source.columns).map(|(kind, column)| kind.selected(&column.name)),
            );
            let query = format!("SELECT {} FROM {}", selected.join(", "), quoted(&name_of(source)));
            let mut rows = in_time(PATIENCE, server.connection.exec_stream::<Row, _, _>(query, ())).await?;
            while let Some(row) = in_time(PATIENCE, rows.try_next()).await? {
                batch.append(shaper, shaper.row(row.unwrap())?).await?;
            }
        }
        Ok(Copied { batch, position, sources: sources.into_iter().map(|(source, _)| source).collect(), gone })
    }
}

impl Copied {
    /// The job goes on from the earlier of its own position and the copy's. Each source notes how far it is ahead.
    pub async fn commit(self, run: &mut Run, reached: Option<&Position>) -> Result<(), Halt> {
        let (mut change, mut tables) = (run.change(), Vec::clone(&run.job.tables));
        let resumed = match reached {
            Some(reached) if self.position.covers(reached) => reached,
            Some(reached) if !reached.covers(&self.position) => {
                return Err(Error::new(ErrorKind::Conflict, "the source changed its history during a copy").into());
            }
            _ => &self.position,
        };
        for sources in tables.iter_mut().map(|table| &mut table.sources) {
            sources.retain(|source| !self.gone.contains(&name_of(source)));
            for source in sources {
                match self.sources.iter().find(|copied| name_of(copied) == name_of(source)) {
                    Some(copied) => {
                        *source = SourceTable { ahead_at: Some(self.position.to_string()), ..copied.clone() }
                    }
                    None => source.ahead_at = source.ahead_at.take().or(reached.map(Position::to_string)),
                }
            }
        }
        tables.retain(|table| !table.sources.is_empty() || table.is_merged);
        (change.tables, change.progress.binlog) = (Some(tables.into()), Some(resumed.to_string()));
        let counts = self.batch.counts;
        let transaction = self.batch.finish(&run.streams, &run.job.database).await?;
        Ok(run.commit(transaction, change, counts).await?)
    }
}
