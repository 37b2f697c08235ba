//! Applies commits to a shard's runs, in order. This is the pure function that gives a manifest its meaning.
//!
//! Invariant on keyed tables: each key has at most one row that is not dead. A new run has no key twice, so applying it
//! is a matter of pairing its rows with those rows and marking the loser of each pair dead. On aggregate tables, and under
//! a partial update, both die, and their fold forms one more run.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use roaring::RoaringBitmap;
use staffa_common::backend::{DeleteMarks, MAX_CONCURRENT_COMMITS};
use staffa_common::ids::PartitionId;
use staffa_common::manifest::{Commit, MergeRule, SegmentMeta, Step};
use staffa_common::schema::{Column, Fold, KeyModel, TableSchema};
use staffa_common::{DataType, Error, ErrorKind, Result, Value};

use crate::collapse::{collapse, sequence_column};
use crate::key_index::{KeyIndex, Matches, gather};
use crate::order::SortKey;
use crate::rows::{DELETES, RESETS, Rows, join};
use crate::run::Run;
use crate::sorted_keys::SortedKeys;
use crate::store::Store;
use crate::view::{Part, ShardView};

/// A run as one version of its shard sees it.
#[derive(Clone)]
pub(crate) struct MarkedRun {
    pub run: Arc<Run>,
    /// Rows that were deleted or replaced.
    pub dead: Option<Arc<RoaringBitmap>>,
    /// Deletions that have a sequence value. No query sees them, but an older version of their key loses to them.
    pub tombstones: Option<Arc<RoaringBitmap>>,
    /// The union of the two.
    pub hidden: Option<Arc<RoaringBitmap>>,
}

impl MarkedRun {
    fn new(run: Arc<Run>, dead: RoaringBitmap, schema: &TableSchema) -> Result<Self> {
        let mut marked = Self { run, dead: None, tombstones: None, hidden: None };
        let mut tombstones = flagged_rows(&marked.run, &DELETES)?;
        // A deletion with no sequence value loses to any later row, so nothing need remember it.
        let mut forgotten = tombstones.clone();
        if let Some(sequence) = sequence_column(schema).filter(|_| !tombstones.is_empty()) {
            let values = marked.run.segment.read(sequence)?;
            forgotten.retain(|row| values.is_null(row as usize));
        }
        tombstones -= &forgotten;
        marked.tombstones = (!tombstones.is_empty()).then(|| Arc::new(tombstones));
        marked.hidden = marked.tombstones.clone();
        marked.kill(&(dead | forgotten));
        Ok(marked)
    }

    fn kill(&mut self, rows: &RoaringBitmap) {
        if !rows.is_empty() {
            self.hidden = None;
            let dead = self.dead.get_or_insert_default();
            *Arc::make_mut(dead) |= rows;
            self.hidden =
                Some(self.tombstones.as_ref().map_or_else(|| dead.clone(), |kept| Arc::new(&**dead | &**kept)));
        }
    }

    fn is_dead(&self, row: u32) -> bool {
        self.dead.as_ref().is_some_and(|dead| dead.contains(row))
    }

    /// The rows that a merge keeps.
    pub fn kept_rows(&self) -> usize {
        self.rows_outside(&self.dead)
    }

    fn is_visible(&self) -> bool {
        self.rows_outside(&self.hidden) > 0
    }

    fn rows_outside(&self, rows: &Option<Arc<RoaringBitmap>>) -> usize {
        self.run.segment.rows() as usize - rows.as_ref().map_or(0, |rows| rows.len() as usize)
    }
}

pub(crate) fn view_of(runs: &[MarkedRun]) -> ShardView {
    let part = |marked: &MarkedRun| Part {
        partition: marked.run.partition,
        segment: marked.run.segment.clone(),
        deleted: marked.hidden.clone(),
    };
    ShardView { parts: runs.iter().filter(|marked| marked.is_visible()).map(part).collect() }
}

pub(crate) struct Resolver<'a> {
    pub store: &'a Store,
    pub schema: &'a TableSchema,
    /// The base in its own order, then the runs of each commit.
    pub runs: Vec<MarkedRun>,
}

