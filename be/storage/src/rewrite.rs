//! Flush and compaction: turns a resolved shard into a base that needs no resolving.
//!
//! Runs in memory become segments. A segment on disk is kept as it is, with fresh delete marks if it needs them,
//! unless the job merges it.

use std::collections::HashMap;

use arrow::array::{ArrayRef, AsArray};
use staffa_common::Result;
use staffa_common::backend::RewriteJob;
use staffa_common::ids::FileId;
use staffa_common::manifest::SegmentMeta;
use staffa_common::schema::{Column, TableSchema};

use crate::resolve::MarkedRun;
use crate::rows::{DELETES, Rows, join};
use crate::store::Store;

pub(crate) fn rewrite(
    store: &Store,
    schema: &TableSchema,
    job: &RewriteJob,
    runs: &[MarkedRun],
    next_file: &dyn Fn() -> FileId,
) -> Result<Vec<SegmentMeta>> {
    let old_marks: HashMap<_, _> = job.manifest.base.iter().map(|meta| (meta.file, meta.delete_marks)).collect();
    let mut base = Vec::new();
    for group in groups(job, runs) {
        let (marked, partition) = (group.runs[0], group.runs[0].run.partition);
        if let Some((file, bytes)) = marked.run.file.filter(|_| !group.is_rewritten) {
            let old = old_marks.get(&file).copied().flatten();
            let delete_marks = store.marks_for(marked.dead.as_deref(), old, next_file)?;
            let (rows, plain_bytes) = (marked.run.segment.rows(), marked.run.plain_bytes);
            base.push(SegmentMeta { file, partition, rows, bytes, plain_bytes, delete_marks });
            continue;
        }
        let rows = merge(schema, &group.runs)?;
        for start in (0..rows.len()).step_by(job.limits.rows) {
            let encoded = rows.slice(start, job.limits.rows.min(rows.len() - start)).encode(schema)?;
            base.push(store.write_segment(next_file(), partition, encoded)?);
        }
    }
    Ok(base)
}

#[derive(Default)]
struct Group<'a> {
    runs: Vec<&'a MarkedRun>,
    is_rewritten: bool,
    rows: usize,
    plain_bytes: usize,
}

/// Each group takes the place of its first run.
fn groups<'a>(job: &RewriteJob, runs: &'a [MarkedRun]) -> Vec<Group<'a>> {
    let merges = job.merges.iter().enumerate();
    let merge_of: HashMap<_, _> =
        merges.flat_map(|(merge, files)| files.iter().map(move |&file| (file, merge))).collect();
    let mut groups: Vec<Group> = Vec::new();
    // The group that is being filled for each merge, and for the flush, of each partition.
    let mut filling = HashMap::new();
    for marked in runs {
        let (run, rows) = (&marked.run, marked.kept_rows());
        let plain_bytes = run.plain_bytes as usize * rows / run.segment.rows() as usize;
        let merge = run.file.and_then(|(file, _)| merge_of.get(&file));
        let is_rewritten = merge.is_some() || run.file.is_none();
        let mut place = groups.len();
        if is_rewritten {
            let open = filling.entry((run.partition, merge)).or_insert(place);
            let is_full = |group: &Group| !job.limits.admit(group.rows + rows, group.plain_bytes + plain_bytes);
            if merge.is_none() && groups.get(*open).is_some_and(is_full) {
                *open = place;
            }
            place = *open;
        }
        if place == groups.len() {
            groups.push(Group { is_rewritten, ..Group::default() });
        }
        let group = &mut groups[place];
        group.runs.push(marked);
        group.rows += rows;
        group.plain_bytes += plain_bytes;
    }
    groups
}

fn merge(schema: &TableSchema, runs: &[&MarkedRun]) -> Result<Rows> {
    let kept = |marked: &&MarkedRun| {
        let mut rows = vec![0; marked.dead.as_ref().map(|_| marked.kept_rows())?];
        _ = (marked.run.all_rows() - marked.dead.as_deref()?).iter().next_many(&mut rows);
        Some(rows)
    };
    let kept: Vec<Option<Vec<u32>>> = runs.iter().map(kept).collect();
    let column = |column: &Column| -> Result<ArrayRef> {
        let piece = |(marked, kept): (&&MarkedRun, &Option<Vec<u32>>)| match kept {
            Some(rows) => marked.run.segment.take(column, rows),
            None => marked.run.segment.read(column),
        };
        join(runs.iter().zip(&kept).map(piece).collect::<Result<_>>()?)
    };
    let mut rows = Rows::new(schema.columns.iter().map(column).collect::<Result<_>>()?);
    if runs.iter().any(|marked| marked.tombstones.is_some()) {
        rows = rows.flagged(&DELETES, column(&DELETES)?.as_boolean().clone());
    }
    rows.sorted(schema)
}
