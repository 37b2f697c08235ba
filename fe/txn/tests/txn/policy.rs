//! The merge policy, on metadata alone.

use staffa_common::backend::SegmentLimits;
use staffa_common::ids::{FileId, PartitionId, TxnId};
use staffa_common::manifest::{DeleteMarksMeta, SegmentMeta};
use staffa_txn::policy::{Effort, merges, next_merges};

const LIMITS: SegmentLimits = SegmentLimits { rows: 1 << 20, plain_bytes: 200 << 20 };

fn segment(sequence: u32, rows: u32) -> SegmentMeta {
    let (file, plain_bytes) = (FileId { txn: TxnId(1), sequence }, 100 * u64::from(rows));
    SegmentMeta { file, partition: PartitionId(1), rows, bytes: 1, plain_bytes, delete_marks: None }
}

fn segments(sizes: &[u32]) -> Vec<SegmentMeta> {
    sizes.iter().zip(0..).map(|(&rows, sequence)| segment(sequence, rows)).collect()
}

fn groups(base: &[SegmentMeta], effort: Effort) -> Vec<Vec<u32>> {
    merges(base, effort, LIMITS).iter().map(|group| group.iter().map(|file| file.sequence).collect()).collect()
}

#[test]
fn a_merge_takes_segments_of_like_size() {
    assert!(groups(&segments(&[10, 10, 10]), Effort::Busy).is_empty());
    assert_eq!(groups(&segments(&[500_000, 10, 10, 10, 10]), Effort::Busy), [[1, 2, 3, 4]]);
    assert_eq!(groups(&segments(&[100_000, 1]), Effort::Idle), [[1, 0]]);
    assert!(groups(&segments(&[900_000, 1]), Effort::Idle).is_empty());
    assert_eq!(groups(&segments(&[900_000, 1]), Effort::Full), [[1, 0]]);
}

#[test]
fn a_merge_keeps_within_a_partition_and_the_limits() {
    let mut apart = segments(&[1, 1]);
    apart[1].partition = PartitionId(2);
    let mut wide = segments(&[1, 1]);
    wide.iter_mut().for_each(|segment| segment.plain_bytes = 150 << 20);
    for effort in [Effort::Busy, Effort::Idle, Effort::Full] {
        assert!(groups(&apart, effort).is_empty() && groups(&wide, effort).is_empty());
        assert!(groups(&segments(&[1 << 20, 1 << 20, 5]), effort).is_empty());
    }
    assert!(groups(&segments(&[600_000, 600_000]), Effort::Idle).is_empty());
}

#[test]
fn a_segment_is_rewritten_once_an_eighth_of_it_is_deleted() {
    let with_deleted = |rows| {
        let whole = segment(0, 1000);
        [SegmentMeta { delete_marks: Some(DeleteMarksMeta { file: whole.file, rows }), ..whole }]
    };
    assert!(groups(&with_deleted(124), Effort::Busy).is_empty());
    assert_eq!(groups(&with_deleted(125), Effort::Busy), [[0]]);
    assert_eq!(groups(&with_deleted(1), Effort::Full), [[0]]);
}

#[test]
fn steady_flushes_leave_few_segments_and_rewrite_each_row_few_times() {
    let (mut base, mut rewritten) = (Vec::new(), 0u64);
    let (flushes, rows_per_flush) = (5000, 1000);
    for flush in 0..flushes {
        base.push(segment(flush, rows_per_flush));
        for group in merges(&base, Effort::Busy, LIMITS) {
            let rows = base.extract_if(.., |segment| group.contains(&segment.file)).map(|segment| segment.rows).sum();
            base.push(segment(group[0].sequence, rows));
            rewritten += u64::from(rows);
        }
        assert!(base.len() < 32, "{} segments after {flush} flushes", base.len());
    }
    assert!(rewritten < 8 * u64::from(flushes * rows_per_flush));
}

#[test]
fn steady_flushes_over_many_partitions_leave_few_segments_in_each() {
    let (mut base, mut sequences) = (Vec::<SegmentMeta>::new(), 0..);
    let mut next = |partition, rows| SegmentMeta { partition, ..segment(sequences.next().unwrap(), rows) };
    for flush in 0..40 {
        for group in next_merges(&base, Effort::Busy, LIMITS) {
            let merged: Vec<_> = base.extract_if(.., |segment| group.contains(&segment.file)).collect();
            base.push(next(merged[0].partition, merged.iter().map(|segment| segment.rows).sum()));
        }
        base.extend((0..400).map(|partition| next(PartitionId(partition), 1)));
        assert!(base.len() <= 400 * 6, "{} segments after {flush} flushes", base.len());
    }
}
