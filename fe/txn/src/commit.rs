//! The end of a load: its last rows are staged, and one catalog entry makes all of them visible.
//!
//! A commit that a read could not resolve would spoil its shard for good, so three kinds are tried out first: delete
//! marks, partial updates that cannot make a new row, and sums that come near their column's limit.
//! Sums far from it commit side by side like any other rows.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use staffa_backend::calls::{HasHeadroom, TryOut};
use staffa_catalog::jobs::JobChange;
use staffa_catalog::state::{Shard, Table};
use staffa_catalog::{CommitRequest, Ddl, ShardCommit, TableCommit};
use staffa_common::ids::{DatabaseId, PartitionId, ShardId, TableId, TxnId, Version};
use staffa_common::manifest::{Commit, Step};
use staffa_common::schema::Fold;
use staffa_common::{Error, ErrorKind, Result};

use crate::buffers::Buffer;
use crate::interrupt::Interrupt;
use crate::router::Router;
use crate::{Load, Turn, Writer};

/// How often a load looks again after a `TRUNCATE`, an `ALTER`, a move or another load's new partition got in its way.
const MAX_ATTEMPTS: usize = 32;

/// What a transaction does to one table.
pub(crate) enum Part {
    Staged { load: Box<Load>, deletes_by_place: bool },
    Prepared { table: TableId, partitions: Vec<PartitionId> },
}

/// The entry that commits a transaction, or prepares it.
pub(crate) struct Ending<'a> {
    pub writer: &'a Writer,
    pub txn: TxnId,
    pub database: DatabaseId,
    pub label: &'a str,
    pub is_generated: bool,
    pub interrupt: Interrupt,
    pub purpose: Purpose,
}

pub(crate) enum Purpose {
    Commit,
    CommitForJob(Box<JobChange>),
    /// For this long.
    Prepare(Duration),
}

impl Part {
    fn table(&self) -> TableId {
        match self {
            Self::Staged { load, .. } => load.table.id,
            Self::Prepared { table, .. } => *table,
        }
    }

    /// An overwrite goes alone so that it clears all or none of a load that adds a partition.
    fn overwrites(&self) -> bool {
        matches!(self, Self::Staged { load, .. } if load.options.overwrite)
    }
}

