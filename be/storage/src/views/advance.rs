//! Brings a view from one version of its shard to a later one.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use staffa_common::Result;
use staffa_common::ids::PartitionId;
use staffa_common::manifest::{SegmentMeta, ShardManifest, Step};
use staffa_common::rows::plain_bytes;

use super::Upkeep;
use super::fold::{Formulas, concatenated};
use super::levels::{Level, Piece, drop_empty};
use crate::changes::{Change, Changes};
use crate::memo::Resolved;
use crate::{Part, ShardView};

/// Past this many removed rows, and this share of the shard, starting afresh is quicker than taking them out.
const MANY_REMOVED: (u64, u64) = (1 << 16, 8);

pub struct State {
    /// The table's rows that it stands for.
    table: Arc<Resolved>,
    pub levels: Vec<Level>,
    pub rows: Arc<ShardView>,
}

/// The view's columns for some of the table's changed rows.
#[derive(Default)]
struct Chunk {
    removed: Vec<Vec<ArrayRef>>,
    added: Vec<Vec<ArrayRef>>,
    rows: usize,
    plain_bytes: usize,
}

impl Upkeep<'_> {
    /// Starts from `start`, or else from what the manifest lists of the view, or else from nothing.
    pub(super) fn advance(&self, start: Option<Arc<State>>, manifest: &ShardManifest) -> Result<State> {
        let resolve = |manifest: &ShardManifest| self.storage.resolve(manifest, self.table);
        let (from, mut levels) = match (start, manifest.view(self.view.id)) {
            (Some(start), _) => (Some(start.table.clone()), start.levels.clone()),
            (None, Some(stored)) => {
                let open = |level: &Vec<SegmentMeta>| level.iter().map(|meta| self.open(meta)).collect();
                let base = ShardManifest { pending: Default::default(), ..manifest.clone() };
                (Some(resolve(&base)?), stored.levels.iter().map(open).collect::<Result<_>>()?)
            }
            (None, None) => (None, Vec::new()),
        };
        let cleared = from.as_ref().map(|from| cleared_since(&from.manifest, manifest)).unwrap_or_default();
        let mut before = from.map_or_else(Vec::new, |from| from.runs.clone());
        before.retain(|marked| !cleared.contains(&marked.run.partition));

        let (table, formulas) = (resolve(manifest)?, Formulas::new(self)?);
        let mut changes = Changes::new(&before, &table.runs, &formulas.input);
        let all_rows: u64 = table.runs.iter().map(|marked| marked.kept_rows() as u64).sum();
        if changes.most_rows().0 > MANY_REMOVED.0.max(all_rows / MANY_REMOVED.1) {
            (changes, levels) = (Changes::new(&[], &table.runs, &formulas.input), Vec::new());
        }
        let (removed, added) = changes.most_rows();
        self.afford(removed + added)?;
        self.clear(&mut levels, &cleared)?;
        let kept = levels.len();
        let doubts = self.apply(&mut levels, &formulas, changes)?;
        self.repair(&mut levels, doubts, &formulas, &table)?;
        self.settle(&mut levels, kept)?;
        let part = |piece: &Piece| Part {
            partition: PartitionId::default(),
            segment: piece.segment.clone(),
            deleted: piece.hidden.clone(),
        };
        let rows = Arc::new(ShardView { parts: levels.iter().flatten().map(part).collect() });
        Ok(State { table, levels, rows })
    }

    fn open(&self, meta: &SegmentMeta) -> Result<Piece> {
        let (run, hidden) = self.storage.store.marked_segment(meta)?;
        let hidden = (!hidden.is_empty()).then(|| Arc::new(hidden));
        Ok(Piece { segment: run.segment.clone(), hidden, plain_bytes: meta.plain_bytes, stored: Some(meta.clone()) })
    }

    /// Hides the rows that came from these partitions, so that none of the table's need be read.
    fn clear(&self, levels: &mut [Level], partitions: &HashSet<PartitionId>) -> Result<()> {
        for piece in levels.iter_mut().flatten().filter(|_| !partitions.is_empty()) {
            let sources = piece.segment.read(&self.stored.columns[self.key_count() - 1])?;
            let rows = (0..).zip(sources.as_primitive::<Int64Type>().values());
            piece.hide(rows.filter(|&(_, &id)| partitions.contains(&PartitionId(id as u64))).map(|(row, _)| row));
        }
        Ok(())
    }

    /// Adds a level for each chunk of the changes. Gives the groups that are in doubt.
    fn apply(&self, levels: &mut Vec<Level>, formulas: &Formulas, changes: Changes) -> Result<Vec<Vec<ArrayRef>>> {
        let (mut chunk, mut doubts) = (Chunk::default(), Vec::new());
        if let Some(level) = changes.only_added().map(|added| self.in_one_pass(&added)).transpose()?.flatten() {
            levels.push(level);
            return Ok(doubts);
        }
        for change in changes {
            let (side, columns) = match change? {
                Change::Removed(partition, batch) => (&mut chunk.removed, formulas.apply(partition, batch)?),
                Change::Added(partition, batch) => (&mut chunk.added, formulas.apply(partition, batch)?),
            };
            chunk.rows += columns[0].len();
            chunk.plain_bytes += plain_bytes(&columns);
            side.extend(Some(columns).filter(|columns| !columns[0].is_empty()));
            if !self.limits.admit(2 * chunk.rows, 2 * chunk.plain_bytes) {
                doubts.extend(self.apply_chunk(levels, std::mem::take(&mut chunk))?);
            }
        }
        doubts.extend(self.apply_chunk(levels, chunk)?);
        Ok(doubts)
    }

    fn apply_chunk(&self, levels: &mut Vec<Level>, chunk: Chunk) -> Result<Option<Vec<ArrayRef>>> {
        let Chunk { removed, added, .. } = chunk;
        if self.view.is_grouped() && !removed.is_empty() {
            let count = removed.iter().map(|columns| columns[0].len()).sum();
            let delta = self.delta(concatenated([removed, added].concat())?, count)?;
            levels.push(self.unstored(delta.rows)?);
            return Ok(Some(delta.doubts).filter(|doubts| !doubts[0].is_empty()));
        }
        if !removed.is_empty() {
            self.hide_copies(levels, concatenated(removed)?)?;
        }
        if !added.is_empty() {
            levels.push(self.unstored(self.folded(concatenated(added)?)?)?);
        }
        Ok(None)
    }

    /// Merges the levels after the first `kept` into one, along with those that are due and not stored.
    fn settle(&self, levels: &mut Vec<Level>, kept: usize) -> Result<()> {
        let merge_last = |levels: &mut Vec<Level>, count: usize| {
            if count > 1 {
                let (last, mut merged) = (levels.split_off(levels.len() - count), Vec::new());
                self.merge(&last, &mut |encoded| self.unstored_piece(encoded).map(|piece| merged.push(piece)))?;
                levels.push(merged);
            }
            Result::<()>::Ok(())
        };
        merge_last(levels, levels.len() - kept)?;
        drop_empty(levels);
        let unstored = levels.iter().rev().take_while(|level| level[0].stored.is_none()).count();
        let due = self.due(&levels[levels.len() - unstored..], 1, false);
        // A query does not take on a large merge that the flush will make anyway.
        let rows = levels[levels.len() - due..].iter().flatten().map(Piece::live_rows).sum();
        if self.budget.is_some() && self.afford(rows).is_ok() { merge_last(levels, due) } else { Ok(()) }
    }
}

/// The partitions that were emptied after `from`. Across a flush they show as removed rows.
fn cleared_since(from: &ShardManifest, to: &ShardManifest) -> HashSet<PartitionId> {
    let commits = to.pending.iter().skip(from.version().0.saturating_sub(to.base_version.0) as usize);
    let cleared = |step| if let Step::Clear(partitions) = step { partitions } else { Vec::new() };
    let steps = commits.flat_map(|commit| &commit.steps).filter(|step| step.file().is_none());
    steps.cloned().flat_map(cleared).collect()
}
