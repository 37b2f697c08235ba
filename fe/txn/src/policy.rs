//! Which segments to merge: a pure function of their metadata.
//!
//! Within a partition, the smallest segments merge once the largest of them is no bigger than the rest together.
//! A row's segment thus at least doubles each time the row is rewritten, and a partition keeps few small segments.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use staffa_common::backend::SegmentLimits;
use staffa_common::ids::FileId;
use staffa_common::manifest::{SegmentMeta, StoredView};

/// A job makes this many merges, or half of those that are due if that is more.
const MERGES_PER_JOB: usize = 64;
/// A segment is rewritten once one row in this many is deleted, since a scan decodes those too.
const WASTEFUL_SHARE: usize = 8;
/// Narrow rows are cheap to rewrite, so a job takes up to this many segments' worth of them.
const SEGMENTS_PER_JOB: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effort {
    /// The shard is taking writes, so a merge should pay for itself.
    Busy,
    /// The shard is at rest. A small table ends as one segment.
    Idle,
    /// As few segments as the limits allow, with no deleted rows.
    Full,
}

#[derive(Clone, Copy)]
struct Candidate {
    file: FileId,
    /// Of the live rows.
    rows: usize,
    plain_bytes: usize,
    is_wasteful: bool,
}

/// Groups of segments to merge. A group of one only loses its deleted rows.
pub fn merges(base: &[SegmentMeta], effort: Effort, limits: SegmentLimits) -> Vec<Vec<FileId>> {
    let mut partitions = BTreeMap::<_, Vec<Candidate>>::new();
    for segment in base {
        let stored = segment.rows as usize;
        let deleted = segment.delete_marks.map_or(0, |marks| marks.rows as usize);
        let is_wasteful = deleted > 0 && (effort == Effort::Full || deleted * WASTEFUL_SHARE >= stored);
        let plain_bytes = segment.plain_bytes as usize * (stored - deleted) / stored.max(1);
        let candidate = Candidate { file: segment.file, rows: stored - deleted, plain_bytes, is_wasteful };
        partitions.entry(segment.partition).or_default().push(candidate);
    }
    let mut groups = Vec::new();
    for mut candidates in partitions.into_values() {
        candidates.sort_by_key(|candidate| candidate.rows);
        let mut rest = &candidates[..];
        while !rest.is_empty() {
            let length = if effort == Effort::Full { packed(rest, limits) } else { tiered(rest, effort, limits) };
            if length > 1 || rest[0].is_wasteful {
                groups.push(rest[..length].iter().map(|candidate| candidate.file).collect());
            }
            rest = &rest[length..];
        }
    }
    groups
}

/// The merges for one job: about one segment's worth of bytes, since the shard's next flush waits for them.
/// Those of the most segments go first, so that no partition is left to grow.
pub fn next_merges(base: &[SegmentMeta], effort: Effort, limits: SegmentLimits) -> Vec<Vec<FileId>> {
    let mut due = merges(base, effort, limits);
    let segments: HashMap<_, _> = base.iter().map(|segment| (segment.file, segment)).collect();
    let deleted = |file: FileId| segments[&file].delete_marks.map_or(0, |marks| marks.rows);
    due.sort_by_key(|group| Reverse((group.len(), deleted(group[0]))));
    due.truncate(MERGES_PER_JOB.max(due.len() / 2));
    let (mut rows, mut plain_bytes) = (0, 0);
    let within_budget = |group: &Vec<FileId>| {
        let has_room = rows < SEGMENTS_PER_JOB * limits.rows && plain_bytes < limits.plain_bytes;
        for segment in group.iter().map(|file| segments[file]) {
            rows += segment.rows as usize;
            plain_bytes += segment.plain_bytes as usize;
        }
        has_room
    };
    due.into_iter().take_while(within_budget).collect()
}

/// Whether a full compaction would merge a view's last two levels, or take hidden rows out of it.
pub fn has_levels_to_merge(views: &[StoredView], limits: SegmentLimits) -> bool {
    views.iter().any(|view| {
        let last_two = view.levels.iter().rev().take(2).flatten().map(|segment| u64::from(segment.rows));
        let can_merge = view.levels.len() > 1 && last_two.sum::<u64>() <= limits.level_rows();
        can_merge || view.segments().any(|segment| segment.delete_marks.is_some())
    })
}

/// How many of the smallest segments make a tier; 1 if they make none.
fn tiered(rising: &[Candidate], effort: Effort, limits: SegmentLimits) -> usize {
    // Segments this small are so cheap to rewrite that they all count as one size.
    let (fan_in, small_rows) = if effort == Effort::Busy { (4, limits.rows / 256) } else { (2, limits.rows / 8) };
    let (mut rows, mut plain_bytes, mut length) = (0, 0, 1);
    for (candidate, count) in rising.iter().zip(1..) {
        if !limits.admit(rows + candidate.rows, plain_bytes + candidate.plain_bytes) {
            break;
        }
        let allowance = if effort == Effort::Busy { rows } else { 2 * rows };
        if count >= fan_in && candidate.rows <= allowance.max(small_rows) {
            length = count;
        }
        rows += candidate.rows;
        plain_bytes += candidate.plain_bytes;
    }
    length
}

/// How many of the smallest segments make one segment, or one full segment and a remainder.
fn packed(rising: &[Candidate], limits: SegmentLimits) -> usize {
    let (mut rows, mut plain_bytes) = (0, 0);
    let fitting = rising.iter().take_while(|candidate| {
        let has_room = rows < limits.rows && candidate.rows < limits.rows;
        rows += candidate.rows;
        plain_bytes += candidate.plain_bytes;
        has_room && plain_bytes * limits.rows <= limits.plain_bytes * rows.max(limits.rows)
    });
    fitting.count().max(1)
}
