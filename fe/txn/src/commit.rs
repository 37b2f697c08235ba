//! The end of a load: its last rows are staged, and one catalog entry makes all of them visible.
//!
//! A commit that a read could not resolve would spoil its shard for good, so two kinds are tried out first: delete
//! marks, and sums that come near their column's limit. Sums far from it commit side by side like any other rows.

use std::sync::Arc;

use staffa_catalog::state::Table;
use staffa_catalog::{CommitRequest, Ddl, ShardCommit, TableCommit};
use staffa_common::backend::Backend;
use staffa_common::ids::{PartitionId, ShardId, Version};
use staffa_common::manifest::{Commit, Step};
use staffa_common::schema::Fold;
use staffa_common::{Error, ErrorKind, Result};

use crate::buffers::Buffer;
use crate::router::Router;
use crate::{Load, Turn};

/// How often a load looks again after a `TRUNCATE`, an `ALTER` or another load's new partition got in its way.
const MAX_ATTEMPTS: usize = 32;

impl Load {
    pub(crate) async fn stage_and_commit(mut self, mut turn: Option<Turn>) -> Result<()> {
        self.buffers.scatter()?;
        let excess = self.buffers.plain_bytes.saturating_sub(self.writer.options.small_load_bytes);
        self.buffers.close_fullest(excess, Buffer::plain_bytes);
        let interrupt = self.interrupt.clone();
        interrupt.guard(self.spill_full()).await??;
        interrupt.guard(self.staging.finish_spills()).await??;
        if turn.is_none() {
            interrupt.guard(self.writer.keep_pace(self.table.id)).await?;
        }
        // The last rows are few. Their append is not interrupted, since it could then land after its own removal.
        let planned_ids = self.create_partitions().await?;
        let deletes_by_place = !self.marks.is_empty();
        self.staging.finish(self.buffers.take_open(), std::mem::take(&mut self.marks), &planned_ids).await?;

        // An overwrite goes alone so that it clears all or none of a load that adds a partition.
        let mut goes_alone = self.options.overwrite;
        for _ in 0..MAX_ATTEMPTS {
            if goes_alone && turn.is_none() {
                turn = Some(interrupt.guard(self.writer.turns.take(self.table.id)).await?);
            }
            let _shared = interrupt.guard(self.writer.turns.share(self.table.id, turn.as_ref())).await?;
            let snapshot = self.writer.catalog.snapshot().await?;
            let current = snapshot.table_by_id(self.table.id)?;
            let mut change = self.change_to(current)?;
            let has_sums = current.definition.schema.columns.iter().any(|column| column.fold == Some(Fold::Sum));
            let checks_sums =
                has_sums && (turn.is_some() || !interrupt.guard(self.has_headroom(current, &change)).await??);
            if checks_sums && turn.is_none() {
                goes_alone = true;
                continue;
            }
            if checks_sums || deletes_by_place {
                interrupt.guard(self.try_out(current, &change)).await??;
                change.unchanged = positions(current);
            }
            let label = (!self.claim.is_generated).then(|| self.claim.label.clone());
            let request = CommitRequest { txn: self.txn(), database: self.claim.database, label, tables: vec![change] };
            match self.writer.catalog.commit(request).await {
                Ok(()) => {
                    self.staging.is_committed = true;
                    return Ok(());
                }
                Err(error) if error.kind == ErrorKind::Conflict && self.has_moved_on(current, checks_sums) => {}
                Err(error) if error.kind == ErrorKind::OutcomeUnknown && self.claim.is_generated => {
                    return Err(error.at(format_args!("label '{}'", self.label())));
                }
                Err(error) => return Err(error),
            }
        }
        Err(kept_changing())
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
        if self.options.reads_table && has_changed(&self.table, current, true) {
            return Err(Error::new(ErrorKind::Conflict, "the table changed after the statement read it"));
        }
        Ok(())
    }

    /// Whether the checks that were made on `seen` are stale, so that they are worth making again.
    fn has_moved_on(&self, seen: &Table, checked_rows: bool) -> bool {
        self.writer.catalog.current().tables.get(&seen.id).is_some_and(|table| has_changed(seen, table, checked_rows))
    }

    fn change_to(&mut self, current: &Table) -> Result<TableCommit> {
        self.check_not_stale(current)?;
        let clear = self.options.overwrite.then(|| {
            (0..current.shards.len()).for_each(|bucket| _ = self.staging.shard(bucket));
            let every_partition = || current.partitions.iter().map(|partition| partition.id).collect();
            Step::Clear(self.router.allowed.clone().unwrap_or_else(every_partition))
        });
        let shards = self.staging.shards.iter().map(|(&bucket, staged)| ShardCommit {
            shard: current.shards[bucket].manifest.id,
            holders: staged.holders.nodes.clone(),
            steps: clear.iter().chain(&staged.steps).cloned().collect(),
        });
        Ok(TableCommit {
            table: current.id,
            schema_version: current.definition.schema.version,
            partitions: self.staging.partitions.iter().copied().collect(),
            unchanged: if self.options.reads_table { positions(current) } else { Vec::new() },
            shards: shards.collect(),
            name: self.unnamed.as_ref().map(|unnamed| unnamed.name.clone()),
        })
    }

    async fn has_headroom(&self, current: &Table, change: &TableCommit) -> Result<bool> {
        for commit in &change.shards {
            let (schema, manifest) =
                (&current.definition.schema, &current.shards[current.bucket_of(commit.shard)?].manifest);
            let ask = |backend: Arc<dyn Backend>| async move {
                backend.has_headroom(schema.clone(), manifest.clone(), commit.steps.clone()).await
            };
            if !self.writer.backends.on_any(&commit.holders, Some(manifest), ask).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn try_out(&self, current: &Table, change: &TableCommit) -> Result<()> {
        for commit in &change.shards {
            let mut manifest = current.shards[current.bucket_of(commit.shard)?].manifest.clone();
            manifest.pending.push_back(Arc::new(Commit { txn: self.txn(), steps: commit.steps.clone() }));
            let (schema, manifest) = (&current.definition.schema, &manifest);
            let check =
                |backend: Arc<dyn Backend>| async move { backend.check(schema.clone(), manifest.clone()).await };
            self.writer.backends.on_any(&commit.holders, Some(manifest), check).await?;
        }
        Ok(())
    }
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
