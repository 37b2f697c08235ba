//! Stores each view as of the version that a flush settles.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use staffa_common::backend::RewriteJob;
use staffa_common::ids::{FileId, PartitionId};
use staffa_common::manifest::{SegmentMeta, StoredView};
use staffa_common::schema::TableSchema;
use staffa_common::view::Derivation;
use staffa_common::{Error, ErrorKind, Result};

use super::levels::{Level, Piece};
use super::{QUERY_ROWS, Upkeep};
use crate::Storage;
use crate::files::read_whole;
use crate::rows::Encoded;

/// Each holds about one decoded segment.
const MAX_THREADS: usize = 4;

type NextFile<'a> = &'a (dyn Fn() -> FileId + Sync);

/// Works on a few views at a time, and gives the results in order.
pub fn side_by_side<T: Send>(
    views: &[Arc<Derivation>],
    work: impl Fn(&Derivation) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let take_some = || -> Vec<_> {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&place| place < views.len());
        places.map(|place| (place, work(&views[place]))).collect()
    };
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let threads = if views.len() > 1 { cores().min(MAX_THREADS).min(views.len()) } else { 1 };
    let mut outcomes = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(take_some)).collect();
        helpers.into_iter().try_fold(take_some(), |mut all, helper| {
            all.extend(helper.join().map_err(|_| Error::internal("the upkeep of a view panicked"))?);
            Ok::<_, Error>(all)
        })
    })?;
    outcomes.sort_by_key(|(place, _)| *place);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

impl Storage {
    /// A view that is left out is built again, so no fault in one holds up the flush.
    pub(crate) fn store_views(
        &self,
        table: &TableSchema,
        job: &RewriteJob,
        next_file: NextFile,
    ) -> Result<Vec<StoredView>> {
        let store = |view: &Derivation| {
            let (id, stored) = (view.id, job.manifest.view(view.id));
            if stored.is_some_and(|stored| stored.failure.is_some()) {
                return Ok(stored.cloned());
            }
            // The first build of a large view has a job of its own, so that flushes go on meanwhile.
            let budget = (stored.is_none() && !self.views.is_prepared(job.manifest.id, id)).then_some(QUERY_ROWS);
            let upkeep = Upkeep { budget, ..Upkeep::new(self, table, view, job.limits) };
            let state = self.views.state(&upkeep, &job.manifest);
            match state.and_then(|state| upkeep.store(&state.levels, job.merges_views, next_file)) {
                Ok(levels) => Ok(Some(StoredView { id, levels, failure: None })),
                Err(error) if error.kind == ErrorKind::UnusableView => Ok(None),
                Err(error) if error.kind == ErrorKind::Unavailable && stored.is_some() => Err(error),
                Err(error) if error.is_replica_fault() => {
                    tracing::warn!("view {id} of shard {} will be built again: {error}", job.manifest.id);
                    Ok(None)
                }
                Err(error) => Ok(Some(StoredView { id, levels: Vec::new(), failure: Some(error.message) })),
            }
        };
        Ok(side_by_side(&job.views, store)?.into_iter().flatten().collect())
    }
}

impl Upkeep<'_> {
    fn store(&self, levels: &[Level], merges_all: bool, next_file: NextFile) -> Result<Vec<Vec<SegmentMeta>>> {
        let store = &self.storage.store;
        let write = |encoded| store.write_segment(next_file(), PartitionId::default(), encoded);
        let keep = |piece: &Piece| {
            let (rows, plain_bytes) = (piece.segment.rows(), piece.plain_bytes);
            let copy = |path| write(Encoded { bytes: read_whole(&*store.files.fs, path)?, rows, plain_bytes });
            let meta = piece.stored.clone().map(Ok).or_else(|| piece.segment.path().map(copy));
            let meta = meta.ok_or_else(|| Error::internal("a piece in memory has no file to keep"))??;
            let delete_marks = store.marks_for(piece.hidden.as_deref(), meta.delete_marks, next_file)?;
            Ok(SegmentMeta { delete_marks, ..meta })
        };
        let is_in_memory = |level: &Level| level.iter().any(|piece| piece.segment.path().is_none());
        let (mut rest, mut stored) = (levels, Vec::new());
        while !rest.is_empty() {
            // All that is in memory becomes one level, so that no flush leaves several small ones.
            let in_memory = rest.iter().rev().take_while(|level| is_in_memory(level)).count();
            let last;
            (rest, last) = rest.split_at(rest.len() - self.due(rest, in_memory, merges_all));
            let mut level = Vec::new();
            match last {
                [only] if !is_in_memory(only) && !is_wasteful(only, merges_all) => {
                    level = only.iter().map(keep).collect::<Result<_>>()?;
                }
                _ => self.merge(last, &mut |encoded| write(encoded).map(|meta| level.push(meta)))?,
            }
            stored.insert(0, level);
        }
        Ok(stored)
    }
}

/// Whether a quarter of its rows are hidden, or with `is_strict` any.
fn is_wasteful(level: &Level, is_strict: bool) -> bool {
    let rows: u64 = level.iter().map(|piece| u64::from(piece.segment.rows())).sum();
    let hidden = rows - level.iter().map(Piece::live_rows).sum::<u64>();
    hidden > 0 && (is_strict || hidden * 4 >= rows)
}
