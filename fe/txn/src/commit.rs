//! The end of a load: its last rows are staged, and one catalog entry makes all of them visible.
//!
//! A commit that a read could not resolve would spoil its shard for good, so two kinds are tried out first: delete
//! marks, and sums that come near their column's limit. Sums far from it commit side by side like any other rows.

use std::sync::Arc;

use futures::future::try_join_all;
use staffa_backend::calls::{HasHeadroom, TryOut};
use staffa_catalog::state::Table;
use staffa_catalog::{CommitRequest, Ddl, ShardCommit, TableCommit};
use staffa_common::ids::{PartitionId, ShardId, Version};
use staffa_common::manifest::{Commit, Step};
use staffa_common::schema::Fold;
use staffa_common::{Error, ErrorKind, Result};

use crate::buffers::Buffer;
use crate::router::Router;
use crate::{Load, Turn};

/// How often a load looks again after a `TRUNCATE`, an `ALTER`, a move or another load's new partition got in its way.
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
        let planned_ids = self.create_partitions().await?;
        let deletes_by_place = !self.marks.is_empty();
        let (rest, marks) = (self.buffers.take_open(), std::mem::take(&mut self.marks));
        interrupt.guard(self.staging.finish(rest, marks, &planned_ids)).await??;

        // An overwrite goes alone so that it clears all or none of a load that adds a partition.
        let mut goes_alone = self.options.overwrite;
        for _ in 0..MAX_ATTEMPTS {
            if goes_alone && turn.is_none() {
                turn = Some(interrupt.guard(self.writer.turns.take(self.table.id)).await??);
            }
            let _shared = interrupt.guard(self.writer.turns.share(self.table.id, turn.as_ref())).await?;
            let snapshot = self.writer.catalog.snapshot().await?;
            let current = snapshot.table_by_id(self.table.id)?;
            self.check_not_stale(current)?;
            interrupt.guard(self.staging.confirm(current)).await??;
            let mut change = self.change_to(current);
            let has_sums = current.definition.schema.columns.iter().any(|column| column.fold == Some(Fold::Sum));
            let checks_sums =
                has_sums && (turn.is_some() || !interrupt.guard(self.find_headroom(current, &mut change)).await??);
            if checks_sums && turn.is_none() {
                goes_alone = true;
                continue;
            }
            if checks_sums || deletes_by_place {
                interrupt.guard(self.try_out(current, &change)).await??;
            }
            // A frontend that is out of touch loses its turn, so the entry checks what the turn was to ensure.
            let checks_rows = checks_sums || self.options.overwrite;
            if checks_rows {
                change.unchanged = positions(current);
            }
            let label = (!self.claim.is_generated).then(|| self.claim.label.clone());
            let request = CommitRequest { txn: self.txn(), database: self.claim.database, label, tables: vec![change] };
            match self.writer.catalog.commit(request).await {
                Ok(()) => {
                    self.staging.is_committed = true;
                    return Ok(());
                }
                Err(error) if error.kind == ErrorKind::Conflict => {
                    let now = self.writer.catalog.snapshot().await?;
                    let Some(table) = now.tables.get(&current.id).filter(|_| !now.has_ended(self.txn())) else {
                        return Err(error);
                    };
                    let lost_headroom = has_sums && !checks_sums && has_lost_headroom(current, table);
                    goes_alone |= lost_headroom;
                    if !lost_headroom && !has_changed(current, table, checks_rows) && !has_moved(current, table) {
                        return Err(error);
                    }
                }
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

    fn change_to(&mut self, current: &Table) -> TableCommit {
        let clear = self.options.overwrite.then(|| {
            (0..current.shards.len()).for_each(|bucket| _ = self.staging.shard(bucket));
            let every_partition = || current.partitions.iter().map(|partition| partition.id).collect();
            Step::Clear(self.router.allowed.clone().unwrap_or_else(every_partition))
        });
        let shards = self.staging.shards.iter().map(|(&bucket, staged)| ShardCommit {
            shard: current.shards[bucket].manifest.id,
            holders: staged.holders.clone(),
            headroom_at: None,
            steps: clear.iter().chain(&staged.steps).cloned().collect(),
        });
        TableCommit {
            table: current.id,
            schema_version: current.definition.schema.version,
            partitions: self.staging.partitions.iter().copied().collect(),
            unchanged: if self.options.reads_table { positions(current) } else { Vec::new() },
            shards: shards.collect(),
            name: self.unnamed.as_ref().map(|unnamed| unnamed.name.clone()),
        }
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
            call.manifest.pending.push_back(Arc::new(Commit { txn: self.txn(), steps: commit.steps.clone() }));
            let order = backends.rank(shard, if commit.holders.is_empty() { &shard.replicas } else { &commit.holders });
            backends.on_any(shard, order, Some(&call.manifest), |node| backends.call(node, call.clone())).await?;
        }
        Ok(())
    }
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