impl Resolver<'_> {
    pub fn apply<'a>(
        &mut self,
        mut base: &[SegmentMeta],
        commits: impl IntoIterator<Item = &'a Arc<Commit>>,
    ) -> Result<()> {
        let mut steps = Vec::new();
        for commit in commits {
            // A commit has one set of marks at most. They number the parts of all that came before it.
            for step in commit.steps.iter().filter(|step| !matches!(step, Step::Segment(_))) {
                let contents = self.store.contents(step)?;
                if !contents.marks.is_empty() {
                    self.add_rows(std::mem::take(&mut base), &std::mem::take(&mut steps))?;
                    self.apply_marks(&contents.marks)?;
                }
            }
            let rule = commit.rule();
            steps.extend(commit.steps.iter().map(|step| (step, rule)));
        }
        self.add_rows(base, &steps)
    }

    /// A segment that a later step clears is never opened, so emptying its partition gets rid of a damaged one.
    fn add_rows(&mut self, base: &[SegmentMeta], steps: &[(&Step, Option<&MergeRule>)]) -> Result<()> {
        let mut last_cleared = HashMap::<PartitionId, usize>::new();
        for (place, (step, _)) in steps.iter().enumerate() {
            if let Step::Clear(partitions) = step {
                last_cleared.extend(partitions.iter().map(|&partition| (partition, place)));
            }
        }
        self.runs.retain(|marked| !last_cleared.contains_key(&marked.run.partition));
        for meta in base.iter().filter(|meta| !last_cleared.contains_key(&meta.partition)) {
            let (run, dead) = self.store.marked_segment(meta)?;
            self.runs.push(MarkedRun::new(run, dead, self.schema)?);
        }
        for (place, &(step, rule)) in steps.iter().enumerate() {
            let lasts = |partition| last_cleared.get(&partition).is_none_or(|&cleared| cleared < place);
            if !matches!(step, Step::Segment(meta) if !lasts(meta.partition)) {
                for run in self.store.contents(step)?.runs.iter().filter(|run| lasts(run.partition)) {
                    self.add_run(run.clone(), rule.unwrap_or(&MergeRule::default()))?;
                }
            }
        }
        Ok(())
    }

    fn apply_marks(&mut self, marks: &DeleteMarks) -> Result<()> {
        let mut parts: Vec<_> = self.runs.iter_mut().filter(|marked| marked.is_visible()).collect();
        for (&part, rows) in marks {
            let unknown = || Error::corrupt(format!("delete marks name part {part}, which the shard does not have"));
            let marked = parts.get_mut(part as usize).ok_or_else(unknown)?;
            check_marks(&marked.run, rows)?;
            marked.kill(rows);
        }
        self.runs.retain(|marked| marked.kept_rows() > 0);
        Ok(())
    }

    fn add_run(&mut self, run: Arc<Run>, rule: &MergeRule) -> Result<()> {
        let (store, schema) = (self.store, self.schema);
        let sequence = rule.condition.as_ref().or(sequence_column(schema).filter(|own| rule.gives(own.id)));
        let mut new = MarkedRun::new(run.clone(), RoaringBitmap::new(), schema)?;
        let (mut new_index, mut sorted_keys): (Option<KeyIndex>, _) = (None, None);
        let mut folds = Vec::new();
        let mut has_emptied_a_run = false;
        let is_keyed = schema.model != KeyModel::Duplicate;
        for old in self.runs.iter_mut().take_while(|_| is_keyed).filter(|old| old.run.may_share_keys(&run, schema)) {
            let is_current = |row| !old.is_dead(row);
            let sorted = sorted_keys.get_or_insert_with(|| SortedKeys::of(schema, &run.segment));
            let sorted = sorted.as_ref().map_err(Clone::clone)?.as_ref();
            let mut matches = match sorted.map_or(Ok(None), |keys| keys.find_in(&old.run.segment, is_current))? {
                Some(matches) => matches,
                None => {
                    let new_index = match &new_index {
                        Some(index) => index,
                        None => new_index.insert(store.indexes.of(&run, schema, &store.files, None)?),
                    };
                    let old_index = store.indexes.of(&old.run, schema, &store.files, Some(new_index))?;
                    Matches::find(schema, (&old.run.segment, &old_index), (&run.segment, new_index), is_current)?
                }
            };
            if matches.old.is_empty() {
                continue;
            }
            if let Some(sequence) = sequence {
                let old_wins = has_greater_sequence(&old.run, &run, sequence, &matches)?;
                new.kill(&bitmap(matches.filtered(&BooleanArray::new(old_wins.clone(), None)).new));
                matches = matches.filtered(&BooleanArray::new(!&old_wins, None));
            }
            old.kill(&bitmap(matches.old.clone()));
            has_emptied_a_run |= old.kept_rows() == 0;
            if let Some(tombstones) = old.tombstones.as_ref().filter(|_| rule.given.is_some()) {
                matches = matches.filtered(&matches.old.iter().map(|&row| Some(!tombstones.contains(row))).collect());
            }
            if schema.model == KeyModel::Aggregate || rule.given.is_some() {
                folds.push((old.run.clone(), matches));
            }
        }
        if has_emptied_a_run {
            self.runs.retain(|marked| marked.kept_rows() > 0);
        }
        let folded = self.fold(&mut new, folds, rule)?;
        if rule.needs_old_row && new.is_visible() {
            let message = "a partial update has a new key, and leaves out a NOT NULL column that has no default";
            return Err(Error::new(ErrorKind::BadValue, message));
        }
        self.runs.extend(Some(new).filter(|new| new.kept_rows() > 0).into_iter().chain(folded));
        Ok(())
    }

    /// Folds the rows of `new` into their older rows. They die, and a run of the results is returned.
    fn fold(
        &self,
        new: &mut MarkedRun,
        mut folds: Vec<(Arc<Run>, Matches)>,
        rule: &MergeRule,
    ) -> Result<Option<MarkedRun>> {
        if folds.is_empty() {
            return Ok(None);
        }
        let afresh = flagged_rows(&new.run, &DELETES)? | flagged_rows(&new.run, &RESETS)?;
        for (_, matches) in folds.iter_mut().filter(|_| !afresh.is_empty()) {
            *matches = matches.filtered(&matches.new.iter().map(|&row| Some(!afresh.contains(row))).collect());
        }
        let mut new_rows: Vec<u32> = folds.iter().flat_map(|(_, matches)| &matches.new).copied().collect();
        if new_rows.is_empty() {
            return Ok(None);
        }
        new_rows.sort_unstable();
        let segment = &new.run.segment;
        let old_then_new = |column: &Column| {
            let old_pieces = folds.iter().map(|(old, matches)| old.segment.take(column, &matches.old));
            let mut pieces = old_pieces.collect::<Result<Vec<ArrayRef>>>()?;
            // A row that was folded before the column was added has its default once, not once for each load.
            let adds_nothing = column.fold == Some(Fold::Sum) && segment.column(column.id).is_none();
            let nothing = || Ok(new_null_array(&column.data_type.arrow(), new_rows.len()));
            pieces.push(if adds_nothing { nothing() } else { segment.take(column, &new_rows) }?);
            join(pieces)
        };
        let old_or_new = |column: &Column| {
            let piece = |(old, matches): &(Arc<Run>, Matches)| match rule.gives(column.id) {
                true => gather(segment, column, &matches.new),
                false => old.segment.take(column, &matches.old),
            };
            join(folds.iter().map(piece).collect::<Result<_>>()?)
        };
        let rows = if rule.given.is_some() {
            Rows::new(self.schema.columns.iter().map(old_or_new).collect::<Result<_>>()?)
        } else {
            let pairs = Rows::new(self.schema.columns.iter().map(old_then_new).collect::<Result<_>>()?);
            let deletes = BooleanBuffer::new_unset(pairs.len());
            collapse(self.schema, pairs, &deletes)?
        };
        let encoded = rows.sorted(self.schema)?.encode(self.schema)?;
        let run = self.store.derived_run(new.run.partition, encoded)?;
        new.kill(&bitmap(new_rows));
        MarkedRun::new(run, RoaringBitmap::new(), self.schema).map(Some)
    }
}