impl Ending<'_> {
    /// `parts` are in the order of their tables, in which their locks are taken. `turns` has all of theirs, or none.
    pub async fn run(&self, mut parts: Vec<Part>, mut turns: Vec<Turn>) -> Result<()> {
        let (writer, interrupt) = (self.writer, &self.interrupt);
        let mut goes_alone = parts.iter().any(Part::overwrites);
        'attempts: for _ in 0..MAX_ATTEMPTS {
            let (is_alone, mut shares) = (goes_alone || !turns.is_empty(), Vec::new());
            for table in parts.iter().skip(turns.len()).map(Part::table).collect::<Vec<_>>() {
                match goes_alone {
                    true => turns.push(interrupt.guard(writer.turns.take(table)).await??),
                    false => shares.push(interrupt.guard(writer.turns.share(table, None)).await?),
                }
            }
            let (snapshot, mut tables) = (writer.catalog.snapshot().await?, Vec::new());
            for part in &mut parts {
                // A prepared transaction counts as committed just before its table was dropped.
                if matches!(part, Part::Prepared { table, .. } if !snapshot.tables.contains_key(table)) {
                    continue;
                }
                let current = snapshot.table_by_id(part.table())?;
                let Some(change) = interrupt.guard(self.checked_change(part, current, is_alone)).await?? else {
                    goes_alone = true;
                    continue 'attempts;
                };
                tables.push(change);
            }
            let seen: Vec<_> = tables.iter().map(|change| (change.table, !change.unchanged.is_empty())).collect();
            let error = match self.send(tables).await {
                Ok(()) => {
                    for part in &mut parts {
                        let Part::Staged { load, .. } = part else { continue };
                        load.staging.is_committed = true;
                    }
                    return Ok(());
                }
                Err(error) if matches!(error.kind, ErrorKind::Conflict | ErrorKind::UnknownTable) => error,
                Err(error) => return Err(error),
            };
            let (now, mut may_pass) = (writer.catalog.snapshot().await?, false);
            let is_prepared = now.prepared(self.txn).is_some();
            for (id, checks_rows) in seen {
                let before = &snapshot.tables[&id];
                let Some(table) = now.tables.get(&id) else {
                    may_pass |= is_prepared;
                    continue;
                };
                let lost_headroom = has_sums(before) && !is_alone && has_lost_headroom(before, table);
                goes_alone |= lost_headroom;
                may_pass |= lost_headroom || has_changed(before, table, checks_rows) || has_moved(before, table);
                may_pass |= is_prepared && before.partitions != table.partitions;
            }
            if now.has_ended(self.txn) || !may_pass {
                return Err(error);
            }
        }
        Err(kept_changing())
    }

    async fn send(&self, tables: Vec<TableCommit>) -> Result<()> {
        let label = (!self.is_generated).then(|| self.label.to_owned());
        let (catalog, request) =
            (&self.writer.catalog, CommitRequest { txn: self.txn, database: self.database, label, tables });
        let outcome = match &self.purpose {
            Purpose::Commit => catalog.commit(request).await,
            Purpose::CommitForJob(change) => catalog.commit_for_job(request, JobChange::clone(change)).await,
            Purpose::Prepare(lasts) => catalog.prepare(request, self.label.to_owned(), *lasts).await,
        };
        let lacks_label = self.is_generated || matches!(self.purpose, Purpose::Prepare(_));
        outcome.map_err(|error| match error.kind {
            ErrorKind::OutcomeUnknown if lacks_label => error.at(format_args!("label '{}'", self.label)),
            _ => error,
        })
    }

    /// `None` if it has to be tried out, and so to go alone.
    async fn checked_change(&self, part: &mut Part, current: &Table, is_alone: bool) -> Result<Option<TableCommit>> {
        let (mut change, deletes_by_place) = match part {
            Part::Staged { load, deletes_by_place } => {
                load.check_not_stale(current)?;
                load.staging.confirm(current).await?;
                (load.change_to(current), *deletes_by_place)
            }
            Part::Prepared { partitions, .. } => (prepared_change(self.txn, current, partitions), false),
        };
        let needs_old_rows =
            change.shards.iter().any(|own| Step::rule_among(&own.steps).is_some_and(|rule| rule.needs_old_row));
        let may_fail =
            needs_old_rows || (has_sums(current) && (is_alone || !self.find_headroom(current, &mut change).await?));
        if may_fail && !is_alone {
            return Ok(None);
        }
        if may_fail || deletes_by_place {
            self.try_out(current, &change).await?;
        }
        // A frontend that is out of touch loses its turn, so the entry checks what the turn was to ensure.
        if may_fail || part.overwrites() {
            change.unchanged = positions(current);
        }
        Ok(Some(change))
    }

    /// Notes in `change` where the room was found, so that the entry can tell whether it still holds.
    async fn find_headroom(&self, current: &Table, change: &mut TableCommit) -> Result<bool> {
        let backends = &self.writer.backends;
        let find = |commit: &mut ShardCommit| {
            let shard = &current.shards[current.bucket_of(commit.shard)?];
            commit.headroom_at = Some(shard.manifest.version());
            let (schema, manifest) = (current.definition.schema.clone(), shard.manifest.clone());
            let (call, order) =
                (HasHeadroom { schema, manifest, steps: commit.steps.clone() }, backends.rank(shard, &commit.holders));
            Ok(async move {
                backends.on_any(shard, order, Some(&shard.manifest), |node| backends.call(node, call.clone())).await
            })
        };
        let answers = try_join_all(change.shards.iter_mut().map(find).collect::<Result<Vec<_>>>()?).await?;
        Ok(!answers.contains(&false))
    }

    async fn try_out(&self, current: &Table, change: &TableCommit) -> Result<()> {
        let backends = &self.writer.backends;
        for commit in &change.shards {
            let shard = &current.shards[current.bucket_of(commit.shard)?];
            let mut call = TryOut { schema: current.definition.schema.clone(), manifest: shard.manifest.clone() };
            call.manifest.pending.push_back(Arc::new(Commit { txn: self.txn, steps: commit.steps.clone() }));
            let order = backends.rank(shard, if commit.holders.is_empty() { &shard.replicas } else { &commit.holders });
            backends.on_any(shard, order, Some(&call.manifest), |node| backends.call(node, call.clone())).await?;
        }
        Ok(())
    }
}

/// The rows of a partition that has been dropped since go at once, as if the commit had come first.
fn prepared_change(txn: TxnId, current: &Table, written: &[PartitionId]) -> TableCommit {
    let existing: HashSet<_> = current.partitions.iter().map(|partition| partition.id).collect();
    let (partitions, dropped): (Vec<_>, Vec<_>) = written.iter().partition(|id| existing.contains(id));
    let clear = (!dropped.is_empty()).then_some(Step::Clear(dropped));
    let commit = |shard: &Shard| {
        let steps = shard.manifest.prepared.iter().find(|commit| commit.txn == txn)?.steps.iter().chain(&clear);
        Some(ShardCommit {
            shard: shard.manifest.id,
            holders: shard.replicas.clone(),
            steps: steps.cloned().collect(),
            headroom_at: None,
        })
    };
    let (schema_version, shards) =
        (current.definition.schema.version, current.shards.iter().filter_map(commit).collect());
    TableCommit { table: current.id, schema_version, partitions, unchanged: Vec::new(), shards, name: None }
}

