//! What a load may ask for, and the thresholds of the write path.

use std::sync::Arc;
use std::time::Duration;

use staffa_common::backend::{MAX_TABLET_ROWS, SegmentLimits};
use staffa_common::manifest::MergeRule;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoadOptions {
    /// Commits at most once in its database. One is generated if absent.
    pub label: Option<String>,
    /// The only partitions that may take rows. No partition is then created.
    pub partitions: Option<Vec<String>>,
    /// Empties `partitions`, or the whole table, in the same commit.
    pub overwrite: bool,
    /// Commits only if the table's shards are unchanged since the snapshot that the load began on.
    pub reads_table: bool,
    pub rule: Option<Arc<MergeRule>>,
}

/// Only the last two are settings. Tests lower the others so that a few rows take the paths of a large load.
#[derive(Clone, Debug)]
pub struct WriterOptions {
    /// Up to this much of a load goes through the write log.
    pub small_load_bytes: usize,
    /// The rows that one load may buffer. All loads together may buffer twice this, and encode twice this.
    pub buffer_bytes: usize,
    pub segment: SegmentLimits,
    /// A shard is flushed when it has this many pending commits, this many bytes in the log, or a commit this old.
    pub flush_commits: usize,
    pub flush_bytes: u64,
    pub flush_age: Duration,
    /// The longest that one commit waits for a shard that has fallen behind.
    pub longest_stall: Duration,
    /// How long a load waits for one replica to do what another could. A flush or compaction waits 20 times as long.
    pub replica_patience: Duration,
    /// How often the leader asks each backend whether it has lost files.
    pub patrol_period: Duration,
    /// The replicas of a backend that is dead for this long are rebuilt elsewhere.
    pub repair_after: Duration,
    /// The rate at which one backend takes in the shards that move to it.
    pub move_bytes_per_second: u64,
}

impl WriterOptions {
    /// The defaults, with buffers and segments smaller in proportion under a memory limit of less than 8 GB.
    pub fn within(memory_limit: u64) -> Self {
        const FULL_SIZE_MEGABYTES: u64 = 8 << 10;
        const LEAST_MEGABYTES: u64 = 128;
        let megabytes = (memory_limit >> 20).clamp(LEAST_MEGABYTES, FULL_SIZE_MEGABYTES);
        let mut options = Self::default();
        for bytes in [&mut options.buffer_bytes, &mut options.segment.plain_bytes] {
            *bytes = (*bytes as u64 * megabytes / FULL_SIZE_MEGABYTES) as usize;
        }
        options
    }
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self {
            small_load_bytes: 1 << 20,
            buffer_bytes: 128 << 20,
            segment: SegmentLimits { rows: MAX_TABLET_ROWS, plain_bytes: 192 << 20 },
            flush_commits: 64,
            flush_bytes: 8 << 20,
            flush_age: Duration::from_secs(2),
            longest_stall: Duration::from_secs(5),
            replica_patience: Duration::from_secs(20),
            patrol_period: Duration::from_secs(1),
            repair_after: Duration::from_secs(300),
            move_bytes_per_second: 64 << 20,
        }
    }
}