/// Whether the sums in `old` use under half of their columns' range, and `new` adds so little that
/// [`MAX_CONCURRENT_COMMITS`] like it would fit in the other half.
pub(crate) fn has_headroom(schema: &TableSchema, old: &[MarkedRun], new: &[Arc<Run>]) -> bool {
    schema.columns.iter().filter(|column| column.fold == Some(Fold::Sum)).all(|column| {
        let limit = match column.data_type {
            DataType::Float => f32::MAX.into(),
            other => other.integer_range().map_or(f64::MAX, |(_, greatest)| greatest as f64),
        };
        // A little under half, for the rounding of these very sums.
        let half = limit * 0.49;
        let magnitude = |run: &Run| {
            let summary = run.segment.summary(column);
            let size = |value: &Value| match value {
                Value::Float(float) if float.is_nan() => f64::INFINITY,
                Value::Float(float) => float.abs(),
                other => other.as_int().unwrap_or(0).unsigned_abs() as f64,
            };
            size(&summary.min).max(size(&summary.max))
        };
        old.iter().all(|marked| magnitude(&marked.run) <= half)
            && new.iter().map(|run| magnitude(run)).sum::<f64>() <= half / f64::from(MAX_CONCURRENT_COMMITS)
    })
}

/// For each pair, whether the old row has the greater sequence value.
fn has_greater_sequence(old: &Run, new: &Run, sequence: &Column, matches: &Matches) -> Result<BooleanBuffer> {
    let pairs = matches.old.len();
    let values = join(vec![old.segment.take(sequence, &matches.old)?, gather(&new.segment, sequence, &matches.new)?])?;
    let key = SortKey::new(2 * pairs, [&values]);
    Ok(BooleanBuffer::collect_bool(pairs, |pair| key.compare(pair as u32, (pairs + pair) as u32).is_gt()))
}

fn flagged_rows(run: &Run, flag: &Column) -> Result<RoaringBitmap> {
    if run.segment.column(flag.id).is_none() {
        return Ok(RoaringBitmap::new());
    }
    Ok(bitmap(run.segment.read(flag)?.as_boolean().values().set_indices_u32().collect()))
}

pub(crate) fn check_marks(run: &Run, rows: &RoaringBitmap) -> Result<()> {
    match rows.max().filter(|&last| last >= run.segment.rows()) {
        Some(row) => Err(Error::corrupt(format!("delete marks name row {row} of a part of {}", run.segment.rows()))),
        None => Ok(()),
    }
}

fn bitmap(mut rows: Vec<u32>) -> RoaringBitmap {
    rows.sort_unstable();
    rows.dedup();
    RoaringBitmap::from_sorted_iter(rows).expect("the rows rise")
}