impl Load {
    /// Makes the last rows durable. True if the load deletes rows by their place.
    pub(crate) async fn stage_rest(&mut self, interrupt: &Interrupt, has_turn: bool) -> Result<bool> {
        self.buffers.scatter()?;
        let excess = self.buffers.plain_bytes.saturating_sub(self.writer.options.small_load_bytes);
        self.buffers.close_fullest(excess, Buffer::plain_bytes);
        interrupt.guard(self.spill_full()).await??;
        let is_large = interrupt.guard(self.staging.finish_spills()).await??;
        if !has_turn {
            interrupt.guard(self.writer.keep_pace(self.table.id, is_large)).await?;
        }
        let planned_ids = self.create_partitions().await?;
        let deletes_by_place = !self.marks.is_empty();
        let (rest, marks) = (self.buffers.take_open(), std::mem::take(&mut self.marks));
        interrupt.guard(self.staging.finish(rest, marks, &planned_ids)).await?.map(|()| deletes_by_place)
    }

    /// Adds the planned partitions, and returns their ids.
    async fn create_partitions(&self) -> Result<Vec<PartitionId>> {
        if !self.router.has_planned() {
            return Ok(Vec::new());
        }
        for _ in 0..MAX_ATTEMPTS {
            let snapshot = self.writer.catalog.snapshot().await?;
            let current = snapshot.table_by_id(self.table.id)?;
            let existing = Router::new(current.clone(), None, &self.writer.partition_indexes)?;
            let partitions = self.router.missing_from(&existing);
            if partitions.is_empty() {
                return Ok(self.router.planned_ids(&existing));
            }
            self.check_not_stale(current)?;
            match self.writer.catalog.alter(Ddl::AddPartitions { table: current.id, partitions }).await {
                // No row is committed yet, whatever became of the partitions.
                Err(error) if error.kind == ErrorKind::OutcomeUnknown => {
                    return Err(Error::new(ErrorKind::Unavailable, error.at("cannot add partitions")));
                }
                Err(error)
                    if self.writer.catalog.current().table_by_id(current.id)?.partitions == current.partitions =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
        Err(kept_changing())
    }

    /// A load that did not read the table outlives changes to its columns: its rows read like those from before.
    fn check_not_stale(&self, current: &Table) -> Result<()> {
        if self.read.as_ref().is_some_and(|read| has_changed(read, current, true)) {
            return Err(Error::new(ErrorKind::Conflict, "the table changed after the statement read it"));
        }
        Ok(())
    }

    fn change_to(&mut self, current: &Table) -> TableCommit {
        let clear = self.options.overwrite.then(|| {
            (0..current.shards.len()).for_each(|bucket| _ = self.staging.shard(bucket));
            let every_partition = || current.partitions.iter().map(|partition| partition.id).collect();
            Step::Clear(self.router.allowed.clone().unwrap_or_else(every_partition))
        });
        let rule = self.options.rule.clone().map(Step::Merge);
        let shards = self.staging.shards.iter().map(|(&bucket, staged)| ShardCommit {
            shard: current.shards[bucket].manifest.id,
            holders: staged.holders.clone(),
            headroom_at: None,
            steps: clear.iter().chain(&rule).chain(&staged.steps).cloned().collect(),
        });
        TableCommit {
            table: current.id,
            schema_version: current.definition.schema.version,
            partitions: self.staging.partitions.iter().copied().collect(),
            unchanged: if self.read.is_some() { positions(current) } else { Vec::new() },
            shards: shards.collect(),
            name: self.unnamed.as_ref().map(|unnamed| unnamed.name.clone()),
        }
    }
}

fn has_sums(table: &Table) -> bool {
    table.definition.schema.columns.iter().any(|column| column.fold == Some(Fold::Sum))
}

fn has_moved(before: &Table, now: &Table) -> bool {
    before.shards.iter().zip(&now.shards).any(|(before, now)| before.replicas != now.replicas)
}

fn has_lost_headroom(before: &Table, now: &Table) -> bool {
    before.shards.iter().zip(&now.shards).any(|(before, now)| now.check_headroom(before.manifest.version()).is_err())
}

fn has_changed(before: &Table, now: &Table, rows_count: bool) -> bool {
    before.definition.schema.version != now.definition.schema.version
        || rows_count && positions(before) != positions(now)
}

fn positions(table: &Table) -> Vec<(ShardId, Version, u64)> {
    table.shards.iter().map(|shard| (shard.manifest.id, shard.manifest.version(), shard.manifest.epoch)).collect()
}

fn kept_changing() -> Error {
    Error::new(ErrorKind::Conflict, "the table kept changing while the write tried to commit; run it again")
}
